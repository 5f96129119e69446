"""One golden series, with its noise band, from the same metric of several runs."""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.compare import noise_band
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import column, reduced, statistic_of
from ci_gen.compare.noise_band import Band, Runs, distance, wide_for
from ci_gen.compare.points import are_numbers
from ci_gen.compare.rules import SPEED_TOLERANCE, Rule, Statistic, name_of
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import at, percent
from ci_gen.metrics.series import Key, Series, Value

# How far apart runs must be before one is called odd, and how far apart is odd in any case.
_LOSS_LIMITS = (0.0005, 0.02)
_OTHER_LIMITS = (0.1, 0.25)
_ODD_FACTOR = 5
_BLOWN_UP = 10  # times the band of the runs that agree


@dataclass(frozen=True)
class GoldenMetric:
    series: Series
    band: Band | None = None
    warnings: tuple[str, ...] = ()
    blown_up: str = ""  # how a run that diverged has widened the band


def summarise(
    metric: str, runs: Sequence[Series], names: Sequence[str], rule: Rule, noisy: bool
) -> GoldenMetric:
    """The runs have the same keys. `noisy` says that the test allows its numerics to vary."""
    varies = len(runs) > 1 and (noisy or not rule.kind.is_numerics)
    centre = _centre(runs if varies else runs[:1], rule)
    keys = window(centre, rule)
    if not (varies and keys):
        return GoldenMetric(centre)
    middle, *rows = (column(series, keys, rule) for series in (centre, *runs))
    if not all(map(are_numbers, (middle, *rows))):
        return GoldenMetric(centre)
    if is_pooled(centre, rule):
        keys, middle, rows = (
            [name_of(rule)],
            [statistic_of(middle, rule)],
            [[statistic_of(row, rule)] for row in rows],
        )
    order = _by_distance(rows)
    warnings = tuple(_disagreements(metric, order, names, rule))
    if not rule.noise_band:
        return GoldenMetric(centre, None, warnings)
    band = _band(keys, middle, rows, rule)
    if rule.kind.is_speed and isinstance(keys[0], str):
        band = noise_band.without_unlucky_runs(band, middle, rows, max(rule.rel_tol, SPEED_TOLERANCE))
    blown_up = _blown_up(metric, band, keys, rows, order, names, rule)
    if (limited := band.limited_for(rule)) != band:
        warnings += (
            f"{metric} is too noisy to judge well: its band of {percent(band.widest)} "
            f"is cut to {percent(limited.widest)}. Measure it on a quieter machine.",
        )
    elif band.widest > wide_for(rule.kind):
        warnings += (
            f"the band of {metric} is {percent(band.widest)} wide, and will miss most bugs. "
            f"{_strays_most(band, keys, middle, rows, names)}.",
        )
    return GoldenMetric(centre, limited, warnings, blown_up)


def _band(keys: Sequence[Key], middle: Sequence[float], rows: Runs, rule: Rule) -> Band:
    if isinstance(keys[0], int):
        return noise_band.curve_band(keys, middle, rows)
    sigmas = noise_band.MEDIAN_SIGMAS if rule.statistic is Statistic.MEDIAN else noise_band.SIGMAS
    return noise_band.separate_band(keys, middle, rows, sigmas)


def _blown_up(
    metric: str,
    band: Band,
    keys: Sequence[Key],
    rows: Runs,
    order: Sequence[tuple[float, int]],
    names: Sequence[str],
    rule: Rule,
) -> str:
    """The band is held against that of the majority. Of two runs, neither is that: only their gap tells."""
    is_curve_of_loss = rule.kind is MetricKind.LOSS and len(keys) > 1
    if band.widest <= wide_for(rule.kind) / (5 if is_curve_of_loss else 1):
        return ""
    words = f"the band of {metric} would be {percent(band.widest)} wide"
    if len(rows) == 2:
        is_apart = order[-1][0] > _limits(rule)[1] or band.widest > 1
        if is_apart and band.widest > wide_for(rule.kind) and not rule.kind.is_speed:
            return f"{words}, since {names[0]} and {names[1]} diverge"
        return ""
    majority = [rows[index] for _, index in order[: len(rows) // 2 + 1]]
    middle = _means(majority)
    usual = _band(keys, middle, majority, rule)
    if band.widest <= _BLOWN_UP * usual.widest:
        return ""
    stray = _strays_most(usual, keys, middle, rows, names)
    return f"{words}, where the runs that agree need {percent(usual.widest)}: {stray}"


def _strays_most(
    band: Band, keys: Sequence[Key], middle: Sequence[float], rows: Runs, names: Sequence[str]
) -> str:
    """One spike in one run is enough to widen a band, and hardly shows in that run's mean distance."""
    _, run, index = max(
        (abs(value - centre) / (band.scale(centre) or 1), run, index)
        for run, row in enumerate(rows)
        for index, (value, centre) in enumerate(zip(row, middle, strict=True))
    )
    return f"{names[run]} strays most,{at(keys[index]) if len(keys) > 1 else ' as a whole'}"


def _centre(runs: Sequence[Series], rule: Rule) -> Series:
    first = runs[0]
    rows: list[list[Any]] = [
        [run.values[key] for key in first.values] if first.is_labelled else list(run.values.values())
        for run in runs
    ]
    if not all(map(are_numbers, rows)):
        middle = [_middle_output(values, rule) for values in zip(*rows, strict=True)]
    elif len(rows) == 1:
        middle = rows[0]
    elif rule.kind is MetricKind.MEMORY:
        middle = list(map(max, *rows))
    elif rule.statistic is Statistic.MEDIAN and len(rows) > 2:
        low, high = (len(rows) - 1) // 2, len(rows) // 2
        middle = [one[low] / 2 + one[high] / 2 for one in map(sorted, zip(*rows, strict=True))]
    else:
        middle = list(_means(rows))
    if isinstance(first.precision, int):
        middle = [round(one, first.precision) if isinstance(one, float) else one for one in middle]
    is_mean = first.precision == "float32" and middle != rows[0]
    values = dict(zip(first.values, middle, strict=True))
    return replace(first, values=values, precision="full" if is_mean else first.precision)


def _means(rows: Runs) -> list[float]:
    """From the differences to the first run, so that the mean of equal values is that very value."""
    means, count = list(rows[0]), len(rows)
    for row in rows[1:]:
        changes = map(operator.sub, row, rows[0])
        means = [mean + change / count for mean, change in zip(means, changes, strict=True)]
    return means if all(map(math.isfinite, means)) else list(map(statistics.mean, zip(*rows, strict=True)))


def _middle_output(values: Sequence[Value], rule: Rule) -> Value:
    if rule.is_pooled and all(are_numbers([reduced(value, rule)]) for value in values):
        return sorted(values, key=lambda samples: float(str(reduced(samples, rule))))[len(values) // 2]
    return values[0]


def _by_distance(rows: Runs) -> list[tuple[float, int]]:
    """Each run's distance from the usual one, which is the nearest to all others, and its index."""
    sample = [row[:: len(row) // 1000 + 1] for row in rows]
    usual = min(range(len(rows)), key=lambda index: sum(distance(sample[index], row) for row in sample[:20]))
    others = ((distance(row, rows[usual]), index) for index, row in enumerate(rows) if index != usual)
    return [(0.0, usual), *sorted(others)]


def _limits(rule: Rule) -> tuple[float, float]:
    return _LOSS_LIMITS if rule.kind in (MetricKind.LOSS, MetricKind.OTHER) else _OTHER_LIMITS


def _disagreements(
    metric: str, order: Sequence[tuple[float, int]], names: Sequence[str], rule: Rule
) -> Iterator[str]:
    (least, most), (_, usual), *others = _limits(rule), *order
    limit = min(max(_ODD_FACTOR * others[0][0], least), most)
    for away, index in others:
        if away > limit:
            yield (
                f"{names[index]} disagrees with {names[usual]} on {metric}, by {percent(away)} "
                "on average. If that is no noise, run again, or give 'ci-gen golden calibrate' the others."
            )
