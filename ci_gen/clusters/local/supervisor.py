"""Runs one job's tasks on this machine, and leaves nothing of them behind.

It is a program of its own, so that the job keeps its GPUs and its time limit when the launcher is killed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.files import write_atomic
from ci_gen.base.process import start
from ci_gen.clusters.local import cleanup
from ci_gen.clusters.local.gpus import UNLISTED, VISIBLE_VARIABLE, usable_gpus, wait_for_gpus
from ci_gen.clusters.local.locks import Locks
from ci_gen.results.names import STOP_REQUESTED_FILE

# The files in the job's folder through which the back end follows the supervisor.
PID_FILE = ".pid"
WAITING_FILE = ".waiting"  # Exists until the job has its GPUs.
ENDING_FILE = ".ending"  # Written last. It holds an exit code, TIME_LIMIT or CANCELLED.

TIME_LIMIT = "time limit"
CANCELLED = "cancelled"

_GPUS_VARIABLE = "ci_gen_gpus"  # Tells the script that starts a container which GPUs its task has.


@dataclass
class Supervisor:
    """Waits for a job's GPUs, starts its tasks, and ends all of them when one fails or time is up."""

    script: Path  # What each task runs. It lies in the job's folder.
    name: str
    nodes: int  # They are only simulated: all tasks run here.
    tasks_per_node: int
    gpus: int | None  # For each node. None means that GPUs are not assigned at all.
    time_limit: int
    engine: str | None  # The container engine, if the tasks use one.
    _is_cancelled: bool = False

    def supervise(self) -> None:
        """Run the job, clean up, and write how it ended to ENDING_FILE."""
        folder = self.script.parent
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        write_atomic(folder / PID_FILE, str(os.getpid()))
        adopts_orphans = cleanup.adopt_orphans()

        try:
            ending = self._run_tasks()
            if ending in (CANCELLED, TIME_LIMIT):
                # This file's time says when the job was told to stop. An earlier one is kept.
                with contextlib.suppress(OSError):
                    (folder / STOP_REQUESTED_FILE).touch(exist_ok=False)
        finally:
            self._clean_up(adopts_orphans)

        if folder.is_dir():
            write_atomic(folder / ENDING_FILE, ending)

    def _on_signal(self, _number: int, _frame: object) -> None:
        self._is_cancelled = True

    def _run_tasks(self) -> str:
        """Start the tasks once the GPUs are free, and return the text for ENDING_FILE."""
        locks = Locks(os.environ)
        job_gpus = self._wait_for_gpus(locks)
        if job_gpus is None:
            return CANCELLED

        deadline = time.monotonic() + self.time_limit
        port = locks.take_port()
        # The objects are kept, or subprocess would collect the exit status of a task that ends early.
        tasks = []
        for number in range(self.nodes * self.tasks_per_node):
            env = self._task_environment(number, job_gpus, port)
            tasks.append(start(["bash", str(self.script)], cwd=self.script.parent, env=env))
        return self._wait_for_tasks({task.pid for task in tasks}, deadline)

    def _wait_for_tasks(self, running_pids: set[int], deadline: float) -> str:
        """Wait until all tasks have succeeded, one has failed, or the job must stop. Return the ending."""
        while running_pids:
            if self._is_cancelled:
                return CANCELLED
            if time.monotonic() > deadline:
                return TIME_LIMIT

            # Waiting for any child also reaps the orphans that this process has adopted.
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                time.sleep(0.02)
            elif pid in running_pids:
                running_pids.remove(pid)
                exit_code = _shell_exit_code(status)
                if exit_code != 0:
                    return str(exit_code)
        return "0"

    def _wait_for_gpus(self, locks: Locks) -> list[str] | None:
        """Lock the job's GPUs and return them. Return None if the job is cancelled meanwhile."""
        if not self.gpus:
            return []
        waiting_file = self.script.with_name(WAITING_FILE)

        def keep_waiting() -> bool:
            return waiting_file.exists() and not self._is_cancelled

        try:
            return wait_for_gpus(usable_gpus(os.environ), self.nodes * self.gpus, locks, keep_waiting)
        finally:
            waiting_file.unlink(missing_ok=True)

    def _task_environment(self, task: int, job_gpus: Sequence[str], port: int) -> dict[str, str]:
        env = {
            **os.environ,
            cleanup.JOB_NAME_VARIABLE: self.name,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "CI_GEN_TASK": str(task),
        }
        if self.gpus is not None:
            node = task // self.tasks_per_node
            task_gpus = ",".join(self._gpus_of_node(node, job_gpus))
            env[_GPUS_VARIABLE] = task_gpus
            if task_gpus != UNLISTED:
                env[VISIBLE_VARIABLE] = task_gpus
        return env

    def _gpus_of_node(self, node: int, job_gpus: Sequence[str]) -> Sequence[str]:
        """Return a node's part of the job's GPUs. If the machine has too few, all nodes get the same."""
        per_node = self.gpus or 0
        if len(job_gpus) < self.nodes * per_node:
            return job_gpus[:per_node]
        first = node * per_node
        return job_gpus[first : first + per_node]

    def _clean_up(self, adopts_orphans: bool) -> None:
        """End the job's containers and processes, and reap the latter."""
        if self.engine:
            # Containers come first, while the engine's own processes are alive to record their end.
            cleanup.remove_containers(self.engine, self.name)

        if adopts_orphans:
            cleanup.end_processes(cleanup.descendants)
        else:
            cleanup.end_processes(lambda: cleanup.processes_of(self.name))

        if self.engine:
            cleanup.remove_containers(self.engine, self.name)  # One may still have been starting.
            cleanup.restore_file_ownership(self.script.parent)

        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0] != 0:
                pass


def _shell_exit_code(wait_status: int) -> int:
    """Return a process's exit code as a shell gives it: 128 plus the signal for one that was killed."""
    if os.WIFSIGNALED(wait_status):
        return 128 + os.WTERMSIG(wait_status)
    return os.WEXITSTATUS(wait_status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("--name", required=True)
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--tasks-per-node", type=int, required=True)
    parser.add_argument("--gpus", type=int)
    parser.add_argument("--time-limit", type=int, required=True)
    parser.add_argument("--engine")
    Supervisor(**vars(parser.parse_args())).supervise()
