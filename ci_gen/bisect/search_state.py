"""The state of a search, and how all three searches choose commits from a probability for each.

A commit is named by its index, from 0 for the good commit up to the bad commit. The culprit is the commit
that made the change. A broken commit is one that fails for an unrelated reason, so its runs show nothing.

Every search is a pure function of the runs that have been made.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

MAX_CONFIDENCE = 0.999  # No statistical model is accurate enough to claim more.
_NEIGHBOUR_IS_BROKEN = 0.8  # The probability that the commit next to a broken one is broken too.


@dataclass(frozen=True)
class SearchState:
    """The commits that a search wants to run next, and its answer so far."""

    next_commits: tuple[int, ...] = ()  # Empty once the search is over.
    candidates: tuple[int, ...] = ()  # The commits that may be the culprit. Empty if there is no change.
    confidence: float = 0.0  # That the culprit is among the candidates, or else that there is no change.

    @property
    def found_nothing(self) -> bool:
        """Whether the search is over and has no candidate."""
        return not self.next_commits and not self.candidates


def choose_split_points(
    probabilities: Sequence[float], working: Collection[int], broken: Collection[int], count: int
) -> list[int]:
    """Return `count` commits that split the probability of being the culprit into about equal parts.

    `probabilities` has a weight for each commit. `working` are the commits that are known to run. A commit
    near a broken one is chosen only if it is a much better split. The same commit may be returned twice.
    """
    total = sum(probabilities)
    # A commit is bad if the culprit is that commit or an earlier one.
    probability_bad = [cumulative / total for cumulative in itertools.accumulate(probabilities)]
    tested = sorted({*working, *broken})
    usable = [index for index in range(len(probabilities)) if index not in broken]
    probability_runs = {index: probability_to_run(index, tested, broken) for index in usable}

    chosen = []
    for part in range(1, count + 1):
        target = _log_odds(part / (count + 1))
        scores = {}
        for index in usable:
            distance = abs(_log_odds(probability_bad[index]) - target)
            scores[index] = probability_runs[index] * math.exp(-distance / 2)
        chosen.append(max(usable, key=scores.__getitem__))
    return chosen


def probability_to_run(index: int, tested: Sequence[int], broken: Collection[int]) -> float:
    """Estimate the probability that a commit is not broken, from the nearest tested commit on each side.

    Broken commits are consecutive, up to the commit that fixes them. `tested` must be sorted.
    """
    position = bisect.bisect_left(tested, index)
    if position < len(tested) and tested[position] == index:
        return 1.0

    probability = 1.0
    for neighbour in tested[max(position - 1, 0) : position + 1]:
        if neighbour in broken:
            probability *= 1 - _NEIGHBOUR_IS_BROKEN ** abs(index - neighbour)
    return probability


def likeliest_range(
    probabilities: Sequence[float], broken: Collection[int], wanted: float
) -> tuple[int, ...]:
    """Return a short range of commits that contains the culprit with at least the `wanted` probability.

    The range grows outwards from the likeliest commit. A broken commit cannot be told apart from the next
    commit that runs, so the range always has both or neither.
    """
    last = len(probabilities) - 1
    low = high = max(range(1, last + 1), key=probabilities.__getitem__)
    covered = probabilities[low]
    while True:
        if low - 1 in broken:
            grow_down = True
        elif high in broken:
            grow_down = False
        elif covered < wanted and (low, high) != (1, last):
            grow_down = high == last or (low > 1 and probabilities[low - 1] >= probabilities[high + 1])
        else:
            return tuple(range(low, high + 1))

        if grow_down:
            low -= 1
            covered += probabilities[low]
        else:
            high += 1
            covered += probabilities[high]


def is_narrowest(candidates: Sequence[int], broken: Collection[int]) -> bool:
    """Return whether no run can narrow the candidates further, because all but the last are broken."""
    return all(index in broken for index in candidates[:-1])


def _log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-12) / max(1 - probability, 1e-12))
