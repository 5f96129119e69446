"""Works out what each job needs from GitLab or GitHub: which runner, and for how long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.base.errors import Problem, bad_input
from ci_gen.clusters.settings import Cluster
from ci_gen.pipelines.request import PipelineRequest
from ci_gen.pipelines.settings import RunnerSettings
from ci_gen.plan.job import Job
from ci_gen.plan.options import REPEATS_TO_DECIDE, RunOptions, apply_options, cluster_of, launch_arguments

SET_UP_MINUTES = 10  # for installing ci-gen
CLEAN_UP_MINUTES = 15  # for cancelling what the launcher left running, and uploading the results
_MINUTES_PER_DAY = 24 * 60


@dataclass(frozen=True)
class CiJob:
    """The GitLab or GitHub job that calls `ci-gen launch` for one of the project's jobs."""

    job: Job
    launch_arguments: Sequence[str]
    cluster: Cluster | None  # None for a skipped job, which any runner can report
    runner_tags: tuple[str, ...]
    minutes: int  # the longest that the set-up and the launcher may take, without the clean-up
    is_release: bool


def plan_ci_jobs(request: PipelineRequest, runners: RunnerSettings) -> list[CiJob]:
    """Return a CI job for each requested job.

    They are sorted by id, so that moving a row in a recipe does not change the pipeline.
    """
    _check_ids(request.jobs)
    # Copying the options is slow, so it is done once per cluster and not once per job.
    options_by_cluster = {
        name: replace(request.options, cluster=name) for name in request.project.config.clusters
    }
    ci_jobs = []
    for job in sorted(request.jobs, key=lambda job: job.id):
        if job.skip:
            ci_jobs.append(_skipped_ci_job(job, request, runners))
        else:
            ci_jobs.append(_running_ci_job(job, request, runners, options_by_cluster))
    return ci_jobs


def time_limit_warnings(ci_jobs: Sequence[CiJob], max_minutes: int, service: str) -> list[Problem]:
    """Return a warning about the first job that may need longer than the CI service allows, if any.

    Release tests are left out.
    """
    for ci_job in ci_jobs:
        if ci_job.is_release or ci_job.minutes + CLEAN_UP_MINUTES <= max_minutes:
            continue
        days = max_minutes // _MINUTES_PER_DAY
        message = f"{ci_job.job.id} may need longer than the {days} days that {service} allows"
        hint = "Lower its time limit, or its cluster's retries or queue_timeout."
        return [Problem(message, hint, ci_job.job.source)]
    return []


def _check_ids(jobs: Sequence[Job]) -> None:
    """Raise if an id could not be passed to the report job, which reads one id per line."""
    for job in jobs:
        if not job.id.isprintable() or job.id != job.id.strip():
            message = f"the id {job.id!r} has a control character, or a space at one end"
            raise bad_input(message, "Remove it from the name.", job.source)


def _skipped_ci_job(job: Job, request: PipelineRequest, runners: RunnerSettings) -> CiJob:
    """Return a CI job that only reports that its job is skipped."""
    return CiJob(
        job=job,
        launch_arguments=launch_arguments(job, request.options),
        cluster=None,
        runner_tags=runners.tags,
        minutes=SET_UP_MINUTES,
        is_release=False,
    )


def _running_ci_job(
    job: Job, request: PipelineRequest, runners: RunnerSettings, options_by_cluster: dict[str, RunOptions]
) -> CiJob:
    """Return a CI job with enough time for the worst case of its job, and of its SAME_AS reference."""
    config = request.project.config
    options = request.options
    cluster = cluster_of(job, config, options)
    seconds = _worst_case_seconds(job, cluster, options)
    launch_options = options_by_cluster[cluster.name]

    reference = request.long_jobs.references.get(job.id)
    if reference and not options.against:
        reference_cluster = cluster_of(reference, config, options)
        seconds += reference_cluster.worst_case_seconds(reference.time_limit, gpus=reference.gpus)
        if reference_cluster is not cluster:
            # Passing --cluster would move the reference to the test's hardware.
            launch_options = options

    is_release = job.id in request.long_jobs.releases
    if is_release:
        seconds = max(seconds, runners.release_timeout)

    return CiJob(
        job=job,
        launch_arguments=launch_arguments(job, launch_options),
        cluster=cluster,
        runner_tags=cluster.common.runner_tags or runners.tags,
        minutes=SET_UP_MINUTES + math.ceil(seconds / 60),
        is_release=is_release,
    )


def _worst_case_seconds(job: Job, cluster: Cluster, options: RunOptions) -> int:
    """Return the longest that the launcher may need for a job, with queueing and retries."""
    time_limit = job.time_limit
    if options.against:
        time_limit *= 2  # Both commits run in one allocation.
    # A job with few repeats is run again before a timing alone fails it.
    repeats = apply_options(job, options).n_repeat
    confirming_attempts = max(REPEATS_TO_DECIDE - repeats, 0)
    return cluster.worst_case_seconds(time_limit, confirming_attempts, job.gpus)
