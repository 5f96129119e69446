"""Checks loaded YAML against a JSON Schema, and says where and why it does not fit.

A parameter named `error` is a jsonschema.ValidationError. That library is slow to import, so it is
imported only when something is checked.
"""

from __future__ import annotations

import functools
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, Problem, closest, first_problems, suggest
from ci_gen.base.scalars import FALSE_WORDS, INTEGER, NUMBER, TRUE_WORDS, parse_seconds
from ci_gen.base.yamlfile import key_of, position_of

SCHEMAS = Path(__file__).parent.parent / "schemas"


class _Bound(NamedTuple):
    """A schema keyword that limits a number."""

    words: str
    is_met: Callable[[float, float], bool]  # takes the value and the limit


_BOUNDS = {
    "minimum": _Bound("at least", operator.ge),
    "maximum": _Bound("at most", operator.le),
    "exclusiveMinimum": _Bound("above", operator.gt),
    "exclusiveMaximum": _Bound("below", operator.lt),
}
_TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "nothing",
    "number": "a number",
    "object": "a map",
    "string": "text",
}


def validate(document: Any, schema: Any) -> None:
    """Raise InputError with every place where the document does not fit the schema."""
    problems = schema_problems(document, schema)
    if problems:
        raise InputError(*problems)


def schema_problems(document: Any, schema: Any, *, prune: bool = False) -> list[Problem]:
    """Return every violation of the schema, in line order.

    `schema` is a loaded schema, or a reference as for `load_schema`. With `prune`, the settings at fault
    are removed from the document, so that the caller can go on to find further problems.
    """
    if isinstance(schema, str):
        schema = load_schema(schema)
    validator = _validator_class()(schema)
    errors = list(itertools.islice(validator.iter_errors(document), limits.PROBLEMS))
    explanations = (_explain(error, document) for error in errors)
    problems = first_problems(itertools.chain.from_iterable(explanations))
    if prune:
        for error in errors:
            _remove_invalid_setting(document, error)
    return problems


@functools.cache
def load_schema(reference: str) -> Any:
    """Return a shipped schema by its file's name, which a `#/...` pointer may follow.

    Each `$ref` is replaced by its target, which makes validation several times faster.
    """
    file, _, pointer = reference.partition("#")
    node = _read_schema_file(file)
    for key in pointer.split("/"):
        if key:
            node = node[key]
    return _inline_references(node, file)


@functools.cache
def _read_schema_file(file: str) -> Any:
    return json.loads((SCHEMAS / file).read_text(encoding="utf-8"))


def _inline_references(node: Any, file: str) -> Any:
    """Return a part of a schema file with each `$ref` replaced by its target, and no other `$` keys."""
    if isinstance(node, list):
        return [_inline_references(item, file) for item in node]
    if not isinstance(node, dict):
        return node

    inlined = {}
    for key, value in node.items():
        if not key.startswith("$"):
            inlined[key] = _inline_references(value, file)

    reference = node.get("$ref")
    if not reference:
        return inlined
    if reference.startswith("#"):
        reference = file + reference
    return load_schema(reference) | inlined


@functools.cache
def _validator_class() -> Any:
    """Return a validator class that reads numbers, switches and durations from text, as our YAML has them."""
    import jsonschema

    def type_check(pattern: re.Pattern[str]) -> Callable[[Any, Any], bool]:
        def is_of_type(_checker: Any, value: Any) -> bool:
            return isinstance(value, str) and bool(pattern.fullmatch(value.lower()))

        return is_of_type

    # These errors need no message, since `_explain` writes one.
    def check_bound(bound: _Bound, _validator: Any, limit: float, value: Any, _schema: Any) -> Iterator[Any]:
        is_number = isinstance(value, str) and NUMBER.fullmatch(value)
        if is_number and not bound.is_met(float(value), limit):
            yield jsonschema.ValidationError("")

    def check_format(_validator: Any, name: str, value: Any, _schema: Any) -> Iterator[Any]:
        if name != "time-span" or not isinstance(value, str):
            return
        try:
            parse_seconds(value)
        except InputError as cause:
            yield jsonschema.ValidationError("", cause=cause)

    type_checks = {
        "integer": type_check(INTEGER),
        "number": type_check(NUMBER),
        "boolean": type_check(re.compile("|".join(TRUE_WORDS | FALSE_WORDS))),
    }
    keywords: dict[str, Any] = {"format": check_format}
    for keyword, bound in _BOUNDS.items():
        keywords[keyword] = functools.partial(check_bound, bound)

    draft = jsonschema.Draft7Validator
    extend: Any = jsonschema.validators.extend
    return extend(draft, keywords, type_checker=draft.TYPE_CHECKER.redefine_many(type_checks))


def _explain(error: Any, document: Any) -> Iterator[Problem]:
    """Yield the problems that one validation error stands for, in the user's terms."""
    if error.validator == "additionalProperties":
        for key in _unknown_keys(error):
            yield _unknown_key_problem(error, key)
    elif error.validator == "required":
        for key in error.validator_value:
            if key not in error.instance:
                yield _missing_key_problem(error, key, document)
    elif error.validator == "format":
        yield from error.cause.problems
    else:
        yield _wrong_value_problem(error, document)


def _unknown_key_problem(error: Any, key: str) -> Problem:
    known = error.schema.get("properties", ())
    hint = suggest(key, known)
    # Where text is allowed too, a key that resembles no known one was probably meant as such text.
    if "string" in error.schema.get("type", ()) and not closest(key, known):
        hint = _description(error.schema)
    return Problem(f"unknown key '{key}' in {_setting_name(error)}", hint, position_of(key))


def _missing_key_problem(error: Any, key: str, document: Any) -> Problem:
    key_schema = error.schema.get("properties", {}).get(key, {})
    hint = f"Add it. {_description(key_schema)}".strip()
    return Problem(f"{_setting_name(error)} lacks '{key}'", hint, _error_position(document, error))


def _wrong_value_problem(error: Any, document: Any) -> Problem:
    """Return the problem of a value that is not one of the choices, or has the wrong type or size."""
    value = error.instance
    keyword = error.validator
    expected = error.validator_value
    name = _setting_name(error)
    hint = _description(error.schema)

    if keyword == "enum":
        message = f"{name} cannot be {_describe_value(value)}"
        choices = [choice for choice in expected if isinstance(choice, str)]
        if choices:
            hint = suggest(str(value), choices)
    elif keyword == "type":
        message = f"{name} must be {_describe_types(expected)}, not {_describe_value(value)}"
    elif keyword in _BOUNDS:
        message = f"{name} must be {_BOUNDS[keyword].words} {expected}, not {value}"
    elif keyword in ("minItems", "minProperties", "minLength") and not value:
        message = f"{name} is empty"
        hint = hint or "Give it a value, or remove it."
    else:
        message = f"{_describe_value(value)} is not allowed in {name}"
    return Problem(message, hint, _error_position(document, error))


def _setting_name(error: Any) -> str:
    """Return the innermost key that leads to the error, in quotes, or "the file" if there is none."""
    for part in reversed(error.absolute_path):
        if isinstance(part, str):
            return f"'{part}'"
    return "the file"


def _description(schema: Any) -> str:
    if not isinstance(schema, dict):  # a schema may be just true or false
        return ""
    return str(schema.get("description", ""))


def _unknown_keys(error: Any) -> list[str]:
    """Return the keys of the map at fault that its schema neither names nor matches by a pattern."""
    known = error.schema.get("properties", ())
    patterns = error.schema.get("patternProperties", ())
    unknown = []
    for key in error.instance:
        if key not in known and not any(re.search(pattern, key) for pattern in patterns):
            unknown.append(key)
    return unknown


def _error_position(document: Any, error: Any) -> Position | None:
    """Return the position of the value at fault. For a map, a list or an empty value, it is its key's."""
    if isinstance(error.instance, str):
        own_position = position_of(error.instance)
        if own_position:
            return own_position

    position = position_of(document)
    node = document
    for part in error.absolute_path:
        if isinstance(part, str):
            position = position_of(key_of(node, part)) or position
        else:
            position = position_of(node[part]) or position
        node = node[part]
    return position


def _remove_invalid_setting(document: Any, error: Any) -> None:
    """Delete the unknown keys that the error is about, or else the innermost key above the wrong value."""
    if error.validator == "additionalProperties":
        for key in _unknown_keys(error):
            del error.instance[key]
        return
    if error.validator == "required":
        return

    innermost_map = None
    innermost_key = None
    node = document
    for part in error.absolute_path:
        if isinstance(part, str):
            if part not in node:
                return  # it was removed for an earlier error
            innermost_map = node
            innermost_key = part
        node = node[part]
    if innermost_map is not None:
        del innermost_map[innermost_key]


def _describe_types(types: str | list[str]) -> str:
    """Return a schema's `type` in words, such as "a list or text"."""
    if isinstance(types, str):
        types = [types]
    return " or ".join(_TYPE_WORDS[name] for name in types if name != "null")


def _describe_value(value: Any) -> str:
    """Return a value as a message names it: text in quotes and shortened, anything else by its type."""
    if value is None:
        return "empty"
    if isinstance(value, list):
        return "a list"
    if not isinstance(value, str):
        return "a map"
    if len(value) > 60:
        value = value[:57] + "..."
    return repr(value)
