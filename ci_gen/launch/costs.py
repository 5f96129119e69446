"""Estimates what jobs will cost in GPU-hours: the most, and with a history also what to expect."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ci_gen.base.errors import InputError
from ci_gen.pipelines.long_jobs import long_jobs
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.reports.job_list import Cost

Durations = dict[str, float] | None  # the seconds that one repeat takes, by job id; None with no history


def past_durations(project: Project, jobs: Sequence[Job], on_note: Callable[[str], None]) -> Durations:
    """Return how long one repeat of each job usually takes, as far as the project's history knows."""
    history_setting = project.config.document.get("history")
    if not history_setting:
        return None
    from ci_gen.history.lookup import expected_seconds

    return expected_seconds(project.config.root, history_setting, {job.id: 1 for job in jobs}, on_note)


def estimate_costs(
    jobs: Sequence[Job], project: Project, options: RunOptions, durations: Durations
) -> list[Cost]:
    """Return the cost of each job. A test that is compared with another run pays for both."""
    reference_of = {} if options.against else long_jobs(jobs, project, options).references
    cases = Cases(project.config)

    costs = []
    for job in jobs:
        other_run = job if options.against else reference_of.get(job.id)
        runs = [job]
        remark = ""
        if other_run and not job.skip and _compares(job, cases, options):
            runs.append(other_run)
            if not options.against:
                remark = f"with its reference {other_run.id}"
        most = sum(run.gpu_hours for run in runs)
        costs.append(Cost(most, _expected_hours(job, runs, durations), remark))
    return costs


def _expected_hours(job: Job, runs: Sequence[Job], durations: Durations) -> float | None:
    """Return the GPU-hours that a job's runs usually take, or None if the history does not know."""
    uses_gpus = any(run.gpu_hours for run in runs)
    if durations is None or (job.id not in durations and uses_gpus):
        return None
    hours = 0.0
    for run in runs:
        # A reference that only ever runs beside its test has no history, and is taken to last as long.
        seconds = durations.get(run.id, durations.get(job.id, 0)) * run.n_repeat
        share_of_limit = min(seconds / run.time_limit, 1)
        hours += share_of_limit * run.gpu_hours
    return hours


def _compares(job: Job, cases: Cases, options: RunOptions) -> bool:
    """Say whether the job compares its values with anything. One that cannot be loaded is taken to."""
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
    except InputError:
        return True
    return not case.not_compared
