"""Copies of a repository's files, at a commit or as they are now. The repository itself is only read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.checkout import listed_files
from ci_gen.base.errors import bad_input, shown

# Settings that would leave files out, or write to the user's repository.
_PLAIN = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")


def copy_commit(top: Path, commit: str, destination: Path) -> None:
    """With its submodules. The user's repository writes the files, so that its filters (LFS) apply."""
    _make_repository(top, commit, destination)
    settings = [word for name in _PLAIN for word in ("-c", f"{name}=false")]
    index = {"GIT_INDEX_FILE": str(destination / ".git/index"), "GIT_DIR": str(git.own_path(top, "."))}
    git.output(destination, *settings, "--work-tree=.", "read-tree", "--reset", "-u", commit, env=index)
    for path, entry in git.index(destination).items():
        mode, _, own_commit = entry.partition(" ")
        name = path.relative_to(destination)
        if mode == git.SUBMODULE and (source := _submodule(top, name, destination)):
            if not git.resolve(source, own_commit):
                message = f"the submodule {name} lacks {own_commit[:10]}, which {commit[:10]} needs"
                raise bad_input(message, f"Fetch it: git -C {shown(source)} fetch origin {own_commit}")
            copy_commit(source, own_commit, path)


def copy_working_tree(top: Path, commit: str, destination: Path, leave_out: Sequence[Path]) -> None:
    """All that git does not ignore, with edits."""
    _make_repository(top, commit, destination)
    for path in listed_files(top, leave_out):
        target = destination / path.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
    git.output(destination, "read-tree", commit)


def _make_repository(top: Path, commit: str, destination: Path) -> None:
    """So that a job's git commands see its own commit, and never reach the user's repository above it."""
    destination.mkdir(parents=True, exist_ok=True)
    hashes = git.output(top, "rev-parse", "--show-object-format")
    git.output(destination, "init", "--quiet", "--template=", f"--object-format={hashes}")
    own = destination / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(git.own_path(top, "objects")) + b"\n")
    (own / "HEAD").write_text(f"{commit}\n")
    if (shallow := git.own_path(top, "shallow")).exists():
        shutil.copy(shallow, own)


def _submodule(top: Path, path: Path, copy: Path) -> Path | None:
    """Where its objects are, also if it has since been moved or removed. None if it was never fetched."""
    if (top / path / ".git").exists():
        return top / path
    listed = git.output(copy, "config", "--file", ".gitmodules", "--list", check=False)
    keys = (line.removesuffix(f".path={path}") for line in listed.splitlines())
    stored = (git.own_path(top, "modules") / key.removeprefix("submodule.") for key in keys)
    return next((folder for folder in stored if os.path.isdir(folder)), None)
