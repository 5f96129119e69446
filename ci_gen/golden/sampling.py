"""Which of a run's steps a golden keeps, and with how many digits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ci_gen.compare.bounds import all_finite
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import by_position
from ci_gen.metrics.series import Key, Precision, Sampling, Series, Value, is_finite
from ci_gen.metrics.units import in_unit

# Over all metrics. Both keep a file well under the size that ci-gen reads.
CANDIDATE_VALUES = 1_500_000
_GOLDEN_VALUES = 500_000
_GOLDEN_STEPS = 100_001  # of one metric
_NOT_FINITE_KEPT = 1000


def golden_steps(metrics: int) -> int:
    return min(_GOLDEN_STEPS, _GOLDEN_VALUES // metrics)


def thinned(series: Series, most: int) -> Series:
    """Every 2nd, 4th, 8th... value, so that a thinner series has only steps that a thicker one has."""
    if len(series.values) <= most or series.is_labelled:
        return series
    stride = 2 ** ((len(series.values) - 1) // max(most, 1)).bit_length()
    if sampling := series.sampling:
        listed = series.listed_steps[::stride]
        values = {key: series.values[key] for key in series.values.keys() & listed}
        unlogged = tuple(key for key in listed if key not in values)
        sampling = replace(sampling, interval=sampling.interval * stride)
        return replace(series, values=dict(sorted(values.items())), unlogged=unlogged, sampling=sampling)
    steps = series.steps
    # The last step stays, so that a run which stops short is noticed; and a NaN does, to be refused.
    kept = {*steps[::stride], steps[-1]}
    if not all_finite(series):
        not_finite = [step for step in steps if not is_finite(series.values[step])]
        kept.update(not_finite[:_NOT_FINITE_KEPT])
    values = {step: series.values[step] for step in sorted(kept)}
    return replace(series, values=values, unlogged=series.skipped_steps)


def resample(metric: str, runs: Sequence[Series], rule: Rule, old: Series | None = None) -> list[Series]:
    """Return the runs at the same keys and in one unit, sampled as the old golden is."""
    unit = (old and old.unit) or runs[0].unit
    runs = [in_unit(without_skipped_steps(metric, run, rule), unit) for run in runs]
    skipped = tuple(sorted({step for run in runs for step in run.skipped_steps}))
    ranks, wanted = runs[0].ranks, rule.precision
    sampling = runs[0].sampling
    if old and old.sampling and not sampling and not runs[0].is_labelled:
        runs = [by_position(run)[0] for run in runs]
        sampling = replace(old.sampling, logged=min(len(run.values) for run in runs))
    keys: Sequence[Key] = list(runs[0].values)
    for run in runs[1:]:
        keys = list(filter(run.values.__contains__, keys))
    if keys and isinstance(keys[0], int) and (sampling or old):
        keys = _sampled(list(map(int, keys)), sampling, old)
    precision = _precision(runs, old if wanted is None else None)
    if isinstance(wanted, int) and not runs[0].is_labelled:
        precision = min(wanted, precision) if isinstance(precision, int) else wanted
    unlogged = runs[0].unlogged if sampling else skipped
    shared = Series({}, precision, unlogged, sampling, runs[0].unit, ranks, skipped)
    return [replace(shared, values=_values_at(keys, run, old)) for run in runs]


def _values_at(keys: Sequence[Key], run: Series, old: Series | None) -> Mapping[Key, Value]:
    if run.is_labelled:
        return {key: _same_tokens(run.values[key], old.values.get(key) if old else None) for key in keys}
    return run.values if len(keys) == len(run.values) else {key: run.values[key] for key in keys}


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
    # The last step always stays, so it may be off the grid of the others.
    known, anchor = set(listed), listed[-2]
    interval = max(anchor - listed[-3], listed[-1] - anchor if len(listed) == 3 else 1)
    kept = [step for step in steps[:-1] if step in known or (step - anchor) % interval == 0] + steps[-1:]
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
