"""What each job asks of a CI service: which runner, and for how long."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.clusters.settings import Cluster
from ci_gen.pipelines.settings import Runners
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of, launch_arguments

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


def book(
    jobs: Sequence[Job], config: Config, options: RunOptions, runners: Runners, releases: Collection[str]
) -> list[Booking]:
    """In the order of their ids, so that moving a row in a recipe does not change the pipeline."""
    _check_ids(jobs)
    bookings = []
    on_cluster = {name: replace(options, cluster=name) for name in config.clusters}
    places: dict[tuple[str, int], tuple[tuple[str, ...], int]] = {}
    for job in sorted(jobs, key=lambda job: job.id):
        if job.skip:
            arguments = launch_arguments(job, options)
            bookings.append(Booking(job, arguments, None, runners.tags, SET_UP_MINUTES, False))
            continue
        cluster = cluster_of(job, config, options)
        arguments = launch_arguments(job, on_cluster[cluster.name])
        key = (cluster.name, job.time_limit)
        if key not in places:
            tags = cluster.common.runner_tags or runners.tags
            places[key] = tags, cluster.worst_case_seconds(job.time_limit)
        tags, seconds = places[key]
        is_release = job.id in releases
        minutes = math.ceil(max(seconds, runners.release_timeout if is_release else 0) / 60)
        bookings.append(Booking(job, arguments, cluster, tags, SET_UP_MINUTES + minutes, is_release))
    return bookings


def release_tests(jobs: Sequence[Job], config: Config, options: RunOptions) -> Iterator[str]:
    """The ids of the jobs that span several windows.

    Only a model config tells, and reading them all would take longer than everything else that `generate`
    does. But the launcher starts no release test without --run-name.
    """
    if not options.run_name:
        return
    from ci_gen.plan.case import TestType
    from ci_gen.plan.case_loader import Cases

    cases = Cases(config)
    for job in jobs:
        try:
            if not job.skip and cases.of(job).kind is TestType.RELEASE:
                yield job.id
        except InputError:
            continue  # its own CI job will fail at once with this error, and the others still run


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
