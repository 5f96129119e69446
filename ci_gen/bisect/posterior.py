"""From noisy values at some commits, how likely each commit is to be where their level changed.

Neither level nor the size of the noise is known, so all three are integrated out. The noise is Student's t,
since a slow node now and then must not decide the answer.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence

_FREEDOM = 4
_INFORMATION = (_FREEDOM + 1) / (_FREEDOM + 3)  # what one value tells of its level, beside a normal one
# A change is taken to be one of these multiples of the noise, give or take a third. A smaller one could not
# be placed at any bearable cost, and so counts as none.
_SIZES = [(2.0**power, 1 / (power * (power + 1))) for power in range(1, 11)]

Observation = tuple[int, float]  # a commit's number, and a value there


def odds_of_change(seen: Sequence[Observation], commits: int, least_noise: float) -> list[float]:
    """For each commit, the logarithm of how much better a change there explains the values than none."""
    seen = sorted(seen)
    values = [value for _, value in seen]
    cuts = [cut for cut in range(1, len(seen)) if seen[cut - 1][0] != seen[cut][0]]
    scales = _scales(values, least_noise)
    unchanged = log_sum([_fit(values, scale)[1] for scale in scales])
    odds = [0.0] * commits  # beyond the outermost probes, a change would not have shown
    for cut in cuts:
        changed = log_sum([_split_fit(values[:cut], values[cut:], scale) for scale in scales])
        first, last = seen[cut - 1][0] + 1, seen[cut][0]
        odds[first : last + 1] = [changed - unchanged] * (last + 1 - first)
    odds[0] = -math.inf
    return odds


def log_sum(logarithms: Sequence[float]) -> float:
    top = max(logarithms)
    return top + math.log(sum(math.exp(one - top) for one in logarithms))


def _scales(values: Sequence[float], least: float) -> list[float]:
    """The sizes that the noise may have, evenly spaced in their logarithm."""
    most = 2 * max(max(values) - min(values), least)
    gaps = [after - before for before, after in itertools.pairwise(sorted(values))]
    least = max(least, statistics.median_low(gaps) / 4)
    steps = min(math.ceil(math.log(most / least, 1.5)), 40)
    return [least * (most / least) ** (step / steps) for step in range(steps + 1)]


def _fit(values: Sequence[float], scale: float) -> tuple[float, float]:
    """The level, and the logarithm of the values' likelihood over all levels, by Laplace's method."""
    level, width = statistics.median_low(values), _FREEDOM * scale * scale
    for _ in range(3):
        weights = [1 / (width + (value - level) ** 2) for value in values]
        level += sum(w * (value - level) for w, value in zip(weights, values, strict=True)) / sum(weights)
    misfit = sum(math.log1p((value - level) ** 2 / width) for value in values) * (_FREEDOM + 1) / 2
    spread = scale * math.sqrt(2 * math.pi / (len(values) * _INFORMATION))
    return level, math.log(spread) - len(values) * math.log(scale) - misfit


def _split_fit(before: Sequence[float], after: Sequence[float], scale: float) -> float:
    (low, fit_before), (high, fit_after) = _fit(before, scale), _fit(after, scale)
    size = abs(high - low) / scale
    doubt = (1 / len(before) + 1 / len(after)) / _INFORMATION
    density = 1e-300
    for expected, weight in _SIZES:
        variance = doubt + (expected / 3) ** 2
        bells = (math.exp(-((size - side) ** 2) / (2 * variance)) for side in (expected, -expected))
        density += weight * sum(bells) / (2 * math.sqrt(2 * math.pi * variance))
    return fit_before + fit_after + math.log(density / scale)
