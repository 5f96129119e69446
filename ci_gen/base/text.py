"""Helpers for names and other text: glob matching, short lists, colour codes and hashes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]{0,30}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")


def matches(name: str, pattern: str) -> bool:
    """Return whether the name equals the pattern, or matches it as a glob."""
    return name == pattern or fnmatchcase(name, pattern)


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that match a glob.

    A name that equals the pattern is returned alone, so that a name with a star in it can be chosen.
    """
    if pattern in names:
        return [pattern]
    return [name for name in names if fnmatchcase(name, pattern)]


def list_some(items: Iterable[str], most: int) -> str:
    """Join the first `most` items and count the rest, as in "a, b and 3 more"."""
    listed = list(items)
    return ", ".join(listed[:most]) + and_n_more(listed, most)


def and_n_more(items: Sequence[object], shown: int) -> str:
    """Return an ending such as " and 3 more" for a list of which only `shown` items are printed."""
    if len(items) <= shown:
        return ""
    return f" and {len(items) - shown:,} more"


def without_colours(text: str) -> str:
    """Return the text without a terminal's escape sequences."""
    if "\x1b" not in text:
        return text
    return _ESCAPE_SEQUENCE.sub("", text)


def short_hash(text: str, length: int = 8) -> str:
    """Return the first hex digits of the text's SHA-256."""
    import hashlib

    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]
