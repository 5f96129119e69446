"""Follows bash text far enough to know what kind of quoting is open."""

from __future__ import annotations

import functools
import re

_HEREDOC = re.compile(r"""<<-?[ \t]*(['"\\]?)([\w.-]+)['"]?""")
_COMPOUND_END = re.compile(r"\s*((fi|done|esac|\})(\s|$)|[0-9&]?[<>]|$)")
_NO_PROGRAM = re.compile(r"\s*(exit|return|echo|true|false|wait|:)(\s|$)")
_SHELL_TEXT = re.compile(r"\b(ba)?sh( +-\w+)* +-\w*c +_\s*$")
_EXPANSION = re.compile(r"\$\{+[^{}]*\}+|`[^`]*`")
_AMPERSAND = r"(?<![&|<>])&(?![&>])"
_RUNS_NOTHING = re.compile(
    r"[\s)}]*((wait|disown|sleep|echo|exit|true|:|trap|done|fi)(\s.*)?|\w+=\S*|)[\s)}]*", re.DOTALL
)


class Quoting:
    def __init__(self) -> None:
        self.open = [""]  # a stack of: nothing, ', $', ", (, ((, # or <<
        self.heredocs: list[tuple[bool, str]] = []  # whether literal, and the closing word
        self.line = ""
        self.bare: list[str] = []  # the text outside all of them; a quoted word is left as a _
        self.unquoted: list[str] = []  # likewise, but with what stands in parentheses

    @property
    def inside(self) -> str:
        return self.open[-1]

    @property
    def is_literal_heredoc(self) -> bool:
        return self.inside == "<<" and self.heredocs[0][0]

    @property
    def _is_unquoted(self) -> bool:
        return set(self.open) <= {"", "("}

    def read(self, text: str) -> None:
        index = 0
        while index < len(text):
            was_bare = len(self.open) == 1
            was_unquoted = self._is_unquoted
            taken = self._step(text, index)
            if was_unquoted and self._is_unquoted:
                self.unquoted.append("_" if text[index] == "\\" else text[index : index + taken])
            elif self._is_unquoted:
                self.unquoted.append("\n" if text[index] == "\n" else "_")
            if was_bare and self.inside not in ("#", "(", "(("):
                self.bare.append(text[index] if taken == 1 and len(self.open) == 1 else "_")
            elif was_bare and text[index] == "$":
                self.bare.append("_")
            elif text[index] == "\n" and len(self.open) == 1:
                self.bare.append("\n")
            self.line = "" if text[index] == "\n" else self.line + text[index : index + taken]
            index += taken

    def _step(self, text: str, index: int) -> int:
        """Takes in what starts at the index, and returns its length."""
        inside, character = self.inside, text[index]
        if inside == "<<":
            if character == "\n" and self.line.lstrip("\t") == self.heredocs[0][1]:
                del self.heredocs[0]
                self.open[-1:] = ["<<"] if self.heredocs else []
        elif inside == "#":
            if character == "\n":
                self.open[-1:] = ["<<"] if self.heredocs else []
        elif character == "\\" and inside != "'":
            return 2
        elif inside in ("'", "$'"):
            self.open[-1:] = [] if character == "'" else [inside]
        elif opener := next((one for one in ("$((", "$(") if text.startswith(one, index)), None):
            self.open.append(opener[1:])
            return len(opener)
        elif inside == '"':
            self.open[-1:] = [] if character == '"' else ['"']
        else:
            return self._step_unquoted(text, index)
        return 1

    def _step_unquoted(self, text: str, index: int) -> int:
        character, pair = text[index], text[index : index + 2]
        if pair in ("$'", "(("):
            self.open.append(pair)
            return 2
        if pair == "))" and self.inside == "((":
            self.open.pop()
            return 2
        if text.startswith("<<<", index):
            return 3
        if "((" not in self.open and (heredoc := _HEREDOC.match(text, index)):
            self.heredocs.append((bool(heredoc[1]), heredoc[2]))
            return len(heredoc[0])
        if character in "'\"(" or (character == "#" and self.line[-1:] in ("", " ", "\t", ";")):
            self.open.append(character)
        elif character == ")" and self.inside == "(":
            self.open.pop()
        elif character == "\n" and self.heredocs:
            self.open.append("<<")
        return 1


def places_arguments(command: str) -> bool:
    """Whether it has a "$@" that its own shell expands: in `bash -c '... "$@"'`, that is another's."""
    quoting, end = Quoting(), 0
    for match in re.finditer(r"\$\{*@", command):
        quoting.read(command[end : match.start()])
        end = match.start()
        is_literal = quoting.inside in ("'", "$'") or quoting.is_literal_heredoc
        if quoting.inside != "#" and (not is_literal or re.search(r"\beval\b", command)):
            return True
    return False


def unfit_ending(command: str) -> str | None:
    """What the command ends in, if arguments that are put after it would miss the program."""
    quoting = Quoting()
    quoting.read(_EXPANSION.sub("_", command.rstrip()))
    if quoting.inside in ("#", "<<"):
        return "a comment" if quoting.inside == "#" else "a here-document"
    *earlier, last = re.split(r"&&|\|\||;|(?<![|<>])&(?!>)|(?<![|\s])\s*\n", "".join(quoting.bare))
    if "|" in last:
        return "a pipe"
    if _SHELL_TEXT.search(last):
        return "a shell's own command line"
    if earlier and (builtin := _NO_PROGRAM.match(last)):
        return f"'{builtin[1]}'"
    return "a compound statement" if _COMPOUND_END.match(last) else None


def after_background(command: str) -> str | None:
    """What follows the '&' that puts the trainer in the background, if nothing waits for its exit code.

    The trainer is what gets "$@", or else the last program, or else what a bare `wait` sees out.
    """
    code = _unquoted(command)
    for ampersand in re.finditer(_AMPERSAND, code):
        before, rest = code[: ampersand.start()], code[ampersand.end() :]
        has_arguments = re.search(
            r"\0[^;\n&]*((&&|>&|&>)[^;\n&]*)*([;\n]\s*([)}]|done|fi)[^;\n&]*)*$", before
        )
        later = [statement.strip() for statement in re.split(r"[;\n]|&&|\|\|", rest)]
        is_seen_out = "wait" in later and "kill" not in rest
        if has_arguments or ("\0" not in code and (is_seen_out or all(map(_RUNS_NOTHING.fullmatch, later)))):
            return None if re.search(r"\bwait[ \t]+[$%_-]", rest) else rest
    return None


def hides_failure(command: str) -> str | None:
    """The operator after "$@" that keeps `set -e` from seeing the trainer fail."""
    code = _unquoted(command)
    if re.search(r"\0[^;\n]*\|\|\s*(true|:|echo)(?!\S)[^;\n&|]*([;\n]|$)", code):
        return "||"
    return "&&" if re.search(r"\0[^;\n&|]*&&\s*[^;\n|]+[;\n]\s*(?!fi\b|done\b)\w", code) else None


@functools.cache
def _unquoted(command: str) -> str:
    """With a NUL for "$@", and a _ for each quoted word."""
    quoting = Quoting()
    quoting.read(_EXPANSION.sub("_", re.sub(r'"\$\{*@\}*"|\$\{*@\}*', "\0", command)))
    return "".join(quoting.unquoted)
