"""Holds a run's values against the expected ones: one by one, by a statistic, and for a steady shift."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ci_gen.base.scalars import counted
from ci_gen.compare.bounds import outliers_allowed
from ci_gen.compare.difference import Shape, difference_of
from ci_gen.compare.inference import compare_output
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import mean_time, statistic_of
from ci_gen.compare.noise_band import Band
from ci_gen.compare.notes import Note, NoteCode
from ci_gen.compare.points import (
    allowances,
    are_numbers,
    compare_point,
    kept_places,
    mean_of,
    narrowed,
    same_float32,
    thinned,
)
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import MAX_TOTAL, Better, Rule, Statistic, better_side, name_of
from ci_gen.compare.verdict import Finding, MetricVerdict, Point
from ci_gen.compare.wording import at, describe, percent, statistic_words
from ci_gen.metrics.series import Key, Precision

FEW_SAMPLES = 5
_WORTH_A_NOTE = 1.25  # times the total time; few real pairs of runs differ by more

_STALE = "The golden is stale: accept a run that passes, to hold on to the gain."


@dataclass(frozen=True)
class Comparison:
    """In columns, since a curve may have a million steps."""

    metric: str
    rule: Rule
    band: Band | None
    precision: Precision  # of the expected values
    float32: bool  # either side was stored so
    reference: Reference
    keys: Sequence[Key]  # not empty
    expected: Sequence[Any]
    actual: Sequence[Any]
    steps: Mapping[Key, Key]  # where the keys are positions, the step to show for each

    @cached_property
    def is_numbers(self) -> bool:
        """A step's value always is one."""
        return isinstance(self.keys[0], int) or are_numbers((*self.expected, *self.actual))

    def rooms(self, keys: Sequence[Key], expected: Sequence[float]) -> list[float]:
        if self.band is None:
            return allowances(expected, self.rule, self.precision)
        rooms = []
        for part, width in self.band.parts(keys):
            rooms += allowances(expected[part], self.rule, self.precision, width, self.band.least)
        return rooms

    def shown(self, place: int) -> Key:
        return self.steps.get(self.keys[place], self.keys[place])

    def point(self, place: int) -> Point:
        key, pair = self.keys[place], (self.expected[place], self.actual[place])
        if not are_numbers(pair):
            return compare_output(key, *pair, self.rule)
        room = self.rooms([key], pair[:1])[0]
        return compare_point(self.shown(place), *pair, room, self.rule, self.float32)

    def passed(self, points: Sequence[Point], summary: str) -> MetricVerdict:
        rule = describe(self.rule, self.band, self.precision)
        return MetricVerdict(
            self.metric,
            Finding.MATCH,
            summary,
            rule,
            len(self.keys),
            points=tuple(points),
            is_exact=self.rule.exact,
            names_reference=True,
        )


def judge_each(case: Comparison, partial: bool) -> MetricVerdict:
    count, unit = len(case.keys), "step" if isinstance(case.keys[0], int) else "value"
    if case.is_numbers:
        rooms = case.rooms(case.keys, case.expected)
        bad, gains = _outside(case, rooms)
        points = tuple(map(case.point, kept_places(count, bad)))
    else:
        every = list(map(case.point, range(count)))
        bad = [place for place, point in enumerate(every) if point.bad]
        rooms, gains, points = [], [], thinned(every)
    verdict = case.passed(points, f"matches {case.reference.name} in {counted(count, unit)}")
    first = case.point(bad[0]).key if bad else ""
    if len(bad) > (case.rule.outliers if partial else outliers_allowed(case.rule, count)):
        summary = _departure(case) + at(first)
        verdict = replace(
            verdict,
            finding=Finding.MISMATCH,
            summary=summary,
            bad=len(bad),
            first_bad=first,
            names_reference=not _has_left_band(case),
        )
        return _with_difference(case, verdict)
    notes = []
    if bad:
        text = f"{counted(len(bad), 'outlier')} forgiven, the first{at(first)}."
        notes.append(Note.of(NoteCode.OUTLIERS_FORGIVEN, text))
    if gain := bool(gains) and case.reference.can_be_accepted:
        text = f"Clearly better at {len(gains):,} of {counted(count, unit)}. {_STALE}"
        notes.append(Note.of(NoteCode.CLEARLY_BETTER, text))
    verdict = replace(verdict, notes=tuple(notes), gain=gain)
    return verdict if partial or not rooms else _judge_shift(case, rooms, verdict)


def judge_pooled(case: Comparison) -> MetricVerdict:
    rule, name, count = case.rule, name_of(case.rule), len(case.keys)
    expected, actual = (
        statistic_of(narrowed(column) if case.float32 and rule.exact else column, rule)
        for column in (case.expected, case.actual)
    )
    (room,) = case.rooms([name], [expected])
    overall = compare_point(name, expected, actual, room, rule, case.float32)
    points = [
        Point(case.shown(place), case.expected[place], case.actual[place], overall.low, overall.high)
        for place in kept_places(count)
    ]
    notes: list[str] = []
    if count < FEW_SAMPLES and rule.statistic is not Statistic.LAST and not rule.last:
        text = f"Only {counted(count, 'sample')} after warm-up: too few for a steady {name}."
        notes.append(Note.of(NoteCode.FEW_SAMPLES, text))
    gained = {Better.LOWER: expected - actual, Better.HIGHER: actual - expected}.get(rule.better, 0)
    if gain := gained > room and case.reference.can_be_accepted:
        notes.append(f"Clearly better. {_STALE}")
    summary = f"has a {statistic_words(rule)} {_change(expected, actual)} {case.reference.name}'s"
    verdict = replace(case.passed(points, summary), overall=overall, notes=tuple(notes), gain=gain)
    return replace(verdict, finding=Finding.MISMATCH, bad=1) if overall.bad else verdict


def judge_total(case: Comparison, every_step: Sequence[float], verdict: MetricVerdict) -> MetricVerdict:
    """A median hides stalls. `every_step` has the run's values between the reference's samples too."""
    rule, overall = case.rule, verdict.overall
    if not (rule.max_total and rule.kind.is_speed):
        return verdict
    if rule.better not in (Better.NEITHER, better_side(rule.kind)):
        return verdict
    expected, actual = mean_time(case.expected, rule), mean_time(every_step, rule)
    if min(case.expected) < 0 or not 0 < expected < float("inf"):
        return verdict  # placeholders stand where the times should
    # What the rule has allowed the usual step is not counted again.
    typical = (overall.expected, overall.actual) if overall else (1, 1)
    usual = [mean_time([float(value or 0)], rule) for value in typical]
    limit = expected * rule.max_total * max(usual[1] / usual[0] if usual[0] else 1, 1)
    if actual <= limit:
        is_slower = actual > _WORTH_A_NOTE * limit / rule.max_total
        text = f"Some steps are slow: together they take {actual / expected:.3g} times as long."
        note = Note.of(NoteCode.SLOW_STEPS, text)
        return replace(verdict, notes=(*verdict.notes, note)) if is_slower else verdict
    if rule.kind is MetricKind.TIME:
        total = Point("mean", expected, actual, None, limit, True)
    else:
        total = Point("overall", 1 / expected, 1 / actual, 1 / limit, None, True)
    slowest = (max if rule.kind is MetricKind.TIME else min)(
        range(len(case.keys)), key=case.actual.__getitem__
    )
    slowest_note = f"The slowest judged step is {case.shown(slowest)}. 'max_total' in CHECKS sets the limit."
    return replace(
        verdict,
        finding=Finding.MISMATCH,
        summary=f"stalls: its steps take {actual / expected:.3g} times as long as {case.reference.name}'s",
        rule=f"{verdict.rule}; in all at most {rule.max_total:g} times as long",
        bad=1,
        overall=total,
        gain=False,
        notes=(Note.of(NoteCode.SLOWEST_STEP, slowest_note),),
    )


def judge_total_by_bound(every_step: Sequence[float], rule: Rule, verdict: MetricVerdict) -> MetricVerdict:
    """With no reference, the bound stands for its steps. Only a limit that was set can fail."""
    bound = rule.max if rule.kind is MetricKind.TIME else rule.min
    if not bound or bound < 0:
        note = "'max_total' is unchecked: with 'golden: false' it needs a time's max, or a throughput's min."
        return replace(verdict, notes=(*verdict.notes, note)) if rule.max_total else verdict
    times = mean_time(every_step, rule) / mean_time([bound], rule)
    if times <= (rule.max_total or MAX_TOTAL):
        return verdict
    words = f"take {times:.3g} times as long as at its bound"
    if not rule.max_total:
        note = f"Some steps are slow: together they {words}. 'max_total' in CHECKS sets a limit."
        return replace(verdict, notes=(*verdict.notes, Note.of(NoteCode.SLOW_STEPS, note)))
    limited = f"{verdict.rule}; in all at most {rule.max_total:g} times as long"
    return replace(
        verdict, finding=Finding.MISMATCH, summary=f"stalls: its steps {words}", rule=limited, bad=1
    )


def _outside(case: Comparison, rooms: Sequence[float]) -> tuple[list[int], list[int]]:
    """The places that are too far off on a wrong side, and those on the better one."""
    expected, actual = case.expected, case.actual
    if expected == actual:
        return [], []
    places = [
        place
        for place, left, right, room in zip(range(len(rooms)), expected, actual, rooms, strict=True)
        if not left - room <= right <= left + room
    ]
    if case.float32:
        places = [place for place in places if not same_float32(expected[place], actual[place])]
    if case.rule.better is Better.NEITHER:
        return places, []
    above = [place for place in places if actual[place] > expected[place]]
    below = [place for place in places if actual[place] < expected[place]]
    return (above, below) if case.rule.better is Better.LOWER else (below, above)


def _with_difference(case: Comparison, verdict: MetricVerdict, in_summary: bool = True) -> MetricVerdict:
    if not case.is_numbers:
        return verdict
    expected, actual = case.expected, case.actual
    # What only the storing of a value has changed is no difference.
    if case.float32:
        expected, actual = narrowed(expected), narrowed(actual)
    if isinstance(case.precision, int):
        (room,) = allowances([0], Rule(exact=True), case.precision)
        pairs = zip(expected, actual, strict=True)
        actual = [left if abs(right - left) <= room else right for left, right in pairs]
    keys = [case.steps[key] for key in case.keys] if case.steps else case.keys
    difference = difference_of(keys, expected, actual)
    if difference and in_summary and difference.shape is not Shape.FEW:
        verdict = replace(verdict, summary=f"{verdict.summary}: {difference.words}")
    return replace(verdict, difference=difference)


def _judge_shift(case: Comparison, rooms: Sequence[float], verdict: MetricVerdict) -> MetricVerdict:
    """Each side is averaged on its own, so that a change one way cannot hide one the other way."""
    band, rule, half = case.band, case.rule, len(rooms) // 2
    if band is None or band.shift is None:
        return verdict
    expected = case.expected[half:]
    scales = band.scales(expected)
    # A forgiven outlier counts as far as the band's edge.
    changes = [
        (room if (change := right - left) > room else -room if change < -room else change) / scale
        for left, right, room, scale in zip(expected, case.actual[half:], rooms[half:], scales, strict=True)
        if scale
    ]
    if not changes:
        return verdict
    size = mean_of(filter(None, scales))
    limit = allowances([size], rule, case.precision, band.shift)[0] / size
    net, whole = mean_of(changes), mean_of(map(abs, changes))
    for sign, side, harmless in ((1, "above", Better.HIGHER), (-1, "below", Better.LOWER)):
        shift = (whole + sign * net) / 2
        if not shift <= limit and rule.better != harmless:
            mean = mean_of(expected)
            verdict = replace(
                verdict,
                finding=Finding.MISMATCH,
                summary=f"stays {percent(shift)} {side} {case.reference.name} "
                f"from step {case.shown(half)} on",
                bad=1,
                overall=Point(
                    "mean", mean, mean + sign * shift * size, mean - limit * size, mean + limit * size, True
                ),
            )
            return _with_difference(case, verdict, in_summary=False)
    return verdict


def _has_left_band(case: Comparison) -> bool:
    """Say whether a failure is worded as leaving a noise band, which has no better side."""
    return not case.rule.exact and case.band is not None and case.rule.better is Better.NEITHER


def _departure(case: Comparison) -> str:
    if case.rule.exact:
        return f"differs from {case.reference.name}"
    if _has_left_band(case):
        return "left its noise band"
    side = case.rule.better.bad_side or "from"
    return f"is too far {side} {case.reference.name}"


def _change(expected: float, actual: float) -> str:
    if actual == expected:
        return "equal to"
    amount = f"{percent(abs(actual / expected - 1))} " if expected else ""
    return amount + ("above" if actual > expected else "below")
