"""The one place that starts other programs."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ci_gen.base.errors import InputError, bad_input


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
    timeout: float,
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


def start(
    argv: Sequence[str],
    *,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Starts a program in a session of its own, where a signal to our process group does not reach it."""
    try:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise _cannot_run(argv[0], error) from None


def _cannot_run(program: str, error: OSError) -> InputError:
    return bad_input(f"cannot run '{program}': {error.strerror}", "Install it, or add it to PATH.")
