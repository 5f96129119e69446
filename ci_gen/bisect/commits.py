"""Lists the commits that a bisection searches."""

from __future__ import annotations

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.base.snapshot import Snapshot
from ci_gen.plan.job_at_commit import is_defined_as_today
from ci_gen.plan.project import Project
from ci_gen.plan.project_at_commit import open_commit, project_at
from ci_gen.plan.spec import JobSpec

logger = logging.getLogger(__name__)

_REVERT_MESSAGE = re.compile(r"^This reverts commit ([0-9a-f]{40,})", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    """A git commit that a bisection may run the job at."""

    hash: str
    subject: str
    parents: tuple[str, ...] = ()
    reverts: str = ""  # The hash of the commit that its message says it reverts.
    as_today: bool = False  # It runs the working tree's definition of the test, even if it has its own.

    @property
    def short(self) -> str:
        """The abbreviated hash."""
        return self.hash[:10]

    @property
    def folder_name(self) -> str:
        """What the names of the results folders of its runs begin with."""
        if self.as_today:
            return f"{self.short}+today"
        return self.short

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


def commits_between(root: Path, good: str, bad: str, note: Callable[[str], None]) -> list[Commit]:
    """Return the good commit, followed by a line of its descendants that ends with the bad commit.

    The line follows first parents, except through a merge that brought in the good commit. The commits
    before such a merge lack the good commit's own changes, so their values cannot be compared with its.
    """
    good_hash = git.require_commit(root, good)
    bad_hash = git.require_commit(root, bad)
    base = git.output(root, "merge-base", good_hash, bad_hash, check=False)
    if not base:
        hint = "Check both."
        if git.is_shallow(root):
            hint = "Fetch the rest with 'git fetch --unshallow'."
        raise bad_input(f"{good} and {bad} share no history", hint)
    if base == bad_hash:
        relation = "newer than"
        if good_hash == bad_hash:
            relation = "the same commit as"
        message = f"the good commit {good} is {relation} the bad commit {bad}"
        raise bad_input(message, "Give --good an older commit.")
    if base != good_hash:
        note(f"{bad} does not contain {good}, so the good commit is {base[:10]}, where they parted.")

    return [*_git_log(root, "-1", base), *_line_of_descendants(root, base, bad_hash)]


def _line_of_descendants(root: Path, base: str, tip: str) -> list[Commit]:
    """Return the commits after `base` up to `tip`, oldest first, by the first parents that lead to `base`."""
    descendants = {commit.hash: commit for commit in _git_log(root, "--ancestry-path", f"{base}..{tip}")}
    line = []
    current = tip
    while current != base:
        commit = descendants[current]
        line.append(commit)
        leading_to_base = [parent for parent in commit.parents if parent in descendants or parent == base]
        current = leading_to_base[0]
    line.reverse()
    return line


def with_first_definition(
    commits: Sequence[Commit], today: JobSpec, project: Project, working_tree: Snapshot
) -> list[Commit]:
    """Return the commits, with the one that adds the test listed twice if its definition is not today's.

    The commits before it lack the test, so they run today's definition. Unless that commit also runs with
    today's definition, every later edit to the test would look like a change that it made.
    """

    def has_job(commit: Commit) -> bool:
        with project_at(project.config, commit.hash, []) as old_project:
            if not old_project:
                return False
            return any(row.id == today.job.id for row in old_project.jobs)

    if has_job(commits[0]):
        return list(commits)
    first_with_job = bisect_left(commits, True, lo=1, key=has_job)
    if first_with_job == len(commits):
        return list(commits)

    adding_commit = commits[first_with_job]
    with open_commit(project, working_tree, adding_commit.hash) as opened:
        if is_defined_as_today(today, opened):
            return list(commits)
    logger.debug("%s adds the test with another definition, so it runs with both", adding_commit.short)
    return [*commits[:first_with_job], replace(adding_commit, as_today=True), *commits[first_with_job:]]


def is_ancestor(root: Path, commit: str, other: str) -> bool:
    """Return whether `commit` is an ancestor of `other`, and not the same commit. Both are full hashes."""
    if commit == other:
        return False
    return git.output(root, "merge-base", "--", commit, other, check=False) == commit


def _git_log(root: Path, *arguments: str) -> list[Commit]:
    """Return the commits that `git log` lists for these arguments."""
    output = git.output(root, "log", "--no-show-signature", "-z", "--format=%H%n%P%n%s%n%b", *arguments, "--")
    commits = []
    for entry in output.split("\0"):
        if not entry:
            continue
        commit_hash, parents, subject, body = f"{entry}\n".split("\n", 3)
        revert = _REVERT_MESSAGE.search(body)
        reverted_hash = revert[1] if revert else ""
        commits.append(Commit(commit_hash, subject, tuple(parents.split()), reverted_hash))
    return commits
