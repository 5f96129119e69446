"""Follows a run's files as they grow, reading each from where it last stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.metrics.file import File
from ci_gen.metrics.formats.registry import WHOLE_FORMATS
from ci_gen.metrics.places import Place, sides_of
from ci_gen.metrics.read import combine
from ci_gen.metrics.series import Key, Measurements, Series, Value, is_rising
from ci_gen.metrics.source import Source

_SAMPLE = 512


@dataclass
class _Watched:
    file: File
    stamp: tuple[int, int] = (0, 0)  # its size and time of change when it was last read
    sample: bytes = b""  # of its start and its end then
    error: InputError | None = None
    taken: dict[str, int] = field(default_factory=dict)  # how many values of each metric were looked at


class Follower:
    """The arguments are those of `read_run`. The files need not exist yet."""

    def __init__(self, folder: Path, source: Source, logs: Sequence[Path] = ()) -> None:
        self._folder, self._source, self._logs = folder, source, logs
        self._sides: dict[Path, list[Place]] = {}
        self._watched: dict[Path, _Watched] = {}
        self._given: dict[str, dict[Key, Value]] = {}
        self._homes: dict[str, _Watched] = {}  # the one file that has a metric, while its steps only rise
        self._is_plain = True
        self._is_finished = False

    def new(self, finished: bool = False) -> Measurements:
        """The values that are new or changed. A half-written record is left for the next call.

        A file that cannot be read gives nothing here; `read_run` says why.
        """
        self._is_finished = finished
        self._sides = sides_of(self._folder, self._source, self._logs)
        if not finished:  # a store that its own library reads is too slow to be asked again and again
            for places in self._sides.values():
                places[:] = [place for place in places if place.format != "mlflow"]
        places = [place for side in self._sides.values() for place in side]
        changed = [path for place in places for path in place.files if self._advance(path, place.format)]
        if not changed:
            return Measurements()
        fresh = self._appended([self._watched[path] for path in changed]) if self._is_plain else None
        if fresh is None:
            fresh = {name: self._unseen(name, series) for name, series in self._all().series.items()}
            # The files may be of the usual kind again, as after a rewrite.
            self._homes.clear()
            for watched in self._watched.values():
                watched.taken.clear()
            self._is_plain = self._appended(list(self._watched.values())) is not None
        for name, series in fresh.items():
            self._given.setdefault(name, {}).update(series.values)
        return Measurements({name: series for name, series in fresh.items() if series.values})

    def so_far(self) -> Measurements:
        """All values up to the last call of `new`, as far as every rank that has been seen has got."""
        run = self._all()
        if self._is_finished:
            return run
        return replace(run, series={name: _settled(series) for name, series in run.series.items()})

    def _advance(self, path: Path, format_: str | None) -> bool:
        """Whether the file has changed."""
        watched = self._watched.get(path)
        try:
            status = path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
            if watched and watched.stamp == stamp and not self._is_finished:
                return False
            # Lightning writes its CSV file anew when a column is added.
            if (
                watched is None
                or watched.file.cursors.keys() & WHOLE_FORMATS
                or watched.sample != _sample(path, watched.stamp[0])
            ):
                watched = self._watched[path] = _Watched(File(path, self._source, format_))
            watched.stamp, watched.sample = stamp, _sample(path, stamp[0])
        except OSError:
            return False
        try:
            if not watched.error:
                watched.file.read(is_growing=not self._is_finished)
        except InputError as error:
            watched.error = error
        return True

    def _appended(self, changed: list[_Watched]) -> dict[str, Series] | None:
        """The usual case, in which no earlier value has to be looked at. None for any other."""
        fresh = {}
        for watched in changed:
            into = watched.file.into
            if (watched.error and into.stepped) or not into.has_only_plain_steps:
                return None
            for own, logged in into.stepped.items():
                all_steps, all_values = logged.keys, logged.values
                name, start = into.renamed(own), watched.taken.get(own, 0)
                steps, last = all_steps[start:], list(all_steps[start - 1 : start])
                is_alone = self._homes.setdefault(name, watched) is watched and name not in fresh
                if not is_alone or not is_rising(last + steps):
                    return None
                values: dict[Key, Value] = dict(zip(steps, all_values[start:], strict=True))
                fresh[name] = Series(values, "float32" if own in into.float32 else "full")
                watched.taken[own] = len(all_steps)
        return fresh

    def _unseen(self, name: str, series: Series) -> Series:
        given = self._given.get(name, {})
        values = {
            key: value
            for key, value in series.values.items()
            if key not in given or (given[key] != value and (value == value or given[key] == given[key]))
        }
        return replace(series, values=values)

    def _all(self) -> Measurements:
        with contextlib.suppress(InputError):
            return combine(self._folder, self._sides, self._source, self._opened)
        return Measurements()

    def _opened(self, path: Path, format_: str | None) -> File:
        watched = self._watched.get(path) or _Watched(File(path, self._source, format_))
        if watched.error:
            raise watched.error
        return watched.file


def _settled(series: Series) -> Series:
    """Return the steps that no rank is still to log. Of a lone step, that cannot be told yet."""
    if series.is_labelled:
        return series
    steps = series.steps if len(series.values) > 1 else []
    if isinstance(series.incomplete_from, int):
        steps = [step for step in steps if step < series.incomplete_from]
    return replace(series, values={step: series.values[step] for step in steps})


def _sample(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        start = file.read(min(size, _SAMPLE))
        return start + file.read(size - file.seek(max(0, size - _SAMPLE)))
