"""MLPerf's `:::MLLOG` lines. Each event whose value is a number, or a map of numbers, gives metrics."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor, records_in
from ci_gen.metrics.series import Key

_MARKER = ":::MLLOG"
_START = re.compile(_MARKER + r" +(?=\{)")
_PROGRESS = ("step_num", "step", "samples_count", "epoch_num", "epoch_count")
_DECODER = json.JSONDecoder()


@dataclass
class _Clock:
    started: float | None = None


def recognises(block: str) -> bool:
    return bool(_START.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    clock = cursor.kept(_Clock)
    for position, line in cursor.log_lines(_MARKER):
        for _, text in records_in(line, _START):
            try:
                event = _DECODER.raw_decode(text)[0]
                name, value, now = str(event["key"]), event["value"], float(event["time_ms"]) / 1000
                metadata = dict(event.get("metadata") or {})
                values = {name: value} if not isinstance(value, dict) else value
                numbers = {own: float(one) for own, one in values.items() if type(one) in (int, float)}
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                into.warn("this event is cut off or damaged, and was left out", position)
                continue
            key = _progress({**numbers, **metadata})
            for own in numbers:
                if own not in _PROGRESS:
                    into.add(own, key, numbers[own])
            if name == "run_start":
                clock.started = now
            elif name == "run_stop":
                status = metadata.get("status", "success")
                # A run that gave up early would pass as a faster one.
                is_void = status != "success" and into.requires("run_time")
                if clock.started is not None and not is_void:
                    into.add("run_time", None, round(now - clock.started, 3))
                if status != "success":
                    void = ", so its 'run_time' was left out" if is_void else ""
                    into.warn(f"the run stopped with the status '{status}'{void}", position)


def _progress(metadata: dict[str, Any]) -> Key | None:
    """Some benchmarks count epochs in fractions, which become labels."""
    for name in _PROGRESS:
        count = metadata.get(name)
        if type(count) is float and name.startswith("epoch") and count < 1000:
            return f"epoch {count:g}"
        if isinstance(count, (int, float)) and abs(count) < 2**63:
            return int(count)
    return None
