"""Any log, through a user's regular expressions. Each named group is a metric, except `step` and `label`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ci_gen.base.errors import Position, shown
from ci_gen.metrics.collector import Collector, add_row
from ci_gen.metrics.lines import blocks


def read(path: Path, into: Collector, patterns: Sequence[str]) -> None:
    file, searches = shown(path), [re.compile(pattern).search for pattern in patterns]
    first_line = 1
    for block in blocks(path):
        lines = block.split("\n")
        for line_number, line in enumerate(lines, first_line):
            for search in searches:
                if match := search(line):
                    add_row(match.groupdict(), into, Position(file, line_number))
        first_line += len(lines) - 1
