"""Judges a time or a throughput by the median of its repeats, so that one unlucky run decides nothing."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import column, levels, main_level
from ci_gen.compare.metric import judge
from ci_gen.compare.points import are_numbers
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.compare.window import is_pooled
from ci_gen.metrics.series import Measurements, Series
from ci_gen.metrics.units import in_unit


def judge_median(
    metric: str, runs: Sequence[Measurements], rule: Rule, reference: Reference
) -> MetricVerdict:
    """Return the verdict on the median run. A run that is incomplete or not finite fails it regardless."""
    verdicts = [judge(metric, run, rule, reference) for run in runs]
    unusable = [one for one in verdicts if one.finding not in (Finding.MATCH, Finding.MISMATCH)]
    if unusable or len(runs) == 1:
        return (unusable or verdicts)[0]
    series = _comparable(metric, runs, rule)
    if is_pooled(series[0], rule):
        # A median of each step would erase stalls that come at other steps in each run.
        order = sorted(
            range(len(runs)), key=lambda at: (not verdicts[at].passed, _slowness(series[at], rule))
        )
        middle = order[(len(runs) - 1) // 2 : len(runs) // 2 + 1]
        if len(middle) == 1 or not verdicts[middle[0]].passed:
            return verdicts[middle[0]]
        series = [series[index] for index in middle]
    median = _median_series(series, rule)
    if median is None:
        return max(verdicts, key=lambda verdict: not verdict.passed)
    return judge(metric, replace(runs[0], series={metric: median}), rule, reference)


def fastest_first(metric: str, runs: Sequence[Measurements], rule: Rule) -> list[int]:
    """Return the indexes of the runs, in the order of their speed."""
    slowness = [_slowness(series, rule) for series in _comparable(metric, runs, rule)]
    return sorted(range(len(runs)), key=slowness.__getitem__)


def _comparable(metric: str, runs: Sequence[Measurements], rule: Rule) -> list[Series]:
    unit = runs[0].series[metric].unit
    return [in_unit(without_skipped_steps(metric, run.series[metric], rule), unit) for run in runs]


def _slowness(series: Series, rule: Rule) -> float:
    found = levels(series, rule)
    level = main_level(found, rule) if found else 0.0
    return -level if rule.kind is MetricKind.THROUGHPUT else level


def _median_series(runs: Sequence[Series], rule: Rule) -> Series | None:
    keys = [key for key in runs[0].values if all(key in run.values for run in runs)]
    columns = [column(run, keys, rule) for run in runs]
    if not all(map(are_numbers, columns)):
        return None
    medians = map(statistics.median, zip(*columns, strict=True))
    return replace(runs[0], values=dict(zip(keys, medians, strict=True)), precision="full")
