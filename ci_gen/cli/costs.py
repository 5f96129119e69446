"""What jobs will cost: the most, and with a history also what to expect."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from ci_gen.base.errors import InputError
from ci_gen.cli.output import note
from ci_gen.pipelines.long_jobs import long_jobs
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.reports.job_list import Cost

Durations = dict[str, float] | None  # seconds a repeat, by id; None with no history


def durations(project: Project, jobs: Sequence[Job]) -> Durations:
    if not (setting := project.config.document.get("history")):
        return None
    from ci_gen.history.lookup import expected_seconds

    return expected_seconds(project.config.root, setting, {job.id: 1 for job in jobs}, note)


def costs(jobs: Sequence[Job], project: Project, options: RunOptions, seconds: Durations) -> list[Cost]:
    """A test that is held against another run pays for both."""
    references = {} if options.against else long_jobs(jobs, project, options).references
    compares = _comparing(project, options)

    def cost(job: Job) -> Cost:
        other, remark = None, ""
        if options.against and not job.skip and compares(job):
            other = job
        elif job.id in references and not job.skip and compares(job):
            other, remark = references[job.id], f"with its reference {references[job.id].id}"
        runs = [job, other] if other else [job]
        most = sum(run.gpu_hours for run in runs)
        if seconds is None or (job.id not in seconds and most):
            return Cost(most, None, remark)
        # A reference that only ever runs beside its test has no history, and is taken to last as long.
        each = [seconds.get(run.id, seconds.get(job.id, 0)) * run.n_repeat for run in runs]
        shares = (min(took / run.time_limit, 1) for took, run in zip(each, runs, strict=True))
        return Cost(most, sum(share * run.gpu_hours for share, run in zip(shares, runs, strict=True)), remark)

    return list(map(cost, jobs))


def _comparing(project: Project, options: RunOptions) -> Callable[[Job], bool]:
    from ci_gen.plan.case_loader import Cases

    cases = Cases(project.config)

    def compares(job: Job) -> bool:
        with contextlib.suppress(InputError):
            return not cases.of(job, lightweight=options.enable_lightweight_mode).not_compared
        return True

    return compares
