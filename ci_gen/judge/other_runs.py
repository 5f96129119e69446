"""Compares a job with runs that were measured for it: at another commit, or of the job that SAME_AS names.

A loss is compared repeat by repeat. Speed and memory are compared once, over all repeats of both sides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.confidence import add_confidence_interval, show_without_judging
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.reference import Bands, Reference
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import Against, MetricVerdict
from ci_gen.golden.calibrate import GoldenMetric, calibrate_metric
from ci_gen.golden.sampling import resample
from ci_gen.metrics.series import Measurements, Series


def commit_reference(
    runs: tuple[Measurements, ...], checks: Checks, name: str = Against.BASE.words
) -> Reference:
    """Return the reference that a job's runs at another commit make."""
    series, bands = _aggregate(runs, checks)
    return Reference.of_other_commit(series, bands, runs, name)


def job_reference(runs: tuple[Measurements, ...], checks: Checks) -> Reference:
    """Return the reference that the runs of another job make."""
    series, bands = _aggregate(runs, checks)
    return Reference.of_other_job(series, bands, runs)


def find_divergence(runs: Sequence[Measurements], checks: Checks) -> str | None:
    """Describe a run that diverged so far that a noise band from these runs would pass anything."""
    for name in checks.metrics:
        logged = _series_of(name, runs)
        if not logged or not checks.rule(name).kind.is_numerics:
            continue
        description = _aggregate_metric(name, logged, checks).blown_up
        if description:
            return description
    return None


def rules_for_one_repeat(reference: Reference, checks: Checks) -> Checks:
    """Return the rules for a single repeat, which leave out what `compare_all_repeats` judges."""
    if reference.can_be_accepted:
        return checks
    only_bounds = (("golden", False), ("max_total", None))
    postponed = [(name, only_bounds) for name in _speed_and_memory(checks) if checks.rule(name).golden]
    return replace(checks, entries=(*checks.entries, *postponed))


def compare_all_repeats(
    reference: Reference, runs: Sequence[Measurements], checks: Checks
) -> Iterator[MetricVerdict]:
    """Judge the median timings of the runs, and their memory too if the reference has runs of its own."""
    if not reference.runs:
        yield from _judge_median_timings(reference, runs, checks)
        return
    for name in _speed_and_memory(checks):
        rule = checks.rule(name)
        own_series = _series_of(name, runs)
        if not own_series or not rule.golden:
            continue

        if rule.kind.is_speed:
            runs_with_metric = [run for run in runs if name in run.series]
            verdict = judge_median(name, runs_with_metric, rule, reference)
        else:
            typical_series = _aggregate_metric(name, own_series, checks).series
            verdict = judge_metric(name, Measurements({name: typical_series}), rule, reference)

        reference_series = _series_of(name, reference.runs)
        if not reference_series:
            yield verdict
        elif reference.against is Against.BASE or checks.applies_between_jobs(name):
            yield add_confidence_interval(verdict, reference_series, own_series, rule)
        else:
            yield show_without_judging(verdict, reference_series, own_series, rule)


def _judge_median_timings(
    reference: Reference, runs: Sequence[Measurements], checks: Checks
) -> Iterator[MetricVerdict]:
    """Judge the median of each timing by a golden or by its bounds, if there are several runs."""
    if len(runs) < 2:
        return
    for name in checks.metrics:
        rule = checks.rule(name)
        can_be_judged = reference.exists or not rule.golden
        if rule.kind.is_speed and can_be_judged:
            verdict = judge_median(name, runs, rule, reference)
            if verdict.finding.has_usable_values:  # Any other failure is in its repeat's own verdict.
                yield verdict


def _aggregate(runs: Sequence[Measurements], checks: Checks) -> tuple[dict[str, Series], Bands]:
    """Return the typical series and the noise band of each metric that the runs logged."""
    series = {}
    bands = {}
    for name in checks.metrics:
        logged = _series_of(name, runs)
        if not logged:
            continue
        aggregated = _aggregate_metric(name, logged, checks)
        series[name] = aggregated.series
        # A band from a few timings is far wider than the noise of their median.
        if not checks.rule(name).kind.is_speed:
            bands[name] = aggregated.band
    return series, bands


def _aggregate_metric(metric: str, runs: Sequence[Series], checks: Checks) -> GoldenMetric:
    """Combine one metric's runs as a golden would, but without the rule's rounding."""
    rule = checks.rule(metric)
    resampled = resample(metric, runs, replace(rule, precision=None))
    run_names = [f"repeat {number}" for number in range(1, len(runs) + 1)]
    return calibrate_metric(metric, resampled, run_names, rule, checks.approximate)


def _speed_and_memory(checks: Checks) -> list[str]:
    """Return the names of the metrics that depend on the machine's state."""
    return [name for name in checks.metrics if not checks.rule(name).kind.is_numerics]


def _series_of(metric: str, runs: Sequence[Measurements]) -> list[Series]:
    """Return the metric's series from each run that has it."""
    return [run.series[metric] for run in runs if metric in run.series]
