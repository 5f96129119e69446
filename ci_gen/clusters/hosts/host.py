"""What the launcher asks of the machine that has a cluster's commands and files."""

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
from ci_gen.base.process import Reply

LOCK_FILE = ".lock"
_NOTE_BYTES = 4096


class Unreachable(Exception):
    """The scheduler or its host gave no usable answer. It may still have done as it was asked."""


class Busy(InputError):
    """Another launcher has the folder."""


@dataclass(frozen=True)
class CodeToCopy:
    """One version of the code, of which a host is to get a copy."""

    version: str  # tells it from all other code that this process sends
    export: Callable[[Path], None]  # writes it to a folder on this machine
    # Set if it is the plain working tree, whose files can be sent from where they are.
    working_tree: Exporter | None = None


class AsWritten(dict[str, str]):
    """The variables of a host that has not been asked yet, as in a dry run."""

    def __missing__(self, name: str) -> str:
        return f"${name}"


class Host(abc.ABC):
    """A remote one raises Unreachable when it does not answer."""

    is_remote: ClassVar[bool] = False
    variables: Mapping[str, str]  # of the commands that it runs

    @abc.abstractmethod
    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        """Completes `variables`. Raises InputError if the host turns us away.

        Given an `on_wait` to tell, it waits out an outage, and so from then on does all but `run`.
        """

    @abc.abstractmethod
    def has(self, program: str) -> bool: ...

    @abc.abstractmethod
    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        turn: Path | None = None,
    ) -> Reply:
        """Runs it once. A reply without a code means that it may or may not have run.

        It gets the launcher's variables named in `secrets`. It starts only when earlier commands with
        the same `turn`, a file, have ended, even those that we lost touch with.
        """

    @abc.abstractmethod
    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        """None if there is no such file. A negative offset counts from the end."""

    @abc.abstractmethod
    def size(self, path: Path) -> int | None:
        """None if there is no such file or folder."""

    @abc.abstractmethod
    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        """In order. The only wildcard is *, which matches no leading dot."""

    @abc.abstractmethod
    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        """Each file in one step, with the folders above it."""

    @abc.abstractmethod
    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        """Returns those of `paths` that it could not remove. Their last part may be a pattern."""

    @abc.abstractmethod
    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        """`cache` is a folder in which the host may keep what it got, for later jobs."""

    @abc.abstractmethod
    def link(self, folder: Path, destination: Path, own_files: Sequence[str]) -> None:
        """Copy a folder by hard links, where the file system has them. `own_files` are really copied."""

    @abc.abstractmethod
    def get(self, folder: Path, destination: Path) -> str | None:
        """Copies a folder to this machine, and says why, if it had to leave files out.

        Raises FileNotFoundError if the folder is not there.
        """

    @abc.abstractmethod
    def lock(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        """Holds a folder for one launcher, or raises Busy. The lock is freed however that launcher ends."""

    @abc.abstractmethod
    def shown(self, path: Path) -> str:
        """As a message gives it."""

    def exists(self, path: Path) -> bool:
        return self.size(path) is not None

    def note(self, file: Path) -> str | None:
        """A small file that a job leaves for the launcher."""
        data = self.read(file, _NOTE_BYTES)
        return None if data is None else data.decode(errors="replace").strip()

    def _busy(self, folder: Path, holder: str) -> Busy:
        message = f"another launcher ({holder or 'just started'}) is running this job"
        hint = "Wait for it, or end it with 'ci-gen cancel'."
        return Busy(Problem(message, hint, Position(self.shown(folder))))


def this_launcher() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def has_ended(launcher: str) -> bool:
    """Say whether a launcher, as `this_launcher` names it, ran on this machine and is gone."""
    import psutil

    found = re.fullmatch(rf"process (\d+) on {re.escape(socket.gethostname())}", launcher)
    return found is not None and not psutil.pid_exists(int(found[1]))
