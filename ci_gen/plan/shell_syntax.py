"""Reads bash text far enough to know its quoting, where its arguments go, and whether it hides a failure."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# The start of a here-document. The groups are the quote that makes it literal, and its closing word.
_HEREDOC = re.compile(r"""<<-?[ \t]*(['"\\]?)([\w.-]+)['"]?""")
_EXPANSION = re.compile(r"\$\{+[^{}]*\}+|`[^`]*`")

# The following patterns are matched against text in which each quoted word has become a `_`.
_COMMAND_SEPARATOR = re.compile(r"&&|\|\||;|(?<![|<>])&(?!>)|(?<![|\s])\s*\n")
_COMPOUND_END = re.compile(r"\s*((fi|done|esac|\})(\s|$)|[0-9&]?[<>]|$)")
_BUILTIN = re.compile(r"\s*(exit|return|echo|true|false|wait|:)(\s|$)")
_INNER_SHELL = re.compile(r"\b(ba)?sh( +-\w+)* +-\w*c +_\s*$")
_BACKGROUND_OPERATOR = re.compile(r"(?<![&|<>])&(?![&>])")
_WAIT_FOR_ONE_JOB = re.compile(r"\bwait[ \t]+[$%_-]")
_RUNS_NO_PROGRAM = re.compile(
    r"[\s)}]*((wait|disown|sleep|echo|exit|true|:|trap|done|fi)(\s.*)?|\w+=\S*|)[\s)}]*", re.DOTALL
)

# In these, "$@" has also become a NUL.
_ARGUMENTS_MARK = "\0"
_LAST_STATEMENT_HAS_ARGUMENTS = re.compile(
    r"\0[^;\n&]*((&&|>&|&>)[^;\n&]*)*([;\n]\s*([)}]|done|fi)[^;\n&]*)*$"
)
_ARGUMENTS_THEN_OR_TRUE = re.compile(r"\0[^;\n]*\|\|\s*(true|:|echo)(?!\S)[^;\n&|]*([;\n]|$)")
_ARGUMENTS_THEN_AND_THEN_MORE = re.compile(r"\0[^;\n&|]*&&\s*[^;\n|]+[;\n]\s*(?!fi\b|done\b)\w")


class _Heredoc(NamedTuple):
    """A here-document that has been announced, and has not ended yet."""

    is_literal: bool
    closing_word: str


class Quoting:
    """Tracks which quotes, parentheses, comments and here-documents are open, as bash text is read."""

    def __init__(self) -> None:
        # What is open, the innermost last: "" for the top level, and then any of ' $' " ( (( # <<
        self.open = [""]
        self._heredocs: list[_Heredoc] = []
        self._line = ""  # the current line, as far as it has been read
        self._top_level_parts: list[str] = []
        self._unquoted_parts: list[str] = []

    @property
    def inside(self) -> str:
        """The innermost construct that is open, or "" at the top level."""
        return self.open[-1]

    @property
    def is_literal_heredoc(self) -> bool:
        """Whether the text is in a here-document in which nothing is expanded."""
        return self.inside == "<<" and self._heredocs[0].is_literal

    @property
    def top_level_text(self) -> str:
        """The text read so far, without comments and parentheses, and with a `_` for each quoted word."""
        return "".join(self._top_level_parts)

    @property
    def unquoted_text(self) -> str:
        """The same as `top_level_text`, but with what stands in parentheses."""
        return "".join(self._unquoted_parts)

    @property
    def _is_unquoted(self) -> bool:
        return set(self.open) <= {"", "("}

    def read(self, text: str) -> None:
        """Read a further piece of the script."""
        index = 0
        while index < len(text):
            was_top_level = len(self.open) == 1
            was_unquoted = self._is_unquoted
            length = self._read_token(text, index)
            token = text[index : index + length]
            self._record_unquoted(token, was_unquoted)
            self._record_top_level(token, length, was_top_level)
            if token[0] == "\n":
                self._line = ""
            else:
                self._line += token
            index += length

    def _record_unquoted(self, token: str, was_unquoted: bool) -> None:
        """Add the token that was just read to `unquoted_text`."""
        if not self._is_unquoted:
            return
        if was_unquoted:
            is_escape = token[0] == "\\"
            self._unquoted_parts.append("_" if is_escape else token)
        elif token[0] == "\n":  # It ended a comment or a here-document.
            self._unquoted_parts.append("\n")
        else:  # It ended a quoted word.
            self._unquoted_parts.append("_")

    def _record_top_level(self, token: str, length: int, was_top_level: bool) -> None:
        """Add the token that was just read to `top_level_text`."""
        is_top_level = len(self.open) == 1
        if not was_top_level:
            if is_top_level and token[0] == "\n":  # It ended a comment or a here-document.
                self._top_level_parts.append("\n")
        elif is_top_level and length == 1:
            self._top_level_parts.append(token)
        elif self.inside not in ("#", "(", "((") or token[0] == "$":
            # A quote, an escape or a substitution makes a word. A comment or a subshell makes none.
            self._top_level_parts.append("_")

    def _read_token(self, text: str, index: int) -> int:
        """Update what is open for the token that starts at the index, and return the token's length."""
        inside = self.inside
        character = text[index]
        if inside == "<<":
            if character == "\n" and self._line.lstrip("\t") == self._heredocs[0].closing_word:
                del self._heredocs[0]
                self._close_at_end_of_line()
            return 1
        if inside == "#":
            if character == "\n":
                self._close_at_end_of_line()
            return 1
        if character == "\\" and inside != "'":
            return 2
        if inside in ("'", "$'"):
            if character == "'":
                self.open.pop()
            return 1

        # Substitutions also open within double quotes.
        if text.startswith("$((", index):
            self.open.append("((")
            return 3
        if text.startswith("$(", index):
            self.open.append("(")
            return 2
        if inside == '"':
            if character == '"':
                self.open.pop()
            return 1
        return self._read_unquoted_token(text, index)

    def _close_at_end_of_line(self) -> None:
        """Close a comment or a here-document, and open the next here-document if one was announced."""
        self.open.pop()
        if self._heredocs:
            self.open.append("<<")

    def _read_unquoted_token(self, text: str, index: int) -> int:
        """Do the work of `_read_token` outside quotes, comments and here-documents."""
        pair = text[index : index + 2]
        if pair in ("$'", "(("):
            self.open.append(pair)
            return 2
        if pair == "))" and self.inside == "((":
            self.open.pop()
            return 2
        if text.startswith("<<<", index):
            return 3
        if pair == "<<" and "((" not in self.open:  # In arithmetic, it is a shift.
            heredoc = _HEREDOC.match(text, index)
            if heredoc:
                self._heredocs.append(_Heredoc(is_literal=bool(heredoc[1]), closing_word=heredoc[2]))
                return len(heredoc[0])

        character = text[index]
        starts_comment = character == "#" and self._line[-1:] in ("", " ", "\t", ";")
        if character in "'\"(" or starts_comment:
            self.open.append(character)
        elif character == ")" and self.inside == "(":
            self.open.pop()
        elif character == "\n" and self._heredocs:
            self.open.append("<<")
        return 1


def places_arguments(command: str) -> bool:
    """Return whether the command has a "$@" that its own shell expands.

    The one in `bash -c '... "$@"'` does not count, since it belongs to the inner shell.
    """
    uses_eval = re.search(r"\beval\b", command) is not None
    quoting = Quoting()
    read_up_to = 0
    for match in re.finditer(r"\$\{*@", command):
        quoting.read(command[read_up_to : match.start()])
        read_up_to = match.start()
        if quoting.inside == "#":
            continue
        is_literal = quoting.inside in ("'", "$'") or quoting.is_literal_heredoc
        if not is_literal or uses_eval:
            return True
    return False


def unsuitable_ending(command: str) -> str | None:
    """Describe what the command ends in, if arguments appended to it would not reach its program."""
    quoting = Quoting()
    quoting.read(_EXPANSION.sub("_", command.rstrip()))
    if quoting.inside == "#":
        return "a comment"
    if quoting.inside == "<<":
        return "a here-document"

    *earlier, last = _COMMAND_SEPARATOR.split(quoting.top_level_text)
    if "|" in last:
        return "a pipe"
    if _INNER_SHELL.search(last):
        return "a shell's own command line"
    builtin = _BUILTIN.match(last)
    if builtin and earlier:
        return f"'{builtin[1]}'"
    if _COMPOUND_END.match(last):
        return "a compound statement"
    return None


def text_after_background(command: str) -> str | None:
    """Return the text after the '&' that puts the trainer in the background.

    Return None if there is no such '&', or if the command waits for the trainer's exit code.
    """
    code = _without_quoted_text(command)
    for operator in _BACKGROUND_OPERATOR.finditer(code):
        before = code[: operator.start()]
        rest = code[operator.end() :]
        if not _is_trainer_in_background(before, rest):
            continue
        if _WAIT_FOR_ONE_JOB.search(rest):
            return None
        return rest
    return None


def _is_trainer_in_background(before: str, rest: str) -> bool:
    """Return whether the '&' between these two texts applies to the trainer.

    The trainer is what gets "$@". If nothing does, it is the last program, or one that a bare `wait` awaits.
    """
    if _ARGUMENTS_MARK in before or _ARGUMENTS_MARK in rest:
        return _LAST_STATEMENT_HAS_ARGUMENTS.search(before) is not None
    later_statements = [statement.strip() for statement in re.split(r"[;\n]|&&|\|\|", rest)]
    if "wait" in later_statements and "kill" not in rest:
        return True
    return all(_RUNS_NO_PROGRAM.fullmatch(statement) for statement in later_statements)


def failure_hiding_operator(command: str) -> str | None:
    """Return the operator after "$@" that keeps `set -e` from seeing the trainer fail, if there is one."""
    code = _without_quoted_text(command)
    if _ARGUMENTS_THEN_OR_TRUE.search(code):
        return "||"
    if _ARGUMENTS_THEN_AND_THEN_MORE.search(code):
        return "&&"
    return None


@functools.cache
def _without_quoted_text(command: str) -> str:
    """Return the command with a NUL in place of "$@", and a `_` in place of each quoted word."""
    marked = re.sub(r'"\$\{*@\}*"|\$\{*@\}*', _ARGUMENTS_MARK, command)
    quoting = Quoting()
    quoting.read(_EXPANSION.sub("_", marked))
    return quoting.unquoted_text
