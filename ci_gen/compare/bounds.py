"""The checks that need no reference: a metric must be present, finite, possible and within its bounds.

Throughout, `partial` means that the run has not reached its end, so that missing values are no failure.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ci_gen.base.errors import suggest
from ci_gen.base.message import Message
from ci_gen.base.scalars import counted
from ci_gen.compare.inference import display_value
from ci_gen.compare.levels import reduce_samples, statistic_of
from ci_gen.compare.points import indexes_to_keep, is_within
from ci_gen.compare.rules import Rule, can_be_negative, statistic_name
from ci_gen.compare.verdict import Finding, MetricVerdict, NoteCode, Point
from ci_gen.compare.window import judged_keys_of, uses_statistic
from ci_gen.compare.wording import at_key, describe_bounds, describe_statistic
from ci_gen.metrics.series import Key, Measurements, Series, Value, is_finite


def missing_metric_verdict(metric: str, run: Measurements) -> MetricVerdict:
    """Return the failure for a metric that the run did not log, with hints on what it has instead."""
    notes = run.hints
    other_names = (set(run.others) or run.series.keys()) - {metric}
    if other_names:
        notes = (*notes, suggest(metric, other_names, "The run has"))
    if not notes:
        notes = ("The run left no metrics at all.",)
    return MetricVerdict(metric, Finding.INCOMPLETE, "is missing from the run", notes=notes)


def unjudged_verdict(metric: str) -> MetricVerdict:
    """Return the pass for a metric that a partial run gives no way to judge."""
    return MetricVerdict(metric, Finding.MATCH, "had nothing to judge when the run ended")


def empty_window_verdict(metric: str, series: Series, rule: Rule) -> MetricVerdict:
    """Return the failure for a series of which the rule leaves no step to judge."""
    if not series.values:
        message = "has no value in the golden, so nothing was compared"
        return MetricVerdict(metric, Finding.INCOMPLETE, message)

    steps = f"after its warm-up of {rule.warmup_steps} steps"
    if rule.until is not None:
        steps += f" and up to step {rule.until}"
    return MetricVerdict(
        metric,
        Finding.INCOMPLETE,
        f"has no step {steps}, so nothing was compared",
        notes=("The test is too short: run more steps, or set a lower 'warmup' in CHECKS.",),
    )


def all_finite(series: Series) -> bool:
    """Return whether the series is free of NaN and infinity."""
    values: Any = series.values.values()
    if series.is_labelled:
        return all(map(is_finite, values))
    # A step's value is always a number. The sum is quickest, but it may overflow although they are finite.
    return math.isfinite(sum(values)) or all(map(math.isfinite, values))


def check_all_finite(metric: str, series: Series, expected: Series | None = None) -> MetricVerdict | None:
    """Return a failure if the series holds NaN or infinity. `expected` is only shown beside it."""
    if all_finite(series):
        return None
    keys = list(series.values)
    values = list(series.values.values())
    bad = [index for index, value in enumerate(values) if not is_finite(value)]

    expected_values: Mapping[Key, Value] = {}
    if expected and not expected.sampling:  # The keys of a list-form golden are not steps.
        expected_values = expected.values
    points = []
    for index in indexes_to_keep(len(keys), bad):
        key = keys[index]
        shown_expected = None
        if key in expected_values:
            shown_expected = display_value(expected_values[key])
        points.append(
            Point(key, shown_expected, display_value(values[index]), bad=not is_finite(values[index]))
        )

    first_bad = keys[bad[0]]
    return MetricVerdict(
        metric,
        Finding.NOT_FINITE,
        _describe_non_finite(values[bad[0]]) + at_key(first_bad),
        rule="finite",
        compared=len(keys),
        bad=len(bad),
        first_bad=first_bad,
        points=tuple(points),
    )


def _describe_non_finite(value: Value) -> str:
    if not isinstance(value, float):
        return "holds NaN or infinity"
    if math.isnan(value):
        return "is NaN"
    return "is infinite"


def check_possible(
    metric: str, series: Series, rule: Rule, expected: Series | None, partial: bool
) -> MetricVerdict | None:
    """Return a failure if the series has a value that its kind rules out, such as a negative time.

    A broken clock or counter must not pass as a gain. Some trainers log such values as placeholders,
    so they are allowed if `expected` has them too. Without `expected`, only the judged statistic counts.
    """
    if can_be_negative(metric, rule.kind):
        return None
    keys, numbers = _judged_numbers(series, rule)
    lowest = min(numbers, default=1)
    if lowest > 0:
        return None

    expected_numbers: dict[Key, float] = {}
    if expected:
        expected_numbers = dict(zip(*_judged_numbers(expected, rule), strict=True))
    by_statistic = uses_statistic(series, rule)

    if expected_numbers:
        forbids_negative = min(expected_numbers.values()) >= 0
    else:
        forbids_negative = not by_statistic
    if lowest < 0 and forbids_negative:
        for key, number in zip(keys, numbers, strict=True):
            if number < 0:
                point = Point(key, expected_numbers.get(key), number, bad=True)
                return _impossible_verdict(metric, rule, point, f"is {number:g}{at_key(key)}")

    if by_statistic:
        if partial:
            return None
        return _check_statistic_is_possible(metric, numbers, list(expected_numbers.values()), rule)

    if not rule.kind.is_numerics:
        for key, number in zip(keys, numbers, strict=True):
            if number == 0 and expected_numbers.get(key, 0) > 0:
                point = Point(key, expected_numbers[key], number, bad=True)
                return _impossible_verdict(metric, rule, point, f"is 0{at_key(key)}")
    return None


def _check_statistic_is_possible(
    metric: str, numbers: Sequence[float], expected_numbers: Sequence[float], rule: Rule
) -> MetricVerdict | None:
    """Return a failure if the statistic is negative with no reference, or a speed's is no longer positive."""
    actual = statistic_of(numbers, rule)
    expected = None
    if expected_numbers:
        expected = statistic_of(expected_numbers, rule)
        is_impossible = rule.kind.is_speed and actual <= 0 < expected
    else:
        is_impossible = actual < 0
    if not is_impossible:
        return None
    point = Point(statistic_name(rule), expected, actual, bad=True)
    return _impossible_verdict(metric, rule, point, f"has a {describe_statistic(rule)} of {actual:g}")


def _impossible_verdict(metric: str, rule: Rule, point: Point, description: str) -> MetricVerdict:
    return MetricVerdict(
        metric,
        Finding.IMPOSSIBLE,
        f"{description}, which no {rule.kind.value} can be",
        bad=1,
        first_bad=point.key,
        points=(point,),
        notes=("Fix what measures it. If the value is right, give the metric 'kind: other' in CHECKS.",),
    )


def judge_bounds(metric: str, series: Series, rule: Rule, partial: bool) -> MetricVerdict:
    """Judge a finite series by the rule's `min` and `max`. It passes if the rule has neither."""
    if not rule.has_bounds:
        return _finite_verdict(metric, series)

    keys, numbers = _judged_numbers(series, rule)
    by_statistic = uses_statistic(series, rule)
    # A statistic and the last steps are known only when the run has ended.
    if partial and (by_statistic or rule.last or not numbers):
        return unjudged_verdict(metric)
    if not numbers:
        return empty_window_verdict(metric, series, rule)

    compared = len(numbers)
    if by_statistic:
        keys = [statistic_name(rule)]
        numbers = [statistic_of(numbers, rule)]
    bad = [index for index, number in enumerate(numbers) if not is_within(number, rule.min, rule.max)]
    points = []
    for index in indexes_to_keep(len(numbers), bad):
        is_bad = not is_within(numbers[index], rule.min, rule.max)
        points.append(Point(keys[index], None, numbers[index], rule.min, rule.max, is_bad))

    if len(bad) <= outliers_allowed(rule, len(numbers), partial):
        verdict = MetricVerdict(
            metric,
            Finding.MATCH,
            "is within its bounds",
            rule=describe_bounds(rule),
            compared=compared,
            points=tuple(points),
        )
        if bad:
            template = "{values} out of bounds forgiven."
            note = Message.of(NoteCode.OUT_OF_BOUNDS_FORGIVEN, template, values=counted(len(bad), "value"))
            verdict = verdict.with_notes(note)
        return verdict

    first_bad = keys[bad[0]]
    if by_statistic:
        message = f"has its {describe_statistic(rule)} out of bounds"
    else:
        message = f"is out of bounds{at_key(first_bad)}"
    return MetricVerdict(
        metric,
        Finding.MISMATCH,
        message,
        rule=describe_bounds(rule),
        compared=compared,
        bad=len(bad),
        first_bad=first_bad,
        points=tuple(points),
    )


def _finite_verdict(metric: str, series: Series) -> MetricVerdict:
    """Return the pass for a series that only had to be finite."""
    keys = list(series.values)
    kept_keys = [keys[index] for index in indexes_to_keep(len(keys))]
    points = tuple(Point(key, None, display_value(series.values[key])) for key in kept_keys)
    return MetricVerdict(metric, Finding.MATCH, "is finite", rule="finite", compared=len(keys), points=points)


def outliers_allowed(rule: Rule, count: int, partial: bool) -> int:
    """Return how many of `count` values may be wrong. In a complete run, that is never all of them."""
    if partial:
        return rule.outliers
    return min(rule.outliers, count - 1)


def _judged_numbers(series: Series, rule: Rule) -> tuple[Sequence[Key], Sequence[float]]:
    """Return the judged keys and their numbers, side by side.

    A list has its key once for each of its numbers. Text and routing are left out.
    """
    judged_keys = judged_keys_of(series, rule)
    if not series.is_labelled:
        values: list[Any] = list(map(series.values.__getitem__, judged_keys))
        return judged_keys, values

    keys: list[Key] = []
    numbers: list[float] = []
    for key in judged_keys:
        value = reduce_samples(series.values[key], rule)
        if isinstance(value, tuple):
            keys.extend([key] * len(value))
            numbers.extend(value)
        elif isinstance(value, (float, int)):
            keys.append(key)
            numbers.append(value)
    return keys, numbers
