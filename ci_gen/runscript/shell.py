"""Puts text into bash so that it stays text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ci_gen.plan.placeholders import split

_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_VARIABLE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
_HEREDOC = re.compile(r"""<<-?[ \t]*(['"\\]?)([\w.-]+)['"]?""")


def word(text: str) -> str:
    """One word in which `$NAME`, `${NAME}` and `${NAME:-default}` expand, and nothing else. `$$` is a `$`."""
    pieces, end = [], 0
    for match in _VARIABLE.finditer(text):
        name, default = match[1] or match[2], match[3]
        pieces.append(_literal(text[end : match.start()] + ("" if name else "$")))
        if name and default is None:
            pieces.append(f'"${{{name}?is not set}}"')
        elif name:
            pieces.append(f'"${{{name}:-"{_in_double_quotes(default)}"}}"')
        end = match.end()
    return "".join([*pieces, _literal(text[end:])]) or "''"


def fill_script(template: str, values: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """A recipe's bash with its placeholders filled. `variables` has the shell variable behind some.

    A value with special characters is assigned to a variable first, and only a reference to it enters the
    script. So even where the quoting around a placeholder is misjudged, the value never runs.
    """
    assignments: dict[str, str] = {}
    context = Quoting()
    filled = []
    for part in split(template):
        if isinstance(part, str):
            text = part
        elif part.name in variables:
            text = context.reference(variables[part.name])
        elif _SAFE.fullmatch(values[part.name]) or (
            context.is_literal_heredoc and values[part.name] != context.heredocs[0][1]
        ):
            text = values[part.name]
        else:
            name = "ci_gen_" + re.sub(r"\W", "_", part.name, flags=re.ASCII)
            assignments[name] = f"{name}={shlex.quote(values[part.name])}\n"
            text = context.reference(name)
        context.read(text)
        filled.append(text)
    return "".join([*assignments.values(), *filled])


def ends_in_comment(script: str) -> bool:
    context = Quoting()
    context.read(script)
    return context.open[-1] == "#"


class Quoting:
    """Follows a script far enough to know what kind of quoting is open."""

    def __init__(self) -> None:
        self.open = [""]  # a stack of: nothing, a quote, "(", "#" or "<<"
        self.heredocs: list[tuple[bool, str]] = []  # whether literal, and the closing word
        self.line = ""

    @property
    def is_literal_heredoc(self) -> bool:
        return self.open[-1] == "<<" and self.heredocs[0][0]

    def reference(self, name: str) -> str:
        plain = f"${{{name}}}"
        return {'"': plain, "<<": plain, "'": f"'\"{plain}\"'"}.get(self.open[-1], f'"{plain}"')

    def read(self, text: str) -> None:
        index = 0
        while index < len(text):
            taken = self._step(text, index)
            self.line = "" if text[index] == "\n" else self.line + text[index : index + taken]
            index += taken

    def _step(self, text: str, index: int) -> int:
        """Takes in what starts at the index, and returns its length."""
        inside, character = self.open[-1], text[index]
        if inside == "<<":
            if character == "\n" and self.line.lstrip("\t") == self.heredocs[0][1]:
                del self.heredocs[0]
                self.open[-1:] = ["<<"] if self.heredocs else []
        elif inside in ("'", "#"):
            if character == ("'" if inside == "'" else "\n"):
                self.open.pop()
                self.open += ["<<"] if inside == "#" and self.heredocs else []
        elif character == "\\":
            return 2
        elif text.startswith("$(", index):
            self.open.append("(")
            return 2
        elif inside == '"':
            self.open[-1:] = [] if character == '"' else ['"']
        elif text.startswith("<<<", index):
            return 3
        elif heredoc := _HEREDOC.match(text, index):
            self.heredocs.append((bool(heredoc[1]), heredoc[2]))
            return len(heredoc[0])
        elif character in "'\"(" or (character == "#" and self.line[-1:] in ("", " ", "\t", ";")):
            self.open.append(character)
        elif character == ")" and inside == "(":
            self.open.pop()
        elif character == "\n" and self.heredocs:
            self.open.append("<<")
        return 1


def _literal(text: str) -> str:
    return shlex.quote(text) if text else ""


def _in_double_quotes(text: str) -> str:
    return re.sub(r'[\\"$`]', r"\\\g<0>", text)
