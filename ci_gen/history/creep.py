"""Finds a steady creep: a level that moves a little with each run, and so never makes one clear step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from ci_gen.history.changepoints import ChangePoint, change_points, ranks_of

_LENGTHS = (100, 80, 64, 50, 40, 32, 25, 20, 16)  # of the stretches of newest runs that are tried
_LEAST_CHANGE = 0.02
_LEAST_SHARE = (
    0.15  # of the rise from the first quarter to the last, for each quarter; a step has none in two
)
_LEAST_Z = 3.7  # of the rank correlation with time
_FURTHER_STEP = 0.95  # each step after the first must cut the error by this factor, since it also fits noise


def level_changes(values: Sequence[float]) -> list[ChangePoint]:
    """Return the steps of a series in order, and last any creep that its newest runs show."""
    steps = change_points(values)
    lengths = dict.fromkeys(min(length, len(values)) for length in _LENGTHS)
    for length in lengths:
        creep = _creep(values, len(values) - length, steps) if length >= _LENGTHS[-1] else None
        if creep:
            return [*(step for step in steps if step.at < creep.at), creep]
    return steps


def _creep(values: Sequence[float], start: int, steps: Sequence[ChangePoint]) -> ChangePoint | None:
    stretch = values[start:]
    size = len(stretch)
    quarters = [median(stretch[size * part // 4 : size * (part + 1) // 4]) for part in range(4)]
    rise = quarters[-1] - quarters[0]
    slope = rise / (0.75 * size)  # the middles of the outer quarters are that far apart
    if abs(slope * size) < _LEAST_CHANGE * quarters[0]:
        return None
    if any((later - earlier) / rise < _LEAST_SHARE for earlier, later in pairwise(quarters)):
        return None
    if abs(_rank_correlation(stretch)) * math.sqrt(size - 1) < _LEAST_Z:
        return None

    first = median(value - slope * run for run, value in enumerate(stretch))
    line_error = fmean(abs(value - first - slope * run) for run, value in enumerate(stretch))
    cuts = [step.at - start for step in steps if step.at > start]
    allowed = _FURTHER_STEP ** max(len(cuts) - 1, 0)
    if first <= 0 or _step_error(stretch, cuts) < allowed * line_error:
        return None
    last = first + slope * (size - 1)
    return ChangePoint(start + 1, start + 1, len(values) - 1, first, last, is_certain=True, is_gradual=True)


def _rank_correlation(values: Sequence[float]) -> float:
    ranks = ranks_of(values)
    times = range(1 - len(values), len(values), 2)
    return sum(rank * time for rank, time in zip(ranks, times, strict=True)) / (
        math.hypot(*ranks) * math.hypot(*times)
    )


def _step_error(values: Sequence[float], cuts: Sequence[int]) -> float:
    """Return the mean distance of the values from the median of their own stretch."""
    total = 0.0
    for low, high in pairwise([0, *cuts, len(values)]):
        level = median(values[low:high])
        total += sum(abs(value - level) for value in values[low:high])
    return total / len(values)
