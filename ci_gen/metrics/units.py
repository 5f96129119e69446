"""Units of time, size and rate, for logs that choose the unit by the size of the value."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ci_gen.metrics.series import Series

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"secs": 1.0, "second": 1.0, "seconds": 1.0, "min": 60.0, "mins": 60.0, "h": 3600.0}
_BYTES = {"B": 1.0, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BYTES |= {"KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40}
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
# A time that is printed as a rate, or the reverse, would have the wrong better side.
_INVERSES = {("time", "rate"): "s", ("throughput", "time"): "it/s"}
_UNIT = r"[A-Za-zµμ]+(?:/[A-Za-z]+)?"
_UNIT_AFTER_NUMBER = re.compile(rf" ?({_UNIT})(?![\w=:])")
_QUANTITY = re.compile(rf"\s*([-+]?(?:[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?|(?i:nan|inf))) ?({_UNIT})\s*")
_UNIT_IN_NAME = re.compile(r"(?<![A-Za-z])([A-Za-z]+)[)\]]?$")


class Unit(NamedTuple):
    dimension: str  # time, rate, size, bandwidth or count
    size: float  # in seconds, per second, bytes, bytes per second or ones


def unit_named(text: str) -> Unit | None:
    """Return the unit that a text such as `ms`, `GiB`, `ms/step` or `it/s` stands for."""
    amount, _, per = text.partition("/")
    if per in _SECONDS and amount in _BYTES:
        return Unit("bandwidth", _BYTES[amount] / _SECONDS[per])
    if per in _SECONDS:
        return Unit("rate", _MULTIPLES.get(amount, 1.0) / _SECONDS[per])
    for dimension, sizes in (("time", _SECONDS), ("size", _BYTES), ("count", _MULTIPLES)):
        if amount in sizes:
            return Unit(dimension, sizes[amount])
    return None


def unit_at(line: str, start: int) -> str | None:
    """Return the unit that stands at this place of a line, right after a number."""
    match = _UNIT_AFTER_NUMBER.match(line, start)
    unit = unit_named(match[1]) if match else None
    if match is None or unit is None:
        return None
    is_a_word = unit.dimension == "count" and match[0].startswith(" ")
    return None if is_a_word else match[1]


def converted(value: float, old: Unit, new: Unit) -> float | None:
    """Return the value in the new unit, or None if the two measure different things."""
    if old == new:
        return value
    if old.dimension == new.dimension:
        exact = value * old.size / new.size
    elif {old.dimension, new.dimension} == {"time", "rate"}:
        # A progress bar turns from it/s to s/it when a step takes more than a second.
        exact = 1 / (value * old.size * new.size) if value else math.inf
    else:
        return None
    return float(f"{exact:.15g}")  # so that 0.4 s is 400 ms, and not a little more


def read_quantity(text: str, metric: str, kind: str) -> float | None:
    """Return a text such as `400ms` as a number, in the unit that the metric's name ends with.

    If the name has none, the number is in seconds, bytes, or ones per second.
    """
    match = _QUANTITY.fullmatch(text)
    unit = unit_named(match[2]) if match else None
    if match is None or unit is None:
        return None
    dimension = unit.dimension
    if dimension in ("time", "rate"):
        dimension = "rate" if kind == "throughput" else "time"
    target = _unit_in_name(metric)
    if target is None or target.dimension != dimension:
        target = Unit(dimension, 1.0)
    return converted(float(match[1]), unit, target)


def in_usual_unit(values: Sequence[float], units: Sequence[str | None], kind: str) -> tuple[list[float], str]:
    """Return all values in the unit that most of them have. Raises ValueError if one cannot be converted."""
    usual = Counter(filter(None, units)).most_common(1)[0][0]
    target = unit_named(usual)
    if target and (kind, target.dimension) in _INVERSES:
        usual = _INVERSES[kind, target.dimension]
        target = unit_named(usual)
    numbers = []
    for value, name in zip(values, units, strict=True):
        unit = unit_named(name) if name else _unit_of_bare_number(target)
        number = converted(value, unit, target) if unit and target else None
        if number is None:
            raise ValueError(f"{usual} and {name}")
        numbers.append(number)
    return numbers, usual


def in_unit(series: Series, name: str | None) -> Series:
    """Return the series in another unit. It stays as it is if either unit is unknown or does not fit."""
    if not name or name == series.unit:
        return series
    new = unit_named(name)
    old = unit_named(series.unit) if series.unit else _unit_of_bare_number(new)
    if old is None or new is None or converted(1, old, new) is None:
        return series
    values = dict(series.values)
    for key, value in values.items():
        if isinstance(value, float):
            values[key] = converted(value, old, new) or 0.0
    return replace(series, values=values, unit=name)


def _unit_of_bare_number(usual: Unit | None) -> Unit | None:
    """Beside 1.2k, a bare 950 is in ones. Beside 400ms, it is taken to be in ms."""
    return Unit("count", 1.0) if usual and usual.dimension == "count" else usual


def _unit_in_name(metric: str) -> Unit | None:
    match = _UNIT_IN_NAME.search(metric)
    word = match[1].lower() if match else ""
    spellings = {name.lower(): name for name in (*_BYTES, *_SECONDS) if len(name) > 1 and name != "min"}
    return unit_named(spellings[word]) if word in spellings else None
