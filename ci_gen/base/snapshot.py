"""The code that a command runs, identified by its content."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import ContentIds, Stamp
from ci_gen.base.job_outputs import JobOutputs
from ci_gen.base.listing import CodeLocation, Listing
from ci_gen.base.text import short_hash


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
    listing: Listing | None = None  # how the working tree was found; None for a commit
    outputs: JobOutputs | None = None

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
        """Identify the listed files. Only those that git cannot vouch for are read."""
        root, stamps = location.root.resolve(), listing.stamps
        commit = git.head_commit(root) if location.repository else None
        files = dict(listing.tracked)
        for repository in listing.repositories:
            for name in location.names(repository, git.edited_files(repository)):
                if name not in stamps:
                    files.pop(name, None)
                elif name in files and not outputs.is_output(name, stamps[name]):
                    files[name] = ids.of(root / name, stamps[name])
        untracked = set()
        for name in stamps.keys() - listing.tracked.keys():
            if not outputs.is_output(name, stamps[name]):
                files[name] = ids.of(root / name, stamps[name])
                untracked.add(name)
        return cls(location, commit, files, frozenset(untracked), listing, outputs)

    @property
    def root(self) -> Path:
        return self.location.root

    @property
    def stamps(self) -> Mapping[str, Stamp]:
        return self.listing.stamps if self.listing else {}

    @functools.cached_property
    def id(self) -> str:
        return self.digest(self.files)

    @functools.cached_property
    def last_change(self) -> int:
        """When one of its files was last written to, in nanoseconds by the file system's own clock."""
        return max((stamp.changed for stamp in self.stamps.values()), default=0)

    def digest(self, names: Iterable[str]) -> str:
        """Return one id for the content of these files."""
        return short_hash("\0".join(f"{name}\0{self.files[name]}" for name in sorted(names)), 32)

    @functools.cached_property
    def edits(self) -> Mapping[str, str]:
        """The tracked files that differ from the commit, each with its id; an empty id if it was deleted."""
        committed = self.files_at(self.commit) or {}
        tracked = {name: file_id for name, file_id in self.files.items() if name not in self.untracked}
        edited = {name: file_id for name, file_id in tracked.items() if committed.get(name) != file_id}
        deleted = {name: "" for name in committed if name not in tracked}
        return edited | deleted

    def files_at(self, commit: str | None) -> Mapping[str, str] | None:
        """Return the files of one of the repository's commits, or None if it lacks that commit."""
        if commit is None:
            return {}
        if commit not in self._other_commits:
            self._other_commits[commit] = Snapshot.of_commit(self.location, commit)
        other = self._other_commits[commit]
        return other.files if other else None

    @functools.cached_property
    def _other_commits(self) -> dict[str, Snapshot | None]:
        return {}

    def is_job_output(self, name: str, *, or_likely: bool = False) -> bool:
        """Say whether the file is as some job left it."""
        if self.outputs is None:
            return False
        return self.outputs.is_output(name, self.stamps.get(name), or_likely=or_likely)


def _files_of_commit(location: CodeLocation, repository: Path, commit: str) -> dict[str, str]:
    entries = git.files_at(repository, commit)
    files = dict(zip(location.names(repository, list(entries)), entries.values(), strict=True))
    for inner_name, file_id in entries.items():
        mode, _, own_commit = file_id.partition(" ")
        if mode != git.SUBMODULE:
            continue
        submodule = repository / inner_name
        if (submodule / ".git").exists() and git.resolve(submodule, own_commit):
            del files[location.names(repository, [inner_name])[0]]
            files |= _files_of_commit(location, submodule, own_commit)
    return files
