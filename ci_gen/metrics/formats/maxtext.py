"""MaxText's training log. Metrics keep their printed names: loss, seconds, TFLOP/s/device and so on."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.formats.log_records import read_fields

_STEP = re.compile(r"completed (?:profiler activation/deactivation )?step: (?P<step>[0-9]{1,15})\b")
_FIELD = re.compile(r", (?P<name>[^:,]{1,60}): (?P<value>[^\s,]+)")


def _recognises(block: str) -> bool:
    return bool(_STEP.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    for position, start, field in read_fields(cursor, collector, "completed ", _STEP, _FIELD):
        collector.add_text(field["name"], int(start["step"]), field["value"], position)


FORMAT = Format(name="maxtext", recognises=_recognises, read=_read)
