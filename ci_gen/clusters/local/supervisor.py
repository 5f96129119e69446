"""The scheduler of one local job. It is a process of its own, so the time limit outlives the launcher."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import socket
import time
from pathlib import Path

from ci_gen.base.files import write_atomic
from ci_gen.base.process import start
from ci_gen.clusters.local import tree
from ci_gen.results.names import TOLD_FILE

PID_FILE = ".pid"
ENDING_FILE = ".ending"  # holds an exit code, or one of these words:
CANCELLED = "cancelled"
TIME_LIMIT = "time-limit"


def supervise(script: Path, name: str, tasks: int, time_limit: int, engine: str | None) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    write_atomic(script.with_name(PID_FILE), str(os.getpid()))
    has_all_as_descendants = tree.adopt_orphans()
    try:
        ending = _run(script, name, tasks, time.monotonic() + time_limit, signals)
        if ending in (CANCELLED, TIME_LIMIT):
            with contextlib.suppress(OSError):
                script.with_name(TOLD_FILE).touch(exist_ok=False)
    finally:
        if engine:  # first, while its own processes live to record that
            tree.remove_containers(engine, name)
        tree.end_all(tree.descendants if has_all_as_descendants else lambda: tree.processes_of(name))
        if engine:  # one that was still being created
            tree.remove_containers(engine, name)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    if script.parent.is_dir():
        write_atomic(script.with_name(ENDING_FILE), ending)


def _run(script: Path, name: str, tasks: int, deadline: float, signals: list[int]) -> str:
    shared = {tree.NAME_VARIABLE: name, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
    started = [
        start(
            ["bash", str(script)], cwd=script.parent, env={**os.environ, **shared, "CI_GEN_TASK": str(task)}
        )
        for task in range(tasks)
    ]
    running = {child.pid for child in started}
    while running:
        if signals:
            return CANCELLED
        if time.monotonic() > deadline:
            return TIME_LIMIT
        # Waiting for any child also clears away the orphans that we adopted.
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            time.sleep(0.02)
        elif pid in running and (code := os.waitstatus_to_exitcode(status)):
            return str(code if code > 0 else 128 - code)
        running.discard(pid)
    return "0"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("--name", required=True)
    parser.add_argument("--tasks", type=int, required=True)
    parser.add_argument("--time-limit", type=int, required=True)
    parser.add_argument("--engine")
    supervise(**vars(parser.parse_args()))
