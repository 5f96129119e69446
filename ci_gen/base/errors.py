"""Errors that reach the user, each with its exit code."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.text import some


@dataclass(frozen=True, order=True)
class Position:
    file: str
    line: int = 0  # 0 stands for the whole file

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @classmethod
    def of(cls, path: Path, line: int = 0) -> Position:
        return cls(shown(path), line)


@dataclass(frozen=True)
class Problem:
    message: str
    hint: str = ""
    position: Position | None = None

    def __str__(self) -> str:
        head = f"{self.position}: {self.message}" if self.position else self.message
        return "\n  ".join([head, *self.hint.splitlines()])


class CiGenError(Exception):
    """One or more problems, printed without a traceback."""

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
    """Another program or a web API failed us; trying again later may help."""

    exit_code = 75


class Interrupted(Exception):
    """The command was told to stop while it waited for something slow."""


def bad_input(message: str, hint: str = "", position: Position | None = None) -> InputError:
    return InputError(Problem(message, hint, position))


def first_problems(problems: Iterable[Problem]) -> list[Problem]:
    """In line order. Raises where there are too many to go on, without looking for the rest."""
    found = list(itertools.islice(problems, limits.PROBLEMS))
    ordered = sorted(dict.fromkeys(found), key=lambda problem: problem.position or Position(""))
    if len(found) == limits.PROBLEMS:
        raise InputError(*ordered, Problem(f"stopped after {limits.PROBLEMS} errors", "Mend these first."))
    return ordered


def suggest(word: str, known: Iterable[str], lead: str = "Known") -> str:
    """A sentence that names the closest known word, or else lists some."""
    names = sorted(set(known))
    if nearest := closest(word, names):
        return f"Did you mean '{nearest}'?"
    return f"{lead}: {some(names, 12)}." if names else "None is defined."


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_folded = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def shown(path: Path) -> str:
    """A path as a message gives it: from the current folder, unless that is longer."""
    absolute = os.path.abspath(path)
    return min(os.path.relpath(absolute), absolute, key=len)
