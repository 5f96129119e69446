"""Decodes one metric's series from a JSON document. Its functions raise BadValue."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ci_gen.metrics.json_numbers import MAX_STEP, BadValue, describe_json, number, whole_number
from ci_gen.metrics.series import (
    Key,
    Precision,
    Routing,
    Sampling,
    Series,
    Value,
    is_rising,
)

# In Megatron-LM's files this exact string pads a step that was not logged. A real NaN is written "NaN".
NOT_LOGGED = "nan"
MEGATRON_DECIMALS = 5

_DECIMALS_AS_TEXT = frozenset(map(str, range(18)))


def decode_series(name: str, entry: dict[str, Any]) -> Series:
    """Decode a metric's object in the SERIES form."""
    raw_values = entry.get("values")
    if isinstance(raw_values, dict) and entry.get("keyed_by") == "label":
        precision = _decode_precision(entry.get("precision", "full"))
        return _with_details(decode_labelled(name, raw_values, precision), entry)

    sampling = None
    if isinstance(raw_values, list):
        sampling = _decode_sampling(entry, len(raw_values))
        positions = itertools.count(sampling.start + 1, sampling.interval)
        raw_values = dict(zip(positions, raw_values, strict=False))
    elif not isinstance(raw_values, dict):
        raise BadValue("has no map or list of 'values'")

    values, unlogged = decode_step_map(raw_values, NOT_LOGGED)
    precision = _precision_of(entry, values)
    return _with_details(Series(values, precision, unlogged, sampling), entry)


def _precision_of(entry: dict[str, Any], values: dict[Key, float]) -> Precision:
    """Return the precision that an entry states, or else Megatron-LM's if no value has more decimals."""
    if "precision" in entry:
        return _decode_precision(entry["precision"])
    for value in values.values():
        if round(value, MEGATRON_DECIMALS) != value and not math.isnan(value):
            return "full"
    return MEGATRON_DECIMALS


def _with_details(series: Series, entry: dict[str, Any]) -> Series:
    """Return the series with the unit, the number of ranks and the skipped steps of its entry."""
    unit = entry.get("unit")
    if not isinstance(unit, str):
        unit = None

    raw_skipped = entry.get("skipped_steps", [])
    if not isinstance(raw_skipped, list):
        raise BadValue("needs a list as its 'skipped_steps'")

    ranks = entry.get("ranks")
    if ranks is not None:
        ranks = whole_number(ranks, "the number of ranks")

    skipped_steps = tuple(whole_number(step, "the skipped step") for step in raw_skipped)
    return replace(series, unit=unit, ranks=ranks, skipped_steps=skipped_steps)


def decode_step_map(raw: dict[Any, Any], padding: str | None) -> tuple[dict[Key, float], tuple[int, ...]]:
    """Return the values of {step: value} by rising step, and the steps that hold null or the padding."""
    plain_values = _decode_plain_step_map(raw)
    if plain_values is not None:
        return plain_values, ()

    raw_by_step = {whole_number(key, "the step"): value for key, value in raw.items()}
    if len(raw_by_step) < len(raw):
        raise BadValue("lists a step twice")

    values: dict[Key, float] = {}
    unlogged = []
    for step in sorted(raw_by_step):
        value = raw_by_step[step]
        if value is None or value == padding:
            unlogged.append(step)
        else:
            values[step] = number(value, f"step {step}")
    return values, tuple(unlogged)


def _decode_plain_step_map(raw: dict[Any, Any]) -> dict[Key, float] | None:
    """Decode the usual map, of rising integers to floats, without a call for each value. Otherwise None."""
    value_types = set(map(type, raw.values()))
    if value_types != {float}:
        return None
    steps = _decode_rising_steps(tuple(raw))
    if steps is None:
        return None
    return dict(zip(steps, raw.values(), strict=True))


@lru_cache(maxsize=1)
def _decode_rising_steps(keys: tuple[Any, ...]) -> tuple[int, ...] | None:
    """Return the keys as steps, or None unless they are rising integers. There must be at least one.

    Most metrics and runs have the same steps as the one before, so they share the work and the numbers.
    """
    try:
        steps = tuple(map(int, keys))
    except ValueError:
        return None
    if not is_rising(steps) or steps[0] <= -MAX_STEP or steps[-1] >= MAX_STEP:
        return None
    return steps


def decode_labelled(name: str, raw: dict[str, Any], precision: Precision = "full") -> Series:
    """Decode {label: value}. A value is a number, a list of numbers, a generated text or a routing."""
    values: dict[Key, Value] = {}
    for label, value in raw.items():
        where = f"'{label}'"
        if name == "generated_text" and isinstance(value, str):
            values[label] = value
        elif isinstance(value, list):
            values[label] = _decode_numbers(value, where)
        elif isinstance(value, dict):
            values[label] = _decode_routing(value, where)
        else:
            values[label] = number(value, where)
    return Series(values, precision)


def _decode_numbers(values: Any, where: str) -> tuple[float, ...]:
    if not isinstance(values, list):
        raise BadValue(f"has {describe_json(values)} at {where}, where a list belongs")
    return tuple(number(value, where) for value in values)


def _decode_routing(layers_by_token: dict[str, Any], where: str) -> Routing:
    if not all(isinstance(layers, list) for layers in layers_by_token.values()):
        raise BadValue(f"needs a list of layers for each token at {where}")
    routing = {}
    for token, layers in layers_by_token.items():
        token_index = whole_number(token, "the token")
        sorted_layers = []
        for experts in layers:
            sorted_experts = sorted(_decode_numbers(experts, where))
            sorted_layers.append(tuple(sorted_experts))
        routing[token_index] = tuple(sorted_layers)
    return routing


def _decode_sampling(entry: dict[str, Any], value_count: int) -> Sampling:
    start = whole_number(entry.get("start_step", 0), "start_step")
    interval = whole_number(entry.get("step_interval", 1), "step_interval")
    if start < 0 or interval < 1:
        raise BadValue("needs a start_step of at least 0 and a step_interval of at least 1")
    last_position = 0
    if value_count:
        last_position = start + (value_count - 1) * interval + 1
    end = whole_number(entry.get("end_step", 0), "end_step")
    return Sampling(start, interval, logged=max(last_position, end))


def _decode_precision(value: Any) -> Precision:
    if value == "full":
        return "full"
    if value == "float32":
        return "float32"
    if str(value) in _DECIMALS_AS_TEXT:
        return int(value)
    raise BadValue(f"has the precision {describe_json(value)}, not 'full', 'float32' or a number of decimals")
