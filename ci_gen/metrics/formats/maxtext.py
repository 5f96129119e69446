"""MaxText's training log. Metrics keep their printed names: loss, seconds, TFLOP/s/device and so on."""

from __future__ import annotations

import re

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.rows import printed_fields

_STEP = re.compile(r"completed (profiler activation/deactivation )?step: ([0-9]{1,15})\b")
_FIELD = re.compile(r", ([^:,]{1,60}): ([^\s,]+)")


def recognises(block: str) -> bool:
    return bool(_STEP.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    for position, start, field in printed_fields(cursor, into, "completed ", _STEP, _FIELD):
        into.add_text(field[1], int(start[2]), field[2], position)
