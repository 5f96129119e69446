"""Where records are kept: the interface of a store, the choice of one, and the store in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ci_gen.base import limits
from ci_gen.base.errors import Problem, ServiceError, bad_input, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import as_path
from ci_gen.base.yamlfile import position_of
from ci_gen.history.branch_store import BranchStore
from ci_gen.results.folder import create_results_folder

Setting = Mapping[str, Any] | None  # the `history` section of ci-gen.yaml, if there is one


class HistoryStore(Protocol):
    """A set of records that is only ever added to. Its methods raise a CiGenError if it is unreachable."""

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        """Return the records' names, oldest first. With `may_be_stale`, a local copy is good enough."""

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]:
        """Yield each record's content, or the error that reading it gave."""

    def write(self, files: Mapping[str, str]) -> None:
        """Add records, given as texts by name."""

    def describe(self, name: str = "") -> str:
        """Return what a message calls the store, or the record of that name."""


def open_store(root: Path, setting: Mapping[str, Any]) -> HistoryStore:
    """Return the store that the `history` section of ci-gen.yaml names."""
    has_path = "path" in setting
    has_branch = "branch" in setting
    if has_path == has_branch:
        first_key = next(iter(setting))
        message = "'history' takes either 'path' or 'branch'"
        raise bad_input(message, "Give one of the two.", position_of(first_key))
    if has_branch:
        return BranchStore(root, setting["branch"], setting.get("remote"))
    return FolderStore(as_path(setting["path"], root), root)


@dataclass(frozen=True)
class FolderStore:
    """Keeps records as files in a folder."""

    path: Path
    project_root: Path

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        """Return the records' names, oldest first. A folder that does not exist yet has none."""
        names = []
        for folder, _, files in os.walk(self.path, onerror=_raise_unless_missing):
            for file in files:
                if file.endswith(".json") and not file.startswith("."):
                    names.append(Path(folder, file).relative_to(self.path).as_posix())
        return sorted(names)

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]:
        """Yield each record's content, up to the limit for JSON files, or the error that reading it gave."""
        for name in names:
            try:
                with (self.path / name).open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    content = file.read(min(size, limits.JSON_BYTES))
            except OSError as error:
                yield error
            else:
                yield content

    def write(self, files: Mapping[str, str]) -> None:
        """Add records, given as texts by name."""
        if self.path.is_relative_to(self.project_root):
            # This makes git ignore the folder, so that a record does not count as a change to the code.
            create_results_folder(self.path)
        for name, text in files.items():
            write_atomic(self.path / name, text)

    def describe(self, name: str = "") -> str:
        """Return what a message calls the store, or the record of that name."""
        return shown(self.path / name)


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        message = f"cannot read the history in {shown(Path(error.filename))}: {error.strerror}"
        raise ServiceError(Problem(message))
