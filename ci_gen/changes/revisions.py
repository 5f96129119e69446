"""Holds the jobs of one revision of a project, and lists how those of two revisions differ."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.plan.case import Case
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.job_settings import comparable_settings
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.same_as import reference_of

RowKey = tuple[str, str]  # a job's id and a scope
ChangedSettings = Mapping[str, tuple[str | None, str | None]]  # the old and the new value, by name


def row_key(job: Job) -> RowKey:
    """Return what identifies a row in any revision."""
    return job.id, job.scope


class _CachedCases(CaseLoader):
    """Loads each row's test case only once. Comparing two revisions asks for it several times."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._cases_by_row: dict[tuple[RowKey, bool], Case] = {}

    def of(self, job: Job, *, lightweight: bool = False) -> Case:
        """Return a row's test case."""
        key = (row_key(job), lightweight)
        if key not in self._cases_by_row:
            self._cases_by_row[key] = super().of(job, lightweight=lightweight)
        return self._cases_by_row[key]


class Revision:
    """A project as one commit or the working tree has it, with the rows that are to be compared."""

    def __init__(self, project: Project, rows: Sequence[Job]) -> None:
        self.project = project
        self.rows = rows
        self.cases: CaseLoader = _CachedCases(project.config)

    def case(self, job: Job, options: RunOptions | None = None) -> Case | None:
        """Return a row's test case, or None if its model config is missing or invalid."""
        lightweight = options is not None and options.enable_lightweight_mode
        try:
            return self.cases.of(job, lightweight=lightweight)
        except InputError:
            return None

    def reference(self, job: Job) -> Job | None:
        """Return the job that a row's SAME_AS names, or None if it has no SAME_AS or an invalid one."""
        try:
            return reference_of(job, self.project, self.cases)
        except InputError:
            return None


@dataclass(frozen=True)
class JobVersion:
    """A row as one revision defines it."""

    job: Job
    revision: Revision

    @property
    def case(self) -> Case | None:
        """The row's test case, or None if its model config is missing or invalid."""
        return self.revision.case(self.job)

    @property
    def reference(self) -> Job | None:
        """The job that the row's SAME_AS names, if any."""
        return self.revision.reference(self.job)

    def path_of(self, file: Path) -> str:
        """Return a file's path from the project's root, which is the same in every revision."""
        return os.path.relpath(file, self.revision.project.config.root)


@dataclass(frozen=True)
class JobChange:
    """A row that was added, removed or changed."""

    before: Job | None  # None if it was added
    after: Job | None  # None if it was removed
    settings: ChangedSettings  # empty unless it was changed

    @property
    def job(self) -> Job:
        """The row's newest version."""
        job = self.after or self.before
        assert job
        return job

    @property
    def kind(self) -> str:
        """One of "added", "removed" and "changed"."""
        if self.before is None:
            return "added"
        if self.after is None:
            return "removed"
        return "changed"


def job_changes(old: Revision | None, new: Revision, options: RunOptions) -> list[JobChange]:
    """Return the added and changed rows, and then the removed ones. `old` is None for a new project."""
    if old is None:
        return [JobChange(None, job, {}) for job in new.rows]

    unmatched_old_jobs = {row_key(job): job for job in old.rows}
    changes = []
    for job in new.rows:
        old_job = unmatched_old_jobs.pop(row_key(job), None)
        if old_job is None:
            changes.append(JobChange(None, job, {}))
            continue
        settings = _changed_settings(JobVersion(old_job, old), JobVersion(job, new), options)
        if settings:
            changes.append(JobChange(old_job, job, settings))

    for old_job in unmatched_old_jobs.values():
        changes.append(JobChange(old_job, None, {}))
    return changes


def _changed_settings(old: JobVersion, new: JobVersion, options: RunOptions) -> ChangedSettings:
    """Return the settings that differ. If none does, return the hidden properties that differ."""
    changed = _differing_values(resolved_settings(old, options), resolved_settings(new, options))
    if changed:
        return changed
    return _differing_values(_hidden_properties(old, options), _hidden_properties(new, options))


def _differing_values(old: Mapping[str, str], new: Mapping[str, str]) -> ChangedSettings:
    differing = {}
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            differing[name] = (old.get(name), new.get(name))
    return differing


def resolved_settings(version: JobVersion, options: RunOptions) -> dict[str, str]:
    """Return all of a row's settings as text, in a form that can be compared between revisions."""
    revision = version.revision
    return comparable_settings(version.job, revision.project, revision.cases, options)


def _hidden_properties(version: JobVersion, options: RunOptions) -> dict[str, str]:
    """Return what can change while every setting reads the same, as when two flags swap places."""
    job = version.job
    smi_name = None
    if job.platform.accelerator:
        smi_name = job.platform.accelerator.smi_name
    properties = {"placeholders": str(job.placeholders()), "accelerator": str(smi_name)}

    if job.block.quarantine:
        properties["quarantine"] = str(job.block.quarantine)

    reference = version.reference
    if reference:
        properties["reference"] = f"{reference.id} ({reference.scope})"

    case = version.revision.case(job, options)
    if case:
        commands = [
            (step.arguments, step.resumed_run_arguments, list(step.env.items())) for step in case.steps
        ]
        rules = [case.checks.rule(metric) for metric in case.checks.metrics]
        properties["the order or quoting of its arguments or variables"] = repr(commands)
        properties["the order of its CHECKS"] = repr(rules)
    return properties
