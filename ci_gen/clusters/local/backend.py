"""The `local` cluster type."""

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
    SubmitCommand,
    SubmitRequest,
    read_note,
    refusal,
)
from ci_gen.clusters.containers import refused_start
from ci_gen.clusters.local import tree
from ci_gen.clusters.local.containers import TASK_FILE, LocalSettings, container_files
from ci_gen.clusters.local.gpus import VISIBLE_VARIABLE
from ci_gen.clusters.local.images import update_image
from ci_gen.clusters.local.supervisor import CANCELLED, ENDING_FILE, PID_FILE, TIME_LIMIT, WAITING_FILE
from ci_gen.results.result import Cause

_PACKAGES = Path(__file__).parents[3]  # from here Python finds this very ci_gen, installed or not
_ENDINGS = {
    "0": (Cause.COMPLETED, ""),
    TIME_LIMIT: (Cause.TIME_LIMIT, ""),
    CANCELLED: (Cause.LOST, "someone else ended the job"),
}


class Local(Backend):
    address_keys = ("container",)

    @property
    def engine(self) -> str | None:
        container = self.address.get("container")
        return None if container == "none" else container

    def check_programs(self) -> None:
        if self.engine and not self.has(self.engine):
            raise refusal(self.cluster, f"{self.engine} is not on PATH", "Install it, or change 'container'.")

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        own = {name: value for name, value in env.items() if name != "CI_GEN_NODE"}
        if VISIBLE_VARIABLE in self.cluster.common.env:
            setting = Template(str(self.cluster.common.env[VISIBLE_VARIABLE]))
            own[VISIBLE_VARIABLE] = setting.safe_substitute(env)
        return own

    def update_image(self, image: str, say: Callable[[str], None]) -> None:
        own_options = " ".join(self.cluster.typed(LocalSettings).container_args)
        if self.engine and self.has(self.engine) and "--pull" not in own_options:
            update_image(self, self.engine, image, say)

    def render(self, order: SubmitRequest) -> SubmitCommand:
        resources, files = order.resources, {SCRIPT_FILE: order.script}
        engine = self.cluster.container(resources.image)
        options = [f"--name={order.job.name}", f"--time-limit={resources.time_limit}"]
        options += [f"--nodes={resources.nodes}", f"--tasks-per-node={resources.tasks_per_node}"]
        if self.cluster.assigns_gpus:
            options.append(f"--gpus={resources.gpus}")
        if engine:
            files = container_files(engine, self.cluster, order, self.env) | files
            options.append(f"--engine={engine}")
        script = order.job.folder / (TASK_FILE if engine else SCRIPT_FILE)
        if self.cluster.assigns_gpus and resources.gpus:
            files[WAITING_FILE] = ""
        return SubmitCommand(
            (sys.executable, "-m", "ci_gen.clusters.local.supervisor", str(script), *options), files
        )

    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        with job.log.open("ab") as log:
            supervisor = start(request.argv, stdout=log, stderr=log, cwd=_PACKAGES, env=self.env)
        threading.Thread(target=supervisor.wait, daemon=True).start()
        return str(supervisor.pid)

    def find(self, job: ClusterJob) -> str | None:
        return read_note(job.folder / PID_FILE)

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        return {job.name: self._state(job) for job in jobs}

    def cancel(self, job: ClusterJob) -> None:
        if supervisor := self._supervisor(job):
            with contextlib.suppress(psutil.Error):
                supervisor.terminate()
            deadline = time.monotonic() + 4
            while tree.is_alive(supervisor) and time.monotonic() < deadline:
                time.sleep(0.02)
        self._end_strays(job)

    def conclude(self, job: ClusterJob, state: State) -> State:
        self._end_strays(job)
        return refused_start(self.host, job, state) if self.engine else state

    def _state(self, job: ClusterJob) -> State:
        supervisor = self._supervisor(job)  # before the file is read, which it writes last of all
        if ending := read_note(job.folder / ENDING_FILE):
            cause, detail = _ENDINGS.get(ending, (Cause.APPLICATION_ERROR, f"exit code {ending}"))
            return State(JobPhase.ENDED, detail, cause)
        if supervisor is None:
            return State(JobPhase.ENDED, "the process that watched over the job was killed", Cause.LOST)
        if (job.folder / WAITING_FILE).exists():
            return State(JobPhase.QUEUED, "waiting for free GPUs")
        return State(JobPhase.RUNNING)

    def _supervisor(self, job: ClusterJob) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error, ValueError):
            process = psutil.Process(int(job.id or self.find(job) or ""))
            # The id may have gone to another process since it was recorded.
            if tree.is_alive(process) and (
                process.ppid() == os.getpid() or f"--name={job.name}" in process.cmdline()
            ):
                return process
        return None

    def _end_strays(self, job: ClusterJob) -> None:
        if not (job.folder / ENDING_FILE).exists():
            if self.engine and not self._supervisor(job):
                tree.remove_containers(self.engine, job.name)
            tree.end_all(lambda: tree.processes_of(job.name))
            if not self._supervisor(job):
                tree.give_files_back(job.folder)
