"""Create, wait, logs and delete, against a stand-in for xpk. The pods' logs come from a real API server."""

import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.clusters.harness import until
from tests.support import exhaustive

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("kubernetes"), pytest.mark.usefixtures("xpk")]

XPK = "type: xpk, cluster: c1, project: p1, zone: z1"
V6E = f"{XPK}, device_type: v6e-8"
IMAGE = "--container-image=trainer:1"


@pytest.fixture
def xpk(kubernetes, monkeypatch, tmp_path):
    stand_in = [sys.executable, str(Path(__file__).parent / "beds/xpk.py"), kubernetes.env["KUBECONFIG"]]
    program = kubernetes.bin / "xpk"
    program.write_text(
        f'#!/bin/sh\necho "xpk $*" >> {kubernetes.folder}/calls\nexec {shlex.join(stand_in)} "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    until(lambda: not kubernetes.queue())
    assert all(" --workload=ci-" in call for call in kubernetes.calls("xpk workload delete"))


@pytest.mark.parametrize("pathways", ["false", exhaustive("true")])
def test_a_workload_is_created_judged_and_deleted(kubernetes, project, pathways):
    project.write(f"{V6E}, pathways: {pathways}", 'echo "VM $TPU_WORKER_ID"; train').launch(IMAGE).exits(0)
    assert project.result["compared"]
    assert ("VM 0" in project.log(), "VM 1" in project.log()) == (True, False)
    assert len(kubernetes.calls("xpk workload delete")) == 1
    patches = [call for call in kubernetes.calls("kubectl") if "ttlSecondsAfterFinished" in call]
    assert len(patches) == (pathways == "true")


def test_a_tag_is_submitted_with_its_digest(kubernetes, project):
    digest = f"sha256:{'a' * 64}"
    crane = kubernetes.bin / "crane"
    crane.write_text(f"#!/bin/sh\necho {digest}\n")
    crane.chmod(0o755)
    try:
        project.write(V6E).launch(IMAGE).exits(0)
    finally:
        crane.unlink()
    assert f"--docker-image=trainer:1@{digest}" in kubernetes.calls("xpk workload create")[0]


def test_a_failure_on_another_vm_fails_the_job_and_its_log_is_shown(project):
    body = '[ "$TPU_WORKER_ID" = 0 ] || { hold; echo "ValueError: bad mesh"; exit 7; }; train; echo trained'
    launch = project.write(V6E, body).launch(IMAGE).wait_for("trained")
    project.go()
    launch.exits(3)
    assert project.outcome == ["crashed", "application_error"]
    assert "ValueError: bad mesh" in project.result["reason"]


@pytest.mark.exhaustive
def test_the_time_limit_deletes_the_workload(project):
    project.write(V6E, "hold").launch(IMAGE, "--time-limit=1").exits(3)
    assert project.outcome == ["crashed", "time_limit"]


def test_sigterm_deletes_the_workload(project):
    project.write(V6E, "hold").launch(IMAGE).wait_for("holding").signal(signal.SIGTERM).exits(143)


@pytest.mark.exhaustive
def test_cancel_deletes_the_workload_of_a_killed_launcher(project):
    project.write(V6E, "hold").launch(IMAGE).wait_for("holding").kill()
    project.start("cancel").exits(0)


@pytest.mark.exhaustive
def test_a_workload_that_someone_else_deleted_is_lost(kubernetes, project):
    launch = project.write(f"{V6E}, retries: 0, lost_after: 1", "hold").launch(IMAGE).wait_for("holding")
    kubernetes.run("kubectl", "delete", "jobs", "--all")
    launch.exits(75)
    assert project.outcome == ["cluster_fault", "lost"]


def test_arguments_that_xpk_refuses_are_bad_input(project):
    project.write(f"{XPK}, device_type: v5e-256").launch(IMAGE).exits(2).wait_for("invalid choice: 'v5e-256'")
