"""The JSON shapes in which other projects keep their expected values. They are read, and never written."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ci_gen.metrics.fields import key_name
from ci_gen.metrics.json_forms import BadValue, is_by_step, is_number, number, step_map
from ci_gen.metrics.series import WHOLE_RUN, Key, Sampling, Series, is_step


def shaped(data: dict[str, Any]) -> Iterator[tuple[str, Series | BadValue | None]]:
    """Each name with its values, with what is wrong with them, or with None if it is no metric.

    The shapes are {metric: [values]}, {metric: {step: value}} and {step: {metric: value}}. A number beside
    them stands for the whole run.
    """
    if is_by_step(data):
        data = _by_metric(data)
    for name, entry in data.items():
        try:
            yield name, series_in(entry)
        except BadValue as error:
            yield name, error


def as_rows(data: dict[str, Any], given_key: str | None) -> list[dict[str, Any]] | None:
    """A table with a step: one row of it, or a list for each column as pandas writes it."""
    key = given_key if given_key in data else key_name(data)
    if key is None or not isinstance(data[key], list):
        return [data] if key and is_number(data[key]) else None
    columns = {name: cells for name, cells in data.items() if isinstance(cells, list)}
    if uneven := [name for name, cells in columns.items() if len(cells) != len(data[key])]:
        raise BadValue(f"'{uneven[0]}' does not have one value for each '{key}'")
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _by_metric(data: dict[str, Any]) -> dict[str, Any]:
    metrics: dict[str, dict[str, Any]] = {}
    for step in filter(is_step, data):
        for name, value in data[step].items():
            metrics.setdefault(name, {})[step] = value
    return {**{name: entry for name, entry in data.items() if not is_step(name)}, **metrics}


def series_in(entry: Any) -> Series | None:
    """Return the values of a list, of a map of steps or of a lone number. Raises BadValue."""
    if isinstance(entry, list) and any(map(is_number, entry)):
        values: dict[Key, float] = {
            index: number(value, f"position {index}")
            for index, value in enumerate(entry, 1)
            if value is not None
        }
        unlogged = tuple(index for index, value in enumerate(entry, 1) if value is None)
        return Series(values, unlogged=unlogged, sampling=Sampling(0, 1, len(entry)))
    if isinstance(entry, dict) and any(map(is_step, entry)) and any(map(is_number, entry.values())):
        numbers, blank = step_map(entry, None)
        return Series(numbers, unlogged=blank)
    return Series({WHOLE_RUN: number(entry, "the top")}) if type(entry) in (int, float) else None
