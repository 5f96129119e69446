"""The tests that every scheduler's back end must pass. They submit a few short jobs to a real cluster.

    from ci_gen.testing.clusters import ClusterContract

    class TestMyScheduler(ClusterContract):
        settings = {"type": "myscheduler", "queue": "debug"}

The plug-in must be installed, since it is loaded through its entry point.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from ci_gen.base.errors import InputError
from ci_gen.base.schema import validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.cli.main import run as run_command_line
from ci_gen.clusters.backend import (
    FORGOTTEN,
    Backend,
    ClusterJob,
    JobPhase,
    State,
    SubmitCommand,
    SubmitRequest,
    open_backend,
)
from ci_gen.clusters.registry import cluster_schema
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.results.result import Cause

__all__ = ["ClusterContract", "JobDriver"]

_POLL_SECONDS = 0.2
_LOG_BYTES = 1024 * 1024
_SECRET_NAME = "CONTRACT_SECRET"
_SECRET_VALUE = "made-up-secret-value"
# Prints a line five times a second, for ten minutes.
_TICK_SCRIPT = "for ((tick = 0; tick < 3000; tick++)); do echo tick; sleep 0.2; done"


class JobDriver:
    """Takes jobs through a back end in the launcher's order of calls, but with no retries to hide a fault."""

    def __init__(self, cluster: Cluster, folder: Path, image: str | None, timeout: float) -> None:
        self.env = {**os.environ, _SECRET_NAME: _SECRET_VALUE}
        self.backend = open_backend(cluster, self.env)
        self.backend.host.connect()
        self._folder = folder
        self._image = image
        self._timeout = timeout
        self._submitted_jobs: list[ClusterJob] = []

    def backend_from_address(self) -> Backend:
        """Return a new back end that has only the recorded address, as `ci-gen cancel` makes one."""
        cluster = dataclasses.replace(self.backend.cluster, settings=self.backend.address)
        return open_backend(cluster, self.env)

    def request(self, script: str, **resources: Any) -> SubmitRequest:
        """Return the request for a new job that runs this bash. `resources` are fields of Resources."""
        name = f"ci-test-{os.urandom(4).hex()}"
        folder = self._folder / f"job {name}"  # Users' folders have spaces too.
        job = ClusterJob(name, folder, folder / "log.txt", folder / "output")
        paths = self.backend.site(self._folder, job.output, folder / "scratch")
        return SubmitRequest(job, Resources(image=self._image, **resources), paths, script)

    def submit(self, request: SubmitRequest) -> ClusterJob:
        """Render a request, write its files and submit it. Return the job with its id."""
        job = request.job
        command = self.backend.render(request)
        files = {job.folder / name: text for name, text in command.files.items()}
        self.backend.host.write({**files, job.log: ""}, [job.output, job.folder / "scratch"])
        self._submitted_jobs.append(job)
        return dataclasses.replace(job, id=self.backend.submit(job, command))

    def state(self, job: ClusterJob) -> State:
        """Poll and observe a job once."""
        polled_state = self.backend.poll([job]).get(job.name, FORGOTTEN)
        return self.backend.observe(job, polled_state)

    def wait_until(self, job: ClusterJob, condition: Callable[[State], bool], expectation: str) -> State:
        """Poll a job until its state meets a condition, and return that state. Fail if it takes too long."""
        deadline = time.monotonic() + self._timeout
        while True:
            state = self.state(job)
            if condition(state):
                return state
            if state.phase in (JobPhase.ENDED, JobPhase.REJECTED) or time.monotonic() > deadline:
                pytest.fail(f"{expectation}, but its state is {state}. Its log:\n{self.log(job)}")
            time.sleep(_POLL_SECONDS)

    def wait_until_ticking(self, job: ClusterJob) -> None:
        """Wait until a job is RUNNING and has printed "tick"."""

        def is_ticking(state: State) -> bool:
            return state.phase is JobPhase.RUNNING and "tick" in self.log(job)

        self.wait_until(job, is_ticking, "a job that runs must be RUNNING, and its log must grow meanwhile")

    def finish(self, job: ClusterJob) -> State:
        """Wait for a job to end by itself, conclude it, and return its last state."""
        state = self.wait_until(job, lambda state: state.phase is JobPhase.ENDED, "the job must reach ENDED")
        return self.backend.conclude(job, state)

    def log(self, job: ClusterJob) -> str:
        """Return the job's log so far."""
        data = self.backend.host.read(job.log, _LOG_BYTES) or b""
        return data.decode(errors="replace")

    def is_still_ticking(self, job: ClusterJob) -> bool:
        """Return whether a task still prints "tick" to the job's log."""
        ticks = self.log(job).count("tick")
        time.sleep(3 * _POLL_SECONDS)
        return self.log(job).count("tick") > ticks

    def cancel_all(self) -> None:
        """Cancel every job that was submitted, so that a failed test leaves none behind."""
        for job in self._submitted_jobs:
            self.backend.cancel(job)


class ClusterContract:
    """Subclass this in a test module, under a name that starts with "Test", and set `settings`.

    Override the fixture `cluster_settings` instead if the settings are known only when the tests run, and
    the fixture `shared_folder` if the nodes cannot see pytest's temporary folder.
    """

    settings: Mapping[str, Any] = {}  # An entry of `clusters` in ci-gen.yaml, with its 'type'.
    image: str | None = None  # An image with bash, if the cluster needs one.
    # The size of the jobs that have several tasks. Set both to 1 if the scheduler runs only one.
    nodes: int = 1
    tasks_per_node: int = 2
    timeout: float = 120  # The seconds that a job may take to start or to end.

    @pytest.fixture
    def cluster_settings(self) -> Mapping[str, Any]:
        """The cluster's settings. By default they are the class's `settings`."""
        return self.settings

    @pytest.fixture
    def shared_folder(self, tmp_path: Path) -> Path:
        """An empty folder that the scheduler's commands and the nodes see under the same path."""
        return tmp_path

    @pytest.fixture
    def driver(self, cluster_settings: Mapping[str, Any], shared_folder: Path) -> Iterator[JobDriver]:
        """Submits and follows jobs on the cluster. A subclass may use it for tests of its own."""
        # Loading them as YAML makes every scalar text, which is how a back end gets them.
        settings = parse_yaml(json.dumps(dict(cluster_settings)), "the contract's settings")
        validate(settings, cluster_schema({"contract": settings}))
        cluster = Cluster("contract", settings["type"], settings)
        driver = JobDriver(cluster, shared_folder, self.image, self.timeout)
        yield driver
        driver.cancel_all()

    def test_its_programs_are_installed(self, driver: JobDriver) -> None:
        driver.backend.check_programs()

    def test_render_is_pure(self, driver: JobDriver, monkeypatch: pytest.MonkeyPatch) -> None:
        """A dry run prints what `render` returns, on any machine, and attaching to a job compares it."""
        request = driver.request("echo hello")

        def forbid(*arguments: object, **keywords: object) -> None:
            pytest.fail("render must not run a command or use the host's files")

        with monkeypatch.context() as patch:
            for method in ("run", "has", "read", "size", "list", "write", "remove"):
                patch.setattr(driver.backend.host, method, forbid)
            patch.setattr("subprocess.Popen", forbid)
            first = driver.backend.render(request)
            second = driver.backend.render(request)

        assert first == second, "render must return the same command for the same request"
        assert not driver.backend.host.exists(request.job.folder), "render must not create files"
        assert first.argv, "the command must not be empty"
        for name in first.files:
            assert Path(name).name == name, f"the file '{name}' must have a plain name, with no folder"

    def test_a_job_that_was_never_submitted(self, driver: JobDriver) -> None:
        """The launcher records a job's name before it submits the job, and may die in between."""
        job = driver.request("true").job
        assert driver.backend.find(job) is None, "find must return None for a job that was never submitted"
        driver.backend.cancel(job)

        state = driver.state(job)
        assert state.is_over, f"poll must leave out a job that does not exist, but gave {state}"
        assert state.cause is not Cause.COMPLETED, "a job that does not exist must not count as COMPLETED"

    def test_exit_codes_and_logs(self, driver: JobDriver) -> None:
        good_job = driver.submit(driver.request("echo on-stdout; echo on-stderr >&2"))
        bad_job = driver.submit(driver.request("exit 7"))
        assert good_job.id != bad_job.id, "submit must return another id for each job"

        good_state = driver.finish(good_job)
        assert good_state.cause is Cause.COMPLETED, f"exit code 0 must give COMPLETED, not {good_state}"
        for line in ("on-stdout", "on-stderr"):
            assert line in driver.log(good_job), f"the job's log must hold what it printed {line}"

        bad_state = driver.finish(bad_job)
        message = f"exit code 7 must give APPLICATION_ERROR with the code in its detail, not {bad_state}"
        assert bad_state.cause is Cause.APPLICATION_ERROR and "7" in bad_state.detail, message

    def test_an_ended_job_is_found_and_can_be_cancelled(self, driver: JobDriver) -> None:
        """Otherwise a submission whose answer was lost would be made again, and the job would run twice."""
        job = driver.submit(driver.request("true"))
        driver.wait_until(job, lambda state: state.phase is JobPhase.ENDED, "the job must reach ENDED")

        found_id = driver.backend_from_address().find(dataclasses.replace(job, id=""))
        assert found_id == job.id, f"find must return {job.id} after the job has ended, not {found_id}"
        driver.backend.cancel(job)

    def test_another_launcher_finds_polls_and_cancels_a_running_job(self, driver: JobDriver) -> None:
        """It knows only the job's name and folder, and the settings in `address_keys`."""
        job = driver.submit(driver.request(_TICK_SCRIPT))
        bystander = driver.submit(driver.request(_TICK_SCRIPT))
        driver.wait_until_ticking(job)
        other_backend = driver.backend_from_address()
        job_without_id = dataclasses.replace(job, id="")

        found_id = other_backend.find(job_without_id)
        assert found_id == job.id, f"find must return {job.id} while the job runs, not {found_id}"
        states = other_backend.poll([job, bystander])
        assert set(states) == {job.name, bystander.name}, f"poll must give both jobs by name, not {states}"

        other_backend.cancel(job_without_id)
        state = driver.wait_until(job, lambda state: state.is_over, "a cancelled job must be over")
        state = driver.backend.conclude(job, state)
        assert state.cause is not Cause.COMPLETED, "a cancelled job must not count as COMPLETED"
        assert not driver.is_still_ticking(job), "cancel must end the job's processes"
        assert not driver.state(bystander).is_over, "cancel must leave other jobs alone"

    def test_each_task_gets_its_variables(self, driver: JobDriver) -> None:
        """NodePaths lists them."""
        script = 'echo "task=${CI_GEN_TASK:-} master=${MASTER_ADDR:-}:${MASTER_PORT:-}"'
        job = driver.submit(driver.request(script, nodes=self.nodes, tasks_per_node=self.tasks_per_node))
        driver.finish(job)
        log = driver.log(job)

        task_numbers = sorted(int(number) for number in re.findall(r"task=([0-9]+) ", log))
        expected_numbers = list(range(self.nodes * self.tasks_per_node))
        assert task_numbers == expected_numbers, f"CI_GEN_TASK must count the tasks from 0:\n{log}"

        masters = re.findall(r"master=(\S+:[0-9]+)", log)
        is_shared = len(masters) == len(task_numbers) and len(set(masters)) == 1
        assert is_shared, f"all tasks must get the same MASTER_ADDR and MASTER_PORT:\n{log}"

    def test_a_failed_task_ends_the_others(self, driver: JobDriver) -> None:
        """Otherwise they would wait for it in a collective, and hold their GPUs until the time limit."""
        last_task = self.nodes * self.tasks_per_node - 1
        if last_task == 0:
            pytest.skip("this cluster runs one task for each job")
        script = f'[ "${{CI_GEN_TASK:-}}" != {last_task} ] || {{ sleep 0.3; exit 3; }}\n{_TICK_SCRIPT}'
        job = driver.submit(driver.request(script, nodes=self.nodes, tasks_per_node=self.tasks_per_node))

        state = driver.finish(job)
        assert state.cause is Cause.APPLICATION_ERROR, f"a failed task must fail the job, but gave {state}"
        assert not driver.is_still_ticking(job), "a failed task must end the other tasks"

    def test_a_secret_is_refused_or_passed_without_being_written_down(self, driver: JobDriver) -> None:
        """A command and its files are printed by a dry run, and end up among the CI artifacts."""
        request = driver.request(f'echo "length=${{#{_SECRET_NAME}}}"', secrets=(_SECRET_NAME,))
        try:
            command = driver.backend.render(request)
            driver.backend.check_secrets([_SECRET_NAME])
        except InputError:
            return
        assert _SECRET_VALUE not in _all_text(command), (
            "a secret's value must not be in the command or a file"
        )

        job = driver.submit(request)
        driver.finish(job)
        assert f"length={len(_SECRET_VALUE)}" in driver.log(job), "a secret must reach the job, or be refused"

    def test_a_launch_reaches_its_verdict(
        self, cluster_settings: Mapping[str, Any], shared_folder: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        """`ci-gen run` brings back the metrics of two jobs, and passes only the one that has the golden's."""
        project = shared_folder / "a project"
        _write_project(project, cluster_settings)
        monkeypatch.chdir(project)
        for name in list(os.environ):
            if name == "CI" or name.startswith(("CI_", "GITHUB_", "GITLAB_")):
                if not name.startswith("CI_GEN_"):
                    monkeypatch.delenv(name)  # These tests may run in a pipeline, which is not the project's.

        arguments = ["run", "--scope", "mr", "--parallel", "2"]
        if self.image:
            arguments += ["--container-image", self.image]
        exit_code = run_command_line(arguments)

        statuses = {}
        for file in project.glob("results/*/result.json"):
            statuses[file.parent.name] = json.loads(file.read_text())["status"]
        expected = {"contract.same.dev.tested": "passed", "contract.changed.dev.tested": "failed"}
        assert statuses == expected, f"the jobs must end as {expected}, not {statuses}; see ci-gen's output"
        assert exit_code == 1, f"ci-gen must exit with 1 for the changed job, not with {exit_code}"


def _all_text(command: SubmitCommand) -> str:
    return "\n".join([*command.argv, *command.files.values(), *command.notes])


def _write_project(root: Path, cluster_settings: Mapping[str, Any]) -> None:
    """Write a project whose trainer logs a loss of 1. Only the golden of the case `same` agrees."""
    cluster = {"poll_interval": _POLL_SECONDS, "retries": 0, **cluster_settings}
    # A recipe reads doubled braces as single ones.
    command = """echo '{{"step": 1, "loss": 1}}' > "$OUTPUT_PATH/metrics.jsonl" """
    row = {"test_case": ["same", "changed"], "environment": "dev", "scope": "mr", "platforms": "tested"}
    documents: dict[str, Any] = {
        "ci-gen.yaml": {"platforms": {"tested": {"cluster": "contract"}}, "clusters": {"contract": cluster}},
        "recipes/contract.yaml": {
            "spec": {"model": "contract", "command": command, "gpus": 0},
            "products": [row],
        },
    }
    for test_case, golden_loss in (("same", 1), ("changed", 2)):
        golden = {"start_step": 1, "end_step": 1, "step_interval": 1, "values": {"1": golden_loss}}
        documents[f"test_cases/contract/{test_case}/model_config.yaml"] = {"METRICS": ["loss"]}
        documents[f"test_cases/contract/{test_case}/golden_values_dev.json"] = {"loss": golden}

    for name, document in documents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))  # JSON is also YAML.
