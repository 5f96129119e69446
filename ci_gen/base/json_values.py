"""One series from its JSON values."""

from __future__ import annotations

import math
from typing import Any

from ci_gen.base.series import Key, Precision, Routing, Sampling, Series, Value

# In Megatron-LM's files this exact string pads a step that was not logged. A real NaN is written "NaN".
NOT_LOGGED = "nan"
MEGATRON_DECIMALS = 5
_MAX_STEP = 2**63


class BadValue(Exception):
    """The message reads on from the metric's name."""


def decode_series(name: str, entry: dict[str, Any]) -> Series:
    raw, sampling = entry.get("values"), None
    if isinstance(raw, dict) and entry.get("keyed_by") == "label":
        return decode_labelled(name, raw, _precision(entry.get("precision", "full")))
    if isinstance(raw, list):
        sampling = _sampling(entry, len(raw))
        by_step = {sampling.start + index * sampling.interval + 1: value for index, value in enumerate(raw)}
    elif isinstance(raw, dict):
        by_step = {whole_number(key, "the step"): value for key, value in raw.items()}
        if len(by_step) < len(raw):
            raise BadValue("lists a step twice")
    else:
        raise BadValue("has no map or list of 'values'")
    numbers: dict[Key, float] = {
        step: number(by_step[step], f"step {step}") for step in sorted(by_step) if _is_logged(by_step[step])
    }
    if "precision" in entry:
        precision = _precision(entry["precision"])
    else:
        rounded = all(
            round(value, MEGATRON_DECIMALS) == value for value in numbers.values() if value == value
        )
        precision = MEGATRON_DECIMALS if rounded else "full"
    return Series(numbers, precision, tuple(sorted(by_step.keys() - numbers.keys())), sampling)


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


def _is_logged(value: Any) -> bool:
    return value is not None and value != NOT_LOGGED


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
