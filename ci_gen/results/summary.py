"""One number for each metric of a job, which is all that the history keeps of its curves."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Better, Rule, statistic_name
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import uses_statistic
from ci_gen.metrics.series import Measurements, Series


@dataclass(frozen=True)
class MetricSummary:
    """The level of one metric in one job, such as its median step time or its last loss."""

    metric: str
    kind: MetricKind
    better: Better
    value: float  # the median of the repeats
    statistic: str = ""  # only if the rule names another one than is usual for its kind
    unit: str = ""  # only if the log named one, and the same in every repeat


def summarize(repeats: Sequence[Measurements], checks: Checks) -> tuple[MetricSummary, ...]:
    """Return a summary of each judged metric that the repeats logged."""
    summaries = []
    for metric in checks.metrics:
        rule = checks.rule(metric)
        logged = []
        values = []
        for run in repeats:
            if metric not in run.series:
                continue
            series = without_skipped_steps(metric, run.series[metric], rule)
            logged.append(series)
            series_levels = levels(series, rule)
            if series_levels:
                values.append(main_level(series_levels, rule))
        if values:
            value = statistics.median_low(values)
            statistic = _unusual_statistic(logged[0], rule)
            summaries.append(MetricSummary(metric, rule.kind, rule.better, value, statistic, _unit(logged)))
    return tuple(summaries)


def _unit(repeats: Sequence[Series]) -> str:
    """Return the unit that all the repeats have, or "" if they name none or differ."""
    units = {series.unit or "" for series in repeats}
    return units.pop() if len(units) == 1 else ""


def _unusual_statistic(series: Series, rule: Rule) -> str:
    """Return the name of the rule's statistic, or "" if it is the one that its kind usually gets."""
    if rule.kind.is_speed:
        usual = "median"
    elif rule.kind is MetricKind.MEMORY:
        usual = "p100"
    else:
        usual = "last"
    if uses_statistic(series, rule) and statistic_name(rule) != usual:
        return statistic_name(rule)
    return ""
