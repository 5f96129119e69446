"""Reduces a series to the numbers that its rule compares. Every command takes them from here."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.rules import Rule, Statistic, name_of
from ci_gen.compare.window import is_pooled, window
from ci_gen.metrics.series import Key, Series, Value

OVERALL = "overall"  # the level that shows stalls: the mean time, or the throughput of all steps together


def levels(series: Series, rule: Rule, keys: Sequence[Key] | None = None) -> dict[Key, float]:
    """Return the value at each judged key, or else the rule's statistic and the level that shows stalls.

    It is empty unless the values are finite numbers. `keys` narrows it to those that two series share.
    """
    keys = window(series, rule) if keys is None else keys
    values = column(series, keys, rule)
    if not (values and are_numbers(values) and all(map(math.isfinite, values))):
        return {}
    if not is_pooled(series, rule):
        return dict(zip(keys, values, strict=True))
    found: dict[Key, float] = {name_of(rule): statistic_of(values, rule)}
    if rule.max_total and rule.kind.is_speed and min(values) > 0:
        time = mean_time(values, rule)
        found[OVERALL] = time if rule.kind is MetricKind.TIME else 1 / time
    return found


def main_level(found: Mapping[Key, float], rule: Rule) -> float:
    """Return the one number that stands for a series' levels, as in a trend."""
    if name_of(rule) in found:
        return found[name_of(rule)]
    values = list(found.values())
    if isinstance(next(iter(found)), str):
        # Labelled values differ in size, and each should count alike.
        return statistics.geometric_mean(values) if min(values) > 0 else statistics.median_low(values)
    if rule.kind.is_speed:
        return statistics.median(values)
    return max(values) if rule.kind is MetricKind.MEMORY else values[-1]


def column(series: Series, keys: Sequence[Key], rule: Rule) -> list[Any]:
    """Return the values at these keys, with a list of samples as the one number that the rule makes of it."""
    values = list(map(series.values.__getitem__, keys))
    return [reduced(value, rule) for value in values] if series.is_labelled else values


def statistic_of(values: Sequence[float], rule: Rule) -> float:
    if rule.statistic is Statistic.LAST:
        return values[-1]
    if rule.statistic is Statistic.MEAN:
        return mean_of(values)
    if rule.statistic is not Statistic.PERCENTILE:
        return statistics.median(values)
    ordered = sorted(values)
    place = (len(values) - 1) * rule.percentile / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def mean_time(values: Sequence[float], rule: Rule) -> float:
    """Return the mean time of a step, from its times or its throughputs."""
    if rule.kind is MetricKind.TIME:
        return mean_of(values)
    return mean_of([1 / value if value else math.inf for value in values])


def reduced(value: Value, rule: Rule) -> Value:
    """Under a statistic, a list is repeated samples, of which the first is warm-up unless the rule says."""
    if isinstance(value, tuple) and value and rule.is_pooled:
        samples = value[1 if rule.warmup is None else rule.warmup :] or value[-1:]
        return statistic_of(samples[-(rule.last or 0) :], rule)
    return value
