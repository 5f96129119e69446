"""PAXML's log. Its lines have no step number, so values are numbered in the order printed."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import log_lines, to_number

_PATTERNS = {
    "step-time": re.compile(r"\[PAX STATUS\]: train_step\(\) took (\S+) seconds"),
    "steps/sec": re.compile(r"steps/sec: ([^\s,]+)"),
}


def recognises(block: str) -> bool:
    return "[PAX STATUS]" in block


def read(path: Path, into: Collector) -> None:
    counters = {name: itertools.count(1) for name in _PATTERNS}
    for line in log_lines(path, "step"):
        for name, pattern in _PATTERNS.items():
            if (match := pattern.search(line)) and (value := to_number(match[1])) is not None:
                into.add(name, next(counters[name]), value)
