"""The numbers behind the page's plots, packed small."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.compare.inference import summary
from ci_gen.compare.points import thinned
from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.golden.read import load_golden
from ci_gen.metrics.series import Key, Value
from ci_gen.reports.escaping import one_line
from ci_gen.reports.job_text import MetricOverRepeats
from ci_gen.results.result import Cause, Result

_LARGEST = 1e100  # keeps the sums and ratios of a plot finite


def with_candidates(result: Result, folder: Path) -> Result:
    """Adds what would become the golden of a job or a metric that has none. No verdict holds those values."""
    lacking = {
        one.metric
        for verdict in result.verdicts
        for one in verdict.failures
        if one.finding is Finding.NO_GOLDEN
    }
    if not lacking and result.cause is not Cause.MISSING_GOLDEN:
        return result
    try:
        runs = [load_golden(folder / Path(name).name) for name in result.candidates]
        new = [
            Verdict(
                tuple(
                    _unjudged(name, run.series(name).values)
                    for name in run.metric_names
                    if name in lacking or not lacking
                ),
                repeat=number,
            )
            for number, run in enumerate(runs, 1)
        ]
    except InputError:
        return result  # the folder came without them
    judged = (
        replace(
            verdict, metrics=tuple(one for one in verdict.metrics if one.finding is not Finding.NO_GOLDEN)
        )
        for verdict in result.verdicts
    )
    return replace(result, verdicts=(*new, *judged)) if new else result


def _unjudged(metric: str, values: Mapping[Key, Value]) -> MetricVerdict:
    points = thinned([Point(key, None, summary(value)) for key, value in values.items()])
    return MetricVerdict(
        metric, Finding.NO_GOLDEN, "has no golden; these values would become it", points=points
    )


def can_plot(comparison: MetricOverRepeats) -> bool:
    return any(
        isinstance(value, float)
        for point in comparison.representative.points
        for value in (point.expected, point.actual)
    )


def packed(comparisons: Sequence[MetricOverRepeats]) -> str:
    text = json.dumps([_plot(comparison) for comparison in comparisons], separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _plot(comparison: MetricOverRepeats) -> dict[str, Any]:
    telling, overall = comparison.representative, comparison.representative.overall
    return {
        "firstBad": _key(telling.first_bad) if telling.first_bad is not None else None,
        "overall": overall and {"label": _key(overall.key), **_series([overall]), **_band([overall])},
        # Then the band holds for the median, and says nothing of any one step.
        "bandIsOverall": bool(overall) and all(_same_band(point, overall) for point in telling.points),
        "band": _series(telling.points) | _band(telling.points),
        "repeats": [_repeat(number, verdict) for number, verdict in comparison.repeats],
    }


def _repeat(number: int, verdict: MetricVerdict) -> dict[str, Any]:
    return {
        "number": number,
        "failed": verdict.finding not in (Finding.MATCH, Finding.NO_GOLDEN),
        **_series(verdict.points),
    }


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
    """A value as its distance from the expected one: a few digits of that show what sixteen of it would."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "infinite"
    if isinstance(value, float) and isinstance(point.expected, float):
        share = abs(value - point.expected) / (abs(value) or 1)
        return _rounded(value - point.expected, 8 if share > 1e-3 else 5)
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
