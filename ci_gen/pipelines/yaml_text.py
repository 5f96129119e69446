"""Writes YAML that every parser reads alike.

PyYAML's writer quotes only what PyYAML would misread, but GitLab's Ruby parser also takes `1,000` for a
number and `:a` for a symbol. This writer quotes everything that is not plainly text, and is several times
faster.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_INDENT = "  "
_SAFE_WITHOUT_QUOTES = re.compile(r"""(?:[A-Za-z]|\.ci-gen)[\w ./=+@|$?*'"<>&;()\[\]-]*(?<! )""", re.ASCII)
_RESERVED_WORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
# Printable ASCII, tabs and line breaks, with no white space at either end.
_SAFE_AS_BLOCK = re.compile(r"[!-~][\t\n -~]*[!-~]")
# A double quote, a backslash, or anything but printable ASCII.
_MAY_NEED_ESCAPE = re.compile(r"""[^ !#-\[\]-~]""")
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def yaml_text(document: Mapping[str, Any]) -> str:
    """Return a document as YAML, with an empty line between its top-level entries."""
    entries = [f"{yaml_scalar(key)}:{_format_value(value, _INDENT)}" for key, value in document.items()]
    return "\n".join(entries)


def yaml_scalar(value: object) -> str:
    """Return a string, a number, a boolean or None as YAML on one line."""
    if value is None:
        return "null"
    if not isinstance(value, str):
        return str(value).lower()
    if _SAFE_WITHOUT_QUOTES.fullmatch(value) and value.lower() not in _RESERVED_WORDS:
        return value
    if '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"  # Single quotes spare the escapes.
    escaped = _MAY_NEED_ESCAPE.sub(_escape_character, value)
    return f'"{escaped}"'


def _format_value(value: Any, indent: str) -> str:
    """Return the text that follows a key's colon, including the last line break.

    `indent` is the indentation of the value's own lines, if it has any.
    """
    if isinstance(value, dict):
        return _format_map(value, indent)
    if isinstance(value, list):
        return _format_list(value, indent)
    if isinstance(value, str) and "\n" in value and _SAFE_AS_BLOCK.fullmatch(value):
        return _format_block(value, indent)
    return f" {yaml_scalar(value)}\n"


def _format_map(mapping: dict[str, Any], indent: str) -> str:
    if not mapping:
        return " {}\n"
    inner_indent = indent + _INDENT
    parts = ["\n"]
    for key, value in mapping.items():
        parts.append(f"{indent}{yaml_scalar(key)}:{_format_value(value, inner_indent)}")
    return "".join(parts)


def _format_list(items: list[Any], indent: str) -> str:
    if not items:
        return " []\n"
    inner_indent = indent + _INDENT
    parts = ["\n"]
    for item in items:
        # An item starts on the line of its dash, even if it is a map or a list.
        text = _format_value(item, inner_indent).lstrip()
        parts.append(f"{indent}- {text}")
    return "".join(parts)


def _format_block(text: str, indent: str) -> str:
    """Return text of several lines as a literal block scalar."""
    parts = [" |-\n"]
    for line in text.split("\n"):
        if line:
            parts.append(f"{indent}{line}\n")
        else:
            parts.append("\n")
    return "".join(parts)


def _escape_character(match: re.Match[str]) -> str:
    """Return the matched character as it is written between double quotes."""
    character = match[0]
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    if character.isprintable():
        return character
    return f"\\U{ord(character):08x}"
