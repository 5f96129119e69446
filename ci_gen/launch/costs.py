"""Estimates what jobs will cost in GPU-hours: the maximum, and with a history also the expected cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ci_gen.base.errors import InputError
from ci_gen.pipelines.long_jobs import find_long_jobs
from ci_gen.plan.case_loader import CaseLoader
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

    one_repeat_each = {job.id: 1 for job in jobs}
    return expected_seconds(project.config.root, history_setting, one_repeat_each, on_note)


def estimate_costs(
    jobs: Sequence[Job], project: Project, options: RunOptions, durations: Durations
) -> list[Cost]:
    """Return the cost of each job. A test that is compared with another run pays for both."""
    reference_jobs: Mapping[str, Job]
    if options.against:
        reference_jobs = {}
    else:
        reference_jobs = find_long_jobs(jobs, project, options).references
    cases = CaseLoader(project.config)

    costs = []
    for job in jobs:
        runs = [job]
        remark = ""
        reference = reference_jobs.get(job.id)
        if options.against and _compares_values(job, cases, options):
            runs.append(job)  # It also runs at the base commit.
        elif reference and _compares_values(job, cases, options):
            runs.append(reference)
            remark = f"with its reference {reference.id}"
        max_hours = sum(run.gpu_hours for run in runs)
        costs.append(Cost(max_hours, _expected_hours(job, runs, durations), remark))
    return costs


def _expected_hours(job: Job, runs: Sequence[Job], durations: Durations) -> float | None:
    """Return the GPU-hours that a job's runs usually take, or None if the history does not know."""
    if durations is None:
        return None
    uses_gpus = any(run.gpu_hours for run in runs)
    if uses_gpus and job.id not in durations:
        return None

    # A reference that only ever runs beside its test has no history, and is taken to last as long.
    default_seconds = durations.get(job.id, 0)
    hours = 0.0
    for run in runs:
        seconds = durations.get(run.id, default_seconds) * run.n_repeat
        share_of_limit = min(seconds / run.time_limit, 1)
        hours += share_of_limit * run.gpu_hours
    return hours


def _compares_values(job: Job, cases: CaseLoader, options: RunOptions) -> bool:
    """Return whether the job compares its values with anything. Assume so if its test cannot be loaded."""
    if job.skip:
        return False
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
    except InputError:
        return True
    return not case.not_compared
