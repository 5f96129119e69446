"""JSON Lines: one object a line, such as {"step": 1, "lm loss": 10.8}. MaxText's metrics_file is one."""

from __future__ import annotations

import re

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector, add_row
from ci_gen.metrics.lines import Cursor

_KEY = re.compile(r'"((global)?_?step|iter(ation)?|label)"\s*:\s*[^\s\[]')
_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)
_TWO_OBJECTS = re.compile(r'\s*\{[ \t]*["}][^\n]*\n\s*\{')


def recognises(head: str) -> bool:
    head = _COMMENT.sub("", head)
    first_line = head.lstrip().partition("\n")[0]
    is_flat = first_line.count("{") == first_line.count("}") == 1 and first_line.rstrip().endswith("}")
    return bool(_TWO_OBJECTS.match(head) or (is_flat and first_line[0] == "{" and _KEY.search(first_line)))


def read(cursor: Cursor, into: Collector) -> None:
    for position, line in cursor.data_lines():
        text = line.strip().lstrip("\ufeff")
        if not text or _COMMENT.match(text):
            continue
        try:
            row = parse_json(text, position)
        except InputError:
            if line.endswith("\n") or text.endswith("}"):
                raise
            into.warn("the last line is cut off, and was left out", position)
            return
        if not isinstance(row, dict):
            raise bad_input(
                "expected a JSON object", 'Write lines like {"step": 1, "lm loss": 10.8}.', position
            )
        add_row(row, into, position)
