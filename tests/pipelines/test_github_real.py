"""Workflows against actionlint and zizmor, and run by act."""

import json
import re
import subprocess

import pytest

from tests.pipelines.emulators import act, copy_this_project, raise_learning_rate, released_project
from tests.pipelines.projects import row, write_project
from tests.support import REPO, commit_all, exhaustive, require_program, write_files

pytestmark = pytest.mark.real

GATE_PASSED = re.compile(r"ci-gen gate *\].*Job succeeded")
GATE_FAILED = re.compile(r"ci-gen gate *\].*Job failed")


def statuses(folder):
    results = [json.loads(file.read_text()) for file in folder.parent.glob("store/ci-gen-*/result.json")]
    return {result["id"]: (result["scope"], result["status"]) for result in results}


def smoke_project(folder, cli, *rows):
    write_project(folder, *rows)
    write_files(folder, {"test_cases/gpt/tiny/model_config.yaml": "TEST_TYPE: smoke"})
    cli("init", "--to", "github")
    commit_all(folder)


def test_actionlint_and_zizmor_pass(folder, cli):
    cli("init", "--to", "github")
    workflows = [*(REPO / ".github/workflows").iterdir(), *(folder / ".github/workflows").iterdir()]
    for program in ([require_program("actionlint")], [require_program("zizmor"), "--offline"]):
        done = subprocess.run([*program, *workflows], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("trouble", [None, exhaustive("regression"), "lost result"])
def test_our_gate_is_green_only_if_every_planned_job_passed(folder, trouble):
    path = copy_this_project(folder)
    ids = [f"gpt/tiny_resume/{env}/dgx_{gpu}" for env in ("dev", "lts") for gpu in ("a100", "h100")]
    if trouble == "regression":
        raise_learning_rate(folder)
    lost = f"ci-gen-{ids.pop().replace('/', '.')}" if trouble == "lost result" else ""
    inputs = {"scope": "mr", "test_cases": "tiny_resume", "n_repeat": "1", "cluster": "local"}
    done = act(folder, "workflow_dispatch", {"inputs": inputs}, "--env", f"LOST_ARTIFACT={lost}", path=path)

    status = "failed" if trouble == "regression" else "passed"
    assert statuses(folder) == dict.fromkeys(ids, ("mr", status)), done.stdout
    assert done.returncode == bool(trouble), done.stdout
    assert (GATE_FAILED if trouble else GATE_PASSED).search(done.stdout)
    assert ("MISSING gpt/tiny_resume/lts/dgx_h100" in done.stdout) == (trouble == "lost result")
    assert ("nothing is submitted for" in done.stdout) == (trouble == "regression")  # from the clean-up step
    assert (folder.parent / "store/report/report.html").exists()


def test_skipped_and_quarantined_jobs_leave_the_gate_green(folder, cli):
    awkward = "it's ${{ github.token }} $HOME"
    smoke_project(folder, cli, row(), row(awkward, requires="fp8"), row("refused", quarantine="no config"))
    done = act(folder, "merge_group", {}, "--var", "CI_GEN_CLUSTER=local")
    assert done.returncode == 0 and GATE_PASSED.search(done.stdout), done.stdout
    assert statuses(folder)[f"gpt/{awkward}/dev/dgx_a100"] == ("mr", "skipped")


@pytest.mark.exhaustive
def test_a_file_name_that_github_refuses_does_not_cost_the_result(folder, cli):
    smoke_project(folder, cli)
    recipe = next((folder / "recipes").iterdir())
    command = "cd $OUTPUT_PATH; mkdir a:b; echo 1 >a:b/12:00; echo 2 >a:b/12_00"
    recipe.write_text(recipe.read_text().replace('"true"', json.dumps(command)))
    done = act(folder, "merge_group", {}, "--var", "CI_GEN_CLUSTER=local")
    assert done.returncode == 0 and GATE_PASSED.search(done.stdout), done.stdout
    assert {file.read_text() for file in folder.parent.glob("store/**/a_b/*")} == {"1\n", "2\n"}


def test_the_gate_judges_a_job_by_its_last_attempt(folder, cli):
    smoke_project(folder, cli)
    recipe = next((folder / "recipes").iterdir())
    recipe.write_text(recipe.read_text().replace('"true"', f'"test -e {folder.parent}/mended"'))
    assert act(folder, "merge_group", {}, "--var", "CI_GEN_CLUSTER=local").returncode == 1
    (folder.parent / "mended").touch()
    done = act(folder, "merge_group", {}, "--var", "CI_GEN_CLUSTER=local", "--env", "GITHUB_RUN_ATTEMPT=2")
    assert done.returncode == 0 and GATE_PASSED.search(done.stdout), done.stdout
    names = sorted(path.name for path in folder.parent.glob("store/ci-gen-*"))
    assert names == ["ci-gen-gpt.tiny.dev.dgx_a100", "ci-gen-gpt.tiny.dev.dgx_a100@2"]


def test_the_workflow_of_the_first_release_still_works(folder):
    released_project(folder)
    done = act(folder, "workflow_dispatch", {"inputs": {"scope": "mr"}})
    assert done.returncode == 0 and "3 jobs: 3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("event", "payload", "scope"),
    [
        ("pull_request", {"pull_request": {"labels": [{"name": "bug"}]}}, "mr"),
        ("pull_request", {"pull_request": {"labels": [{"name": "bug"}, {"name": "Run nightly"}]}}, "nightly"),
        ("pull_request", {"pull_request": {"labels": [{"name": "Run weekly"}]}}, "weekly"),
        ("schedule", {"schedule": "17 2 * * 1-6"}, "nightly"),
        ("schedule", {"schedule": "17 2 * * 0"}, "weekly"),
    ],
)
def test_labels_and_schedules_choose_the_scope(folder, cli, event, payload, scope):
    smoke_project(folder, cli, row(scope=["mr", "nightly", "weekly"]))
    done = act(folder, event, payload, "--job", "plan")
    assert done.returncode == 0 and f"dgx_a100 --scope {scope}" in done.stdout, done.stdout


def test_an_empty_plan_is_green_and_a_failed_plan_is_red(folder, cli):
    smoke_project(folder, cli)
    done = act(folder, "workflow_dispatch", {"inputs": {"scope": "nightly"}})
    assert done.returncode == 0 and GATE_PASSED.search(done.stdout), done.stdout
    assert "nothing will be tested" in done.stdout and "Launch" not in done.stdout
    done = act(folder, "workflow_dispatch", {"inputs": {"scope": "nightyl"}})
    assert done.returncode == 1 and GATE_FAILED.search(done.stdout), done.stdout
