"""What each job asks of a CI service: which runner, and for how long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.base.errors import Problem, bad_input
from ci_gen.clusters.settings import Cluster
from ci_gen.pipelines.request import Request
from ci_gen.pipelines.settings import Runners
from ci_gen.plan.job import Job
from ci_gen.plan.options import REPEATS_TO_DECIDE, apply_options, cluster_of, launch_arguments

SET_UP_MINUTES = 10  # installing ci-gen
CLEAN_UP_MINUTES = 15  # cancelling what the launcher left, and uploading the results


@dataclass(frozen=True)
class Booking:
    job: Job
    arguments: Sequence[str]  # of `ci-gen launch`
    cluster: Cluster | None  # None for a skipped job, which any runner can report
    runner_tags: tuple[str, ...]
    minutes: int  # for the set-up and the launcher
    is_release: bool


def book(request: Request, runners: Runners) -> list[Booking]:
    """In the order of their ids, so that moving a row in a recipe does not change the pipeline."""
    _check_ids(request.jobs)
    config, options = request.project.config, request.options
    bookings = []
    on_cluster = {name: replace(options, cluster=name) for name in config.clusters}
    for job in sorted(request.jobs, key=lambda job: job.id):
        if job.skip:
            arguments = launch_arguments(job, options)
            bookings.append(Booking(job, arguments, None, runners.tags, SET_UP_MINUTES, False))
            continue
        cluster = cluster_of(job, config, options)
        sides = 2 if options.against else 1  # which share one allocation
        confirming = max(REPEATS_TO_DECIDE - apply_options(job, options).n_repeat, 0)
        seconds = cluster.worst_case_seconds(sides * job.time_limit, confirming, job.gpus)
        passed_on = on_cluster[cluster.name]
        if not options.against and (reference := request.long_jobs.references.get(job.id)):
            elsewhere = cluster_of(reference, config, options)
            seconds += elsewhere.worst_case_seconds(reference.time_limit, gpus=reference.gpus)
            if elsewhere is not cluster:
                passed_on = options  # --cluster would move the reference to the test's hardware
        is_release = job.id in request.long_jobs.releases
        minutes = SET_UP_MINUTES + math.ceil(max(seconds, runners.release_timeout if is_release else 0) / 60)
        tags = cluster.common.runner_tags or runners.tags
        bookings.append(Booking(job, launch_arguments(job, passed_on), cluster, tags, minutes, is_release))
    return bookings


def _check_ids(jobs: Sequence[Job]) -> None:
    """The report gets the planned ids one a line."""
    for job in jobs:
        if not job.id.isprintable() or job.id != job.id.strip():
            message = f"the id {job.id!r} has a control character, or a space at one end"
            raise bad_input(message, "Remove it from the name.", job.source)


def overlong(bookings: Sequence[Booking], most_minutes: int, service: str) -> list[Problem]:
    """A warning about the first job that may need longer than the service lets it run."""
    return [
        Problem(
            f"{booking.job.id} may need longer than the {most_minutes // 1440} days that {service} allows",
            "Lower its time limit, or its cluster's retries or queue_timeout.",
            booking.job.source,
        )
        for booking in bookings
        if booking.minutes + CLEAN_UP_MINUTES > most_minutes and not booking.is_release
    ][:1]
