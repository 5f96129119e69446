"""Tells whether a document fits a schema, without saying why not.

Nearly every file fits, and importing and running jsonschema would take longer than reading the recipes. So
jsonschema is asked only to explain a file that fails here.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import FALSE_WORDS, INTEGER, NUMBER, TRUE_WORDS, parse_seconds

TYPES: dict[str, Callable[[Any], object]] = {
    "array": lambda value: isinstance(value, list),
    "boolean": lambda value: isinstance(value, str) and value.lower() in TRUE_WORDS | FALSE_WORDS,
    "integer": lambda value: isinstance(value, str) and INTEGER.fullmatch(value),
    "null": lambda value: value is None,
    "number": lambda value: isinstance(value, str) and NUMBER.fullmatch(value),
    "object": lambda value: isinstance(value, dict),
    "string": lambda value: isinstance(value, str),
}


def conforms(value: Any, schema: Any) -> bool:
    """`schema` has its references inlined. A keyword that is not in the table is a KeyError, not a pass."""
    if isinstance(schema, bool):
        return schema
    for keyword, wanted in schema.items():
        kind, holds = _KEYWORDS[keyword]
        if isinstance(value, kind) and not holds(value, wanted, schema):
            return False
    return True


def _has_type(value: Any, wanted: Any, _: Any) -> bool:
    return any(TYPES[name](value) for name in ([wanted] if isinstance(wanted, str) else wanted))


def _is_time_span(value: str, name: str, _: Any) -> bool:
    try:
        return name != "time-span" or parse_seconds(value) > 0
    except InputError:
        return False


def _further_keys(value: dict[str, Any], wanted: Any, schema: Any) -> bool:
    known, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    further = (key for key in value if key not in known and not any(re.search(p, key) for p in patterns))
    return all(conforms(value[key], wanted) for key in further)


def _pattern_keys(value: dict[str, Any], wanted: Any, _: Any) -> bool:
    return all(conforms(value[key], wanted[p]) for p in wanted for key in value if re.search(p, key))


def _condition(value: Any, condition: Any, schema: Any) -> bool:
    return conforms(value, schema.get("then" if conforms(value, condition) else "else", True))


def _bound(holds: Callable[[float, float], bool]) -> Callable[[Any, Any, Any], bool]:
    return lambda value, limit, _: not NUMBER.fullmatch(value) or holds(float(value), limit)


# For each keyword, the kind of value that it applies to, and its test of (value, keyword's value, schema).
_KEYWORDS: dict[str, tuple[Any, Callable[[Any, Any, Any], object]]] = {
    **dict.fromkeys(
        ("title", "description", "definitions", "default", "then", "else"), ((), lambda *_: True)
    ),
    "type": (object, _has_type),
    "enum": (object, lambda value, choices, _: value in choices),
    "const": (object, lambda value, wanted, _: value == wanted),
    "if": (object, _condition),
    "not": (object, lambda value, wanted, _: not conforms(value, wanted)),
    "allOf": (object, lambda value, wanted, _: all(conforms(value, one) for one in wanted)),
    "format": (str, _is_time_span),
    "pattern": (str, lambda value, pattern, _: re.search(pattern, value)),
    "minLength": (str, lambda value, least, _: len(value) >= least),
    "minimum": (str, _bound(lambda number, limit: number >= limit)),
    "maximum": (str, _bound(lambda number, limit: number <= limit)),
    "exclusiveMinimum": (str, _bound(lambda number, limit: number > limit)),
    "exclusiveMaximum": (str, _bound(lambda number, limit: number < limit)),
    "items": (list, lambda value, wanted, _: all(conforms(item, wanted) for item in value)),
    "minItems": (list, lambda value, least, _: len(value) >= least),
    "maxItems": (list, lambda value, most, _: len(value) <= most),
    "properties": (
        dict,
        lambda value, known, _: all(conforms(value[k], known[k]) for k in value if k in known),
    ),
    "patternProperties": (dict, _pattern_keys),
    "additionalProperties": (dict, _further_keys),
    "propertyNames": (dict, lambda value, wanted, _: all(conforms(key, wanted) for key in value)),
    "required": (dict, lambda value, keys, _: all(key in value for key in keys)),
    "minProperties": (dict, lambda value, least, _: len(value) >= least),
    "maxProperties": (dict, lambda value, most, _: len(value) <= most),
}
