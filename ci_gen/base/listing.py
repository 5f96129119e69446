"""Lists the files that make up a project's code: all that git does not ignore, or outside git everything."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import Stamp, stamp_of

_NOT_CODE = frozenset({".git", ".venv", "__pycache__"})  # outside git, where no .gitignore says so


@dataclass(frozen=True)
class CodeLocation:
    """Where a project's code lies."""

    root: Path  # the project's folder; files are named by their path from here
    repository: Path | None  # the top of the git repository that it lies in
    top: Path  # what a copy of the code covers

    @classmethod
    def find(cls, root: Path) -> CodeLocation:
        """Locate the code of the project in `root`. Raises if git refuses to read its repository."""
        root = Path(os.path.abspath(root))
        repository = git.find_repository(root)
        if repository is None or git.is_ignored(root):
            return cls(root, None, root)
        # A repository that tracks nothing of the project may be a home folder, which no job should get.
        if repository == root.resolve() or not git.index(root):
            return cls(root, repository, root)
        return cls(root, repository, repository)

    def prefix(self, folder: Path) -> str:
        """Return what the names of the folder's files begin with."""
        name = os.path.relpath(folder.resolve(), self.root.resolve())
        return "" if name == "." else f"{name}/"

    def names(self, folder: Path, inner_names: Sequence[str]) -> list[str]:
        """Turn paths from a folder into paths from the project's root."""
        prefix = self.prefix(folder)
        if not prefix.startswith("../"):
            return [prefix + name for name in inner_names]
        way_in = os.path.relpath(self.root.resolve(), folder.resolve())
        first_part = way_in.partition("/")[0] + "/"
        return [
            os.path.relpath(name, way_in) if name.startswith(first_part) else prefix + name
            for name in inner_names
        ]


@dataclass
class Listing:
    """The files of the code at one moment, none of which has been read."""

    tracked: dict[str, str] = field(default_factory=dict)  # the mode and id that git's index gives each
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of all that are there, tracked or not
    repositories: list[Path] = field(default_factory=list)  # the main one and its submodules


def list_code(location: CodeLocation, leave_out: Sequence[Path] = ()) -> Listing:
    """List the code's files. Untracked files under the folders in `leave_out` are no part of it."""
    top = location.repository or location.root.resolve()
    root = location.root.resolve()
    inside = [path for path in leave_out if top in path.resolve().parents]
    skipped = tuple(location.prefix(path) for path in inside if not root.is_relative_to(path.resolve()))
    lister = _Lister(location, skipped)
    if location.repository:
        lister.add_repository(location.repository, location.top)
    else:
        lister.add_folder(root)
    return lister.listing


class _Lister:
    def __init__(self, location: CodeLocation, skipped: tuple[str, ...]) -> None:
        self.location = location
        self.skipped = skipped
        self.root = str(location.root.resolve())
        self.listing = Listing()

    def add_repository(self, repository: Path, searched: Path) -> None:
        """Add the repository's tracked files, and the untracked ones under `searched`."""
        self.listing.repositories.append(repository)
        index = git.index(repository)
        for name, file_id in zip(self.location.names(repository, list(index)), index.values(), strict=True):
            if file_id.startswith(git.SUBMODULE) and Path(self.root, name, ".git").exists():
                submodule = Path(self.root, name).resolve()
                self.add_repository(submodule, submodule)
            else:
                self.listing.tracked[name] = file_id
                self._add_file(name)
        self._add_untracked(searched, git.untracked_files(searched))

    def add_folder(self, folder: Path) -> None:
        if (folder / ".git").exists() and git.find_repository(folder) == folder:
            self._add_untracked(folder, [*git.index(folder), *git.untracked_files(folder)])
        else:
            self._add_untracked(folder, [name for name in os.listdir(folder) if name not in _NOT_CODE])

    def _add_untracked(self, folder: Path, inner_names: Sequence[str]) -> None:
        for name in self.location.names(folder, [name.rstrip("/") for name in inner_names]):
            if f"{name}/".startswith(self.skipped) or "__pycache__/" in name:
                continue
            is_file = self._add_file(name)
            if (
                not is_file
                and os.path.isdir(f"{self.root}/{name}")
                and os.access(f"{self.root}/{name}", os.R_OK)
            ):
                self.add_folder(Path(self.root, name).resolve())

    def _add_file(self, name: str) -> bool:
        stamp = stamp_of(f"{self.root}/{name}")
        if stamp:
            self.listing.stamps[name] = stamp
        return stamp is not None
