"""The search for the commit that changed the level of a noisy value, such as a time."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ci_gen.bisect.posterior import Observation, log_sum, odds_of_change
from ci_gen.bisect.search import HIGHEST_CONFIDENCE, SearchState, choose, likeliest

SURE = 0.95
_SURE_IN_PASSING = 0.995  # of a change that no run was chosen to test
_LOPSIDED = 3
_RUNS_AT_AN_END = 2  # one run at each end says nothing of the noise


@dataclass(frozen=True)
class Quantity:
    """Something noisy that each run measured."""

    seen: Sequence[Observation]
    least_noise: float  # as a share of the values
    metric: str = ""  # the one that it was derived from

    def between(self, first: int, last: int) -> Quantity:
        """Return the values of these commits alone, with the first of them numbered 0."""
        seen = [(at - first, value) for at, value in self.seen if first <= at <= last]
        return Quantity(seen, self.least_noise, self.metric)


def noisy_search(
    commits: int, quantities: Sequence[Quantity], broken: Collection[int], parallel: int
) -> SearchState:
    """Return the next commits to run, or the result.

    Any one of the quantities may be what changed. Each must have been seen at the first and the last commit.
    """
    last = commits - 1
    runs = Counter(index for index, _ in quantities[0].seen)
    changed, chances = belief(quantities, commits)
    candidates = likeliest(chances, broken, SURE)
    confidence = min(changed * sum(chances[index] for index in candidates), HIGHEST_CONFIDENCE)
    if min(runs[0], runs[last]) >= _RUNS_AT_AN_END:
        if changed <= 1 - SURE:
            return SearchState(confidence=min(1 - changed, HIGHEST_CONFIDENCE))
        if confidence >= SURE and all(index in broken for index in candidates[:-1]):
            return SearchState((), candidates, confidence)
        if changed > 0.5:
            scarce = _scarce_side(runs, candidates)
            probes = (*scarce, *choose(chances, runs, broken, parallel - len(scarce)))
            return SearchState(probes, candidates, confidence)

    ends = (0, last) if runs[0] <= runs[last] else (last, 0)
    probes = tuple(itertools.islice(itertools.cycle(ends), parallel))
    if changed > 0.5:
        return SearchState(probes, candidates, confidence)
    return SearchState(probes, (), 1 - changed)


def change_in_passing(quantities: Sequence[Quantity], commits: int) -> tuple[int, ...]:
    """Return the commits among which the runs so far clearly show a change, though none was made to."""
    if commits < 2 or any(len(one.seen) < 2 * _RUNS_AT_AN_END for one in quantities):
        return ()
    changed, chances = belief(quantities, commits)
    return likeliest(chances, (), SURE) if changed >= _SURE_IN_PASSING else ()


def clearest_quantity(quantities: Mapping[str, Quantity], commits: int, candidates: Sequence[int]) -> str:
    """Return the name of the quantity that shows a change at one of these commits most clearly."""

    def evidence(name: str) -> float:
        odds = _odds(quantities[name], commits)
        return log_sum([odds[index] for index in candidates])

    return max(quantities, key=evidence)


def belief(quantities: Sequence[Quantity], commits: int) -> tuple[float, list[float]]:
    """Return the chance that anything changed, which starts at a half, and if so, each commit's chance."""
    each = [_odds(quantity, commits) for quantity in quantities]
    total = log_sum([odds for row in each for odds in row])
    chances = [sum(math.exp(odds - total) for odds in column) for column in zip(*each, strict=True)]
    odds = total - math.log(len(quantities) * (commits - 1))
    return (1 + math.tanh(odds / 2)) / 2, chances


def _scarce_side(runs: Counter[int], candidates: Sequence[int]) -> list[int]:
    """Return the nearest commit on a side with few runs. A run says little while that level is in doubt."""
    below = [index for index in runs.elements() if index < candidates[0]]
    above = [index for index in runs.elements() if index >= candidates[-1]]
    if len(below) * _LOPSIDED < len(above):
        return [max(below)]
    if len(above) * _LOPSIDED < len(below):
        return [min(above)]
    return []


def _odds(quantity: Quantity, commits: int) -> list[float]:
    seen, least = quantity.seen, quantity.least_noise
    if all(value > 0 for _, value in seen):  # then the noise grows with the level
        return odds_of_change([(at, math.log(value)) for at, value in seen], commits, least)
    return odds_of_change(seen, commits, least * (max(abs(value) for _, value in seen) or 1))
