"""Converts one series to the JSON object that a golden or a candidate file has for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.compare.bounds import all_finite
from ci_gen.metrics.json_series import NOT_LOGGED
from ci_gen.metrics.series import Series, Value


def series_entry(series: Series, extras: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the JSON object for a series. `extras`, such as its noise band, come just before the values."""
    steps = series.listed_steps
    entry: dict[str, Any]
    if series.sampling:
        entry = _step_header(series.sampling.start, series.sampling.logged, series.sampling.interval)
    elif len(steps) > 1:
        entry = _step_header(steps[0], steps[-1], interval=steps[-1] - steps[-2])
    elif steps:
        entry = _step_header(steps[0], steps[0], interval=1)
    else:
        entry = {"keyed_by": "label"}

    if series.unit:
        entry["unit"] = series.unit
    if series.ranks:
        entry["ranks"] = series.ranks
    if series.skipped_steps:
        entry["skipped_steps"] = list(series.skipped_steps)
    entry["precision"] = series.precision
    if extras:
        entry.update(extras)

    values = _values_json(series, steps)
    if series.sampling:
        entry["values"] = list(values.values())  # The list form, whose header implies the keys.
    else:
        entry["values"] = values
    return entry


def _step_header(start: int, end: int, interval: int) -> dict[str, Any]:
    return {"start_step": start, "end_step": end, "step_interval": interval}


def _values_json(series: Series, listed_steps: list[int]) -> dict[str, Any]:
    """Return the values by step or label, with a placeholder for each listed step that has none."""
    if not series.unlogged and not series.is_labelled and all_finite(series):
        # A long curve of plain numbers needs no conversion, which is much faster.
        return dict(zip(map(str, series.values), series.values.values(), strict=True))

    values = {}
    for key in listed_steps or series.values:
        if key in series.values:
            values[str(key)] = value_json(series.values[key])
        else:
            values[str(key)] = NOT_LOGGED
    return values


def value_json(value: Value) -> Any:
    """Return one value as JSON: a number, text, a list of numbers, or each token's experts in each layer."""
    if isinstance(value, tuple):
        return _numbers_json(value)
    if isinstance(value, Mapping):
        routing = {}
        for token, layers in value.items():
            routing[str(token)] = [_numbers_json(experts) for experts in layers]
        return routing
    return to_json(value)


def _numbers_json(numbers: tuple[float, ...]) -> list[Any]:
    """Return a list of numbers as JSON, as integers if all of them are, like tokens and experts."""
    if all(float(number).is_integer() for number in numbers):
        return [int(number) for number in numbers]
    return [to_json(number) for number in numbers]
