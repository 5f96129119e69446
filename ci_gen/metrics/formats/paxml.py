"""PAXML's log. Its lines have no step number, so values are numbered in the order printed."""

from __future__ import annotations

import re
from collections import Counter

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format

_PATTERNS_BY_METRIC = {
    "step-time": re.compile(r"\[PAX STATUS\]: train_step\(\) took (\S+) seconds"),
    "steps/sec": re.compile(r"(?<![\w/])steps/sec: ([^\s,]+)"),
}


def _recognises(block: str) -> bool:
    return "[PAX STATUS]" in block


def _read(cursor: Cursor, collector: Collector) -> None:
    counts: Counter[str] = cursor.state(Counter)
    for position, line in cursor.log_lines("step"):
        for name, pattern in _PATTERNS_BY_METRIC.items():
            for text in pattern.findall(line):
                counts[name] += 1
                collector.add_text(name, counts[name], text, position)


FORMAT = Format(name="paxml", recognises=_recognises, read=_read)
