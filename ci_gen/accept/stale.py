"""Finds the goldens that had no run, but that the change which was just accepted probably affects too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.accept.accept import GoldenUpdate
from ci_gen.accept.targets import golden_readers
from ci_gen.base.errors import InputError
from ci_gen.golden.read import load_golden
from ci_gen.metrics.series import Series, Value
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder


@dataclass(frozen=True)
class StaleGolden:
    """A golden that may be out of date."""

    path: Path
    scope: str  # A scope that would run its job.
    reason: str


@dataclass(frozen=True)
class _ChangedJob:
    """A job whose golden has just been given other values."""

    job: Job
    update: GoldenUpdate


def find_stale_goldens(project: Project, changes: Sequence[GoldenUpdate]) -> Iterator[StaleGolden]:
    """Yield the goldens that have no result and may be stale, in the environments in which others changed."""
    jobs_by_id = {job.id: job for job in project.jobs}
    changed = []
    for update in changes:
        if update.replaced:
            changed += [_ChangedJob(jobs_by_id[job_id], update) for job_id in update.ids]
    if not changed:
        return

    readers = list(golden_readers(project, CaseLoader(project.config)))
    handled = {update.path for update in changes}
    for job, path in readers:
        if JobFolder.of(project.config.results, job.id).result_file.exists():
            handled.add(path)

    for job, path in readers:
        same_environment = [other for other in changed if other.job.environment == job.environment]
        if not same_environment or path in handled:
            continue
        handled.add(path)
        reason = _reason_to_doubt(project, job, path, same_environment)
        if reason:
            yield StaleGolden(path, job.scope, reason)


def _reason_to_doubt(project: Project, job: Job, path: Path, changed: Sequence[_ChangedJob]) -> str | None:
    """Return why the job's golden at `path` has probably changed too, or None if nothing suggests that."""
    if any(other.update.path.parent == path.parent for other in changed):
        return "the same test case"

    twin = _find_twin(job, path, changed)
    if twin:
        return f"its numbers were those of {twin.id}"

    same_model = [other for other in changed if other.job.model == job.model]
    changed_ids = {other.job.id for other in same_model if other.update.old_numerics}
    ids_with_result = set()
    for row in project.jobs:
        if row.model != job.model or row.environment != job.environment:
            continue
        if JobFolder.of(project.config.results, row.id).last_result():
            ids_with_result.add(row.id)
    if len(changed_ids) > 1 and 2 * len(changed_ids) > len(ids_with_result):
        return f"most {job.model} tests that ran have changed"
    return None


def _find_twin(job: Job, path: Path, changed: Sequence[_ChangedJob]) -> Job | None:
    """Return a changed job whose old curve began with the same value as the golden's at `path`.

    Two tests with the same first loss have the same model, data and seed.
    """
    changed_metrics: set[str] = set()
    for other in changed:
        changed_metrics.update(other.update.old_numerics)
    try:
        golden = load_golden(path, job.platform.name)
        common_metrics = changed_metrics.intersection(golden.metric_names)
        first_values = {name: _first_value(golden.series(name)) for name in common_metrics}
    except InputError:
        return None  # `ci-gen lint` reports it.

    for other in changed:
        for name, old_series in other.update.old_numerics.items():
            first_value = _first_value(old_series)
            # Many unrelated curves begin with zero.
            if first_value and first_value == first_values.get(name):
                return other.job
    return None


def _first_value(series: Series) -> Value | None:
    return next(iter(series.values.values()), None)
