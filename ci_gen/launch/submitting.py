"""Gets a request onto the cluster exactly once, however the scheduler stalls."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable

from ci_gen.base.files import write_atomic
from ci_gen.clusters.backend import Backend, Job, Request, Unreachable
from ci_gen.launch.status_line import StatusLine

_TOKEN_LENGTH = 10
_turns = threading.BoundedSemaphore(4)  # spares the controller when a hundred jobs start together


def job_name(job_id: str, length: int, token: str = "") -> str:
    """Legal for every scheduler. The token's fixed length keeps any name from being the start of another."""
    room = length - len("ci--") - _TOKEN_LENGTH
    readable = re.sub(r"[^a-z0-9]+", "-", job_id.lower()).strip("-")[:room].rstrip("-") or "job"
    return f"ci-{readable}-{(token or os.urandom(_TOKEN_LENGTH).hex())[:_TOKEN_LENGTH]}"


def submit(
    backend: Backend,
    job: Job,
    request: Request,
    status: StatusLine,
    is_cancelled: Callable[[], bool],
    may_exist: bool,
) -> str | None:
    """The scheduler's id, or None if cancelled first. Raises Unreachable when the outage lasts too long."""
    patience = backend.patience
    deadline = time.monotonic() + patience.outage_timeout
    while _wait_for_turn(status, is_cancelled):
        try:
            # A submission that got no answer may have been accepted all the same.
            if may_exist and (found := backend.find(job)):
                return found
            for name, text in request.files.items():
                write_atomic(job.folder / name, text)
            may_exist = True
            return backend.submit(job, request)
        except Unreachable as error:
            if time.monotonic() > deadline:
                raise
            if not is_cancelled():
                status.set(f"waiting for the scheduler: {error}")
        finally:
            _turns.release()
        backend.stop.wait(patience.poll_interval)
    return None


def _wait_for_turn(status: StatusLine, is_cancelled: Callable[[], bool]) -> bool:
    while not is_cancelled():
        status.beat()
        if _turns.acquire(timeout=0.2):
            return True
    return False
