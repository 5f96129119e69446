"""Arithmetic on single values: the allowed range around one, and which points a verdict keeps."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.verdict import Point
from ci_gen.metrics.series import Key, Precision

_KEPT_POINTS = 300
_KEPT_NEIGHBOURS = 3  # on each side of the first bad point
_ROUNDING_MARGIN = 1 + 1e-9  # lets a change of exactly the tolerance pass


def allowed_deviations(
    expected: Sequence[float],
    rule: Rule,
    precision: Precision,
    band_width: float = 0.0,
    band_least: float = 0.0,
) -> list[float]:
    """Return how far a value may lie from each expected one.

    That is the most that any of these allows: the rounding of the expected values, the rule's tolerances,
    and the noise band. An exact rule allows only the rounding.
    """
    rounding_error = 0.0
    if isinstance(precision, int):
        rounding_error = 0.5 * 10.0**-precision
    if rule.exact:
        return [rounding_error * _ROUNDING_MARGIN] * len(expected)

    absolute = max(rounding_error, rule.abs_tol, band_width * band_least) * _ROUNDING_MARGIN
    fraction = max(rule.rel_tol, band_width) * _ROUNDING_MARGIN
    deviations = []
    for size in map(abs, expected):
        relative = fraction * size
        if relative > absolute:  # Calling max() would be much slower on a long curve.
            deviations.append(relative)
        else:
            deviations.append(absolute)
    return deviations


def compare_point(
    key: Key, expected: float, actual: float, allowed: float, rule: Rule, float32: bool = False
) -> Point:
    """Return a point that is bad if `actual` is more than `allowed` away, other than on the better side.

    With `float32`, two values that are the same in that precision always match.
    """
    low: float | None = expected - allowed
    high: float | None = expected + allowed
    if rule.better is Better.LOWER:
        low = None
    elif rule.better is Better.HIGHER:
        high = None

    matches = is_within(actual, low, high) or (float32 and same_float32(expected, actual))
    if rule.exact:
        return Point(key, expected, actual, bad=not matches)  # There is no range to show.
    return Point(key, expected, actual, low, high, bad=not matches)


def is_within(value: float, low: float | None, high: float | None) -> bool:
    """Return whether the value lies in the range, ends included. None leaves that side open."""
    return (low is None or value >= low) and (high is None or value <= high)


def mean_of(values: Iterable[float]) -> float:
    """Return the mean, or 0 for no values. It does not overflow on huge ones."""
    numbers = list(values)
    total = sum(numbers)
    if math.isfinite(total):
        return total / (len(numbers) or 1)
    return sum(number / len(numbers) for number in numbers)


def as_float32(values: Sequence[float]) -> Sequence[float]:
    """Return the values rounded to float32, or unchanged if one is too large for that."""
    rounded = array("f", values).tolist()
    if all(map(math.isfinite, rounded)):
        return rounded
    return values


def same_float32(first: float, second: float) -> bool:
    """Return whether both numbers round to the same finite float32."""
    rounded = array("f", (first, second))
    return rounded[0] == rounded[1] and math.isfinite(rounded[0])


def indexes_to_keep(count: int, bad: Sequence[int] = ()) -> Sequence[int]:
    """Return the indexes of the points that a verdict keeps of `count`. `bad` has the failed ones, sorted.

    They are evenly spaced, with a bad point in place of a good one where possible. The last point and the
    neighbours of the first bad one are always kept.
    """
    if count <= _KEPT_POINTS:
        return range(count)

    kept = {count - 1}
    stride = math.ceil(count / _KEPT_POINTS)
    for start in range(0, count, stride):
        next_bad = bisect_left(bad, start)
        if next_bad < len(bad) and bad[next_bad] < start + stride:
            kept.add(bad[next_bad])
        else:
            kept.add(start)
    if bad:
        first_neighbour = max(bad[0] - _KEPT_NEIGHBOURS, 0)
        last_neighbour = min(bad[0] + _KEPT_NEIGHBOURS, count - 1)
        kept.update(range(first_neighbour, last_neighbour + 1))
    return sorted(kept)


def downsample_points(points: Sequence[Point]) -> tuple[Point, ...]:
    """Downsample the points to as many as a verdict keeps, preferring the bad ones."""
    bad = [index for index, point in enumerate(points) if point.bad]
    return tuple(points[index] for index in indexes_to_keep(len(points), bad))


def are_numbers(values: Iterable[object]) -> bool:
    """Return whether every value is a plain float or int."""
    return set(map(type, values)) <= {float, int}
