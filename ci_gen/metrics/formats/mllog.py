"""MLPerf's `:::MLLOG` lines. Each event whose value is a number, or a map of numbers, gives metrics."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.log_records import split_records
from ci_gen.metrics.json_numbers import MAX_STEP
from ci_gen.metrics.series import Key

_MARKER = ":::MLLOG"
_EVENT_START = re.compile(_MARKER + r" +(?=\{)")
# The fields that say how far training has got, in order of preference.
_PROGRESS_FIELDS = ("step_num", "step", "samples_count", "epoch_num", "epoch_count")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Event:
    name: str
    seconds: float
    numbers: dict[str, float]
    metadata: dict[str, Any]


@dataclass
class _RunClock:
    start_seconds: float | None = None


def _recognises(block: str) -> bool:
    return bool(_EVENT_START.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    clock = cursor.state(_RunClock)
    for position, line in cursor.log_lines(_MARKER):
        for _, text in split_records(line, _EVENT_START):
            try:
                event = _parse_event(text)
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                collector.warn("this event is cut off or damaged, and was left out", position)
                continue

            key = _progress_key({**event.numbers, **event.metadata})
            for name, value in event.numbers.items():
                if name not in _PROGRESS_FIELDS:
                    collector.add(name, key, value)

            if event.name == "run_start":
                clock.start_seconds = event.seconds
            elif event.name == "run_stop":
                _add_run_time(event, clock, collector, position)


def _parse_event(text: str) -> _Event:
    """Parse the JSON object at the start of a text."""
    raw, _ = _DECODER.raw_decode(text)
    name = str(raw["key"])
    values = raw["value"]
    if not isinstance(values, dict):
        values = {name: values}
    return _Event(
        name=name,
        seconds=float(raw["time_ms"]) / 1000,
        numbers={metric: float(value) for metric, value in values.items() if type(value) in (int, float)},
        metadata=dict(raw.get("metadata") or {}),
    )


def _add_run_time(stop: _Event, clock: _RunClock, collector: Collector, position: Position) -> None:
    """Add the seconds since `run_start` as `run_time`, and warn if the run did not succeed."""
    status = stop.metadata.get("status", "success")
    if status != "success":
        message = f"the run stopped with the status '{status}'"
        if collector.requires("run_time"):
            # A run that gave up early would pass as a faster one.
            collector.warn(f"{message}, so its 'run_time' was left out", position)
            return
        collector.warn(message, position)
    if clock.start_seconds is not None:
        collector.add("run_time", None, round(stop.seconds - clock.start_seconds, 3))


def _progress_key(fields: dict[str, Any]) -> Key | None:
    """Return an event's step. Some benchmarks count epochs in fractions, which become labels."""
    for name in _PROGRESS_FIELDS:
        count = fields.get(name)
        if type(count) is float and name.startswith("epoch") and count < 1000:
            return f"epoch {count:g}"
        if isinstance(count, (int, float)) and abs(count) < MAX_STEP:
            return int(count)
    return None


FORMAT = Format(name="mllog", recognises=_recognises, read=_read)
