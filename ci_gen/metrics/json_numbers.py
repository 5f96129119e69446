"""Decodes single numbers in JSON, which files give as numbers or as text."""

from __future__ import annotations

import math
from typing import Any

MAX_STEP = 2**63


class BadValue(Exception):
    """A value cannot be decoded. The message continues a sentence that starts with the metric's name."""


def is_number(value: Any) -> bool:
    """Return whether a JSON value is a number, or the text of one. A boolean is not."""
    if isinstance(value, str):
        try:
            float(value)
        except ValueError:
            return False
        return True
    return type(value) in (int, float)


def number(value: Any, where: str) -> float:
    """Return a JSON number, or the text of one, as a float. Raises BadValue, which mentions `where`."""
    if type(value) is float:
        return value
    try:
        if type(value) in (int, str):
            return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        pass
    raise BadValue(f"has {describe_json(value)} at {where}, which is not a number")


def whole_number(value: Any, what: str) -> int:
    """Return a JSON value such as `3`, `3.0` or `"3"` as an int. Raises BadValue, which calls it `what`."""
    if type(value) in (int, float, str):
        try:
            as_float = float(value)
        except (ValueError, OverflowError):
            as_float = math.nan
        if as_float.is_integer() and abs(as_float) < MAX_STEP:
            if isinstance(value, int):
                return value  # The float may have lost digits.
            return int(as_float)
    raise BadValue(f"has {what} {describe_json(value)}, which is not a whole number")


def describe_json(value: Any) -> str:
    """Return what a message calls a JSON value: its kind, or the start of its text."""
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a map"
    if value is None:
        return "null"
    return repr(value)[:40]
