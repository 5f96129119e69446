"""The built-in types pass the contract that plug-ins must pass, and a back end with a fault does not."""

import pytest

from ci_gen.testing.clusters import ClusterContract, JobDriver
from tests.clusters.harness import cluster


class TestLocal(ClusterContract):
    settings = {"type": "local"}  # noqa: RUF012
    nodes = 2


@pytest.mark.real
@pytest.mark.xdist_group("slurm")
@pytest.mark.usefixtures("slurm")
class TestSlurm(ClusterContract):
    settings = {"type": "slurm"}  # noqa: RUF012
    nodes = 2


@pytest.mark.parametrize(
    ("backend", "test", "message"),
    [
        ("RandomRender", "test_render_is_pure", "the same command"),
        ("RenderAsksTheScheduler", "test_render_is_pure", "must not run a command"),
        ("UnknownJobsRun", "test_a_job_that_was_never_submitted", "must leave out"),
        ("IgnoresExitCodes", "test_exit_codes_and_logs", "exit code 7 must give"),
        ("NeverFinds", "test_an_ended_job_is_found_and_can_be_cancelled", "find must return"),
        ("CancelNeedsTheId", "test_another_launcher_finds_polls_and_cancels_a_running_job", "must be over"),
        ("NoMasterPort", "test_each_task_gets_its_variables", "MASTER_PORT"),
        (
            "SecretInTheCommand",
            "test_a_secret_is_refused_or_passed_without_being_written_down",
            "value must not",
        ),
    ],
)
def test_the_contract_catches_a_fault(install_plugin, tmp_path, monkeypatch, backend, test, message):
    install_plugin(f"toy_type('{backend}')")
    contract = ClusterContract()
    contract.tasks_per_node = 1
    timeout = 3 if backend == "CancelNeedsTheId" else 60  # only that fault shows as a wait that runs out
    driver = JobDriver(cluster("type: toy"), tmp_path, image=None, timeout=timeout)
    fixtures = [driver, monkeypatch] if test == "test_render_is_pure" else [driver]
    try:
        with pytest.raises((AssertionError, pytest.fail.Exception), match=message):
            getattr(contract, test)(*fixtures)
    finally:
        driver.cancel_all()
