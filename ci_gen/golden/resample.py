"""Cuts runs down to what a golden keeps: the keys that all of them have, sampled and rounded as before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ci_gen.base.series import Precision, Sampling, Series, Value
from ci_gen.golden.steps import by_position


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
