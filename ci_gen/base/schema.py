"""Checks loaded YAML against the shipped JSON Schemas.

Scalars are still text at this point, so `integer`, `number` and `boolean` here mean text that reads as one.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from ci_gen.base.conforms import conforms
from ci_gen.base.errors import InputError, Problem

SCHEMAS = Path(__file__).parent.parent / "schemas"


def validate(document: Any, schema: str) -> None:
    if problems := schema_problems(document, schema):
        raise InputError(*problems)


def schema_problems(document: Any, schema: str, *, prune: bool = False) -> list[Problem]:
    """Every violation, in line order. `schema` is a file name, with a `#/...` pointer if need be.

    With `prune`, the settings at fault are taken out, so that the caller can go on to find further problems.
    """
    if conforms(document, load_schema(schema)):
        return []
    from ci_gen.base.violations import violations

    return violations(document, load_schema(schema), prune)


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
