"""Goldens that no run spoke for, although what was just accepted gives a reason to doubt them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.accept.accept import GoldenUpdate
from ci_gen.accept.targets import readers
from ci_gen.base.errors import InputError
from ci_gen.golden.read import load_golden
from ci_gen.metrics.series import Series
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder


@dataclass(frozen=True)
class Stale:
    path: Path
    scope: str  # one that would run it
    reason: str


def left_behind(project: Project, changes: Sequence[GoldenUpdate]) -> Iterator[Stale]:
    """Only among the environments that changed."""
    by_id = {job.id: job for job in project.jobs}
    moved = [(by_id[job_id], change) for change in changes if change.replaced for job_id in change.ids]
    if not moved:
        return
    reading = list(readers(project, Cases(project.config)))
    tried = {change.path for change in changes}
    tried |= {
        path for job, path in reading if JobFolder.of(project.config.results, job.id).result_file.exists()
    }
    for job, path in reading:
        nearby = [(other, change) for other, change in moved if other.environment == job.environment]
        if nearby and path not in tried:
            tried.add(path)
            if reason := _reason(project, job, path, nearby):
                yield Stale(path, job.scope, reason)


def _reason(project: Project, job: Job, path: Path, moved: Sequence[tuple[Job, GoldenUpdate]]) -> str | None:
    if any(change.path.parent == path.parent for _, change in moved):
        return "the same test case"
    if twin := _twin(job, path, moved):
        return f"its numbers were those of {twin.id}"
    changed = {other.id for other, change in moved if other.model == job.model and change.numerics}
    family = [row for row in project.jobs if (row.model, row.environment) == (job.model, job.environment)]
    ran = {row.id for row in family if JobFolder.of(project.config.results, row.id).last_result()}
    if len(changed) > 1 and 2 * len(changed) > len(ran):
        return f"most {job.model} tests that ran have changed"
    return None


def _twin(job: Job, path: Path, moved: Sequence[tuple[Job, GoldenUpdate]]) -> Job | None:
    """A job whose loss began as this golden's does, and so has the same model, data and seed."""
    try:
        golden = load_golden(path, job.platform.name)
        names = {name for _, change in moved for name in change.numerics} & {*golden.metric_names}
        starts = {name: _start(golden.series(name)) for name in names}
    except InputError:
        return None  # lint names it
    pairs = ((other, item) for other, change in moved for item in change.numerics.items())
    return next(
        (other for other, (name, old) in pairs if (one := _start(old)) and one == starts.get(name)), None
    )


def _start(series: Series) -> object:
    return next(iter(series.values.values()), None)
