"""The commits that a bisection looks through."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.base.snapshot import Snapshot
from ci_gen.plan.at_commit import open_commit, project_at
from ci_gen.plan.other_commit import is_defined_as_today
from ci_gen.plan.project import Project
from ci_gen.plan.spec import JobSpec

_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,})", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    parents: tuple[str, ...] = ()
    reverts: str = ""  # the commit that its message says it reverts
    as_today: bool = False  # it runs today's definition of the test, even if it has its own

    @property
    def short(self) -> str:
        return self.hash[:10]

    @property
    def folder_name(self) -> str:
        return f"{self.short}+today" if self.as_today else self.short

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


def commits_between(root: Path, good: str, bad: str, note: Callable[[str], None]) -> list[Commit]:
    """Return the good commit, and then a line of its descendants that leads to the bad commit.

    The line follows first parents, except through a merge that brought in the good commit. The commits
    before such a merge lack the good commit's own changes, so their values say nothing.
    """
    old, new = git.require_commit(root, good), git.require_commit(root, bad)
    base = git.output(root, "merge-base", old, new, check=False)
    if not base:
        hint = "Fetch the rest with 'git fetch --unshallow'." if git.is_shallow(root) else "Check both."
        raise bad_input(f"{good} and {bad} share no history", hint)
    if base == new:
        how = "the same commit as" if old == new else "newer than"
        raise bad_input(
            f"the good commit {good} is {how} the bad commit {bad}", "Give --good an older commit."
        )
    if base != old:
        note(f"{bad} does not contain {good}, so the good commit is {base[:10]}, where they parted.")

    descendants = {commit.hash: commit for commit in _log(root, "--ancestry-path", f"{base}..{new}")}
    line = []
    current = new
    while current != base:
        line.append(descendants[current])
        current = next(parent for parent in line[-1].parents if parent in descendants or parent == base)
    return [*_log(root, "-1", base), *reversed(line)]


def with_first_definition(
    commits: Sequence[Commit], today: JobSpec, project: Project, working_tree: Snapshot
) -> list[Commit]:
    """Put in the commit that adds the test a second time, if its definition is not today's.

    The commits before it run today's definition. Without a run of it under the same one, every later edit
    to the test would seem to be that commit's change.
    """

    def has_job(commit: Commit) -> bool:
        with project_at(project.config, commit.hash, []) as then:
            return bool(then and any(row.id == today.job.id for row in then.jobs))

    first = 0 if has_job(commits[0]) else bisect_left(commits, True, 1, key=has_job)
    if not 0 < first < len(commits):
        return list(commits)
    with open_commit(project, working_tree, commits[first].hash) as adding:
        if is_defined_as_today(today, adding):
            return list(commits)
    return [*commits[:first], replace(commits[first], as_today=True), *commits[first:]]


def is_before(root: Path, commit: str, other: str) -> bool:
    return commit != other and git.output(root, "merge-base", "--", commit, other, check=False) == commit


def _log(root: Path, *arguments: str) -> list[Commit]:
    listed = git.output(root, "log", "--no-show-signature", "-z", "--format=%H%n%P%n%s%n%b", *arguments, "--")
    commits = []
    for entry in filter(None, listed.split("\0")):
        commit, parents, subject, body = f"{entry}\n".split("\n", 3)
        reverts = _REVERTS.search(body)
        commits.append(Commit(commit, subject, tuple(parents.split()), reverts[1] if reverts else ""))
    return commits
