"""Errors that reach the user, each with its exit code, and helpers for wording them."""

from __future__ import annotations

import enum
import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.message import Message
from ci_gen.base.text import list_some


@dataclass(frozen=True, order=True)
class Position:
    """A line in a file that a message points to."""

    file: str
    line: int = 0  # 0 stands for the whole file

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}"
        return self.file

    @classmethod
    def of(cls, path: Path, line: int = 0) -> Position:
        """Return a position in a file, with its path as messages show it."""
        return cls(shown(path), line)


class ProblemCode(enum.Enum):
    """The problems whose messages have fields: those that cite a second place, and those that are grouped."""

    NO_RECIPES_FOLDER = enum.auto()
    NO_MODEL_CONFIG = enum.auto()
    INVALID_YAML = enum.auto()
    REPEATED_KEY = enum.auto()
    CONFLICTING_KEY = enum.auto()
    DUPLICATE_ROW = enum.auto()
    UNCLEAR_SAME_AS = enum.auto()
    MIXED_ROWS = enum.auto()


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, with where it is and a hint on how to fix it.

    A message that cites a file or a line is a `Message`, with that `Position` as a field.
    """

    message: str
    hint: str = ""
    position: Position | None = None

    def __str__(self) -> str:
        first_line = self.message
        if self.position:
            first_line = f"{self.position}: {self.message}"
        return "\n  ".join([first_line, *self.hint.splitlines()])

    def with_places(self, rename: Callable[[Position], Position]) -> Problem:
        """Return the problem with `rename` applied to its position, and to each that its message cites."""
        message = self.message
        if isinstance(message, Message):
            cited = {name: value for name, value in message.fields.items() if isinstance(value, Position)}
            message = message.with_fields(**{name: rename(place) for name, place in cited.items()})
        position = None
        if self.position:
            position = rename(self.position)
        return Problem(message, self.hint, position)


class CiGenError(Exception):
    """One or more problems, printed without a traceback. A problem that is repeated is kept once."""

    exit_code = 2

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = tuple(dict.fromkeys(problems))

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class InputError(CiGenError):
    """A file, flag or variable is wrong."""


class Refusal(CiGenError):
    """The input is well formed, but doing as asked would do harm."""

    exit_code = 1


class ServiceError(CiGenError):
    """Another program or a web API failed; trying again later may help."""

    exit_code = 75


class Interrupted(Exception):
    """The command was told to stop while it waited for something slow."""


def bad_input(message: str, hint: str = "", position: Position | None = None) -> InputError:
    """Return an InputError with one problem, for the caller to raise."""
    return InputError(Problem(message, hint, position))


def first_problems(problems: Iterable[Problem]) -> list[Problem]:
    """Return the problems in line order, each once.

    If they reach the limit, raise them instead, without looking for the rest.
    """
    collected = list(itertools.islice(problems, limits.PROBLEMS))
    distinct = dict.fromkeys(collected)
    ordered = sorted(distinct, key=lambda problem: problem.position or Position(""))
    if len(collected) == limits.PROBLEMS:
        too_many = Problem(f"stopped after {limits.PROBLEMS} errors", "Fix these first.")
        raise InputError(*ordered, too_many)
    return ordered


def suggest(word: str, known: Iterable[str], lead: str = "Known") -> str:
    """Return a hint for an unknown word: the closest known one, or else a list that starts with `lead`."""
    names = sorted(set(known))
    if not names:
        return "None is defined."
    nearest = closest(word, names)
    if nearest:
        return f"Did you mean '{nearest}'?"
    return f"{lead}: {list_some(names, 12)}."


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known word that is most similar, ignoring case, or None if none reaches `cutoff`."""
    import difflib

    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def shown(path: Path) -> str:
    """Return a path as messages show it: relative to the current folder, unless that is longer."""
    absolute = os.path.abspath(path)
    relative = os.path.relpath(absolute)
    return min(relative, absolute, key=len)
