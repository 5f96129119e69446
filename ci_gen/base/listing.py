"""Lists the files that make up a project's code: all that git does not ignore, or outside git everything.

A file's name is its path from the project's root, which starts with `../` if it lies above that.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import Stamp, stamp_of

logger = logging.getLogger(__name__)

_NOT_CODE = frozenset({".git", ".venv", "__pycache__"})  # outside git, where no .gitignore says so


@dataclass(frozen=True)
class CodeLocation:
    """Where a project's code lies."""

    root: Path  # the project's folder; files are named by their path from here
    repository: Path | None  # the top of the git repository that it lies in
    top: Path  # the folder that a copy of the code covers

    @classmethod
    def find(cls, root: Path) -> CodeLocation:
        """Locate the code of the project in `root`. Raises if git refuses to read its repository."""
        root = Path(os.path.abspath(root))
        repository = git.find_repository(root)
        if repository is None or git.is_ignored(root):
            logger.debug("%s is outside git or ignored by it, so all its files count as code", root)
            return cls(root, repository=None, top=root)
        # A repository that tracks nothing of the project may be a home folder, which no job should get.
        if repository == root.resolve() or not git.index(root):
            return cls(root, repository, top=root)
        return cls(root, repository, top=repository)

    def prefix(self, folder: Path) -> str:
        """Return what the names of the folder's files begin with."""
        name = os.path.relpath(folder.resolve(), self.root.resolve())
        if name == ".":
            return ""
        return f"{name}/"

    def names(self, folder: Path, inner_names: Sequence[str]) -> list[str]:
        """Turn paths from a folder into paths from the project's root."""
        prefix = self.prefix(folder)
        if not prefix.startswith("../"):
            return [prefix + name for name in inner_names]

        # The folder lies above the root. Only a path that leads back towards it needs the slow `relpath`.
        root_from_folder = os.path.relpath(self.root.resolve(), folder.resolve())
        towards_root = root_from_folder.partition("/")[0] + "/"
        names = []
        for name in inner_names:
            if name.startswith(towards_root):
                names.append(os.path.relpath(name, root_from_folder))
            else:
                names.append(prefix + name)
        return names


@dataclass
class Listing:
    """The files of the code at one moment, by name. None of them has been read."""

    tracked: dict[str, str] = field(default_factory=dict)  # the mode and id that git's index gives each
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of all that exist, tracked or not
    repositories: list[Path] = field(default_factory=list)  # the main one, and then its submodules


def list_code(location: CodeLocation, leave_out: Sequence[Path] = ()) -> Listing:
    """List the code's files. Untracked files under the folders in `leave_out` are no part of it."""
    root = location.root.resolve()
    top = location.repository or root
    skipped_prefixes = []
    for folder in leave_out:
        real_folder = folder.resolve()
        # Leaving out a folder that holds the project would leave out everything.
        if top in real_folder.parents and not root.is_relative_to(real_folder):
            skipped_prefixes.append(location.prefix(folder))

    builder = _ListingBuilder(location, tuple(skipped_prefixes))
    if location.repository:
        builder.add_repository(location.repository, location.top)
    else:
        builder.add_untracked_folder(root)
    return builder.listing


class _ListingBuilder:
    """Fills a Listing. It joins paths as text, since a Path for each file would be slow."""

    def __init__(self, location: CodeLocation, skipped_prefixes: tuple[str, ...]) -> None:
        self.listing = Listing()
        self._location = location
        self._skipped_prefixes = skipped_prefixes
        self._root = str(location.root.resolve())

    def add_repository(self, repository: Path, untracked_under: Path) -> None:
        """Add the repository's tracked files and submodules, and the untracked files under one folder."""
        self.listing.repositories.append(repository)
        index = git.index(repository)
        names = self._location.names(repository, list(index))
        for name, file_id in zip(names, index.values(), strict=True):
            if file_id.startswith(git.SUBMODULE) and Path(self._root, name, ".git").exists():
                submodule = Path(self._root, name).resolve()
                self.add_repository(submodule, submodule)
            else:
                self.listing.tracked[name] = file_id
                self._add_stamp(name)
        self._add_untracked(untracked_under, git.untracked_files(untracked_under))

    def add_untracked_folder(self, folder: Path) -> None:
        """Add a folder's files as untracked. If it is a repository of its own, its ignore rules apply."""
        if (folder / ".git").exists() and git.find_repository(folder) == folder:
            inner_names = [*git.index(folder), *git.untracked_files(folder)]
        else:
            inner_names = [name for name in os.listdir(folder) if name not in _NOT_CODE]
        self._add_untracked(folder, inner_names)

    def _add_untracked(self, folder: Path, inner_names: Sequence[str]) -> None:
        """Add these files and subfolders of the folder, except those that are to be skipped."""
        inner_names = [name.rstrip("/") for name in inner_names]
        for name in self._location.names(folder, inner_names):
            if f"{name}/".startswith(self._skipped_prefixes) or "__pycache__/" in name:
                continue
            is_file = self._add_stamp(name)
            if is_file:
                continue
            path = f"{self._root}/{name}"
            if os.path.isdir(path) and os.access(path, os.R_OK):
                self.add_untracked_folder(Path(path).resolve())

    def _add_stamp(self, name: str) -> bool:
        """Record the stamp of a file or link, and return whether the name is one."""
        stamp = stamp_of(f"{self._root}/{name}")
        if stamp is None:
            return False
        self.listing.stamps[name] = stamp
        return True
