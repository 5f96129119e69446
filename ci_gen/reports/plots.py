"""The data behind the report page's plots. assets/report_plot.js draws it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.compare.inference import display_value
from ci_gen.compare.points import downsample_points
from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.golden.read import load_golden
from ci_gen.metrics.series import Series
from ci_gen.reports import job_text
from ci_gen.reports.escaping import one_line
from ci_gen.reports.job_text import MetricOverRepeats
from ci_gen.results.result import Cause, Result, Status

# Values are limited to this range, which keeps the sums and ratios in a plot finite.
_LARGEST = 1e100
_SMALLEST = 1 / _LARGEST


def with_candidates(result: Result, folder: Path) -> Result:
    """Return the result with the values that would become the golden, for a job or a metric that has none.

    No verdict holds those values, so they are read from the candidate files in the job's folder.
    """
    new_metrics: set[str] = set()
    for verdict in result.verdicts:
        new_metrics.update(metric.metric for metric in verdict.metrics if metric.finding is Finding.NO_GOLDEN)
    if not new_metrics and result.cause is not Cause.MISSING_GOLDEN:
        return result
    if not result.candidates:
        return result

    verdicts = []
    try:
        for number, file_name in enumerate(result.candidates, 1):
            candidate = load_golden(folder / Path(file_name).name)
            # If no single metric lacks a golden, the whole job does.
            names = [name for name in candidate.metric_names if name in new_metrics or not new_metrics]
            metrics = tuple(_unjudged_verdict(name, candidate.series(name)) for name in names)
            verdicts.append(Verdict(metrics, repeat=number))
    except InputError:
        return result  # The folder was copied without them.

    for verdict in result.verdicts:
        judged = tuple(metric for metric in verdict.metrics if metric.finding is not Finding.NO_GOLDEN)
        verdicts.append(replace(verdict, metrics=judged))
    return replace(result, verdicts=tuple(verdicts))


def _unjudged_verdict(metric: str, series: Series) -> MetricVerdict:
    """Return a verdict that only carries a series' values."""
    points = downsample_points(
        [Point(key, None, display_value(value)) for key, value in series.values.items()]
    )
    description = "has no golden; these values would become it"
    return MetricVerdict(metric, Finding.NO_GOLDEN, description, points=points, unit=series.unit or "")


def can_plot(comparison: MetricOverRepeats) -> bool:
    """Return whether a metric has numbers, and not only text."""
    for point in comparison.representative.points:
        if isinstance(point.expected, float) or isinstance(point.actual, float):
            return True
    return False


def plot_data(comparison: MetricOverRepeats, result: Result) -> dict[str, Any]:
    """Return the JSON for one metric's plot: the reference with its band, and each repeat's curve."""
    verdict = comparison.representative
    first_bad = None
    if verdict.first_bad is not None:
        first_bad = _clean_key(verdict.first_bad)

    overall = None
    band_is_overall = False  # If so, the band limits the median or mean, and says nothing of any one step.
    if verdict.overall:
        points = [verdict.overall]
        overall = {"label": _clean_key(verdict.overall.key), **_band(points), "offset": _offsets(points)}
        limits = (verdict.overall.low, verdict.overall.high)
        band_is_overall = all((point.low, point.high) == limits for point in verdict.points)

    return {
        "metric": one_line(comparison.metric),
        "unit": one_line(verdict.unit),
        "reference": job_text.reference_name(result, comparison.against),
        "crashed": result.status is Status.CRASHED,
        "firstBad": first_bad,
        "overall": overall,
        "bandIsOverall": band_is_overall,
        "band": _band(verdict.points),
        "repeats": [_repeat(number, repeat) for number, repeat in comparison.repeats],
    }


def _repeat(number: int, verdict: MetricVerdict) -> dict[str, Any]:
    return {
        "number": number,
        "failed": verdict.finding not in (Finding.MATCH, Finding.NO_GOLDEN),
        **_reference(verdict.points),
        "offset": _offsets(verdict.points),
    }


def _reference(points: Sequence[Point]) -> dict[str, Any]:
    """Return the points' keys and expected values, as parallel lists."""
    return {
        "keys": [_clean_key(point.key) for point in points],
        "expected": [_rounded(point.expected, ".8g") for point in points],
    }


def _band(points: Sequence[Point]) -> dict[str, Any]:
    """Return the points' keys, expected values and allowed range, as parallel lists."""
    return {
        **_reference(points),
        "low": [_offset(point.low, point.expected) for point in points],
        "high": [_offset(point.high, point.expected) for point in points],
    }


def _offsets(points: Sequence[Point]) -> list[float | str | None]:
    return [_offset(point.actual, point.expected) for point in points]


def _offset(value: float | str | None, expected: float | str | None) -> float | str | None:
    """Return a value's distance from the expected one, of which a few digits show what sixteen of it would.

    With no expected number, that is the value itself. NaN and infinity become words, and text becomes None.
    """
    if not isinstance(value, float):
        return None
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "infinite"
    if not isinstance(expected, float):
        return _rounded(value, ".8g")
    offset = value - expected
    is_small = abs(offset) <= 1e-3 * (abs(value) or 1)
    return _rounded(offset, ".5g" if is_small else ".8g")


def _rounded(value: float | str | None, number_format: str) -> float | None:
    """Round a number as the format does, and limit its size. Return None for NaN and for text."""
    if not isinstance(value, float):
        return None
    if _SMALLEST < abs(value) < _LARGEST:
        return float(format(value, number_format))
    if math.isnan(value):
        return None
    if abs(value) > 1:
        return math.copysign(_LARGEST, value)
    return 0.0


def _clean_key(key: int | str) -> int | str:
    return one_line(key) if isinstance(key, str) else key
