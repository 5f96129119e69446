"""One number for each metric of a job, which is all that the history keeps of its curves."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.compare.checks import Checks
from ci_gen.compare.rules import Better, MetricKind, Rule
from ci_gen.compare.window import window
from ci_gen.metrics.series import Key, Measurements, Series


@dataclass(frozen=True)
class Summary:
    metric: str
    kind: MetricKind
    better: Better
    value: float  # the median of the repeats


def summarize(repeats: Sequence[Measurements], checks: Checks) -> tuple[Summary, ...]:
    summaries = []
    for metric in checks.metrics:
        rule = checks.rule(metric)
        found = [judged_numbers(run.series[metric], rule) for run in repeats if metric in run.series]
        if levels := [level(numbers, rule.kind) for numbers in found if numbers]:
            summaries.append(Summary(metric, rule.kind, rule.better, statistics.median_low(levels)))
    return tuple(summaries)


def judged_numbers(series: Series, rule: Rule) -> dict[Key, float]:
    """Empty unless all are finite numbers."""
    keys = window(series, rule)
    values = ((key, series.values[key]) for key in keys)
    numbers = {key: one for key, one in values if isinstance(one, (int, float)) and math.isfinite(one)}
    return numbers if len(numbers) == len(keys) else {}


def level(numbers: dict[Key, float], kind: MetricKind) -> float:
    values = list(numbers.values())
    if isinstance(next(iter(numbers)), str):
        # Labelled values differ in size, and each should count alike.
        return statistics.geometric_mean(values) if min(values) > 0 else statistics.median_low(values)
    if kind.is_speed:
        return statistics.median(values)
    return max(values) if kind is MetricKind.MEMORY else values[-1]
