"""The allowed range round one value, and the points that a verdict keeps."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.verdict import Point
from ci_gen.metrics.series import Key, Precision

KEPT_POINTS = 300
_NEIGHBOURS = 3
_ROUNDING = 1 + 1e-9  # a change of just the tolerance passes


def allowances(
    expected: Sequence[float], rule: Rule, precision: Precision, width: float = 0.0, least: float = 0.0
) -> list[float]:
    """How far a value may lie from each expected one. `width` and `least` are those of a band there."""
    fixed = 0.5 * 10.0**-precision if isinstance(precision, int) else 0.0
    if rule.exact:
        return [fixed * _ROUNDING] * len(expected)
    fixed, share = max(fixed, rule.abs_tol, width * least) * _ROUNDING, max(rule.rel_tol, width) * _ROUNDING
    return [room if (room := share * size) > fixed else fixed for size in map(abs, expected)]


def compare_point(
    key: Key, expected: float, actual: float, room: float, rule: Rule, float32: bool = False
) -> Point:
    low = None if rule.better is Better.LOWER else expected - room
    high = None if rule.better is Better.HIGHER else expected + room
    bad = not is_within(actual, low, high) and not (float32 and same_float32(expected, actual))
    return (
        Point(key, expected, actual, bad=bad) if rule.exact else Point(key, expected, actual, low, high, bad)
    )


def is_within(value: float, low: float | None, high: float | None) -> bool:
    return (low is None or value >= low) and (high is None or value <= high)


def mean_of(values: Iterable[float]) -> float:
    numbers = list(values)
    if math.isfinite(total := sum(numbers)):
        return total / (len(numbers) or 1)
    return sum(number / len(numbers) for number in numbers)  # huge values overflow when added first


def narrowed(values: Sequence[float]) -> Sequence[float]:
    """As float32, unless one is too large for that."""
    stored = array("f", values).tolist()
    return stored if all(map(math.isfinite, stored)) else values


def same_float32(first: float, second: float) -> bool:
    pair = array("f", (first, second))
    return pair[0] == pair[1] and math.isfinite(pair[0])


def kept_places(count: int, bad: Sequence[int] = ()) -> Sequence[int]:
    """Evenly spaced points, bad ones for choice, with the last one and the first bad one's neighbours."""
    if count <= KEPT_POINTS:
        return range(count)
    stride = math.ceil(count / KEPT_POINTS)
    kept = {count - 1}
    for start in range(0, count, stride):
        index = bisect_left(bad, start)
        kept.add(bad[index] if index < len(bad) and bad[index] < start + stride else start)
    if bad:
        kept.update(range(max(bad[0] - _NEIGHBOURS, 0), min(bad[0] + _NEIGHBOURS + 1, count)))
    return sorted(kept)


def thinned(points: Sequence[Point]) -> tuple[Point, ...]:
    bad = [place for place, point in enumerate(points) if point.bad]
    return tuple(points[place] for place in kept_places(len(points), bad))


def are_numbers(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {float, int}
