"""The search for the commit since which a job fails, in every run or only in some.

A failure proves that its commit is bad. A pass proves nothing, since the failure may come and go. So the
search keeps a probability for each pair of a culprit and a failure rate.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from ci_gen.bisect.search import HIGHEST_CONFIDENCE, SearchState, chance_to_work, likeliest

_SURE = 0.99
_SURE_AFTER_MANY_RUNS, _MANY_RUNS = 0.96, 45  # by then more certainty costs more than it is worth
USUALLY_CONSTANT = 0.25  # the chance that a failure comes in every run, before anything is known of it
NEARLY_ALWAYS_CONSTANT = 0.99  # for an error that is hardly ever a race
_OTHER_RATES = {0.85: 0.15, 0.65: 0.2, 0.5: 0.25, 0.35: 0.2, 0.2: 0.15, 0.08: 0.05}  # each with its chance
_FLAKY_ALL_ALONG = 0.2  # the chance that a failure which comes and goes is older than the good commit
_CONFIRMING_RUNS = 2  # of the culprit and of its parent

Run = tuple[int, bool]  # a commit, and whether it failed


def failure_search(
    commits: int, runs: Sequence[Run], broken: Collection[int], parallel: int, chance_of_constant: float
) -> SearchState:
    """Return the next commits to run, or the result. Some run must have failed, and none of commit 0."""
    chances, _ = _posterior(commits, runs, chance_of_constant)
    sure = _SURE if len(runs) < _MANY_RUNS else _SURE_AFTER_MANY_RUNS
    candidates = likeliest(chances, broken, sure)
    confidence = min(sum(chances[index] for index in candidates), HIGHEST_CONFIDENCE)
    is_narrow = all(index in broken for index in candidates[:-1])
    if confidence >= sure and is_narrow:
        counts = Counter(index for index, _ in runs)
        unconfirmed = [
            index for index in (candidates[0] - 1, candidates[-1]) if counts[index] < _CONFIRMING_RUNS
        ]
        return SearchState(tuple(unconfirmed), candidates, confidence)

    probes: list[int] = []
    for _ in range(parallel):
        # Each further run of this round is chosen as if those before it had passed.
        passes = [(index, False) for index in probes]
        probes.append(_most_informative(commits, [*runs, *passes], broken, chance_of_constant))
    return SearchState(tuple(probes), candidates, confidence)


def _posterior(
    commits: int, runs: Sequence[Run], chance_of_constant: float
) -> tuple[list[float], list[float]]:
    """Return each commit's chance of being the culprit, and the failure rate to expect if it is.

    Commit 0 stands for a failure that the good commit has too.
    """
    failures = [index for index, has_failed in runs if has_failed]
    passes = Counter(index for index, has_failed in runs if not has_failed)
    weights, rates = [0.0] * commits, [0.0] * commits
    passes_since = sum(passes.values())
    for culprit in range(min(failures) + 1):
        priors = _priors(culprit, commits, chance_of_constant)
        joint = {
            rate: prior * rate ** len(failures) * (1 - rate) ** passes_since for rate, prior in priors.items()
        }
        weights[culprit] = sum(joint.values())
        if weights[culprit]:
            rates[culprit] = sum(rate * weight for rate, weight in joint.items()) / weights[culprit]
        passes_since -= passes[culprit]
    total = sum(weights)
    return [weight / total for weight in weights], rates


def _priors(culprit: int, commits: int, chance_of_constant: float) -> dict[float, float]:
    """Return the chance of this culprit together with each failure rate, before any run."""
    comes_and_goes = 1 - chance_of_constant
    if culprit == 0:
        return {rate: comes_and_goes * _FLAKY_ALL_ALONG * chance for rate, chance in _OTHER_RATES.items()}
    share = comes_and_goes * (1 - _FLAKY_ALL_ALONG) / (commits - 1)
    priors = {rate: share * chance for rate, chance in _OTHER_RATES.items()}
    return priors | {1.0: chance_of_constant / (commits - 1)}


def _most_informative(
    commits: int, runs: Sequence[Run], broken: Collection[int], chance_of_constant: float
) -> int:
    """Return the commit whose next run is expected to tell the most about the culprit."""
    chances, rates = _posterior(commits, runs, chance_of_constant)
    pairs = list(zip(chances, rates, strict=True))
    # A run can fail only if the culprit is its own commit or an earlier one.
    chances_to_fail = itertools.accumulate(chance * rate for chance, rate in pairs)
    doubts_left = itertools.accumulate(chance * _entropy(rate) for chance, rate in pairs)
    gains = [_entropy(to_fail) - left for to_fail, left in zip(chances_to_fail, doubts_left, strict=True)]

    known = sorted({*broken, *(index for index, _ in runs)})
    first_failure = min(index for index, has_failed in runs if has_failed)
    usable = [index for index in range(first_failure + 1) if index not in broken]
    return max(usable, key=lambda index: gains[index] * chance_to_work(index, known, broken))


def _entropy(chance: float) -> float:
    return -sum(part * math.log(part) for part in (chance, 1 - chance) if part > 0)
