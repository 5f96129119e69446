"""Writes a snapshot's files to a folder. The user's repository is only read."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Interrupted, Position, bad_input, shown
from ci_gen.base.file_ids import stamp_of
from ci_gen.base.files import write_atomic
from ci_gen.base.git_copy import RepositoryCopy
from ci_gen.base.limits import MIB
from ci_gen.base.snapshot import Snapshot

# Settings that would leave files out, or write to the user's repository.
_PLAIN = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")
_SAVED_BYTES = 256 * MIB  # what does not fit is data, which nobody edits while a command runs


@dataclass(frozen=True)
class Exporter:
    """Copies a snapshot as it was taken, also after the working tree has changed."""

    snapshot: Snapshot
    saved: Path | None = None  # holds the uncommitted files, which git could not give back
    stop: threading.Event = field(default_factory=threading.Event)  # makes a copy raise Interrupted

    @classmethod
    @contextlib.contextmanager
    def frozen(cls, snapshot: Snapshot, stop: threading.Event) -> Iterator[Exporter]:
        """Save the snapshot's uncommitted files for as long as the context lasts."""
        with tempfile.TemporaryDirectory(prefix="ci-gen-") as folder:
            exporter = cls(snapshot, Path(folder), stop)
            uncommitted = snapshot.stamps.keys() & {*snapshot.edits, *snapshot.untracked}
            space = _SAVED_BYTES
            for name in sorted(uncommitted, key=lambda name: snapshot.stamps[name].size):
                space -= snapshot.stamps[name].size
                if space < 0:
                    break
                saved = Path(folder, exporter._from_repository(name))
                if not exporter._copy_if_unchanged(name, saved):
                    saved.unlink(missing_ok=True)
            yield exporter

    def export(self, top: Path, destination: Path, link_above: int | None = None) -> None:
        """Write the files under `top`. A copy of a repository gets its history and tags as well.

        A file of more than `link_above` bytes becomes a link to the working tree's.
        """
        snapshot = self.snapshot
        if snapshot.listing is None:
            _export_commit(top, str(snapshot.commit), destination, git.own_folder(top), self.stop)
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
        """Write only the .git folders of a copy of the working tree."""
        snapshot = self.snapshot
        destination.mkdir(parents=True, exist_ok=True)
        if not (snapshot.commit and snapshot.listing and snapshot.location.repository == top.resolve()):
            return
        main, *submodules = snapshot.listing.repositories
        committed = snapshot.files_at(snapshot.commit) or {}
        before_edits = [
            committed[name].partition(" ")[2]
            for name, file_id in snapshot.edits.items()
            if file_id and name in committed and not self._is_in_submodule(name, submodules)
        ]
        self._write_history(main, snapshot.commit, destination, before_edits)
        for submodule in submodules:
            commit = git.head_commit(submodule)
            if commit:
                self._write_history(submodule, commit, destination / submodule.relative_to(main), [])

    def _write_history(self, repository: Path, commit: str, folder: Path, file_ids: list[str]) -> None:
        copy = RepositoryCopy(git.own_folder(repository), folder, self.stop)
        copy.write_history(commit, file_ids)
        git.output(folder, "read-tree", commit)

    def _is_in_submodule(self, name: str, submodules: Sequence[Path]) -> bool:
        path = Path(os.path.normpath(self.snapshot.root.resolve() / name))
        return any(path.is_relative_to(submodule) for submodule in submodules)

    def paths_from(self, top: Path) -> dict[str, str]:
        """Return the path from `top` of each file below it, by the file's name in the snapshot."""
        if self.snapshot.location.repository is None and _lacks_git(top):
            message = "git is not on PATH, so the files that it ignores cannot be kept out of a copy"
            raise bad_input(message, "Install git.")
        way_in = os.path.relpath(self.snapshot.root.resolve(), top.resolve())
        paths = {name: os.path.normpath(f"{way_in}/{name}") for name in self.snapshot.stamps}
        return {name: path for name, path in paths.items() if not path.startswith("../")}

    def is_working_tree_unchanged(self) -> bool:
        return all(map(self._is_unchanged, self.snapshot.stamps))

    def _is_unchanged(self, name: str) -> bool:
        return stamp_of(self.snapshot.root / name) == self.snapshot.stamps[name]

    def _copy_if_unchanged(self, name: str, target: Path) -> bool:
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
            return  # a job's output
        target.unlink(missing_ok=True)
        saved = self.saved / self._from_repository(name) if self.saved else None
        if saved and os.path.lexists(saved):
            shutil.copy2(saved, target, follow_symlinks=False)
            return
        content = self._content_in_git(name)
        if content is None:
            raise _changed_too_early(snapshot.root / name)
        mode = snapshot.files[name].partition(" ")[0]
        if mode == git.LINK:
            target.symlink_to(os.fsdecode(content))
        else:
            write_atomic(target, content)
            target.chmod(int(mode, 8) & 0o777)

    def _content_in_git(self, name: str) -> bytes | None:
        path = Path(os.path.normpath(self.snapshot.root.resolve() / name))
        repositories = self.snapshot.listing.repositories if self.snapshot.listing else []
        for repository in reversed(repositories):  # a submodule comes after the repository that holds it
            if path.is_relative_to(repository):
                inner_name = str(path.relative_to(repository))
                return git.file_content(repository, inner_name, self.snapshot.files[name])
        return None

    def _from_repository(self, name: str) -> str:
        location = self.snapshot.location
        return os.path.relpath(location.root.resolve() / name, location.repository or location.root.resolve())


def _lacks_git(folder: Path) -> bool:
    is_checkout = any((place / ".git").exists() for place in (folder, *folder.parents))
    return is_checkout and not shutil.which("git")


def _changed_too_early(path: Path) -> InputError:
    message = "it has changed since the command began, and its earlier content is gone"
    return bad_input(message, "Run the command again.", Position.of(path))


def export_definitions(
    top: Path, commit: str, suffixes: Sequence[str], destination: Path, stop: threading.Event | None = None
) -> None:
    """Write only the commit's links and its files with these endings: enough to read its recipes."""
    wanted = [
        name
        for name, file_id in git.files_at(top, commit).items()
        if file_id.startswith(git.LINK) or name.lower().endswith(tuple(suffixes))
    ]
    env = {"GIT_INDEX_FILE": str(destination / ".git-index")}
    git.output(top, "read-tree", commit, env=env)
    names = "".join(f"{name}\0" for name in wanted)
    # A golden that Git LFS cannot fetch stays a pointer, and must not make the recipes unreadable.
    tolerant = ("-c", "filter.lfs.required=false", "-c", "lfs.skipDownloadErrors=true")
    checkout = ("checkout-index", "-z", "--stdin", f"--prefix={destination}/")
    git.output(top, *tolerant, *checkout, env=env, stdin=names, stop=stop)


def _export_commit(top: Path, commit: str, destination: Path, git_dir: Path, stop: threading.Event) -> None:
    """Write a commit with its submodules. The user's repository does it, so that its filters (LFS) apply."""
    copy = RepositoryCopy(git_dir, destination, stop)
    copy.write_history(commit)
    settings = [word for name in _PLAIN for word in ("-c", f"{name}=false")]
    copy.ask_source(*settings, "read-tree", "--reset", "-u", commit)
    for name, entry in git.index(destination).items():
        mode, _, own_commit = entry.partition(" ")
        own_git_dir = _git_dir_of_submodule(copy, top, name) if mode == git.SUBMODULE else None
        if own_git_dir is None:
            continue
        submodule = RepositoryCopy(own_git_dir, destination / name, stop)
        if not submodule.ask_source("cat-file", "-t", own_commit, check=False):
            message = f"the submodule {name} lacks {own_commit[:10]}, which {commit[:10]} needs"
            raise bad_input(message, f"Fetch it: git -C {shown(top / name)} fetch origin {own_commit}")
        _export_commit(top / name, own_commit, destination / name, own_git_dir, stop)


def _git_dir_of_submodule(copy: RepositoryCopy, top: Path, name: str) -> Path | None:
    """Find a submodule's .git folder, also if it has since been moved. None if it was never fetched."""
    if (top / name / ".git").exists():
        return git.own_folder(top / name)
    settings = copy.ask_source("config", "--file", ".gitmodules", "--list", check=False)
    for line in settings.splitlines():
        module = line.removeprefix("submodule.").removesuffix(f".path={name}")
        if line.endswith(f".path={name}") and (copy.source_path("modules") / module).is_dir():
            return copy.source_path("modules") / module
    return None
