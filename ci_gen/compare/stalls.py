"""Limits the total time of a run's steps ('max_total'), since a median hides a few very slow ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.base.message import Message
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import mean_time
from ci_gen.compare.rules import MAX_TOTAL, Better, Rule, better_side
from ci_gen.compare.tolerance import AlignedValues
from ci_gen.compare.verdict import Finding, MetricVerdict, NoteCode, Point

_WORTH_A_NOTE = 1.25  # times the total time; few real pairs of runs differ by more


def check_stalls(values: AlignedValues, every_step: Sequence[float], verdict: MetricVerdict) -> MetricVerdict:
    """Turn a pass into a failure if the steps together take too long, or add a note if some are slow.

    `every_step` has the run's values between the reference's samples too.
    """
    rule = values.rule
    if not rule.max_total or not rule.kind.is_speed:
        return verdict
    if rule.better not in (Better.NEITHER, better_side(rule.kind)):
        return verdict  # By this rule, slower is better.
    expected_time = mean_time(values.expected, rule)
    actual_time = mean_time(every_step, rule)
    if min(values.expected) < 0 or not 0 < expected_time < math.inf:
        return verdict  # The reference has placeholders instead of times.

    # The slowdown that the rule has already allowed the typical step is not counted again.
    limit = expected_time * rule.max_total * _typical_slowdown(verdict.overall, rule)
    ratio = actual_time / expected_time
    if actual_time <= limit:
        if actual_time > _WORTH_A_NOTE * limit / rule.max_total:
            template = "Some steps are slow: together they take {ratio:.3g} times as long."
            return verdict.with_notes(Message.of(NoteCode.SLOW_STEPS, template, ratio=ratio))
        return verdict

    if rule.kind is MetricKind.TIME:
        overall = Point("mean", expected_time, actual_time, high=limit, bad=True)
        slowest_value = max(values.actual)
    else:
        overall = Point("overall", 1 / expected_time, 1 / actual_time, low=1 / limit, bad=True)
        slowest_value = min(values.actual)
    slowest_step = values.shown_key(values.actual.index(slowest_value))
    template = "The slowest judged step is {step}. 'max_total' in CHECKS sets the limit."
    return replace(
        verdict,
        finding=Finding.MISMATCH,
        summary=f"stalls: its steps take {ratio:.3g} times as long as {values.reference.name}'s",
        rule=_rule_with_limit(verdict, rule.max_total),
        bad=1,
        overall=overall,
        gain=False,
        notes=(Message.of(NoteCode.SLOWEST_STEP, template, step=slowest_step),),
    )


def _typical_slowdown(statistic: Point | None, rule: Rule) -> float:
    """Return how many times as long a step takes by the compared statistic, and at least 1."""
    if statistic is None:
        return 1
    expected_time = mean_time([float(statistic.expected or 0)], rule)
    actual_time = mean_time([float(statistic.actual or 0)], rule)
    if not expected_time:
        return 1
    return max(actual_time / expected_time, 1)


def check_stalls_by_bound(every_step: Sequence[float], rule: Rule, verdict: MetricVerdict) -> MetricVerdict:
    """Check for stalls with no reference, taking the rule's bound as the expected value of each step.

    Only a 'max_total' that was set can fail the verdict. The default limit just adds a note.
    """
    bound = rule.max if rule.kind is MetricKind.TIME else rule.min
    if not bound or bound < 0:
        if not rule.max_total:
            return verdict
        return verdict.with_notes(
            "'max_total' is unchecked: with 'golden: false' it needs a time's max, or a throughput's min."
        )

    ratio = mean_time(every_step, rule) / mean_time([bound], rule)
    if ratio <= (rule.max_total or MAX_TOTAL):
        return verdict
    slowdown = f"take {ratio:.3g} times as long as at its bound"
    if not rule.max_total:
        template = "Some steps are slow: together they {slowdown}. 'max_total' in CHECKS sets a limit."
        return verdict.with_notes(Message.of(NoteCode.SLOW_STEPS, template, slowdown=slowdown))
    return replace(
        verdict,
        finding=Finding.MISMATCH,
        summary=f"stalls: its steps {slowdown}",
        rule=_rule_with_limit(verdict, rule.max_total),
        bad=1,
    )


def _rule_with_limit(verdict: MetricVerdict, max_total: float) -> str:
    """Return the description of the verdict's rule, with the limit on the total time added."""
    return f"{verdict.rule}; in all at most {max_total:g} times as long"
