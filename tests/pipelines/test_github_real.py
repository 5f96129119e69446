"""Workflows against actionlint and zizmor, and run by act."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.pipelines.emulators import copy_this_project, offline, raise_learning_rate
from tests.pipelines.projects import row, write_project
from tests.support import REPO, commit_all, require_program, write_files

pytestmark = pytest.mark.real

GATE_PASSED = re.compile(r"ci-gen gate *\].*Job succeeded")
GATE_FAILED = re.compile(r"ci-gen gate *\].*Job failed")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def act(folder, event, payload, *arguments, path=None):
    workflow = folder / ".github/workflows/ci-gen.yml"
    (folder.parent / "event.json").write_text(json.dumps(payload))
    flags = ["--workflows", workflow, "--eventpath", folder.parent / "event.json"]
    flags += ["--no-cache-server", "--container-daemon-socket", "-", "--action-offline-mode"]
    flags += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
    flags += ["--env", f"ARTIFACT_STORE={folder.parent / 'store'}", "-P", "ubuntu-latest=-self-hosted"]
    for action, verb in set(re.findall(r"(actions/(\w+)-artifact@\w+)", workflow.read_text())):
        flags += ["--local-repository", f"{action}={Path(__file__).parent / 'actions' / verb}"]
    return offline(folder, "act", event, *flags, *arguments, path=path)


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


@pytest.mark.parametrize("trouble", [None, "regression", "lost result"])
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
