"""The verdict on one metric. The worst finding is the one reported: not finite, incomplete, then wrong."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ci_gen.base.scalars import counted
from ci_gen.compare import bounds, window
from ci_gen.compare.inference import summary
from ci_gen.compare.noise_band import MEDIAN, Band
from ci_gen.compare.points import thinned
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.compare.tolerance import Comparison, judge_each, judge_median
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Point
from ci_gen.metrics.series import Key, Measurements, Series


@dataclass(frozen=True)
class Reference:
    """The values that a run is held against, wherever they came from."""

    against: Against
    series: Mapping[str, Series]
    bands: Mapping[str, Band | None] = field(default_factory=dict)
    extent: window.Extent = field(default_factory=window.Extent)


def judge(
    metric: str, run: Measurements, rule: Rule, reference: Reference | None, partial: bool = False
) -> MetricVerdict:
    """With no reference, or a rule that wants none, the run is judged alone."""
    actual = run.series.get(metric)
    if actual is None or not actual.values:
        return bounds.absent(metric, run, partial)
    if failure := bounds.not_finite(metric, actual, reference.series.get(metric) if reference else None):
        return failure
    bounded = rule.min is not None or rule.max is not None
    if reference is None or not rule.golden:
        return bounds.within_bounds(metric, actual, rule, partial)
    verdict = _against(metric, actual, rule, reference, partial)
    if bounded and verdict.finding is not Finding.INCOMPLETE:
        within = bounds.within_bounds(metric, actual, rule, partial)
        return (
            replace(verdict, rule=f"{verdict.rule}; {within.rule}".strip("; ")) if within.passed else within
        )
    return verdict


def band_in_force(
    rule: Rule, band: Band | None, expected: Series, keys: list[Key]
) -> tuple[Rule, Band | None]:
    """A band takes the place of a provisional rule. One that was made for other steps is not used."""
    needed = [MEDIAN] if window.is_pooled(expected, rule) else keys if expected.is_labelled else keys[-1:]
    if band is None or not rule.noise_band or any(band.width(key) is None for key in needed):
        return rule, None
    return replace(rule, exact=False, rel_tol=0.0) if rule.provisional else rule, band.limited_for(rule)


def _against(metric: str, actual: Series, rule: Rule, reference: Reference, partial: bool) -> MetricVerdict:
    expected, against = reference.series.get(metric), reference.against
    if expected is None:
        if partial:
            return bounds.unjudged(metric)
        finding = Finding.NO_GOLDEN if against is Against.GOLDEN else Finding.INCOMPLETE
        return MetricVerdict(metric, finding, f"is missing from {reference.against.words}")
    keys = window.window(expected, rule)
    actual, shown_as = window.by_position(actual) if expected.sampling else (actual, {})
    pairs = {
        key: (bounds.reduced(expected.values[key], rule), bounds.reduced(actual.values[key], rule))
        for key in keys
        if key in actual.values
    }
    if partial and (rule.statistic is Statistic.MEDIAN or not pairs):
        return bounds.unjudged(metric)
    if not keys:
        return bounds.empty_window(metric, expected, rule)
    if not partial and (gap := window.shortfall(expected, actual, keys, rule, reference.extent)):
        return _incomplete(metric, expected, actual, keys, gap)
    if all(value in ("", (), {}) for value, _ in pairs.values()):
        return MetricVerdict(
            metric, Finding.INCOMPLETE, f"is empty in {reference.against.words}, so nothing was compared"
        )

    rule, band = band_in_force(rule, reference.bands.get(metric), expected, keys)
    float32 = "float32" in (expected.precision, actual.precision)
    case = Comparison(metric, rule, band, expected.precision, float32, against, pairs, shown_as)
    verdict = judge_median(case) if window.is_pooled(expected, rule) else judge_each(case, partial)
    if (
        verdict.passed
        and not partial
        and (extra := window.surplus(expected, actual, rule, reference.extent, reference.against.words))
    ):
        verdict = replace(
            verdict, finding=Finding.MISMATCH, summary=extra[1], first_bad=shown_as.get(extra[0], extra[0])
        )
    return replace(verdict, notes=(*verdict.notes, *_notes(case, expected, reference)))


def _incomplete(
    metric: str, expected: Series, actual: Series, keys: list[Key], gap: tuple[Key, str]
) -> MetricVerdict:
    points = [
        Point(key, summary(expected.values[key]), summary(actual.values[key]))
        if key in actual.values
        else Point(key, summary(expected.values[key]), None, bad=True)
        for key in keys
    ]
    missing = sum(point.bad for point in points)
    return MetricVerdict(
        metric, Finding.INCOMPLETE, gap[1], bad=missing, first_bad=gap[0], points=thinned(points)
    )


def _notes(case: Comparison, expected: Series, reference: Reference) -> list[str]:
    notes = []
    if expected.unlogged:
        notes.append(
            f"Left out {counted(len(expected.unlogged), 'step')} with no value in {reference.against.words}."
        )
    if case.rule.provisional and case.rule.noise_band and not (case.rule.exact or case.band):
        notes.append(
            "Uncalibrated: accept several repeats, or run 'ci-gen golden calibrate', for a noise band."
        )
    return notes
