"""The commits that a bisection looks through."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.config import Config


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    is_merge: bool = False

    @property
    def short(self) -> str:
        return self.hash[:10]

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


def commits_between(root: Path, good: str, bad: str, note: Callable[[str], None]) -> list[Commit]:
    """The good end, and then the first parents that lead to the bad end."""
    old, new = git.require_commit(root, good), git.require_commit(root, bad)
    base = git.output(root, "merge-base", old, new, check=False)
    if not base:
        remedy = "Fetch the rest with 'git fetch --unshallow'." if git.is_shallow(root) else "Check both."
        raise bad_input(f"{good} and {bad} share no history", remedy)
    if base == new:
        how = "the same commit as" if old == new else "newer than"
        raise bad_input(f"the good end {good} is {how} the bad end {bad}", "Give --good an older commit.")
    if base != old:
        note(f"{bad} does not contain {good}, so the good end is {base[:10]}, where they parted.")
    return [*_log(root, "-1", base), *_log(root, "--first-parent", "--reverse", f"{base}..{new}")]


def first_definition(config: Config, job_id: str, commits: Sequence[Commit]) -> str | None:
    """The commit that adds or renames the test, if that is among them.

    Older ones run its definition. With today's, a later edit to the test would seem to be that commit's.
    """

    def has_job(commit: Commit) -> bool:
        with project_at(config, commit.hash, []) as project:
            return bool(project and any(row.id == job_id for row in project.jobs))

    first = 0 if has_job(commits[0]) else bisect_left(commits, True, 1, key=has_job)
    return commits[first].hash if 0 < first < len(commits) else None


def is_before(root: Path, commit: str, other: str) -> bool:
    return commit != other and git.output(root, "merge-base", "--", commit, other, check=False) == commit


def _log(root: Path, *arguments: str) -> list[Commit]:
    listed = git.output(root, "log", "--no-show-signature", "-z", "--format=%H%n%P%n%s", *arguments, "--")
    entries = (entry.split("\n", 2) for entry in listed.split("\0") if entry)
    return [Commit(commit, subject, " " in parents) for commit, parents, subject in entries]
