"""Distinguishes the files that jobs write into the checkout from the edits of a person.

Nothing shows who wrote a file, so this goes by when it was written and what kind of file it is.
What is not known to be output counts as an edit. docs/methods/records.md lists the rules for users.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import Stamp, stamp_of
from ci_gen.base.files import write_atomic

logger = logging.getLogger(__name__)

SOURCE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".cfg", ".conf", ".ini", ".env", ".gin")
_LOG_AND_EDITOR_SUFFIXES = (".log", ".err", "nohup.out", "~", ".swp", ".swo", ".DS_Store")
_SLURM_LOG = re.compile(r"slurm-[\d_]+\.out$")
_MAX_WRITERS = 8
_ANY_JOB = "*"


def is_log_or_editor_file(name: str) -> bool:
    """Return whether an untracked file of this name is a log, or an editor's working file."""
    if name.endswith(_LOG_AND_EDITOR_SUFFIXES):
        return True
    return name.endswith(".out") and bool(_SLURM_LOG.search(name))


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
    """What is known of a file that jobs write. It is stored as a JSON list, in this order."""

    stamp: Stamp | None  # as the job left it; None if the file is only suspected of being output
    is_certain: bool  # if not, a person may have added it
    writers: tuple[str, ...] = ()  # each time that all these jobs ran, one of them wrote the file

    def matches(self, stamp: Stamp | None) -> bool:
        """Return whether a file with this stamp is as the job left it, or is emptied to be written again."""
        if self.stamp is None or stamp is None:
            return False
        return stamp == self.stamp or (stamp.size == 0 and bool(self.writers))


_SUSPECTED = _Entry(stamp=None, is_certain=False)


class JobOutputs:
    """The files that jobs are known to have written, by their path from the project's root.

    A file is output only for as long as it stays as the job left it. `file` keeps this between commands.
    """

    def __init__(self, root: Path, file: Path | None = None) -> None:
        self._root = root
        self._file = file
        self._earlier_entries = self._read_entries()  # from earlier commands
        self._new_entries: dict[str, _Entry] = {}  # from this one
        self._running_jobs: tuple[str, ...] = ()

    def is_output(self, name: str, stamp: Stamp | None, *, or_likely: bool = False) -> bool:
        """Return whether the file is as a job left it. With `or_likely`, a person may have added it."""
        entry = self._new_entries.get(name) or self._earlier_entries.get(name)
        if entry is None or not entry.matches(stamp):
            return False
        return entry.is_certain or or_likely

    def expect(self, job_ids: Sequence[str]) -> None:
        """Record which jobs are about to run. If there are many, they are not told apart."""
        if len(job_ids) > _MAX_WRITERS:
            self._running_jobs = (_ANY_JOB,)
        else:
            self._running_jobs = tuple(job_ids)

    def add(self, name: str) -> None:
        """Record a file that ci-gen itself has written, such as a report."""
        self._new_entries[name] = _Entry(stamp_of(self._root / name), is_certain=True)

    def find_edits(self, files: FileChanges) -> list[str]:
        """Return the files that changed while jobs ran and are not output. Remember those that are."""
        before = files.before
        after = files.after
        changed = [name for name, stamp in after.items() if before.get(name) != stamp]
        removed = [name for name in before if name not in after]
        if not changed and not removed:
            return []

        stored_entries = self._read_entries()  # other launchers may have added some meanwhile
        code_folders = set(map(os.path.dirname, files.code_files))
        edits = [name for name in removed if not self.is_output(name, before[name], or_likely=True)]
        for name in changed:
            entry = stored_entries.get(name)
            if entry is None or entry.stamp != after[name]:
                entry = self._classify(name, files, is_beside_code=os.path.dirname(name) in code_folders)
            if entry is not None:
                self._new_entries[name] = entry
            if entry is None or entry.stamp is None:
                edits.append(name)
        logger.debug("%d files changed while jobs ran; %d count as edits", len(changed + removed), len(edits))
        return sorted(edits)

    def save(self, finished_jobs: Collection[str] | None = None) -> None:
        """Store what was learned. If that fails, output merely counts as an edit next time.

        At the end of a command, `finished_jobs` are those that ran to their end.
        """
        if self._file is None or not self._file.parent.is_dir():
            return
        if not self._new_entries and finished_jobs is None:
            return
        stored_entries = self._read_entries()
        entries = stored_entries
        if finished_jobs is not None:
            entries = self._still_valid(stored_entries, finished_jobs)
        entries = entries | self._new_entries
        if entries != stored_entries:
            with contextlib.suppress(InputError):
                write_atomic(self._file, json.dumps(entries))

    def _still_valid(self, entries: dict[str, _Entry], finished_jobs: Collection[str]) -> dict[str, _Entry]:
        """Return the entries whose files are unchanged.

        A file that the finished jobs could have written again, and did not, is no longer expected to change.
        """
        valid = {}
        for name, entry in entries.items():
            if entry.stamp is None or entry.stamp != stamp_of(self._root / name):
                continue
            if set(entry.writers).issubset(finished_jobs):
                entry = entry._replace(writers=())
            valid[name] = entry
        return valid

    def _classify(self, name: str, files: FileChanges, is_beside_code: bool) -> _Entry | None:
        """Return the entry for a file that was written while jobs ran. None, or no stamp, means an edit."""
        before = files.before.get(name)
        after = files.after[name]
        output = _Entry(after, is_certain=True, writers=self._running_jobs)
        likely_output = _Entry(after, is_certain=False, writers=self._running_jobs)
        is_tracked = name in files.tracked
        is_source = name.endswith(SOURCE_SUFFIXES) and not files.are_ignored
        is_config = name.endswith(_CONFIG_SUFFIXES)

        if not is_tracked and is_log_or_editor_file(name):
            return output

        is_new = not is_tracked and (before is None or before.size == 0)
        if is_new:
            if is_source and is_beside_code:
                return None
            if is_source or (is_config and is_beside_code):
                return likely_output
            return output

        if is_source:
            is_generated = self.is_output(name, before, or_likely=True) or self._is_new_output(name)
            if is_generated and files.has_same_content(name):
                return likely_output
            return None

        if self._is_new_output(name) or self._is_always_written(name, before, is_config):
            return output
        if is_tracked or before is None:
            return None

        # An older file counts as an edit this time, and as output if the next run writes it in the same way.
        has_grown = after.inode == before.inode and after.size > before.size
        looks_like_output = not is_config and (has_grown or not files.are_ignored)
        if not looks_like_output and not files.has_same_content(name):
            return None
        earlier = self._earlier_entries.get(name)
        if earlier is not None and earlier.stamp is None:
            return output
        return _SUSPECTED

    def _is_new_output(self, name: str) -> bool:
        """Return whether this command has already seen a job write the file."""
        entry = self._new_entries.get(name)
        return entry is not None and entry.stamp is not None

    def _is_always_written(self, name: str, before: Stamp | None, is_config: bool) -> bool:
        """Return whether jobs have written the file each time that they ran."""
        entry = self._earlier_entries.get(name)
        if entry is None or entry.stamp is None or not entry.writers:
            return False
        # A config that someone has changed since is theirs. Any other file may just have been checked out.
        return entry.matches(before) or not is_config

    def _read_entries(self) -> dict[str, _Entry]:
        """Return the stored entries. A file that is missing or damaged counts as empty."""
        if self._file is None:
            return {}
        entries = {}
        try:
            stored = json.loads(self._file.read_bytes())
            for name, (stamp_fields, is_certain, writers) in stored.items():
                stamp = Stamp(*stamp_fields) if stamp_fields else None
                entries[name] = _Entry(stamp, is_certain, tuple(writers))
        except (OSError, ValueError, TypeError, AttributeError):
            return {}
        return entries
