"""tests/released/2.0.0 is a project as that release left it, without logs. One job passed, and one failed."""

import pytest

from tests.support import commit_released_project


@pytest.fixture(autouse=True)
def project(root, monkeypatch):
    commit_released_project("2.0.0", root, monkeypatch)


def test_its_results_and_history_open_and_its_values_can_be_accepted(cli):
    outcomes = [job["outcome"] for job in cli("report", "--format", "json").json["jobs"]]
    assert sorted(outcomes) == ["failed", "passed"]
    runs = cli("history", "example/changed/dev/cpu", "--format", "json").json["jobs"][0]["runs"]
    assert [run["status"] for run in runs] == ["failed"]
    assert "updated test_cases/example/changed" in cli("golden", "accept").out
    assert cli("run").code == 0
