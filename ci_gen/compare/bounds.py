"""A metric with nothing to hold it against: it is there, finite, possible and within its bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ci_gen.base.errors import suggest
from ci_gen.base.scalars import counted
from ci_gen.compare.inference import summary
from ci_gen.compare.levels import reduced, statistic_of
from ci_gen.compare.notes import Note, NoteCode
from ci_gen.compare.points import is_within, kept_places
from ci_gen.compare.rules import Rule, can_be_negative, name_of
from ci_gen.compare.verdict import Finding, MetricVerdict, Point
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import at, describe_bounds, statistic_words
from ci_gen.metrics.series import Key, Measurements, Series, Value, is_finite


def absent(metric: str, run: Measurements, partial: bool) -> MetricVerdict:
    if partial:
        return unjudged(metric)
    names = set(run.others) or run.series.keys() - {metric}
    notes = (*run.hints, suggest(metric, names, "The run has")) if names else run.hints
    return MetricVerdict(
        metric,
        Finding.INCOMPLETE,
        "is missing from the run",
        notes=notes or ("The run left no metrics at all.",),
    )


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
        f"has no step after its warm-up of {rule.warmup_steps} steps{until}, so nothing was compared",
        notes=("The test is too short: run more steps, or set a lower 'warmup' in CHECKS.",),
    )


def all_finite(series: Series) -> bool:
    values: Any = series.values.values()
    return all(map(is_finite if series.is_labelled else math.isfinite, values))


def not_finite(metric: str, series: Series, expected: Series | None = None) -> MetricVerdict | None:
    if all_finite(series):
        return None
    keys, values = list(series.values), list(series.values.values())
    bad = [place for place, value in enumerate(values) if not is_finite(value)]
    known = expected.values if expected and not expected.sampling else {}
    points = tuple(
        Point(key, summary(known[key]) if key in known else None, summary(value), bad=not is_finite(value))
        for key, value in ((keys[place], values[place]) for place in kept_places(len(keys), bad))
    )
    key, first = keys[bad[0]], values[bad[0]]
    words = (
        "holds NaN or infinity"
        if not isinstance(first, float)
        else "is NaN"
        if math.isnan(first)
        else "is infinite"
    )
    return MetricVerdict(
        metric, Finding.NOT_FINITE, words + at(key), "finite", len(keys), len(bad), key, points
    )


def impossible(
    metric: str, series: Series, rule: Rule, expected: Series | None, partial: bool
) -> MetricVerdict | None:
    """A broken clock or counter must not pass as a gain. Some trainers log such values as placeholders,
    so what the reference has too is allowed, and with no reference only the judged statistic counts.
    """
    if can_be_negative(metric, rule.kind):
        return None
    found = _judged_numbers(series, rule)
    lowest = min(found[1], default=1)
    if lowest > 0:
        return None
    known = dict(zip(*_judged_numbers(expected, rule), strict=True)) if expected else {}
    by_statistic = is_pooled(series, rule)
    if lowest < 0 and min(known.values(), default=0) >= 0 and (known or not by_statistic):
        key, value = next(pair for pair in zip(*found, strict=True) if pair[1] < 0)
        return _impossible(
            metric, rule, Point(key, known.get(key), value, bad=True), f"is {value:g}{at(key)}"
        )
    if by_statistic and not partial:
        value, before = (
            statistic_of(found[1], rule),
            statistic_of(list(known.values()), rule) if known else None,
        )
        if (value < 0 and before is None) or (value <= 0 < (before or 0) and rule.kind.is_speed):
            point = Point(name_of(rule), before, value, bad=True)
            return _impossible(metric, rule, point, f"has a {statistic_words(rule)} of {value:g}")
    elif not by_statistic and not rule.kind.is_numerics:
        for key, value in zip(*found, strict=True):
            if value == 0 < known.get(key, 0):
                return _impossible(metric, rule, Point(key, known[key], value, bad=True), f"is 0{at(key)}")
    return None


def _impossible(metric: str, rule: Rule, point: Point, words: str) -> MetricVerdict:
    return MetricVerdict(
        metric,
        Finding.IMPOSSIBLE,
        f"{words}, which no {rule.kind.value} can be",
        bad=1,
        first_bad=point.key,
        points=(point,),
        notes=("Fix what measures it. If the value is right, give the metric 'kind: other' in CHECKS.",),
    )


def _judged_numbers(series: Series, rule: Rule) -> tuple[Sequence[Key], Sequence[float]]:
    """Keys and numbers. A list has its key once for each number."""
    keys = window(series, rule)
    values: list[Any] = list(map(series.values.__getitem__, keys))
    if not series.is_labelled:
        return keys, values
    pairs = [(key, number) for key in keys for number in _numbers(series.values[key], rule)]
    return [key for key, _ in pairs], [number for _, number in pairs]


def within_bounds(metric: str, series: Series, rule: Rule, partial: bool) -> MetricVerdict:
    """For a finite series."""
    if rule.min is None and rule.max is None:
        keys = list(series.values)
        points = [Point(keys[n], None, summary(series.values[keys[n]])) for n in kept_places(len(keys))]
        return MetricVerdict(metric, Finding.MATCH, "is finite", "finite", len(keys), points=tuple(points))
    values = list(zip(*_judged_numbers(series, rule), strict=True))
    by_statistic = is_pooled(series, rule)
    if partial and (by_statistic or rule.last or not values):
        return unjudged(metric)
    if not values:
        return empty_window(metric, series, rule)
    count = len(values)
    if by_statistic:
        values = [(name_of(rule), statistic_of([number for _, number in values], rule))]
    bad = [place for place, (_, number) in enumerate(values) if not is_within(number, rule.min, rule.max)]
    points = [
        Point(key, None, number, rule.min, rule.max, not is_within(number, rule.min, rule.max))
        for key, number in map(values.__getitem__, kept_places(len(values), bad))
    ]
    bounds = describe_bounds(rule)
    if len(bad) <= (rule.outliers if partial else outliers_allowed(rule, len(values))):
        text = f"{counted(len(bad), 'value')} out of bounds forgiven."
        notes = (Note.of(NoteCode.OUT_OF_BOUNDS_FORGIVEN, text),) if bad else ()
        words = "is within its bounds"
        return MetricVerdict(metric, Finding.MATCH, words, bounds, count, points=tuple(points), notes=notes)
    first = values[bad[0]][0]
    words = (
        f"has its {statistic_words(rule)} out of bounds" if by_statistic else f"is out of bounds{at(first)}"
    )
    return MetricVerdict(metric, Finding.MISMATCH, words, bounds, count, len(bad), first, tuple(points))


def outliers_allowed(rule: Rule, points: int) -> int:
    """Never all of the points."""
    return min(rule.outliers, points - 1)


def _numbers(value: Value, rule: Rule) -> tuple[float, ...]:
    value = reduced(value, rule)
    return value if isinstance(value, tuple) else (value,) if isinstance(value, (float, int)) else ()
