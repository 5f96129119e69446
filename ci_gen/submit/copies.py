"""The copies of the code that one command's jobs run in. Each version is copied once for all of them.

They lie in a folder of the command's own, beside the jobs' folders:

    .code/TOKEN/originals/VERSION/   each version as it was exported; no job runs there
    .code/TOKEN/NAME/                hard links to those, for one job or for several; for a script, a copy
    .code/TOKEN/users/JOB            a mark for each job that may be using the folder
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.host import CodeToCopy, FolderBusy, Host, Unreachable
from ci_gen.results.names import SUBMISSION_FILE
from ci_gen.submit.record import Submission
from ci_gen.submit.workspace import Workspace

logger = logging.getLogger(__name__)

COPIES_FOLDER = ".code"
_TOKEN = re.compile(r"[0-9a-f]{12}")

_removal_lock = threading.Lock()
_tokens_in_use: set[str] = set()  # by this process, whose locks on a remote host do not exclude each other


@dataclass(frozen=True)
class CopyRequest:
    """The folder of code that a job asks for."""

    name: str  # jobs that give the same name share the folder
    parts: Mapping[str, CodeToCopy]  # each version, by its path in the folder
    description: str  # for the status line
    is_isolated: bool  # False if it links to the working tree's other files
    is_editable: bool = False  # the job may write to its files, so only the large ones are hard links
    marks: tuple[str, ...] = ()  # empty files to create in the folder


class CodeCopies:
    """Makes a command's copies as its jobs ask for them, and removes them when it ends."""

    def __init__(self) -> None:
        self.token = os.urandom(6).hex()  # names the command's folder
        self._folder_locks = contextlib.ExitStack()
        # The keys of these are paths as `Host.shown` gives them, which names the host too.
        self._folders_to_remove: dict[str, tuple[Host, Path]] = {}
        self._creation_locks: dict[str, threading.Lock] = {}
        self._created: set[str] = set()

    def provide(self, request: CopyRequest, workspace: Workspace, remove_old: bool) -> None:
        """Make the job's folder of code, unless another job has, and mark the job as one of its users.

        With `remove_old`, also remove the unused copies that killed launchers left.
        """
        host = workspace.host
        folder = copies_folder(workspace, self.token)
        self._create_once(host, folder, lambda: self._open_folder(host, folder, remove_old))
        self._create_once(host, folder / request.name, lambda: self._link_parts(request, workspace, folder))
        host.write({folder / "users" / workspace.home.path.name: ""})

    def release(self, request: CopyRequest, workspace: Workspace) -> None:
        """Remove an editable folder once its job is over, since each takes space of its own."""
        if not request.is_editable:
            return
        folder = copies_folder(workspace, self.token) / request.name
        workspace.host.remove([folder])
        self._created.discard(workspace.host.shown(folder))

    def adopt(self, workspace: Workspace, token: str) -> None:
        """Take on the removal of the copies that an earlier launcher made for this job."""
        self._remove_on_close(workspace.host, copies_folder(workspace, token))

    def close(self) -> None:
        """Remove the copies, except where a job that may still be on the cluster uses them."""
        self._folder_locks.close()
        _tokens_in_use.discard(self.token)
        for host, folder in self._folders_to_remove.values():
            remove_if_unused(host, folder)

    def _open_folder(self, host: Host, folder: Path, remove_old: bool) -> None:
        """Create the command's folder, and lock it until `close`, so that no other launcher removes it."""
        _tokens_in_use.add(self.token)
        if remove_old:
            remove_unused(host, jobs_folder=folder.parent.parent)
        self._remove_on_close(host, folder)
        self._folder_locks.enter_context(host.lock(folder))
        host.write({folder / ".gitignore": "*\n"})

    def _link_parts(self, request: CopyRequest, workspace: Workspace, folder: Path) -> None:
        """Fill the requested folder with hard links to each version, which is exported on its first use."""
        host = workspace.host
        destination = folder / request.name
        for inner_path, code in request.parts.items():
            original = folder / "originals" / short_hash(code.version, 16)
            self._create_once(host, original, functools.partial(workspace.put_code, code, original))
            host.link(original, Path(os.path.normpath(destination / inner_path)), request.is_editable)
        if request.marks:
            host.write({destination / name: "" for name in request.marks})

    def _remove_on_close(self, host: Host, folder: Path) -> None:
        self._folders_to_remove[host.shown(folder)] = (host, folder)

    def _create_once(self, host: Host, path: Path, create: Callable[[], None]) -> None:
        """Call `create` for the first job that needs the path. Jobs that come meanwhile wait for it."""
        key = host.shown(path)
        with self._creation_locks.setdefault(key, threading.Lock()):
            if key in self._created:
                return
            is_command_folder = path.name == self.token
            if not is_command_folder:
                host.remove([path])  # what a failed try has left
            create()
            self._created.add(key)


def copies_folder(workspace: Workspace, token: str) -> Path:
    """Return the folder of the command with this token, beside the job's home."""
    return workspace.home.path.parent / COPIES_FOLDER / token


def remove_unused(host: Host, jobs_folder: Path) -> None:
    """Remove all copies that killed launchers left beside these jobs, and that no job uses."""
    for folder in host.list(jobs_folder / COPIES_FOLDER, "*"):
        remove_if_unused(host, folder)


def remove_if_unused(host: Host, folder: Path) -> None:
    """Remove one command's copies, unless its launcher still runs or one of its jobs is still submitted."""
    if not _TOKEN.fullmatch(folder.name) or folder.name in _tokens_in_use:
        return
    with _removal_lock, contextlib.suppress(FolderBusy, InputError, Unreachable):
        with host.lock(folder):
            if _is_used_by_submitted_job(host, folder):
                logger.debug("keeping %s, which a submitted job uses", folder)
                return
            host.remove([folder / "*", folder / ".gitignore"])
        host.remove([], if_empty=[folder, folder.parent, folder.parent.parent])


def _is_used_by_submitted_job(host: Host, folder: Path) -> bool:
    """Return whether one of the jobs that marked a command's folder still has a record that names it."""
    jobs_folder = folder.parent.parent
    record_files = {file.parent.name: file for file in host.list(jobs_folder, f"*/{SUBMISSION_FILE}")}
    for mark in host.list(folder / "users", "*"):
        if mark.name not in record_files:
            continue
        submission = Submission.read(host, record_files[mark.name])
        if submission and submission.copies == folder.name:
            return True
    return False
