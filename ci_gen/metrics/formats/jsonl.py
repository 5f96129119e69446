"""JSON Lines: one object a line, such as {"step": 1, "lm loss": 10.8}. MaxText's metrics_file is one."""

from __future__ import annotations

import io
import json
import re
from operator import itemgetter
from typing import Any

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.json_numbers import MAX_STEP
from ci_gen.metrics.logged import RowContext, context_of, role_of
from ci_gen.metrics.rows import add_row

_KEY_FIELD = re.compile(r'"((global)?_?step|iter(ation)?|label)"\s*:\s*[^\s\[]')
_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)
_TWO_OBJECTS = re.compile(r'\s*\{[ \t]*["}][^\n]*\n\s*\{')


def _recognises(head: str) -> bool:
    """Return whether a text starts with two objects, or with one flat object that has a step or label."""
    # The head of one long line has megabytes, on which the patterns are far slower than these searches.
    if "#" in head or "/" in head:
        head = _COMMENT.sub("", head)
    if "\n" in head and _TWO_OBJECTS.match(head):
        return True
    first_line = head.lstrip().partition("\n")[0].rstrip()
    is_object = first_line.startswith("{") and first_line.endswith("}")
    is_flat = first_line.count("{") == 1 and first_line.count("}") == 1
    return is_object and is_flat and bool(_KEY_FIELD.search(first_line))


def _read(cursor: Cursor, collector: Collector) -> None:
    has_row_settings = bool(collector.source.step or collector.source.fields)
    for first_number, block in cursor.blocks(split_long_lines=False):
        if not has_row_settings and _try_adding_columns(block, collector):
            continue
        lines = io.StringIO(block, newline="\n")
        for number, line in enumerate(lines, first_number):
            _add_line(line, collector, Position(cursor.file, number))


def _try_adding_columns(block: str, collector: Collector) -> bool:
    """Add a block column by column, which is far faster than by line, and return whether that was possible.

    It is possible if every line has an integer `step` and the same other fields, all of them numbers.
    """
    columns = _parse_columns(block)
    if columns is None:
        return False
    steps = columns.pop("step", [])
    if set(map(type, steps)) != {int} or max(map(abs, steps)) >= MAX_STEP:
        return False

    numbers = {}
    for name, cells in columns.items():
        if not set(map(type, cells)) <= {float, int}:
            return False
        try:
            numbers[name] = list(map(float, cells))
        except OverflowError:
            return False

    contexts = _row_contexts(columns)
    for name, values in numbers.items():
        collector.add_column(name, steps, values, contexts)
    return True


def _parse_columns(block: str) -> dict[str, list[Any]] | None:
    """Return the cells of each field, or None unless all lines are flat objects with the same fields."""
    lines = block.splitlines()
    try:
        rows = json.loads(f"[{','.join(lines)}]")
        columns = {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    # More colons than cells mean a further field, a repeated one, or something nested.
    if len(rows) != len(lines) or block.count(":") != len(rows) * len(columns):
        return None
    return columns


def _row_contexts(columns: dict[str, list[Any]]) -> list[RowContext]:
    """Return each row's context, or an empty list if no column gives one, as `rank` or `epoch` would."""
    names = [name for name in columns if role_of(name) not in (None, "clock", "size")]
    describing_columns = [columns[name] for name in names]
    contexts = []
    for cells in zip(*describing_columns, strict=True):
        row = dict(zip(names, cells, strict=True))
        contexts.append(context_of(row, has_step=True))
    return contexts


def _add_line(line: str, collector: Collector, position: Position) -> None:
    text = line.strip().lstrip("\ufeff")
    if not text or _COMMENT.match(text):
        return
    try:
        row = parse_json(text, position)
    except InputError:
        is_complete = line.endswith("\n") or text.endswith("}")
        if is_complete:
            raise
        collector.warn("the last line is cut off, and was left out", position)
        return
    if not isinstance(row, dict):
        raise bad_input("expected a JSON object", 'Write lines like {"step": 1, "lm loss": 10.8}.', position)
    add_row(row, collector, position)


FORMAT = Format(
    name="jsonl",
    recognises=_recognises,
    read=_read,
    is_log=False,
    has_fields=True,
    priority=60,
    may_begin_log=True,
)
