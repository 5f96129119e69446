"""The JSON shapes in which other projects keep their expected values. They are read, and never written."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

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
            yield name, _series(entry)
        except BadValue as error:
            yield name, error


def _by_metric(data: dict[str, Any]) -> dict[str, Any]:
    metrics: dict[str, dict[str, Any]] = {}
    for step in filter(is_step, data):
        for name, value in data[step].items():
            metrics.setdefault(name, {})[step] = value
    return {**{name: entry for name, entry in data.items() if not is_step(name)}, **metrics}


def _series(entry: Any) -> Series | None:
    if isinstance(entry, list) and any(map(is_number, entry)):
        values: dict[Key, float] = {
            index: number(value, f"position {index}")
            for index, value in enumerate(entry, 1)
            if value is not None
        }
        return Series(values, sampling=Sampling(0, 1, len(entry)))
    if isinstance(entry, dict) and any(map(is_step, entry)) and any(map(is_number, entry.values())):
        return Series(step_map(entry, None)[0])
    return Series({WHOLE_RUN: number(entry, "the top")}) if is_number(entry) else None
