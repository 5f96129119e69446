"""How the jobs of an earlier revision differ from today's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.resolved import comparable_settings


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

    @property
    def gpu_hours(self) -> float:
        return (self.after.gpu_hours if self.after else 0) - (self.before.gpu_hours if self.before else 0)


def job_changes(
    old: Project | None, old_rows: Sequence[Job], new: Project, new_rows: Sequence[Job], options: RunOptions
) -> list[JobChange]:
    before = {(job.id, job.scope): job for job in old_rows}
    old_cases, new_cases = Cases((old or new).config), Cases(new.config)
    changes = []
    for job in new_rows:
        earlier = before.pop((job.id, job.scope), None)
        if old is None or earlier is None:
            changes.append(JobChange(None, job, {}))
            continue
        then, now = (
            comparable_settings(earlier, old, old_cases, options),
            comparable_settings(job, new, new_cases, options),
        )
        names = (name for name in {**now, **then} if then.get(name) != now.get(name))
        if differing := {name: (then.get(name), now.get(name)) for name in names}:
            changes.append(JobChange(earlier, job, differing))
    return changes + [JobChange(job, None, {}) for job in before.values()]
