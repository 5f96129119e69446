"""Identifies the files beyond the snapshot that a job can read: ignored, linked and named ones.

Only reuse needs them, since it must be sure that another run would measure the same.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import ContentIds, Stamp, content_id, stamp_of
from ci_gen.base.job_outputs import SOURCE_SUFFIXES, FileChanges, is_log_or_editor_file
from ci_gen.base.text import short_hash
from ci_gen.launch.inputs import InputPlanner
from ci_gen.plan.case import job_texts
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.names import OTHER_IDS_FILE

_MAX_FILES = 250_000
_CACHE_FOLDERS = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".gitlab-ci-local"}
)
# An absolute path of two parts or more, one from the home folder or the parent, or a log's name.
_NAMED_PATH = re.compile(r"(?<![\w$}./:-])(?:(?:/[\w.+@-]+|~|\.\.)(?:/[\w.+@-]+)+|[\w./+@-]+\.(?:log|err)\b)")
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")
_LIBRARY_SUFFIXES = (*SOURCE_SUFFIXES, ".so")


class TooManyFiles(Exception):
    """The job can read more files than can be looked at in a few seconds."""


@dataclass(frozen=True)
class _Scan:
    """The other files of a job, as they were when the command began."""

    stamps: dict[str, Stamp]
    digests: dict[str, str]  # of each group of files, by the words that name the group in a message


class OtherFiles:
    """The files beyond the snapshot that one command's jobs can read, as they were when it began.

    A file's name is its path from the project's root if it lies in the repository, and else absolute.
    """

    def __init__(self, planner: InputPlanner, specs: Sequence[JobSpec]) -> None:
        config = planner.resolver.project.config
        self._planner = planner
        self._snapshot = planner.snapshot
        self._root = config.root.resolve()
        self._skipped_folders: tuple[str, ...] = _SYSTEM_FOLDERS
        for folder in config.own_folders:
            if not self._root.is_relative_to(folder.resolve()):
                self._skipped_folders += (f"{folder.resolve()}/",)

        self._content_ids = ContentIds(config.results / OTHER_IDS_FILE)
        self._initial_ids: dict[str, str] = {}
        self._libraries: dict[tuple[str, ...], dict[str, Stamp]] = {}  # by the folders that were searched
        self._scans: dict[str, _Scan | None] = {}  # by job id; None if the job has too many files

        # Jobs that can read the same places share one scan.
        shared_scans: dict[tuple[object, ...], _Scan | None] = {}
        for spec in specs:
            places = (spec.uses_checkout, *paths_beyond_code(spec, self._root))
            if places not in shared_scans:
                shared_scans[places] = self._scan(spec)
            self._scans[spec.job.id] = shared_scans[places]
        self._content_ids.save()

    def digests(self, spec: JobSpec) -> dict[str, str]:
        """Return a digest of each group of the job's other files, by its description. Raises TooManyFiles."""
        return self._initial_scan(spec).digests

    def edits(self, spec: JobSpec) -> list[str]:
        """Return the files that changed since the command began, and are no output. Raises TooManyFiles."""
        outputs = self._snapshot.outputs
        assert outputs is not None

        def has_same_content(name: str) -> bool:
            if os.path.isabs(name):
                return False  # Its content was never read.
            return content_id(self._root / name) == self._initial_ids.get(name)

        before = self._initial_scan(spec).stamps
        after = self._list_files(spec)
        return outputs.find_edits(FileChanges(before, after, has_same_content, are_ignored=True))

    def libraries(
        self, spec: JobSpec, environment: Environment, *, refresh: bool = False
    ) -> dict[str, Stamp]:
        """Return the stamps of the source files outside the project that the job's Python can import.

        The answer is cached, unless `refresh` is set. Raises TooManyFiles.
        """
        if spec.image or spec.cluster.common.host:
            return {}
        outside_folders = set()
        for interpreter in environment.interpreters:
            for folder in (*interpreter.folders, *interpreter.editable):
                if self._planner.is_in_ci and folder.endswith("-packages"):
                    continue  # A runner installs packages anew for each job, and nobody edits them there.
                if os.path.isabs(folder):
                    outside_folders.add(folder)

        folders = tuple(sorted(outside_folders))
        if refresh or folders not in self._libraries:
            self._libraries[folders] = _collect(self._importable_files(folders))
        return self._libraries[folders]

    def _initial_scan(self, spec: JobSpec) -> _Scan:
        scan = self._scans[spec.job.id]
        if scan is None:
            raise TooManyFiles
        return scan

    def _scan(self, spec: JobSpec) -> _Scan | None:
        """List and identify the job's other files. Return None if there are too many."""
        try:
            stamps = self._list_files(spec)
        except TooManyFiles:
            return None
        return _Scan(stamps, self._group_digests(stamps))

    def _group_digests(self, stamps: Mapping[str, Stamp]) -> dict[str, str]:
        """Return a digest of the files in each top-level folder, and remember each file's id."""
        outputs = self._snapshot.outputs
        groups: dict[str, list[tuple[str, str]]] = {}
        for name, stamp in sorted(stamps.items()):
            if outputs and outputs.is_output(name, stamp):
                continue
            file_id = self._file_id(name, stamp)
            self._initial_ids[name] = file_id
            groups.setdefault(_group_of(name), []).append((name, file_id))
        return {group: short_hash(repr(files), 32) for group, files in groups.items()}

    def _file_id(self, name: str, stamp: Stamp) -> str:
        """Identify a file in the repository by its content, and any other by its size and times.

        A fresh checkout builds its files anew, which changes their times. Data elsewhere keeps them.
        """
        if os.path.isabs(name):
            return f"{stamp.size} {stamp.modified} {stamp.changed}"
        return self._content_ids.of(self._root / name, stamp)

    def _list_files(self, spec: JobSpec) -> dict[str, Stamp]:
        """Return the job's other files as they are now. Raises TooManyFiles."""
        named_paths = paths_beyond_code(spec, self._root)
        starts = [*self._link_targets, *named_paths]
        if spec.uses_checkout:
            starts += self._ignored_paths()
        return _collect(self._files_under(starts, named_paths))

    def _ignored_paths(self) -> list[str]:
        """Return what git ignores in the repository and its submodules. Without git, that is just .venv."""
        listing = self._snapshot.listing
        if not listing or not listing.repositories:
            return [str(self._root / ".venv")]
        top = self._snapshot.location.top.resolve()
        submodules = listing.repositories[1:]
        paths = []
        for repository in (top, *submodules):
            for name in git.ignored_paths(repository):
                paths.append(str(repository / name))
        return paths

    @functools.cached_property
    def _link_targets(self) -> list[str]:
        """Where the snapshot's symbolic links lead."""
        targets = []
        for name, file_id in self._snapshot.files.items():
            if file_id.startswith(git.LINK) and not self._is_untested(name):
                targets.append(os.path.realpath(self._root / name))
        return targets

    def _files_under(
        self, starts: Iterable[str], named_paths: Collection[str]
    ) -> Iterator[tuple[str, Stamp]]:
        """Yield the name and stamp of each file under these paths that the snapshot lacks, following links.

        Caches and untested paths are left out. So are logs, unless they are among `named_paths`.
        """
        top = f"{self._snapshot.location.top.resolve()}/"
        root = f"{self._root}/"
        pending = [os.path.normpath(path) for path in starts]
        seen: set[str] = set()
        while pending:
            path = pending.pop()
            if path in seen or os.path.basename(path) in _CACHE_FOLDERS:
                continue
            if f"{path}/".startswith(self._skipped_folders):
                continue
            seen.add(path)

            name = path.removeprefix(root)
            if name == path and path.startswith(top):
                name = os.path.relpath(path, root)
            if not os.path.isabs(name) and self._is_untested(name):
                continue

            stamp = stamp_of(path)
            if stamp is None:  # It is a folder, or it is missing.
                pending += _children(path)
                continue
            if name not in self._snapshot.stamps and (path in named_paths or not is_log_or_editor_file(name)):
                yield name, stamp
            if os.path.islink(path):
                pending.append(os.path.realpath(path))

    def _importable_files(self, search_path: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
        """Yield the path and stamp of each source file or extension in these folders' packages."""
        top = str(self._snapshot.location.top.resolve())
        for start in search_path:
            for folder, subfolders, names in os.walk(start):
                packages = [name for name in subfolders if name.isidentifier() and name not in _CACHE_FOLDERS]
                # The snapshot covers the repository itself.
                subfolders[:] = [name for name in packages if f"{folder}/{name}" != top]
                for name in names:
                    if not name.endswith(_LIBRARY_SUFFIXES):
                        continue
                    path = f"{folder}/{name}"
                    stamp = stamp_of(path, follow_links=True)
                    if stamp:
                        yield path, stamp

    def _is_untested(self, name: str) -> bool:
        return bool(self._planner.impact.untested.matching(name))


def paths_beyond_code(spec: JobSpec, root: Path) -> list[str]:
    """Return the paths in the job's settings that may lead beyond the code, if it sees this machine's files.

    The project's root and the folders above it are left out.
    """
    if spec.image or spec.cluster.common.host:
        return []
    texts = list(job_texts(spec.job, spec.case))
    texts += [str(value) for value in spec.env.values()]
    expanded_text = os.path.expandvars(" ".join(texts))

    paths = set()
    for word in _NAMED_PATH.findall(expanded_text):
        path = os.path.realpath(root / os.path.expanduser(word))
        if not root.is_relative_to(path):
            paths.add(path)
    return sorted(paths)


def _group_of(name: str) -> str:
    """Return the words that name a file's group in a message. They are also a key of stored inputs."""
    if name.startswith(("/", "../")):
        return "ignored or linked files outside the project"
    top_folder = name.partition("/")[0]
    return f"ignored or linked files in {top_folder}"


def _children(folder: str) -> list[str]:
    """Return the paths in a folder, or none if it cannot be listed."""
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def _collect(files: Iterable[tuple[str, Stamp]]) -> dict[str, Stamp]:
    """Return the stamps by name. Raise TooManyFiles as soon as there are more than the limit."""
    stamps = {}
    for name, stamp in files:
        stamps[name] = stamp
        if len(stamps) > _MAX_FILES:
            raise TooManyFiles
    return stamps
