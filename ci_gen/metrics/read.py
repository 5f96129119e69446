"""Reads a run's metrics, from a file or from the places in its folder."""

from __future__ import annotations

import contextlib
import glob
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.files import read_text
from ci_gen.metrics import ranks
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.file import File, with_source
from ci_gen.metrics.formats.registry import EVENTS, PATTERN, formats_of, unknown_format
from ci_gen.metrics.hints import hints_for, path_line
from ci_gen.metrics.json_forms import Form, form_of, parse_object
from ci_gen.metrics.lines import Cursor, head_of
from ci_gen.metrics.logged import NO_CONTEXT, Ambiguous, RowContext, phase_in
from ci_gen.metrics.places import Place, SourcePriority, places_below, reads_logs, sides_of
from ci_gen.metrics.series import Measurements, Series, gathered, is_finite
from ci_gen.metrics.source import Source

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
    found = formats_of(Cursor(path)) if given else []
    if found == [EVENTS] or (found == ["json"] and (given != PATTERN or _is_golden(path))):
        given = None
    file = File(path, source, given).read()
    if not file.cursors and head_of(path).strip(b"\xef\xbb\xbf \t\r\n"):
        raise unknown_format(path)
    return file.measurements()


def refuse_ambiguous(run: Measurements) -> None:
    """Raise for a metric that was left out as ambiguous, before all of a run's metrics are taken."""
    if run.ambiguous:
        raise InputError(next(iter(run.ambiguous.values())))


def _is_golden(path: Path) -> bool:
    try:
        return form_of(parse_object(read_text(path), Position.of(path))) is Form.SERIES
    except InputError:
        return False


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
    """Return one run from its files, each of which `opened` reads."""
    parts = {path: _choose(folder, places, source, opened) for path, places in sides.items()}
    if reads_logs(source):
        by_task = {f"task {rank}": part for rank, part in enumerate(parts.values())}
        run = ranks.side_by_side(by_task, source, are_logs=True)
        return _with_ranks_counted(run) if len(parts) > 1 else run
    by_name = {}
    for path, part in parts.items():
        phase = phase_in(os.path.relpath(path, folder))
        by_name[shown(path)] = replace(part, subject={**part.subject, "their names": phase})
    run = ranks.side_by_side(by_name, source, are_logs=False)
    return _with_ranks_counted(run) if glob.has_magic(source.path or "") else run


def _with_ranks_counted(run: Measurements) -> Measurements:
    """Note a lone writer too, where there could be more. A later run then knows how many to wait for."""
    return replace(run, series={name: replace(one, ranks=one.ranks or 1) for name, one in run.series.items()})


def _read_place(place: Place, source: Source, opened: Opener) -> Measurements:
    files = [opened(path, place.format) for path in place.files]
    if place.format != EVENTS:
        return files[0].measurements()
    into = Collector(files[0].source, shown(place.path))
    parts = sorted((file.into for file in files), key=_when)
    writers = [part for part in parts if part.has_values]
    contexts = dict(zip(writers, _launches_and_ranks(writers), strict=True)) if len(writers) > 1 else {}
    for part in parts:
        into.extend(part, contexts.get(part, NO_CONTEXT))
    return with_source(into.finish(), f"{into.where} ({EVENTS})")


def _launches_and_ranks(writers: Sequence[Collector]) -> Iterator[RowContext]:
    """Event files that were written at the same time are the ranks of one launch, however far each got."""
    launch, rank, ended = 0, 0, -math.inf
    for writer in writers:
        if writer.began < ended:
            rank += 1
        else:
            launch, rank = launch + 1, 0
        ended = max(ended, writer.ended)
        yield RowContext(rank=(str(rank),), launch=(str(launch),))


def _with_folder_names(parts: dict[Place, Measurements]) -> dict[Place, Measurements]:
    """Put the folder's name before each tag that both training and validation have, as in `train/loss`."""
    phases: dict[str, set[str]] = {}
    for place, part in parts.items():
        for name in part.series if place.format == EVENTS else ():
            phases.setdefault(name, set()).add(phase_in(_folder_name(place)))
    shared = {name for name, found in phases.items() if len(found) > 1}
    renamed = dict(parts)
    for place, part in parts.items():
        if place.format == EVENTS and shared:
            names = {
                name: f"{_folder_name(place)}/{name}" if name in shared else name for name in part.series
            }
            series = {names[name]: one for name, one in part.series.items()}
            sources = {names[name]: own for name, own in part.sources.items()}
            renamed[place] = replace(part, series=series, sources=sources)
    return renamed


def _folder_name(place: Place) -> str:
    return place.files[0].parent.name


def sentence(error: InputError) -> str:
    """With its remedy, on one line."""
    return " ".join(str(error).replace("\n", ".\n", 1).split())


def _when(part: Collector) -> tuple[float, list[tuple[int, int]]]:
    return part.began, sorted((one.keys[0], one.keys[-1]) for one in part.stepped.values())


def _choose(folder: Path, places: list[Place], source: Source, opened: Opener) -> Measurements:
    """Takes each metric from the first place that has it."""
    parts: dict[Place, Measurements] = {}
    homes: dict[str, Place] = {}
    warnings: list[str] = []
    unread: list[str] = []
    skipped: list[str] = []
    errors: dict[Place, InputError] = {}
    for place in places:
        try:
            parts[place] = _read_place(place, source, opened)
        except InputError as error:
            errors[place] = error
    if not source.metrics:
        parts = _with_folder_names(parts)
    for place in places:
        # A later place is still read, to see whether it says something else.
        earlier = {name for name, home in homes.items() if home.order < place.order}
        if source.metrics:
            is_needed = not earlier >= {*source.metrics}
        else:
            is_needed = not earlier or place.order not in (
                SourcePriority.BELOW_TENSORBOARD,
                SourcePriority.ANYWHERE,
            )
        if place in errors:
            if is_needed and (place.order < SourcePriority.OWN_JSON or isinstance(errors[place], Ambiguous)):
                raise errors[place]
            (unread if is_needed else skipped).append(sentence(errors[place]))
            continue
        for name, series in parts[place].series.items():
            home = homes.setdefault(name, place) if is_needed else homes.get(name, place)
            if home is place:
                continue
            first = parts[home].series[name]
            if home.order == place.order:
                homes[name] = _fuller(name, {home: first, place: series}, folder)
            elif all(map(is_finite, first.values.values())) > all(map(is_finite, series.values.values())):
                homes[name] = place  # a NaN counts, wherever it was logged
            elif keys := ranks.disagreement(series, first):
                warnings.append(
                    f"'{name}' is taken from {shown(home.path)}; {shown(place.path)} has other values "
                    f"{ranks.at(keys)}, which were left out"
                )
    run = gathered({name: parts[home].series[name] for name, home in homes.items()}, parts.values(), warnings)
    is_whole = bool(run) and run.series.keys() >= {*source.metrics}
    return replace(
        run,
        warnings=(*run.warnings, *unread) if is_whole else run.warnings,
        sources={name: parts[home].sources[name] for name, home in homes.items()},
        hints=run.hints if is_whole else (*run.hints, *unread),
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
        short.order < SourcePriority.ANYWHERE or len(few.values) == len(many.values)
    )
    if is_twin or not few.values.keys() <= many.values.keys() or ranks.disagreement(few, many):
        one, other = sorted(place.path for place in both)
        first, second = sorted(map(_folder_name, both))
        if short.format == long.format == EVENTS and phase_in(first) != phase_in(second):
            raise bad_input(
                f"'{name}' is in both {shown(one)} and {shown(other)}",
                f"Name each by its folder: '{first}/{name}' and '{second}/{name}'.",
            )
        raise bad_input(
            f"'{name}' is in both {shown(one)} and {shown(other)}",
            f"Name one of them; in a test, as in {path_line(one, folder)}",
        )
    return long
