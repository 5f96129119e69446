"""Converts units of time, size and rate, for logs that choose the unit by the size of the value."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ci_gen.metrics.series import Series

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,  # with the micro sign
    "μs": 1e-6,  # with the Greek letter
    "ms": 1e-3,
    "msec": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "secs": 1.0,
    "second": 1.0,
    "seconds": 1.0,
    "min": 60.0,
    "mins": 60.0,
    "h": 3600.0,
}
_BYTES = {
    "B": 1.0,
    "kB": 1e3,
    "KB": 1e3,
    "MB": 1e6,
    "GB": 1e9,
    "TB": 1e12,
    "KiB": 2.0**10,
    "MiB": 2.0**20,
    "GiB": 2.0**30,
    "TiB": 2.0**40,
}
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}

# The units that a metric's name can end with, by their lower-case spelling.
# There, a single letter or "min" is more likely to mean something else.
_UNITS_IN_NAMES = {name.lower(): name for name in (*_BYTES, *_SECONDS) if len(name) > 1 and name != "min"}

# The unit to use instead, by the metric's kind and the dimension that it was printed in.
# A time that is printed as a rate, or the reverse, would be judged in the wrong direction.
_INVERTED_UNITS = {("time", "rate"): "s", ("throughput", "time"): "it/s"}

_UNIT = r"[A-Za-zµμ]+(?:/[A-Za-z]+)?"
_UNIT_AFTER_NUMBER = re.compile(rf" ?({_UNIT})(?![\w=:])")
_QUANTITY = re.compile(rf"\s*([-+]?(?:[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?|(?i:nan|inf))) ?({_UNIT})\s*")
_LAST_WORD = re.compile(r"(?<![A-Za-z])([A-Za-z]+)[)\]]?$")


class Unit(NamedTuple):
    """A unit of measurement, as a multiple of its dimension's base unit."""

    dimension: str  # time, rate, size, bandwidth or count
    size: float  # in seconds, per second, bytes, bytes per second or ones


def parse_unit(text: str) -> Unit | None:
    """Return the unit that a text such as `ms`, `GiB`, `ms/step` or `it/s` stands for."""
    numerator, _, denominator = text.partition("/")
    if denominator in _SECONDS:
        if numerator in _BYTES:
            return Unit("bandwidth", _BYTES[numerator] / _SECONDS[denominator])
        return Unit("rate", _MULTIPLES.get(numerator, 1.0) / _SECONDS[denominator])
    if numerator in _SECONDS:
        return Unit("time", _SECONDS[numerator])
    if numerator in _BYTES:
        return Unit("size", _BYTES[numerator])
    if numerator in _MULTIPLES:
        return Unit("count", _MULTIPLES[numerator])
    return None


def unit_after_number(line: str, number_end: int) -> str | None:
    """Return the name of the unit that follows the number which ends at this index of the line."""
    match = _UNIT_AFTER_NUMBER.match(line, number_end)
    if match is None:
        return None
    unit = parse_unit(match[1])
    if unit is None:
        return None
    if unit.dimension == "count" and match[0].startswith(" "):
        return None  # After a space, a letter such as M is a word of its own.
    return match[1]


def convert(value: float, old: Unit, new: Unit) -> float | None:
    """Return the value in the new unit, or None if the two units measure different things."""
    if old == new:
        return value
    if old.dimension == new.dimension:
        exact = value * old.size / new.size
    elif {old.dimension, new.dimension} == {"time", "rate"}:
        # A progress bar changes from it/s to s/it when a step takes more than a second.
        if value == 0:
            return math.inf
        exact = 1 / (value * old.size * new.size)
    else:
        return None
    # Rounding makes 0.4 s exactly 400 ms, and not a little more.
    return float(f"{exact:.15g}")


def parse_quantity(text: str, metric: str, kind: str) -> float | None:
    """Return a text such as `400ms` as a number, in the unit that the metric's name ends with.

    If the name has no unit, the number is in seconds, bytes, or ones per second.
    """
    match = _QUANTITY.fullmatch(text)
    if match is None:
        return None
    unit = parse_unit(match[2])
    if unit is None:
        return None

    dimension = unit.dimension
    if dimension == "time" and kind == "throughput":
        dimension = "rate"
    elif dimension == "rate" and kind != "throughput":
        dimension = "time"

    target = _unit_in_name(metric)
    if target is None or target.dimension != dimension:
        target = Unit(dimension, 1.0)
    return convert(float(match[1]), unit, target)


def to_most_common_unit(
    values: Sequence[float], unit_names: Sequence[str | None], kind: str
) -> tuple[list[float], str]:
    """Return all values in the unit that most of them have, and the name of that unit.

    Raises a ValueError that names two units if a value cannot be converted.
    """
    counts = Counter(name for name in unit_names if name)
    target_name = counts.most_common(1)[0][0]
    target = parse_unit(target_name)
    if target and (kind, target.dimension) in _INVERTED_UNITS:
        target_name = _INVERTED_UNITS[kind, target.dimension]
        target = parse_unit(target_name)

    converted_values = []
    for value, name in zip(values, unit_names, strict=True):
        unit = _unit_or_default(name, target)
        converted = None
        if unit and target:
            converted = convert(value, unit, target)
        if converted is None:
            raise ValueError(f"{target_name} and {name}")
        converted_values.append(converted)
    return converted_values, target_name


def in_unit(series: Series, name: str | None) -> Series:
    """Return the series in the named unit. It is unchanged if a unit is unknown or cannot be converted."""
    if not name or name == series.unit:
        return series
    new = parse_unit(name)
    old = _unit_or_default(series.unit, new)
    if old is None or new is None or convert(1, old, new) is None:
        return series

    values = dict(series.values)
    for key, value in values.items():
        if isinstance(value, float):
            values[key] = convert(value, old, new) or 0.0
    return replace(series, values=values, unit=name)


def _unit_or_default(name: str | None, unit_of_others: Unit | None) -> Unit | None:
    """Return the named unit, or the one that a bare number has among numbers in `unit_of_others`.

    Beside 1.2k, a bare 950 is in ones. Beside 400ms, it is taken to be in ms.
    """
    if name:
        return parse_unit(name)
    if unit_of_others and unit_of_others.dimension == "count":
        return Unit("count", 1.0)
    return unit_of_others


def _unit_in_name(metric: str) -> Unit | None:
    """Return the unit that a name such as `step_ms` or `memory (GiB)` ends with."""
    match = _LAST_WORD.search(metric)
    if match is None:
        return None
    last_word = match[1].lower()
    if last_word not in _UNITS_IN_NAMES:
        return None
    return parse_unit(_UNITS_IN_NAMES[last_word])
