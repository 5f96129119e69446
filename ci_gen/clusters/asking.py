"""Runs a scheduler's command without letting it hold up a launcher that was told to stop."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence

from ci_gen.base.process import Reply, start

# Seconds that a command still gets after a stop. One of each kind, in a row, must fit into five.
_LAST_CHANCE = 1.0
_LAST_CHANCE_TO_FINISH = 3.0


def ask(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    stop: threading.Event,
    must_finish: bool = False,
) -> Reply:
    """With `must_finish`, a command that outlasts a stop is left to go on alone; any other is killed."""
    began = time.monotonic()
    deadline = began + timeout
    # Files, not pipes, so that a command which outlives us can still write.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        child = start(argv, env=env, stdout=stdout, stderr=stderr)
        while child.poll() is None and (now := time.monotonic()) < deadline:
            if stop.is_set():
                deadline = min(deadline, now + (_LAST_CHANCE_TO_FINISH if must_finish else _LAST_CHANCE))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        if child.returncode is None:
            if not (must_finish and stop.is_set()):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            return Reply(None, b"", f"{argv[0]} gave no answer within {time.monotonic() - began:.0f} s")
        stdout.seek(0)
        stderr.seek(0)
        return Reply(child.returncode, stdout.read(), stderr.read().decode(errors="replace"))
