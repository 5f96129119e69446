"""Frozen dataclasses to JSON values and back, led by their type hints."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# JSON has no such numbers, so they travel as these words.
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def to_json(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def from_json(kind: type[T], data: Any) -> T:
    """Raises ValueError where the data does not fit. Unknown keys are passed over."""
    return typing.cast(T, _convert(kind, data))


def _convert(kind: Any, data: Any) -> Any:
    if type(data) is kind and kind in (int, float, str, bool, type(None)):
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if type(data) in arguments and data not in _NON_FINITE:
            return data
        for option in arguments:
            try:
                return _convert(option, data)
            except ValueError:
                continue
    elif origin is tuple and isinstance(data, list):
        return tuple(_convert(arguments[0], item) for item in data)
    elif origin in (dict, Mapping) and isinstance(data, dict):
        return {key: _convert(arguments[1], item) for key, item in data.items()}
    elif kind is float and (type(data) is int or data in _NON_FINITE):
        return float(data)
    elif origin is None and issubclass(kind, enum.Enum):
        return kind(data)
    elif origin is None and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _record(kind, data)
    raise ValueError(f"unexpected value {str(data)[:60]!r}")


def _record(kind: Any, data: dict[str, Any]) -> Any:
    values = {name: _convert(hint, data[name]) for name, hint in _hints(kind).items() if name in data}
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(str(error)) from None


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
