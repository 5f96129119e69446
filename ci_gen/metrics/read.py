"""Finds a run's metrics and reads them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.files import read_text
from ci_gen.metrics.collector import Collector, Source
from ci_gen.metrics.formats import json, pattern
from ci_gen.metrics.formats.registry import EVENTS, LOG_FORMATS, formats_of, read_as
from ci_gen.metrics.formats.tensorboard import is_event_file
from ci_gen.metrics.json_forms import Form, document_of, form_of, parse_object
from ci_gen.metrics.lines import head_of
from ci_gen.metrics.series import Measurements, join, merge

_EVERYTHING = Source()


def read_measurements(path: Path, source: Source = _EVERYTHING, platform: str | None = None) -> Measurements:
    """A file or a run's folder, recognised by content. `platform` picks the part of a baselines file."""
    if path.is_dir():
        return read_run(path, source) or _read_events_below(path, source)
    if path.exists() and not path.is_file():
        raise bad_input("not a regular file", "Save the output to a file first.", Position.of(path))
    formats = formats_of(path)
    if formats == ["json"]:
        into = Collector(source)
        json.read(path, into, platform)
        return into.finish()
    if not (formats or source.format or source.patterns) and head_of(path).strip(b"\xef\xbb\xbf \t\r\n"):
        raise bad_input(
            "found no metrics in a known format",
            f"Known: TensorBoard events, JSON Lines, golden JSON, CSV with a 'step' column, and the logs of "
            f"{', '.join(LOG_FORMATS)} and aicb.\nFor another log, give METRIC_SOURCE a pattern.",
            Position.of(path),
        )
    return _read_file(
        path, source, formats if formats == [EVENTS] or not (source.format or source.patterns) else None
    )


def read_run(folder: Path, source: Source, logs: Sequence[Path] = ()) -> Measurements:
    """What a run left in its output folder. `logs` holds each task's log, in rank order."""
    if source.path:
        matches = [folder / source.path] if os.path.exists(folder / source.path) else folder.glob(source.path)
        return _read_matches(_in_order(matches), source)
    if source.patterns or source.format in LOG_FORMATS:
        return merge([_read_file(log, source) for log in logs if log.is_file()])
    if source.format in ("csv", "aicb"):
        return _read_matches(_in_order(folder.rglob("*.csv")), source)
    found = Measurements()
    for name, read_place in _USUAL_PLACES:
        if source.format in (None, name) and not (
            source.metrics and found.series.keys() >= {*source.metrics}
        ):
            found = merge([found, _without(read_place(folder, source), found)])
    return found


def _without(part: Measurements, earlier: Measurements) -> Measurements:
    kept = {name: series for name, series in part.series.items() if name not in earlier.series}
    return Measurements(kept, part.warnings, part.others)


def _read_file(path: Path, source: Source, formats: Sequence[str] | None = None) -> Measurements:
    into = Collector(source)
    if formats is None and source.patterns:
        pattern.read(path, into, source.patterns)
    else:
        for name in formats or ([source.format] if source.format else formats_of(path)):
            read_as(name, path, into)
    return into.finish()


def _read_matches(paths: Sequence[Path], source: Source) -> Measurements:
    """Event files follow each other in time; other files stand side by side, one for each rank."""
    parts = [_read_events(paths, source)]
    for path in paths:
        if path.is_dir():
            parts.append(_read_events_below(path, source))
        elif path.is_file() and not is_event_file(path):
            parts.append(_read_file(path, source))
    return merge(parts)


def _read_events(paths: Iterable[Path], source: Source) -> Measurements:
    return join([_read_file(path, source, [EVENTS]) for path in _in_order(filter(is_event_file, paths))])


def _read_events_below(folder: Path, source: Source) -> Measurements:
    """The folder's own event files or, if they hold nothing, those of its subfolders."""
    if own := _read_events(folder.glob("*"), source):
        return own
    subfolders = sorted({path.parent for path in folder.glob("*/**/*tfevents*")})
    return merge([own, _disjoint({sub: _read_events(sub.glob("*"), source) for sub in subfolders})])


def _read_json_outputs(folder: Path, source: Source) -> Measurements:
    """Inference and perf results. Other JSON files may lie there too, such as a trainer's settings."""
    parts = {}
    for path in sorted(folder.glob("*.json")):
        into, position = Collector(source), Position.of(path)
        try:
            data = parse_object(read_text(path), position)
        except InputError as error:
            into.warnings.append(f"{error.problems[0].position}: {error.problems[0].message}")
            data = {}
        # A step map here is an extract or a copy of a golden, and must not pass for a run's own output.
        if form_of(data) in (Form.REQUESTS, Form.RECORDS):
            json.collect(document_of(data, position), into)
        parts[path] = into.finish()
    return _disjoint(parts)


def _disjoint(parts: Mapping[Path, Measurements]) -> Measurements:
    """Joins places that hold different metrics. One metric in two places means two runs."""
    home: dict[str, Path] = {}
    for path, part in parts.items():
        for name in part.series:
            if home.setdefault(name, path) != path:
                raise bad_input(
                    f"'{name}' is in both {shown(home[name])} and {shown(path)}",
                    "Name one of them; in a test, as the path of METRIC_SOURCE.",
                )
    return merge(list(parts.values()))


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with numbers by value: rank 10 comes after rank 2."""
    return sorted(paths, key=lambda path: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path)))


def _read_metrics_jsonl(folder: Path, source: Source) -> Measurements:
    path = folder / "metrics.jsonl"
    return _read_file(path, source, ["jsonl"]) if path.is_file() else Measurements()


# A metric comes from the first place that has it.
_USUAL_PLACES: tuple[tuple[str, Callable[[Path, Source], Measurements]], ...] = (
    (EVENTS, lambda folder, source: _read_events_below(folder / "tensorboard", source)),
    (EVENTS, lambda folder, source: _read_events(folder.glob("*"), source)),
    ("jsonl", _read_metrics_jsonl),
    ("json", _read_json_outputs),
)
