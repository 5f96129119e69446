"""The two searches. Each is pure: from what has been seen, it says what to probe next, or the answer.

Commits are numbered from 0, the good end, to the bad end.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from ci_gen.bisect.choose import choose
from ci_gen.bisect.posterior import Observation, log_sum, odds_of_change

SURE = 0.95
_SURE_OF_ANOTHER = 0.995  # no run was chosen to test that
_CEILING = 0.999  # the model of the noise is no surer than that
_LOPSIDED = 3
_RUNS_AT_AN_END = 2  # one run at each end says nothing of the noise


@dataclass(frozen=True)
class Step:
    probes: tuple[int, ...] = ()  # none, once the search is over
    candidates: tuple[int, ...] = ()  # where the first change can be; none, if the ends do not differ
    confidence: float = 0.0  # that it is among the candidates, or else that there is none
    also: tuple[int, int] | None = None  # another change lies after the first and up to the second
    varies: int | None = None  # a commit whose runs disagree, so that an exact search has no footing


@dataclass(frozen=True)
class Quantity:
    """Something noisy that each probe measured."""

    seen: Sequence[Observation]
    least_noise: float  # as a share of the values


def exact_step(
    commits: int, seen: Sequence[tuple[int, Hashable]], broken: Collection[int], parallel: int
) -> Step:
    """Each run has a sort, which those with the same values share. Both ends must be among them."""
    sorts: dict[int, Hashable] = {}
    for index, sort in seen:
        if sorts.setdefault(index, sort) != sort:
            return Step(varies=index)
    good, last = sorts[0], commits - 1
    if sorts[last] == good:
        return Step(confidence=1.0)
    high = min(index for index, sort in sorts.items() if sort != good)
    low = max(index for index in sorts if index < high)
    candidates = tuple(range(low + 1, high + 1))
    times = Counter(sort for _, sort in seen)
    untried = [index for index in candidates[:-1] if index not in broken]
    if untried and (times[good] > 1 or len(times) == 2):
        chances = [float(low < index <= high) for index in range(commits)]
        chosen = [index for index in choose(chances, sorts, broken, parallel) if index in untried]
        return Step(tuple(dict.fromkeys(chosen or untried[:1])), candidates, 1.0)
    # What was seen only once may be chance. That is how a test shows which only claims to be deterministic.
    again = [index for index in (low, high) if times[sorts[index]] == 1]
    beyond = [index for index in sorts if index > high and sorts[index] != sorts[high]]
    later = (max(index for index in sorts if index < min(beyond)), min(beyond)) if beyond else None
    return Step(tuple(again[:1]), candidates, 1.0, later)


def noisy_step(commits: int, quantities: Sequence[Quantity], broken: Collection[int], parallel: int) -> Step:
    """Any one of the quantities may be what changed. Each must have been seen at both ends."""
    last = commits - 1
    runs = Counter(index for index, _ in quantities[0].seen)
    changed, chances = _belief(quantities, commits)
    candidates = _likeliest(chances, broken, SURE)
    confidence = min(changed * sum(chances[index] for index in candidates), _CEILING)
    if min(runs[0], runs[last]) >= _RUNS_AT_AN_END:
        if changed <= 1 - SURE:
            return Step(confidence=min(1 - changed, _CEILING))
        if confidence >= SURE and all(index in broken for index in candidates[:-1]):
            return Step((), candidates, confidence, _other_change(quantities, candidates, commits))
        if changed > 0.5:
            scarce = _scarce_side(runs, candidates)
            return Step(
                (*scarce, *choose(chances, runs, broken, parallel - len(scarce))), candidates, confidence
            )
    ends = itertools.cycle((0, last) if runs[0] <= runs[last] else (last, 0))
    probes = tuple(itertools.islice(ends, parallel))
    return Step(probes, candidates, confidence) if changed > 0.5 else Step(probes, (), 1 - changed)


def likeliest_quantity(quantities: Mapping[str, Quantity], commits: int) -> str:
    """The one that shows a change most clearly."""
    return max(quantities, key=lambda name: log_sum(_odds(quantities[name], commits)))


def _scarce_side(runs: Counter[int], candidates: Sequence[int]) -> list[int]:
    """The nearest commit on a side with few runs, since a probe says little while that level is in doubt."""
    below = [index for index in runs.elements() if index < candidates[0]]
    above = [index for index in runs.elements() if index >= candidates[-1]]
    if len(below) * _LOPSIDED < len(above):
        return [max(below)]
    return [min(above)] if len(above) * _LOPSIDED < len(below) else []


def _odds(quantity: Quantity, commits: int) -> list[float]:
    seen, least = quantity.seen, quantity.least_noise
    if all(value > 0 for _, value in seen):  # then the noise grows with the level
        return odds_of_change([(at, math.log(value)) for at, value in seen], commits, least)
    return odds_of_change(seen, commits, least * (max(abs(value) for _, value in seen) or 1))


def _belief(quantities: Sequence[Quantity], commits: int) -> tuple[float, list[float]]:
    """The chance that anything changed, which starts at a half; and if so, the chance of each commit."""
    each = [_odds(quantity, commits) for quantity in quantities]
    total = log_sum([odds for row in each for odds in row])
    chances = [sum(math.exp(odds - total) for odds in column) for column in zip(*each, strict=True)]
    odds = total - math.log(len(quantities) * (commits - 1))
    return (1 + math.tanh(odds / 2)) / 2, chances


def _likeliest(chances: Sequence[float], broken: Collection[int], share: float) -> tuple[int, ...]:
    """A short row of commits with that share of the chances. Broken ones go with the next that works."""
    low = high = max(range(len(chances)), key=chances.__getitem__)
    held, last = chances[low], len(chances) - 1
    while low - 1 in broken or high in broken or (held < share and (low, high) != (1, last)):
        is_down = high == last or (low > 1 and chances[low - 1] >= chances[high + 1])
        if low - 1 in broken or (is_down and high not in broken):
            low -= 1
            held += chances[low]
        else:
            high += 1
            held += chances[high]
    return tuple(range(low, high + 1))


def _other_change(
    quantities: Sequence[Quantity], candidates: Sequence[int], commits: int
) -> tuple[int, int] | None:
    """The same question, asked of each side alone."""
    for low, high in ((0, candidates[0] - 1), (candidates[-1], commits - 1)):
        side = [
            Quantity([(at - low, value) for at, value in one.seen if low <= at <= high], one.least_noise)
            for one in quantities
        ]
        if high > low and all(len(one.seen) >= 2 * _RUNS_AT_AN_END for one in side):
            changed, chances = _belief(side, high + 1 - low)
            if changed >= _SURE_OF_ANOTHER:
                where = _likeliest(chances, (), SURE)
                return low + where[0] - 1, low + where[-1]
    return None
