"""Checks loaded YAML against a JSON Schema, and says where and why it does not fit."""

from __future__ import annotations

import functools
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, Problem, closest, first_problems, suggest
from ci_gen.base.scalars import FALSE_WORDS, INTEGER, NUMBER, TRUE_WORDS, parse_seconds
from ci_gen.base.yamlfile import key_of, position_of

SCHEMAS = Path(__file__).parent.parent / "schemas"


def validate(document: Any, schema: Any) -> None:
    if problems := schema_problems(document, schema):
        raise InputError(*problems)


def schema_problems(document: Any, schema: Any, *, prune: bool = False) -> list[Problem]:
    """Every violation, in line order. `schema` may be a file's name, with a `#/...` pointer if need be.

    With `prune`, the settings at fault are taken out, so that the caller can go on to find further problems.
    """
    validator = _validator_class()(load_schema(schema) if isinstance(schema, str) else schema)
    errors = list(itertools.islice(validator.iter_errors(document), limits.PROBLEMS))
    problems = first_problems(problem for error in errors for problem in _explain(error, document))
    for error in errors if prune else ():
        _prune(document, error)
    return problems


@functools.cache
def load_schema(reference: str) -> Any:
    """A schema with each `$ref` replaced by its target, which validates several times faster."""
    file, _, pointer = reference.partition("#")
    node = _read(file)
    for part in filter(None, pointer.split("/")):
        node = node[part]
    return _inline(node, file)


@functools.cache
def _read(file: str) -> Any:
    return json.loads((SCHEMAS / file).read_text(encoding="utf-8"))


def _inline(node: Any, file: str) -> Any:
    if isinstance(node, list):
        return [_inline(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {key: _inline(value, file) for key, value in node.items() if not key.startswith("$")}
    if reference := node.get("$ref"):
        return load_schema(file + reference if reference.startswith("#") else reference) | inlined
    return inlined


_TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "nothing",
    "number": "a number",
    "object": "a map",
    "string": "text",
}
_BOUNDS = {
    "minimum": ("at least", operator.ge),
    "maximum": ("at most", operator.le),
    "exclusiveMinimum": ("above", operator.gt),
    "exclusiveMaximum": ("below", operator.lt),
}


@functools.cache
def _validator_class() -> Any:
    """One that reads numbers, switches and durations from their text."""
    import jsonschema

    def reads_as(pattern: re.Pattern[str]) -> Callable[[Any, Any], bool]:
        return lambda _, value: isinstance(value, str) and bool(pattern.fullmatch(value.lower()))

    def bound(
        holds: Callable[[float, float], bool], _: Any, limit: float, value: Any, __: Any
    ) -> Iterator[Any]:
        if isinstance(value, str) and NUMBER.fullmatch(value) and not holds(float(value), limit):
            yield jsonschema.ValidationError("")

    def duration(_: Any, name: str, value: Any, __: Any) -> Iterator[Any]:
        try:
            if name == "time-span" and isinstance(value, str):
                parse_seconds(value)
        except InputError as refusal:
            yield jsonschema.ValidationError("", cause=refusal)

    patterns = {
        "integer": INTEGER,
        "number": NUMBER,
        "boolean": re.compile("|".join(TRUE_WORDS | FALSE_WORDS)),
    }
    draft = jsonschema.Draft7Validator
    types = draft.TYPE_CHECKER.redefine_many({name: reads_as(pattern) for name, pattern in patterns.items()})
    keywords = {name: functools.partial(bound, holds) for name, (_, holds) in _BOUNDS.items()}
    extend: Any = jsonschema.validators.extend
    return extend(draft, {**keywords, "format": duration}, type_checker=types)


def _explain(error: Any, document: Any) -> Iterator[Problem]:
    value, keyword, wanted = error.instance, error.validator, error.validator_value
    name = next((f"'{part}'" for part in reversed(error.absolute_path) if isinstance(part, str)), "the file")
    position = _position(document, error)
    description = error.schema.get("description", "") if isinstance(error.schema, dict) else ""
    if keyword == "additionalProperties":
        for key in _unknown_keys(error):
            known = error.schema.get("properties", ())
            is_value = "string" in error.schema.get("type", ()) and not closest(key, known)
            hint = description if is_value else suggest(key, known)
            yield Problem(f"unknown key '{key}' in {name}", hint, position_of(key))
    elif keyword == "required":
        for key in wanted:
            if key not in value:
                about = error.schema.get("properties", {}).get(key, {}).get("description", "")
                yield Problem(f"{name} lacks '{key}'", f"Add it. {about}".strip(), position)
    elif keyword == "format":
        yield from error.cause.problems
    elif keyword == "enum":
        known = [choice for choice in wanted if isinstance(choice, str)]
        yield Problem(
            f"{name} cannot be {_describe(value)}",
            suggest(str(value), known) if known else description,
            position,
        )
    elif keyword == "type":
        kinds = [wanted] if isinstance(wanted, str) else wanted
        words = " or ".join(_TYPE_WORDS[kind] for kind in kinds if kind != "null")
        yield Problem(f"{name} must be {words}, not {_describe(value)}", description, position)
    elif keyword in _BOUNDS:
        yield Problem(f"{name} must be {_BOUNDS[keyword][0]} {wanted}, not {value}", description, position)
    elif keyword in ("minItems", "minProperties", "minLength") and not value:
        yield Problem(f"{name} is empty", description or "Give it a value, or remove it.", position)
    else:
        yield Problem(f"{_describe(value)} is not allowed in {name}", description, position)


def _unknown_keys(error: Any) -> list[str]:
    known, patterns = error.schema.get("properties", ()), error.schema.get("patternProperties", ())
    return [
        key for key in error.instance if key not in known and not any(re.search(p, key) for p in patterns)
    ]


def _position(document: Any, error: Any) -> Position | None:
    """Where the value stands; for a map, a list or an empty value, where its key does."""
    if isinstance(error.instance, str) and (own := position_of(error.instance)):
        return own
    position, node = position_of(document), document
    for part in error.absolute_path:
        position = position_of(key_of(node, part) if isinstance(part, str) else node[part]) or position
        node = node[part]
    return position


def _prune(document: Any, error: Any) -> None:
    if error.validator == "additionalProperties":
        for key in _unknown_keys(error):
            del error.instance[key]
        return
    if error.validator == "required":
        return
    owner, name, node = None, None, document
    for part in error.absolute_path:
        if isinstance(part, str):
            if part not in node:
                return
            owner, name = node, part
        node = node[part]
    if owner is not None:
        del owner[name]


def _describe(value: Any) -> str:
    if value is None:
        return "empty"
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    return "a list" if isinstance(value, list) else "a map"
