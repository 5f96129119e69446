"""Finds the first line that differs between two logs, leaving out what differs between any two runs."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.text import without_colours

_MAX_CHARACTERS = 4_000_000  # that are read of each log
_LEAD_CHARACTERS = 40  # that an excerpt shows before the number that differs
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_IGNORED_LINE = re.compile(r"^ci-gen: |\d+%\|.*\||it/s|s/it")  # ci-gen's own lines, and progress bars
_ALWAYS_DIFFERENT = re.compile(
    r"\S*/(?:\.explain|\.code|\.scratch|attempt-\d+)/\S*"  # each run's own folders
    r"|\d{4}[-/]\d\d[-/]\d\d(?:[ T_]\d\d[-:]\d\d[-:]\d\d[.,\d]*)?|\d+:\d\d:\d\d[.,\d]*"  # dates and times
    r"|\b0x[0-9a-f]{6,}"  # addresses
    r"|\b(?!\d+e[-+]\d)[0-9a-f]{7,40}\b(?<!\d{7})"  # commits, but not the end of 6.942856E+00
    r"|[\d.]+ ?(?:[mµun]?s|secs?|seconds)\b|[\d.]+ ?\w+/s\b"  # durations and rates
    r"|(?:time|elapsed|throughput|per_second|mfu|pid|port)\b[^\d|,\n]{0,25}[\d.e+-]+",  # numbers so labelled
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LogDifference:
    """A line of each log. The field names are JSON keys."""

    good: str | None  # None: that run has no such line
    bad: str | None


@dataclass(frozen=True)
class _Line:
    text: str
    pattern: str  # the text without its numbers, and without what always differs
    numbers: tuple[str, ...]


# A log's lines in order, each by its pattern and by how many lines with that pattern came before it.
# Lines of two logs that have the same key are partners.
_Log = dict[tuple[str, int], _Line]


def first_log_difference(good: Path, bad: Path, control: Path) -> LogDifference | None:
    """Return the first line of the bad log that has other numbers, or else one that is new or gone.

    `control` is a second log of the bad version. Whatever differs between those two is noise.
    """
    good_log = _read_log(good)
    bad_log = _read_log(bad)
    control_log = _read_log(control)
    noisy_numbers = _noisy_numbers(bad_log, control_log)
    good_lines = list(good_log.values())
    good_patterns = {line.pattern for line in good_lines}
    bad_patterns = {line.pattern for line in bad_log.values()}

    # Other numbers say more than other words, which a harmless edit may have changed.
    for key, line in bad_log.items():
        partner = good_log.get(key)
        if partner:
            for position in _differing_positions(partner, line):
                if (line.pattern, position) not in noisy_numbers:
                    return LogDifference(partner.text, line.text)

    for index, (key, line) in enumerate(bad_log.items()):
        if key in control_log and line.pattern not in good_patterns:
            # The line is new. It may have replaced the good log's line in the same place.
            if index < len(good_lines) and good_lines[index].pattern not in bad_patterns:
                return LogDifference(good_lines[index].text, line.text)
            return LogDifference(None, line.text)

    if bad_log.keys() != control_log.keys():
        return None  # Lines come and go by themselves, so a missing one means nothing.
    for line in good_lines:
        if line.pattern not in bad_patterns:
            return LogDifference(line.text, None)
    return None


def excerpt(text: str, other: str | None, width: int) -> str:
    """Return at most `width` characters of a line, with the first number in which it differs from `other`."""
    if len(text) <= width:
        return text
    numbers = _NUMBER.findall(_ALWAYS_DIFFERENT.sub("", text))
    other_numbers = _NUMBER.findall(_ALWAYS_DIFFERENT.sub("", other or ""))
    for number, other_number in zip(numbers, other_numbers, strict=False):
        start = text.find(number) - _LEAD_CHARACTERS
        if number != other_number and start > 0:
            return "..." + text[start : start + width - 3]
    return text[:width]


def _noisy_numbers(log: _Log, control_log: _Log) -> set[tuple[str, int]]:
    """Return the pattern and the position of each number that differs between two runs of the same code."""
    noisy = set()
    for key, line in log.items():
        partner = control_log.get(key)
        if partner:
            for position in _differing_positions(partner, line):
                noisy.add((line.pattern, position))
    return noisy


def _differing_positions(first: _Line, second: _Line) -> list[int]:
    """Return the positions of the numbers that differ between two lines with the same pattern."""
    pairs = zip(first.numbers, second.numbers, strict=False)
    return [position for position, (left, right) in enumerate(pairs) if left != right]


def _read_log(path: Path) -> _Log:
    """Return the lines of a log that are worth comparing. A missing file has none."""
    if not path.is_file():
        return {}
    with path.open(encoding="utf-8", errors="replace") as file:
        content = without_colours(file.read(_MAX_CHARACTERS))

    log = {}
    pattern_counts: Counter[str] = Counter()
    for raw_line in content.splitlines():
        text = raw_line.strip()
        if not text or _IGNORED_LINE.search(text):
            continue
        stable_text = _ALWAYS_DIFFERENT.sub("", text)
        numbers = tuple(_NUMBER.findall(stable_text))
        pattern = " ".join(_NUMBER.sub("\0", stable_text).split())
        log[pattern, pattern_counts[pattern]] = _Line(text, pattern, numbers)
        pattern_counts[pattern] += 1
    return log
