"""Lines of `step value`, as torchtitan keeps its expected losses. They hold one unnamed metric."""

from __future__ import annotations

import re

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor, to_number
from ci_gen.metrics.rows import add_row

UNNAMED = "value"
_LINE = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+(\S+)\s*")


def recognises(head: str) -> bool:
    lines = [line for line in head.split("\n", 50)[:50] if _is_data(line)][:2]
    matches = map(_LINE.fullmatch, lines)
    return bool(lines) and all(match and to_number(match[2]) is not None for match in matches)


def read(cursor: Cursor, into: Collector) -> None:
    wanted = into.source.metrics
    if len(wanted) > 1 and not into.wants(UNNAMED):
        raise bad_input(
            f"lines of 'step value' hold one metric, but {len(wanted)} are asked for",
            f"Name the one with --metric, or in METRIC_SOURCE with 'rename: {{{UNNAMED}: NAME}}'.",
            Position(cursor.file),
        )
    name = wanted[0] if len(wanted) == 1 and into.renamed(wanted[0]) == wanted[0] else UNNAMED
    for position, line in cursor.data_lines():
        if _is_data(line):
            match = _LINE.fullmatch(line)
            if not match or to_number(match[2]) is None:
                raise bad_input("expected a step and a value", "Write lines like '1 10.8'.", position)
            add_row({"step": match[1], name: match[2]}, into, position)


def _is_data(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")
