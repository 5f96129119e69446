"""Follows a run's files while they grow, reading each from where it last stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.registry import is_plugin
from ci_gen.metrics.metric_file import MetricFile
from ci_gen.metrics.places import Place, PlacesByRank, find_places
from ci_gen.metrics.read import combine_places
from ci_gen.metrics.series import (
    Key,
    Measurements,
    Precision,
    Series,
    Value,
    is_rising,
    is_same_value,
    with_notes_of,
)
from ci_gen.metrics.source import Source

_FINGERPRINT_BYTES = 512


@dataclass
class _WatchedFile:
    """A file, and its state when it was last read."""

    file: MetricFile
    size: int = 0
    modified_ns: int = 0
    fingerprint: bytes = b""
    error: InputError | None = None
    counts_seen: dict[str, int] = field(default_factory=dict)  # how many of each metric's values were seen

    def can_continue(self) -> bool:
        """Return whether reading can go on from where it stopped, rather than start again."""
        formats = self.file.formats
        if not all(format_.is_incremental for format_ in formats):
            return False
        if self.error and self.file.given_format is None and any(map(is_plugin, formats)):
            return False  # The plug-in may have mistaken the start of a log in a built-in format for its own.
        # Lightning writes its CSV file anew when a column is added.
        return self.fingerprint == _fingerprint(self.file.path, self.size)

    def read(self, is_growing: bool) -> None:
        """Read what is new. An error is kept, and ends the reading."""
        if self.error:
            return
        collector = self.file.collector
        try:
            self.file.read(is_growing)
        except InputError as error:
            self.error = error
        if self.file.collector is not collector:
            self.counts_seen.clear()  # The file turned out to have another format, and was read again.


class Follower:
    """Reports a running job's new values. It takes the arguments of `read_run`; the files need not exist."""

    def __init__(self, folder: Path, source: Source, logs: Sequence[Path] = ()) -> None:
        self._folder = folder
        self._source = source
        self._logs = logs
        in_files = source.for_unprinted_metrics()
        self._file_follower = Follower(folder, in_files) if in_files else None
        self._places_by_rank: PlacesByRank = {}
        self._watched: dict[Path, _WatchedFile] = {}
        self._reported: dict[str, dict[Key, Value]] = {}
        self._is_finished = False
        # The fast path serves while each metric is in only one file, and its steps only rise.
        self._can_use_fast_path = True
        self._file_of_metric: dict[str, _WatchedFile] = {}

    def new(self, finished: bool = False) -> Measurements:
        """Return the values that are new or changed. A half-written record is left for the next call.

        A file that cannot be read gives nothing here; `read_run` says why.
        """
        new_values = self._new_in_own_source(finished)
        if self._file_follower:
            return Measurements({**new_values.series, **self._file_follower.new(finished).series})
        return new_values

    def _new_in_own_source(self, finished: bool) -> Measurements:
        self._is_finished = finished
        changed_files = self._read_changed_files()
        if not changed_files:
            return Measurements()

        new_series = None
        if self._can_use_fast_path:
            new_series = self._appended_values(changed_files)
        if new_series is None:
            run = self._combine_all()
            new_series = {name: self._unreported(name, series) for name, series in run.series.items()}
            self._retry_fast_path()

        for name, series in new_series.items():
            self._reported.setdefault(name, {}).update(series.values)
        return Measurements({name: series for name, series in new_series.items() if series.values})

    def so_far(self) -> Measurements:
        """Return all values up to the last call of `new`, as far as every known rank has got."""
        run = self._combine_all()
        if not self._is_finished:
            run = replace(run, series={name: _settled_steps(series) for name, series in run.series.items()})
        if self._file_follower:
            in_files = self._file_follower.so_far()
            return with_notes_of({**run.series, **in_files.series}, [run, in_files])
        return run

    def _read_changed_files(self) -> list[_WatchedFile]:
        """Look for the run's files, and read and return those that have changed."""
        try:
            self._places_by_rank = find_places(self._folder, self._source, self._logs)
        except InputError:
            return []  # The format is unknown, or its plug-in is broken.

        changed_files = []
        for places in self._places_by_rank.values():
            if not self._is_finished:
                places[:] = [place for place in places if _can_be_polled(place)]
            for place in places:
                for path in place.files:
                    if self._read_if_changed(path, place.format):
                        changed_files.append(self._watched[path])
        return changed_files

    def _read_if_changed(self, path: Path, format_: Format | None) -> bool:
        """Read a file if it has changed or the run has finished, and return whether it did so."""
        watched = self._watched.get(path)
        try:
            status = path.stat()
            if watched and not self._is_finished:
                is_unchanged = watched.size == status.st_size and watched.modified_ns == status.st_mtime_ns
                if is_unchanged:
                    return False
            if watched is None or not watched.can_continue():
                watched = _WatchedFile(MetricFile(path, self._source, format_))
                self._watched[path] = watched
            watched.fingerprint = _fingerprint(path, status.st_size)
            watched.size = status.st_size
            watched.modified_ns = status.st_mtime_ns
        except OSError:
            return False
        watched.read(is_growing=not self._is_finished)
        return True

    def _appended_values(self, files: list[_WatchedFile]) -> dict[str, Series] | None:
        """Return the values appended to these files, without looking at earlier ones.

        This is the fast path. It returns None if values may have to be merged or replaced.
        """
        appended = {}
        for watched in files:
            collector = watched.file.collector
            if (watched.error and collector.stepped) or not collector.has_only_plain_steps:
                return None
            for name_in_file, logged in collector.stepped.items():
                name = collector.renamed(name_in_file)
                first_file = self._file_of_metric.setdefault(name, watched)
                if first_file is not watched or name in appended:
                    return None

                start = watched.counts_seen.get(name_in_file, 0)
                last_seen = max(start - 1, 0)
                if not is_rising(logged.keys[last_seen:]):
                    return None

                values: dict[Key, Value] = dict(zip(logged.keys[start:], logged.values[start:], strict=True))
                precision: Precision = "float32" if collector.is_float32(name_in_file) else "full"
                appended[name] = Series(values, precision)
                watched.counts_seen[name_in_file] = len(logged.keys)
        return appended

    def _retry_fast_path(self) -> None:
        """Check all values from the start, since the fast path may serve again, as after a rewrite."""
        self._file_of_metric.clear()
        for watched in self._watched.values():
            watched.counts_seen.clear()
        self._can_use_fast_path = self._appended_values(list(self._watched.values())) is not None

    def _unreported(self, name: str, series: Series) -> Series:
        """Return the part of a series that `new` has not returned with these values."""
        reported = self._reported.get(name, {})
        values = {}
        for key, value in series.values.items():
            if key not in reported or not is_same_value(reported[key], value):
                values[key] = value
        return replace(series, values=values)

    def _combine_all(self) -> Measurements:
        """Return the run from everything read so far, or an empty one if that is an error."""
        try:
            return combine_places(self._folder, self._places_by_rank, self._source, self._file_as_read)
        except InputError:
            return Measurements()

    def _file_as_read(self, path: Path, format_: Format | None) -> MetricFile:
        """Return a file as far as it has been read, or raise the error that ended its reading."""
        watched = self._watched.get(path)
        if watched is None:
            return MetricFile(path, self._source, format_)
        if watched.error:
            raise watched.error
        return watched.file


def _can_be_polled(place: Place) -> bool:
    return place.format is None or place.format.can_be_polled


def _settled_steps(series: Series) -> Series:
    """Return the series without the steps that a rank may still log. For a single step, that is unknown."""
    if series.is_labelled:
        return series
    steps = series.steps
    if len(steps) == 1:
        steps = []
    if isinstance(series.incomplete_from, int):
        steps = [step for step in steps if step < series.incomplete_from]
    return replace(series, values={step: series.values[step] for step in steps})


def _fingerprint(path: Path, size: int) -> bytes:
    """Return the start and the end of a file's first `size` bytes, which change if it is written anew."""
    length = min(size, _FINGERPRINT_BYTES)
    with path.open("rb") as file:
        start = file.read(length)
        file.seek(size - length)
        return start + file.read(length)
