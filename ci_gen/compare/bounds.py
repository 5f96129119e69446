"""A metric with nothing to hold it against: it is there, finite and within its bounds."""

from __future__ import annotations

import math
import statistics

from ci_gen.base.errors import suggest
from ci_gen.compare.inference import summary
from ci_gen.compare.noise_band import MEDIAN
from ci_gen.compare.points import is_within, thinned
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.compare.verdict import Finding, MetricVerdict, Point
from ci_gen.compare.window import is_pooled, warmup_of, window
from ci_gen.compare.wording import at, describe_bounds
from ci_gen.metrics.series import Key, Measurements, Series, Value, is_finite


def absent(metric: str, run: Measurements, partial: bool) -> MetricVerdict:
    if partial:
        return unjudged(metric)
    names = set(run.others) or run.series.keys() - {metric}
    hint = suggest(metric, names, "The run has") if names else "The run left no metrics at all."
    return MetricVerdict(metric, Finding.INCOMPLETE, "is missing from the run", notes=(hint,))


def unjudged(metric: str) -> MetricVerdict:
    return MetricVerdict(metric, Finding.MATCH, "had nothing to judge when the run ended")


def empty_window(metric: str, series: Series, rule: Rule) -> MetricVerdict:
    if not series.values:
        return MetricVerdict(
            metric, Finding.INCOMPLETE, "has no value in the golden, so nothing was compared"
        )
    until = f" and up to step {rule.until}" if rule.until is not None else ""
    return MetricVerdict(
        metric,
        Finding.INCOMPLETE,
        f"has no step after its warm-up of {warmup_of(rule)} steps{until}, so nothing was compared",
        notes=("The test is too short: run more steps, or set a lower 'warmup' in CHECKS.",),
    )


def not_finite(metric: str, series: Series, expected: Series | None = None) -> MetricVerdict | None:
    bad = [key for key, value in series.values.items() if not is_finite(value)]
    if not bad:
        return None
    known = expected.values if expected and not expected.sampling else {}
    points = [
        Point(key, summary(known[key]) if key in known else None, summary(value), bad=not is_finite(value))
        for key, value in series.values.items()
    ]
    first = series.values[bad[0]]
    words = (
        "holds NaN or infinity"
        if not isinstance(first, float)
        else "is NaN"
        if math.isnan(first)
        else "is infinite"
    )
    return MetricVerdict(
        metric,
        Finding.NOT_FINITE,
        words + at(bad[0]),
        "finite",
        len(points),
        len(bad),
        bad[0],
        thinned(points),
    )


def within_bounds(metric: str, series: Series, rule: Rule, partial: bool) -> MetricVerdict:
    """For a finite series."""
    if rule.min is None and rule.max is None:
        points = [Point(key, None, summary(value)) for key, value in series.values.items()]
        return MetricVerdict(
            metric, Finding.MATCH, "is finite", "finite", len(points), points=thinned(points)
        )
    values: list[tuple[Key, float]] = [
        (key, number) for key in window(series, rule) for number in _numbers(series.values[key], rule)
    ]
    pooled = is_pooled(series, rule)
    if partial and (pooled or not values):
        return unjudged(metric)
    if not values:
        return empty_window(metric, series, rule)
    count = len(values)
    if pooled:
        values = [(MEDIAN, statistics.median(number for _, number in values))]
    points = [
        Point(key, None, number, rule.min, rule.max, not is_within(number, rule.min, rule.max))
        for key, number in values
    ]
    bad = [point.key for point in points if point.bad]
    bounds = describe_bounds(rule)
    if len(bad) <= outliers_allowed(rule, len(points)):
        return MetricVerdict(
            metric, Finding.MATCH, "is within its bounds", bounds, count, points=thinned(points)
        )
    words = "has its median out of bounds" if pooled else f"is out of bounds{at(bad[0])}"
    return MetricVerdict(metric, Finding.MISMATCH, words, bounds, count, len(bad), bad[0], thinned(points))


def outliers_allowed(rule: Rule, points: int) -> int:
    """Never all of the points."""
    return min(rule.outliers, points - 1)


def reduced(value: Value, rule: Rule) -> Value:
    """Under a median rule, a list is repeated samples, of which the first is warm-up unless the rule says."""
    if isinstance(value, tuple) and value and rule.statistic is Statistic.MEDIAN:
        return statistics.median(value[1 if rule.warmup is None else rule.warmup :] or value[-1:])
    return value


def _numbers(value: Value, rule: Rule) -> tuple[float, ...]:
    value = reduced(value, rule)
    return value if isinstance(value, tuple) else (value,) if isinstance(value, (float, int)) else ()
