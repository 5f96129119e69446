"""Where in a run's folder its metrics may be."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.metrics.formats import mlflow, trainer_state
from ci_gen.metrics.formats.registry import EVENTS, LOG_FORMATS, PATTERN, RESULTS, ROW_FORMATS
from ci_gen.metrics.formats.tensorboard import is_event_file
from ci_gen.metrics.logged import phase_in
from ci_gen.metrics.source import Source


class SourcePriority(enum.IntEnum):
    """A metric comes from the first that has it."""

    TENSORBOARD = enum.auto()
    BELOW_TENSORBOARD = enum.auto()
    OWN_EVENTS = enum.auto()
    OWN_JSONL = enum.auto()
    OWN_JSON = enum.auto()
    ANYWHERE = enum.auto()


@dataclass(frozen=True)
class Place:
    """A file, or the event files of one folder."""

    path: Path
    format: str | None  # None: as its content shows
    files: tuple[Path, ...]
    order: SourcePriority = SourcePriority.TENSORBOARD


def reads_logs(source: Source) -> bool:
    return not source.path and bool(source.patterns or source.format in LOG_FORMATS)


def sides_of(folder: Path, source: Source, logs: Sequence[Path]) -> dict[Path, list[Place]]:
    """What stands side by side, such as one file for each rank, and the places in each."""
    given = PATTERN if source.patterns else source.format
    if reads_logs(source):
        return {log: [Place(log, given, (log,))] if log.is_file() else [] for log in logs}
    if source.path:
        exact = folder / source.path
        matches = sorted([exact] if os.path.exists(exact) else folder.glob(source.path))
    elif source.format in ("csv", "aicb"):
        matches = sorted(folder.rglob("*.csv"))
    else:
        return {folder: _usable_places(folder, source)}
    sides = {}
    events = tuple(filter(is_event_file, matches))
    if events:
        sides[events[0]] = _event_places(events)
    for path in matches:
        if path.is_dir() and source.patterns:
            files = sorted(file for file in path.iterdir() if file.is_file())
            sides |= {file: [Place(file, PATTERN, (file,))] for file in files}
        elif path.is_dir():
            sides[path] = _usable_places(path, source)
        elif path.is_file() and path not in events:
            sides[path] = [Place(path, given, (path,))]
    return sides


def _event_places(events: Sequence[Path]) -> list[Place]:
    """The files count as ranks, unless their folders are those of training and validation."""
    by_phase: dict[str, list[Path]] = {}
    for path in events:
        by_phase.setdefault(phase_in(path.parent.name), []).append(path)
    return [Place(Path(os.path.commonpath(files)), EVENTS, tuple(files)) for files in by_phase.values()]


def _usable_places(folder: Path, source: Source) -> list[Place]:
    places = places_below(folder, source.format)
    if not source.fields:
        return places
    return [place for place in places if place.format in ROW_FORMATS]


def places_below(folder: Path, only: str | None = None) -> list[Place]:
    """The files that trainers and their loggers are known to write."""
    found = [place for parent, names in walk(folder) for place in _places_in(parent, names, folder)]
    stale = trainer_state.superseded([place.path for place in found if place.format == "trainer_state"])
    formats = (RESULTS,) if only == "json" else (only,)
    kept = (place for place in found if place.path not in stale and (not only or place.format in formats))
    return sorted(kept, key=lambda place: place.order)


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files. Of links to folders, which may lead anywhere, only `tensorboard` counts."""
    linked = [folder / "tensorboard"] if (folder / "tensorboard").is_symlink() else []
    for top in (folder, *linked):
        for parent, folders, names in os.walk(top):
            folders[:] = sorted(name for name in folders if name not in _NOT_OF_THE_RUN)
            yield Path(parent), sorted(names)


_NOT_OF_THE_RUN = frozenset({".git", ".trash", "site-packages"})
_BY_NAME = {"metrics.jsonl": "jsonl", "metrics.csv": "csv", trainer_state.NAME: "trainer_state"}


def _places_in(parent: Path, names: list[str], top: Path) -> Iterator[Place]:
    if events := tuple(filter(is_event_file, (parent / name for name in names if "tfevents" in name))):
        orders = {top: SourcePriority.OWN_EVENTS, top / "tensorboard": SourcePriority.TENSORBOARD}
        other = (
            SourcePriority.BELOW_TENSORBOARD
            if top / "tensorboard" in parent.parents
            else SourcePriority.ANYWHERE
        )
        yield Place(parent, EVENTS, events, orders.get(parent, other))
    for name in filter(re.compile(r"\.(jsonl?|csv|yaml|db)$").search, names):
        path, form, order = parent / name, _BY_NAME.get(name), SourcePriority.ANYWHERE
        if parent == top and form == "jsonl":
            order = SourcePriority.OWN_JSONL
        elif parent == top and not form and name.endswith(".json"):
            form, order = RESULTS, SourcePriority.OWN_JSON
        elif mlflow.is_store(path):
            form = "mlflow"
        if form and path.is_file():
            yield Place(path, form, (path,), order)
