"""Lines of `step value`, as torchtitan keeps its expected losses. A header may name the metric."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import find_key_field, to_number
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.rows import add_row

# The name of the metric if neither the file nor the caller gives one.
UNNAMED = "value"

_STEP_AND_VALUE = re.compile(r"[ \t]*(?P<step>[0-9]{1,18})[ \t]+(?P<value>\S+)\s*")
_LINES_SEARCHED = 50


@dataclass
class _Column:
    metric: str = ""


def _recognises(head: str) -> bool:
    """Return whether the first two lines with content are values, or a header and a value."""
    first_lines = head.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    lines = [line for line in first_lines if _has_content(line)][:2]
    if lines and _metric_in_header(lines[0]):
        lines = lines[1:]
    return bool(lines) and all(map(_match_step_and_value, lines))


def _read(cursor: Cursor, collector: Collector) -> None:
    column = cursor.state(_Column)
    for position, line in cursor.data_lines():
        if not _has_content(line):
            continue
        metric = _metric_in_header(line)
        if metric:
            column.metric = metric
            continue
        match = _match_step_and_value(line)
        if match is None:
            raise bad_input("expected a step and a value", "Write lines like '1 10.8'.", position)
        if not column.metric:
            column.metric = _default_metric(collector, Position(cursor.file))
        add_row({"step": match["step"], column.metric: match["value"]}, collector, position)


def _default_metric(collector: Collector, position: Position) -> str:
    """Return the metric of a file without a header: the one that is asked for, or else UNNAMED."""
    wanted = collector.source.metrics
    if len(wanted) > 1 and not collector.wants(UNNAMED):
        raise bad_input(
            f"lines of 'step value' hold one metric, but {len(wanted)} are asked for",
            "Name the one with --metric, or in a first line such as 'step loss'.",
            position,
        )
    if len(wanted) == 1 and collector.renamed(wanted[0]) == wanted[0]:
        return wanted[0]
    return UNNAMED


def _metric_in_header(line: str) -> str | None:
    """Return the metric that a line such as `step loss` names, or None if the line is no header."""
    words = line.strip().split(maxsplit=1)
    if len(words) != 2:
        return None
    key, metric = words
    if find_key_field([key]) and to_number(metric) is None:
        return metric
    return None


def _match_step_and_value(line: str) -> re.Match[str] | None:
    match = _STEP_AND_VALUE.fullmatch(line)
    if match is None or to_number(match["value"]) is None:
        return None
    return match


def _has_content(line: str) -> bool:
    """Return whether a line is neither blank nor a comment."""
    text = line.strip()
    return bool(text) and not text.startswith("#")


FORMAT = Format(
    name="columns", recognises=_recognises, read=_read, is_log=False, priority=10, may_begin_log=True
)
