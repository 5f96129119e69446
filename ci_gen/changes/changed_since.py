"""Decides which jobs `--changed-since` keeps.

A job is left out only if every changed file is known not to affect it.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ci_gen.base import git
from ci_gen.base.errors import InputError, Problem
from ci_gen.base.text import list_some
from ci_gen.changes.revisions import Revision, RowKey, job_changes, row_key
from ci_gen.plan.change_impact import ChangeImpact, ImpactReason, Tie
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.project import Project
from ci_gen.plan.project_at_commit import project_at
from ci_gen.plan.selection import Selection, select

logger = logging.getLogger(__name__)

# The sections of ci-gen.yaml that affect every CI job without showing in any job's settings.
_PIPELINE_SECTIONS = ("install", "gitlab", "github")


@dataclass(frozen=True)
class JobDecision:
    """Whether `--changed-since` keeps a row, and why."""

    job: Job
    keep: bool
    reason: str


def decide_jobs(project: Project, selection: Selection, options: RunOptions) -> list[JobDecision]:
    """Decide for each selected row whether the changes since `selection.changed_since` may affect it.

    Every row is kept if that revision cannot be compared with the working tree.
    """
    rows = select(project, selection)
    revision = selection.changed_since
    root = project.config.root

    git.top_level(root)  # This raises outside a repository.
    if git.resolve(root, revision) is None and git.is_shallow(root):
        return _keep_all(rows, f"the clone is too shallow to hold {revision}")
    base = git.merge_base(root, git.require_commit(root, revision))
    if base is None:
        return _keep_all(rows, f"the clone holds no common ancestor with {revision}; it may be too shallow")
    logger.debug("looking for changes since %s, the merge base with %s", base, revision)

    problems: list[Problem] = []
    try:
        with project_at(project.config, base, problems) as old_project:
            if problems:
                raise InputError(*problems)
            if old_project is None:
                return _keep_all(rows, "it is new")
            config_change = _config_change_for_all_jobs(old_project.config, project.config)
            if config_change:
                return _keep_all(rows, config_change)

            check_clusters(old_project.config, options)
            old = Revision(old_project, select(old_project, selection, also_known=project))
            new = Revision(project, rows)
            return _decide_each_row(old, new, base, options)
    except InputError:
        return _keep_all(rows, f"the project cannot be read at {revision}")


def _keep_all(rows: Sequence[Job], reason: str) -> list[JobDecision]:
    logger.debug("keeping every job: %s", reason)
    return [JobDecision(row, keep=True, reason=reason) for row in rows]


def _config_change_for_all_jobs(old: Config, new: Config) -> str | None:
    """Describe a change to ci-gen.yaml that may affect every job, or return None if there is none."""
    if _is_config_added(old, new):
        return "ci-gen.yaml is new"
    for section in _PIPELINE_SECTIONS:
        if old.document.get(section) != new.document.get(section):
            return f"'{section}' in ci-gen.yaml changed"
    return None


def _is_config_added(old: Config, new: Config) -> bool:
    """Return whether the change itself adds ci-gen.yaml to git.

    A commit without a config is read with today's file. That file may exempt other files only if it
    is the user's own untracked config, and not a part of the change.
    """
    if new.file is None or old.file != new.file:
        return False  # Today there is no config, or the old commit has its own.
    return new.file.name in git.index(new.root)


def _decide_each_row(old: Revision, new: Revision, base: str, options: RunOptions) -> list[JobDecision]:
    """Keep each row of `new` that the change affects, or whose SAME_AS reference it affects."""
    selected_rows = new.rows
    references = {}
    for row in selected_rows:
        reference = new.reference(row)
        if reference:
            references[row_key(row)] = reference

    # A reference must be examined even if it is not selected.
    reference_keys = {row_key(reference) for reference in references.values()}
    unselected_keys = reference_keys - {row_key(row) for row in selected_rows}
    for revision in (old, new):
        unselected_rows = [job for job in revision.project.jobs if row_key(job) in unselected_keys]
        revision.rows = [*revision.rows, *unselected_rows]
    reasons = _reasons_to_keep(old, new, base, options)

    decisions = []
    for row in selected_rows:
        reference = references.get(row_key(row))
        if row_key(row) in reasons:
            decision = JobDecision(row, keep=True, reason=reasons[row_key(row)])
        elif reference and row_key(reference) in reasons:
            reason = f"it is compared with {reference.id}, where {reasons[row_key(reference)]}"
            decision = JobDecision(row, keep=True, reason=reason)
        else:
            decision = JobDecision(row, keep=False, reason="none of its settings or files changed")
        decisions.append(decision)
    return decisions


def _reasons_to_keep(old: Revision, new: Revision, base: str, options: RunOptions) -> dict[RowKey, str]:
    """Return why the change affects each row of `new`. Rows that it does not affect are left out."""
    settings_reasons = _changed_settings(old, new, options)
    old_files, new_files = _changed_files(old, new, base, options)
    old_rows = {row_key(row): row for row in old.rows}

    reasons = {}
    for row in new.rows:
        key = row_key(row)
        reason = settings_reasons.get(key)
        if reason is None:
            reason = new_files.effect_on(row)
        if reason is None:
            # The old revision is asked too, so that a change cannot exempt itself.
            reason = old_files.effect_on(old_rows[key])
        if reason is not None:
            reasons[key] = reason
    return reasons


def _changed_settings(old: Revision, new: Revision, options: RunOptions) -> dict[RowKey, str]:
    """Describe each row that is new, or whose settings differ with or without the run options."""
    # Comparing without the options finds everything that `ci-gen diff` lists.
    option_sets = [RunOptions()]
    if options != RunOptions():
        option_sets.append(options)

    reasons = {}
    for option_set in option_sets:
        for change in job_changes(old, new, option_set):
            if change.before:
                reasons[row_key(change.job)] = f"{list_some(change.settings, 3)} changed"
            else:
                reasons[row_key(change.job)] = "it is new"
    return reasons


def _changed_files(
    old: Revision, new: Revision, base: str, options: RunOptions
) -> tuple[_ChangedFiles, _ChangedFiles]:
    """Return the files that changed since `base`, as the old and as the new revision sees them."""
    root = new.project.config.root.resolve()
    top = git.top_level(root)
    changed_paths = {os.path.relpath(path, root): path for path in git.changed_files(root, base)}
    files_at_base = git.files_at(top, base)
    old_impact = ChangeImpact(old.project, old.cases, options)
    new_impact = ChangeImpact(new.project, new.cases, options)

    # A revision cannot know a recipe or a test case's file that only the other one has.
    # It would take that for unclaimed code, which affects every job, so it is not asked about it.
    old_names = []
    new_names = []
    for name, path in changed_paths.items():
        is_added = path.relative_to(top).as_posix() not in files_at_base
        if not (is_added and new_impact.belongs(name)):
            old_names.append(name)
        is_deleted = not os.path.lexists(path)
        if not (is_deleted and old_impact.belongs(name)):
            new_names.append(name)

    old_files = _ChangedFiles(old_impact, old_names, all_names=changed_paths.keys())
    new_files = _ChangedFiles(new_impact, new_names, all_names=changed_paths.keys())
    return old_files, new_files


class _ChangedFiles:
    """The changed files, indexed by how one revision ties them to its jobs.

    A file affects a job if they have a tie in common. A tie is a reason with a path or a glob.
    """

    def __init__(self, impact: ChangeImpact, names: Sequence[str], all_names: Collection[str]) -> None:
        """Index `names`. `all_names` also has the changed files that this revision is not asked about."""
        self.impact = impact
        self.all_names = all_names
        self.names_by_tie: dict[Tie, list[str]] = {}
        for name in names:
            for tie in impact.file_ties(name):
                self.names_by_tie.setdefault(tie, []).append(name)

    def effect_on(self, job: Job) -> str | None:
        """Return the most relevant reason why a changed file affects the job, or None if none does."""
        shared_ties = [tie for tie in self.impact.job_ties(job) if tie in self.names_by_tie]
        if shared_ties:
            return self._describe(min(shared_ties, key=_relevance))

        model_config = self.impact.cases.model_config_path(job)
        if model_config:
            name = self.impact.name(model_config)
            if name in self.all_names:
                return ImpactReason.TEST_CASE.value.format(name)
        return None

    def _describe(self, tie: Tie) -> str:
        """Return a sentence that names the first changed file with this tie, and counts the others."""
        reason, _ = tie
        names = self.names_by_tie[tie]
        text = reason.value.format(names[0])
        if len(names) > 1:
            text += f" (and {len(names) - 1:,} more)"
        return text


def _relevance(tie: Tie) -> tuple[int, str]:
    """Return a sort key that puts the most relevant tie first. ImpactReason is declared in that order."""
    reason, path = tie
    return list(ImpactReason).index(reason), path
