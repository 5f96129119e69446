"""Finds the problems that lint reports in the working tree, and did not report at the base commit."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Problem
from ci_gen.base.files import read_text
from ci_gen.plan.config import Config
from ci_gen.reports.remarks import Remark, group_remarks

Lint = Callable[[Config], Iterable[Problem]]


@dataclass(frozen=True)
class _Fingerprint:
    """Identifies a problem at a line of a file, even after that line has moved."""

    file: str
    source_line: str  # what the line says, not its number
    hint: str  # tells apart the kinds of problem that one line can have


@dataclass(frozen=True)
class _LintProblem:
    """A problem in a form that can be compared between two copies of a project."""

    file: str  # from the project's root
    message: str
    fingerprint: _Fingerprint | None  # None if the problem has no line


def new_lint_problems(old: Config | None, new: Config, lint: Lint) -> tuple[Remark, ...]:
    """Return the problems of the new project that the old one did not have. `old` is None if there was none.

    Most old problems are found again unchanged. But a message may quote a line number, or a path in the
    temporary copy of the old commit. So a problem also counts as old if one with the same fingerprint
    has disappeared.
    """
    new_problems = _run_lint(new, lint)
    old_problems = []
    if old and new_problems:
        old_problems = _run_lint(old, lint)

    appeared = _subtract(new_problems, old_problems)
    disappeared = _subtract(old_problems, new_problems)
    unmatched_fingerprints = Counter(problem.fingerprint for problem in disappeared)

    files_and_messages = []
    for problem in appeared:
        if problem.fingerprint and unmatched_fingerprints[problem.fingerprint] > 0:
            unmatched_fingerprints[problem.fingerprint] -= 1
        else:
            files_and_messages.append((problem.file, problem.message))
    return group_remarks(files_and_messages)


def _subtract(problems: list[_LintProblem], others: list[_LintProblem]) -> list[_LintProblem]:
    """Return the problems for which `others` has none with an equal file and message."""
    other_keys = {(other.file, other.message) for other in others}
    return [problem for problem in problems if (problem.file, problem.message) not in other_keys]


def _run_lint(config: Config, lint: Lint) -> list[_LintProblem]:
    """Lint a project. A problem without a position is attributed to ci-gen.yaml."""
    lines_of = functools.cache(_read_lines)
    problems = []
    for problem in lint(config):
        position = problem.position
        if position is None:
            problems.append(_LintProblem("ci-gen.yaml", problem.message, fingerprint=None))
            continue

        file = os.path.relpath(position.file, config.root)
        fingerprint = None
        if position.line and position.line <= len(lines_of(position.file)):
            source_line = lines_of(position.file)[position.line - 1]
            fingerprint = _Fingerprint(file, source_line.strip(), problem.hint)
        problems.append(_LintProblem(file, problem.message, fingerprint))
    return problems


def _read_lines(file: str) -> list[str]:
    """Return a file's lines, or none if it cannot be read."""
    try:
        return read_text(Path(file)).split("\n")
    except InputError:
        return []
