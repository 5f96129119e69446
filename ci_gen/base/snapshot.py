"""The code that a command runs, identified by its content."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import ContentIds, Stamp
from ci_gen.base.job_outputs import JobOutputs
from ci_gen.base.listing import CodeLocation, Listing
from ci_gen.base.text import short_hash

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A commit, or the working tree with its edits and untracked files.

    It covers the repository that the project lies in, with its submodules.
    Files are named by their path from the project's root.
    """

    location: CodeLocation
    commit: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # the mode and content id of each
    untracked: frozenset[str] = frozenset()
    listing: Listing | None = None  # the working tree's files as they were listed; None for a commit
    outputs: JobOutputs | None = None  # the files that jobs have written, which are not code

    @classmethod
    def of_commit(cls, location: CodeLocation, commit: str) -> Snapshot | None:
        """Return the commit's snapshot, or None if the repository does not have that commit."""
        repository = location.repository
        if repository is None or git.resolve(repository, commit) is None:
            return None
        return cls(location, commit, _files_of_commit(location, repository, commit))

    @classmethod
    def of_working_tree(
        cls, location: CodeLocation, listing: Listing, outputs: JobOutputs, ids: ContentIds
    ) -> Snapshot:
        """Return the snapshot of the listed files. Only edited and untracked files are read.

        What a job has written is ignored: such a file keeps the id in git's index, or else is left out.
        """
        root = location.root.resolve()
        stamps = listing.stamps
        commit = None
        if location.repository:
            commit = git.head_commit(root)

        files = dict(listing.tracked)
        for repository in listing.repositories:
            for name in location.names(repository, git.edited_files(repository)):
                if name not in stamps:
                    files.pop(name, None)  # it was deleted
                elif name in files and not outputs.is_output(name, stamps[name]):
                    files[name] = ids.of(root / name, stamps[name])

        untracked = set()
        for name in stamps.keys() - listing.tracked.keys():
            if not outputs.is_output(name, stamps[name]):
                files[name] = ids.of(root / name, stamps[name])
                untracked.add(name)

        logger.debug("the working tree has %d files, %d untracked, at %s", len(files), len(untracked), commit)
        return cls(location, commit, files, frozenset(untracked), listing, outputs)

    @property
    def root(self) -> Path:
        return self.location.root

    @property
    def stamps(self) -> Mapping[str, Stamp]:
        """The stamp of each file in the working tree, jobs' output included. A commit has none."""
        if self.listing is None:
            return {}
        return self.listing.stamps

    @functools.cached_property
    def id(self) -> str:
        """One digest of all files. Committing them does not change it."""
        return self.digest(self.files)

    @functools.cached_property
    def last_change(self) -> int:
        """When one of its files was last written to, in nanoseconds by the file system's own clock."""
        return max((stamp.changed for stamp in self.stamps.values()), default=0)

    def digest(self, names: Iterable[str]) -> str:
        """Return one digest of the names and content of these files."""
        entries = [f"{name}\0{self.files[name]}" for name in sorted(names)]
        return short_hash("\0".join(entries), 32)

    @functools.cached_property
    def edits(self) -> Mapping[str, str]:
        """The tracked files that differ from the commit, each with its id; an empty id if it was deleted."""
        committed = self.files_at(self.commit) or {}
        edits = {}
        for name, file_id in self.files.items():
            if committed.get(name) != file_id and name not in self.untracked:
                edits[name] = file_id
        for name in committed:
            if name not in self.files or name in self.untracked:
                edits[name] = ""
        return edits

    def files_at(self, commit: str | None) -> Mapping[str, str] | None:
        """Return the files of one of the repository's commits, or None if it lacks that commit."""
        if commit is None:
            return {}
        if commit not in self._commit_cache:
            self._commit_cache[commit] = Snapshot.of_commit(self.location, commit)
        other = self._commit_cache[commit]
        if other is None:
            return None
        return other.files

    @functools.cached_property
    def _commit_cache(self) -> dict[str, Snapshot | None]:
        """The snapshots that `files_at` has taken. It is no field, so that it stays out of `replace`."""
        return {}

    def is_job_output(self, name: str, *, or_likely: bool = False) -> bool:
        """Return whether the file is as a job left it. With `or_likely`, a person may have added it."""
        if self.outputs is None:
            return False
        return self.outputs.is_output(name, self.stamps.get(name), or_likely=or_likely)


def _files_of_commit(location: CodeLocation, repository: Path, commit: str) -> dict[str, str]:
    """Return the id of each of a commit's files. A submodule that has its commit is replaced by its files."""
    entries = git.files_at(repository, commit)
    names = location.names(repository, list(entries))
    files = dict(zip(names, entries.values(), strict=True))
    for name, (inner_name, file_id) in zip(names, entries.items(), strict=True):
        mode, _, submodule_commit = file_id.partition(" ")
        if mode != git.SUBMODULE:
            continue
        submodule = repository / inner_name
        if (submodule / ".git").exists() and git.resolve(submodule, submodule_commit):
            del files[name]
            files |= _files_of_commit(location, submodule, submodule_commit)
    return files
