"""Where records are kept, as the `history` section of ci-gen.yaml says."""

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
from ci_gen.history.branch import BranchStore
from ci_gen.results.folder import create_results_folder

Setting = Mapping[str, Any] | None


class HistoryStore(Protocol):
    """Files that are only ever added. What is out of reach raises a CiGenError."""

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        """In order, which is the oldest first."""

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]: ...

    def write(self, files: Mapping[str, str]) -> None: ...

    def place(self, name: str = "") -> str:
        """What a message calls the store, or a file in it."""


def open_store(root: Path, setting: Mapping[str, Any]) -> HistoryStore:
    if ("path" in setting) == ("branch" in setting):
        position = position_of(next(iter(setting)))
        raise bad_input("'history' takes either 'path' or 'branch'", "Give one of the two.", position)
    if "branch" in setting:
        return BranchStore(root, setting["branch"], setting.get("remote"))
    return FolderStore(as_path(setting["path"], root), root)


@dataclass(frozen=True)
class FolderStore:
    path: Path
    project: Path

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                message = f"cannot read the history in {shown(Path(error.filename))}: {error.strerror}"
                raise ServiceError(Problem(message))

        return sorted(
            Path(folder, name).relative_to(self.path).as_posix()
            for folder, _, names in os.walk(self.path, onerror=fail)
            for name in names
            if name.endswith(".json") and not name.startswith(".")
        )

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]:
        for name in names:
            try:
                with (self.path / name).open("rb") as file:
                    content = file.read(min(os.fstat(file.fileno()).st_size, limits.JSON_BYTES))
            except OSError as error:
                yield error
            else:
                yield content

    def write(self, files: Mapping[str, str]) -> None:
        if self.path.is_relative_to(self.project):
            create_results_folder(self.path)  # so that a record is no change to the code
        for name, text in files.items():
            write_atomic(self.path / name, text)

    def place(self, name: str = "") -> str:
        return shown(self.path / name)
