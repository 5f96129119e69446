"""Reads a run's metrics, from a file or from the places in its folder."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.metrics import repeated
from ci_gen.metrics.collector import Collector, Source
from ci_gen.metrics.file import File, with_source
from ci_gen.metrics.formats.registry import EVENTS, PATTERN, formats_of, unknown_format
from ci_gen.metrics.hints import hints_for, path_line
from ci_gen.metrics.lines import Cursor, head_of
from ci_gen.metrics.places import Order, Place, places_below, reads_logs, sides_of
from ci_gen.metrics.series import Measurements, Series, gathered, is_finite

_EVERYTHING = Source()

Opener = Callable[[Path, str | None], File]  # from a path and its format to the file, read


def read_measurements(path: Path, source: Source = _EVERYTHING, platform: str | None = None) -> Measurements:
    """A file or a run's folder, recognised by content. `platform` picks the part of a baselines file."""
    source = replace(source, platform=platform)
    if path.is_dir():
        run = read_run(path, source)
        # The folder may be the one that the source's path leads to.
        if not run and (source.path or source.format or source.patterns):
            return read_run(path, replace(source, path=None, format=EVENTS, patterns=())) or run
        return run
    if path.exists() and not path.is_file():
        raise bad_input("not a regular file", "Save the output to a file first.", Position.of(path))
    given = PATTERN if source.patterns else source.format
    # A candidate or an event file is what it is, whatever the test reads.
    if given and formats_of(Cursor(path)) in (["json"], [EVENTS]):
        given = None
    file = File(path, source, given).read()
    if not file.cursors and head_of(path).strip(b"\xef\xbb\xbf \t\r\n"):
        raise unknown_format(path)
    return file.measurements()


def read_run(folder: Path, source: Source, logs: Sequence[Path] = (), *, hints: bool = True) -> Measurements:
    """What a run left in its output folder. `logs` holds each task's log, in rank order."""
    sides = sides_of(folder, source, logs)
    run = combine(folder, sides, source, _at_once(source))
    if not hints or (run and run.series.keys() >= {*source.metrics}):
        return run
    read = {path for places in sides.values() for place in places for path in place.files}
    return replace(run, hints=(*run.hints, *hints_for(folder, source, logs, run, read)))


def read_each_place(folder: Path, source: Source) -> dict[Path, Measurements]:
    """Those that can be read, for a folder that holds more than one run."""
    found = {}
    for place in places_below(folder):
        with contextlib.suppress(InputError):
            found[place.path] = _read_place(place, source, _at_once(source))
    return {path: run for path, run in found.items() if run}


def _at_once(source: Source) -> Opener:
    return lambda path, format_: File(path, source, format_).read()


def combine(folder: Path, sides: Mapping[Path, list[Place]], source: Source, opened: Opener) -> Measurements:
    parts = {shown(path): _choose(folder, places, source, opened) for path, places in sides.items()}
    return (
        repeated.by_rank(list(parts.values()))
        if reads_logs(source)
        else repeated.averaged(parts, source.unsigned)
    )


def _read_place(place: Place, source: Source, opened: Opener) -> Measurements:
    files = [opened(path, place.format) for path in place.files]
    if place.format != EVENTS:
        return files[0].measurements()
    into = Collector(source, shown(place.path))
    for part in sorted((file.into for file in files), key=_when):
        into.extend(part)
    # Files that were all being written at one time are ranks, however far each of them got.
    if len(writers := [file.into for file in files if file.into.stepped]) > 1:
        into.may_restart = max(one.began for one in writers) >= min(one.ended for one in writers)
    return with_source(into.finish(), f"{into.where} ({EVENTS})")


def sentence(error: InputError) -> str:
    """With its remedy, on one line."""
    return " ".join(str(error).replace("\n", ".\n", 1).split())


def _when(part: Collector) -> tuple[float, list[tuple[int, int]]]:
    return part.began, sorted((steps[0], steps[-1]) for steps, _ in part.stepped.values())


def _choose(folder: Path, places: list[Place], source: Source, opened: Opener) -> Measurements:
    """Takes each metric from the first place that has it."""
    parts: dict[Place, Measurements] = {}
    homes: dict[str, Place] = {}
    warnings: list[str] = []
    unread: list[str] = []
    skipped: list[str] = []
    for place in places:
        # A later place is still read, to see whether it says something else.
        earlier = {name for name, home in homes.items() if home.order < place.order}
        if source.metrics:
            is_needed = not earlier >= {*source.metrics}
        else:
            is_needed = not earlier or place.order not in (Order.BELOW_TENSORBOARD, Order.ANYWHERE)
        try:
            part = _read_place(place, source, opened)
        except InputError as error:
            if is_needed and place.order < Order.OWN_JSON:
                raise
            (unread if is_needed else skipped).append(sentence(error))
            continue
        parts[place] = part
        for name, series in part.series.items():
            home = homes.setdefault(name, place) if is_needed else homes.get(name, place)
            if home is place:
                continue
            first = parts[home].series[name]
            if home.order == place.order:
                homes[name] = _fuller(name, {home: first, place: series}, folder)
            elif all(map(is_finite, first.values.values())) > all(map(is_finite, series.values.values())):
                homes[name] = place  # a NaN counts, wherever it was logged
            elif keys := repeated.disagreement(series, first):
                warnings.append(
                    f"'{name}' is taken from {shown(home.path)}; {shown(place.path)} has other values "
                    f"{repeated.at(keys)}, which were left out"
                )
    run = gathered({name: parts[home].series[name] for name, home in homes.items()}, parts.values(), warnings)
    is_whole = bool(run) and run.series.keys() >= {*source.metrics}
    return replace(
        run,
        warnings=(*run.warnings, *unread) if is_whole else run.warnings,
        sources={name: parts[home].sources[name] for name, home in homes.items()},
        hints=() if is_whole else tuple(unread),
        others=(*run.others, *(name for part in parts.values() for name in part.series if name not in homes)),
        skipped=(*run.skipped, *skipped),
    )


def _fuller(name: str, both: Mapping[Place, Series], folder: Path) -> Place:
    """Of two records of one run, as two loggers write them. Anything else is two runs."""
    # At equal length, one that keeps all digits.
    (short, few), (long, many) = sorted(
        both.items(), key=lambda item: (len(item[1].values), item[1].precision == "full", item[0].format)
    )
    is_twin = short.format == long.format and (
        short.order < Order.ANYWHERE or len(few.values) == len(many.values)
    )
    if is_twin or not few.values.keys() <= many.values.keys() or repeated.disagreement(few, many):
        one, other = sorted(place.path for place in both)
        raise bad_input(
            f"'{name}' is in both {shown(one)} and {shown(other)}",
            f"Name one of them; in a test, as in {path_line(one, folder)}",
        )
    return long
