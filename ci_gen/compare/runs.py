"""The verdict on a run: on its own, or against its golden, the uninterrupted run or another repeat."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ci_gen.base.errors import bad_input
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.metric import judge
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Verdict
from ci_gen.compare.window import Extent, shortfall
from ci_gen.metrics.series import WHOLE_RUN, Measurements, Series


def compare(
    reference: Reference,
    run: Measurements,
    checks: Checks,
    *,
    repeat: int = 1,
    partial: bool = False,
    length: int | None = None,
) -> Verdict:
    """`partial` is for a run that was cut short: it fails only for what is wrong in the steps that it has.

    `length` is the number of steps that the test runs, where that is known.
    """
    metrics = wanted_metrics(checks)
    extent = Extent(_judged(run, metrics).last_step, _end(reference.series.values()))
    reference = replace(reference, extent=extent)
    verdicts = []
    for name in metrics:
        rule = checks.rule(name)
        verdict = judge(name, run, rule, reference, partial)
        if verdict.passed and not (rule.golden or partial):
            verdict = _judge_length(verdict, run, rule, length, reference)
        verdicts.append(verdict)
    return Verdict(tuple(verdicts), reference.against, repeat, (*run.warnings, *reference.notes))


def check_finite(
    run: Measurements, checks: Checks, *, repeat: int = 1, partial: bool = False, length: int | None = None
) -> Verdict:
    """Every metric is there, finite, and within its bounds if it has any."""
    verdicts = []
    for name in checks.metrics if partial else wanted_metrics(checks):
        rule = checks.rule(name)
        verdict = judge(name, run, rule, None, partial)
        if verdict.passed and not (rule.golden or partial):
            verdict = _judge_length(verdict, run, rule, length, None)
        verdicts.append(verdict)
    return Verdict(tuple(verdicts), Against.GOLDEN, repeat, run.warnings)


def _judge_length(
    verdict: MetricVerdict, run: Measurements, rule: Rule, length: int | None, reference: Reference | None
) -> MetricVerdict:
    """Bounds hold for a run of any length, so the test or else the reference must say how long it is."""
    series = run.series[verdict.metric]
    recorded = reference and reference.series.get(verdict.metric)
    if series.is_labelled:
        labels = list(recorded.values) if recorded and (recorded.is_labelled or recorded.steps[1:]) else []
        gap = shortfall(Series({}), series, labels, rule, Extent())
        if gap:
            return replace(verdict, finding=Finding.INCOMPLETE, summary=gap[1])
        # It may be a result of the whole run, or the first line of a log that has no steps.
        if WHOLE_RUN in series.values and run.last_step is None and (length or not recorded):
            note = (
                "It has one value and no step, so the length is unchecked: a run that stops early would pass."
            )
            return replace(verdict, notes=(*verdict.notes, note))
        return verdict
    recorded_end = _end([recorded]) if recorded else None
    end = length or recorded_end or (reference and reference.extent.reference)
    if not end or series.sampling:
        note = "Nothing says how long the test is, so a run that stops early would pass. Set TRAIN_STEPS."
        return replace(verdict, notes=(*verdict.notes, note))
    end = end if rule.until is None else min(end, rule.until)
    # One value shows no interval. Unless the reference has later ones, it is enough that the run goes on.
    is_single = len(series.values) == 1 and not (recorded_end and series.steps[0] < recorded_end <= end)
    logged = run if is_single else Measurements({verdict.metric: series})
    # Wide gaps between its steps leave room for doubt, which the reference's own last step does not.
    is_short = bool(recorded_end and series.steps[-1] < recorded_end <= end)
    if not (is_short or logged.ends_before(end if length else end + logged.counts_from_zero)):
        return verdict
    source = "the test runs" if length or not reference else f"{reference.name} goes on"
    words = f"stops at step {logged.last_step}, but {source} to step {end}"
    return replace(verdict, finding=Finding.INCOMPLETE, summary=words)


def compare_resumed(
    full: Measurements,
    resumed: Measurements,
    checkpoint_step: int,
    checks: Checks,
    golden: Reference | None,
    *,
    repeat: int = 1,
    partial: bool = False,
    length: int | None = None,
) -> Verdict:
    """The golden lends only its precision and its noise bands."""
    held = [
        name for name in checks.metrics if _is_held_without_golden(checks.rule(name), full.series.get(name))
    ]
    checks = replace(checks, entries=(*checks.entries, *((name, (("golden", True),)) for name in held)))

    def judged(shift: int, checks: Checks) -> tuple[MetricVerdict, ...]:
        run, step = _shifted(resumed, -shift), checkpoint_step
        # Counted from 0, the step with the checkpoint's number is the first one after it.
        if full.counts_from_zero and full.last_step != length:
            step -= any(step in series.values for series in run.series.values())
        metrics = wanted_metrics(checks)
        return tuple(_judge_resumed(name, full, run, step, checks, golden, partial) for name in metrics)

    verdicts, notes = judged(checks.resume_shift, checks), resumed.warnings
    # A time is much the same at any step, so only the numerics can show a shift.
    rules = {name: checks.rule(name) for name in checks.metrics}
    curves = tuple(name for name, rule in rules.items() if rule.kind.is_numerics and rule.golden)
    if not partial and any(not one.passed and one.metric in curves for one in verdicts):
        for shift in (shift for shift in (0, 1, -1) if shift != checks.resume_shift):
            if all(one.passed for one in judged(shift, replace(checks, metrics=curves))):
                verdicts = tuple(one if one.passed else _as_shifted(one, shift, curves) for one in verdicts)
                hint = f"set 'RESUME_SHIFT: {shift}'" if shift else "take RESUME_SHIFT out"
                notes += (f"if the trainer numbers a resumed run's steps so, {hint} in the model config",)
                break
    if any(one.metric in held and one.difference for one in verdicts):
        notes += ("'golden: false' does not lift the resume check; a tolerance or 'exact: false' eases it",)
    return Verdict(verdicts, Against.UNINTERRUPTED_RUN, repeat, notes)


def _is_held_without_golden(rule: Rule, full: Series | None) -> bool:
    """Whether a resumed run must repeat a bounded metric: a curve that is known or said to be steady.

    A lone value may sum up only the steps that its own run took.
    """
    is_steady = not rule.provisional or (rule.exact and rule.kind is not MetricKind.OTHER)
    return not rule.golden and rule.kind.is_numerics and is_steady and bool(full and full.steps[1:])


def _shifted(run: Measurements, by: int) -> Measurements:
    def moved(series: Series) -> Series:
        if series.is_labelled or series.sampling:
            return series
        return Series(
            {step + by: series.values[step] for step in series.steps}, series.precision, unit=series.unit
        )

    return replace(run, series={name: moved(one) for name, one in run.series.items()}) if by else run


def _as_shifted(verdict: MetricVerdict, shift: int, curves: tuple[str, ...]) -> MetricVerdict:
    if verdict.metric not in curves:
        return verdict
    how = {0: "with no shift", 1: "but is logged one step later", -1: "but is logged one step earlier"}[shift]
    return replace(verdict, summary=f"matches the uninterrupted run, {how}", difference=None)


def compare_repeats(
    first: Measurements, other: Measurements, checks: Checks, *, repeat: int, partial: bool = False
) -> Verdict | None:
    """Tells 'changed' from 'not reproducible'. None if no metric is meant to be the same each time."""
    verdicts = []
    for name in () if checks.approximate else checks.metrics:
        rule = checks.rule(name)
        if rule.kind.is_numerics and rule.golden and name in first.series:
            reference = Reference.of_first_repeat(first.series)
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
        expected = Series(dict(after.items()), expected.precision, unit=expected.unit)
    if expected and golden and (recorded := golden.series.get(metric)):
        if isinstance(recorded.precision, int):
            expected = replace(expected, precision=recorded.precision)
        band = golden.bands.get(metric)
    reference = Reference.of_uninterrupted_run(
        {metric: expected} if expected else {},
        {metric: band and band.between_two_runs()},
    )
    verdict = judge(metric, resumed, checks.rule(metric), reference, partial)
    steps = _steps(resumed, metric)
    if steps[:1] == [checkpoint_step] and _others_resumed(metric, full, resumed, checkpoint_step):
        note = f"Not compared at the checkpoint's step {checkpoint_step}, which the resumed run logged again."
        verdict = replace(verdict, notes=(*verdict.notes, note))
    elif steps and steps[0] <= checkpoint_step and verdict.finding is not Finding.NOT_FINITE:
        early = MetricVerdict(
            metric, Finding.INCOMPLETE, "", verdict.rule, first_bad=steps[0], kind=verdict.kind
        )
        return _began_early(early, _steps(full, metric), steps, checkpoint_step, partial)
    if verdict.passed and not (checks.rule(metric).golden or partial):
        verdict = _judge_length(verdict, resumed, checks.rule(metric), None, reference)
        if verdict.passed:
            return replace(held_to_bounds(verdict, reference), rule="not judged", is_judged=False)
    return verdict


def _steps(run: Measurements, metric: str) -> list[int]:
    return run.series[metric].steps if metric in run.series else []


def _others_resumed(metric: str, full: Measurements, resumed: Measurements, checkpoint_step: int) -> bool:
    """Whether another metric shows that the run began later than this one's last step before the checkpoint.

    Its value at the checkpoint's step is then an evaluation on starting, and no step that was taken again.
    """
    before = max((step for step in _steps(full, metric) if step < checkpoint_step), default=-1)
    later = (name for name, one in resumed.series.items() if one.steps and one.steps[0] > checkpoint_step)
    return any(before < step <= checkpoint_step for name in later for step in _steps(full, name))


def _began_early(
    verdict: MetricVerdict, full: list[int], resumed: list[int], checkpoint_step: int, partial: bool
) -> MetricVerdict:
    """A run that began afresh would be as long as the first. A shorter one is likelier to be misnumbered."""
    if partial or len(resumed) >= len(full) or resumed != full[: len(resumed)]:
        words = f"starts at step {resumed[0]}, so the run did not resume from step {checkpoint_step}"
        return replace(verdict, summary=words)
    words = (
        f"is numbered from {resumed[0]} to {resumed[-1]}, instead of going on after step {checkpoint_step}"
    )
    note = "Log each value with the trainer's global step; a pattern needs a group named 'step'."
    return replace(verdict, finding=Finding.MISMATCH, summary=words, bad=1, notes=(note,))


def held_to_bounds(verdict: MetricVerdict, reference: Reference) -> MetricVerdict:
    """Beside a reference, a pass by bounds alone must not read as a match."""
    note = f"Not compared with {reference.name}: 'golden: false' leaves only the bounds."
    return replace(verdict, notes=(*verdict.notes, note))


def _judged(run: Measurements, metrics: tuple[str, ...]) -> Measurements:
    return Measurements({name: series for name, series in run.series.items() if name in metrics})


def _end(expected: Iterable[Series]) -> int | None:
    return max(
        (step for series in expected if not series.sampling for step in series.listed_steps[-1:]),
        default=None,
    )
