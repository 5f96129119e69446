"""Text from tests and logs, made fit to show."""

from __future__ import annotations

import re

from ci_gen.base.scalars import format_duration

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Controls, marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_REDRAWN = re.compile(r"^.*\r(?=.)", re.MULTILINE)


def printable(text: str) -> str:
    """The text without colours or control characters. Of a redrawn progress bar, the last state is kept."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub("", _REDRAWN.sub("", _ESCAPE_SEQUENCE.sub("", re.sub(r"\r+\n", "\n", text))))


def one_line(text: str) -> str:
    return re.sub("[\n\t\u2028\u2029]+", " ", printable(text)).strip()


def table_line(line: str) -> str:
    """One line that keeps its indent."""
    return " " * (len(line) - len(line.lstrip(" "))) + one_line(line)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def tail(log: str, lines: int, width: int = 400) -> list[str]:
    return [shortened(line.rstrip(), width) for line in printable(log).strip("\n").splitlines()[-lines:]]


def duration(seconds: float) -> str:
    if not 0 <= seconds < 1e9:
        return "?"
    return f"{seconds:.1f}s" if seconds < 9.95 else format_duration(seconds)
