"""The one place that starts other programs."""

from __future__ import annotations

import contextlib
import os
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


@dataclass(frozen=True)
class Reply:
    code: int | None  # None: it ran out of time and was killed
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
) -> Reply:
    try:
        done = subprocess.run(
            argv, input=stdin.encode(), capture_output=True, timeout=timeout, cwd=cwd, env=env
        )
    except subprocess.TimeoutExpired:
        return Reply(None, b"", f"{argv[0]} gave no answer within {timeout:g} s")
    except OSError as error:
        raise _cannot_run(argv[0], error) from None
    return Reply(done.returncode, done.stdout, done.stderr.decode(errors="replace"))


def call_until_stopped(
    argv: Sequence[str], *, stop: threading.Event, cwd: Path, env: Mapping[str, str], stdin: str = ""
) -> Reply:
    """Run a program for as long as it takes. On a stop, kill it with its children and raise Interrupted."""
    if stop.is_set():
        raise Interrupted
    temporary = tempfile.TemporaryFile
    with temporary() as given, temporary() as stderr:
        given.write(os.fsencode(stdin))
        given.seek(0)
        child = start(argv, stdin=given, stdout=subprocess.PIPE, stderr=stderr, cwd=cwd, env=env)
        with child:
            try:
                output = _output_of(child, stop)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                raise
        stderr.seek(0)
        return Reply(child.returncode, output, stderr.read().decode(errors="replace"))


def _output_of(child: subprocess.Popen[bytes], stop: threading.Event) -> bytes:
    while not stop.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=0.1)[0]
    raise Interrupted


def start(
    argv: Sequence[str],
    *,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    may_prompt: bool = False,
) -> subprocess.Popen[bytes]:
    """Starts a program in a session of its own, where a signal to our process group does not reach it.

    One that may prompt stays in ours, which has the terminal.
    """
    try:
        return subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=not may_prompt,
        )
    except OSError as error:
        raise _cannot_run(argv[0], error) from None


def redirected_output() -> list[Path]:
    """Return the files that this process's own output and errors go to, directly or through `tee`."""
    paths = []
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            paths.append(Path(os.path.realpath(f"/dev/fd/{stream.fileno()}")))
    return [path for path in (*paths, *teed_files()) if path.is_file()]


def teed_files() -> list[Path]:
    """Return the files of each `tee` in this process's pipeline. Only Linux shows them."""
    files: list[Path] = []
    with contextlib.suppress(OSError, ValueError):
        is_piped = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
        parent = os.getppid()
        siblings = Path(f"/proc/{parent}/task/{parent}/children").read_text().split() if is_piped else []
        for sibling in siblings:
            with contextlib.suppress(OSError):
                if Path(f"/proc/{sibling}/comm").read_text() == "tee\n":
                    files += (
                        link.resolve() for link in Path(f"/proc/{sibling}/fd").iterdir() if int(link.name) > 2
                    )
    return files


def _cannot_run(program: str, error: OSError) -> InputError:
    return bad_input(f"cannot run '{program}': {error.strerror}", "Install it, or add it to PATH.")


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
    stdin: bytes = b"",
) -> Reply:
    """With `must_finish`, a command that outlasts a stop is left to go on alone; any other is killed."""
    began = time.monotonic()
    deadline = began + timeout
    # Files, not pipes, so that a command which outlives us can still write.
    temporary = tempfile.TemporaryFile
    with temporary() as given, temporary() as stdout, temporary() as stderr:
        given.write(stdin)
        given.seek(0)
        child = start(argv, env=env, stdin=given, stdout=stdout, stderr=stderr)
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
