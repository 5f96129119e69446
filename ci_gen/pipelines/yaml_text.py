"""Writes YAML that every parser reads alike.

PyYAML's writer quotes only what PyYAML would misread, while GitLab's Ruby also takes `1,000` for a number and
`:a` for a symbol. This one quotes all but what is plainly text, and is several times faster.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_PLAIN = re.compile(r"""(?:[A-Za-z]|\.ci-gen)[\w ./=+@|$?*'"<>&;()\[\]-]*(?<! )""", re.ASCII)
_NOT_TEXT = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
_BLOCK = re.compile(r"[!-~][\t\n -~]*[!-~]")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def yaml_text(document: Mapping[str, Any]) -> str:
    """The document, with an empty line between its top-level entries."""
    return "\n".join(f"{scalar(key)}:{_value(value, '  ')}" for key, value in document.items())


def scalar(value: object) -> str:
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    if '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return '"' + re.sub(r"""[^ !#-\[\]-~]""", _escaped, value) + '"'


def _value(value: Any, indent: str) -> str:
    """What follows a colon or a dash, up to and with the last line's end."""
    deeper = indent + "  "
    if isinstance(value, str) and "\n" in value and _BLOCK.fullmatch(value):
        return " |-\n" + "".join(f"{indent}{line}\n" if line else "\n" for line in value.split("\n"))
    if isinstance(value, dict):
        entries = [f"{indent}{scalar(key)}:{_value(item, deeper)}" for key, item in value.items()]
        return "\n" + "".join(entries) if entries else " {}\n"
    if isinstance(value, list):
        items = [f"{indent}- {_value(item, deeper).lstrip()}" for item in value]
        return "\n" + "".join(items) if items else " []\n"
    return f" {scalar(value)}\n"


def _escaped(match: re.Match[str]) -> str:
    character = match[0]
    return _ESCAPES.get(character) or (character if character.isprintable() else f"\\U{ord(character):08x}")
