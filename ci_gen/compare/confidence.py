"""Speed and memory of two sides that were measured together. The run is the sample, not the step."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.base.scalars import counted
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Rule, name_of
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.compare.window import window
from ci_gen.metrics.series import Series

_STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31)  # t for 95%, from one degree of freedom on
_FEWEST, _MOST = 3, 30  # repeats that are worth asking for


def with_interval(
    verdict: MetricVerdict, theirs: Sequence[Series], ours: Sequence[Series], rule: Rule
) -> MetricVerdict:
    """`verdict` held one side's middle run against the other's. This adds how sure that is."""
    first, second = (_log_levels(runs, theirs[0], rule) for runs in (theirs, ours))
    if verdict.finding not in (Finding.MATCH, Finding.MISMATCH) or not (first and second):
        return verdict
    if not rule.kind.is_speed or (verdict.overall and verdict.overall.key != name_of(rule)):
        return verdict  # the peak of a memory, or a stall: the interval would be of another number
    change = statistics.median(second) - statistics.median(first)
    freedom = len(first) + len(second) - 2
    if not freedom:
        note = f"One run a side cannot tell a change from noise. Use --n-repeat {_FEWEST}."
        return replace(verdict, notes=(*verdict.notes, note))
    spread = math.sqrt(sum(len(side) * statistics.pvariance(side) for side in (first, second)) / freedom)
    margin = _student(freedom) * spread * math.sqrt(1 / len(first) + 1 / len(second))
    low, high = (f"{math.expm1(change + sign * margin):+.1%}" for sign in (-1, 1))
    runs = f"{counted(len(second), 'run')} against {len(first)}"
    verdict = replace(verdict, summary=f"{verdict.summary} (95% interval {low} to {high}, from {runs})")
    # A failure is sure if it is no accident; a pass, if the interval rules out what the rule forbids.
    gap = abs(change) if not verdict.passed else math.log1p(rule.rel_tol) - _loss(change, rule)
    if rule.rel_tol and margin > gap:
        fits = (
            n for n in range(len(second) + 1, _MOST) if _student(2 * n - 2) * spread * (2 / n) ** 0.5 < gap
        )
        doubt = "this from noise" if not verdict.passed else f"that it stays within {rule.rel_tol:.0%}"
        note = f"Too few repeats to tell {doubt}. Use --n-repeat {max(next(fits, _MOST), _FEWEST)}."
        return replace(verdict, notes=(*verdict.notes, note))
    return verdict


def only_shown(
    verdict: MetricVerdict, theirs: Sequence[Series], ours: Sequence[Series], rule: Rule
) -> MetricVerdict:
    first, second = (_log_levels(runs, theirs[0], rule) for runs in (theirs, ours))
    change = (
        f"{math.expm1(statistics.median(second) - statistics.median(first)):+.1%}" if first and second else ""
    )
    return MetricVerdict(
        verdict.metric,
        Finding.MATCH,
        f"is {change} beside the reference job, and is not judged" if change else "is not judged",
        "not judged",
        is_judged=False,
        names_reference=True,
        points=tuple(replace(point, low=None, high=None, bad=False) for point in verdict.points),
    )


def _log_levels(runs: Sequence[Series], yardstick: Series, rule: Rule) -> list[float]:
    """For each run, the logarithm of its typical value. None at all if one has no positive value."""
    keys = [key for key in window(yardstick, rule) if all(key in run.values for run in runs)]
    found = [levels(run, rule, keys) for run in runs]
    typical = [main_level(one, rule) if one else 0.0 for one in found]
    return list(map(math.log, typical)) if min(typical) > 0 else []


def _loss(change: float, rule: Rule) -> float:
    return {"above": change, "below": -change}.get(rule.better.bad_side or "", abs(change))


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 1.96 + 2.7 / freedom
