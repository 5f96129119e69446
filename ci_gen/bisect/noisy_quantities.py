"""Reduces the runs of a noisy metric to single numbers, called quantities, that the noisy search can follow.

A metric may give several quantities: its median and its mean, one for each label, or one for each half of a
curve.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.bisect.probes import Probe
from ci_gen.compare.levels import OVERALL, levels, main_level
from ci_gen.compare.rules import Rule, statistic_name
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.metrics.series import Key

# The least noise that is assumed, as a fraction of the value. Without these floors, a few equal timings would
# make the smallest difference look certain.
_MIN_MACHINE_NOISE = 1e-3
_MIN_NUMERICS_NOISE = 1e-7

Observation = tuple[int, float]  # A commit's index, and a value that was measured there.


@dataclass(frozen=True)
class Quantity:
    """A noisy number that every probe measured."""

    observations: Sequence[Observation]
    min_noise: float  # As a fraction of the values.
    metric: str = ""  # The metric that it was derived from.

    @property
    def values(self) -> list[float]:
        return [value for _, value in self.observations]

    def between(self, first: int, last: int) -> Quantity:
        """Return the observations of these commits alone, with the indices shifted so that `first` is 0."""
        observations = [
            (index - first, value) for index, value in self.observations if first <= index <= last
        ]
        return replace(self, observations=observations)


def quantities_of(metric: str, rule: Rule, probes: Sequence[Probe]) -> dict[str, Quantity]:
    """Return the quantities that stand for a metric, by the names that messages give them.

    Each has one observation for each probe, in the order of `probes`. A job's repeats run on the same nodes,
    so they are not independent, and only their median counts.
    """
    probe_of_run = []
    levels_of_run = []
    for probe in probes:
        for run in probe.runs:
            series = without_skipped_steps(metric, run.series[metric], rule)
            probe_of_run.append(probe)
            levels_of_run.append(levels(series, rule))

    min_noise = _MIN_NUMERICS_NOISE if rule.kind.is_numerics else _MIN_MACHINE_NOISE
    quantities = {}
    for name, values in _reduce_runs(metric, rule, levels_of_run):
        repeats: dict[Probe, list[float]] = {}
        for probe, value in zip(probe_of_run, values, strict=True):
            repeats.setdefault(probe, []).append(value)
        observations = [(probe.index, statistics.median(repeats[probe])) for probe in repeats]
        quantities[name] = Quantity(observations, min_noise, metric)
    return quantities


def _reduce_runs(
    metric: str, rule: Rule, runs: Sequence[Mapping[Key, float]]
) -> Iterator[tuple[str, list[float]]]:
    """Yield the name of each of the metric's quantities, with its value in each run.

    Each run is given as the numbers that the rule compares: by statistic, by label or by step.
    """
    keys = _common_keys(runs)
    if not keys:
        return

    statistic = statistic_name(rule)
    if statistic in keys:
        yield metric, [run[statistic] for run in runs]
        if OVERALL in keys and _has_stalls(runs, rule):
            yield f"the {OVERALL} {metric}", [run[OVERALL] for run in runs]
    elif isinstance(keys[0], str):
        for label in keys:
            name = metric
            if len(keys) > 1:
                name = f"{metric} of {label}"
            yield name, [run[label] for run in runs]
    elif not rule.kind.is_numerics:
        yield metric, [main_level(run, rule) for run in runs]
    else:
        # A curve is less noisy in its first half, and a change has had longer to show in its second.
        middle = len(keys) // 2
        for steps in (keys[:middle], keys[middle:]):
            if steps:
                name = f"the mean {metric} of steps {steps[0]} to {steps[-1]}"
                yield name, [_mean_over(steps, run) for run in runs]


def _common_keys(runs: Sequence[Mapping[Key, float]]) -> list[Key]:
    """Return the keys that every run has, in the order of the first run."""
    if not runs:
        return []
    keys = list(runs[0])
    for run in runs[1:]:
        keys = [key for key in keys if key in run]
    return keys


def _mean_over(steps: Sequence[Key], run: Mapping[Key, float]) -> float:
    return statistics.fmean(run[step] for step in steps)


def _has_stalls(runs: Sequence[Mapping[Key, float]], rule: Rule) -> bool:
    """Return whether one run stalls so much more than another that the rule would fail it.

    A stall moves the overall level, which counts every step, but not a statistic such as the median.
    """
    ratios = [run[OVERALL] / run[statistic_name(rule)] for run in runs]
    return max(ratios) > min(ratios) * (rule.max_total or 1)
