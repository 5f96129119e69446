"""The text of a candidate, and of a golden in the form and layout that its file had."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.records import to_json
from ci_gen.compare.checks import Checks
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.read import Previous
from ci_gen.metrics.json_forms import (
    BASELINES_FILE,
    EXTRAS,
    NOT_LOGGED,
    OUTPUTS,
    ROUTING,
    ROUTING_TOKENS,
    Form,
    form_of,
    platform_key,
)
from ci_gen.metrics.series import WHOLE_RUN, Measurements, Series, Value

Json = dict[str, Any]


def golden_text(
    old: Previous, recorded: Mapping[str, GoldenMetric], dropped: Collection[str], origin: Mapping[str, str]
) -> str:
    """The old content with the recorded metrics in it. Whatever else it has stays, in its order."""
    extras = {name: _extras(one, origin) for name, one in recorded.items()}
    labelled = all(one.series.is_labelled for one in recorded.values())
    form = form_of(dict(old.data))
    kept = (
        {name: entry for name, entry in old.golden.document.data.items() if name not in dropped}
        if old.golden
        else {}
    )
    if form is Form.BASELINES or (old.path.name == BASELINES_FILE and not old.golden and labelled):
        data = dict(old.data) if form is Form.BASELINES else {}
        key = platform_key(data, old.platform) or (old.platform or "").removeprefix("dgx_")
        if not (key and labelled):
            remedy = "Name the platform with --platform." if labelled else "Write to a golden_values file."
            raise bad_input(
                "a baselines file takes labelled values of one platform", remedy, Position.of(old.path)
            )
        data[key] = _records(kept, recorded, dropped, extras, Form.RECORDS)
    elif labelled and old.golden and old.golden.form is not Form.SERIES:
        data = _records(kept, recorded, dropped, extras, old.golden.form)
    elif labelled and not old.golden and any(name in recorded for name in OUTPUTS):
        data = _records({}, recorded, dropped, extras, Form.REQUESTS)
    else:
        entries = {name: series_entry(one.series, extras[name]) for name, one in recorded.items()}
        data = (kept if form is Form.SERIES else {}) | entries
    indent = re.match(r"\s*\{\n([ \t]+)\S", old.text)
    return json.dumps(data, indent=indent[1] if indent else 4) + "\n"


def _records(
    old: Json, recorded: Mapping[str, GoldenMetric], dropped: Collection[str], extras: Json, form: Form
) -> Json:
    """The forms that go by label first, then by metric."""
    fresh: Json = {}
    for name, one in recorded.items():
        for key, value in one.series.values.items():
            record = fresh if key == WHOLE_RUN and form is Form.REQUESTS else fresh.setdefault(str(key), {})
            record[name] = value_json(value)
            if name == ROUTING and isinstance(value, Mapping):
                record[name], record[ROUTING_TOKENS] = list(record[name].values()), list(value)
    labels = [key for key, entry in fresh.items() if isinstance(entry, dict)]
    stale = {*dropped, *recorded, EXTRAS}
    data: Json = {}
    for key, entry in old.items():
        if not isinstance(entry, dict):
            data[key] = entry
        elif key in labels or not labels:
            new = fresh.get(key, {})
            data[key] = {name: cell for name, cell in entry.items() if name in new or name not in stale} | new
    data |= {key: entry for key, entry in fresh.items() if key not in labels or key not in data}
    next(record for record in data.values() if isinstance(record, dict))[EXTRAS] = extras
    return data


def _extras(recorded: GoldenMetric, origin: Mapping[str, str]) -> Json:
    noise = {"noise": recorded.band.to_json()} if recorded.band else {}
    return {**noise, "origin": dict(sorted(origin.items()))}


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
