"""Makes one golden series, with its noise band, from the same metric of several runs."""

from __future__ import annotations

import itertools
import math
import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ci_gen.compare import noise_band
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import reduce_samples, statistic_of, values_at
from ci_gen.compare.noise_band import Band, Runs, distance, max_useful_width
from ci_gen.compare.points import are_numbers
from ci_gen.compare.rules import SPEED_TOLERANCE, Rule, Statistic, statistic_name
from ci_gen.compare.window import judged_keys_of, uses_statistic
from ci_gen.compare.wording import at_key, percent
from ci_gen.metrics.series import Key, Series, Value


class _OutlierLimits(NamedTuple):
    """Mean relative distances between a run and the typical run."""

    never_below: float  # A run that is closer than this is never an outlier.
    always_above: float  # A run that is further away than this always is.


_LOSS_LIMITS = _OutlierLimits(never_below=0.0005, always_above=0.02)
_OTHER_LIMITS = _OutlierLimits(never_below=0.1, always_above=0.25)
_OUTLIER_FACTOR = 5  # Between the limits, an outlier is this many times as far away as the nearest run.
_BLOWN_UP_FACTOR = 10  # A band has blown up if it is this many times that of the runs that agree.

# The search for the typical run is quadratic, so it looks at no more than this many values and other runs.
_SAMPLED_VALUES = 1000
_SAMPLED_RUNS = 20


@dataclass(frozen=True)
class GoldenMetric:
    """What a golden is to hold for one metric."""

    series: Series
    band: Band | None = None
    warnings: tuple[str, ...] = ()
    blown_up: str = ""  # How a run that diverged has widened the band, if one has.


@dataclass(frozen=True)
class _JudgedValues:
    """The numbers that the rule judges, for the golden and for each run."""

    keys: Sequence[Key]  # Steps, labels, or the name of one statistic.
    centre: Sequence[float]  # The golden's number at each key.
    runs: Runs  # For each run, its number at each key.
    run_names: Sequence[str]


class _RankedRun(NamedTuple):
    distance: float  # From the typical run.
    position: int  # In the list of runs.


def calibrate_metric(
    metric: str, runs: Sequence[Series], names: Sequence[str], rule: Rule, noisy: bool
) -> GoldenMetric:
    """Return the golden series for a metric and, if its values vary between the runs, its noise band.

    The runs must have the same keys. `names` are what messages call the runs. `noisy` says that the test
    allows its numerics to vary.
    """
    may_vary = noisy or not rule.kind.is_numerics
    if len(runs) < 2 or not may_vary:
        return GoldenMetric(_central_series(runs[:1], rule))

    centre = _central_series(runs, rule)
    values = _judged_values(centre, runs, names, rule)
    if values is None:
        return GoldenMetric(centre)

    ranking = _rank_by_distance(values.runs)
    warnings = _outlier_warnings(metric, ranking, names, rule)
    if not rule.noise_band:
        return GoldenMetric(centre, None, tuple(warnings))

    band = _measure_band(values, rule)
    if rule.kind.is_speed and isinstance(values.keys[0], str):
        tolerance = max(rule.rel_tol, SPEED_TOLERANCE)
        band = noise_band.limit_timing_band(band, values.centre, values.runs, tolerance)
    blown_up = _describe_blow_up(metric, band, values, ranking, rule)

    capped = band.limited_for(rule)
    if capped != band:
        warnings.append(
            f"{metric} is too noisy to judge well: its band of {percent(band.widest)} "
            f"is capped at {percent(capped.widest)}. Measure it on a quieter machine."
        )
    elif band.widest > max_useful_width(rule.kind):
        warnings.append(
            f"the band of {metric} is {percent(band.widest)} wide, and will miss most bugs. "
            f"{_describe_largest_deviation(band, values)}."
        )
    return GoldenMetric(centre, capped, tuple(warnings), blown_up)


def _judged_values(
    centre: Series, runs: Sequence[Series], names: Sequence[str], rule: Rule
) -> _JudgedValues | None:
    """Return the numbers that the rule judges, or None if there are none or the values are not numbers."""
    keys = judged_keys_of(centre, rule)
    if not keys:
        return None
    centre_row = values_at(centre, keys, rule)
    rows = [values_at(run, keys, rule) for run in runs]
    if not all(are_numbers(row) for row in (centre_row, *rows)):
        return None

    if uses_statistic(centre, rule):
        # The rule judges one statistic of all the steps.
        keys = [statistic_name(rule)]
        centre_row = [statistic_of(centre_row, rule)]
        rows = [[statistic_of(row, rule)] for row in rows]
    return _JudgedValues(keys, centre_row, rows, names)


def _measure_band(values: _JudgedValues, rule: Rule) -> Band:
    """Return the noise band: along the curve if the keys are steps, and else for each key on its own."""
    if isinstance(values.keys[0], int):
        return noise_band.curve_band(values.keys, values.centre, values.runs)
    sigmas = noise_band.SIGMAS
    if rule.statistic is Statistic.MEDIAN:
        sigmas = noise_band.MEDIAN_SIGMAS
    return noise_band.per_key_band(values.keys, values.centre, values.runs, sigmas)


def _describe_blow_up(
    metric: str, band: Band, values: _JudgedValues, ranking: Sequence[_RankedRun], rule: Rule
) -> str:
    """Return how a run that diverged has widened the band, or an empty string if none has.

    The band is compared with the one that the majority of the runs would give.
    """
    too_wide = max_useful_width(rule.kind)
    harmless = too_wide
    if rule.kind is MetricKind.LOSS and len(values.keys) > 1:
        harmless = too_wide / 5
    if band.widest <= harmless:
        return ""
    text = f"the band of {metric} would be {percent(band.widest)} wide"

    if len(values.runs) == 2:
        # Two runs have no majority, so only the gap between them can show a divergence.
        are_far_apart = ranking[-1].distance > _outlier_limits(rule).always_above or band.widest > 1
        if are_far_apart and band.widest > too_wide and not rule.kind.is_speed:
            return f"{text}, since {values.run_names[0]} and {values.run_names[1]} diverge"
        return ""

    majority_size = len(values.runs) // 2 + 1
    majority = [values.runs[ranked.position] for ranked in ranking[:majority_size]]
    around_majority = replace(values, centre=_column_means(majority))
    majority_band = _measure_band(replace(around_majority, runs=majority), rule)
    if band.widest <= _BLOWN_UP_FACTOR * majority_band.widest:
        return ""
    deviation = _describe_largest_deviation(majority_band, around_majority)
    return f"{text}, where the runs that agree need {percent(majority_band.widest)}: {deviation}"


def _describe_largest_deviation(band: Band, values: _JudgedValues) -> str:
    """Name the run that has the single largest deviation from the centre, and say where.

    One spike in one run is enough to widen a band, and it hardly shows in that run's mean distance.
    """
    scales = [scale or 1 for scale in band.scales(values.centre)]
    largest_by_run = []
    for run_index, row in enumerate(values.runs):
        points = zip(row, values.centre, scales, strict=True)
        deviations = [abs(value - centre) / scale for value, centre, scale in points]
        largest, key_index = max(zip(deviations, itertools.count()))
        largest_by_run.append((largest, run_index, key_index))
    _, run_index, key_index = max(largest_by_run)

    name = values.run_names[run_index]
    if len(values.keys) == 1:
        return f"{name} strays most, as a whole"
    return f"{name} strays most,{at_key(values.keys[key_index])}"


def _central_series(runs: Sequence[Series], rule: Rule) -> Series:
    """Return the series that stands for the runs, at the precision of the first."""
    first = runs[0]
    rows: list[list[Any]] = []
    for run in runs:
        if first.is_labelled:
            rows.append([run.values[label] for label in first.values])  # Their order may differ.
        else:
            rows.append(list(run.values.values()))

    centre = _central_row(rows, rule)
    precision = first.precision
    if isinstance(precision, int):
        for index, value in enumerate(centre):
            if isinstance(value, float):
                centre[index] = round(value, precision)
    elif precision == "float32" and centre != rows[0]:
        precision = "full"  # A mean of float32 values need not be a float32 value.
    return replace(first, values=dict(zip(first.values, centre, strict=True)), precision=precision)


def _central_row(rows: Sequence[Sequence[Any]], rule: Rule) -> list[Any]:
    """Return one value per position: the maximum for memory, the median if that is judged, else the mean."""
    if not all(are_numbers(row) for row in rows):
        return [_central_output(values, rule) for values in zip(*rows, strict=True)]
    if len(rows) == 1:
        return list(rows[0])
    if rule.kind is MetricKind.MEMORY:
        return list(map(max, *rows))
    if rule.statistic is Statistic.MEDIAN and len(rows) > 2:
        lower = (len(rows) - 1) // 2
        upper = len(rows) // 2
        sorted_columns = map(sorted, zip(*rows, strict=True))
        return [values[lower] / 2 + values[upper] / 2 for values in sorted_columns]
    return _column_means(rows)


def _column_means(rows: Runs) -> list[float]:
    """Return the mean of the runs at each position.

    It adds up the differences from the first run, so that the mean of equal values is exactly that value.
    """
    count = len(rows)
    means = list(rows[0])
    for row in rows[1:]:
        differences = map(operator.sub, row, rows[0])
        means = [mean + difference / count for mean, difference in zip(means, differences, strict=True)]
    if all(map(math.isfinite, means)):
        return means
    # A difference has overflowed. This is much slower, but exact.
    return [statistics.mean(values) for values in zip(*rows, strict=True)]


def _central_output(values: Sequence[Value], rule: Rule) -> Value:
    """Choose one of the runs' values where they are not plain numbers.

    Of lists of samples, it is the one with the median statistic. Of text or tokens, it is the first run's.
    """
    if not rule.uses_statistic:
        return values[0]
    statistic_by_run: list[Any] = [reduce_samples(value, rule) for value in values]
    if not are_numbers(statistic_by_run):
        return values[0]
    positions = sorted(range(len(values)), key=lambda position: float(statistic_by_run[position]))
    return values[positions[len(values) // 2]]


def _rank_by_distance(rows: Runs) -> list[_RankedRun]:
    """Return the typical run, which is the nearest to all others, and then the rest by distance from it."""
    samples = []
    for row in rows:
        stride = len(row) // _SAMPLED_VALUES + 1
        samples.append(row[::stride])

    def total_distance(position: int) -> float:
        return sum(distance(samples[position], other) for other in samples[:_SAMPLED_RUNS])

    typical = min(range(len(rows)), key=total_distance)
    others = []
    for position, row in enumerate(rows):
        if position != typical:
            others.append(_RankedRun(distance(row, rows[typical]), position))
    return [_RankedRun(0.0, typical), *sorted(others)]


def _outlier_limits(rule: Rule) -> _OutlierLimits:
    if rule.kind in (MetricKind.LOSS, MetricKind.OTHER):
        return _LOSS_LIMITS
    return _OTHER_LIMITS


def _outlier_warnings(
    metric: str, ranking: Sequence[_RankedRun], names: Sequence[str], rule: Rule
) -> list[str]:
    """Return a warning for each run that is much further from the typical run than the others are."""
    typical, *others = ranking
    limits = _outlier_limits(rule)
    threshold = _OUTLIER_FACTOR * others[0].distance
    threshold = min(max(threshold, limits.never_below), limits.always_above)

    warnings = []
    for run in others:
        if run.distance > threshold:
            warnings.append(
                f"{names[run.position]} disagrees with {names[typical.position]} on {metric}, "
                f"by {percent(run.distance)} on average. "
                "If that is not noise, run again, or give 'ci-gen golden calibrate' the others."
            )
    return warnings
