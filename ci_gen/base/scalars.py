"""Parses and formats simple values: switches, numbers, durations, percentages and paths."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Problem, bad_input
from ci_gen.base.yamlfile import position_of

TRUE_WORDS = frozenset({"true", "yes", "on", "1"})
FALSE_WORDS = frozenset({"false", "no", "off", "0"})

INTEGER = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")
NUMBER = re.compile(r"\s*[-+]?([0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?\s*")

# Both forms of a duration have four groups: days, hours, minutes and seconds.
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)"
_WITH_UNITS = re.compile("".join(rf"(?:{_AMOUNT} ?{unit} ?)?" for unit in "dhms"))  # 1h30m
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])")  # 1-02:30:00
_UNIT_SECONDS = (86400, 3600, 60, 1)
_YEAR_SECONDS = 366 * 86400
_DURATION_HINT = "Write seconds (1800), units (30m, 1h30m) or hours:minutes:seconds (00:30:00)."


def is_true(value: object) -> bool:
    """Return whether a setting is one of the words for true, in any case."""
    return str(value).lower() in TRUE_WORDS


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, a single value as a list of one, and None as an empty list."""
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


def as_texts(value: Any) -> tuple[str, ...]:
    """Return a setting that is one text or a list of them as a tuple, without the items that are None."""
    return tuple(item for item in as_list(value) if item is not None)


def parse_seconds(text: str) -> float:
    """Return a duration in seconds. Raise InputError unless it is above zero and at most a year."""
    seconds = _read_duration(text)
    if seconds > _YEAR_SECONDS:
        raise bad_input(f"'{text}' is longer than the limit of a year", _DURATION_HINT, position_of(text))
    if seconds <= 0:
        raise bad_input(f"a duration must be above zero, not '{text}'", _DURATION_HINT, position_of(text))
    return seconds


def _read_duration(text: str) -> float:
    """Return the seconds that the text stands for, of any size. A stray comma at its end is ignored."""
    bare = text.strip().removesuffix(",").lower()
    if NUMBER.fullmatch(bare):
        return float(bare)

    match = _CLOCK.fullmatch(bare) or _WITH_UNITS.fullmatch(bare)
    if bare and match:
        amounts = [float(group or 0) for group in match.groups()]
        return sum(amount * unit for amount, unit in zip(amounts, _UNIT_SECONDS, strict=True))

    ambiguous = re.fullmatch(r"([0-9]{1,4}):([0-9]{2})", bare)
    if ambiguous:
        first, second = map(int, ambiguous.groups())
        raise bad_input(
            f"the duration '{text}' is ambiguous",
            f"Write {first}m{second}s for minutes and seconds, or {first}h{second}m for hours and minutes.",
            position_of(text),
        )
    raise bad_input(f"'{text}' is not a duration", _DURATION_HINT, position_of(text))


def parse_duration(text: str) -> int:
    """Return a duration like `parse_seconds`, rounded up to whole seconds."""
    return math.ceil(parse_seconds(text))


def stray_commas(durations: Iterable[str | None]) -> Iterator[Problem]:
    """Yield a problem for each duration that ends in a comma."""
    for text in durations:
        if text and text.strip().endswith(","):
            without_comma = text.strip()[:-1]
            yield Problem(f"'{text}' is read as {without_comma}", "Remove the comma.", position_of(text))


def format_duration(seconds: float) -> str:
    """Return a duration as text such as "1h30m", rounded to seconds."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    text = ""
    if hours:
        text += f"{hours}h"
    if minutes:
        text += f"{minutes}m"
    if rest:
        text += f"{rest}s"
    return text or "0s"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 node" or "2,048 nodes"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def percent(fraction: float, sign: str = "", digits: int = 2) -> str:
    """Return a fraction as a percentage with `digits` significant digits, or one decimal if that is finer.

    `sign` is the sign option of a format, such as "+". Very small and very large values get an exponent.
    """
    percentage = fraction * 100
    if percentage == 0:
        return f"{percentage:.0f}%"

    size = abs(percentage)
    rounded_size = float(f"{size:.{digits}g}")
    if not 1e-4 <= rounded_size < 1e6:
        return f"{percentage:{sign}.{digits - 1}e}%"

    decimals = max(digits - 1 - math.floor(math.log10(size)), 1)
    text = f"{percentage:{sign}.{decimals}f}"
    return text.rstrip("0").rstrip(".") + "%"


def as_path(setting: str, root: Path) -> Path:
    """Return a setting as a path, with `~` and variables expanded. A relative one starts from `root`."""
    path = os.path.expanduser(os.path.expandvars(setting))
    if "$" in path:
        hint = "Set it, or write the path out."
        raise bad_input(f"a variable in '{path}' is not set", hint, position_of(setting))
    return Path(os.path.normpath(root / path))
