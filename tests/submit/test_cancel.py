"""A launcher that is killed outright, and `ci-gen cancel`, on the local cluster."""

import json
import shutil
import subprocess

import pytest

from tests.clusters.harness import is_running, until
from tests.support import commit_all

LOCAL = "type: local"
HOLDS = 'echo $$ > "$TRACES/pid-$attempt"; hold; train'


def is_training(project, attempt=1):
    return is_running((project.traces / f"pid-{attempt}").read_text())


def orphan(project, *options, **env):
    project.write(LOCAL, HOLDS)
    commit_all(project.root)
    project.launch(*options, **env).wait_for("holding").kill()


@pytest.mark.slow
def test_cancel_ends_the_named_job_only(project, cli):
    orphan(project)
    assert cli("cancel", "other/*").out == "nothing is submitted for other/*\n"
    assert is_training(project)
    assert cli("cancel", "toy/*").out.startswith("cancelled toy/tiny/dev/gpu (ci-toy-tiny-dev-gpu-")
    assert not is_training(project)
    assert "holding" in project.log()
    assert not (project.root / "results/.scratch").exists()


@pytest.mark.slow
def test_a_live_launcher_does_not_retry_what_cancel_ended(project, cli):
    launch = project.write(LOCAL, HOLDS).launch().wait_for("holding")
    assert cli("cancel").code == 0
    launch.exits(130)
    assert (project.outcome, project.starts) == (["cancelled", "cancelled"], 1)


@pytest.mark.slow
def test_a_broken_record_is_named_and_holds_up_no_other(project, cli):
    orphan(project)
    record = json.loads((project.folder / "submission.json").read_text())
    (project.root / "results/a").mkdir()
    (project.root / "results/a/submission.json").write_text(json.dumps({**record, "name": "--all"}))
    outcome = cli("cancel")
    assert (outcome.code, is_training(project)) == (2, False)
    assert "results/a/submission.json: not a submission record" in outcome.err


@pytest.mark.slow
def test_the_time_limit_outlives_the_launcher(project):
    orphan(project, "--time-limit=4")
    until(lambda: not is_training(project))


@pytest.mark.slow
def test_another_pipelines_job_in_the_same_folder_is_ended_not_attached_to(project):
    orphan(project, CI_PIPELINE_ID="1")
    project.launch(CI_PIPELINE_ID="2").wait_for("holding 2.0")
    assert not is_training(project)


@pytest.mark.slow
def test_a_job_that_was_submitted_in_another_way_is_not_attached_to(project):
    project.write(f"{LOCAL}, workdir: $WORK", HOLDS).launch(WORK="../a").wait_for("holding").kill()
    project.launch(WORK="../b").wait_for("holding 2.0")
    assert not is_training(project)


@pytest.mark.slow
def test_a_record_whose_workdir_was_cleared_from_another_checkout_is_not_attached_to(project, cli):
    project.write(f"{LOCAL}, workdir: ../shared", HOLDS).launch().wait_for("holding").kill()
    record = (project.folder / "submission.json").read_text()
    assert cli("cancel").code == 0
    (project.folder / "submission.json").write_text(record)
    project.go()
    project.launch().exits(0)
    assert project.outcome == ["passed", "completed"]


def untrack_the_trainer(root):
    subprocess.run(["git", "rm", "--quiet", "--cached", "train.sh"], cwd=root, check=True)


GIT_STATES = {
    "tracked": lambda root: None,
    "untracked": untrack_the_trainer,
    "outside git": lambda root: shutil.rmtree(root / ".git"),
}


@pytest.mark.slow
@pytest.mark.parametrize("state", GIT_STATES)
def test_new_output_in_the_checkout_does_not_keep_a_launcher_from_attaching(project, state):
    orphan(project)
    GIT_STATES[state](project.root)
    (project.root / "launch.log").write_text("holding")
    (project.root / "results/.gitignore").unlink()
    launch = project.launch().wait_for("attached to")
    project.go()
    launch.exits(0)
    assert project.starts == 1


@pytest.mark.slow
@pytest.mark.parametrize("state", GIT_STATES)
def test_a_job_whose_code_has_been_edited_since_is_not_attached_to(project, state):
    orphan(project)
    GIT_STATES[state](project.root)
    project.go()
    until(lambda: not is_training(project))
    trainer = project.root / "train.sh"
    trainer.write_text(trainer.read_text().replace("10 - step", "11 - step"))
    project.launch().exits(1)
