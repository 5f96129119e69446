"""Judges a run's values by their tolerance and noise band: one by one, by a statistic, or for a shift."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ci_gen.base.message import Message
from ci_gen.base.scalars import counted
from ci_gen.compare.bounds import outliers_allowed
from ci_gen.compare.difference import Difference, Shape, difference_of
from ci_gen.compare.inference import compare_output
from ci_gen.compare.levels import statistic_of
from ci_gen.compare.noise_band import Band
from ci_gen.compare.points import (
    allowed_deviations,
    are_numbers,
    as_float32,
    compare_point,
    downsample_points,
    indexes_to_keep,
    mean_of,
    same_float32,
)
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule, Statistic, statistic_name
from ci_gen.compare.verdict import Finding, MetricVerdict, NoteCode, Point
from ci_gen.compare.wording import at_key, describe_statistic, describe_tolerance, percent
from ci_gen.metrics.series import Key, Precision

_ENOUGH_SAMPLES = 5  # for a steady statistic
_STALE_GOLDEN_HINT = "The golden is stale: accept a run that passes, to hold on to the gain."


@dataclass(frozen=True)
class AlignedValues:
    """A metric's expected and actual values at the same keys, with the rule that judges them.

    They are parallel lists and not a list of points, since a curve may have a million steps.
    """

    metric: str
    rule: Rule
    band: Band | None
    precision: Precision  # of the expected values
    float32: bool  # either side was stored as float32
    reference: Reference
    keys: Sequence[Key]  # not empty
    expected: Sequence[Any]
    actual: Sequence[Any]
    step_of_position: Mapping[Key, Key]  # where the keys are positions in a list, the step to show for each

    @cached_property
    def is_numeric(self) -> bool:
        """Whether all values are plain numbers, as a step's value always is."""
        if isinstance(self.keys[0], int):
            return True
        return are_numbers(self.expected) and are_numbers(self.actual)

    def allowed_at(self, keys: Sequence[Key], expected: Sequence[float]) -> list[float]:
        """Return how far a value may lie from the expected one at each of these keys."""
        if self.band is None:
            return allowed_deviations(expected, self.rule, self.precision)
        allowed = []
        for segment, width in self.band.segments(keys):
            allowed += allowed_deviations(
                expected[segment], self.rule, self.precision, width, self.band.least
            )
        return allowed

    def shown_key(self, index: int) -> Key:
        """Return the step or label by which messages name the value at this index."""
        key = self.keys[index]
        return self.step_of_position.get(key, key)

    def point(self, index: int) -> Point:
        """Compare the two values at this index."""
        key = self.keys[index]
        expected = self.expected[index]
        actual = self.actual[index]
        if not are_numbers((expected, actual)):
            return compare_output(key, expected, actual, self.rule)
        allowed = self.allowed_at([key], [expected])[0]
        return compare_point(self.shown_key(index), expected, actual, allowed, self.rule, self.float32)

    def passing_verdict(self, points: Sequence[Point], summary: str) -> MetricVerdict:
        return MetricVerdict(
            self.metric,
            Finding.MATCH,
            summary,
            rule=describe_tolerance(self.rule, self.band, self.precision),
            compared=len(self.keys),
            points=tuple(points),
            is_exact=self.rule.exact,
            names_reference=True,
        )


def judge_each_value(values: AlignedValues, partial: bool) -> MetricVerdict:
    """Compare the values one by one. Unless the run is `partial`, also look for a steady shift."""
    count = len(values.keys)
    allowed: list[float] = []
    improved: list[int] = []
    if values.is_numeric:
        allowed = values.allowed_at(values.keys, values.expected)
        bad, improved = _indexes_out_of_range(values, allowed)
        points = tuple(values.point(index) for index in indexes_to_keep(count, bad))
    else:
        all_points = [values.point(index) for index in range(count)]
        bad = [index for index, point in enumerate(all_points) if point.bad]
        points = downsample_points(all_points)

    noun = "step" if isinstance(values.keys[0], int) else "value"
    verdict = values.passing_verdict(points, f"matches {values.reference.name} in {counted(count, noun)}")
    if len(bad) > outliers_allowed(values.rule, count, partial):
        return _as_mismatch(values, verdict, bad)

    if bad:
        first_bad = values.point(bad[0]).key
        note = Message.of(
            NoteCode.OUTLIERS_FORGIVEN,
            "{outliers} forgiven, the first{at_key}.",
            outliers=counted(len(bad), "outlier"),
            at_key=at_key(first_bad),
        )
        verdict = verdict.with_notes(note)
    if improved and values.reference.can_be_accepted:
        template = "Clearly better at {better:,} of {compared}. " + _STALE_GOLDEN_HINT
        note = Message.of(
            NoteCode.CLEARLY_BETTER, template, better=len(improved), compared=counted(count, noun)
        )
        verdict = replace(verdict, gain=True).with_notes(note)
    if partial or not allowed:
        return verdict
    return _check_steady_shift(values, allowed, verdict)


def _indexes_out_of_range(values: AlignedValues, allowed: Sequence[float]) -> tuple[list[int], list[int]]:
    """Return the indexes of the values that are too far off: those on a bad side, and on the better side."""
    expected = values.expected
    actual = values.actual
    if expected == actual:
        return [], []

    rows = zip(range(len(allowed)), expected, actual, allowed, strict=True)
    outside = [index for index, old, new, limit in rows if not old - limit <= new <= old + limit]
    if values.float32:
        outside = [index for index in outside if not same_float32(expected[index], actual[index])]
    if values.rule.better is Better.NEITHER:
        return outside, []

    above = [index for index in outside if actual[index] > expected[index]]
    below = [index for index in outside if actual[index] < expected[index]]
    if values.rule.better is Better.LOWER:
        return above, below
    return below, above


def _as_mismatch(values: AlignedValues, verdict: MetricVerdict, bad: Sequence[int]) -> MetricVerdict:
    """Turn a verdict into the failure for the values at the `bad` indexes, and say how they differ."""
    rule = values.rule
    names_reference = True
    if rule.exact:
        summary = f"differs from {values.reference.name}"
    elif rule.better.bad_side:
        summary = f"is too far {rule.better.bad_side} {values.reference.name}"
    elif values.band is not None:
        summary = "left its noise band"
        names_reference = False
    else:
        summary = f"is too far from {values.reference.name}"

    first_bad = values.point(bad[0]).key
    summary += at_key(first_bad)
    difference = _curve_difference(values)
    if difference and difference.shape is not Shape.FEW:
        summary += f": {difference.words}"
    return replace(
        verdict,
        finding=Finding.MISMATCH,
        summary=summary,
        bad=len(bad),
        first_bad=first_bad,
        names_reference=names_reference,
        difference=difference,
    )


def _curve_difference(values: AlignedValues) -> Difference | None:
    """Return how the curves differ, leaving out what only the rounding of stored values has changed."""
    if not values.is_numeric:
        return None
    expected = values.expected
    actual = values.actual
    if values.float32:
        expected = as_float32(expected)
        actual = as_float32(actual)
    if isinstance(values.precision, int):
        rounding_error = allowed_deviations([0], Rule(exact=True), values.precision)[0]
        pairs = zip(expected, actual, strict=True)
        actual = [old if abs(new - old) <= rounding_error else new for old, new in pairs]

    keys = values.keys
    if values.step_of_position:
        keys = [values.step_of_position[key] for key in keys]
    return difference_of(keys, expected, actual)


def _check_steady_shift(
    values: AlignedValues, allowed: Sequence[float], verdict: MetricVerdict
) -> MetricVerdict:
    """Turn a pass into a failure if the curve's second half lies further to one side than its band allows.

    Each side is averaged on its own, so that a change one way cannot hide a change the other way.
    """
    band = values.band
    rule = values.rule
    if band is None or band.shift is None:
        return verdict
    half = len(allowed) // 2
    expected = values.expected[half:]
    scales = band.scales(expected)
    changes = _clamped_changes(expected, values.actual[half:], allowed[half:], scales)
    if not changes:
        return verdict

    size = mean_of([scale for scale in scales if scale])
    limit = allowed_deviations([size], rule, values.precision, band.shift)[0] / size
    net_change = mean_of(changes)
    absolute_change = mean_of(map(abs, changes))
    shift_above = (absolute_change + net_change) / 2
    shift_below = (absolute_change - net_change) / 2

    # Written as "not within", so that a NaN from an overflow fails.
    if not shift_above <= limit and rule.better is not Better.HIGHER:
        description = f"{percent(shift_above)} above"
        signed_shift = shift_above
    elif not shift_below <= limit and rule.better is not Better.LOWER:
        description = f"{percent(shift_below)} below"
        signed_shift = -shift_below
    else:
        return verdict

    mean = mean_of(expected)
    overall = Point(
        "mean",
        expected=mean,
        actual=mean + signed_shift * size,
        low=mean - limit * size,
        high=mean + limit * size,
        bad=True,
    )
    return replace(
        verdict,
        finding=Finding.MISMATCH,
        summary=f"stays {description} {values.reference.name} from step {values.shown_key(half)} on",
        bad=1,
        overall=overall,
        difference=_curve_difference(values),
    )


def _clamped_changes(
    expected: Sequence[float], actual: Sequence[float], allowed: Sequence[float], scales: Sequence[float]
) -> list[float]:
    """Return each change as a fraction of its scale, which is about the size of the expected value.

    A forgiven outlier counts only up to the band's edge. A step whose scale is zero is left out.
    """
    changes = []
    for old, new, limit, scale in zip(expected, actual, allowed, scales, strict=True):
        if not scale:
            continue
        change = new - old
        if change > limit:
            change = limit
        elif change < -limit:
            change = -limit
        changes.append(change / scale)
    return changes


def judge_statistic(values: AlignedValues) -> MetricVerdict:
    """Compare the rule's statistic, such as the median, of the actual values with that of the expected."""
    rule = values.rule
    name = statistic_name(rule)
    count = len(values.keys)
    if values.float32 and rule.exact:
        expected = statistic_of(as_float32(values.expected), rule)
        actual = statistic_of(as_float32(values.actual), rule)
    else:
        expected = statistic_of(values.expected, rule)
        actual = statistic_of(values.actual, rule)
    allowed = values.allowed_at([name], [expected])[0]
    overall = compare_point(name, expected, actual, allowed, rule, values.float32)

    points = []
    for index in indexes_to_keep(count):
        key = values.shown_key(index)
        points.append(Point(key, values.expected[index], values.actual[index], overall.low, overall.high))
    summary = (
        f"has a {describe_statistic(rule)} {_describe_change(expected, actual)} {values.reference.name}'s"
    )
    verdict = replace(values.passing_verdict(points, summary), overall=overall)

    if count < _ENOUGH_SAMPLES and rule.statistic is not Statistic.LAST and not rule.last:
        template = "Only {samples} after warm-up: too few for a steady {statistic}."
        note = Message.of(NoteCode.FEW_SAMPLES, template, samples=counted(count, "sample"), statistic=name)
        verdict = verdict.with_notes(note)
    if _improvement(expected, actual, rule) > allowed and values.reference.can_be_accepted:
        verdict = replace(verdict, gain=True).with_notes(f"Clearly better. {_STALE_GOLDEN_HINT}")
    if overall.bad:
        return replace(verdict, finding=Finding.MISMATCH, bad=1)
    return verdict


def _improvement(expected: float, actual: float, rule: Rule) -> float:
    """Return how much better the actual value is, or 0 if the rule has no better side."""
    if rule.better is Better.LOWER:
        return expected - actual
    if rule.better is Better.HIGHER:
        return actual - expected
    return 0


def _describe_change(expected: float, actual: float) -> str:
    """Return a phrase such as "3% above" or "equal to"."""
    if actual == expected:
        return "equal to"
    side = "above" if actual > expected else "below"
    if not expected:
        return side
    return f"{percent(abs(actual / expected - 1))} {side}"
