"""Writes a snapshot's files to a folder. The user's repository is only read."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.file_ids import stamp_of
from ci_gen.base.files import write_atomic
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

    @classmethod
    @contextlib.contextmanager
    def frozen(cls, snapshot: Snapshot) -> Iterator[Exporter]:
        """Save the snapshot's uncommitted files for as long as the context lasts."""
        with tempfile.TemporaryDirectory(prefix="ci-gen-") as folder:
            exporter = cls(snapshot, Path(folder))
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

    def export(self, top: Path, destination: Path, is_cancelled: Callable[[], bool] = bool) -> None:
        """Write the files under `top`. A copy of a repository gets its commit and tags as well."""
        snapshot = self.snapshot
        repository = snapshot.location.repository
        if snapshot.listing is None:
            _export_commit(top, str(snapshot.commit), destination)
            return
        paths = self.paths_from(top)
        has_history = snapshot.commit and repository == top.resolve()
        destination.mkdir(parents=True, exist_ok=True)
        if has_history:
            _Source(git.own_folder(top), destination).lend(str(snapshot.commit))
            git.output(destination, "read-tree", str(snapshot.commit))
        for name, path in paths.items():
            if is_cancelled():
                return
            if not self._copy_if_unchanged(name, destination / path):
                self._restore(name, destination / path)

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


def export_definitions(top: Path, commit: str, suffixes: Sequence[str], destination: Path) -> None:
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
    git.output(top, *tolerant, *checkout, env=env, stdin=names)


def _export_commit(top: Path, commit: str, destination: Path, store: Path | None = None) -> None:
    """With its submodules. The user's repository writes the files, so that its filters (LFS) apply."""
    source = _Source(store or git.own_folder(top), destination)
    source.lend(commit)
    settings = [word for name in _PLAIN for word in ("-c", f"{name}=false")]
    source.ask(*settings, "read-tree", "--reset", "-u", commit)
    for inner_name, entry in git.index(destination).items():
        mode, _, own_commit = entry.partition(" ")
        name, path = Path(inner_name), destination / inner_name
        if mode == git.SUBMODULE and (own := source.submodule(top, name)):
            if not _Source(own, path).ask("cat-file", "-t", own_commit, check=False):
                message = f"the submodule {name} lacks {own_commit[:10]}, which {commit[:10]} needs"
                raise bad_input(message, f"Fetch it: git -C {shown(top / name)} fetch origin {own_commit}")
            _export_commit(top / name, own_commit, path, own)


@dataclass(frozen=True)
class _Source:
    store: Path  # a repository's .git folder
    copy: Path

    def ask(self, *arguments: str, check: bool = True) -> str:
        places = {
            "GIT_DIR": self.store,
            "GIT_WORK_TREE": self.copy,
            "GIT_INDEX_FILE": self.copy / ".git/index",
        }
        return git.output(self.copy, *arguments, env={k: str(v) for k, v in places.items()}, check=check)

    def path(self, name: str) -> Path:
        return self.copy / self.ask("rev-parse", "--git-path", name)

    def lend(self, commit: str) -> None:
        """Makes the copy a repository, so that a job's git commands never reach the user's own above it."""
        self.copy.mkdir(parents=True, exist_ok=True)
        hashes = self.ask("rev-parse", "--show-object-format")
        git.output(self.copy, "init", "--quiet", "--template=", f"--object-format={hashes}")
        own = self.copy / ".git"
        (own / "objects/info/alternates").write_bytes(os.fsencode(self.path("objects")) + b"\n")
        (own / "HEAD").write_text(f"{commit}\n")
        tags = self.ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        if tags:
            (own / "packed-refs").write_bytes(os.fsencode(f"{tags}\n"))
        if (shallow := self.path("shallow")).exists():
            shutil.copy(shallow, own)

    def submodule(self, top: Path, path: Path) -> Path | None:
        """Its store, also if it has since been moved or removed. None if it was never fetched."""
        if (top / path / ".git").exists():
            return git.own_folder(top / path)
        listed = self.ask("config", "--file", ".gitmodules", "--list", check=False)
        keys = (line.removesuffix(f".path={path}") for line in listed.splitlines())
        stores = (self.path("modules") / key.removeprefix("submodule.") for key in keys)
        return next(filter(os.path.isdir, stores), None)
