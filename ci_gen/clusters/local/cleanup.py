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

JOB_NAME_VARIABLE = "CI_GEN_JOB_NAME"  # Every process of a job inherits this.
CONTAINER_LABEL = "ci-gen-job"  # Every container of a job has this, with the job's name.
RESTORE_OWNERSHIP_FILE = "give-back.sh"

_ENGINE_TIMEOUT_SECONDS = 60
_RESTORE_TIMEOUT_SECONDS = 600
_KILL_AFTER_SECONDS = 2.0
_GIVE_UP_AFTER_SECONDS = 10.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> bool:
    """On Linux, keep every process started below this one as its descendant. Return whether that worked."""
    if sys.platform != "linux":
        return False
    error_code: int = ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return error_code == 0


def descendants() -> list[psutil.Process]:
    """Return all processes below this one."""
    return psutil.Process().children(recursive=True)


def processes_of(job_name: str) -> list[psutil.Process]:
    """Return a job's processes. They are known by a variable, which works after their parent is gone."""
    processes = []
    for process in psutil.process_iter():
        if process.pid == os.getpid():
            continue
        with contextlib.suppress(psutil.Error):
            if process.environ().get(JOB_NAME_VARIABLE) == job_name:
                processes += [process, *process.children(recursive=True)]
    return processes


def end_processes(find_processes: Callable[[], list[psutil.Process]]) -> None:
    """Send SIGTERM to some processes, and SIGKILL to those that stay.

    `find_processes` is called again in each round, since a dying process may start another.
    """
    start_time = time.monotonic()
    signalled: set[psutil.Process] = set()
    while True:
        candidates = signalled.union(find_processes())
        alive = {process for process in candidates if is_alive(process)}
        if not alive or time.monotonic() >= start_time + _GIVE_UP_AFTER_SECONDS:
            return

        # Parents come first. A script whose command was ended before it would go on to its next line.
        for process in sorted(alive, key=_count_ancestors):
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > start_time + _KILL_AFTER_SECONDS:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled = alive
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process exists and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def restore_file_ownership(job_folder: Path) -> None:
    """Make the user the owner of what a killed container wrote as root."""
    script = job_folder / RESTORE_OWNERSHIP_FILE
    if script.exists():
        call(["bash", str(script)], timeout=_RESTORE_TIMEOUT_SECONDS)


def remove_containers(engine: str, job_name: str) -> None:
    """Stop and remove a job's containers. They belong to the engine, and outlive `docker run`."""
    label_filter = f"--filter=label={CONTAINER_LABEL}={job_name}"
    listing = call([engine, "ps", "--all", "--quiet", label_filter], timeout=_ENGINE_TIMEOUT_SECONDS)
    container_ids = listing.stdout.split()
    if not listing.ok or not container_ids:
        return
    # The entrypoint kills the task after two seconds. It needs the rest of the time to restore ownership.
    call([engine, "stop", "-t", "30", *container_ids], timeout=_ENGINE_TIMEOUT_SECONDS)
    call([engine, "rm", "--force", *container_ids], timeout=_ENGINE_TIMEOUT_SECONDS)


def _count_ancestors(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0
