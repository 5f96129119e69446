"""The allowed range round one value, and the points that a verdict keeps."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Sequence

from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.verdict import Point
from ci_gen.metrics.series import Key, Precision

KEPT_POINTS = 300
_NEIGHBOURS = 3
_ROUNDING = 1 + 1e-9  # a change of just the tolerance passes


def allowance(expected: float, rule: Rule, noise: float, precision: Precision) -> float:
    """How far a value may lie from the expected one. `noise` is the band's width there."""
    half_digit = 0.5 * 10.0**-precision if isinstance(precision, int) else 0.0
    tolerance = 0.0 if rule.exact else max(rule.rel_tol * abs(expected), rule.abs_tol, noise)
    return max(tolerance, half_digit) * _ROUNDING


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
    """Divides first, so that huge values do not overflow."""
    numbers = list(values)
    return sum(number / len(numbers) for number in numbers)


def same_float32(first: float, second: float) -> bool:
    narrowed = array("f", (first, second))
    return narrowed[0] == narrowed[1] and math.isfinite(narrowed[0])


def thinned(points: Sequence[Point]) -> tuple[Point, ...]:
    """Evenly spaced points, bad ones for choice, with the last one and the first bad one's neighbours."""
    if len(points) <= KEPT_POINTS:
        return tuple(points)
    stride = math.ceil(len(points) / KEPT_POINTS)
    kept = {len(points) - 1}
    for start in range(0, len(points), stride):
        group = range(start, min(start + stride, len(points)))
        kept.add(next((index for index in group if points[index].bad), start))
    if (first := next((index for index, point in enumerate(points) if point.bad), None)) is not None:
        kept.update(range(max(first - _NEIGHBOURS, 0), min(first + _NEIGHBOURS + 1, len(points))))
    return tuple(points[index] for index in sorted(kept))
