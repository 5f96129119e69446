"""Runs one job's tasks on this machine, and leaves nothing of them behind.

It is a program of its own, so that the job keeps its GPUs and its time limit when the launcher is killed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.files import write_atomic
from ci_gen.base.process import start
from ci_gen.clusters.local import gpus, tree
from ci_gen.clusters.local.locks import Locks
from ci_gen.results.names import TOLD_FILE

PID_FILE = ".pid"
WAITING_FILE = ".waiting"  # is there until the job has its GPUs
ENDING_FILE = ".ending"  # holds an exit code, or one of these words:
TIME_LIMIT = "time limit"
CANCELLED = "cancelled"
GPUS_VARIABLE = "ci_gen_gpus"  # tells a container's command which GPUs its task has


@dataclass
class Supervisor:
    script: Path
    name: str
    nodes: int
    tasks_per_node: int
    gpus: int | None  # for each node; None leaves the GPUs alone
    time_limit: int
    engine: str | None
    _signals: list[int] = field(default_factory=list)

    def supervise(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: self._signals.append(received))
        write_atomic(self.script.with_name(PID_FILE), str(os.getpid()))
        has_all_as_descendants = tree.adopt_orphans()
        try:
            ending = self._run()
            if ending in (CANCELLED, TIME_LIMIT):
                with contextlib.suppress(OSError):
                    self.script.with_name(TOLD_FILE).touch(exist_ok=False)
        finally:
            self._clean_up(has_all_as_descendants)
        if self.script.parent.is_dir():
            write_atomic(self.script.with_name(ENDING_FILE), ending)

    def _run(self) -> str:
        locks = Locks(os.environ)
        own_gpus = self._own_gpus(locks)
        if own_gpus is None:
            return CANCELLED
        deadline = time.monotonic() + self.time_limit
        environments = self._environments(own_gpus, locks.take_port())
        command = ["bash", str(self.script)]
        started = [start(command, cwd=self.script.parent, env=env) for env in environments]
        running = {child.pid for child in started}
        while running:
            if self._signals:
                return CANCELLED
            if time.monotonic() > deadline:
                return TIME_LIMIT
            # Waiting for any child also clears away the orphans that we adopted.
            pid, status = os.waitpid(-1, os.WNOHANG)
            code = os.waitstatus_to_exitcode(status) if pid in running else 0
            if code:
                return str(code if code > 0 else 128 - code)
            running.discard(pid)
            if not pid:
                time.sleep(0.02)
        return "0"

    def _own_gpus(self, locks: Locks) -> list[str] | None:
        """Wait for the job's GPUs. Return None if it is cancelled meanwhile."""
        if not self.gpus:
            return []
        waiting = self.script.with_name(WAITING_FILE)

        def keep_waiting() -> bool:
            return waiting.exists() and not self._signals

        try:
            return gpus.wait_for_gpus(
                gpus.usable_gpus(os.environ), self.nodes * self.gpus, locks, keep_waiting
            )
        finally:
            waiting.unlink(missing_ok=True)

    def _environments(self, own_gpus: Sequence[str], port: int) -> Iterator[dict[str, str]]:
        """Yield the variables of each task."""
        shared = {**os.environ, tree.NAME_VARIABLE: self.name}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        for task in range(self.nodes * self.tasks_per_node):
            env = {**shared, "CI_GEN_TASK": str(task)}
            if self.gpus is not None:
                env[GPUS_VARIABLE] = ",".join(self._gpus_of_node(task // self.tasks_per_node, own_gpus))
                if env[GPUS_VARIABLE] != gpus.UNLISTED:
                    env[gpus.VISIBLE_VARIABLE] = env[GPUS_VARIABLE]
            yield env

    def _gpus_of_node(self, node: int, own_gpus: Sequence[str]) -> Sequence[str]:
        each = self.gpus or 0
        has_enough = len(own_gpus) == self.nodes * each
        return own_gpus[node * each : (node + 1) * each] if has_enough else own_gpus[:each]

    def _clean_up(self, has_all_as_descendants: bool) -> None:
        if self.engine:  # first, while the engine's own processes live to record that
            tree.remove_containers(self.engine, self.name)
        tree.end_all(tree.descendants if has_all_as_descendants else lambda: tree.processes_of(self.name))
        if self.engine:
            tree.remove_containers(self.engine, self.name)  # one that was still being created
            tree.give_files_back(self.script.parent)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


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
