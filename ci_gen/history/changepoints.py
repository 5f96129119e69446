"""Finds the runs at which a series of values stepped to another level.

The series is split again and again where a rank-sum test shows two levels. A "split" is the index of the
first value of the later part. docs/methods/history.md describes the method.
"""

from __future__ import annotations

import functools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import mul
from statistics import median
from typing import NamedTuple

_MIN_CHANGE = 0.005
_MIN_EARLY_CHANGE = (
    0.025  # to report a step from only its first few runs; half of what fails a run by default
)
_MIN_Z_SCORE = 4.5  # of the rank sum
# How large a step must be, as a multiple of `_noise`. Real series wander by up to a standard deviation
# with no cause in the code, so even a step that the rank sum confirms needs some size.
_MIN_CONFIRMED_STEP = 0.75
_MIN_OBVIOUS_STEP = 6
_WINDOW = 100  # runs. In a longer segment, a step that was later undone would be lost
_MIN_RUNS = 3  # on each side of a step; fewer could be a slow node
_CERTAIN_RUNS = 5


@dataclass(frozen=True)
class ChangePoint:
    """A change of level. `at`, `earliest` and `latest` are indexes into the series."""

    at: int  # the first run at the new level
    earliest: int  # given the noise, that may be any run from `earliest` to `latest`
    latest: int
    before: float
    after: float
    is_certain: bool
    is_gradual: bool = False  # it grew steadily from the earliest run to the latest

    @property
    def change(self) -> float:
        """Return the change as a fraction of the old level."""
        return self.after / self.before - 1


class _Location(NamedTuple):
    """Where a step lies: the 1st, 50th and 99th percentile of its index."""

    earliest: int
    likeliest: int
    latest: int


def change_points(values: Sequence[float]) -> list[ChangePoint]:
    """Return the steps in a series of positive values, in order."""
    size = len(values)
    edges = _confirm_edges(values, _candidate_edges(values))

    points = []
    for start, split, end in zip(edges, edges[1:], edges[2:], strict=False):
        if min(split - start, end - split) >= _MIN_RUNS:
            is_certain = end < size or end - split >= _CERTAIN_RUNS
            points.append(_change_point(values, start, split, end, is_certain))

    if size:
        last_start = edges[-2]
        early_split = _early_split(values, last_start)
        if early_split:
            points.append(_change_point(values, last_start, early_split, size, is_certain=False))
    return [point for point in points if _is_large_enough(point.before, point.after)]


def centered_ranks(values: Sequence[float]) -> list[int]:
    """Return for each value the number of values below it, minus the number above it."""
    size = len(values)
    ordered = sorted(values)
    # This is a hot loop, hence `zip` and `map`. Equal values get the rank of the last of them.
    rank_of = dict(zip(ordered, range(1 - size, size, 2), strict=True))
    if len(rank_of) < size:
        for value, following in pairwise(ordered):
            if value == following:
                rank_of[value] -= 1  # An equal value was counted as one below it.
    return list(map(rank_of.__getitem__, values))


def _candidate_edges(values: Sequence[float]) -> list[int]:
    """Return 0, every split, and the length. A long series is first searched in overlapping windows."""
    size = len(values)
    window_splits: set[int] = set()
    if size > _WINDOW:
        stride = _WINDOW // 2
        for start in range(0, size - stride, stride):
            window_splits.update(_find_splits(values, start, min(start + _WINDOW, size)))

    window_edges = [0, *sorted(window_splits), size]
    edges = set(window_edges)
    for start, end in pairwise(window_edges):
        edges.update(_find_splits(values, start, end))
    return sorted(edges)


def _find_splits(values: Sequence[float], start: int, end: int) -> list[int]:
    """Return the splits of values[start:end] in order: the best one, and those of its two sides."""
    split = _first_split(values, start, end)
    if split is None:
        return []
    return [*_find_splits(values, start, split), split, *_find_splits(values, split, end)]


def _first_split(values: Sequence[float], start: int, end: int) -> int | None:
    """Return an index at which values[start:end] changes level, or None if it has one level."""
    segment = values[start:end]
    if len(segment) < 2 * _MIN_RUNS:
        return None
    is_constant = segment.count(segment[0]) == len(segment)
    if is_constant:
        return None
    ranks = centered_ranks(segment)
    offset = _best_split(segment, ranks)
    if offset:
        return start + offset

    # Steps up and down hide each other from a single split, but not in a shorter segment.
    if len(segment) >= 4 * _CERTAIN_RUNS and (_is_autocorrelated(segment) or _is_autocorrelated(ranks)):
        third = len(segment) // 3
        splits = _find_splits(values, start, end - third)
        if not splits:
            splits = _find_splits(values, start + third, end)
        if splits:
            return splits[0]
    return None


def _is_autocorrelated(values: Sequence[float]) -> bool:
    """Return whether the values are on the whole nearer to the one before them than to the mean."""
    mean = sum(values) / len(values)
    distance_to_previous = math.dist(values[1:], values[:-1])
    distance_to_mean = math.dist(values, [mean] * len(values))
    return distance_to_previous < distance_to_mean


def _best_split(values: Sequence[float], ranks: Sequence[int]) -> int | None:
    """Return the index at which the ranks on the two sides differ most, or None if noise explains that."""
    size = len(values)
    weighted_rank_sums = map(mul, accumulate(ranks), _rank_sum_weights(size))
    scores = list(map(abs, weighted_rank_sums))
    best_score = max(scores)
    split = scores.index(best_score) + 1

    shorter_side = min(split, size - split)
    if best_score > _MIN_Z_SCORE * math.hypot(*ranks):
        min_step = _MIN_CONFIRMED_STEP
    elif _CERTAIN_RUNS <= shorter_side <= 3 * _CERTAIN_RUNS and split >= size / 10:
        # The ranks of a few runs cannot pass the test, however far off they lie, so their distance decides.
        # That does not apply at the very start: a few odd runs long ago are not worth reporting.
        min_step = _MIN_OBVIOUS_STEP
    else:
        return None

    before = values[:split]
    after = values[split:]
    step = abs(median(before) - median(after))
    noise = (_noise(before) + _noise(after)) / 2
    if step > noise * min_step:
        return split
    return None


@functools.lru_cache(maxsize=256)
def _rank_sum_weights(size: int) -> list[float]:
    """Return the factor that makes rank sums comparable, for each split from 1 on. Near an end it is 0."""
    weights = []
    for split in range(1, size):
        if min(split, size - split) >= _MIN_RUNS:
            weights.append(math.sqrt(size * (size - 1) / (split * (size - split))))
        else:
            weights.append(0.0)
    return weights


def _confirm_edges(values: Sequence[float], edges: list[int]) -> list[int]:
    """Test and place each split again between its neighbours, which were not known when it was found.

    A step that is too small is dropped, so that several small ones can add up.
    """
    confirmed = [0]
    for split, end in pairwise(edges[1:]):
        start = confirmed[-1]
        if split <= start:
            continue
        if not _is_large_enough(median(values[start:split]), median(values[split:end])):
            continue
        segment = values[start:end]
        if _best_split(segment, centered_ranks(segment)):
            confirmed.append(_locate_step(values, start, split, end).likeliest)
    return [*confirmed, len(values)]


def _is_large_enough(before: float, after: float) -> bool:
    """Return whether a change between two levels is large enough to report."""
    return round(abs(after / before - 1), 9) >= _MIN_CHANGE


def _early_split(values: Sequence[float], start: int) -> int | None:
    """Return where the newest few runs begin, if all lie far to one side of the runs since `start`."""
    size = len(values)
    first_split = max(size - 2 * _CERTAIN_RUNS, start + _CERTAIN_RUNS)
    last_split = size - _MIN_RUNS
    for split in range(first_split, last_split + 1):
        before = values[max(start, split - _WINDOW // 2) : split]
        after = values[split:]
        level = median(before)
        smallest_distance = max(min(after) - level, level - max(after))
        if smallest_distance > level * _MIN_EARLY_CHANGE and smallest_distance > _noise(before):
            return min(_locate_step(values, start, split, size).likeliest, last_split)
    return None


def _noise(values: Sequence[float]) -> float:
    """Return the distance from the median within which four in five of the values lie."""
    ordered = sorted(values)  # This leaves little to do for the two sorts that follow.
    level = median(ordered)
    distances = sorted([abs(value - level) for value in ordered])
    return distances[len(values) * 4 // 5]


def _change_point(values: Sequence[float], start: int, split: int, end: int, is_certain: bool) -> ChangePoint:
    """Describe the step between values[start:split] and values[split:end]."""
    location = _locate_step(values, start, split, end)
    return ChangePoint(
        at=split,
        earliest=min(location.earliest, split),
        latest=max(location.latest, split),
        before=median(values[start:split]),
        after=median(values[split:end]),
        is_certain=is_certain,
    )


def _locate_step(values: Sequence[float], start: int, split: int, end: int) -> _Location:
    """Estimate where the step near `split` lies, if the noise is Student's t with 4 degrees of freedom."""
    start = max(start, split - _WINDOW)
    end = min(end, split + _WINDOW)
    old_level = median(values[start:split])
    new_level = median(values[split:end])

    residuals = [abs(value - old_level) for value in values[start:split]]
    residuals += [abs(value - new_level) for value in values[split:end]]
    scale = 3 * median(residuals)
    if not scale:
        scale = old_level * _MIN_CHANGE / 10  # The series has no noise.
    squared_scale = scale**2

    # Entry i is the log-likelihood, up to a constant, that the old level ends with run `start + i`.
    log_likelihoods = []
    total = 0.0
    for value in values[start : end - 1]:
        ratio = (squared_scale + (value - new_level) ** 2) / (squared_scale + (value - old_level) ** 2)
        total += 2.5 * math.log(ratio)
        log_likelihoods.append(total)

    highest = max(log_likelihoods)
    cumulative = list(accumulate(math.exp(value - highest) for value in log_likelihoods))

    def quantile(fraction: float) -> int:
        return start + 1 + bisect_left(cumulative, fraction * cumulative[-1])

    return _Location(quantile(0.01), quantile(0.5), quantile(0.99))
