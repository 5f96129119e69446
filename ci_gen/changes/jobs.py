"""How the jobs of an earlier revision differ from today's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.plan.case import Case
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.resolved import comparable_settings
from ci_gen.plan.same_as import reference_of


class _RememberedCases(Cases):
    """Comparing two revisions asks for each row's case several times."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.known: dict[tuple[str, str, bool], Case] = {}

    def of(self, job: Job, *, lightweight: bool = False) -> Case:
        key = (job.id, job.scope, lightweight)
        if key not in self.known:
            self.known[key] = super().of(job, lightweight=lightweight)
        return self.known[key]


class Revision:
    """Some rows of a project, as one commit or the working tree has them."""

    def __init__(self, project: Project, rows: Sequence[Job]) -> None:
        self.project, self.rows = project, rows
        self.cases: Cases = _RememberedCases(project.config)

    def case(self, job: Job, options: RunOptions | None = None) -> Case | None:
        """None where its model config is missing or invalid."""
        try:
            return self.cases.of(job, lightweight=bool(options and options.enable_lightweight_mode))
        except InputError:
            return None

    def reference(self, job: Job) -> Job | None:
        """The job that it must be the same as. None also where that link is broken."""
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
        return self.revision.case(self.job)

    @property
    def reference(self) -> Job | None:
        return self.revision.reference(self.job)

    def path_of(self, file: Path) -> str:
        """Return a file's path from the project's root, which is the same in every revision."""
        return os.path.relpath(file, self.revision.project.config.root)


@dataclass(frozen=True)
class JobChange:
    before: Job | None
    after: Job | None
    settings: Mapping[str, tuple[str | None, str | None]]  # those that differ: old value, new value

    @property
    def job(self) -> Job:
        job = self.after or self.before
        assert job
        return job

    @property
    def kind(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"


def job_changes(old: Revision | None, new: Revision, options: RunOptions) -> list[JobChange]:
    before = {(job.id, job.scope): job for job in (old.rows if old else ())}
    changes = []
    for job in new.rows:
        earlier = before.pop((job.id, job.scope), None)
        if old is None or earlier is None:
            changes.append(JobChange(None, job, {}))
            continue
        for read in (_settings, _effects):
            then, now = read(earlier, old, options), read(job, new, options)
            names = (name for name in {**now, **then} if then.get(name) != now.get(name))
            if differing := {name: (then.get(name), now.get(name)) for name in names}:
                changes.append(JobChange(earlier, job, differing))
                break
    return changes + [JobChange(job, None, {}) for job in before.values()]


def _settings(job: Job, revision: Revision, options: RunOptions) -> dict[str, str]:
    return comparable_settings(job, revision.project, revision.cases, options)


def _effects(job: Job, revision: Revision, options: RunOptions) -> dict[str, str]:
    """What can change while every setting reads the same, as when two flags swap places."""
    accelerator = job.platform.accelerator
    effects = {"placeholders": job.placeholders(), "accelerator": accelerator and accelerator.smi_name}
    if job.block.quarantine:
        effects["quarantine"] = str(job.block.quarantine)
    if reference := revision.reference(job):
        effects["reference"] = f"{reference.id} ({reference.scope})"
    if case := revision.case(job, options):
        words = [(step.arguments, step.second_arguments, list(step.env.items())) for step in case.steps]
        effects |= {"the order or quoting of its arguments or variables": repr(words)}
        effects |= {"the order of its CHECKS": repr(list(map(case.checks.rule, case.checks.metrics)))}
    return {name: str(effect) for name, effect in effects.items()}
