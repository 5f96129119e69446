"""The copies of the code that one command's jobs run in. Each version is copied once for all of them.

They lie in a folder of the command's own, beside the jobs' folders:

    .code/TOKEN/originals/VERSION/   each version as it was exported; no job runs there
    .code/TOKEN/NAME/                hard links to those, for one job or for several
    .code/TOKEN/users/JOB            a mark for each job that may be using the folder
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.host import Busy, CodeToCopy, Host, Unreachable
from ci_gen.results.names import SUBMISSION_FILE
from ci_gen.submit.record import Submission
from ci_gen.submit.workspace import Workspace

COPIES_FOLDER = ".code"
_TOKEN = re.compile(r"[0-9a-f]{12}")

_removing = threading.Lock()
_tokens_in_use: set[str] = set()  # by this process, whose locks on a remote host do not exclude each other


@dataclass(frozen=True)
class CopyRequest:
    """The folder of code that a job asks for."""

    name: str  # jobs that give the same name share the folder
    parts: Mapping[str, CodeToCopy]  # each version, by its place in the folder
    description: str
    is_isolated: bool  # False: it links to the working tree's other files
    own_files: tuple[str, ...] = ()  # of each part; the job may edit these, so they are no hard links
    marks: tuple[str, ...] = ()  # empty files to create in the folder


@dataclass
class CodeCopies:
    """Makes a command's copies as its jobs ask for them, and removes them when it ends."""

    token: str = field(default_factory=lambda: os.urandom(6).hex())
    _locks: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _folders: dict[Hashable, tuple[Host, Path]] = field(default_factory=dict)
    _turns: dict[Hashable, threading.Lock] = field(default_factory=dict)
    _done: set[Hashable] = field(default_factory=set)

    def provide(self, request: CopyRequest, workspace: Workspace, may_sweep: bool) -> None:
        """Make the job's folder of code, unless another job has. With `may_sweep`, clear up old ones too."""
        host, folder = workspace.host, copies_folder(workspace, self.token)
        self._once(host, folder, lambda: self._open(host, folder, may_sweep))
        self._once(host, folder / request.name, lambda: self._link(request, workspace, folder))
        host.write({folder / "users" / workspace.home.path.name: ""})

    def adopt(self, workspace: Workspace, token: str) -> None:
        """Take on the removal of the copies that an earlier launcher made for this job."""
        self._remember(workspace.host, copies_folder(workspace, token))

    def close(self) -> None:
        """Remove the copies, except where a job that may still be on the cluster uses them."""
        self._locks.close()
        _tokens_in_use.discard(self.token)
        for host, folder in self._folders.values():
            remove_if_unused(host, folder)

    def _open(self, host: Host, folder: Path, may_sweep: bool) -> None:
        _tokens_in_use.add(self.token)
        if may_sweep:
            remove_unused(host, folder.parent.parent)
        self._remember(host, folder)
        self._locks.enter_context(host.lock(folder))
        host.write({folder / ".gitignore": "*\n"})

    def _link(self, request: CopyRequest, workspace: Workspace, folder: Path) -> None:
        host, destination = workspace.host, folder / request.name
        for place, code in request.parts.items():
            original = self._original(code, workspace, folder)
            host.link(original, Path(os.path.normpath(destination / place)), request.own_files)
        if request.marks:
            host.write({destination / name: "" for name in request.marks})

    def _original(self, code: CodeToCopy, workspace: Workspace, folder: Path) -> Path:
        original = folder / "originals" / short_hash(code.version, 16)
        self._once(workspace.host, original, lambda: workspace.put(code, original))
        return original

    def _remember(self, host: Host, folder: Path) -> None:
        self._folders[host.shown(folder)] = (host, folder)

    def _once(self, host: Host, path: Path, make: Callable[[], None]) -> None:
        """Make the path for the first job that asks. Those that come meanwhile wait for it."""
        key = host.shown(path)
        with self._turns.setdefault(key, threading.Lock()):
            if key in self._done:
                return
            if path.name != self.token:
                host.remove([path])  # what a failed try has left
            make()
            self._done.add(key)


def copies_folder(workspace: Workspace, token: str) -> Path:
    return workspace.home.path.parent / COPIES_FOLDER / token


def remove_unused(host: Host, jobs_folder: Path) -> None:
    """Remove all copies that killed launchers left beside these jobs, and that no job uses."""
    for folder in host.list(jobs_folder / COPIES_FOLDER, "*"):
        remove_if_unused(host, folder)


def remove_if_unused(host: Host, folder: Path) -> None:
    """Remove one command's copies, unless its launcher lives or one of its jobs is still submitted."""
    if not _TOKEN.fullmatch(folder.name) or folder.name in _tokens_in_use:
        return
    with _removing, contextlib.suppress(Busy, InputError, Unreachable):
        with host.lock(folder):
            if _has_user(host, folder):
                return
            host.remove([folder / "*", folder / ".gitignore"])
        host.remove([], if_empty=[folder, folder.parent, folder.parent.parent])


def _has_user(host: Host, folder: Path) -> bool:
    submitted = {file.parent.name: file for file in host.list(folder.parent.parent, f"*/{SUBMISSION_FILE}")}
    for mark in host.list(folder / "users", "*"):
        submission = Submission.read(host, submitted[mark.name]) if mark.name in submitted else None
        if submission and submission.copies == folder.name:
            return True
    return False
