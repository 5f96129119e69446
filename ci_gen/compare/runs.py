"""Judges all metrics of a run: against a reference, on its own, or against another repeat."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ci_gen.base.errors import bad_input
from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better
from ci_gen.compare.run_length import check_run_length, last_listed_step
from ci_gen.compare.verdict import Against, MetricVerdict, Verdict
from ci_gen.compare.window import Extent
from ci_gen.metrics.series import Measurements


def compare(
    reference: Reference,
    run: Measurements,
    checks: Checks,
    *,
    repeat: int = 1,
    partial: bool = False,
    length: int | None = None,
    already_judged: Collection[str] = (),
) -> Verdict:
    """Compare each metric of the run with the reference, and return the verdict.

    `partial` is for a run that has not reached its end: it fails only for what is wrong in the steps that
    it has. `length` is the number of steps that the test runs, where that is known. Metrics that are
    `already_judged` get no verdict, but still show how far the run got.
    """
    metrics = wanted_metrics(checks)
    judged_series = {name: series for name, series in run.series.items() if name in metrics}
    extent = Extent(
        run=Measurements(judged_series).last_step,
        reference=last_listed_step(reference.series.values()),
    )
    reference = replace(reference, extent=extent)
    to_judge = [name for name in metrics if name not in already_judged]
    verdicts = _judge_metrics(to_judge, run, checks, reference, partial, length)
    return Verdict(verdicts, reference.against, repeat, notes=(*run.warnings, *reference.notes))


def judge_alone(
    run: Measurements, checks: Checks, *, repeat: int = 1, partial: bool = False, length: int | None = None
) -> Verdict:
    """Judge a run with no reference: every metric must be there, finite, and within any bounds that it has.

    `partial` and `length` are as in `compare`.
    """
    if partial:
        metrics = checks.metrics
    else:
        metrics = wanted_metrics(checks)
    verdicts = _judge_metrics(metrics, run, checks, None, partial, length)
    return Verdict(verdicts, Against.GOLDEN, repeat, notes=run.warnings)


def _judge_metrics(
    metrics: Sequence[str],
    run: Measurements,
    checks: Checks,
    reference: Reference | None,
    partial: bool,
    length: int | None,
) -> tuple[MetricVerdict, ...]:
    """Judge each metric. One that has only bounds also has its length checked, which bounds do not do."""
    verdicts = []
    for name in metrics:
        rule = checks.rule(name)
        verdict = judge_metric(name, run, rule, reference, partial)
        if verdict.passed and not rule.golden and not partial:
            verdict = check_run_length(verdict, run, rule, length, reference)
        verdicts.append(verdict)
    return tuple(verdicts)


def compare_repeats(
    first: Measurements, other: Measurements, checks: Checks, *, repeat: int, partial: bool = False
) -> Verdict | None:
    """Compare a later repeat with the first, to tell a changed result from one that is not reproducible.

    Return None if no metric is meant to be the same each time.
    """
    if checks.approximate:
        return None
    reference = Reference.of_first_repeat(first.series)
    verdicts = []
    for name in checks.metrics:
        rule = checks.rule(name)
        if rule.kind.is_numerics and rule.golden and name in first.series:
            symmetric_rule = replace(rule, better=Better.NEITHER, min=None, max=None)
            verdicts.append(judge_metric(name, other, symmetric_rule, reference, partial))
    if not verdicts:
        return None
    return Verdict(tuple(verdicts), Against.FIRST_REPEAT, repeat)


def wanted_metrics(checks: Checks) -> tuple[str, ...]:
    """Return the metrics to judge, or raise InputError if there are none."""
    if not checks.metrics:
        raise bad_input(
            "METRICS is empty, so nothing would be compared",
            "List the metrics to judge, or say that the test compares nothing with 'TEST_TYPE: smoke'.",
        )
    return checks.metrics


def with_bounds_only_note(verdict: MetricVerdict, reference: Reference) -> MetricVerdict:
    """Add a note that only the bounds were checked, so that the pass does not read as a match."""
    return verdict.with_notes(f"Not compared with {reference.name}: 'golden: false' leaves only the bounds.")
