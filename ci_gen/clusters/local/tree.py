"""Ends all the processes and containers of a job, including those that moved to sessions of their own."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from ci_gen.base.process import call

NAME_VARIABLE = "CI_GEN_JOB_NAME"
LABEL = "ci-gen-job"  # of its containers
GIVE_BACK_FILE = "give-back.sh"

_TIMEOUT = 60
_GRACE = 2.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """On Linux, makes every process started below this one stay its descendant. Says whether that worked."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def processes_of(job_name: str) -> list[psutil.Process]:
    """Finds a job's processes by a variable that they inherit, which works after their parent is gone."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(NAME_VARIABLE) == job_name:
                found += [process, *process.children(recursive=True)]
    return found


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """SIGTERM, then SIGKILL. Looks again each time round, since a dying process may start another."""
    began = time.monotonic()
    warned: set[psutil.Process] = set()
    while (alive := set(filter(is_alive, {*warned, *find()}))) and time.monotonic() < began + 5 * _GRACE:
        # Parents first: a script whose command ended before it was told would go on to its next line.
        for process in sorted(alive, key=_depth):
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > began + _GRACE:
                    process.kill()
                elif process not in warned:
                    process.terminate()
        warned = alive
        time.sleep(0.02)


def _depth(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def give_files_back(job_folder: Path) -> None:
    """Make the user the owner of what a killed container wrote as root."""
    if (job_folder / GIVE_BACK_FILE).exists():
        call(["bash", str(job_folder / GIVE_BACK_FILE)], timeout=10 * _TIMEOUT)


def remove_containers(engine: str, job_name: str) -> None:
    """A container belongs to its engine, and outlives the command that started it."""
    # Its first process kills the task after two seconds. The rest of the time is for giving files back.
    listed = call([engine, "ps", "--all", "--quiet", f"--filter=label={LABEL}={job_name}"], timeout=_TIMEOUT)
    for verb in (["stop", "-t", "30"], ["rm", "--force"]) if listed.ok and listed.stdout.split() else ():
        call([engine, *verb, *listed.stdout.split()], timeout=_TIMEOUT)
