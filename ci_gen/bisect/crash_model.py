"""The Bayesian model behind the search for a crash, which may occur in every run or only in some.

A failure proves that its commit is bad. A pass proves nothing, since the failure may be intermittent. So the
model keeps a probability for each pair of a culprit and a failure rate. The culprit is the first commit that
can fail. Commits are named by their index, and 0 is the good commit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ci_gen.bisect.search_state import (
    MAX_CONFIDENCE,
    SearchState,
    is_narrowest,
    likeliest_range,
    probability_to_run,
)

_TARGET_CONFIDENCE = 0.99
# After this many runs, more certainty costs more than it is worth.
_MANY_RUNS = 45
_TARGET_CONFIDENCE_AFTER_MANY_RUNS = 0.96
_CONFIRMING_RUNS = 2  # Of the culprit, and of the commit before it.

# The rates that an intermittent failure may have, each with its prior probability.
_INTERMITTENT_RATES = {0.85: 0.15, 0.65: 0.2, 0.5: 0.25, 0.35: 0.2, 0.2: 0.15, 0.08: 0.05}
_PRIOR_ALWAYS_FLAKY = 0.2  # That an intermittent failure is older than the good commit.


@dataclass(frozen=True)
class _Observed:
    """What the model knows."""

    commit_count: int
    failed: Sequence[int]  # The commit of each run that failed.
    passed: Sequence[int]  # The commit of each run that passed.
    prior_constant: float  # The prior probability that the failure occurs in every run.


@dataclass(frozen=True)
class _Posterior:
    """What the model believes about each commit. Index 0 means that the good commit has the failure too."""

    probabilities: list[float]  # That the commit is the culprit.
    failure_rates: list[float]  # The expected failure rate, if it is.


def next_crash_state(
    commit_count: int,
    failed: Sequence[int],
    passed: Sequence[int],
    broken: Collection[int],
    parallel: int,
    prior_constant: float,
) -> SearchState:
    """Return the commits to run next, or the answer.

    `failed` and `passed` have the commit of each run. Some run must have failed, and no run of commit 0.
    `prior_constant` is the prior probability that the failure occurs in every run.
    """
    observed = _Observed(commit_count, failed, passed, prior_constant)
    probabilities = _posterior(observed).probabilities

    target = _TARGET_CONFIDENCE
    if len(failed) + len(passed) >= _MANY_RUNS:
        target = _TARGET_CONFIDENCE_AFTER_MANY_RUNS
    candidates = likeliest_range(probabilities, broken, target)
    confidence = min(sum(probabilities[index] for index in candidates), MAX_CONFIDENCE)

    if confidence >= target and is_narrowest(candidates, broken):
        run_counts = Counter([*failed, *passed])
        last_good = candidates[0] - 1
        first_bad = candidates[-1]
        unconfirmed = tuple(index for index in (last_good, first_bad) if run_counts[index] < _CONFIRMING_RUNS)
        return SearchState(unconfirmed, candidates, confidence)

    next_commits: list[int] = []
    for _ in range(parallel):
        # Each further run of this round is chosen as if those before it had passed.
        assumed = replace(observed, passed=[*passed, *next_commits])
        next_commits.append(_most_informative_commit(assumed, broken))
    return SearchState(tuple(next_commits), candidates, confidence)


def _posterior(observed: _Observed) -> _Posterior:
    """Return each commit's probability of being the culprit, and the failure rate to expect if it is."""
    weights = [0.0] * observed.commit_count
    failure_rates = [0.0] * observed.commit_count
    failure_count = len(observed.failed)
    passes_at = Counter(observed.passed)

    # A run before the culprit passes for certain, so only the passes from the culprit on are evidence.
    passes_since = len(observed.passed)
    for culprit in range(min(observed.failed) + 1):
        joint = {}
        for rate, prior in _priors(culprit, observed).items():
            joint[rate] = prior * rate**failure_count * (1 - rate) ** passes_since
        weights[culprit] = sum(joint.values())
        if weights[culprit]:
            weighted_rates = sum(rate * weight for rate, weight in joint.items())
            failure_rates[culprit] = weighted_rates / weights[culprit]
        passes_since -= passes_at[culprit]

    total = sum(weights)
    return _Posterior([weight / total for weight in weights], failure_rates)


def _priors(culprit: int, observed: _Observed) -> dict[float, float]:
    """Return, for each failure rate, the prior probability of that rate together with this culprit."""
    prior_intermittent = 1 - observed.prior_constant
    if culprit == 0:
        # The good commit has passed, so its failure cannot be constant.
        share = prior_intermittent * _PRIOR_ALWAYS_FLAKY
        return {rate: share * prior for rate, prior in _INTERMITTENT_RATES.items()}

    possible_culprits = observed.commit_count - 1
    share = prior_intermittent * (1 - _PRIOR_ALWAYS_FLAKY) / possible_culprits
    priors = {rate: share * prior for rate, prior in _INTERMITTENT_RATES.items()}
    priors[1.0] = observed.prior_constant / possible_culprits
    return priors


def _most_informative_commit(observed: _Observed, broken: Collection[int]) -> int:
    """Return the commit whose next run is expected to give the most information about the culprit."""
    posterior = _posterior(observed)

    # The gain of a run is the entropy of its result, less the entropy that remains once the culprit is known.
    # Both add up along the commits, since a run can fail only if the culprit is its commit or an earlier one.
    gains = []
    probability_to_fail = 0.0
    remaining_entropy = 0.0
    for probability, rate in zip(posterior.probabilities, posterior.failure_rates, strict=True):
        probability_to_fail += probability * rate
        remaining_entropy += probability * _entropy(rate)
        gains.append(_entropy(probability_to_fail) - remaining_entropy)

    tested = sorted({*broken, *observed.failed, *observed.passed})
    usable = [index for index in range(min(observed.failed) + 1) if index not in broken]
    return max(usable, key=lambda index: gains[index] * probability_to_run(index, tested, broken))


def _entropy(probability: float) -> float:
    """Return the entropy, in nats, of an event that has this probability."""
    return -sum(part * math.log(part) for part in (probability, 1 - probability) if part > 0)
