"""Finds the first line that differs between two logs, leaving out what differs between any two runs."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.text import without_colours

_MOST_BYTES = 4_000_000
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_OWN_OR_PROGRESS = re.compile(r"^ci-gen: |\d+%\|.*\||it/s|s/it")
_ALWAYS_DIFFERENT = re.compile(
    r"\S*/(?:\.explain|\.code|\.scratch|attempt-\d+)/\S*"  # each run's own folders
    r"|\d{4}[-/]\d\d[-/]\d\d(?:[ T_]\d\d[-:]\d\d[-:]\d\d[.,\d]*)?|\d+:\d\d:\d\d[.,\d]*"
    r"|\b0x[0-9a-f]{6,}|\b[0-9a-f]{7,40}\b(?<!\d{7})"  # addresses and commits
    r"|[\d.]+ ?(?:[mµun]?s|secs?|seconds)\b|[\d.]+ ?\w+/s\b"
    r"|(?:time|elapsed|throughput|per_second|mfu|pid|port)\b[^\d|,\n]{0,25}[\d.e+-]+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LogLine:
    text: str
    pattern: str  # the text without its numbers
    numbers: tuple[str, ...]


@dataclass(frozen=True)
class LogDifference:
    good: str | None  # None: that run has no such line
    bad: str | None


def first_log_difference(good: Path, bad: Path, control: Path | None) -> LogDifference | None:
    """Compare two logs. The control is a second log of the bad version, and shows which parts are noise."""
    good_lines, bad_lines = _read(good), _read(bad)
    control_lines = _read(control) if control else bad_lines
    noise = set()
    for key, line in bad_lines.items():
        again = control_lines.get(key)
        for position, number in enumerate(line.numbers if again else ()):
            if again and again.numbers[position] != number:
                noise.add((line.pattern, position))

    bad_patterns = {pattern for pattern, _ in bad_lines}
    good_patterns = {pattern for pattern, _ in good_lines}
    for index, (key, line) in enumerate(bad_lines.items()):
        other = good_lines.get(key)
        if other is None and key in control_lines and line.pattern not in good_patterns:
            replaced = list(good_lines.values())[index : index + 1]
            gone = [one.text for one in replaced if one.pattern not in bad_patterns]
            return LogDifference(next(iter(gone), None), line.text)
        for position, number in enumerate(other.numbers if other else ()):
            if other and number != line.numbers[position] and (line.pattern, position) not in noise:
                return LogDifference(other.text, line.text)
    gone = [line.text for line in good_lines.values() if line.pattern not in bad_patterns]
    is_steady = bad_lines.keys() == control_lines.keys()
    return LogDifference(gone[0], None) if gone and is_steady else None


def _read(path: Path) -> dict[tuple[str, int], LogLine]:
    """Return the lines in order, each by its pattern and by how many with that pattern came before it."""
    if not path.is_file():
        return {}
    with path.open(encoding="utf-8", errors="replace") as file:
        texts = without_colours(file.read(_MOST_BYTES)).splitlines()
    lines = {}
    seen: Counter[str] = Counter()
    for text in map(str.strip, texts):
        if not text or _OWN_OR_PROGRESS.search(text):
            continue
        steady = _ALWAYS_DIFFERENT.sub("", text)
        pattern = " ".join(_NUMBER.sub("\0", steady).split())
        lines[pattern, seen[pattern]] = LogLine(text, pattern, tuple(_NUMBER.findall(steady)))
        seen[pattern] += 1
    return lines
