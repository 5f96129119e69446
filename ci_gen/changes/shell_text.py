"""Compares shell scripts as text, without running or parsing them."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from ci_gen.base.scalars import as_list

_FORCED_SUCCESS = re.compile(r"\|\| *(?:[\w/]*\btrue\b|:|echo\b)|; *true\b|\bexit 0\b|\bset \+e\b")
_SIMPLE_WORDS = r"[^'\"`\\{]*"  # with these signs, a `#` may not start a comment
_TRAILING_COMMENT = re.compile(rf"({_SIMPLE_WORDS}?)\s+#.*")
_QUOTED_OR_SPACE = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.)|\s+""")


def new_ways_to_succeed(old: str, new: str) -> list[str]:
    """Return the idioms, such as `|| true`, that the new script has more often than the old one."""
    return list(Counter(_FORCED_SUCCESS.findall(new)) - Counter(_FORCED_SUCCESS.findall(old)))


def commands(script: Any) -> list[Any]:
    """Return the lines of a script, or of a list of scripts, without comments and layout."""
    lines: list[Any] = []
    for part in as_list(script):
        if isinstance(part, list):
            lines += commands(part)
        elif not isinstance(part, str):
            lines.append(part)
        else:
            plain = _plain_lines(part)
            is_literal = any(map(_starts_literal_text, plain))
            lines += part.strip().splitlines() if is_literal else plain
    return lines


def _starts_literal_text(line: str) -> bool:
    """Say whether a here-document or a quote goes on below this line. There, spaces and `#` are data."""
    unquoted = _QUOTED_OR_SPACE.sub("", line.partition(" # ")[0])
    return "<<" in line or "'" in unquoted or '"' in unquoted


def _plain_lines(script: str) -> list[str]:
    lines = []
    continued = ""
    for written in script.splitlines():
        line = continued + written
        continued = ""
        if line.lstrip().startswith("#"):
            continue
        if comment := _TRAILING_COMMENT.fullmatch(line):
            line = comment[1]
        if line.endswith("\\"):
            continued = line.removesuffix("\\")
        else:
            lines.append(line)
    spaced = (_QUOTED_OR_SPACE.sub(lambda match: match[1] or " ", line) for line in (*lines, continued))
    return [line.strip() for line in spaced if line.strip()]
