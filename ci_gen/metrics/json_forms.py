"""The JSON forms that hold measured values. A golden and a run's output are read alike."""

from __future__ import annotations

import contextlib
import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.jsonfile import parse_json
from ci_gen.metrics.series import (
    WHOLE_RUN,
    Key,
    Precision,
    Routing,
    Sampling,
    Series,
    Value,
    is_rising,
    is_step,
)

# In Megatron-LM's files this exact string pads a step that was not logged. A real NaN is written "NaN".
NOT_LOGGED = "nan"
MEGATRON_DECIMALS = 5
_MAX_STEP = 2**63


class BadValue(Exception):
    """The message reads on from the metric's name."""


def decode_series(name: str, entry: dict[str, Any]) -> Series:
    raw, sampling = entry.get("values"), None
    if isinstance(raw, dict) and entry.get("keyed_by") == "label":
        return _with_details(decode_labelled(name, raw, _precision(entry.get("precision", "full"))), entry)
    if isinstance(raw, list):
        sampling = _sampling(entry, len(raw))
        raw = {sampling.start + index * sampling.interval + 1: value for index, value in enumerate(raw)}
    elif not isinstance(raw, dict):
        raise BadValue("has no map or list of 'values'")
    numbers, unlogged = step_map(raw, NOT_LOGGED)
    if "precision" in entry:
        precision = _precision(entry["precision"])
    else:
        rounded = all(
            round(value, MEGATRON_DECIMALS) == value for value in numbers.values() if value == value
        )
        precision = MEGATRON_DECIMALS if rounded else "full"
    return _with_details(Series(numbers, precision, unlogged, sampling), entry)


def _with_details(series: Series, entry: dict[str, Any]) -> Series:
    unit, ranks, skipped = entry.get("unit"), entry.get("ranks"), entry.get("skipped_steps", [])
    if not isinstance(skipped, list):
        raise BadValue("needs a list as its 'skipped_steps'")
    return replace(
        series,
        unit=unit if isinstance(unit, str) else None,
        ranks=None if ranks is None else whole_number(ranks, "the number of ranks"),
        skipped_steps=tuple(whole_number(step, "the skipped step") for step in skipped),
    )


def step_map(raw: dict[Any, Any], blank: str | None) -> tuple[dict[Key, float], tuple[int, ...]]:
    """The values by rising step, and the steps that hold null or the blank."""
    with contextlib.suppress(ValueError):  # the usual file needs no call for each value
        steps = list(map(int, raw))
        is_plain = set(map(type, raw.values())) == {float} and is_rising(steps)
        if is_plain and max(-steps[0], steps[-1]) < _MAX_STEP:
            return dict(zip(steps, raw.values(), strict=True)), ()
    by_step = {whole_number(key, "the step"): value for key, value in raw.items()}
    if len(by_step) < len(raw):
        raise BadValue("lists a step twice")
    numbers: dict[Key, float] = {
        step: number(value, f"step {step}")
        for step in sorted(by_step)
        if (value := by_step[step]) is not None and value != blank
    }
    return numbers, tuple(sorted(by_step.keys() - numbers.keys()))


def decode_labelled(name: str, raw: dict[str, Any], precision: Precision = "full") -> Series:
    values: dict[Key, Value] = {}
    for label, value in raw.items():
        if name == "generated_text" and isinstance(value, str):
            values[label] = value
        elif isinstance(value, list):
            values[label] = _numbers(value, f"'{label}'")
        elif isinstance(value, dict):
            values[label] = _routing(value, f"'{label}'")
        else:
            values[label] = number(value, f"'{label}'")
    return Series(values, precision)


def number(value: Any, where: str) -> float:
    if type(value) is float:
        return value
    try:
        if type(value) in (int, str):
            return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        pass
    raise BadValue(f"has {_shown(value)} at {where}, which is not a number")


def whole_number(value: Any, what: str) -> int:
    """Also from `3.0` and `"3"`."""
    try:
        if type(value) in (int, float, str) and float(value).is_integer() and abs(float(value)) < _MAX_STEP:
            return value if isinstance(value, int) else int(float(value))
    except (ValueError, OverflowError):
        pass
    raise BadValue(f"has {what} {_shown(value)}, which is not a whole number")


def _numbers(values: Any, where: str) -> tuple[float, ...]:
    if not isinstance(values, list):
        raise BadValue(f"has {_shown(values)} at {where}, where a list belongs")
    return tuple(number(value, where) for value in values)


def _routing(by_token: dict[str, Any], where: str) -> Routing:
    if not all(isinstance(layers, list) for layers in by_token.values()):
        raise BadValue(f"needs a list of layers for each token at {where}")
    return {
        whole_number(token, "the token"): tuple(tuple(sorted(_numbers(experts, where))) for experts in layers)
        for token, layers in by_token.items()
    }


def _sampling(entry: dict[str, Any], count: int) -> Sampling:
    start = whole_number(entry.get("start_step", 0), "start_step")
    interval = whole_number(entry.get("step_interval", 1), "step_interval")
    if start < 0 or interval < 1:
        raise BadValue("needs a start_step of at least 0 and a step_interval of at least 1")
    sampled = start + (count - 1) * interval + 1 if count else 0
    return Sampling(start, interval, max(sampled, whole_number(entry.get("end_step", 0), "end_step")))


def _precision(value: Any) -> Precision:
    if value == "full":
        return "full"
    if value == "float32":
        return "float32"
    if str(value) in map(str, range(18)):
        return int(value)
    raise BadValue(f"has the precision {_shown(value)}, not 'full', 'float32' or a number of decimals")


def _shown(value: Any) -> str:
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "a map"
    return "null" if value is None else repr(value)[:40]


# In the forms that have no object for a metric, what ci-gen adds goes under this key of the first record.
EXTRAS = "ci_gen"
ROUTING = "routing_indices"
ROUTING_TOKENS = "routing_indices_token_indices"

OUTPUTS = ("generated_tokens", "generated_text", "logprobs")
_LISTS = (*OUTPUTS, "prompt_logprobs", "generated_logprobs", ROUTING)

BASELINES_FILE = "baseline_values.json"


class Form(enum.Enum):
    SERIES = "series"  # {metric: {"values": by step, by label or as a list}}
    REQUESTS = "requests"  # {request id: {field: value}}, beside values of the whole run
    RECORDS = "records"  # {label: {metric: number}}
    BASELINES = "baselines"  # {platform: {label: {metric: number}}}


@dataclass(frozen=True)
class Document:
    """Decodes a series only when it is asked for."""

    form: Form
    data: dict[str, Any]  # of baselines, one platform's part
    position: Position

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.form is Form.SERIES:
            return tuple(name for name, entry in self.data.items() if isinstance(entry, dict))
        return tuple(dict.fromkeys(name for name, _, _ in self._cells()))

    def series(self, name: str) -> Series:
        try:
            if self.form is Form.SERIES:
                return decode_series(name, self.data[name])
            return decode_labelled(name, {label: value for own, label, value in self._cells() if own == name})
        except BadValue as error:
            raise bad_input(
                f"'{name}' {error}", "Correct it, or record the file again.", self.position
            ) from None

    def extras(self, name: str) -> dict[str, Any]:
        """The object that holds a metric's noise band and origin."""
        found: Any = self.data
        for key in (name,) if self.form is Form.SERIES else (next(iter(self.records), ""), EXTRAS, name):
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def records(self) -> dict[str, dict[str, Any]]:
        return {label: record for label, record in self.data.items() if isinstance(record, dict)}

    def _cells(self) -> Iterator[tuple[str, str, Any]]:
        for label, record in self.data.items():
            if not isinstance(record, dict):
                if is_number(record) or (isinstance(record, list) and record):
                    yield label, WHOLE_RUN, record
                continue
            for name, value in record.items():
                if name == ROUTING and isinstance(value, list):
                    yield name, label, _by_token(value, record.get(ROUTING_TOKENS))
                elif value is not None and name != "id" and (name in _LISTS or is_number(value)):
                    yield name, label, value


def parse_object(text: str, position: Position, *, unique_keys: bool = True) -> dict[str, Any]:
    data = parse_json(text, position, unique_keys=unique_keys) if text and not text.isspace() else {}
    if isinstance(data, str) and data.lstrip().startswith("{"):  # encoded twice
        data = parse_json(data, position)
    if not isinstance(data, dict):
        raise bad_input("expected a JSON object", _SHAPE, position)
    return data


def document_of(data: dict[str, Any], position: Position, platform: str | None = None) -> Document:
    form = form_of(data)
    if form is None:
        raise bad_input("the file holds no values in a known form", _SHAPE, position)
    if form is Form.REQUESTS and any(name in data for name in OUTPUTS):
        data = {str(data.get("id", 0)): data}
    if form is Form.BASELINES:
        key = platform_key(data, platform)
        if key is None:
            cause = f"it has no baseline for '{platform}'" if platform else "it holds several platforms"
            hint = suggest(platform, data) if platform else f"Choose with --platform: {', '.join(data)}."
            raise bad_input(cause, hint, position)
        data = data[key]
    return Document(form, data, position)


def form_of(data: dict[str, Any]) -> Form | None:
    records = [record for record in data.values() if isinstance(record, dict)]
    if any("values" in record for record in records):
        return Form.SERIES
    if any(name in record for record in (data, *records) for name in OUTPUTS):
        return Form.REQUESTS
    if not records or len(records) < len(data) or is_by_step(data):
        return None
    if all(isinstance(inner, dict) for record in records for inner in record.values()):
        return Form.BASELINES
    # {metric: {step: value}} would read as records with numbers for names.
    has_steps = any(record and all(map(is_step, record)) for record in records)
    cells = [cell for record in records for cell in record.values()]
    is_only_nested = any(isinstance(cell, (dict, list)) for cell in cells) and not any(map(is_number, cells))
    return None if has_steps or is_only_nested else Form.RECORDS


def is_by_step(data: dict[str, Any]) -> bool:
    """{step: {metric: value}}. Perf results by batch size look alike, but their keys tend to double."""
    records = [data[key] for key in data if is_step(key)]
    if not records or not all(isinstance(record, dict) and EXTRAS not in record for record in records):
        return False
    if any(not isinstance(entry, dict) for entry in data.values()):
        return True
    if len(records) < len(data):
        return False
    gaps = [b - a for a, b in itertools.pairwise(sorted(map(float, data)))]
    is_even = len(gaps) > 1 and len(set(gaps[-2:])) == 1  # step 1 is often logged out of turn
    are_losses = {"loss" in name.lower() for record in records for name in record}
    return True in are_losses and (is_even or False not in are_losses)


def platform_key(baselines: dict[str, Any], platform: str | None) -> str | None:
    """The key of a platform's part: `dgx_h100` also finds `h100`. With no platform, the only key."""
    if platform is None:
        return next(iter(baselines)) if len(baselines) == 1 else None
    matching = [key for key in baselines if platform == key or platform.endswith(f"_{key}")]
    return max(matching, key=len, default=None)


_SHAPE = 'The simplest form is {"lm loss": {"values": {"1": 10.8, "2": 10.7}}}.'


def is_number(value: Any) -> bool:
    if isinstance(value, str):
        try:
            float(value)
        except ValueError:
            return False
        return True
    return type(value) in (int, float)


def _by_token(routing: list[Any], tokens: Any) -> dict[str, Any] | None:
    """A run has every token's routing; a golden may keep a sample, and then says of which tokens."""
    if tokens is None:
        tokens = list(range(len(routing)))
    if not isinstance(tokens, list) or len(tokens) != len(routing):
        return None
    return {str(token): layers for token, layers in zip(tokens, routing, strict=True)}
