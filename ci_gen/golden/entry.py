"""One series as the JSON object that a golden or a candidate has for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.compare.bounds import all_finite
from ci_gen.metrics.json_forms import NOT_LOGGED
from ci_gen.metrics.series import Series, Value


def series_entry(series: Series, extras: Mapping[str, Any] | None = None) -> dict[str, Any]:
    steps = series.listed_steps
    values: Any
    if not (series.unlogged or series.is_labelled) and all_finite(series):
        values = dict(zip(map(str, series.values), series.values.values(), strict=True))
    else:
        values = {
            str(key): value_json(series.values[key]) if key in series.values else NOT_LOGGED
            for key in steps or series.values
        }
    if sampling := series.sampling:
        head: dict[str, Any] = _header(sampling.start, sampling.logged, sampling.interval)
        values = list(values.values())
    elif steps:
        head = _header(steps[0], steps[-1], steps[-1] - steps[-2] if len(steps) > 1 else 1)
    else:
        head = {"keyed_by": "label"}
    details = {"unit": series.unit, "ranks": series.ranks, "skipped_steps": list(series.skipped_steps)}
    head |= {name: detail for name, detail in details.items() if detail}
    return {**head, "precision": series.precision, **(extras or {}), "values": values}


def value_json(value: Value) -> Any:
    if isinstance(value, tuple):
        return _list(value)
    if isinstance(value, Mapping):
        return {str(token): [_list(experts) for experts in layers] for token, layers in value.items()}
    return to_json(value)


def _list(numbers: tuple[float, ...]) -> list[Any]:
    """Tokens and experts are written as whole numbers."""
    whole = all(float(number).is_integer() for number in numbers)
    return [int(number) if whole else to_json(number) for number in numbers]


def _header(start: int, end: int, interval: int) -> dict[str, int]:
    return {"start_step": start, "end_step": end, "step_interval": interval}
