"""Compares a job with runs that were measured for it: at another commit, or of the job that SAME_AS names.

A loss is compared repeat by repeat. Speed and memory are compared once, over all repeats of both sides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.confidence import only_shown, with_interval
from ci_gen.compare.metric import judge
from ci_gen.compare.reference import Bands, Reference
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.golden.calibrate import GoldenMetric, summarise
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
        description = _typical(name, logged, checks).blown_up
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
        yield from _median_timings(reference, runs, checks)
        return
    for name in _speed_and_memory(checks):
        theirs = _series_of(name, reference.runs)
        ours = _series_of(name, runs)
        rule = checks.rule(name)
        if not ours or not rule.golden:
            continue
        if rule.kind.is_speed:
            verdict = judge_median(name, [run for run in runs if name in run.series], rule, reference)
        else:
            verdict = judge(name, Measurements({name: _typical(name, ours, checks).series}), rule, reference)
        if not theirs:
            yield verdict
        elif reference.against is Against.BASE or checks.applies_between_jobs(name):
            yield with_interval(verdict, theirs, ours, rule)
        else:
            yield only_shown(verdict, theirs, ours, rule)


def _median_timings(
    reference: Reference, runs: Sequence[Measurements], checks: Checks
) -> Iterator[MetricVerdict]:
    if len(runs) < 2:
        return
    for name in checks.metrics:
        rule = checks.rule(name)
        if rule.kind.is_speed and (reference.exists or not rule.golden):
            verdict = judge_median(name, runs, rule, reference)
            if verdict.finding in (Finding.MATCH, Finding.MISMATCH):
                yield verdict


def _aggregate(runs: Sequence[Measurements], checks: Checks) -> tuple[dict[str, Series], Bands]:
    series = {}
    bands = {}
    for name in checks.metrics:
        logged = _series_of(name, runs)
        if not logged:
            continue
        typical = _typical(name, logged, checks)
        series[name] = typical.series
        # A band from a few timings is far wider than the noise of their median.
        if not checks.rule(name).kind.is_speed:
            bands[name] = typical.band
    return series, bands


def _speed_and_memory(checks: Checks) -> list[str]:
    return [name for name in checks.metrics if not checks.rule(name).kind.is_numerics]


def _series_of(metric: str, runs: Sequence[Measurements]) -> list[Series]:
    return [run.series[metric] for run in runs if metric in run.series]


def _typical(metric: str, runs: Sequence[Series], checks: Checks) -> GoldenMetric:
    names = [f"repeat {number}" for number in range(1, len(runs) + 1)]
    rule = checks.rule(metric)
    return summarise(
        metric, resample(metric, runs, replace(rule, precision=None)), names, rule, checks.approximate
    )
