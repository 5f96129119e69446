"""Where a series of runs moved to another level. docs/history.md has the method."""

from __future__ import annotations

import functools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import add, mul
from statistics import median

LEAST_CHANGE = 0.005
_LARGE_CHANGE = 0.025  # half of what fails a run by default
_Z = 4.5  # of the rank sum
# Both in units of `_reach`. Real series wander by up to a standard deviation, with no cause in the code.
_WANDER = 0.75
_PLAIN = 6
_WINDOW = 100  # runs. In a longer stretch, a shift that was later undone would be lost
_FEW = 3  # runs, the fewest that tell a shift from a slow node
_ENOUGH = 5


@dataclass(frozen=True)
class ChangePoint:
    at: int  # the first run at the new level
    earliest: int  # the noise leaves room for any run from this one
    latest: int  # to this one
    before: float
    after: float
    is_certain: bool
    is_gradual: bool = False  # it grew steadily from the earliest run to the latest

    @property
    def change(self) -> float:
        return self.after / self.before - 1


def change_points(values: Sequence[float]) -> list[ChangePoint]:
    """In order. The values must be above zero."""
    size, half = len(values), _WINDOW // 2
    starts = range(0, size - half, half) if size > _WINDOW else ()
    cuts = {cut for start in starts for cut in _cuts(values, start, min(start + _WINDOW, size))}
    edges = [0, *sorted(cuts), size]
    edges = _confirmed(
        values, sorted({*edges, *(c for ends in pairwise(edges) for c in _cuts(values, *ends))})
    )
    points = [
        _point(values, low, at, high, is_certain=high < size or high - at >= _ENOUGH)
        for low, at, high in zip(edges, edges[1:], edges[2:], strict=False)
        if min(at - low, high - at) >= _FEW
    ]
    if size and (at := _newest(values, edges[-2])):
        points.append(_point(values, edges[-2], at, size, is_certain=False))
    return [point for point in points if _counts(point.before, point.after)]


def _cuts(values: Sequence[float], low: int, high: int) -> list[int]:
    stretch = values[low:high]
    if len(stretch) < 2 * _FEW or stretch.count(stretch[0]) == len(stretch):
        return []
    ranks = ranks_of(stretch)
    if at := _best_cut(stretch, ranks):
        return [*_cuts(values, low, low + at), low + at, *_cuts(values, low + at, high)]
    # Shifts up and down hide each other from one cut, but not in a shorter stretch.
    if len(stretch) >= 4 * _ENOUGH and (_has_levels(stretch) or _has_levels(ranks)):
        third = len(stretch) // 3
        for at in _cuts(values, low, high - third)[:1] or _cuts(values, low + third, high)[:1]:
            return [*_cuts(values, low, at), at, *_cuts(values, at, high)]
    return []


def _has_levels(values: Sequence[float]) -> bool:
    """Whether each is nearer to the one before than to the mean."""
    return math.dist(values[1:], values[:-1]) < math.dist(values, [sum(values) / len(values)] * len(values))


def _best_cut(values: Sequence[float], ranks: Sequence[int]) -> int:
    """Where the ranks on the two sides differ most; 0 if chance explains that."""
    size = len(values)
    scores = list(map(abs, map(mul, accumulate(ranks), _weights(size))))
    at = scores.index(max(scores)) + 1
    is_beyond_chance = scores[at - 1] > _Z * math.hypot(*ranks)
    # The ranks of a few runs cannot show that, however far they lie. Long ago, a few are no news.
    is_few = _ENOUGH <= min(at, size - at) <= 3 * _ENOUGH and at >= size / 10
    if not (is_beyond_chance or is_few):
        return 0
    first, second = values[:at], values[at:]
    gap, noise = abs(median(first) - median(second)), (_reach(first) + _reach(second)) / 2
    return at if gap > noise * (_WANDER if is_beyond_chance else _PLAIN) else 0


def ranks_of(values: Sequence[float]) -> list[int]:
    """For each value, how many are below it less how many are above."""
    size, ordered = len(values), sorted(values)
    below = dict(zip(reversed(ordered), range(size - 1, -1, -1), strict=True))
    above = dict(zip(ordered, range(1 - size, 1), strict=True))
    return list(map(add, map(below.__getitem__, values), map(above.__getitem__, values)))


@functools.lru_cache(maxsize=256)
def _weights(size: int) -> list[float]:
    return [
        math.sqrt(size * (size - 1) / (cut * (size - cut))) if min(cut, size - cut) >= _FEW else 0.0
        for cut in range(1, size)
    ]


def _confirmed(values: Sequence[float], edges: list[int]) -> list[int]:
    """Each cut is tried and placed again between its neighbours, which were not known when it was made.

    One that is too small is dropped, so that small ones add up.
    """
    kept = [0]
    for at, high in pairwise(edges[1:]):
        low, stretch = kept[-1], values[kept[-1] : high]
        counts = at > low and _counts(median(values[low:at]), median(values[at:high]))
        if counts and _best_cut(stretch, ranks_of(stretch)):
            kept.append(_place(values, low, at, high)[1])
    return [*kept, len(values)]


def _counts(before: float, after: float) -> bool:
    return round(abs(after / before - 1), 9) >= LEAST_CHANGE


def _newest(values: Sequence[float], low: int) -> int | None:
    """Where the newest few runs begin, if all are far to one side of the noise before them."""
    size = len(values)
    for at in range(max(size - 2 * _ENOUGH, low + _ENOUGH), size - _FEW + 1):
        before, after = values[max(low, at - _WINDOW // 2) : at], values[at:]
        level = median(before)
        nearest = max(min(after) - level, level - max(after))
        if nearest > level * _LARGE_CHANGE and nearest > _reach(before):
            return min(_place(values, low, at, size)[1], size - _FEW)
    return None


def _reach(values: Sequence[float]) -> float:
    """How far from their median four in five lie."""
    level = median(values)
    return sorted(abs(value - level) for value in values)[len(values) * 4 // 5]


def _point(values: Sequence[float], low: int, at: int, high: int, is_certain: bool) -> ChangePoint:
    earliest, _, latest = _place(values, low, at, high)
    before, after = median(values[low:at]), median(values[at:high])
    return ChangePoint(at, min(earliest, at), max(latest, at), before, after, is_certain)


def _place(values: Sequence[float], low: int, at: int, high: int) -> list[int]:
    """The earliest, middle and latest place of a shift near `at`, if the noise is Student's t."""
    low, high = max(low, at - _WINDOW), min(high, at + _WINDOW)
    first, second = median(values[low:at]), median(values[at:high])
    distances = [abs(values[run] - (first if run < at else second)) for run in range(low, high)]
    width = (3 * median(distances) or first * LEAST_CHANGE / 10) ** 2
    ratios = ((width + (one - second) ** 2) / (width + (one - first) ** 2) for one in values[low : high - 1])
    fits = list(accumulate(2.5 * math.log(ratio) for ratio in ratios))
    top = max(fits)
    shares = list(accumulate(math.exp(fit - top) for fit in fits))
    return [low + 1 + bisect_left(shares, share * shares[-1]) for share in (0.01, 0.5, 0.99)]
