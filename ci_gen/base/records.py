"""Converts frozen dataclasses to JSON values and back, following their type hints.

A field's name is its JSON key, so renaming a field changes the stored format.
"""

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

# JSON has no such numbers, so they are stored as these words.
_NON_FINITE_WORDS = ("NaN", "Infinity", "-Infinity")
_SCALAR_TYPES = (int, float, str, bool, type(None))


def to_json(value: Any) -> Any:
    """Return the value as the lists, dicts and scalars that `json.dumps` can write."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float) and not math.isfinite(value):
        return _non_finite_word(value)
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def _non_finite_word(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    if number > 0:
        return "Infinity"
    return "-Infinity"


def from_json(kind: type[T], data: Any) -> T:
    """Build a value of type `kind` from parsed JSON, ignoring unknown keys.

    Raises ValueError if the data does not fit the type.
    """
    return typing.cast(T, _convert(kind, data))


def _convert(hint: Any, data: Any) -> Any:
    """Return the JSON value as the type that the hint names, or raise ValueError."""
    if type(data) is hint and hint in _SCALAR_TYPES:
        return data
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _convert_union(arguments, data)
    if origin is tuple and isinstance(data, list):
        return tuple(_convert(arguments[0], item) for item in data)
    if origin in (dict, Mapping) and isinstance(data, dict):
        return {key: _convert(arguments[1], item) for key, item in data.items()}
    if hint is float and (type(data) is int or data in _NON_FINITE_WORDS):
        return float(data)
    if origin is None and issubclass(hint, enum.Enum):
        return hint(data)
    if origin is None and dataclasses.is_dataclass(hint) and isinstance(data, dict):
        return _convert_dataclass(hint, data)
    raise _unexpected(data)


def _convert_union(options: tuple[Any, ...], data: Any) -> Any:
    """Return the JSON value as it is if its type is an option, or else as the first option that it fits."""
    # A word such as "NaN" may stand for a float, even where text is allowed too.
    if type(data) in options and data not in _NON_FINITE_WORDS:
        return data
    for option in options:
        try:
            return _convert(option, data)
        except ValueError:
            continue
    raise _unexpected(data)


def _convert_dataclass(record_class: Any, data: dict[str, Any]) -> Any:
    values = {}
    for name, hint in _type_hints(record_class).items():
        if name in data:
            values[name] = _convert(hint, data[name])
    try:
        return record_class(**values)
    except TypeError as error:  # a field without a default is missing
        raise ValueError(str(error)) from None


@functools.cache
def _type_hints(record_class: type) -> dict[str, Any]:
    return typing.get_type_hints(record_class)


def _unexpected(data: Any) -> ValueError:
    return ValueError(f"unexpected value {str(data)[:60]!r}")
