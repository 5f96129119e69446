"""The meaning of scalar text: switches, numbers, durations and lists of one."""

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

_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)"
_WITH_UNITS = re.compile("".join(rf"(?:{_AMOUNT} ?{unit} ?)?" for unit in "dhms"))
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])")
_UNIT_SECONDS = (86400, 3600, 60, 1)
_YEAR = 366 * 86400
_DURATION_FORMS = "Write seconds (1800), units (30m, 1h30m) or hours:minutes:seconds (00:30:00)."


def is_true(value: object) -> bool:
    return str(value).lower() in TRUE_WORDS


def as_list(value: Any) -> list[Any]:
    """A list as it is, a lone value as a list of one, and nothing as an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_texts(value: Any) -> tuple[str, ...]:
    return tuple(item for item in as_list(value) if item is not None)


def parse_seconds(text: str) -> float:
    """A positive duration. A stray comma at the end is passed over."""
    bare = text.strip().removesuffix(",").lower()
    if NUMBER.fullmatch(bare):
        seconds = float(bare)
    elif bare and (match := _CLOCK.fullmatch(bare) or _WITH_UNITS.fullmatch(bare)):
        seconds = sum(
            float(part or 0) * unit for part, unit in zip(match.groups(), _UNIT_SECONDS, strict=True)
        )
    elif match := re.fullmatch(r"([0-9]{1,4}):([0-9]{2})", bare):
        first, second = map(int, match.groups())
        raise bad_input(
            f"the duration '{text}' is ambiguous",
            f"Write {first}m{second}s for minutes and seconds, or {first}h{second}m for hours and minutes.",
            position_of(text),
        )
    else:
        raise bad_input(f"'{text}' is not a duration", _DURATION_FORMS, position_of(text))
    if seconds > _YEAR:
        raise bad_input(f"'{text}' is longer than the limit of a year", _DURATION_FORMS, position_of(text))
    if seconds <= 0:
        raise bad_input(f"a duration must be above zero, not '{text}'", _DURATION_FORMS, position_of(text))
    return seconds


def parse_duration(text: str) -> int:
    """A positive duration, rounded up to whole seconds."""
    return -int(-parse_seconds(text) // 1)


def stray_commas(durations: Iterable[str | None]) -> Iterator[Problem]:
    for text in durations:
        if text and text.strip().endswith(","):
            yield Problem(f"'{text}' is read as {text.strip()[:-1]}", "Remove the comma.", position_of(text))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = zip((hours, minutes, rest), "hms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float, sign: str = "", digits: int = 2) -> str:
    """Rounded to that many digits that count, or to one decimal if that is finer."""
    size = abs(fraction) * 100
    if size and not 1e-4 <= float(f"{size:.{digits}g}") < 1e6:
        return f"{fraction * 100:{sign}.{digits - 1}e}%"
    decimals = max(digits - 1 - math.floor(math.log10(size)), 1) if size else 0
    text = f"{fraction * 100:{sign if size else ''}.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text) + "%"


def as_path(setting: str, root: Path) -> Path:
    """With `~` and variables expanded. A relative one starts from `root`."""
    path = os.path.expanduser(os.path.expandvars(setting))
    if "$" in path:
        hint = "Set it, or write the path out."
        raise bad_input(f"a variable in '{path}' is not set", hint, position_of(setting))
    return Path(os.path.normpath(root / path))
