"""Lines of `step value`, as torchtitan keeps its expected losses. A header may name the metric."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import key_name
from ci_gen.metrics.lines import Cursor, to_number
from ci_gen.metrics.rows import add_row

UNNAMED = "value"
_LINE = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+(\S+)\s*")


@dataclass
class _Column:
    name: str = ""


def recognises(head: str) -> bool:
    lines = [line for line in head.split("\n", 50)[:50] if _is_data(line)][:2]
    lines = lines[1:] if lines and _named_in(lines[0]) else lines
    return bool(lines) and all(map(_cells, lines))


def read(cursor: Cursor, into: Collector) -> None:
    column = cursor.kept(_Column)
    for position, line in cursor.data_lines():
        if not _is_data(line):
            continue
        if name := _named_in(line):
            column.name = name
        elif cells := _cells(line):
            column.name = column.name or _asked_for(into, Position(cursor.file))
            add_row({"step": cells[1], column.name: cells[2]}, into, position)
        else:
            raise bad_input("expected a step and a value", "Write lines like '1 10.8'.", position)


def _asked_for(into: Collector, position: Position) -> str:
    wanted = into.source.metrics
    if len(wanted) > 1 and not into.wants(UNNAMED):
        raise bad_input(
            f"lines of 'step value' hold one metric, but {len(wanted)} are asked for",
            "Name the one with --metric, or in a first line such as 'step loss'.",
            position,
        )
    return wanted[0] if len(wanted) == 1 and into.renamed(wanted[0]) == wanted[0] else UNNAMED


def _named_in(line: str) -> str | None:
    words = line.strip().split(maxsplit=1)
    return words[1] if len(words) == 2 and key_name(words[:1]) and to_number(words[1]) is None else None


def _cells(line: str) -> re.Match[str] | None:
    match = _LINE.fullmatch(line)
    return match if match and to_number(match[2]) is not None else None


def _is_data(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")
