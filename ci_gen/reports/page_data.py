"""The numbers behind a job's plots, packed small. The page unpacks them when the job is opened."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

from ci_gen.base.verdict import MetricVerdict, Point
from ci_gen.reports.plain import one_line
from ci_gen.reports.story import Comparison

_LARGEST = 1e100  # keeps the sums and ratios of a plot finite


def can_plot(comparison: Comparison) -> bool:
    return any(
        isinstance(value, float)
        for point in comparison.telling.points
        for value in (point.expected, point.actual)
    )


def packed(comparisons: Sequence[Comparison]) -> str:
    text = json.dumps([_plot(comparison) for comparison in comparisons], separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _plot(comparison: Comparison) -> dict[str, Any]:
    telling, overall = comparison.telling, comparison.telling.overall
    return {
        "firstBad": _key(telling.first_bad) if telling.first_bad is not None else None,
        "overall": overall and {"label": _key(overall.key), **_series([overall]), **_band([overall])},
        # Then the band holds for the median, and says nothing of any one step.
        "bandIsOverall": bool(overall) and all(_same_band(point, overall) for point in telling.points),
        "band": _series(telling.points) | _band(telling.points),
        "repeats": [_repeat(number, verdict) for number, verdict in comparison.repeats],
    }


def _repeat(number: int, verdict: MetricVerdict) -> dict[str, Any]:
    return {"number": number, "failed": not verdict.passed, **_series(verdict.points)}


def _series(points: Sequence[Point]) -> dict[str, Any]:
    return {
        "keys": [_key(point.key) for point in points],
        "expected": [_rounded(point.expected, 8) for point in points],
        "offset": [_offset(point.actual, point) for point in points],
    }


def _band(points: Sequence[Point]) -> dict[str, Any]:
    return {
        "low": [_offset(point.low, point) for point in points],
        "high": [_offset(point.high, point) for point in points],
    }


def _offset(value: float | str | None, point: Point) -> float | str | None:
    """A value as its distance from the expected one: four digits of that show what sixteen of it would."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "infinite"
    if isinstance(value, float) and isinstance(point.expected, float):
        return _rounded(value - point.expected, 4)
    return _rounded(value, 8)


def _rounded(value: float | str | None, digits: int) -> float | None:
    if not isinstance(value, float) or math.isnan(value):
        return None
    if not 1 / _LARGEST < abs(value) < _LARGEST:
        return math.copysign(_LARGEST, value) if abs(value) > 1 else 0.0
    return float(f"{value:.{digits}g}")


def _same_band(point: Point, other: Point | None) -> bool:
    return other is not None and (point.low, point.high) == (other.low, other.high)


def _key(key: int | str) -> int | str:
    return one_line(key) if isinstance(key, str) else key
