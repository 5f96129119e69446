"""The Bayesian change-point model behind the search for a change in a noisy value, such as a time.

It assumes that a quantity has one level before the culprit and another from the culprit on. Neither level nor
the size of the noise is known, so all three are integrated out. The noise follows Student's t distribution,
since an occasional slow node must not decide the answer.

Commits are named by their index within the range that is searched, so the first is always 0.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ci_gen.bisect.noisy_quantities import Observation, Quantity
from ci_gen.bisect.search_state import (
    MAX_CONFIDENCE,
    SearchState,
    choose_split_points,
    is_narrowest,
    likeliest_range,
)

TARGET_CONFIDENCE = 0.95
_CONFIDENCE_IF_INCIDENTAL = 0.995  # For a change that no run was chosen to test.
_MIN_RUNS_PER_ENDPOINT = 2  # One run of the first commit and one of the last say nothing about the noise.
_MAX_IMBALANCE = 3  # One side of the change may have this many times the runs of the other.

_DEGREES_OF_FREEDOM = 4
# How much one value says about its level, relative to a value with normal noise.
_FISHER_INFORMATION = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + 3)
# The prior for the size of a change, as multiples of the noise with their weights. Each may be off by a
# third. A smaller change could not be located at any bearable cost, so it counts as none.
_CHANGE_SIZES = [(2.0**power, 1 / (power * (power + 1))) for power in range(1, 11)]
_MAX_NOISE_STEPS = 40


@dataclass(frozen=True)
class ChangeBelief:
    """How likely it is that some quantity changed, and at which commit."""

    changed: float  # The probability that anything changed. Its prior is a half.
    by_commit: list[float]  # Each commit's probability of being the culprit, if something changed.

    def probability_among(self, candidates: Sequence[int]) -> float:
        """Return the probability that something changed, and that one of these commits changed it."""
        return self.changed * sum(self.by_commit[index] for index in candidates)


def next_noisy_state(
    commit_count: int, quantities: Sequence[Quantity], broken: Collection[int], parallel: int
) -> SearchState:
    """Return the commits to run next, or the answer.

    Any one of the quantities may be what changed. Each must have been measured at the first and last commit.
    """
    last = commit_count - 1
    run_counts = Counter(index for index, _ in quantities[0].observations)
    belief = change_belief(quantities, commit_count)
    candidates = likeliest_range(belief.by_commit, broken, TARGET_CONFIDENCE)
    confidence = min(belief.probability_among(candidates), MAX_CONFIDENCE)
    is_change_likely = belief.changed > 0.5

    if min(run_counts[0], run_counts[last]) >= _MIN_RUNS_PER_ENDPOINT:
        if belief.changed <= 1 - TARGET_CONFIDENCE:
            return SearchState(confidence=min(1 - belief.changed, MAX_CONFIDENCE))
        if confidence >= TARGET_CONFIDENCE and is_narrowest(candidates, broken):
            return SearchState((), candidates, confidence)
        if is_change_likely:
            balancing = _run_to_balance_sides(run_counts, candidates)
            splitting = choose_split_points(belief.by_commit, run_counts, broken, parallel - len(balancing))
            return SearchState((*balancing, *splitting), candidates, confidence)

    # It is not yet clear whether anything changed. Run the endpoints in turn, the one with fewer runs first.
    endpoints = [0, last]
    if run_counts[0] > run_counts[last]:
        endpoints.reverse()
    next_commits = tuple(endpoints[number % 2] for number in range(parallel))
    if is_change_likely:
        return SearchState(next_commits, candidates, confidence)
    return SearchState(next_commits, (), 1 - belief.changed)


def _run_to_balance_sides(run_counts: Counter[int], candidates: Sequence[int]) -> list[int]:
    """Return the nearest tested commit on the side of the candidates that has far fewer runs, if one has.

    While the level on one side is in doubt, a run among the candidates says little.
    """
    runs_before = [index for index in run_counts.elements() if index < candidates[0]]
    runs_after = [index for index in run_counts.elements() if index >= candidates[-1]]
    if len(runs_before) * _MAX_IMBALANCE < len(runs_after):
        return [max(runs_before)]
    if len(runs_after) * _MAX_IMBALANCE < len(runs_before):
        return [min(runs_after)]
    return []


def find_incidental_change(quantities: Sequence[Quantity], commit_count: int) -> tuple[int, ...]:
    """Return the candidates of a change that the runs clearly show, although none was chosen to test it.

    Returns no commits if there is no such change.
    """
    if commit_count < 2:
        return ()
    if any(len(quantity.observations) < 2 * _MIN_RUNS_PER_ENDPOINT for quantity in quantities):
        return ()
    belief = change_belief(quantities, commit_count)
    if belief.changed >= _CONFIDENCE_IF_INCIDENTAL:
        return likeliest_range(belief.by_commit, (), TARGET_CONFIDENCE)
    return ()


def clearest_quantity(
    quantities: Mapping[str, Quantity], commit_count: int, candidates: Sequence[int]
) -> str:
    """Return the name of the quantity that most clearly shows a change at one of the candidates."""

    def log_odds_among_candidates(name: str) -> float:
        log_odds = _log_odds_by_commit(quantities[name], commit_count)
        return _log_sum_exp([log_odds[index] for index in candidates])

    return max(quantities, key=log_odds_among_candidates)


def change_belief(quantities: Sequence[Quantity], commit_count: int) -> ChangeBelief:
    """Return the probability that one of the quantities changed, and each commit's of being where it did."""
    by_quantity = [_log_odds_by_commit(quantity, commit_count) for quantity in quantities]
    log_total = _log_sum_exp(list(itertools.chain.from_iterable(by_quantity)))

    by_commit = []
    for commit_log_odds in zip(*by_quantity, strict=True):
        by_commit.append(sum(math.exp(log_odds - log_total) for log_odds in commit_log_odds))

    # Each pair of a quantity and a commit has the same prior, so the odds of any change are their mean.
    log_mean = log_total - math.log(len(quantities) * (commit_count - 1))
    changed = (1 + math.tanh(log_mean / 2)) / 2  # The logistic function, in a form that cannot overflow.
    return ChangeBelief(changed, by_commit)


def _log_odds_by_commit(quantity: Quantity, commit_count: int) -> list[float]:
    """Return, for each commit, the log of how much better a change there explains the quantity than none."""
    values = quantity.values
    if all(value > 0 for value in values):
        # The noise of such a value grows with its level, so it is constant on a logarithmic scale.
        logarithms = [(index, math.log(value)) for index, value in quantity.observations]
        return _log_bayes_factors(logarithms, commit_count, quantity.min_noise)
    magnitude = max(abs(value) for value in values) or 1
    return _log_bayes_factors(quantity.observations, commit_count, quantity.min_noise * magnitude)


def _log_bayes_factors(
    observations: Sequence[Observation], commit_count: int, min_noise: float
) -> list[float]:
    """Return, for each commit, the log likelihood of a change there less that of no change.

    `min_noise` is in the unit of the values.
    """
    ordered = sorted(observations)
    indices = [index for index, _ in ordered]
    values = [value for _, value in ordered]
    scales = _noise_scales(values, min_noise)
    without_change = _log_sum_exp([_fit_one_level(values, scale).log_likelihood for scale in scales])

    factors = [0.0] * commit_count  # Outside the tested commits, a change would not have shown.
    for split in range(1, len(values)):
        if indices[split - 1] == indices[split]:
            continue
        before = values[:split]
        after = values[split:]
        with_change = _log_sum_exp([_fit_two_levels(before, after, scale) for scale in scales])
        # The runs cannot tell apart the commits between two tested ones.
        for index in range(indices[split - 1] + 1, indices[split] + 1):
            factors[index] = with_change - without_change
    factors[0] = -math.inf  # The first commit is good by definition.
    return factors


def _noise_scales(values: Sequence[float], min_noise: float) -> list[float]:
    """Return the sizes that the noise may have, evenly spaced on a logarithmic scale."""
    gaps = [higher - lower for lower, higher in itertools.pairwise(sorted(values))]
    smallest = max(min_noise, statistics.median_low(gaps) / 4)
    largest = 2 * max(max(values) - min(values), min_noise)
    ratio = largest / smallest
    steps = min(math.ceil(math.log(ratio, 1.5)), _MAX_NOISE_STEPS)
    return [smallest * ratio ** (step / steps) for step in range(steps + 1)]


class _LevelFit(NamedTuple):
    level: float  # The level that fits best.
    log_likelihood: float  # Integrated over all levels.


def _fit_one_level(values: Sequence[float], scale: float) -> _LevelFit:
    """Fit one level to the values, given the size of the noise. The integral uses Laplace's method."""
    count = len(values)
    width = _DEGREES_OF_FREEDOM * scale * scale

    # Iteratively reweighted least squares, in which an outlier gets little weight.
    level = statistics.median_low(values)
    for _ in range(3):
        weights = [1 / (width + (value - level) ** 2) for value in values]
        residual = sum(weight * (value - level) for weight, value in zip(weights, values, strict=True))
        level += residual / sum(weights)

    misfit = sum(math.log1p((value - level) ** 2 / width) for value in values) * (_DEGREES_OF_FREEDOM + 1) / 2
    peak_width = scale * math.sqrt(2 * math.pi / (count * _FISHER_INFORMATION))
    return _LevelFit(level, math.log(peak_width) - count * math.log(scale) - misfit)


def _fit_two_levels(before: Sequence[float], after: Sequence[float], scale: float) -> float:
    """Return the log likelihood of one level for each side, weighted by the prior for such a change."""
    old = _fit_one_level(before, scale)
    new = _fit_one_level(after, scale)
    size = abs(new.level - old.level) / scale
    variance_of_size = (1 / len(before) + 1 / len(after)) / _FISHER_INFORMATION

    # The prior is a mixture of normal distributions, for a change in either direction.
    density = 1e-300  # Keeps the logarithm finite.
    for expected, weight in _CHANGE_SIZES:
        variance = variance_of_size + (expected / 3) ** 2
        same_direction = math.exp(-((size - expected) ** 2) / (2 * variance))
        other_direction = math.exp(-((size + expected) ** 2) / (2 * variance))
        density += weight * (same_direction + other_direction) / (2 * math.sqrt(2 * math.pi * variance))
    return old.log_likelihood + new.log_likelihood + math.log(density / scale)


def _log_sum_exp(logarithms: Sequence[float]) -> float:
    """Return the logarithm of the sum of some numbers, from their logarithms and without overflow."""
    largest = max(logarithms)
    return largest + math.log(sum(math.exp(logarithm - largest) for logarithm in logarithms))
