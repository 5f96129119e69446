"""Tells the files that jobs write into the checkout from the edits of a person.

Nothing shows who wrote a file, so this goes by when it was written and what kind of file it is.
What is not known to be output counts as an edit. docs/records.md lists the rules for users.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import Stamp, stamp_of
from ci_gen.base.files import write_atomic

SOURCE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".cfg", ".conf", ".ini", ".env", ".gin")
_LITTER_SUFFIXES = (".log", ".err", "nohup.out", "~", ".swp", ".swo", ".DS_Store")
_MOST_WRITERS = 8
_ANY_JOB = "*"
_SLURM_LOG = re.compile(r"slurm-[\d_]+\.out$")


def is_litter(name: str) -> bool:
    """Say whether an untracked file of this name is a log, or an editor's working file."""
    return name.endswith(_LITTER_SUFFIXES) or (name.endswith(".out") and bool(_SLURM_LOG.search(name)))


@dataclass(frozen=True)
class FileChanges:
    """Some files as they were before jobs ran, and as they are now."""

    before: Mapping[str, Stamp]
    after: Mapping[str, Stamp]
    has_same_content: Callable[[str], bool] = lambda _: False  # although the file was written to
    tracked: Container[str] = ()
    code_files: Collection[str] = ()  # they show which folders hold code
    are_ignored: bool = False  # by git, so that a new one is nobody's new code


class _Entry(NamedTuple):
    stamp: Stamp | None  # as the job left it; None if the file is only suspected of being output
    is_certain: bool  # if not, a person may have added it
    writers: tuple[str, ...] = ()  # the jobs of which one has written it each time that they all ran


class JobOutputs:
    """The files that jobs are known to have written, by their path from the project's root.

    A file is output only for as long as it stays as the job left it.
    """

    def __init__(self, root: Path, file: Path | None = None) -> None:
        self._root = root
        self._file = file
        self._earlier = self._read()
        self._found: dict[str, _Entry] = {}
        self._jobs: tuple[str, ...] = ()  # those that may be writing now

    def is_output(self, name: str, stamp: Stamp | None, *, or_likely: bool = False) -> bool:
        """Say whether the file is as a job left it. `or_likely` admits one that a person may have added."""
        entry = self._found.get(name) or self._earlier.get(name)
        return entry is not None and _is_as_left(entry, stamp) and (entry.is_certain or or_likely)

    def expect(self, job_ids: Sequence[str]) -> None:
        """Say which jobs are about to run. Of very many, it is not kept which wrote a file."""
        self._jobs = tuple(job_ids) if len(job_ids) <= _MOST_WRITERS else (_ANY_JOB,)

    def add(self, name: str) -> None:
        """Note a file that ci-gen itself has written, such as a report."""
        self._found[name] = _Entry(stamp_of(self._root / name), is_certain=True)

    def find_edits(self, files: FileChanges) -> list[str]:
        """Return the files that changed while jobs ran and are no output. Remember those that are."""
        before, after = files.before, files.after
        changed = [name for name, stamp in after.items() if before.get(name) != stamp]
        removed = [name for name in before if name not in after]
        if not changed and not removed:
            return []
        of_other_launchers = self._read()
        code_folders = set(map(os.path.dirname, files.code_files))
        edits = [name for name in removed if not self.is_output(name, before[name], or_likely=True)]
        for name in changed:
            entry = of_other_launchers.get(name)
            if entry is None or entry.stamp != after[name]:
                entry = self._classify(name, files, is_beside_code=os.path.dirname(name) in code_folders)
            if entry:
                self._found[name] = entry
            if entry is None or entry.stamp is None:
                edits.append(name)
        return sorted(edits)

    def save(self, finished_jobs: Collection[str] | None = None) -> None:
        """Store what was learned. If that fails, output merely counts as an edit next time.

        At the end of a command, `finished_jobs` are those that ran to their end. What they could have written
        again and did not is no longer expected to change.
        """
        has_news = self._found or finished_jobs is not None
        if self._file is None or not self._file.parent.is_dir() or not has_news:
            return
        stored = self._read()
        entries = dict(stored)
        if finished_jobs is not None:
            for name, entry in stored.items():
                if entry.stamp is None or entry.stamp != stamp_of(self._root / name):
                    del entries[name]
                elif set(entry.writers).issubset(finished_jobs):
                    entries[name] = entry._replace(writers=())
        entries |= self._found
        if entries != stored:
            with contextlib.suppress(InputError):
                write_atomic(self._file, json.dumps(entries))

    def _classify(self, name: str, files: FileChanges, is_beside_code: bool) -> _Entry | None:
        """Return what is known of a file that was written. None, or no stamp, means an edit."""
        before, after = files.before.get(name), files.after[name]
        output = _Entry(after, True, self._jobs)
        likely_output = _Entry(after, False, self._jobs)
        is_tracked = name in files.tracked
        is_source = name.endswith(SOURCE_SUFFIXES) and not files.are_ignored
        is_config = name.endswith(_CONFIG_SUFFIXES)

        if not is_tracked and is_litter(name):
            return output
        if not is_tracked and (before is None or before.size == 0):
            if is_source:
                return None if is_beside_code else likely_output
            return likely_output if is_config and is_beside_code else output
        if is_source:
            is_generated = self.is_output(name, before, or_likely=True) or self._was_found(name)
            return likely_output if is_generated and files.has_same_content(name) else None
        if self._was_found(name) or self._is_expected(name, before, is_config):
            return output
        if is_tracked or before is None:
            return None

        # An older file counts as an edit this time, and as output if the next run writes it in the same way.
        has_grown = after.inode == before.inode and after.size > before.size
        is_plain = not is_config and (has_grown or not files.are_ignored)
        if not (is_plain or files.has_same_content(name)):
            return None
        earlier = self._earlier.get(name)
        return output if earlier and earlier.stamp is None else _Entry(None, False)

    def _was_found(self, name: str) -> bool:
        """Say whether this command has already seen a job write the file."""
        entry = self._found.get(name)
        return entry is not None and entry.stamp is not None

    def _is_expected(self, name: str, before: Stamp | None, is_config: bool) -> bool:
        """Say whether jobs have written the file each time that they ran."""
        entry = self._earlier.get(name)
        if entry is None or entry.stamp is None or not entry.writers:
            return False
        # A config that someone has changed since is theirs. Any other file may just have been checked out.
        return _is_as_left(entry, before) or not is_config

    def _read(self) -> dict[str, _Entry]:
        if self._file is None:
            return {}
        try:
            return {
                name: _Entry(stamp and Stamp(*stamp), is_certain, tuple(writers))
                for name, (stamp, is_certain, writers) in json.loads(self._file.read_bytes()).items()
            }
        except (OSError, ValueError, TypeError, AttributeError):
            return {}


def _is_as_left(entry: _Entry, stamp: Stamp | None) -> bool:
    if entry.stamp is None or stamp is None:
        return False
    return stamp == entry.stamp or (stamp.size == 0 and bool(entry.writers))
