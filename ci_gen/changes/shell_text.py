"""Helps to compare shell scripts as text, without running or parsing them."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from ci_gen.base.scalars import as_list

# Idioms that make a failing script succeed: `|| true`, `|| :`, `|| echo`, `; true`, `exit 0` and `set +e`.
_FORCED_SUCCESS = re.compile(r"\|\| *(?:[\w/]*\btrue\b|:|echo\b)|; *true\b|\bexit 0\b|\bset \+e\b")
# A line that surely ends in a comment. After a quote, a backslash or a brace, a `#` may not start one.
_LINE_WITH_COMMENT = re.compile(r"(?P<code>[^'\"`\\{]*?)\s+#.*")
# A quoted string or an escaped character, or else white space outside those.
_QUOTED_OR_SPACE = re.compile(r"""(?P<quoted>"(?:\\.|[^"\\])*"|'[^']*'|\\.)|\s+""")


def new_ways_to_succeed(old: str, new: str) -> list[str]:
    """Return the idioms, such as `|| true`, that the new script has more often than the old one."""
    old_counts = Counter(_FORCED_SUCCESS.findall(old))
    new_counts = Counter(_FORCED_SUCCESS.findall(new))
    return list(new_counts - old_counts)


def normalized_lines(script: Any) -> list[Any]:
    """Return the lines of a script, or of nested lists of scripts, without comments and layout.

    An item that is not text, such as GitLab's `!reference`, is returned as it is.
    """
    lines: list[Any] = []
    for part in as_list(script):
        if isinstance(part, list):
            lines += normalized_lines(part)
        elif isinstance(part, str):
            lines += _normalize_script(part)
        else:
            lines.append(part)
    return lines


def _normalize_script(script: str) -> list[str]:
    """Return a script's commands, one per line and with single spaces.

    A script with a here-document or a quote of several lines keeps its lines as they are written,
    because spaces and `#` are data there.
    """
    lines = []
    for line in _logical_lines(script):
        compact_line = _collapse_spaces(line)
        if compact_line:
            lines.append(compact_line)
    if any(_starts_literal_text(line) for line in lines):
        return script.strip().splitlines()
    return lines


def _logical_lines(script: str) -> list[str]:
    """Return a script's lines without comments. A line that ends in a backslash is joined with the next."""
    lines = []
    unfinished_line = ""
    for written_line in script.splitlines():
        line = unfinished_line + written_line
        unfinished_line = ""
        if line.lstrip().startswith("#"):
            continue
        commented = _LINE_WITH_COMMENT.fullmatch(line)
        if commented:
            line = commented["code"]
        if line.endswith("\\"):
            unfinished_line = line.removesuffix("\\")
        else:
            lines.append(line)
    if unfinished_line:
        lines.append(unfinished_line)
    return lines


def _collapse_spaces(line: str) -> str:
    """Strip a line, and replace each run of white space outside quotes with one space."""
    return _QUOTED_OR_SPACE.sub(lambda match: match["quoted"] or " ", line).strip()


def _starts_literal_text(line: str) -> bool:
    """Return whether a line opens a here-document, or a quote that it does not close."""
    if "<<" in line:
        return True
    code = line.partition(" # ")[0]
    outside_quotes = _QUOTED_OR_SPACE.sub("", code)
    return "'" in outside_quotes or '"' in outside_quotes
