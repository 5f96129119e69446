"""The verdict on one metric. The worst finding is the one reported: not finite, incomplete, then wrong."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import replace

from ci_gen.base.scalars import counted
from ci_gen.compare import bounds, window
from ci_gen.compare.inference import summary
from ci_gen.compare.kinds import MetricKind, is_doubtful
from ci_gen.compare.levels import column
from ci_gen.compare.noise_band import Band, too_wide
from ci_gen.compare.notes import Note, NoteCode
from ci_gen.compare.points import are_numbers, kept_places, mean_of
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule, name_of
from ci_gen.compare.skipped_steps import skipped_note, unexpected_steps, without_skipped_steps
from ci_gen.compare.tolerance import Comparison, judge_each, judge_pooled, judge_total, judge_total_by_bound
from ci_gen.compare.verdict import Finding, MetricVerdict, Point
from ci_gen.compare.wording import percent
from ci_gen.metrics.series import Key, Measurements, Series
from ci_gen.metrics.units import in_unit

_TOO_GOOD = 500  # times the reference


def judge(
    metric: str, run: Measurements, rule: Rule, reference: Reference | None, partial: bool = False
) -> MetricVerdict:
    """With no reference, or a rule that wants none, the run is judged alone."""
    return replace(_judge(metric, run, rule, reference, partial), kind=rule.kind.value)


def _judge(
    metric: str, run: Measurements, rule: Rule, reference: Reference | None, partial: bool
) -> MetricVerdict:
    actual = run.series.get(metric)
    if actual is None or not actual.values:
        return bounds.absent(metric, run, partial)
    expected = reference.series.get(metric) if reference else None
    if expected:
        expected = without_skipped_steps(metric, expected, rule)
        actual = in_unit(actual, expected.unit)
    if not (expected and expected.sampling):  # a list goes by position, and has no place for a skipped step
        actual = without_skipped_steps(metric, actual, rule, partial=partial)
    if not actual.values:
        return bounds.unjudged(metric)
    verdict = _judge_values(metric, expected, actual, rule, reference, partial)
    verdict = replace(verdict, unit=actual.unit or "")
    if actual.skipped_steps:
        note = Note.of(NoteCode.SKIPPED_STEPS, skipped_note(metric, actual.skipped_steps))
        return replace(verdict, notes=(*verdict.notes, note))
    return verdict


def _judge_values(
    metric: str,
    expected: Series | None,
    actual: Series,
    rule: Rule,
    reference: Reference | None,
    partial: bool,
) -> MetricVerdict:
    if failure := bounds.not_finite(metric, actual, expected) or bounds.impossible(
        metric, actual, rule, expected, partial
    ):
        return failure
    bounded = rule.min is not None or rule.max is not None
    if reference is None or not reference.exists or not rule.golden:
        only_bounds = bounded and not rule.golden
        verdict = replace(bounds.within_bounds(metric, actual, rule, partial), only_bounds=only_bounds)
        if verdict.passed and only_bounds and rule.kind.is_speed and actual.steps and not partial:
            return judge_total_by_bound(column(actual, window.window(actual, rule), rule), rule, verdict)
        return verdict
    if expected is None:
        verdict = bounds.unjudged(metric) if partial else _missing_from(reference, metric)
    else:
        verdict = _against(metric, expected, actual, rule, reference, partial)
    if bounded and verdict.finding is not Finding.INCOMPLETE:
        within = bounds.within_bounds(metric, actual, rule, partial)
        if not within.passed:
            return within
        words = f"{verdict.rule}; {within.rule}".strip("; ")
        return replace(verdict, rule=words, notes=(*verdict.notes, *within.notes))
    return verdict


def band_in_force(
    rule: Rule, band: Band | None, expected: Series, keys: list[Key]
) -> tuple[Rule, Band | None]:
    """A band takes the place of a provisional rule. One that was made for other steps is not used."""
    needed = keys if expected.is_labelled else [name_of(rule)] if rule.is_pooled else keys[-1:]
    if band is None or not rule.noise_band or any(band.width(key) is None for key in needed):
        return rule, None
    return replace(rule, exact=False, rel_tol=0.0) if rule.provisional else rule, band.limited_for(rule)


def _against(
    metric: str, expected: Series, actual: Series, rule: Rule, reference: Reference, partial: bool
) -> MetricVerdict:
    if expected.is_labelled != actual.is_labelled and are_numbers(
        (*expected.values.values(), *actual.values.values())
    ):
        expected, actual = expected.as_steps(), actual.as_steps()
    keys = window.window(expected, rule)
    if actual.skipped_steps or expected.skipped_steps:
        is_exact = rule.exact and not (rule.noise_band and reference.bands.get(metric))
        unexpected = unexpected_steps(expected, actual, rule, is_exact)
        if len(unexpected) > rule.outliers:
            return _skips_other_steps(metric, actual, unexpected, reference)
        keys = sorted(set(keys) - set(actual.skipped_steps))
    actual, shown_as = window.by_position(actual) if expected.sampling else (actual, {})
    if partial:
        keys = [] if rule.is_pooled else [key for key in keys if key in actual.values]
    if partial and not keys:
        return bounds.unjudged(metric)
    if not keys:
        return bounds.empty_window(metric, expected, rule)
    if not partial and (gap := window.shortfall(expected, actual, keys, rule, reference.extent)):
        return _incomplete(metric, expected, actual, keys, gap)
    left, right = column(expected, keys, rule), column(actual, keys, rule)
    if all(value in ("", (), {}) for value in left):
        return MetricVerdict(
            metric, Finding.INCOMPLETE, f"is empty in {reference.name}, so nothing was compared"
        )

    rule, band = band_in_force(rule, reference.bands.get(metric), expected, window.window(expected, rule))
    float32 = "float32" in (expected.precision, actual.precision)
    case = Comparison(metric, rule, band, expected.precision, float32, reference, keys, left, right, shown_as)
    verdict = judge_pooled(case) if window.is_pooled(expected, rule) else judge_each(case, partial)
    if verdict.passed and rule.max_total and not (partial or expected.is_labelled):
        steps = actual.steps
        between = steps[bisect_left(steps, int(keys[0])) : bisect_right(steps, int(keys[-1]))]
        if left_out := set(expected.unlogged):
            between = [step for step in between if step not in left_out]
        verdict = judge_total(case, column(actual, between, rule), verdict)
    if (
        verdict.passed
        and not partial
        and (extra := window.surplus(expected, actual, rule, reference.extent, reference.name))
    ):
        verdict = replace(
            verdict, finding=Finding.MISMATCH, summary=extra[1], first_bad=shown_as.get(extra[0], extra[0])
        )
    if verdict.passed and verdict.gain and not partial:
        verdict = _judge_gain(case, verdict)
    wide = too_wide(band, expected, rule)
    notes = _notes(case, expected, wide, verdict.passed)
    if verdict.passed and not partial and window.surplus(expected, actual, rule, window.Extent(), ""):
        notes.append(f"Not judged after step {keys[-1]}, where it ends in {reference.name}.")
    return replace(verdict, wide_band=wide, notes=(*verdict.notes, *notes))


def _skips_other_steps(metric: str, actual: Series, steps: list[int], reference: Reference) -> MetricVerdict:
    ours, theirs = ("not finite", "is") if steps[0] in actual.skipped_steps else ("finite", "is not")
    words = f"is {ours} at step {steps[0]}, where {reference.name} {theirs}"
    return MetricVerdict(metric, Finding.MISMATCH, words, bad=len(steps), first_bad=steps[0])


def _missing_from(reference: Reference, metric: str) -> MetricVerdict:
    finding = reference.if_metric_is_missing
    if finding is not Finding.MATCH:
        return MetricVerdict(metric, finding, f"is missing from {reference.name}", names_reference=True)
    note = f"Not compared, since {reference.name} does not log it."
    return MetricVerdict(metric, finding, "is new", "not judged", notes=(note,), is_judged=False)


def _judge_gain(case: Comparison, verdict: MetricVerdict) -> MetricVerdict:
    """After a change of unit, such as from ms to s, no later slowdown could fail."""
    low, high = sorted(mean_of(one) for one in (case.expected, case.actual))
    if case.rule.kind.is_numerics or not 0 < low * _TOO_GOOD < high:
        return verdict
    summary = f"is {high / low:,.0f} times better than {case.reference.name}: another unit, or no work done"
    return replace(verdict, finding=Finding.MISMATCH, summary=summary, bad=1, gain=False, notes=())


def _incomplete(
    metric: str, expected: Series, actual: Series, keys: list[Key], gap: tuple[Key, str]
) -> MetricVerdict:
    missing = [place for place, key in enumerate(keys) if key not in actual.values]
    points = [
        Point(key, summary(expected.values[key]), summary(actual.values[key]))
        if key in actual.values
        else Point(key, summary(expected.values[key]), None, bad=True)
        for key in map(keys.__getitem__, kept_places(len(keys), missing))
    ]
    return MetricVerdict(
        metric, Finding.INCOMPLETE, gap[1], bad=len(missing), first_bad=gap[0], points=tuple(points)
    )


def _notes(case: Comparison, expected: Series, wide: float | None, passed: bool) -> list[str]:
    rule, reference, notes = case.rule, case.reference, []
    if wide:
        hint = " Calibrate it again, from runs that agree." if reference.can_be_accepted else ""
        notes.append(f"The noise band is {percent(wide)} wide, and will miss most bugs.{hint}")
    if blank := set(expected.unlogged) - set(expected.skipped_steps):
        notes.append(f"Left out {counted(len(blank), 'step')} with no value in {case.reference.name}.")
    lacks_band = rule.provisional and rule.noise_band and not (rule.exact or case.band)
    if lacks_band and len(reference.runs) == 1 and rule.kind.is_numerics:
        notes.append(f"Uncalibrated: one repeat of {reference.name} gives no noise band. Use --n-repeat 3.")
    if lacks_band and reference.can_be_accepted:
        notes.append(
            "Uncalibrated: accept several repeats, or run 'ci-gen golden calibrate', for a noise band."
        )
    if not passed and rule.kind is MetricKind.OTHER and (expected.unit or is_doubtful(case.metric)):
        notes.append(
            "The name leaves its kind in doubt, so it got the strict rule. "
            "For a time, throughput or memory, set its 'kind' in CHECKS."
        )
    return notes
