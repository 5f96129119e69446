"""PAXML's log. Its lines have no step number, so values are numbered in the order printed."""

from __future__ import annotations

import re
from collections import Counter

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor

_PATTERNS = {
    "step-time": re.compile(r"\[PAX STATUS\]: train_step\(\) took (\S+) seconds"),
    "steps/sec": re.compile(r"(?<![\w/])steps/sec: ([^\s,]+)"),
}


def recognises(block: str) -> bool:
    return "[PAX STATUS]" in block


def read(cursor: Cursor, into: Collector) -> None:
    counts: Counter[str] = cursor.kept(Counter)
    for position, line in cursor.log_lines("step"):
        for name, pattern in _PATTERNS.items():
            for text in pattern.findall(line):
                counts[name] += 1
                into.add_text(name, counts[name], text, position)
