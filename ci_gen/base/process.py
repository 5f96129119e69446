"""The one place that starts other programs.

Each command is logged with its arguments and how it ended. Its variables, input and output never are,
since they may hold secrets.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ci_gen.base.errors import InputError, Interrupted, bad_input

logger = logging.getLogger(__name__)

# Seconds that a command still gets after a stop. One of each kind, in a row, must fit into five.
_GRACE_SECONDS = 1.0
_GRACE_SECONDS_TO_FINISH = 3.0

_command_numbers = itertools.count(1)


@dataclass(frozen=True)
class CommandResult:
    """A command's exit code and what it printed."""

    code: int | None  # None if it did not end in time
    output: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def stdout(self) -> str:
        return self.output.decode(errors="replace")


def call(
    argv: Sequence[str],
    *,
    timeout: float | None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> CommandResult:
    """Run a program in our own process group and wait for it. Kill it after `timeout` seconds."""
    log = _CommandLog(argv)
    try:
        finished = subprocess.run(
            argv, input=stdin.encode(), capture_output=True, timeout=timeout, cwd=cwd, env=env
        )
    except subprocess.TimeoutExpired:
        log.note("timed out and was killed")
        return CommandResult(None, b"", f"{argv[0]} gave no answer within {timeout:g} s")
    except OSError as error:
        log.note("could not be started")
        raise _cannot_run(argv[0], error) from None
    log.note_exit(finished.returncode)
    return CommandResult(finished.returncode, finished.stdout, finished.stderr.decode(errors="replace"))


def call_until_stopped(
    argv: Sequence[str], *, stop: threading.Event, cwd: Path, env: Mapping[str, str], stdin: str = ""
) -> CommandResult:
    """Run a program for as long as it takes. On a stop, kill it with its children and raise Interrupted."""
    if stop.is_set():
        raise Interrupted
    with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as stderr:
        input_file.write(os.fsencode(stdin))
        input_file.seek(0)
        child = start(argv, stdin=input_file, stdout=subprocess.PIPE, stderr=stderr, cwd=cwd, env=env)
        with child:
            try:
                output = _read_output(child, stop)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                raise
        stderr.seek(0)
        return CommandResult(child.returncode, output, stderr.read().decode(errors="replace"))


def _read_output(child: subprocess.Popen[bytes], stop: threading.Event) -> bytes:
    """Return the child's standard output when it ends. Raise Interrupted if `stop` is set first."""
    while not stop.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            output, _ = child.communicate(timeout=0.1)
            return output
    raise Interrupted


def run_stoppable(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    stop: threading.Event,
    must_finish: bool = False,
    stdin: bytes = b"",
) -> CommandResult:
    """Run a program in a session of its own, and wait until it ends, times out or outlasts a stop.

    After a stop it gets a moment more, and is then killed with its children. With `must_finish` it is left
    to go on alone instead.
    """
    began = time.monotonic()
    grace = _GRACE_SECONDS_TO_FINISH if must_finish else _GRACE_SECONDS
    # Files, not pipes, so that a command which outlives us can still write.
    with (
        tempfile.TemporaryFile() as input_file,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        input_file.write(stdin)
        input_file.seek(0)
        child = start(argv, env=env, stdin=input_file, stdout=stdout, stderr=stderr)
        _wait_until(child, began + timeout, stop, grace)

        if child.returncode is None:
            if must_finish and stop.is_set():
                child.log.note("is left to finish alone")
            else:
                child.log.note("gave no answer")
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            return CommandResult(
                None, b"", f"{argv[0]} gave no answer within {time.monotonic() - began:.0f} s"
            )

        stdout.seek(0)
        stderr.seek(0)
        return CommandResult(child.returncode, stdout.read(), stderr.read().decode(errors="replace"))


def _wait_until(child: subprocess.Popen[bytes], deadline: float, stop: threading.Event, grace: float) -> None:
    """Wait for the child to end, but not past the deadline, nor more than `grace` seconds after a stop."""
    while child.poll() is None:
        now = time.monotonic()
        if now >= deadline:
            return
        if stop.is_set():
            deadline = min(deadline, now + grace)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.1)


def start(
    argv: Sequence[str],
    *,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    may_prompt: bool = False,
) -> LoggedProcess:
    """Start a program in a session of its own, where a signal to our process group does not reach it.

    A program that `may_prompt` stays in our session, which has the terminal.
    """
    log = _CommandLog(argv)
    try:
        child = LoggedProcess(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=not may_prompt,
        )
    except OSError as error:
        log.note("could not be started")
        raise _cannot_run(argv[0], error) from None
    child.log = log
    return child


class LoggedProcess(subprocess.Popen[bytes]):
    """A child process whose exit is logged when someone first notices it."""

    log: _CommandLog

    def poll(self) -> int | None:
        code = super().poll()
        if code is not None:
            self.log.note_exit(code)
        return code

    def wait(self, timeout: float | None = None) -> int:
        code = super().wait(timeout)
        self.log.note_exit(code)
        return code


class _CommandLog:
    """Logs one command's start and end under a number, since several threads may run commands at once."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._number = next(_command_numbers)
        self._program = argv[0]
        self._began = time.monotonic()
        self._has_exited = False
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("#%d running %s", self._number, shlex.join(map(str, argv)))

    def note(self, event: str) -> None:
        seconds = time.monotonic() - self._began
        logger.debug("#%d %s %s after %.2f s", self._number, self._program, event, seconds)

    def note_exit(self, code: int) -> None:
        if self._has_exited:
            return
        self._has_exited = True
        if code < 0:
            self.note(f"was ended by signal {-code}")
        else:
            self.note(f"exited with code {code}")


def _cannot_run(program: str, error: OSError) -> InputError:
    return bad_input(f"cannot run '{program}': {error.strerror}", "Install it, or add it to PATH.")


def redirected_output() -> list[Path]:
    """Return the files that this process's own output and errors go to, directly or through `tee`."""
    paths = []
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            paths.append(Path(os.path.realpath(f"/dev/fd/{stream.fileno()}")))
    paths += teed_files()
    return [path for path in paths if path.is_file()]


def teed_files() -> list[Path]:
    """Return the files of each `tee` in this process's pipeline. Only Linux shows them."""
    files = []
    for process_id in _pipeline_processes():
        with contextlib.suppress(OSError, ValueError):  # it may have ended meanwhile
            if Path(f"/proc/{process_id}/comm").read_text() != "tee\n":
                continue
            for descriptor in Path(f"/proc/{process_id}/fd").iterdir():
                is_standard_stream = int(descriptor.name) <= 2
                if not is_standard_stream:
                    files.append(descriptor.resolve())
    return files


def _pipeline_processes() -> list[str]:
    """Return the ids of the processes that share our parent, if our output goes into a pipe."""
    try:
        if not stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            return []
        parent = os.getppid()
        return Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    except (OSError, ValueError):
        return []
