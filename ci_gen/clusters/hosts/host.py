"""The interface to the machine that has a cluster's commands and files."""

from __future__ import annotations

import abc
import contextlib
import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.export import Exporter
from ci_gen.base.limits import MIB
from ci_gen.base.process import CommandResult

LARGEST_COPIED_FILE = (
    4 * MIB
)  # for a script that may edit it. A larger file is data, which a link serves as well
LOCK_FILE = ".lock"
_NOTE_BYTES = 4096


class Unreachable(Exception):
    """The scheduler or its host gave no usable answer. It may still have done what it was asked to."""


class FolderBusy(InputError):
    """Another launcher holds the lock of a folder."""


@dataclass(frozen=True)
class CodeToCopy:
    """One version of the code, of which a host is to get a copy."""

    version: str  # Differs from that of all other code that this process sends.
    export: Callable[[Path], None]  # Writes the code to a folder on this machine.
    # Set if the code is the plain working tree, whose files can be sent from where they are.
    working_tree: Exporter | None = None


class UnexpandedVariables(dict[str, str]):
    """Stands in for the variables of a host that has not been asked yet, by mapping each NAME to "$NAME"."""

    def __missing__(self, name: str) -> str:
        return f"${name}"


class Host(abc.ABC):
    """The machine on which a scheduler's commands run and a job's files lie.

    On a remote host, every method but `run` raises Unreachable when the host does not answer.
    """

    is_remote: ClassVar[bool] = False
    variables: Mapping[str, str]  # The environment of the commands that it runs.

    @abc.abstractmethod
    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        """Connect to the host and fill in `variables`. Raise InputError if it refuses the login.

        With `on_wait`, this and later calls wait for an outage to end, and report its reason to `on_wait`.
        Only `run` never waits.
        """

    @abc.abstractmethod
    def has(self, program: str) -> bool:
        """Return whether a program is on the host's PATH."""

    @abc.abstractmethod
    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        lock_file: Path | None = None,
    ) -> CommandResult:
        """Run a command once. If the reply's code is None, the command may or may not have run.

        With `must_finish`, the command is not killed when the launcher is told to stop.
        It gets the launcher's variables that `secrets` names. It starts only after earlier commands
        with the same `lock_file` have ended, including those that a lost connection left running.
        """

    @abc.abstractmethod
    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        """Return up to `limit` bytes of a file, or None if it is missing.

        A negative offset counts from the end.
        """

    @abc.abstractmethod
    def size(self, path: Path) -> int | None:
        """Return the size of a file in bytes, or None if there is no such file or folder."""

    @abc.abstractmethod
    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        """Return the matching paths in a folder, sorted. The only wildcard is *, which skips hidden names."""

    @abc.abstractmethod
    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        """Create the folders, and write each file atomically. Missing parent folders are created too."""

    @abc.abstractmethod
    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        """Remove files and folders, and return those of `paths` that could not be removed.

        The last part of each of `paths` may be a pattern. Those in `if_empty` go only if they are empty.
        """

    @abc.abstractmethod
    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        """Copy code to a folder of the host, which may keep what it received in `cache` for later jobs."""

    @abc.abstractmethod
    def link(self, folder: Path, destination: Path, is_editable: bool) -> None:
        """Copy a folder by hard links, where the file system has them.

        With `is_editable`, files up to `LARGEST_COPIED_FILE` are really copied, except for git's own.
        """

    @abc.abstractmethod
    def get(self, folder: Path, destination: Path) -> str | None:
        """Copy a folder to this machine. If some files had to be left out, return the reason.

        Raise FileNotFoundError if the folder does not exist.
        """

    @abc.abstractmethod
    def lock(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        """Reserve a folder for this launcher, or raise Busy. The lock is freed however the launcher ends."""

    @abc.abstractmethod
    def shown(self, path: Path) -> str:
        """Return a path of the host in the form that messages use."""

    def exists(self, path: Path) -> bool:
        """Return whether there is such a file or folder."""
        return self.size(path) is not None

    def note(self, file: Path) -> str | None:
        """Return the stripped text of a small file, such as an exit code, or None if the file is missing."""
        data = self.read(file, _NOTE_BYTES)
        if data is None:
            return None
        return data.decode(errors="replace").strip()

    def _busy_error(self, folder: Path, holder: str) -> FolderBusy:
        """Return the error for a locked folder. `holder` is empty until the holder has written its name."""
        message = f"another launcher ({holder or 'just started'}) is running this job"
        hint = "Wait for it, or end it with 'ci-gen cancel'."
        return FolderBusy(Problem(message, hint, Position(self.shown(folder))))


def this_launcher() -> str:
    """Return the name under which this process holds locks."""
    return f"process {os.getpid()} on {socket.gethostname()}"


def has_launcher_ended(launcher: str) -> bool:
    """Return whether a launcher, as `this_launcher` names it, ran on this machine and is gone."""
    import psutil

    match = re.fullmatch(rf"process (\d+) on {re.escape(socket.gethostname())}", launcher)
    if match is None:
        return False
    return not psutil.pid_exists(int(match[1]))
