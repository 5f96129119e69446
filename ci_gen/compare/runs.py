"""The verdict on a run: on its own, or against its golden, the uninterrupted run or another repeat."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ci_gen.base.errors import bad_input
from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import Reference, judge
from ci_gen.compare.rules import Better
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Verdict
from ci_gen.compare.window import Extent
from ci_gen.metrics.series import Measurements, Series


def compare(
    reference: Reference, run: Measurements, checks: Checks, *, repeat: int = 1, partial: bool = False
) -> Verdict:
    """`partial` is for a run that was cut short: it fails only for what is wrong in the steps that it has."""
    metrics = wanted_metrics(checks)
    extent = Extent(_judged(run, metrics).last_step, _end(reference.series.values()))
    reference = replace(reference, extent=extent)
    verdicts = (judge(name, run, checks.rule(name), reference, partial) for name in metrics)
    return Verdict(tuple(verdicts), reference.against, repeat, run.warnings)


def check_finite(run: Measurements, checks: Checks, *, repeat: int = 1, partial: bool = False) -> Verdict:
    """Every metric is there, finite, and within its bounds if it has any."""
    metrics = checks.metrics if partial else wanted_metrics(checks)
    verdicts = (judge(name, run, checks.rule(name), None, partial) for name in metrics)
    return Verdict(tuple(verdicts), Against.GOLDEN, repeat, run.warnings)


def compare_resumed(
    full: Measurements,
    resumed: Measurements,
    checkpoint_step: int,
    checks: Checks,
    golden: Reference | None,
    *,
    repeat: int = 1,
    partial: bool = False,
) -> Verdict:
    """The golden lends only its precision and its noise bands."""
    verdicts = (
        _judge_resumed(name, full, resumed, checkpoint_step, checks, golden, partial)
        for name in wanted_metrics(checks)
    )
    return Verdict(tuple(verdicts), Against.UNINTERRUPTED_RUN, repeat, resumed.warnings)


def compare_repeats(
    first: Measurements, other: Measurements, checks: Checks, *, repeat: int, partial: bool = False
) -> Verdict | None:
    """Tells 'changed' from 'not reproducible'. None if no metric is meant to be the same each time."""
    verdicts = []
    for name in () if checks.approximate else checks.metrics:
        rule = checks.rule(name)
        if rule.kind.is_numerics and rule.golden and name in first.series:
            reference = Reference(Against.FIRST_REPEAT, first.series)
            verdicts.append(
                judge(
                    name, other, replace(rule, better=Better.NEITHER, min=None, max=None), reference, partial
                )
            )
    return Verdict(tuple(verdicts), Against.FIRST_REPEAT, repeat) if verdicts else None


def wanted_metrics(checks: Checks) -> tuple[str, ...]:
    if not checks.metrics:
        raise bad_input(
            "METRICS is empty, so nothing would be compared",
            "List the metrics to judge, or say that the test compares nothing with 'TEST_TYPE: smoke'.",
        )
    return checks.metrics


def _judge_resumed(
    metric: str,
    full: Measurements,
    resumed: Measurements,
    checkpoint_step: int,
    checks: Checks,
    golden: Reference | None,
    partial: bool,
) -> MetricVerdict:
    expected, band = full.series.get(metric), None
    if expected and expected.steps:
        after = {step: expected.values[step] for step in expected.steps if step > checkpoint_step}
        if not after and not partial:
            words = f"has no step after the checkpoint's step {checkpoint_step}, so nothing was compared"
            return MetricVerdict(metric, Finding.INCOMPLETE, words)
        expected = Series(dict(after.items()), expected.precision)
    if expected and golden and (recorded := golden.series.get(metric)):
        if isinstance(recorded.precision, int):
            expected = replace(expected, precision=recorded.precision)
        band = golden.bands.get(metric)
    reference = Reference(
        Against.UNINTERRUPTED_RUN,
        {metric: expected} if expected else {},
        {metric: band and band.between_two_runs()},
    )
    verdict = judge(metric, resumed, checks.rule(metric), reference, partial)
    steps = resumed.series[metric].steps if metric in resumed.series else []
    if steps and steps[0] <= checkpoint_step and verdict.finding is not Finding.NOT_FINITE:
        words = f"starts at step {steps[0]}, so the run did not resume from step {checkpoint_step}"
        return MetricVerdict(metric, Finding.INCOMPLETE, words, first_bad=steps[0])
    return verdict


def _judged(run: Measurements, metrics: tuple[str, ...]) -> Measurements:
    return Measurements({name: series for name, series in run.series.items() if name in metrics})


def _end(expected: Iterable[Series]) -> int | None:
    return max(
        (step for series in expected if not series.sampling for step in series.listed_steps[-1:]),
        default=None,
    )
