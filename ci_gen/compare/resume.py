"""Compares a run that resumed from a checkpoint with the uninterrupted run that saved it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.run_length import check_run_length
from ci_gen.compare.runs import wanted_metrics, with_bounds_only_note
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Verdict
from ci_gen.metrics.series import Key, Measurements, Series, Value

# The values of RESUME_SHIFT that are tried after a failure, with the words for a match under each.
_SHIFT_PHRASES = {
    0: "with no shift",
    1: "but is logged one step later",
    -1: "but is logged one step earlier",
}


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
    """Compare the resumed run with the uninterrupted one, `full`, after the checkpoint's step.

    The golden gives only its precision and its noise bands. `partial` is for a resumed run that has not
    reached its end. `length` is the number of steps that the test runs, where that is known.
    """
    forced_metrics = []
    for name in checks.metrics:
        if _is_compared_despite_golden_false(checks.rule(name), full.series.get(name)):
            forced_metrics.append(name)
    overrides = [(name, (("golden", True),)) for name in forced_metrics]
    checks = replace(checks, entries=(*checks.entries, *overrides))

    pair = _RunPair(full, resumed, checkpoint_step, checks, golden, partial, length)
    verdicts = pair.judge_metrics(wanted_metrics(checks), checks.resume_shift)
    notes = list(resumed.warnings)

    # A time is much the same at any step, so only the numerics can show a shift.
    curves = [name for name in checks.metrics if _is_compared_numerics(checks.rule(name))]
    has_failed_curve = any(not verdict.passed and verdict.metric in curves for verdict in verdicts)
    if has_failed_curve and not partial:
        shift = _find_matching_shift(pair, curves)
        if shift is not None:
            verdicts = [_reword_as_shifted(verdict, shift, curves) for verdict in verdicts]
            hint = f"set 'RESUME_SHIFT: {shift}'" if shift else "take RESUME_SHIFT out"
            notes.append(f"if the trainer numbers a resumed run's steps so, {hint} in the model config")

    if any(verdict.metric in forced_metrics and verdict.difference for verdict in verdicts):
        notes.append("'golden: false' does not lift the resume check; a tolerance or 'exact: false' eases it")
    return Verdict(tuple(verdicts), Against.UNINTERRUPTED_RUN, repeat, tuple(notes))


def _is_compared_despite_golden_false(rule: Rule, full: Series | None) -> bool:
    """Return whether a metric that has only bounds must still be the same after a resume.

    That holds for a curve that is known to be reproducible, or whose rule says how close it must be.
    It does not hold for a lone value, which may sum up only the steps that its own run took.
    """
    if rule.golden or not rule.kind.is_numerics:
        return False
    is_curve = full is not None and len(full.steps) > 1
    is_reproducible = not rule.provisional or (rule.exact and rule.kind is not MetricKind.OTHER)
    return is_curve and is_reproducible


def _is_compared_numerics(rule: Rule) -> bool:
    return rule.kind.is_numerics and rule.golden


def _find_matching_shift(pair: _RunPair, curves: Sequence[str]) -> int | None:
    """Return a RESUME_SHIFT, other than the configured one, under which all the curves would pass."""
    for shift in _SHIFT_PHRASES:
        if shift == pair.checks.resume_shift:
            continue
        if all(verdict.passed for verdict in pair.judge_metrics(curves, shift)):
            return shift
    return None


def _reword_as_shifted(verdict: MetricVerdict, shift: int, curves: Sequence[str]) -> MetricVerdict:
    """Say in a failed curve's summary that only its step numbers are off. It remains a failure."""
    if verdict.passed or verdict.metric not in curves:
        return verdict
    summary = f"matches the uninterrupted run, {_SHIFT_PHRASES[shift]}"
    return replace(verdict, summary=summary, difference=None)


@dataclass(frozen=True)
class _RunPair:
    """An uninterrupted run and a resumed one, with the arguments of `compare_resumed`."""

    full: Measurements
    resumed: Measurements
    checkpoint_step: int
    checks: Checks
    golden: Reference | None
    partial: bool
    length: int | None

    def judge_metrics(self, metrics: Sequence[str], shift: int) -> list[MetricVerdict]:
        """Judge the metrics, given that the resumed run numbers its steps `shift` later."""
        resumed = _renumber_steps(self.resumed, -shift)
        checkpoint_step = self.checkpoint_step
        # Counted from 0, the step with the checkpoint's number is the first one after the checkpoint.
        if self.full.counts_from_zero and self.full.last_step != self.length:
            if any(checkpoint_step in series.values for series in resumed.series.values()):
                checkpoint_step -= 1
        renumbered = replace(self, resumed=resumed, checkpoint_step=checkpoint_step)
        return [renumbered._judge_metric(name) for name in metrics]

    def _judge_metric(self, metric: str) -> MetricVerdict:
        """Compare the metric after the checkpoint, and check that the resumed run began there."""
        checkpoint_step = self.checkpoint_step
        expected = self.full.series.get(metric)
        if expected and expected.steps:
            expected = _steps_after(expected, checkpoint_step)
            if not expected.values and not self.partial:
                message = (
                    f"has no step after the checkpoint's step {checkpoint_step}, so nothing was compared"
                )
                return MetricVerdict(metric, Finding.INCOMPLETE, message)

        rule = self.checks.rule(metric)
        reference = self._make_reference(metric, expected)
        verdict = judge_metric(metric, self.resumed, rule, reference, self.partial)

        steps = _steps_of(self.resumed, metric)
        if steps and steps[0] == checkpoint_step and self._other_metric_shows_resume(metric):
            note = f"Not compared at the checkpoint's step {steps[0]}, which the resumed run logged again."
            verdict = verdict.with_notes(note)
        elif steps and steps[0] <= checkpoint_step and verdict.finding is not Finding.NOT_FINITE:
            return self._began_early_verdict(verdict, steps)

        if verdict.passed and not rule.golden and not self.partial:
            verdict = check_run_length(verdict, self.resumed, rule, None, reference)
            if verdict.passed:
                verdict = with_bounds_only_note(verdict, reference)
                return replace(verdict, rule="not judged", is_judged=False)
        return verdict

    def _make_reference(self, metric: str, expected: Series | None) -> Reference:
        """Return a reference of the expected values, with the golden's precision and noise band."""
        if expected is None:
            return Reference.of_uninterrupted_run({}, {})
        band = None
        if self.golden and metric in self.golden.series:
            precision = self.golden.series[metric].precision
            if isinstance(precision, int):
                expected = replace(expected, precision=precision)
            band = self.golden.bands.get(metric)
        if band:
            band = band.between_two_runs()
        return Reference.of_uninterrupted_run({metric: expected}, {metric: band})

    def _other_metric_shows_resume(self, metric: str) -> bool:
        """Return whether another metric shows that the run did not take this one's earlier steps again.

        This metric's value at the checkpoint's step is then an evaluation on starting.
        """
        checkpoint_step = self.checkpoint_step
        earlier_steps = [step for step in _steps_of(self.full, metric) if step < checkpoint_step]
        previous_step = max(earlier_steps, default=-1)
        for name, series in self.resumed.series.items():
            starts_after_checkpoint = bool(series.steps) and series.steps[0] > checkpoint_step
            if not starts_after_checkpoint:
                continue
            # A run that began afresh would have logged the other metric at these steps.
            if any(previous_step < step <= checkpoint_step for step in _steps_of(self.full, name)):
                return True
        return False

    def _began_early_verdict(self, verdict: MetricVerdict, steps: list[int]) -> MetricVerdict:
        """Return the failure for a metric whose `steps` in the resumed run start before the checkpoint."""
        failure = MetricVerdict(
            verdict.metric,
            Finding.INCOMPLETE,
            f"starts at step {steps[0]}, so the run did not resume from step {self.checkpoint_step}",
            rule=verdict.rule,
            first_bad=steps[0],
            kind=verdict.kind,
        )
        # A run that began afresh would be as long as the first. A shorter one is more likely misnumbered.
        full_steps = _steps_of(self.full, verdict.metric)
        is_misnumbered = len(steps) < len(full_steps) and steps == full_steps[: len(steps)]
        if self.partial or not is_misnumbered:
            return failure
        return replace(
            failure,
            finding=Finding.MISMATCH,
            summary=(
                f"is numbered from {steps[0]} to {steps[-1]}, "
                f"instead of going on after step {self.checkpoint_step}"
            ),
            bad=1,
            notes=("Log each value with the trainer's global step; a pattern needs a group named 'step'.",),
        )


def _renumber_steps(run: Measurements, offset: int) -> Measurements:
    """Return the run with `offset` added to the number of each step."""
    if offset == 0:
        return run
    renumbered = {}
    for name, series in run.series.items():
        if series.is_labelled or series.sampling:
            renumbered[name] = series
            continue
        values: dict[Key, Value] = {step + offset: series.values[step] for step in series.steps}
        renumbered[name] = Series(values, series.precision, unit=series.unit)
    return replace(run, series=renumbered)


def _steps_after(series: Series, checkpoint_step: int) -> Series:
    values: dict[Key, Value] = {step: series.values[step] for step in series.steps if step > checkpoint_step}
    return Series(values, series.precision, unit=series.unit)


def _steps_of(run: Measurements, metric: str) -> list[int]:
    if metric not in run.series:
        return []
    return run.series[metric].steps
