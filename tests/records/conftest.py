import pytest

from tests.records.project import Project


@pytest.fixture
def project(root, monkeypatch):
    """Has the one job `a`."""
    return Project(root, monkeypatch, models="a")
