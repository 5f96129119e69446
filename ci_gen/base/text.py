"""Small things that are done with names and other text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]{0,30}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """An exact name comes first, so that one with a star can be chosen."""
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]


def some(items: Iterable[str], most: int) -> str:
    """As in "a, b and 3 more"."""
    listed = list(items)
    return ", ".join(listed[:most]) + more(listed, most)


def more(items: Sequence[object], shown: int) -> str:
    return f" and {len(items) - shown:,} more" if len(items) > shown else ""


def without_colours(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text) if "\x1b" in text else text


def short_hash(text: str, length: int = 8) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]
