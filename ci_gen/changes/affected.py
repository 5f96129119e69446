"""--changed-since: a job is left out only when every changed file is known not to reach it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ci_gen.base import git
from ci_gen.base.errors import InputError, Problem
from ci_gen.base.text import some
from ci_gen.changes.jobs import Revision, job_changes
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.change_impact import ChangeImpact, ImpactReason, Tie
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection, select

_PIPELINE_SECTIONS = ("install", "gitlab", "github")


@dataclass(frozen=True)
class JobDecision:
    job: Job
    keep: bool
    reason: str


def decide(project: Project, selection: Selection, options: RunOptions) -> list[JobDecision]:
    """One for each selected row."""
    rows, revision, root = select(project, selection), selection.changed_since, project.config.root

    def keep_all(reason: str) -> list[JobDecision]:
        return [JobDecision(row, True, reason) for row in rows]

    git.top_level(root)
    if git.resolve(root, revision) is None and git.is_shallow(root):
        return keep_all(f"the clone is too shallow to hold {revision}")
    base = git.merge_base(root, git.require_commit(root, revision))
    if base is None:
        return keep_all(f"the clone holds no common ancestor with {revision}; it may be too shallow")
    faults: list[Problem] = []
    try:
        with project_at(project.config, base, faults) as old:
            if faults:
                raise InputError(*faults)
            if old is None:
                return keep_all("it is new")
            if _is_new_config(old.config, project.config):
                return keep_all("ci-gen.yaml is new")
            for section in _PIPELINE_SECTIONS:
                if old.config.document.get(section) != project.config.document.get(section):
                    return keep_all(f"'{section}' in ci-gen.yaml changed")
            check_clusters(old.config, options)
            then, now = Revision(old, select(old, selection, also_known=project)), Revision(project, rows)
            references = {_key(row): other for row in rows if (other := now.reference(row))}
            unselected = set(map(_key, references.values())) - set(map(_key, rows))
            for one in (then, now):
                one.rows = [*one.rows, *(job for job in one.project.jobs if _key(job) in unselected)]
            reasons = _reasons(then, now, base, options)
    except InputError:
        return keep_all(f"the project cannot be read at {revision}")
    decisions = []
    for row in rows:
        reason, other = reasons[_key(row)], references.get(_key(row))
        if not reason and other and reasons[_key(other)]:
            reason = f"it is held against {other.id}, where {reasons[_key(other)]}"
        decisions.append(JobDecision(row, bool(reason), reason or "none of its settings or files changed"))
    return decisions


def _is_new_config(old: Config, new: Config) -> bool:
    """A commit with no config is read with today's, which may exempt files only if it is the user's own."""
    if new.file is None or old.file != new.file:
        return False
    return new.file.name in git.index(new.root)


def _key(row: Job) -> tuple[str, str]:
    return row.id, row.scope


def _reasons(
    then: Revision, now: Revision, base: str, options: RunOptions
) -> dict[tuple[str, str], str | None]:
    """Why each of today's rows is kept."""
    by_settings = {
        _key(change.job): f"{some(change.settings, 3)} changed" if change.before else "it is new"
        for given in dict.fromkeys([RunOptions(), options])  # without them, these are what `diff` lists
        for change in job_changes(then, now, given)
    }
    root = now.project.config.root.resolve()
    top = git.top_level(root)
    changed = {os.path.relpath(path, root): path for path in git.changed_files(root, base)}
    at_base = git.files_at(top, base)
    added = {name for name, path in changed.items() if path.relative_to(top).as_posix() not in at_base}
    deleted = {name for name, path in changed.items() if not os.path.lexists(path)}

    # Both revisions are asked, so that a change cannot exempt itself.
    old, new = (ChangeImpact(one.project, one.cases, options) for one in (then, now))
    old_files = _ChangedFiles(old, [name for name in changed if not (name in added and new.belongs(name))])
    new_files = _ChangedFiles(new, [name for name in changed if not (name in deleted and old.belongs(name))])
    old_rows = {_key(row): row for row in then.rows}
    return {
        _key(row): by_settings.get(_key(row))
        or new_files.reaching(row, changed)
        or old_files.reaching(old_rows[_key(row)], changed)
        for row in now.rows
    }


class _ChangedFiles:
    def __init__(self, reach: ChangeImpact, names: Sequence[str]) -> None:
        self.reach = reach
        self.by_tie: dict[Tie, list[str]] = {}
        for name in names:
            for tie in reach.file_ties(name):
                self.by_tie.setdefault(tie, []).append(name)

    def reaching(self, job: Job, changed: Collection[str]) -> str | None:
        """Why one of them reaches the job."""
        if ties := [tie for tie in self.reach.job_ties(job) if tie in self.by_tie]:
            why, key = min(ties, key=lambda tie: (list(ImpactReason).index(tie[0]), tie[1]))
            first, count = self.by_tie[why, key][0], len(self.by_tie[why, key])
            return why.value.format(first) + (f" (and {count - 1:,} more)" if count > 1 else "")
        path = self.reach.cases.model_config_path(job)
        name = self.reach.name(path) if path else ""
        return ImpactReason.TEST_CASE.value.format(name) if name in changed else None
