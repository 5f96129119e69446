"""The back end of the `local` cluster type. Each job runs under a supervisor process of its own."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Template

import psutil

from ci_gen.base.process import start
from ci_gen.clusters.backend import (
    SCRIPT_FILE,
    Backend,
    ClusterJob,
    JobPhase,
    State,
    StateCode,
    SubmitCommand,
    SubmitRequest,
    settings_error,
)
from ci_gen.clusters.containers import reject_if_container_did_not_start
from ci_gen.clusters.local import cleanup
from ci_gen.clusters.local.containers import TASK_FILE, LocalSettings, container_files
from ci_gen.clusters.local.gpus import VISIBLE_VARIABLE
from ci_gen.clusters.local.images import pull_if_newer
from ci_gen.clusters.local.supervisor import CANCELLED, ENDING_FILE, PID_FILE, TIME_LIMIT, WAITING_FILE
from ci_gen.clusters.settings import Cluster
from ci_gen.results.result import Cause

# Started in this folder, Python imports this same ci_gen, whether or not it is installed.
_IMPORT_ROOT = Path(__file__).parents[3]
_CANCEL_SECONDS = 4  # How long a supervisor gets to end its job.


class LocalBackend(Backend):
    """Starts a supervisor for each job, and follows it through the files that it writes.

    A job's id is the process id of its supervisor.
    """

    address_keys = ("container",)

    @classmethod
    def environment(cls, cluster: Cluster, env: Mapping[str, str]) -> dict[str, str]:
        """Return the supervisor's variables. The cluster's 'env' may limit the GPUs that it hands out."""
        variables = dict(env)
        variables.pop("CI_GEN_NODE", None)
        if VISIBLE_VARIABLE in cluster.common.env:
            setting = Template(str(cluster.common.env[VISIBLE_VARIABLE]))
            variables[VISIBLE_VARIABLE] = setting.safe_substitute(env)
        return variables

    @property
    def engine(self) -> str | None:
        """The cluster's container engine, "docker" or "podman", or None if it has none."""
        container = self.address.get("container")
        if container == "none":
            return None
        return container

    def check_programs(self) -> None:
        if self.engine and not self.host.has(self.engine):
            raise settings_error(
                self.cluster, f"{self.engine} is not on PATH", "Install it, or change 'container'."
            )

    def update_image(self, image: str, say: Callable[[str], None]) -> None:
        container_args = " ".join(self.cluster.typed(LocalSettings).container_args)
        if "--pull" in container_args:
            return  # The user has chosen when to pull.
        if self.engine and self.host.has(self.engine):
            pull_if_newer(self, self.engine, image, say)

    def render(self, request: SubmitRequest) -> SubmitCommand:
        resources = request.resources
        script = request.job.folder / SCRIPT_FILE
        files = {SCRIPT_FILE: request.script}
        options = [
            f"--name={request.job.name}",
            f"--time-limit={resources.time_limit}",
            f"--nodes={resources.nodes}",
            f"--tasks-per-node={resources.tasks_per_node}",
        ]
        if self.cluster.assigns_gpus:
            options.append(f"--gpus={resources.gpus}")
            if resources.gpus:
                files[WAITING_FILE] = ""

        engine = self.cluster.container(resources.image)
        if engine:
            script = request.job.folder / TASK_FILE
            files = container_files(engine, self.cluster, request, self.env) | files
            options.append(f"--engine={engine}")

        argv = (sys.executable, "-m", "ci_gen.clusters.local.supervisor", str(script), *options)
        return SubmitCommand(argv, files)

    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        with job.log.open("ab") as log:
            supervisor = start(command.argv, stdout=log, stderr=log, cwd=_IMPORT_ROOT, env=self.env)
        threading.Thread(target=supervisor.wait, daemon=True).start()  # So that it leaves no zombie.
        return str(supervisor.pid)

    def find(self, job: ClusterJob) -> str | None:
        return self.host.note(job.folder / PID_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        return {job.name: self._state_of(job) for job in jobs}

    def cancel(self, job: ClusterJob) -> None:
        supervisor = self._live_supervisor(job)
        if supervisor is not None:
            with contextlib.suppress(psutil.Error):
                supervisor.terminate()
            deadline = time.monotonic() + _CANCEL_SECONDS
            while cleanup.is_alive(supervisor) and time.monotonic() < deadline:
                time.sleep(0.02)
        self._clean_up_for_supervisor(job)

    def conclude(self, job: ClusterJob, state: State) -> State:
        self._clean_up_for_supervisor(job)
        if self.engine:
            return reject_if_container_did_not_start(self.host, job, state)
        return state

    def _state_of(self, job: ClusterJob) -> State:
        # The supervisor writes the ending last of all. Looking for the process first
        # keeps one that exits in between from being taken for killed.
        supervisor = self._live_supervisor(job)
        ending = self.host.note(job.folder / ENDING_FILE)
        if ending:
            return _state_after(ending)
        if supervisor is None:
            return State(JobPhase.ENDED, "the process that watched over the job was killed", Cause.LOST)
        if (job.folder / WAITING_FILE).exists():
            return State(JobPhase.QUEUED, "waiting for free GPUs")
        return State(JobPhase.RUNNING)

    def _live_supervisor(self, job: ClusterJob) -> psutil.Process | None:
        """Return the job's supervisor, or None if it is not running."""
        pid = job.id or self.find(job)
        if not pid:
            return None
        with contextlib.suppress(psutil.Error, ValueError):
            process = psutil.Process(int(pid))
            if not cleanup.is_alive(process):
                return None
            # The id may have gone to another process since it was recorded.
            if process.ppid() == os.getpid() or f"--name={job.name}" in process.cmdline():
                return process
        return None

    def _clean_up_for_supervisor(self, job: ClusterJob) -> None:
        """End what is left of a job whose supervisor was killed, or has not finished its own clean-up."""
        if (job.folder / ENDING_FILE).exists():
            return
        if self.engine and self._live_supervisor(job) is None:
            cleanup.remove_containers(self.engine, job.name)
        cleanup.end_processes(lambda: cleanup.processes_of(job.name))
        if self._live_supervisor(job) is None:
            cleanup.restore_file_ownership(job.folder)


def _state_after(ending: str) -> State:
    """Return the state for the text of a supervisor's ENDING_FILE."""
    if ending == "0":
        return State(JobPhase.ENDED, cause=Cause.COMPLETED)
    if ending == TIME_LIMIT:
        return State(JobPhase.ENDED, cause=Cause.TIME_LIMIT)
    if ending == CANCELLED:
        detail = "someone else ended the job"
        return State(JobPhase.ENDED, detail, Cause.LOST, code=StateCode.CANCELLED_BY_OTHER)
    return State(JobPhase.ENDED, f"exit code {ending}", Cause.APPLICATION_ERROR)
