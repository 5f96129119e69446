"""The one number that a rule makes of many values, where it does not judge each."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence

from ci_gen.compare.points import mean_of
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.metrics.series import Value

NAME = re.compile(r"(median|mean|last|p[0-9.]+)( of the last [0-9]+)?")


def pooled(values: Sequence[float], rule: Rule) -> float:
    if rule.statistic is Statistic.LAST:
        return values[-1]
    if rule.statistic is Statistic.MEAN:
        return mean_of(values)
    if rule.statistic is not Statistic.PERCENTILE:
        return statistics.median(values)
    ordered, place = sorted(values), (len(values) - 1) * rule.percentile / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def name_of(rule: Rule) -> str:
    """Also the key of its noise band, so that one statistic's band is never used for another."""
    name = f"p{rule.percentile:g}" if rule.statistic is Statistic.PERCENTILE else rule.statistic.value
    return f"{name} of the last {rule.last}" if rule.last and rule.statistic is not Statistic.LAST else name


def reduced(value: Value, rule: Rule) -> Value:
    """Under a statistic, a list is repeated samples, of which the first is warm-up unless the rule says."""
    if isinstance(value, tuple) and value and rule.is_pooled:
        samples = value[1 if rule.warmup is None else rule.warmup :] or value[-1:]
        return pooled(samples[-(rule.last or 0) :], rule)
    return value
