"""Quotes values for bash, so that they stay data and are never run as commands."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.placeholders import split_template
from ci_gen.plan.shell_syntax import Quoting

_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
# $$, $NAME, ${NAME} or ${NAME:-default}. A default may hold variables of its own, but no further default.
_VARIABLE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::-((?:\$\{\w+\}|[^{}])*))?\}", re.ASCII)
_VARIABLE_OR_SPECIAL = re.compile(r'\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|\$\$|[\\"$`]', re.ASCII)


def quote_word(text: str) -> str:
    """Return the text as one bash word, in which only `$NAME`, `${NAME}` and `${NAME:-default}` expand.

    `$$` stands for a `$`. A variable that is not set and has no default ends the script.
    """
    pieces = []
    position = 0
    for match in _VARIABLE.finditer(text):
        literal = text[position : match.start()]
        position = match.end()
        name = match[1] or match[2]
        if name:
            pieces.append(_quote_unless_empty(literal))
            pieces.append(_expansion(name, default=match[3]))
        else:
            pieces.append(shlex.quote(literal + "$"))
    pieces.append(_quote_unless_empty(text[position:]))
    return "".join(pieces) or "''"


def _quote_unless_empty(text: str) -> str:
    if not text:
        return ""
    return shlex.quote(text)


def _expansion(name: str, default: str | None) -> str:
    """Return the quoted bash that expands a variable, or else its default."""
    if default is None:
        return f'"${{{name}?is not set}}"'
    escaped_default = _VARIABLE_OR_SPECIAL.sub(_escape_in_double_quotes, default)
    return f'"${{{name}:-"{escaped_default}"}}"'


def _escape_in_double_quotes(match: re.Match[str]) -> str:
    """Return a matched variable as one that must be set, or a matched special character with a backslash."""
    name = match[1] or match[2]
    if name:
        return f"${{{name}?is not set}}"
    return "\\" + match[0][0]  # of `$$`, one is left


def fill_script(template: str, values: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """Return a recipe's bash with its placeholders filled.

    A placeholder stands for its entry in `values`, or for the shell variable that `variables` names.
    A value with special characters is assigned to a variable first, and only a reference to it enters the
    script. So even where the quoting around a placeholder is misjudged, the value is not read as commands.
    """
    assignments: dict[str, str] = {}  # by the variable's name
    pieces: list[str] = []
    quoting = Quoting()
    pieces_read = 0
    for part in split_template(template):
        if isinstance(part, str):
            pieces.append(part)
            continue
        if part.name not in variables and _NEEDS_NO_QUOTES.fullmatch(values[part.name]):
            pieces.append(values[part.name])
            continue

        # Following the quotes is slow, so it catches up only when a placeholder needs it.
        for piece in pieces[pieces_read:]:
            quoting.read(piece)
        pieces_read = len(pieces)
        _check_variables_expand(quoting, part.name, template)

        if part.name in variables:
            variable = variables[part.name]
        else:
            variable = "ci_gen_" + re.sub(r"\W", "_", part.name, flags=re.ASCII)
            assignments[variable] = f"{variable}={shlex.quote(values[part.name])}\n"
        pieces.append(_variable_reference(variable, quoting.inside))
    return "".join([*assignments.values(), *pieces])


def _check_variables_expand(quoting: Quoting, placeholder: str, template: str) -> None:
    """Raise InputError if a variable at this point of the script would not expand to plain data."""
    if quoting.is_literal_heredoc:
        place = "a quoted here-document"
    elif "((" in quoting.open:
        place = "arithmetic"
    else:
        return
    raise bad_input(
        f"'{{{placeholder}}}' stands in {place}, where its value cannot be kept as data",
        f"Put 'export NAME={{{placeholder}}}' above it, and read that variable.",
        position_of(template),
    )


def variable_after(start_of_line: str, name: str) -> str:
    """Return a reference to the variable that stays one word, within the quotes that are open there."""
    quoting = Quoting()
    quoting.read(start_of_line)
    return _variable_reference(name, quoting.inside)


def _variable_reference(name: str, open_quote: str) -> str:
    """Return bash that expands the variable as one word, at a point where `open_quote` is open."""
    reference = f"${{{name}}}"
    if open_quote in ("'", "$'"):
        # Nothing expands in these quotes, so they are closed and then opened again.
        return f'\'"{reference}"{open_quote}'
    if open_quote in ('"', "<<"):
        return reference
    return f'"{reference}"'
