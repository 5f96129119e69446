import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """gitlab-ci-local cannot work in a folder with a space in its name."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"
