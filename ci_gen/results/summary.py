"""One number for each metric of a job, which is all that the history keeps of its curves."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Better, Rule, name_of
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import is_pooled
from ci_gen.metrics.series import Measurements, Series


@dataclass(frozen=True)
class MetricSummary:
    metric: str
    kind: MetricKind
    better: Better
    value: float  # the median of the repeats
    statistic: str = ""  # only where the rule names another than its kind's usual one
    unit: str = ""  # where the log named one, and the same in every repeat


def summarize(repeats: Sequence[Measurements], checks: Checks) -> tuple[MetricSummary, ...]:
    summaries = []
    for metric in checks.metrics:
        rule = checks.rule(metric)
        logged = [
            without_skipped_steps(metric, run.series[metric], rule) for run in repeats if metric in run.series
        ]
        found = [levels(series, rule) for series in logged]
        values = [main_level(one, rule) for one in found if one]
        if values:
            statistic = _unusual_statistic(logged[0], rule)
            value = statistics.median_low(values)
            summaries.append(MetricSummary(metric, rule.kind, rule.better, value, statistic, _unit(logged)))
    return tuple(summaries)


def _unit(repeats: Sequence[Series]) -> str:
    """Return the unit that all the repeats have, or "" if they name none or differ."""
    units = {series.unit or "" for series in repeats}
    return units.pop() if len(units) == 1 else ""


def _unusual_statistic(series: Series, rule: Rule) -> str:
    usual = "median" if rule.kind.is_speed else "p100" if rule.kind is MetricKind.MEMORY else "last"
    return name_of(rule) if is_pooled(series, rule) and name_of(rule) != usual else ""
