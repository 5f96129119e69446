"""Series written as a golden file's JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ci_gen.base.checks import Checks
from ci_gen.base.json_values import NOT_LOGGED
from ci_gen.base.records import to_json
from ci_gen.base.series import Measurements, Series, Value


def candidate_text(run: Measurements, checks: Checks) -> str:
    """All that was measured of the judged metrics, unrounded."""
    entries = {name: series_entry(run.series[name]) for name in checks.metrics if name in run.series}
    return json.dumps(entries, indent=1, allow_nan=False) + "\n"


def series_entry(series: Series, extras: Mapping[str, Any] | None = None) -> dict[str, Any]:
    steps = series.listed_steps
    values: Any = {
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
