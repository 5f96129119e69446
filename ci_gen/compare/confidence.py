"""Says how certain a change in speed is, when the job and its reference were measured together.

Each run counts as one sample, however many steps it has. The statistics work on logarithms, so that a
difference is a relative change.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.base.scalars import counted
from ci_gen.compare.levels import levels, main_level
from ci_gen.compare.rules import Better, Rule, statistic_name
from ci_gen.compare.verdict import Finding, MetricVerdict
from ci_gen.compare.window import judged_keys_of
from ci_gen.metrics.series import Series

_STUDENT_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31)  # for 95%, with 1 to 8 degrees of freedom
# The numbers of repeats that are worth suggesting.
_MIN_REPEATS = 3
_MAX_REPEATS = 30


def add_confidence_interval(
    verdict: MetricVerdict, reference_runs: Sequence[Series], runs: Sequence[Series], rule: Rule
) -> MetricVerdict:
    """Add a 95% interval to a verdict on the median runs of two sides, and a note if it is too wide."""
    before = _log_levels(reference_runs, reference_runs[0], rule)
    after = _log_levels(runs, reference_runs[0], rule)
    if not verdict.finding.has_usable_values or not before or not after:
        return verdict
    is_stall = verdict.overall is not None and verdict.overall.key != statistic_name(rule)
    if is_stall or not rule.kind.is_speed:
        return verdict  # It judged a stall or a memory peak, and the interval would be of another number.

    degrees_of_freedom = len(before) + len(after) - 2
    if degrees_of_freedom == 0:
        note = f"One run a side cannot tell a change from noise. Use --n-repeat {_MIN_REPEATS}."
        return verdict.with_notes(note)

    change = statistics.median(after) - statistics.median(before)
    sum_of_squares = len(before) * statistics.pvariance(before) + len(after) * statistics.pvariance(after)
    deviation = math.sqrt(sum_of_squares / degrees_of_freedom)
    margin = _student_t(degrees_of_freedom) * deviation * math.sqrt(1 / len(before) + 1 / len(after))
    interval = f"{_as_percentage(change - margin)} to {_as_percentage(change + margin)}"
    run_counts = f"{counted(len(after), 'run')} against {len(before)}"
    verdict = replace(verdict, summary=f"{verdict.summary} (95% interval {interval}, from {run_counts})")

    # A pass is certain if the interval rules out what the rule forbids, and a failure if it rules out zero.
    if verdict.passed:
        needed_margin = math.log1p(rule.rel_tol) - _worsening(change, rule)
        question = f"that it stays within {rule.rel_tol:.0%}"
    else:
        needed_margin = abs(change)
        question = "this from noise"
    if rule.rel_tol and margin > needed_margin:
        repeats = max(_repeats_for_margin(needed_margin, deviation, len(after)), _MIN_REPEATS)
        return verdict.with_notes(f"Too few repeats to tell {question}. Use --n-repeat {repeats}.")
    return verdict


def show_without_judging(
    verdict: MetricVerdict, reference_runs: Sequence[Series], runs: Sequence[Series], rule: Rule
) -> MetricVerdict:
    """Return a passing verdict that only reports how far the runs are from those of the reference job."""
    before = _log_levels(reference_runs, reference_runs[0], rule)
    after = _log_levels(runs, reference_runs[0], rule)
    summary = "is not judged"
    if before and after:
        change = statistics.median(after) - statistics.median(before)
        summary = f"is {_as_percentage(change)} beside the reference job, and is not judged"
    return MetricVerdict(
        verdict.metric,
        Finding.MATCH,
        summary,
        rule="not judged",
        is_judged=False,
        names_reference=True,
        points=tuple(replace(point, low=None, high=None, bad=False) for point in verdict.points),
    )


def _log_levels(runs: Sequence[Series], reference: Series, rule: Rule) -> list[float]:
    """Return the logarithm of each run's typical value, or nothing if some run has no positive one.

    Only the judged keys of `reference` that every run has are used.
    """
    keys = judged_keys_of(reference, rule)
    for run in runs:
        keys = [key for key in keys if key in run.values]

    typical_values = []
    for run in runs:
        run_levels = levels(run, rule, keys)
        if not run_levels:
            return []
        typical_values.append(main_level(run_levels, rule))
    if min(typical_values) > 0:
        return [math.log(value) for value in typical_values]
    return []


def _repeats_for_margin(margin: float, deviation: float, current_repeats: int) -> int:
    """Return how many repeats of each side would narrow the interval to this margin."""
    for repeats in range(current_repeats + 1, _MAX_REPEATS):
        if _student_t(2 * repeats - 2) * deviation * (2 / repeats) ** 0.5 < margin:
            return repeats
    return _MAX_REPEATS


def _worsening(change: float, rule: Rule) -> float:
    """Return the change with the sign that makes a worse value positive."""
    if rule.better is Better.LOWER:
        return change
    if rule.better is Better.HIGHER:
        return -change
    return abs(change)


def _as_percentage(log_change: float) -> str:
    return f"{math.expm1(log_change):+.1%}"


def _student_t(degrees_of_freedom: int) -> float:
    """Return Student's t for a 95% interval, approximated beyond the end of the table."""
    if degrees_of_freedom <= len(_STUDENT_T):
        return _STUDENT_T[degrees_of_freedom - 1]
    return 1.96 + 2.7 / degrees_of_freedom
