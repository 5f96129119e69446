"""Finds a steady creep: a level that moves a little with each run, and so never makes one clear step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from ci_gen.history.changepoints import ChangePoint, centered_ranks, change_points

_MIN_LENGTH = 16
_LENGTHS = (100, 80, 64, 50, 40, 32, 25, 20, _MIN_LENGTH)  # how many of the newest runs to try
_MIN_CHANGE = 0.02
# Each quarter must add this share of the rise from the first quarter to the last. A step adds none in two.
_MIN_SHARE_OF_RISE = 0.15
_MIN_Z_SCORE = 3.7  # of the rank correlation with time
# Each step after the first must reduce the error by this factor, since more steps also fit the noise better.
_EXTRA_STEP_FACTOR = 0.95


def level_changes(values: Sequence[float]) -> list[ChangePoint]:
    """Return the steps of a series in order, and last any creep that its newest runs show."""
    steps = change_points(values)
    if len(values) < _MIN_LENGTH:
        return steps
    distinct_lengths = dict.fromkeys(min(length, len(values)) for length in _LENGTHS)
    for length in distinct_lengths:
        creep = _find_creep(values, len(values) - length, steps)
        if creep:
            earlier_steps = [step for step in steps if step.at < creep.at]
            return [*earlier_steps, creep]
    return steps


def _find_creep(values: Sequence[float], start: int, steps: Sequence[ChangePoint]) -> ChangePoint | None:
    """Return the creep from `start` to the end, if a line fits those runs about as well as the steps do."""
    segment = values[start:]
    slope = _steady_slope(segment)
    if slope is None:
        return None

    first_level = median(value - slope * run for run, value in enumerate(segment))
    if first_level <= 0:
        return None
    line_error = fmean(abs(value - first_level - slope * run) for run, value in enumerate(segment))
    splits = [step.at - start for step in steps if step.at > start]
    extra_steps = max(len(splits) - 1, 0)
    if _step_error(segment, splits) < _EXTRA_STEP_FACTOR**extra_steps * line_error:
        return None

    return ChangePoint(
        at=start + 1,
        earliest=start + 1,
        latest=len(values) - 1,
        before=first_level,
        after=first_level + slope * (len(segment) - 1),
        is_certain=True,
        is_gradual=True,
    )


def _steady_slope(values: Sequence[float]) -> float | None:
    """Return the change per run, or None unless the values move far enough, steadily and beyond chance."""
    size = len(values)
    first_quarter = median(values[: size // 4])
    last_quarter = median(values[size * 3 // 4 :])
    rise = last_quarter - first_quarter
    slope = rise / (0.75 * size)  # The middles of the outer quarters are that far apart.
    if abs(slope * size) < _MIN_CHANGE * first_quarter:
        return None
    second_quarter = median(values[size // 4 : size // 2])
    third_quarter = median(values[size // 2 : size * 3 // 4])
    for earlier, later in pairwise([first_quarter, second_quarter, third_quarter, last_quarter]):
        if (later - earlier) / rise < _MIN_SHARE_OF_RISE:
            return None
    z_score = abs(_rank_correlation(values)) * math.sqrt(size - 1)
    if z_score < _MIN_Z_SCORE:
        return None
    return slope


def _rank_correlation(values: Sequence[float]) -> float:
    """Return Spearman's correlation between the values and their order."""
    ranks = centered_ranks(values)
    time_ranks = range(1 - len(values), len(values), 2)
    covariance = sum(rank * time for rank, time in zip(ranks, time_ranks, strict=True))
    return covariance / (math.hypot(*ranks) * math.hypot(*time_ranks))


def _step_error(values: Sequence[float], splits: Sequence[int]) -> float:
    """Return the mean distance of the values from the median of their own segment between two splits."""
    total = 0.0
    for start, end in pairwise([0, *splits, len(values)]):
        segment = values[start:end]
        level = median(segment)
        total += sum(abs(value - level) for value in segment)
    return total / len(values)
