"""Holds a run's values against the expected ones: one by one, by their median, and for a steady shift."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.scalars import counted
from ci_gen.compare.bounds import outliers_allowed
from ci_gen.compare.inference import compare_output
from ci_gen.compare.noise_band import MEDIAN, Band
from ci_gen.compare.points import allowance, compare_point, mean_of, thinned
from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Point
from ci_gen.compare.wording import at, describe, percent
from ci_gen.metrics.series import Key, Precision, Value

FEW_SAMPLES = 5

_STALE = "The golden is stale: accept a run that passes, to hold on to the gain."


@dataclass(frozen=True)
class Comparison:
    metric: str
    rule: Rule
    band: Band | None
    precision: Precision  # of the expected values
    float32: bool  # either side was stored so
    against: Against
    pairs: Mapping[Key, tuple[Value, Value]]  # expected and actual; not empty
    steps: Mapping[Key, Key]  # where the keys are positions, the step to show for each

    def room(self, key: Key, expected: float) -> float:
        noise = (self.band.width(key) or 0) * self.band.scale(expected) if self.band else 0
        return allowance(expected, self.rule, noise, self.precision)

    @property
    def numbers(self) -> list[tuple[Key, float, float]]:
        return [
            (key, expected, actual)
            for key, (expected, actual) in self.pairs.items()
            if isinstance(expected, (float, int)) and isinstance(actual, (float, int))
        ]

    def passed(self, points: Sequence[Point], summary: str) -> MetricVerdict:
        rule = describe(self.rule, self.band, self.precision)
        return MetricVerdict(self.metric, Finding.MATCH, summary, rule, len(points), points=thinned(points))


def judge_each(case: Comparison, partial: bool) -> MetricVerdict:
    points = [_point(case, key, *pair) for key, pair in case.pairs.items()]
    bad = [point for point in points if point.bad]
    unit = "step" if isinstance(points[0].key, int) else "value"
    verdict = case.passed(points, f"matches {case.against.words} in {counted(len(points), unit)}")
    if len(bad) > (case.rule.outliers if partial else outliers_allowed(case.rule, len(points))):
        summary = _departure(case) + at(bad[0].key)
        return replace(verdict, finding=Finding.MISMATCH, summary=summary, bad=len(bad), first_bad=bad[0].key)
    notes = [f"{counted(len(bad), 'outlier')} forgiven, the first{at(bad[0].key)}."] if bad else []
    if gains := [
        key for key, left, right in case.numbers if _is_gain(case, left, right, case.room(key, left))
    ]:
        notes.append(f"Clearly better at {len(gains):,} of {counted(len(points), unit)}. {_STALE}")
    verdict = replace(verdict, notes=tuple(notes), gain=bool(gains))
    return verdict if partial else _judge_shift(case, verdict)


def judge_median(case: Comparison) -> MetricVerdict:
    numbers = case.numbers
    expected = statistics.median(number for _, number, _ in numbers)
    actual = statistics.median(number for _, _, number in numbers)
    room = case.room(MEDIAN, expected)
    overall = compare_point(MEDIAN, expected, actual, room, case.rule, case.float32)
    points = [
        Point(case.steps.get(key, key), left, right, overall.low, overall.high)
        for key, left, right in numbers
    ]
    change = _change(expected, actual)
    notes = []
    if len(numbers) < FEW_SAMPLES:
        notes.append(f"Only {counted(len(numbers), 'sample')} after warm-up: too few for a steady median.")
    if gain := _is_gain(case, expected, actual, room):
        notes.append(f"Clearly better. {_STALE}")
    verdict = case.passed(points, f"has a median {change} {case.against.words}'s")
    verdict = replace(verdict, overall=overall, notes=tuple(notes), gain=gain)
    return replace(verdict, finding=Finding.MISMATCH, bad=1) if overall.bad else verdict


def _judge_shift(case: Comparison, verdict: MetricVerdict) -> MetricVerdict:
    """Each side is averaged on its own, so that a change one way cannot hide one the other way."""
    band, rule = case.band, case.rule
    if band is None or band.shift is None:
        return verdict
    late = case.numbers[len(case.numbers) // 2 :]
    late = [(key, left, right) for key, left, right in late if band.scale(left)]
    if not late:
        return verdict
    size = mean_of(band.scale(left) for _, left, _ in late)
    limit = allowance(size, rule, band.shift * size, case.precision) / size
    for sign, side, harmless in ((1, "above", Better.HIGHER), (-1, "below", Better.LOWER)):
        # A forgiven outlier counts as far as the band's edge.
        shift = mean_of(
            min(max(sign * (right - left), 0), case.room(key, left)) / band.scale(left)
            for key, left, right in late
        )
        if not shift <= limit and rule.better != harmless:
            start = case.steps.get(late[0][0], late[0][0])
            mean = mean_of(left for _, left, _ in late)
            return replace(
                verdict,
                finding=Finding.MISMATCH,
                summary=f"stays {percent(shift)} {side} {case.against.words} from step {start} on",
                bad=1,
                overall=Point(
                    "mean", mean, mean + sign * shift * size, mean - limit * size, mean + limit * size, True
                ),
            )
    return verdict


def _point(case: Comparison, key: Key, expected: Value, actual: Value) -> Point:
    if isinstance(expected, (float, int)) and isinstance(actual, (float, int)):
        return compare_point(
            case.steps.get(key, key), expected, actual, case.room(key, expected), case.rule, case.float32
        )
    return compare_output(key, expected, actual, case.rule)


def _departure(case: Comparison) -> str:
    if case.rule.exact:
        return f"differs from {case.against.words}"
    if case.band and case.rule.better is Better.NEITHER:
        return "left its noise band"
    side = case.rule.better.bad_side or "from"
    return f"is too far {side} {case.against.words}"


def _change(expected: float, actual: float) -> str:
    if actual == expected:
        return "equal to"
    amount = f"{percent(abs(actual / expected - 1))} " if expected else ""
    return amount + ("above" if actual > expected else "below")


def _is_gain(case: Comparison, expected: float, actual: float, room: float) -> bool:
    gain = {Better.LOWER: expected - actual, Better.HIGHER: actual - expected}.get(case.rule.better, 0)
    return gain > room and case.against is Against.GOLDEN
