"""Chooses which of a run's steps a golden keeps, and with how many digits.

A series with a `sampling` is in the list form: its keys are not steps, but count the logged values from 1.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ci_gen.compare.bounds import all_finite
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import by_position
from ci_gen.metrics.series import Key, Precision, Sampling, Series, Value, is_finite
from ci_gen.metrics.units import in_unit

# The most values in one file, over all metrics. Both keep it well under the size that ci-gen reads.
CANDIDATE_VALUES = 1_500_000
_GOLDEN_VALUES = 500_000

_GOLDEN_STEPS = 100_001  # The most steps of one metric.
_MAX_NOT_FINITE_KEPT = 1000


def max_golden_steps(metric_count: int) -> int:
    """Return how many steps of each metric a golden with this many metrics may keep."""
    return min(_GOLDEN_STEPS, _GOLDEN_VALUES // metric_count)


def downsample(series: Series, max_values: int) -> Series:
    """Return the series with about `max_values` steps at most, by keeping every 2nd, 4th, 8th... one.

    With powers of two, a more sparsely sampled series has only steps that a denser one has too.
    """
    if len(series.values) <= max_values or series.is_labelled:
        return series
    excess_factor = (len(series.values) - 1) // max(max_values, 1)
    stride = 2 ** excess_factor.bit_length()

    values: dict[Key, Value]
    if series.sampling:
        listed = series.listed_steps[::stride]
        values = {key: series.values[key] for key in listed if key in series.values}
        unlogged = tuple(key for key in listed if key not in values)
        sampling = replace(series.sampling, interval=series.sampling.interval * stride)
        return replace(series, values=values, unlogged=unlogged, sampling=sampling)

    steps = series.steps
    kept = set(steps[::stride])
    kept.add(steps[-1])  # So that a run which stops too early is noticed.
    if not all_finite(series):
        # A NaN stays, so that the run is refused as a golden.
        not_finite = [step for step in steps if not is_finite(series.values[step])]
        kept.update(not_finite[:_MAX_NOT_FINITE_KEPT])
    values = {step: series.values[step] for step in sorted(kept)}
    return replace(series, values=values, unlogged=series.skipped_steps)


def resample(metric: str, runs: Sequence[Series], rule: Rule, old: Series | None = None) -> list[Series]:
    """Return the runs with the same keys, unit and precision, sampled in the same way as the old golden."""
    unit = runs[0].unit
    if old and old.unit:
        unit = old.unit
    runs = [in_unit(without_skipped_steps(metric, run, rule), unit) for run in runs]

    skipped: set[int] = set()
    for run in runs:
        skipped.update(run.skipped_steps)
    skipped_steps = tuple(sorted(skipped))
    ranks = runs[0].ranks

    sampling = runs[0].sampling
    if old and old.sampling and not sampling and not runs[0].is_labelled:
        # A golden in the list form stays in it.
        runs = [by_position(run)[0] for run in runs]
        sampling = replace(old.sampling, logged=min(len(run.values) for run in runs))

    keys = _keys_to_keep(runs, sampling, old)
    template = Series(
        {},
        precision=_choose_precision(runs, old, rule),
        unlogged=runs[0].unlogged if sampling else skipped_steps,
        sampling=sampling,
        unit=runs[0].unit,
        ranks=ranks,
        skipped_steps=skipped_steps,
    )
    return [replace(template, values=_values_at(keys, run, old)) for run in runs]


def _keys_to_keep(runs: Sequence[Series], sampling: Sampling | None, old: Series | None) -> Sequence[Key]:
    """Return the keys that every run has, narrowed to those that the sampling or the old golden takes."""
    keys = list(runs[0].values)
    for run in runs[1:]:
        keys = list(filter(run.values.__contains__, keys))
    if not keys or not isinstance(keys[0], int):
        return keys

    if sampling:
        return [position for position in map(int, keys) if _is_sampled(position, sampling)]
    if old and not old.sampling:
        return _steps_on_old_grid(list(map(int, keys)), old)
    return keys


def _is_sampled(position: int, sampling: Sampling) -> bool:
    """Return whether a list-form golden keeps the logged value at this position, which counts from 1."""
    offset = position - 1 - sampling.start
    return offset >= 0 and offset % sampling.interval == 0


def _steps_on_old_grid(steps: list[int], old: Series) -> list[int]:
    """Return the steps that the old golden lists or that continue its interval, and the last step.

    Returns all steps if that would leave too few, as when the run logs at other steps than the old golden.
    """
    old_steps = old.listed_steps
    if len(old_steps) < 3:
        return steps

    # The last step is always kept, so it may be off the grid of the others.
    anchor = old_steps[-2]
    interval = max(anchor - old_steps[-3], 1)
    if len(old_steps) == 3:
        interval = max(interval, old_steps[-1] - anchor)  # The first step may be off the grid too.

    known = set(old_steps)
    kept = [step for step in steps[:-1] if step in known or (step - anchor) % interval == 0]
    kept.append(steps[-1])
    if len(kept) < min(len(steps), len(old.values)) / 2:
        return steps
    return kept


def _choose_precision(runs: Sequence[Series], old: Series | None, rule: Rule) -> Precision:
    """Return the coarsest precision among the runs, and the rule's or else the old golden's."""
    precisions = [run.precision for run in runs]
    if rule.precision is None:
        if old:
            precisions.append(old.precision)
    elif not runs[0].is_labelled:
        precisions.append(rule.precision)

    decimals = [precision for precision in precisions if isinstance(precision, int)]
    if decimals:
        return min(decimals)
    if all(run.precision == "float32" for run in runs):
        return "float32"
    return "full"


def _values_at(keys: Sequence[Key], run: Series, old: Series | None) -> Mapping[Key, Value]:
    """Return the run's values at these keys, all of which it has."""
    if run.is_labelled:
        old_values = old.values if old else {}
        return {key: _at_old_tokens(run.values[key], old_values.get(key)) for key in keys}
    if len(keys) == len(run.values):
        return run.values
    return {key: run.values[key] for key in keys}


def _at_old_tokens(value: Value, old: Value | None) -> Value:
    """Narrow expert routing to the tokens that the old golden sampled. Return any other value as it is."""
    if not isinstance(value, Mapping) or not isinstance(old, Mapping):
        return value
    sampled = {token: value[token] for token in old if token in value}
    return sampled or value
