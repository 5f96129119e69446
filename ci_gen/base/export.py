"""Writes a snapshot's files to a folder. The user's repository is only read.

A file's `name` is its path from the project's root, as in the snapshot.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import Interrupted, Position, bad_input, shown
from ci_gen.base.file_ids import stamp_of
from ci_gen.base.files import write_atomic
from ci_gen.base.git_copy import RepositoryCopy
from ci_gen.base.limits import MIB
from ci_gen.base.snapshot import Snapshot

logger = logging.getLogger(__name__)

# These settings of git would leave files out, or write to the user's repository.
_DISABLED_SETTINGS = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")
_MAX_BACKUP_BYTES = 256 * MIB  # what does not fit is data, which nobody edits while a command runs


@dataclass(frozen=True)
class Exporter:
    """Copies a snapshot as it was taken, also after the working tree has changed."""

    snapshot: Snapshot
    backup_folder: Path | None = None  # holds the uncommitted files, which git could not give back
    stop: threading.Event = field(default_factory=threading.Event)  # makes a copy raise Interrupted

    @classmethod
    @contextlib.contextmanager
    def frozen(cls, snapshot: Snapshot, stop: threading.Event) -> Iterator[Exporter]:
        """Yield an exporter that keeps a backup of the uncommitted files for as long as the context lasts."""
        with tempfile.TemporaryDirectory(prefix="ci-gen-") as folder:
            exporter = cls(snapshot, Path(folder), stop)
            exporter._back_up_uncommitted_files(Path(folder))
            yield exporter

    def export(self, top: Path, destination: Path, link_above: int | None = None) -> None:
        """Write the files under `top`. A copy of a repository gets its history and tags as well.

        A file of more than `link_above` bytes becomes a link to the working tree's.
        """
        snapshot = self.snapshot
        if snapshot.listing is None:
            _export_commit(top, str(snapshot.commit), destination, git.git_dir(top), self.stop)
            return
        paths = self.paths_from(top)
        self.export_history(top, destination)
        for name, path in paths.items():
            if self.stop.is_set():
                raise Interrupted
            target = destination / path
            if link_above is not None and snapshot.stamps[name].size > link_above:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(top / path)
            elif not self._copy_if_unchanged(name, target):
                self._restore(name, target)

    def export_file(self, name: str, target: Path) -> None:
        """Write one of the working tree's files, in place of whatever is at the target."""
        target.unlink(missing_ok=True)
        if not self._copy_if_unchanged(name, target):
            self._restore(name, target)

    def export_history(self, top: Path, destination: Path) -> None:
        """Write only the .git folders of a copy of the working tree, if `top` is a repository's top."""
        snapshot = self.snapshot
        destination.mkdir(parents=True, exist_ok=True)
        if not snapshot.commit or not snapshot.listing or snapshot.location.repository != top.resolve():
            return
        main, *submodules = snapshot.listing.repositories
        self._write_history(main, snapshot.commit, destination, self._blobs_before_edits(submodules))
        for submodule in submodules:
            commit = git.head_commit(submodule)
            if commit:
                self._write_history(submodule, commit, destination / submodule.relative_to(main), [])

    def paths_from(self, top: Path) -> dict[str, str]:
        """Return the path from `top` of each file below it, by the file's name in the snapshot."""
        if self.snapshot.location.repository is None and _is_checkout_without_git(top):
            message = "git is not on PATH, so the files that it ignores cannot be kept out of a copy"
            raise bad_input(message, "Install git.")
        root_from_top = os.path.relpath(self.snapshot.root.resolve(), top.resolve())
        paths = {}
        for name in self.snapshot.stamps:
            path = os.path.normpath(f"{root_from_top}/{name}")
            if not path.startswith("../"):
                paths[name] = path
        return paths

    def is_working_tree_unchanged(self) -> bool:
        """Return whether none of the snapshot's files has been written to since it was taken."""
        return all(self._is_unchanged(name) for name in self.snapshot.stamps)

    def _back_up_uncommitted_files(self, folder: Path) -> None:
        """Copy the edited and untracked files to the folder, the smallest first, as far as they fit."""
        stamps = self.snapshot.stamps
        uncommitted = stamps.keys() & {*self.snapshot.edits, *self.snapshot.untracked}
        total_bytes = 0
        for name in sorted(uncommitted, key=lambda name: stamps[name].size):
            total_bytes += stamps[name].size
            if total_bytes > _MAX_BACKUP_BYTES:
                logger.debug("keeping no backup of %s and larger uncommitted files", name)
                break
            backup = folder / self._path_in_backup(name)
            if not self._copy_if_unchanged(name, backup):
                backup.unlink(missing_ok=True)

    def _path_in_backup(self, name: str) -> str:
        """Return the file's path from the repository's top. Unlike its name, that never starts with `..`."""
        root = self.snapshot.root.resolve()
        return os.path.relpath(root / name, self.snapshot.location.repository or root)

    def _blobs_before_edits(self, submodules: Sequence[Path]) -> list[str]:
        """Return the blob id that the commit has for each edited file outside the submodules."""
        committed = self.snapshot.files_at(self.snapshot.commit) or {}
        blob_ids = []
        for name, file_id in self.snapshot.edits.items():
            if not file_id or name not in committed:
                continue  # it was deleted or added
            path = self._absolute_path(name)
            if not any(path.is_relative_to(submodule) for submodule in submodules):
                _mode, _, blob_id = committed[name].partition(" ")
                blob_ids.append(blob_id)
        return blob_ids

    def _write_history(self, repository: Path, commit: str, folder: Path, blob_ids: list[str]) -> None:
        """Make the folder a repository at the commit, with an index and without touching its files."""
        copy = RepositoryCopy(git.git_dir(repository), folder, self.stop)
        copy.write_history(commit, blob_ids)
        git.output(folder, "read-tree", commit)

    def _absolute_path(self, name: str) -> Path:
        return Path(os.path.normpath(self.snapshot.root.resolve() / name))

    def _is_unchanged(self, name: str) -> bool:
        return stamp_of(self.snapshot.root / name) == self.snapshot.stamps[name]

    def _copy_if_unchanged(self, name: str, target: Path) -> bool:
        """Copy a file from the working tree, and return whether it was still as in the snapshot.

        That is checked afterwards, so that a write during the copy is noticed. If it was not, the target may
        hold the wrong content.
        """
        source = self.snapshot.root / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
        except OSError as error:
            if self._is_unchanged(name):
                message = f"cannot copy it to {target.parent}: {error.strerror or error}"
                hint = "Check the space and the permissions there."
                raise bad_input(message, hint, Position.of(source)) from None
        return self._is_unchanged(name)

    def _restore(self, name: str, target: Path) -> None:
        """Write a file that has changed since the snapshot was taken, as it was then."""
        snapshot = self.snapshot
        if name not in snapshot.files:
            return  # it is a job's output, whose content the snapshot does not fix
        target.unlink(missing_ok=True)

        if self.backup_folder:
            backup = self.backup_folder / self._path_in_backup(name)
            if os.path.lexists(backup):
                shutil.copy2(backup, target, follow_symlinks=False)
                return

        content = self._content_in_git(name)
        if content is None:
            message = "it has changed since the command began, and its earlier content is gone"
            raise bad_input(message, "Run the command again.", Position.of(snapshot.root / name))
        mode, _, _blob_id = snapshot.files[name].partition(" ")
        if mode == git.LINK:
            target.symlink_to(os.fsdecode(content))
        else:
            write_atomic(target, content)
            target.chmod(int(mode, 8) & 0o777)

    def _content_in_git(self, name: str) -> bytes | None:
        """Return the snapshot's version of a file from the innermost repository around it, if it is there."""
        listing = self.snapshot.listing
        if listing is None:
            return None
        path = self._absolute_path(name)
        for repository in reversed(listing.repositories):  # a submodule comes after the one that holds it
            if path.is_relative_to(repository):
                inner_name = str(path.relative_to(repository))
                return git.file_content(repository, inner_name, self.snapshot.files[name])
        return None


def _is_checkout_without_git(folder: Path) -> bool:
    is_checkout = any((place / ".git").exists() for place in (folder, *folder.parents))
    return is_checkout and not shutil.which("git")


def export_definitions(
    top: Path, commit: str, suffixes: Sequence[str], destination: Path, stop: threading.Event | None = None
) -> None:
    """Write only the commit's links and its files with these endings: enough to read its recipes."""
    names = []
    for name, file_id in git.files_at(top, commit).items():
        if file_id.startswith(git.LINK) or name.lower().endswith(tuple(suffixes)):
            names.append(name)

    env = {"GIT_INDEX_FILE": str(destination / ".git-index")}
    git.output(top, "read-tree", commit, env=env)
    # A golden that Git LFS cannot fetch stays a pointer, and must not make the recipes unreadable.
    ignore_lfs_errors = ("-c", "filter.lfs.required=false", "-c", "lfs.skipDownloadErrors=true")
    checkout = ("checkout-index", "-z", "--stdin", f"--prefix={destination}/")
    stdin = "".join(f"{name}\0" for name in names)
    git.output(top, *ignore_lfs_errors, *checkout, env=env, stdin=stdin, stop=stop)


def _export_commit(top: Path, commit: str, destination: Path, git_dir: Path, stop: threading.Event) -> None:
    """Write a commit with its submodules. The user's repository does it, so that its filters (LFS) apply."""
    copy = RepositoryCopy(git_dir, destination, stop)
    copy.write_history(commit)
    options = []
    for setting in _DISABLED_SETTINGS:
        options += ["-c", f"{setting}=false"]
    copy.run_in_source(*options, "read-tree", "--reset", "-u", commit)

    for name, file_id in git.index(destination).items():
        mode, _, submodule_commit = file_id.partition(" ")
        if mode != git.SUBMODULE:
            continue
        submodule_git_dir = _find_submodule_git_dir(copy, top, name)
        if submodule_git_dir is None:
            logger.debug("leaving out the submodule %s, which was never fetched", name)
            continue
        submodule = RepositoryCopy(submodule_git_dir, destination / name, stop)
        if not submodule.run_in_source("cat-file", "-t", submodule_commit, check=False):
            message = f"the submodule {name} lacks {submodule_commit[:10]}, which {commit[:10]} needs"
            raise bad_input(message, f"Fetch it: git -C {shown(top / name)} fetch origin {submodule_commit}")
        _export_commit(top / name, submodule_commit, destination / name, submodule_git_dir, stop)


def _find_submodule_git_dir(copy: RepositoryCopy, top: Path, name: str) -> Path | None:
    """Return a submodule's .git folder, also if it has since been moved. None if it was never fetched."""
    if (top / name / ".git").exists():
        return git.git_dir(top / name)
    # The commit's own .gitmodules has a line `submodule.MODULE.path=NAME`.
    settings = copy.run_in_source("config", "--file", ".gitmodules", "--list", check=False)
    ending = f".path={name}"
    for line in settings.splitlines():
        if not line.endswith(ending):
            continue
        module = line.removeprefix("submodule.").removesuffix(ending)
        git_dir = copy.source_path("modules") / module
        if git_dir.is_dir():
            return git_dir
    return None
