"""JSON Lines: one object a line, such as {"step": 1, "lm loss": 10.8}. MaxText's metrics_file is one."""

from __future__ import annotations

import io
import json
import re
from operator import itemgetter

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.logged import context_of, role_of
from ci_gen.metrics.rows import add_row

_KEY = re.compile(r'"((global)?_?step|iter(ation)?|label)"\s*:\s*[^\s\[]')
_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)
_TWO_OBJECTS = re.compile(r'\s*\{[ \t]*["}][^\n]*\n\s*\{')


def recognises(head: str) -> bool:
    head = _COMMENT.sub("", head)
    first_line = head.lstrip().partition("\n")[0]
    is_flat = first_line.count("{") == first_line.count("}") == 1 and first_line.rstrip().endswith("}")
    return bool(_TWO_OBJECTS.match(head) or (is_flat and first_line[0] == "{" and _KEY.search(first_line)))


def read(cursor: Cursor, into: Collector) -> None:
    for first, block in cursor.blocks(cut_long_lines=False):
        if into.source.step or into.source.fields or not _add_at_once(block, into):
            for number, line in enumerate(io.StringIO(block, newline="\n"), first):
                _add_line(line, into, Position(cursor.file, number))


def _add_at_once(block: str, into: Collector) -> bool:
    """Lines that all have a step and the same numbers are taken column by column, which is far faster."""
    lines = block.splitlines()
    try:
        rows = json.loads(f"[{','.join(lines)}]")
        columns = {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    # More colons than that mean a further key, a repeated one, or something nested.
    if len(rows) != len(lines) or block.count(":") != len(rows) * len(columns):
        return False
    steps = columns.pop("step", [])
    if set(map(type, steps)) != {int} or max(map(abs, steps)) >= 2**63:
        return False
    if not all(set(map(type, values)) <= {float, int} for values in columns.values()):
        return False
    try:
        numbers = {name: list(map(float, values)) for name, values in columns.items()}
    except OverflowError:
        return False
    describing = [name for name in columns if role_of(name) not in (None, "clock", "size")]
    contexts = []
    if describing:
        contexts = [context_of({name: row[name] for name in describing}, has_step=True) for row in rows]
    for name, values in numbers.items():
        into.add_column(name, steps, values, contexts)
    return True


def _add_line(line: str, into: Collector, position: Position) -> None:
    text = line.strip().lstrip("\ufeff")
    if not text or _COMMENT.match(text):
        return
    try:
        row = parse_json(text, position)
    except InputError:
        if line.endswith("\n") or text.endswith("}"):
            raise
        into.warn("the last line is cut off, and was left out", position)
        return
    if not isinstance(row, dict):
        raise bad_input("expected a JSON object", 'Write lines like {"step": 1, "lm loss": 10.8}.', position)
    add_row(row, into, position)
