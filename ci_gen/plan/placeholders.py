"""`{name}` placeholders in recipes. `{{` and `}}` are literal braces; nothing else is interpreted."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ci_gen.base.errors import Position, Problem, closest, suggest
from ci_gen.base.yamlfile import position_of

# A doubled brace, a placeholder (group 1 is its name), or a stray brace.
_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}\n]*)\}|[{}]")
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Placeholder:
    """One `{name}` in a template."""

    name: str


def split_template(template: str) -> Iterator[str | Placeholder]:
    """Yield the template's literal text and its placeholders, in order."""
    end = 0
    for token in _TOKEN.finditer(template):
        yield template[end : token.start()]
        name = token[1]
        if name is None:
            yield token[0][0]  # one literal brace
        else:
            yield Placeholder(name)
        end = token.end()
    yield template[end:]


def placeholder_names(template: str) -> set[str]:
    """Return the names of the template's placeholders."""
    return {name for name in _TOKEN.findall(template) if name}


def fill_placeholders(template: str, values: Mapping[str, str]) -> str:
    """Return the template with each placeholder replaced by its value."""
    parts = []
    for part in split_template(template):
        if isinstance(part, Placeholder):
            parts.append(values[part.name])
        else:
            parts.append(part)
    return "".join(parts)


def placeholder_problems(template: str, known: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each stray brace, and for each placeholder whose name is not in `known`."""
    for token in _TOKEN.finditer(template):
        text = token[0]
        name = token[1]
        if text in ("{{", "}}") or name in known:
            continue
        position = _position_at(template, token.start())
        follows_dollar = template.endswith("$", 0, token.start())
        if follows_dollar and name is not None and not closest(name, known, 0.9):
            hint = f"Write '${{{text}}}' for the shell's."
            yield Problem(f"'${text}' reads as a placeholder", hint, position)
        elif name is None or not _NAME.fullmatch(name):
            hint = "A placeholder is a plain name in braces. Write '{{' and '}}' for literal ones."
            yield Problem(f"'{text}' is not a placeholder", hint, position)
        else:
            yield Problem(f"unknown placeholder '{text}'", suggest(name, known), position)


def _position_at(template: str, offset: int) -> Position | None:
    """Return the file and line of a character in the template.

    Only a YAML block scalar (`|`) keeps the file's lines. Any other text gives the line where it starts.
    """
    start = position_of(template)
    is_block_scalar = getattr(template, "block", False)
    if start is None or not is_block_scalar:
        return start
    lines_before = template.count("\n", 0, offset)
    return Position(start.file, start.line + 1 + lines_before)
