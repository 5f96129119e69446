"""What the history makes of real runs."""

import pytest

from tests.history.samples import found
from tests.projects import flat
from tests.records.project import A, Project
from tests.support import commit_all, git, write_files

pytestmark = pytest.mark.slow

HANG = "echo 'Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)'; exit 1"


@pytest.fixture
def project(root, monkeypatch, cli):
    config = "history: {path: ../history}\nclusters: {local: {type: local, retries: 1}}"
    project = Project(root, monkeypatch, config, models="a")
    project.baseline(cli)
    return project


def break_main(project, cli):
    project.edit(2)
    commit_all(project.root)
    assert cli("run").code == 1


def on_branch(project, cli, scale):
    git(project.root, "checkout", "-q", "-B", "work", "main")
    project.edit(scale)
    write_files(project.root, {"helper.py": ""})
    commit_all(project.root)
    printed = flat(cli("run").out)
    git(project.root, "checkout", "-q", "main")
    return printed


def test_also_failing_means_now_and_in_the_same_way(project, cli):
    break_main(project, cli)
    assert "also failing on main" in on_branch(project, cli, 2)
    assert "failing in another way on main" in on_branch(project, cli, 3)
    project.edit(1)
    commit_all(project.root)
    printed = on_branch(project, cli, 2)
    assert "also failing" not in printed and "main has changed since" in printed


@pytest.mark.parametrize("fix", ["accept", "redefine", "delete"])
def test_findings_follow_todays_test(project, cli, fix):
    break_main(project, cli)
    assert found(cli)["failing"]
    if fix == "accept":
        assert cli("golden", "accept").code == 0
    elif fix == "redefine":
        project.define("a", model_config="CHECKS: {loss: {rel_tol: 200%}}")
    else:
        project.define("b")
        (project.root / "recipes/a.yaml").unlink()
    commit_all(project.root)
    assert found(cli)["failing"] == []


def test_a_reused_pass_ends_a_failure_on_main(project, cli):
    config = project.root / "ci-gen.yaml"
    config.write_text(config.read_text() + "\nreuse: {path: ../reuse}")
    commit_all(project.root)
    assert cli("run").code == 0
    break_main(project, cli)
    git(project.root, "revert", "--no-edit", "HEAD")
    assert cli("run").code == 0 and project.result()["reused_from"]
    assert found(cli)["failing"] == []


def test_a_hang_counts_whether_a_retry_hid_it_or_not(project, cli):
    project.while_running(f"rm {project.hook}; {HANG}")
    assert cli("run").code == 0
    assert "a retry hid a hang" in cli("history").out
    project.while_running(HANG)
    assert cli("run").code == 3  # the retry hung too, so the code is at fault
    assert [one["id"] for one in found(cli)["flaky"]] == [A]


def test_jobs_that_keep_hanging_with_no_retry_count_as_failing(project, cli):
    config = project.root / "ci-gen.yaml"
    config.write_text(config.read_text().replace("retries: 1", "retries: 0"))
    commit_all(project.root)
    project.while_running(HANG)
    assert [cli("run").code for _ in range(3)] == [75] * 3
    assert [one["id"] for one in found(cli)["failing"]] == [A]
    assert "every attempt hung" in cli("history").out


@pytest.mark.parametrize("experiment", ["edit", "variable", "option"])
def test_experiments_give_no_finding(project, cli, monkeypatch, experiment):
    flags = ["--time-limit", "5m"] if experiment == "option" else []
    if experiment == "edit":
        write_files(project.root, {"override.json": "{}"})
    if experiment == "variable":
        monkeypatch.setenv("BATCH", "2")
    for hook in ("exit 1", "", "exit 1"):
        project.while_running(hook)
        cli("run", *flags)
    assert "Nothing needs attention" in cli("history").out


def test_another_package_is_another_input_and_no_flakiness(project, cli):
    for version in (2, 1):
        project.install(version)
        cli("run")
    assert found(cli)["flaky"] == []
    for hook in ("exit 1", ""):
        project.while_running(hook)
        cli("run")
    assert [one["failures"] for one in found(cli)["flaky"]] == [1]


def test_a_pipeline_whose_set_up_changes_the_checkout_still_counts(project, cli, monkeypatch):
    for name, value in dict(CI_PIPELINE_ID="1", CI_DEFAULT_BRANCH="main", CI_COMMIT_REF_NAME="main").items():
        monkeypatch.setenv(name, value)
    write_files(project.root, {"build/lib/net.py": ""})
    project.edit(2)
    assert cli("run").code == 1 and found(cli)["failing"]
