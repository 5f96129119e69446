"""Copies of a repository's files, at a commit or as they are now. The repository itself is only read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.checkout import listed_files
from ci_gen.base.errors import bad_input, shown

# Settings that would leave files out, or write to the user's repository.
_PLAIN = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")


def copy_commit(top: Path, commit: str, destination: Path, store: Path | None = None) -> None:
    """With its submodules. The user's repository writes the files, so that its filters (LFS) apply."""
    source = _Source(store or git.own_folder(top), destination)
    source.lend(commit)
    settings = [word for name in _PLAIN for word in ("-c", f"{name}=false")]
    source.ask(*settings, "read-tree", "--reset", "-u", commit)
    for path, entry in git.index(destination).items():
        mode, _, own_commit = entry.partition(" ")
        name = path.relative_to(destination)
        if mode == git.SUBMODULE and (own := source.submodule(top, name)):
            if not _Source(own, path).ask("cat-file", "-t", own_commit, check=False):
                message = f"the submodule {name} lacks {own_commit[:10]}, which {commit[:10]} needs"
                raise bad_input(message, f"Fetch it: git -C {shown(top / name)} fetch origin {own_commit}")
            copy_commit(top / name, own_commit, path, own)


def copy_working_tree(top: Path, commit: str, destination: Path, leave_out: Sequence[Path]) -> None:
    """All that git does not ignore, with edits."""
    _Source(git.own_folder(top), destination).lend(commit)
    for path in listed_files(top, leave_out):
        target = destination / path.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
    git.output(destination, "read-tree", commit)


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
