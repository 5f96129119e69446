"""JSON Lines: one object a line, such as {"step": 1, "lm loss": 10.8}. MaxText's metrics_file is one."""

from __future__ import annotations

import re
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.collector import Collector, add_row
from ci_gen.metrics.lines import data_lines

_FLAT_OBJECT = re.compile(r'\s*\{[^{}\n]*"(step|label)"[^{}\n]*\}\s*\Z')
_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)
_TWO_OBJECTS = re.compile(r'\s*\{[ \t]*["}][^\n]*\n\s*\{')


def recognises(head: str) -> bool:
    head = _COMMENT.sub("", head)
    first_line = head.lstrip().partition("\n")[0][:4096]
    return bool(_TWO_OBJECTS.match(head) or _FLAT_OBJECT.match(first_line))


def read(path: Path, into: Collector) -> None:
    file = shown(path)
    for line_number, line in enumerate(data_lines(path), 1):
        text = line.strip().lstrip("\ufeff")
        if not text or _COMMENT.match(text):
            continue
        position = Position(file, line_number)
        try:
            row = parse_json(text, position)
        except InputError:
            if line.endswith("\n") or text.endswith("}"):
                raise
            into.warnings.append(f"{position}: the last line is cut off, and was left out")
            return
        if not isinstance(row, dict):
            raise bad_input(
                "expected a JSON object", 'Write lines like {"step": 1, "lm loss": 10.8}.', position
            )
        add_row(row, into, position)
