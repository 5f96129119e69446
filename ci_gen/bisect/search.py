"""What the three searches share: the state of a search, and the choice of commits to run next.

Commits are numbered from 0, the good commit, to the bad commit. Every search is a pure function of the runs
that have been made.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

HIGHEST_CONFIDENCE = 0.999  # no model of chance deserves more
_STAYS_BROKEN = 0.8  # the chance that a broken commit's neighbour is broken too


@dataclass(frozen=True)
class SearchState:
    probes: tuple[int, ...] = ()  # the commits to run next; none once the search is over
    candidates: tuple[int, ...] = ()  # the commits that may have made the change; none if there is no change
    confidence: float = 0.0  # that it is among the candidates, or else that there is no change


def choose(
    chances: Sequence[float], working: Collection[int], broken: Collection[int], count: int
) -> list[int]:
    """Return the commits that divide the chances of being the culprit into equal parts."""
    total = sum(chances)
    chances_to_be_bad = [share / total for share in itertools.accumulate(chances)]
    known = sorted({*working, *broken})
    usable = [index for index in range(len(chances)) if index not in broken]
    works = {index: chance_to_work(index, known, broken) for index in usable}

    chosen = []
    for part in range(1, count + 1):
        target = _log_odds(part / (count + 1))
        distance = {index: abs(_log_odds(chances_to_be_bad[index]) - target) for index in usable}
        worth = {index: works[index] * math.exp(-distance[index] / 2) for index in usable}
        chosen.append(max(usable, key=worth.__getitem__))
    return chosen


def chance_to_work(index: int, known: Sequence[int], broken: Collection[int]) -> float:
    """Estimate whether a commit runs at all. Broken commits come in a row, until one fixes them."""
    at = bisect.bisect_left(known, index)
    if index in known[at : at + 1]:
        return 1.0
    neighbours = known[max(at - 1, 0) : at + 1]
    return math.prod(1 - _STAYS_BROKEN ** abs(index - other) for other in neighbours if other in broken)


def likeliest(chances: Sequence[float], broken: Collection[int], share: float) -> tuple[int, ...]:
    """Return a short row of commits that has this share of the chances.

    A broken commit cannot be told from the next one that works, so they are always taken together.
    """
    last = len(chances) - 1
    low = high = max(range(1, last + 1), key=chances.__getitem__)
    held = chances[low]
    while low - 1 in broken or high in broken or (held < share and (low, high) != (1, last)):
        lower_is_likelier = high == last or (low > 1 and chances[low - 1] >= chances[high + 1])
        if low - 1 in broken or (lower_is_likelier and high not in broken):
            low -= 1
            held += chances[low]
        else:
            high += 1
            held += chances[high]
    return tuple(range(low, high + 1))


def _log_odds(share: float) -> float:
    return math.log(max(share, 1e-12) / max(1 - share, 1e-12))
