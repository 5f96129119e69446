"""Puts text into bash so that it stays text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.placeholders import split
from ci_gen.plan.shell_syntax import Quoting

_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
# A default may hold variables of its own, but no further default.
_VARIABLE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::-((?:\$\{\w+\}|[^{}])*))?\}", re.ASCII)
_VARIABLE_OR_SPECIAL = re.compile(r'\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|\$\$|[\\"$`]', re.ASCII)


def word(text: str) -> str:
    """One word in which `$NAME`, `${NAME}` and `${NAME:-default}` expand, and nothing else. `$$` is a `$`."""
    pieces, end = [], 0
    for match in _VARIABLE.finditer(text):
        name, default = match[1] or match[2], match[3]
        pieces.append(_literal(text[end : match.start()] + ("" if name else "$")))
        if name and default is None:
            pieces.append(f'"${{{name}?is not set}}"')
        elif name:
            pieces.append(f'"${{{name}:-"{_VARIABLE_OR_SPECIAL.sub(_in_double_quotes, default)}"}}"')
        end = match.end()
    return "".join([*pieces, _literal(text[end:])]) or "''"


def fill_script(template: str, values: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """A recipe's bash with its placeholders filled. `variables` has the shell variable behind some.

    A value with special characters is assigned to a variable first, and only a reference to it enters the
    script. So even where the quoting around a placeholder is misjudged, the value is not read as commands.
    """
    assignments: dict[str, str] = {}
    quoting, filled, read = Quoting(), list[str](), 0
    for part in split(template):
        is_plain = isinstance(part, str) or (
            part.name not in variables and _SAFE.fullmatch(values[part.name])
        )
        if not is_plain:  # following the quotes is slow, and only such a placeholder needs it
            for text in filled[read:]:
                quoting.read(text)
            read = len(filled)
        if isinstance(part, str):
            text = part
        elif is_plain:
            text = values[part.name]
        elif quoting.is_literal_heredoc or "((" in quoting.open:
            where = "a quoted here-document" if quoting.is_literal_heredoc else "arithmetic"
            raise bad_input(
                f"'{{{part.name}}}' stands in {where}, where its value cannot be kept as data",
                f"Put 'export NAME={{{part.name}}}' above it, and read that variable.",
                position_of(template),
            )
        else:
            name = variables.get(part.name) or "ci_gen_" + re.sub(r"\W", "_", part.name, flags=re.ASCII)
            if part.name not in variables:
                assignments[name] = f"{name}={shlex.quote(values[part.name])}\n"
            text = _reference(name, quoting.inside)
        filled.append(text)
    return "".join([*assignments.values(), *filled])


def variable_after(start_of_line: str, name: str) -> str:
    """Return a reference to the variable that stays one word, within the quotes that are open there."""
    quoting = Quoting()
    quoting.read(start_of_line)
    return _reference(name, quoting.inside)


def _reference(name: str, inside: str) -> str:
    plain = f"${{{name}}}"
    if inside in ("'", "$'"):
        return f'\'"{plain}"{inside}'
    return plain if inside in ('"', "<<") else f'"{plain}"'


def _literal(text: str) -> str:
    return shlex.quote(text) if text else ""


def _in_double_quotes(match: re.Match[str]) -> str:
    name = match[1] or match[2]
    return f"${{{name}?is not set}}" if name else "\\" + match[0][0]
