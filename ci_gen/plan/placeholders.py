"""`{name}` placeholders in recipes. `{{` and `}}` are literal braces; nothing else is interpreted."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ci_gen.base.errors import Position, Problem, closest, suggest
from ci_gen.base.yamlfile import position_of

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}\n]*)\}|[{}]")
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Placeholder:
    name: str


def split(template: str) -> Iterator[str | Placeholder]:
    """Literal text and placeholders, in order."""
    end = 0
    for token in _TOKEN.finditer(template):
        yield template[end : token.start()]
        yield token[0][0] if token[1] is None else Placeholder(token[1])
        end = token.end()
    yield template[end:]


def names_used(template: str) -> set[str]:
    return {name for name in _TOKEN.findall(template) if name}


def fill(template: str, values: Mapping[str, str]) -> str:
    return "".join(part if isinstance(part, str) else values[part.name] for part in split(template))


def placeholder_problems(template: str, known: Collection[str], hint: str = "") -> Iterator[Problem]:
    for token in _TOKEN.finditer(template):
        text, name = token[0], token[1]
        if text in ("{{", "}}") or name in known:
            continue
        position = _position(template, token.start())
        if template.endswith("$", 0, token.start()) and name is not None and not closest(name, known, 0.9):
            yield Problem(
                f"'${text}' reads as a placeholder", f"Write '${{{text}}}' for the shell's.", position
            )
        elif name is None or not _NAME.fullmatch(name):
            syntax_hint = "A placeholder is a plain name in braces. Write '{{' and '}}' for literal ones."
            yield Problem(f"'{text}' is not a placeholder", syntax_hint, position)
        else:
            yield Problem(f"unknown placeholder '{text}'", hint or suggest(name, known), position)


def _position(template: str, offset: int) -> Position | None:
    start = position_of(template)
    if start is None or not getattr(template, "block", False):
        return start
    return Position(start.file, start.line + 1 + template.count("\n", 0, offset))
