"""One golden series, with its noise band, from the same metric of several runs."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.compare import noise_band
from ci_gen.compare.bounds import reduced
from ci_gen.compare.noise_band import Band
from ci_gen.compare.rules import MetricKind, Rule, Statistic
from ci_gen.compare.statistic import name_of, pooled
from ci_gen.compare.window import by_position, is_pooled, window
from ci_gen.compare.wording import at, percent
from ci_gen.metrics.series import Key, Precision, Sampling, Series, Value

# How far apart runs must be before one is called odd, and how far apart is odd in any case.
_LOSS_LIMITS = (0.0005, 0.02)
_OTHER_LIMITS = (0.1, 0.25)
_ODD_FACTOR = 5
_WIDE_FOR_A_LOSS = 0.05  # what an uncalibrated test allows


@dataclass(frozen=True)
class GoldenMetric:
    series: Series
    band: Band | None = None
    warnings: tuple[str, ...] = ()


def summarise(
    metric: str, runs: Sequence[Series], names: Sequence[str], rule: Rule, noisy: bool
) -> GoldenMetric:
    """The runs have the same keys. `noisy` says that the test allows its numerics to vary."""
    varies = len(runs) > 1 and (noisy or not rule.kind.is_numerics)
    centre = _centre(runs if varies else runs[:1], rule)
    keys = window(centre, rule)
    middle, *rows = (_numbers(series, keys, rule) for series in (centre, *runs))
    if not varies or not keys or any(len(row) < len(keys) for row in (middle, *rows)):
        return GoldenMetric(centre)
    if is_pooled(centre, rule):
        keys, middle, rows = [name_of(rule)], [pooled(middle, rule)], [[pooled(row, rule)] for row in rows]
    warnings = tuple(_disagreements(metric, rows, names, rule))
    if not rule.noise_band:
        return GoldenMetric(centre, None, warnings)
    if isinstance(keys[0], int):
        band = noise_band.curve_band(keys, middle, rows)
    else:
        sigmas = noise_band.MEDIAN_SIGMAS if rule.statistic is Statistic.MEDIAN else noise_band.SIGMAS
        band = noise_band.separate_band(keys, middle, rows, sigmas)
    if (limited := band.limited_for(rule)) != band:
        warnings += (
            f"{metric} is too noisy to judge well: its band of {percent(band.widest)} "
            f"is cut to {percent(limited.widest)}. Measure it on a quieter machine.",
        )
    if rule.kind in (MetricKind.LOSS, MetricKind.OTHER) and band.widest > _WIDE_FOR_A_LOSS:
        warnings += (_wide_band(metric, band, keys, middle, rows, names),)
    return GoldenMetric(centre, limited, warnings)


def _wide_band(
    metric: str,
    band: Band,
    keys: Sequence[Key],
    middle: Sequence[float],
    rows: noise_band.Runs,
    names: Sequence[str],
) -> str:
    """One spike in one run is enough for it, and hardly shows in that run's mean distance."""
    _, run, index = max(
        (abs(value - centre) / (band.scale(centre) or 1), run, index)
        for run, row in enumerate(rows)
        for index, (value, centre) in enumerate(zip(row, middle, strict=True))
    )
    return (
        f"the band of {metric} is {percent(band.widest)} wide, and will miss most bugs. "
        f"{names[run]} strays most,{at(keys[index]) or ' as a whole'}."
    )


def _centre(runs: Sequence[Series], rule: Rule) -> Series:
    first = runs[0]
    values = {key: _middle([run.values[key] for run in runs], rule, first.precision) for key in first.values}
    is_mean = first.precision == "float32" and values != first.values
    return replace(first, values=values, precision="full" if is_mean else first.precision)


def _middle(values: list[Value], rule: Rule, precision: Precision) -> Value:
    numbers = [value for value in values if isinstance(value, (float, int))]
    if len(numbers) < len(values):
        if rule.statistic is Statistic.MEDIAN and all(isinstance(value, tuple) and value for value in values):
            return sorted(values, key=lambda samples: float(str(reduced(samples, rule))))[len(values) // 2]
        return values[0]
    if rule.kind is MetricKind.MEMORY:
        middle = max(numbers)
    else:
        middle = (
            statistics.median(numbers) if rule.statistic is Statistic.MEDIAN else statistics.mean(numbers)
        )
    return round(middle, precision) if isinstance(precision, int) else middle


def _numbers(series: Series, keys: Sequence[Key], rule: Rule) -> list[float]:
    values = (reduced(series.values[key], rule) for key in keys)
    return [value for value in values if isinstance(value, (float, int))]


def _disagreements(metric: str, rows: noise_band.Runs, names: Sequence[str], rule: Rule) -> Iterator[str]:
    """Measures every run from the one that is nearest to all the others."""
    least, most = _LOSS_LIMITS if rule.kind in (MetricKind.LOSS, MetricKind.OTHER) else _OTHER_LIMITS
    usual = min(
        range(len(rows)), key=lambda index: sum(noise_band.distance(rows[index], row) for row in rows[:20])
    )
    distances = {
        index: noise_band.distance(row, rows[usual]) for index, row in enumerate(rows) if index != usual
    }
    limit = min(max(_ODD_FACTOR * min(distances.values()), least), most)
    for index, distance in distances.items():
        if distance > limit:
            yield (
                f"{names[index]} disagrees with {names[usual]} on {metric}, by {percent(distance)} "
                "on average. If that is no noise, run again, or give 'ci-gen golden calibrate' the others."
            )


def resample(runs: Sequence[Series], old: Series | None, wanted: Precision | None) -> list[Series]:
    sampling = runs[0].sampling
    if old and old.sampling and not sampling and not runs[0].is_labelled:
        runs = [by_position(run)[0] for run in runs]
        sampling = replace(old.sampling, logged=min(len(run.values) for run in runs))
    keys = [key for key in runs[0].values if all(key in run.values for run in runs)]
    if keys and isinstance(keys[0], int):
        keys = list(_sampled(list(map(int, keys)), sampling, old))
    precision = _precision(runs, old if wanted is None else None)
    if isinstance(wanted, int) and not runs[0].is_labelled:
        precision = min(wanted, precision) if isinstance(precision, int) else wanted
    before = old.values if old else {}
    return [
        Series(
            {key: _same_tokens(run.values[key], before.get(key)) for key in keys},
            precision,
            runs[0].unlogged if sampling else (),
            sampling,
        )
        for run in runs
    ]


def _sampled(steps: list[int], sampling: Sampling | None, old: Series | None) -> list[int]:
    if sampling:
        return [
            step
            for step in steps
            if step > sampling.start and (step - 1 - sampling.start) % sampling.interval == 0
        ]
    listed = old.listed_steps if old and not old.sampling else []
    if len(listed) < 3:
        return steps
    known, interval = set(listed), min(listed[-1] - listed[-2], listed[-2] - listed[-3])
    # The last step always stays, so that a run which stops short is noticed.
    kept = [step for step in steps[:-1] if step in known or (step - listed[-1]) % interval == 0] + steps[-1:]
    return kept if len(kept) >= min(len(steps), len(old.values) if old else 0) / 2 else steps


def _precision(runs: Sequence[Series], old: Series | None) -> Precision:
    precisions = [series.precision for series in (*runs, old) if series]
    if decimals := [precision for precision in precisions if isinstance(precision, int)]:
        return min(decimals)
    return "float32" if all(run.precision == "float32" for run in runs) else "full"


def _same_tokens(value: Value, before: Value | None) -> Value:
    """Routing stays at the tokens that the old golden sampled."""
    if isinstance(value, Mapping) and isinstance(before, Mapping):
        return {token: value[token] for token in before if token in value} or value
    return value
