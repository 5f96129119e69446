"""Identifies the files beyond the snapshot that a job can read: ignored, linked and named ones.

Only reuse needs them, since it must be sure that another run would measure the same.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.file_ids import ContentIds, Stamp, content_id, stamp_of
from ci_gen.base.job_outputs import SOURCE_SUFFIXES, FileChanges, is_litter
from ci_gen.base.text import short_hash
from ci_gen.launch.inputs import InputPlanner
from ci_gen.plan.case import job_texts
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.names import OTHER_IDS_FILE

_MOST_FILES = 250_000
_CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".gitlab-ci-local"}
)
# An absolute path of two parts or more, one from the home folder or the parent, or a log's name.
_NAMED_PATH = re.compile(r"(?<![\w$}./:-])(?:(?:/[\w.+@-]+|~|\.\.)(?:/[\w.+@-]+)+|[\w./+@-]+\.(?:log|err)\b)")
_OF_THE_SYSTEM = ("/dev/", "/proc/", "/sys/")


class TooManyFiles(Exception):
    """The job can read more files than can be looked at in a few seconds."""


class OtherFiles:
    """The other files of one command's jobs, as they were when the command began."""

    def __init__(self, planner: InputPlanner, specs: Sequence[JobSpec]) -> None:
        self._planner = planner
        self._snapshot = planner.snapshot
        config = planner.resolver.project.config
        self._root = config.root.resolve()
        self._own_folders = tuple(
            f"{folder.resolve()}/"
            for folder in config.own_folders
            if not self._root.is_relative_to(folder.resolve())
        )
        self._ids = ContentIds(config.results / OTHER_IDS_FILE)
        self._stamps: dict[tuple[str, ...], dict[str, Stamp] | None] = {}
        self._digests: dict[tuple[str, ...], dict[str, str]] = {}
        self._first_ids: dict[str, str] = {}
        self._libraries: dict[tuple[str, ...], dict[str, Stamp]] = {}
        self._keys = {
            spec.job.id: (str(spec.uses_checkout), *paths_beyond_code(spec, self._root)) for spec in specs
        }
        for spec in specs:
            key = self._keys[spec.job.id]
            if key not in self._stamps:
                self._identify(spec, key)
        self._ids.save()

    def digests(self, spec: JobSpec) -> dict[str, str]:
        """Return digests of the job's other files, by their names in a message. Raises TooManyFiles."""
        key = self._keys[spec.job.id]
        if key not in self._digests:
            raise TooManyFiles
        return self._digests[key]

    def edits(self, spec: JobSpec) -> list[str]:
        """Return those that changed since the command began, and are no job's output. Raises TooManyFiles."""
        before = self._stamps[self._keys[spec.job.id]] or {}
        outputs = self._snapshot.outputs
        assert outputs is not None

        def has_same_content(name: str) -> bool:
            return not os.path.isabs(name) and content_id(self._root / name) == self._first_ids.get(name)

        return outputs.find_edits(FileChanges(before, self._list(spec), has_same_content, are_ignored=True))

    def libraries(self, spec: JobSpec, environment: Environment, *, afresh: bool = False) -> dict[str, Stamp]:
        """Return the stamps of the source files outside the project that the job's Python can import."""
        if spec.image or spec.cluster.common.host:
            return {}
        folders = [name for one in environment.interpreters for name in (*one.folders, *one.editable)]
        if self._planner.is_in_ci:
            # A runner installs packages anew for each job, and nobody edits them there.
            folders = [name for name in folders if not name.endswith("-packages")]
        outside = tuple(sorted({name for name in folders if os.path.isabs(name)}))
        if afresh or outside not in self._libraries:
            self._libraries[outside] = _bounded(self._source_files(outside))
        return self._libraries[outside]

    def _identify(self, spec: JobSpec, key: tuple[str, ...]) -> None:
        try:
            stamps = self._stamps[key] = self._list(spec)
        except TooManyFiles:
            self._stamps[key] = None
            return
        outputs = self._snapshot.outputs
        groups: dict[str, list[tuple[str, str]]] = {}
        for name, stamp in sorted(stamps.items()):
            if outputs and outputs.is_output(name, stamp):
                continue
            place = "outside the project" if name.startswith(("/", "../")) else f"in {name.partition('/')[0]}"
            file_id = self._first_ids[name] = self._id_of(name, stamp)
            groups.setdefault(f"ignored or linked files {place}", []).append((name, file_id))
        self._digests[key] = {group: short_hash(repr(files), 32) for group, files in groups.items()}

    def _id_of(self, name: str, stamp: Stamp) -> str:
        """A fresh checkout builds its files anew, so their content counts. Data elsewhere keeps its times."""
        if os.path.isabs(name):
            return f"{stamp.size} {stamp.modified} {stamp.changed}"
        return self._ids.of(self._root / name, stamp)

    def _list(self, spec: JobSpec) -> dict[str, Stamp]:
        named = paths_beyond_code(spec, self._root)
        starts = [*self._link_targets, *named]
        if spec.uses_checkout:
            starts += self._ignored_paths()
        return _bounded(self._files_under(starts, named))

    def _ignored_paths(self) -> list[str]:
        listing = self._snapshot.listing
        if listing and listing.repositories:
            top = self._snapshot.location.top.resolve()
            folders = [top, *listing.repositories[1:]]
            return [str(folder / name) for folder in folders for name in git.ignored_paths(folder)]
        return [str(self._root / ".venv")]

    @functools.cached_property
    def _link_targets(self) -> list[str]:
        links = (name for name, file_id in self._snapshot.files.items() if file_id.startswith(git.LINK))
        return [os.path.realpath(self._root / name) for name in links if not self._is_untested(name)]

    def _files_under(self, starts: Iterable[str], named: Collection[str]) -> Iterator[tuple[str, Stamp]]:
        """Yield each file with its name: from the project's root if it lies in the code, else absolute."""
        top = f"{self._snapshot.location.top.resolve()}/"
        root = f"{self._root}/"
        pending, seen = [os.path.normpath(path) for path in starts], set[str]()
        while pending:
            path = pending.pop()
            if path in seen or os.path.basename(path) in _CACHES:
                continue
            if f"{path}/".startswith((*_OF_THE_SYSTEM, *self._own_folders)):
                continue
            seen.add(path)
            name = path.removeprefix(root)
            if name == path and path.startswith(top):
                name = os.path.relpath(path, root)
            if not os.path.isabs(name) and self._is_untested(name):
                continue
            stamp = stamp_of(path)
            if stamp is None:
                pending += _children(path)
                continue
            if name not in self._snapshot.stamps and (path in named or not is_litter(name)):
                yield name, stamp
            if os.path.islink(path):
                pending.append(os.path.realpath(path))

    def _source_files(self, folders: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
        top = str(self._snapshot.location.top.resolve())
        for start in folders:
            for folder, subfolders, names in os.walk(start):
                importable = (name for name in subfolders if name.isidentifier() and name not in _CACHES)
                subfolders[:] = [name for name in importable if f"{folder}/{name}" != top]
                for path in (
                    f"{folder}/{name}" for name in names if name.endswith((*SOURCE_SUFFIXES, ".so"))
                ):
                    if stamp := stamp_of(path, follow_links=True):
                        yield path, stamp

    def _is_untested(self, name: str) -> bool:
        return bool(self._planner.reach.untested.matching(name))


def paths_beyond_code(spec: JobSpec, root: Path) -> list[str]:
    """Return the paths in the job's settings that may lead beyond the code, if this machine has them."""
    if spec.image or spec.cluster.common.host:
        return []
    text = " ".join([*job_texts(spec.job, spec.case), *map(str, spec.env.values())])
    words = _NAMED_PATH.findall(os.path.expandvars(text))
    paths = {os.path.realpath(root / os.path.expanduser(word)) for word in words}
    return sorted(path for path in paths if not root.is_relative_to(path))


def _children(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def _bounded(files: Iterable[tuple[str, Stamp]]) -> dict[str, Stamp]:
    found = {}
    for name, stamp in files:
        found[name] = stamp
        if len(found) > _MOST_FILES:
            raise TooManyFiles
    return found
