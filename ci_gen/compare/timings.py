"""Judges a time or a throughput by the median of its repeats, so that one unlucky run decides nothing."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import levels, main_level, values_at
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.points import are_numbers
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.compare.window import uses_statistic
from ci_gen.metrics.series import Measurements, Series
from ci_gen.metrics.units import in_unit


def judge_median(
    metric: str, runs: Sequence[Measurements], rule: Rule, reference: Reference
) -> MetricVerdict:
    """Return the verdict on the median run. A run that is incomplete or not finite fails it regardless."""
    verdicts = [judge_metric(metric, run, rule, reference) for run in runs]
    for verdict in verdicts:
        if not verdict.finding.has_usable_values:
            return verdict
    if len(runs) == 1:
        return verdicts[0]

    series = _comparable_series(metric, runs, rule)
    if uses_statistic(series[0], rule):
        # Pick entire runs: a median of each step would erase stalls that come at other steps in each run.
        middle = _middle_runs(series, verdicts, rule)
        better_verdict = verdicts[middle[0]]
        if len(middle) == 1 or not better_verdict.passed:
            return better_verdict
        series = [series[index] for index in middle]

    median = _median_series(series, rule)
    if median is None:
        return _first_failure_or_first(verdicts)
    return judge_metric(metric, replace(runs[0], series={metric: median}), rule, reference)


def fastest_first(metric: str, runs: Sequence[Measurements], rule: Rule) -> list[int]:
    """Return the indexes of the runs, from the fastest to the slowest."""
    slowness = [_slowness(series, rule) for series in _comparable_series(metric, runs, rule)]
    return sorted(range(len(runs)), key=lambda index: slowness[index])


def _middle_runs(series: Sequence[Series], verdicts: Sequence[MetricVerdict], rule: Rule) -> list[int]:
    """Return the index of the middle run, or of the middle two with the better one first.

    A run that failed counts as slower than any that passed.
    """

    def sort_key(index: int) -> tuple[bool, float]:
        return not verdicts[index].passed, _slowness(series[index], rule)

    count = len(series)
    best_first = sorted(range(count), key=sort_key)
    return best_first[(count - 1) // 2 : count // 2 + 1]


def _first_failure_or_first(verdicts: Sequence[MetricVerdict]) -> MetricVerdict:
    for verdict in verdicts:
        if not verdict.passed:
            return verdict
    return verdicts[0]


def _comparable_series(metric: str, runs: Sequence[Measurements], rule: Rule) -> list[Series]:
    """Return the metric's series of each run, in the first run's unit and without skipped steps."""
    unit = runs[0].series[metric].unit
    return [in_unit(without_skipped_steps(metric, run.series[metric], rule), unit) for run in runs]


def _slowness(series: Series, rule: Rule) -> float:
    """Return a number that is larger for a slower run, for times and throughputs alike."""
    series_levels = levels(series, rule)
    if not series_levels:
        return 0.0
    level = main_level(series_levels, rule)
    if rule.kind is MetricKind.THROUGHPUT:
        return -level
    return level


def _median_series(runs: Sequence[Series], rule: Rule) -> Series | None:
    """Return the runs' median at each key that all have, or None if the values are not numbers."""
    keys = list(runs[0].values)
    for run in runs[1:]:
        keys = [key for key in keys if key in run.values]
    columns = [values_at(run, keys, rule) for run in runs]
    if not all(map(are_numbers, columns)):
        return None
    medians = map(statistics.median, zip(*columns, strict=True))
    return replace(runs[0], values=dict(zip(keys, medians, strict=True)), precision="full")
