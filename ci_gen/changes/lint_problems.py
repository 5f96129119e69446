"""Finds the problems that lint reports in the working tree, and did not report at the base commit."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from ci_gen.base.errors import Position, Problem
from ci_gen.plan.config import Config
from ci_gen.reports.remarks import Remark, group_remarks

Lint = Callable[[Config], Iterable[Problem]]


def new_lint_problems(old: Config | None, new: Config, lint: Lint) -> tuple[Remark, ...]:
    """Return the problems of the new project that the old one did not have. `old` is None if there was none.

    They are counted, so a problem that a file had once and now has twice is new.
    """
    new_problems = list(lint(new))
    old_counts: Counter[tuple[str, str]] = Counter()
    if old and new_problems:
        old_counts.update(_identity(problem, old.root) for problem in lint(old))

    files_and_messages = []
    for problem in new_problems:
        identity = _identity(problem, new.root)
        if old_counts[identity] > 0:
            old_counts[identity] -= 1
        else:
            file, _ = identity
            files_and_messages.append((file, problem.message))
    return group_remarks(files_and_messages)


def _identity(problem: Problem, root: Path) -> tuple[str, str]:
    """Return a problem's file and message in a form that is the same in every copy of the project.

    Paths start at the project's root. Lines are left out, since any edit above them moves them.
    """
    portable = problem.with_places(lambda place: Position(os.path.relpath(place.file, root)))
    if portable.position is None:
        return "ci-gen.yaml", portable.message
    return portable.position.file, portable.message
