"""Reads parts of a log of any size."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

_TAIL_BYTES = 4000
_MAX_LINE = 1 << 16


def tail(path: Path) -> str:
    """Return the last lines of a log, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return text.partition("\n")[2] or text if start else text


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a log, a very long one in pieces."""
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            yield from iter(lambda: file.readline(_MAX_LINE), "")
