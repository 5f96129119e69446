"""Recognises a valid document without jsonschema, which is slow to import and slow for each value.

It never rejects one. Where a value does not fit, or a schema has a keyword that is not handled here, the
library decides.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import FALSE_WORDS, INTEGER, NUMBER, TRUE_WORDS, parse_seconds


class Bound(NamedTuple):
    """A schema keyword that limits a number."""

    words: str
    is_met: Callable[[float, float], bool]  # takes the value and the limit


BOUNDS = {
    "minimum": Bound("at least", operator.ge),
    "maximum": Bound("at most", operator.le),
    "exclusiveMinimum": Bound("above", operator.gt),
    "exclusiveMaximum": Bound("below", operator.lt),
}
# Our YAML keeps every scalar as text, so these types go by its spelling in lower case.
TEXT_TYPES = {
    "integer": INTEGER,
    "number": NUMBER,
    "boolean": re.compile("|".join(TRUE_WORDS | FALSE_WORDS)),
}

_PYTHON_TYPES: dict[str, type] = {"string": str, "array": list, "object": dict, "null": type(None)}
_HANDLED_KEYWORDS = frozenset(
    {
        *("title", "description", "examples", "definitions"),  # These check nothing.
        *("type", "enum", "allOf", "if", "then", "else"),
        *("minLength", "pattern", "format", *BOUNDS),
        *("minItems", "maxItems", "items"),
        *("minProperties", "required", "propertyNames"),
        *("properties", "patternProperties", "additionalProperties"),
    }
)


def surely_fits(value: Any, schema: Any) -> bool:
    """Return True only if the value fits the schema. False means that it may or may not fit."""
    if not isinstance(schema, dict):
        return schema is True
    if not _HANDLED_KEYWORDS.issuperset(schema):
        return False
    if "type" in schema and not _has_type(value, schema["type"]):
        return False
    if "enum" in schema and not (isinstance(value, str) and value in schema["enum"]):
        return False
    for part in schema.get("allOf", ()):
        if not surely_fits(value, part):
            return False
    if "if" in schema and not _branches_fit(value, schema):
        return False

    if isinstance(value, str):
        return _text_fits(value, schema)
    if isinstance(value, list):
        return _list_fits(value, schema)
    if isinstance(value, dict):
        return _map_fits(value, schema)
    return value is None


def is_text_of_type(value: Any, type_name: str) -> bool:
    """Return whether the value is text that spells one of the `TEXT_TYPES`."""
    return isinstance(value, str) and bool(TEXT_TYPES[type_name].fullmatch(value.lower()))


def exceeds_bound(value: Any, keyword: str, limit: float) -> bool:
    """Return whether the value is the text of a number that breaks one of the `BOUNDS`."""
    if not isinstance(value, str) or not NUMBER.fullmatch(value):
        return False
    return not BOUNDS[keyword].is_met(float(value), limit)


def _has_type(value: Any, type_names: str | list[str]) -> bool:
    if isinstance(type_names, str):
        type_names = [type_names]
    for name in type_names:
        if name in _PYTHON_TYPES and isinstance(value, _PYTHON_TYPES[name]):
            return True
        if name in TEXT_TYPES and is_text_of_type(value, name):
            return True
    return False


def _branches_fit(value: Any, schema: dict[str, Any]) -> bool:
    """Return whether the value fits each of `then` and `else` that may apply to it."""
    if not surely_fits(value, schema.get("else", True)):
        return False
    return _differs_from_a_constant(value, schema["if"]) or surely_fits(value, schema.get("then", True))


def _differs_from_a_constant(value: Any, condition: Any) -> bool:
    """Return whether a map has other text under a key than the condition demands, as in a cluster's type."""
    if not isinstance(value, dict) or not isinstance(condition, dict):
        return False
    for key, key_schema in condition.get("properties", {}).items():
        has_constant = isinstance(key_schema, dict) and "const" in key_schema
        if has_constant and isinstance(value.get(key), str) and value[key] != key_schema["const"]:
            return True
    return False


def _text_fits(text: str, schema: dict[str, Any]) -> bool:
    if len(text) < schema.get("minLength", 0):
        return False
    if "pattern" in schema and not re.search(schema["pattern"], text):
        return False
    for keyword in BOUNDS:
        if keyword in schema and exceeds_bound(text, keyword, schema[keyword]):
            return False
    if schema.get("format") == "time-span":
        try:
            parse_seconds(text)
        except InputError:
            return False
    return True


def _list_fits(items: list[Any], schema: dict[str, Any]) -> bool:
    if len(items) < schema.get("minItems", 0):
        return False
    if "maxItems" in schema and len(items) > schema["maxItems"]:
        return False
    item_schema = schema.get("items", True)
    return all(surely_fits(item, item_schema) for item in items)


def _map_fits(entries: dict[str, Any], schema: dict[str, Any]) -> bool:
    if len(entries) < schema.get("minProperties", 0):
        return False
    if any(key not in entries for key in schema.get("required", ())):
        return False
    for key, value in entries.items():
        if "propertyNames" in schema and not surely_fits(key, schema["propertyNames"]):
            return False
        for value_schema in _schemas_for_key(key, schema):
            if not surely_fits(value, value_schema):
                return False
    return True


def _schemas_for_key(key: str, schema: dict[str, Any]) -> list[Any]:
    """Return all the schemas that the value under a key of a map must fit."""
    schemas = []
    if key in schema.get("properties", ()):
        schemas.append(schema["properties"][key])
    if "patternProperties" in schema:
        for pattern, value_schema in schema["patternProperties"].items():
            if re.search(pattern, key):
                schemas.append(value_schema)
    if not schemas:
        schemas.append(schema.get("additionalProperties", True))
    return schemas
