"""Reduces a series to its levels, which are the numbers that its rule compares.

Every command takes them from here, so that all agree on what a rule looks at.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.rules import Rule, Statistic, statistic_name
from ci_gen.compare.window import judged_keys_of, uses_statistic
from ci_gen.metrics.series import Key, Series, Value

OVERALL = "overall"  # the level that shows stalls: the mean time, or the throughput of all steps together


def levels(series: Series, rule: Rule, keys: Sequence[Key] | None = None) -> dict[Key, float]:
    """Return the value at each judged key, or else the rule's statistic and the level that shows stalls.

    It is empty unless the values are finite numbers. `keys` narrows it to those that two series share.
    """
    if keys is None:
        keys = judged_keys_of(series, rule)
    values = values_at(series, keys, rule)
    if not (values and are_numbers(values) and all(map(math.isfinite, values))):
        return {}
    if not uses_statistic(series, rule):
        return dict(zip(keys, values, strict=True))

    by_name: dict[Key, float] = {statistic_name(rule): statistic_of(values, rule)}
    if rule.max_total and rule.kind.is_speed and min(values) > 0:
        step_time = mean_time(values, rule)
        if rule.kind is MetricKind.TIME:
            by_name[OVERALL] = step_time
        else:
            by_name[OVERALL] = 1 / step_time
    return by_name


def main_level(series_levels: Mapping[Key, float], rule: Rule) -> float:
    """Return the one number that stands for a series' levels, as in a trend. They must not be empty."""
    if statistic_name(rule) in series_levels:
        return series_levels[statistic_name(rule)]

    values = list(series_levels.values())
    is_labelled = isinstance(next(iter(series_levels)), str)
    if is_labelled:
        # Labelled values differ in size, and each should count equally.
        if min(values) > 0:
            return statistics.geometric_mean(values)
        return statistics.median_low(values)
    if rule.kind.is_speed:
        return statistics.median(values)
    if rule.kind is MetricKind.MEMORY:
        return max(values)
    return values[-1]


def values_at(series: Series, keys: Sequence[Key], rule: Rule) -> list[Any]:
    """Return the values at these keys, with each list of samples reduced to the rule's statistic."""
    values = list(map(series.values.__getitem__, keys))
    if series.is_labelled:
        return [reduce_samples(value, rule) for value in values]
    return values


def statistic_of(values: Sequence[float], rule: Rule) -> float:
    """Return the rule's statistic of the values, or their median if the rule judges each value."""
    if rule.statistic is Statistic.LAST:
        return values[-1]
    if rule.statistic is Statistic.MEAN:
        return mean_of(values)
    if rule.statistic is Statistic.PERCENTILE:
        return _percentile(values, rule.percentile)
    return statistics.median(values)


def _percentile(values: Sequence[float], percentile: float) -> float:
    """Return a percentile, interpolated linearly between the two nearest values."""
    ordered = sorted(values)
    position = (len(values) - 1) * percentile / 100
    below = ordered[math.floor(position)]
    above = ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def mean_time(values: Sequence[float], rule: Rule) -> float:
    """Return the mean time of a step, from the steps' times or from their throughputs."""
    if rule.kind is MetricKind.TIME:
        return mean_of(values)
    return mean_of([1 / throughput if throughput else math.inf for throughput in values])


def reduce_samples(value: Value, rule: Rule) -> Value:
    """Return the rule's statistic of a list of repeated samples. Any other value stays as it is.

    A list counts as samples only under a rule with a statistic. Its first sample is warm-up by default.
    """
    if not (isinstance(value, tuple) and value and rule.uses_statistic):
        return value
    warmup = 1 if rule.warmup is None else rule.warmup
    samples = value[warmup:]
    if not samples:
        samples = value[-1:]
    if rule.last:
        samples = samples[-rule.last :]
    return statistic_of(samples, rule)
