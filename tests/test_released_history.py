"""tests/released/e97217d is a project as that release left it, with a history and reuse entries.

Of its four jobs one passed, one failed, one's last launch was refused, and one's launcher was killed.
"""

import json

import pytest

from tests.support import commit_released_project, git, write_files

COMMIT = "fbdc62bbdc02c8db945e686e541cdeb846d4db6a"  # the one that its results name
CHANGED = "example/changed/dev/cpu"


@pytest.fixture(autouse=True)
def project(root, monkeypatch):
    commit_released_project("e97217d", root, monkeypatch)
    assert git(root, "rev-parse", "HEAD") == COMMIT


def outcomes(cli):
    return {job["id"].split("/")[1]: job["outcome"] for job in cli("report", "--format", "json").json["jobs"]}


def test_its_results_open_and_a_pass_counts_until_the_code_changes(cli, root):
    assert outcomes(cli) == {"tiny": "passed", "changed": "failed", "killed": "missing", "refused": "missing"}
    write_files(root, {"test_cases/example/train.py": "other"})
    assert outcomes(cli)["tiny"] == "out_of_date"


@pytest.mark.slow
def test_its_values_can_be_accepted_also_after_later_runs(cli):
    assert cli("run", CHANGED, "--scope", "mr", "--against", "main").code == 0
    accepted = cli("golden", "accept")
    assert accepted.code == 0 and "updated test_cases/example/changed" in accepted.out
    for set_aside in ("refused", "killed"):
        assert "unchanged" in cli("golden", "accept", f"example/{set_aside}/dev/cpu").out
    assert cli("run", "--scope", "mr").code == 0


def test_its_values_are_refused_for_other_arguments(cli, root):
    config = root / "test_cases/example/changed/model_config.yaml"
    config.write_text(config.read_text().replace("0.06", "0.07"))
    refused = cli("golden", "accept")
    assert refused.code == 1 and "--lr" in refused.err


@pytest.mark.slow
def test_its_files_can_be_judged_again(cli, root):
    config = root / "test_cases/example/changed/model_config.yaml"
    config.write_text(config.read_text() + "CHECKS: {lm loss: {rel_tol: 50%}}\n")
    assert cli("launch", CHANGED, "--scope", "mr", "--judge-again").code == 0


@pytest.mark.slow
def test_its_history_opens_and_takes_new_runs(cli):
    def statuses():
        return [run["status"] for run in cli("history", CHANGED, "--format", "json").json["jobs"][0]["runs"]]

    assert sorted(statuses()) == ["failed", "failed", "passed"]
    assert cli("run", CHANGED, "--scope", "mr").code == 1 and len(statuses()) == 4


@pytest.mark.slow
def test_its_reuse_entries_are_misses_and_its_submission_is_withdrawn(cli, root):
    assert "example/killed/dev/cpu" in cli("cancel").out and not list(root.glob("results/*/submission.json"))
    assert cli("run", "--scope", "mr").code == 1
    assert {json.loads(file.read_text())["reused_from"] for file in root.glob("results/*/result.json")} == {
        None
    }
