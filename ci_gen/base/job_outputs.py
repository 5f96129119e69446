"""Tells the files that jobs write into the checkout from the edits of a person.

Nothing shows who wrote a file, so this goes by when it appeared and what kind of file it is.
What is not known to be output counts as an edit. docs/records.md lists the rules for users.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import Stamp, stamp_of
from ci_gen.base.files import write_atomic

SOURCE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".cfg", ".conf", ".ini", ".env", ".gin")
_LOG_SUFFIXES = (".log", ".out", ".err")
_EDITOR_SUFFIXES = ("~", ".swp", ".swo", ".DS_Store")


def is_litter(name: str) -> bool:
    """Say whether an untracked file of this name is a log, or an editor's working file."""
    return name.endswith((*_LOG_SUFFIXES, *_EDITOR_SUFFIXES))


class _Entry(NamedTuple):
    stamp: Stamp | None  # as the job left it; None if the file is only suspected of being output
    is_certain: bool


class JobOutputs:
    """The files that jobs are known to have written, by their path from the project's root.

    A file is output only for as long as it stays as the job left it.
    """

    def __init__(self, root: Path, file: Path | None = None) -> None:
        self._root = root
        self._file = file
        self._earlier = self._read()
        self._found: dict[str, _Entry] = {}

    def is_output(self, name: str, stamp: Stamp | None, *, or_likely: bool = False) -> bool:
        """Say whether the file is as a job left it. `or_likely` admits one that a person may have added."""
        entry = self._found.get(name) or self._earlier.get(name)
        if entry is None or entry.stamp is None or stamp is None:
            return False
        is_untouched = stamp == entry.stamp or stamp.size == 0
        return is_untouched and (entry.is_certain or or_likely)

    def add(self, name: str) -> None:
        """Note a file that ci-gen itself has written, such as a report."""
        self._found[name] = _Entry(stamp_of(self._root / name), is_certain=True)

    def find_edits(
        self,
        before: Mapping[str, Stamp],
        after: Mapping[str, Stamp],
        *,
        tracked: Container[str] = (),
        code_files: Collection[str] = (),
    ) -> list[str]:
        """Return the files that changed while jobs ran and are no output. Remember those that are.

        `code_files` shows which folders hold code, where a new file may well be a person's.
        """
        changed = [name for name, stamp in after.items() if before.get(name) != stamp]
        removed = [name for name in before if name not in after]
        if not changed and not removed:
            return []
        # Another launcher may have run jobs in this checkout meanwhile.
        self._earlier |= {name: entry for name, entry in self._read().items() if entry.is_certain}
        code_folders = set(map(os.path.dirname, code_files))
        edits = [name for name in removed if not self._was_output(name, name in tracked)]
        for name in changed:
            is_beside_code = os.path.dirname(name) in code_folders
            entry = self._classify(name, before.get(name), after[name], name in tracked, is_beside_code)
            if entry:
                self._found[name] = entry
            if entry is None or entry.stamp is None:
                edits.append(name)
        return sorted(edits)

    def save(self, *, forget_edited: bool = False) -> None:
        """Store what was learned. If that fails, output merely counts as an edit next time."""
        if self._file is None or not self._file.parent.is_dir() or not (self._found or forget_edited):
            return
        stored = self._read()
        entries = dict(stored)
        if forget_edited:
            for name, entry in stored.items():
                if entry.stamp is None or entry.stamp != stamp_of(self._root / name):
                    del entries[name]
        entries |= self._found
        if entries != stored:
            with contextlib.suppress(InputError):
                write_atomic(self._file, json.dumps(entries))

    def _classify(
        self, name: str, before: Stamp | None, after: Stamp, is_tracked: bool, is_beside_code: bool
    ) -> _Entry | None:
        if self._was_output(name, is_tracked):
            return _Entry(after, is_certain=True)
        if is_tracked:
            return None
        if is_litter(name):
            return _Entry(after, is_certain=True)
        is_source = name.endswith(SOURCE_SUFFIXES)
        is_config = name.endswith(_CONFIG_SUFFIXES)
        is_new = before is None or before.size == 0
        if is_new and not is_beside_code:
            return _Entry(after, is_certain=True)
        if is_source:
            return None
        if is_new:
            return _Entry(after, is_certain=not is_config)
        if is_config:
            return None
        return _Entry(None, is_certain=False)  # it is output if the next run writes it too

    def _was_output(self, name: str, is_tracked: bool) -> bool:
        found = self._found.get(name)
        if found and found.is_certain:
            return True
        earlier = self._earlier.get(name)
        return earlier is not None and (earlier.stamp is not None or not is_tracked)

    def _read(self) -> dict[str, _Entry]:
        if self._file is None:
            return {}
        try:
            stored = json.loads(self._file.read_bytes()).items()
            return {name: _Entry(stamp and Stamp(*stamp), certain) for name, (stamp, certain) in stored}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}
