"""Finds the files that may hold a run's metrics: in its output folder, or among its logs."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.metrics.formats import csv, json, jsonl, mlflow, pattern, tensorboard, trainer_state
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.registry import format_of, is_plugin
from ci_gen.metrics.formats.tensorboard import is_event_file
from ci_gen.metrics.logged import phase_in
from ci_gen.metrics.source import Source

_IGNORED_FOLDERS = frozenset({".git", ".trash", "site-packages"})
_KNOWN_SUFFIXES = (".json", ".jsonl", ".csv", ".yaml", ".db")
_FORMATS_BY_FILE_NAME = {
    "metrics.jsonl": jsonl.FORMAT,
    "metrics.csv": csv.FORMAT,
    trainer_state.FILE_NAME: trainer_state.FORMAT,
}


class SourcePriority(enum.IntEnum):
    """The order in which places are searched. A metric comes from the first that has it."""

    TENSORBOARD = enum.auto()  # events in the folder `tensorboard`, and any file that METRIC_SOURCE names
    BELOW_TENSORBOARD = enum.auto()
    TOP_EVENTS = enum.auto()  # these three lie directly in the run's folder
    TOP_JSONL = enum.auto()
    TOP_JSON = enum.auto()
    ANYWHERE = enum.auto()


@dataclass(frozen=True)
class Place:
    """A file of metrics, or the event files of one folder."""

    path: Path
    format: Format | None  # None means that the content decides
    files: tuple[Path, ...]
    priority: SourcePriority = SourcePriority.TENSORBOARD


# The places of each part of a run that is merged with the others like a rank.
# A part is a task's log, or a file or folder that the path of METRIC_SOURCE matches.
PlacesByRank = dict[Path, list[Place]]


def reads_logs(source: Source) -> bool:
    """Return whether the metrics come from the tasks' logs rather than from the output folder."""
    if source.path:
        return False
    format_ = format_of(source)
    return format_ is not None and format_.is_log


def find_places(folder: Path, source: Source, logs: Sequence[Path]) -> PlacesByRank:
    """Return the places to read for a run with this output folder and these logs."""
    format_ = format_of(source)
    if reads_logs(source):
        return {log: _place_if_file(log, format_) for log in logs}

    if source.path:
        matches = _match_path(folder, source.path)
    elif format_ and format_.file_glob:
        matches = sorted(folder.rglob(format_.file_glob))
    else:
        return {folder: _usable_places(folder, source, format_)}
    return _places_of_matches(matches, source, format_)


def _match_path(folder: Path, path_or_glob: str) -> list[Path]:
    """Return what a glob matches. A file with that very name comes first, since it may contain brackets."""
    exact_path = folder / path_or_glob
    if os.path.exists(exact_path):
        return [exact_path]
    return sorted(folder.glob(path_or_glob))


def _places_of_matches(matches: list[Path], source: Source, format_: Format | None) -> PlacesByRank:
    """Return the places in the files and folders that a glob matched."""
    places: PlacesByRank = {}
    event_files = [path for path in matches if is_event_file(path)]
    if event_files:
        places[event_files[0]] = _group_event_files(event_files)

    for path in matches:
        if path.is_dir():
            places.update(_places_of_named_folder(path, source, format_))
        elif path.is_file() and path not in event_files:
            places[path] = [Place(path, format_, (path,))]
    return places


def _places_of_named_folder(folder: Path, source: Source, format_: Format | None) -> PlacesByRank:
    """Return the places in a folder that the path of METRIC_SOURCE names."""
    if format_ is pattern.FORMAT:
        paths = sorted(folder.iterdir())
    elif format_ and format_.file_glob and is_plugin(format_):
        paths = sorted(folder.rglob(format_.file_glob))
    else:
        return {folder: _usable_places(folder, source, format_)}
    return {path: [Place(path, format_, (path,))] for path in paths if path.is_file()}


def _place_if_file(path: Path, format_: Format | None) -> list[Place]:
    if not path.is_file():
        return []
    return [Place(path, format_, (path,))]


def _group_event_files(event_files: Sequence[Path]) -> list[Place]:
    """Return one place for all files, or one for each phase if their folders name training and validation."""
    files_by_phase: dict[str, list[Path]] = {}
    for path in event_files:
        files_by_phase.setdefault(phase_in(path.parent.name), []).append(path)

    places = []
    for files in files_by_phase.values():
        common_path = Path(os.path.commonpath(files))
        places.append(Place(common_path, tensorboard.FORMAT, tuple(files)))
    return places


def _usable_places(folder: Path, source: Source, format_: Format | None) -> list[Place]:
    """Return the places below a folder that fit the format and the fields which METRIC_SOURCE names."""
    if format_ is json.FORMAT:
        format_ = json.RESULTS_FORMAT

    places = places_below(folder)
    if format_:
        places = [place for place in places if place.format is format_]
    if source.fields:
        places = [place for place in places if place.format and place.format.has_fields]
    return places


def places_below(folder: Path) -> list[Place]:
    """Return the files that trainers and their loggers are known to write, in order of priority.

    The files of plug-ins are not among them, so that installing one does not change what a test reads.
    """
    places: list[Place] = []
    for parent, names in walk_run_folder(folder):
        places += _event_places_in(parent, names, folder)
        places += _file_places_in(parent, names, folder)

    trainer_states = [place.path for place in places if place.format is trainer_state.FORMAT]
    superseded = trainer_state.find_superseded(trainer_states)
    places = [place for place in places if place.path not in superseded]
    return sorted(places, key=lambda place: place.priority)


def walk_run_folder(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the names of its files.

    A link to a folder may lead anywhere, so only the one named `tensorboard` is followed.
    """
    roots = [folder]
    if (folder / "tensorboard").is_symlink():
        roots.append(folder / "tensorboard")
    for root in roots:
        for parent, subfolders, names in os.walk(root):
            subfolders[:] = sorted(name for name in subfolders if name not in _IGNORED_FOLDERS)
            yield Path(parent), sorted(names)


def _event_places_in(parent: Path, names: list[str], run_folder: Path) -> list[Place]:
    """Return one place for the event files among these names, if there are any."""
    candidates = [parent / name for name in names if "tfevents" in name]
    event_files = tuple(path for path in candidates if is_event_file(path))
    if not event_files:
        return []

    if parent == run_folder:
        priority = SourcePriority.TOP_EVENTS
    elif parent == run_folder / "tensorboard":
        priority = SourcePriority.TENSORBOARD
    elif run_folder / "tensorboard" in parent.parents:
        priority = SourcePriority.BELOW_TENSORBOARD
    else:
        priority = SourcePriority.ANYWHERE
    return [Place(parent, tensorboard.FORMAT, event_files, priority)]


def _file_places_in(parent: Path, names: list[str], run_folder: Path) -> Iterator[Place]:
    """Yield a place for each file whose name shows that it holds metrics."""
    is_top = parent == run_folder
    for name in names:
        if not name.endswith(_KNOWN_SUFFIXES):
            continue
        path = parent / name
        format_ = _FORMATS_BY_FILE_NAME.get(name)
        priority = SourcePriority.ANYWHERE
        if is_top and format_ is jsonl.FORMAT:
            priority = SourcePriority.TOP_JSONL
        elif is_top and format_ is None and name.endswith(".json"):
            format_ = json.RESULTS_FORMAT
            priority = SourcePriority.TOP_JSON
        elif mlflow.is_store(path):
            format_ = mlflow.FORMAT
        if format_ and path.is_file():
            yield Place(path, format_, (path,), priority)
