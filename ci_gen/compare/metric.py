"""Judges one metric of a run. The worst finding is the one reported: not finite, incomplete, then wrong.

Throughout, `partial` means that the run has not reached its end, so that missing values are no failure.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import replace

from ci_gen.base.scalars import counted
from ci_gen.compare.bounds import (
    check_all_finite,
    check_possible,
    empty_window_verdict,
    judge_bounds,
    missing_metric_verdict,
    unjudged_verdict,
)
from ci_gen.compare.inference import display_value
from ci_gen.compare.kinds import MetricKind, is_doubtful
from ci_gen.compare.levels import values_at
from ci_gen.compare.noise_band import Band, excessive_width
from ci_gen.compare.points import are_numbers, indexes_to_keep, mean_of
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule, statistic_name
from ci_gen.compare.skipped_steps import (
    describe_skipped_steps,
    differently_skipped_steps,
    without_skipped_steps,
)
from ci_gen.compare.stalls import check_stalls, check_stalls_by_bound
from ci_gen.compare.tolerance import AlignedValues, judge_each_value, judge_statistic
from ci_gen.compare.verdict import Finding, MetricVerdict, Point
from ci_gen.compare.window import (
    Extent,
    by_position,
    find_extra_values,
    find_missing_values,
    judged_keys_of,
    uses_statistic,
)
from ci_gen.compare.wording import percent
from ci_gen.metrics.series import Key, Measurements, Series
from ci_gen.metrics.units import in_unit

_IMPLAUSIBLE_GAIN = 500  # times better than the reference


def judge_metric(
    metric: str, run: Measurements, rule: Rule, reference: Reference | None, partial: bool = False
) -> MetricVerdict:
    """Return the verdict on one metric. With no reference, or a rule that takes none, it is judged alone."""
    actual = run.series.get(metric)
    if actual is not None and actual.values:
        verdict = _judge_series(metric, actual, rule, reference, partial)
    elif partial:
        verdict = unjudged_verdict(metric)
    else:
        verdict = missing_metric_verdict(metric, run)
    return replace(verdict, kind=rule.kind.value)


def _judge_series(
    metric: str, actual: Series, rule: Rule, reference: Reference | None, partial: bool
) -> MetricVerdict:
    """Convert the series to the reference's unit, set the skipped steps aside, and judge the rest."""
    expected = reference.series.get(metric) if reference else None
    if expected:
        expected = without_skipped_steps(metric, expected, rule)
        actual = in_unit(actual, expected.unit)
    # A list-form golden is compared by position, which leaving out a step would shift.
    if not (expected and expected.sampling):
        actual = without_skipped_steps(metric, actual, rule, partial=partial)
    if not actual.values:
        return unjudged_verdict(metric)

    verdict = _judge_values(metric, expected, actual, rule, reference, partial)
    verdict = replace(verdict, unit=actual.unit or "")
    if actual.skipped_steps:
        verdict = verdict.with_notes(describe_skipped_steps(metric, actual.skipped_steps))
    return verdict


def _judge_values(
    metric: str,
    expected: Series | None,
    actual: Series,
    rule: Rule,
    reference: Reference | None,
    partial: bool,
) -> MetricVerdict:
    """Check that the values are finite and possible, then judge them by the reference and the bounds."""
    failure = check_all_finite(metric, actual, expected) or check_possible(
        metric, actual, rule, expected, partial
    )
    if failure:
        return failure
    if reference is None or not reference.exists or not rule.golden:
        return _judge_without_reference(metric, actual, rule, partial)

    if expected is not None:
        verdict = _compare_series(metric, expected, actual, rule, reference, partial)
    elif partial:
        verdict = unjudged_verdict(metric)
    else:
        verdict = _missing_from_reference_verdict(metric, reference)
    if not rule.has_bounds or verdict.finding is Finding.INCOMPLETE:
        return verdict

    by_bounds = judge_bounds(metric, actual, rule, partial)
    if not by_bounds.passed:
        return by_bounds
    both_rules = f"{verdict.rule}; {by_bounds.rule}".strip("; ")
    return replace(verdict, rule=both_rules).with_notes(*by_bounds.notes)


def _judge_without_reference(metric: str, actual: Series, rule: Rule, partial: bool) -> MetricVerdict:
    """Judge a series by its bounds. A speed under 'golden: false' is also checked for stalls."""
    only_bounds = rule.has_bounds and not rule.golden
    verdict = replace(judge_bounds(metric, actual, rule, partial), only_bounds=only_bounds)
    if verdict.passed and only_bounds and rule.kind.is_speed and actual.steps and not partial:
        values = values_at(actual, judged_keys_of(actual, rule), rule)
        return check_stalls_by_bound(values, rule, verdict)
    return verdict


def band_in_force(
    rule: Rule, band: Band | None, expected: Series, keys: list[Key]
) -> tuple[Rule, Band | None]:
    """Return the rule and the noise band that really apply to the judged `keys`.

    A band replaces the tolerance of a provisional rule. One that does not cover the keys is not used.
    """
    if band is None or not rule.noise_band:
        return rule, None

    if expected.is_labelled:
        needed_keys = keys
    elif rule.uses_statistic:
        needed_keys = [statistic_name(rule)]
    else:
        needed_keys = keys[-1:]  # A band that covers the last step covers the earlier ones.
    if any(band.width(key) is None for key in needed_keys):
        return rule, None

    if rule.provisional:
        return replace(rule, exact=False, rel_tol=0.0), band.limited_for(rule)
    return rule, band.limited_for(rule)


def _compare_series(
    metric: str, expected: Series, actual: Series, rule: Rule, reference: Reference, partial: bool
) -> MetricVerdict:
    """Line the series up with the expected one, and judge it if it has all the values to be compared."""
    if expected.is_labelled != actual.is_labelled:
        if are_numbers(expected.values.values()) and are_numbers(actual.values.values()):
            expected = expected.as_steps()
            actual = actual.as_steps()
    keys = judged_keys_of(expected, rule)

    if actual.skipped_steps or expected.skipped_steps:
        failure = _check_skipped_steps(metric, expected, actual, rule, reference)
        if failure:
            return failure
        keys = sorted(set(keys) - set(actual.skipped_steps))

    step_of_position: dict[Key, Key] = {}
    if expected.sampling:
        actual, step_of_position = by_position(actual)

    if partial:
        if rule.uses_statistic:
            return unjudged_verdict(metric)  # The statistic is known only when the run has ended.
        keys = [key for key in keys if key in actual.values]
        if not keys:
            return unjudged_verdict(metric)
    else:
        failure = _check_complete(metric, expected, actual, keys, rule, reference)
        if failure:
            return failure

    expected_values = values_at(expected, keys, rule)
    if all(value in ("", (), {}) for value in expected_values):
        message = f"is empty in {reference.name}, so nothing was compared"
        return MetricVerdict(metric, Finding.INCOMPLETE, message)

    rule, band = band_in_force(rule, reference.bands.get(metric), expected, judged_keys_of(expected, rule))
    aligned = AlignedValues(
        metric=metric,
        rule=rule,
        band=band,
        precision=expected.precision,
        float32="float32" in (expected.precision, actual.precision),
        reference=reference,
        keys=keys,
        expected=expected_values,
        actual=values_at(actual, keys, rule),
        step_of_position=step_of_position,
    )
    return _judge_aligned(aligned, expected, actual, partial)


def _check_skipped_steps(
    metric: str, expected: Series, actual: Series, rule: Rule, reference: Reference
) -> MetricVerdict | None:
    """Return a failure if the run and the reference disagree on more skipped steps than the rule forgives."""
    has_band = rule.noise_band and reference.bands.get(metric) is not None
    steps = differently_skipped_steps(expected, actual, rule, is_exact=rule.exact and not has_band)
    if len(steps) <= rule.outliers:
        return None
    if steps[0] in actual.skipped_steps:
        message = f"is not finite at step {steps[0]}, where {reference.name} is"
    else:
        message = f"is finite at step {steps[0]}, where {reference.name} is not"
    return MetricVerdict(metric, Finding.MISMATCH, message, bad=len(steps), first_bad=steps[0])


def _check_complete(
    metric: str, expected: Series, actual: Series, keys: list[Key], rule: Rule, reference: Reference
) -> MetricVerdict | None:
    """Return a failure if there are no keys to judge, or the run lacks one or stops early."""
    if not keys:
        return empty_window_verdict(metric, expected, rule)
    gap = find_missing_values(expected, actual, keys, rule, reference.extent)
    if gap is None:
        return None

    missing = [index for index, key in enumerate(keys) if key not in actual.values]
    points = []
    for index in indexes_to_keep(len(keys), missing):
        key = keys[index]
        shown_expected = display_value(expected.values[key])
        if key in actual.values:
            points.append(Point(key, shown_expected, display_value(actual.values[key])))
        else:
            points.append(Point(key, shown_expected, None, bad=True))
    return MetricVerdict(
        metric, Finding.INCOMPLETE, gap.message, bad=len(missing), first_bad=gap.key, points=tuple(points)
    )


def _judge_aligned(aligned: AlignedValues, expected: Series, actual: Series, partial: bool) -> MetricVerdict:
    """Judge the values by their tolerance, apply the checks that need a complete run, and add notes."""
    rule = aligned.rule
    if uses_statistic(expected, rule):
        verdict = judge_statistic(aligned)
    else:
        verdict = judge_each_value(aligned, partial)

    if not partial:
        if verdict.passed and rule.max_total and not expected.is_labelled:
            verdict = check_stalls(aligned, _values_at_every_step(aligned, expected, actual), verdict)
        if verdict.passed:
            verdict = _check_extra_values(aligned, expected, actual, verdict)
        if verdict.passed and verdict.gain:
            verdict = _check_gain_is_plausible(aligned, verdict)

    wide_band = excessive_width(aligned.band, expected, rule)
    notes = _rule_notes(aligned, expected, wide_band, verdict.passed)
    # The reference's other metrics may go on for longer, in which case the extra steps were no failure.
    if verdict.passed and not partial and find_extra_values(expected, actual, rule, Extent(), ""):
        notes.append(f"Not judged after step {aligned.keys[-1]}, where it ends in {aligned.reference.name}.")
    return replace(verdict, wide_band=wide_band).with_notes(*notes)


def _values_at_every_step(aligned: AlignedValues, expected: Series, actual: Series) -> list[float]:
    """Return the run's values over the judged range of steps, also between the reference's samples."""
    steps = actual.steps
    start = bisect_left(steps, int(aligned.keys[0]))
    end = bisect_right(steps, int(aligned.keys[-1]))
    steps = steps[start:end]
    unlogged = set(expected.unlogged)
    if unlogged:
        steps = [step for step in steps if step not in unlogged]
    return values_at(actual, steps, aligned.rule)


def _check_extra_values(
    aligned: AlignedValues, expected: Series, actual: Series, verdict: MetricVerdict
) -> MetricVerdict:
    """Turn a pass into a failure if the run goes on beyond the reference, where nothing would check it."""
    reference = aligned.reference
    extra = find_extra_values(expected, actual, aligned.rule, reference.extent, reference.name)
    if extra is None:
        return verdict
    first_bad = aligned.step_of_position.get(extra.key, extra.key)
    return replace(verdict, finding=Finding.MISMATCH, summary=extra.message, first_bad=first_bad)


def _check_gain_is_plausible(aligned: AlignedValues, verdict: MetricVerdict) -> MetricVerdict:
    """Turn a pass into a failure if speed or memory is too much better to be true.

    After an unnoticed change of unit, such as from ms to s, no later slowdown could fail.
    """
    if aligned.rule.kind.is_numerics:
        return verdict
    low, high = sorted([mean_of(aligned.expected), mean_of(aligned.actual)])
    if not 0 < low * _IMPLAUSIBLE_GAIN < high:
        return verdict
    message = (
        f"is {high / low:,.0f} times better than {aligned.reference.name}: another unit, or no work done"
    )
    return replace(verdict, finding=Finding.MISMATCH, summary=message, bad=1, gain=False, notes=())


def _missing_from_reference_verdict(metric: str, reference: Reference) -> MetricVerdict:
    """Return the verdict on a metric that only the run has. The reference says whether that is a failure."""
    finding = reference.if_metric_is_missing
    if finding is not Finding.MATCH:
        return MetricVerdict(metric, finding, f"is missing from {reference.name}", names_reference=True)
    note = f"Not compared, since {reference.name} does not log it."
    return MetricVerdict(metric, finding, "is new", rule="not judged", notes=(note,), is_judged=False)


def _rule_notes(aligned: AlignedValues, expected: Series, wide_band: float | None, passed: bool) -> list[str]:
    """Return notes on what limits the comparison: a wide or missing band, gaps, or an unclear kind."""
    rule = aligned.rule
    reference = aligned.reference
    notes = []

    if wide_band:
        note = f"The noise band is {percent(wide_band)} wide, and will miss most bugs."
        if reference.can_be_accepted:
            note += " Calibrate it again, from runs that agree."
        notes.append(note)

    blank_steps = set(expected.unlogged) - set(expected.skipped_steps)
    if blank_steps:
        notes.append(f"Left out {counted(len(blank_steps), 'step')} with no value in {reference.name}.")

    lacks_band = rule.provisional and rule.noise_band and not rule.exact and aligned.band is None
    if lacks_band and len(reference.runs) == 1 and rule.kind.is_numerics:
        notes.append(f"Uncalibrated: one repeat of {reference.name} gives no noise band. Use --n-repeat 3.")
    if lacks_band and reference.can_be_accepted:
        notes.append(
            "Uncalibrated: accept several repeats, or run 'ci-gen golden calibrate', for a noise band."
        )

    if not passed and rule.kind is MetricKind.OTHER and (expected.unit or is_doubtful(aligned.metric)):
        notes.append(
            "The name leaves its kind in doubt, so it got the strict rule. "
            "For a time, throughput or memory, set its 'kind' in CHECKS."
        )
    return notes
