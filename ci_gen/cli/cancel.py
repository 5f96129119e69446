"""`ci-gen cancel`: cancels the jobs that are still submitted to a cluster."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from ci_gen.base.errors import CiGenError, InputError, Problem, ServiceError
from ci_gen.base.text import matching
from ci_gen.cli.output import emit, note
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.launch.checkout import take_snapshot
from ci_gen.plan.config import Config, load_config
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, run_id
from ci_gen.submit.cancel import SubmissionSearch, SubmittedJob, cancel_recorded
from ci_gen.submit.copies import remove_unused
from ci_gen.submit.record import origin_of

logger = logging.getLogger(__name__)

_CANCELLED_AT_ONCE = 8


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
def command(ids: tuple[str, ...]) -> int:
    """Cancel the jobs that the results folder records as still submitted.

    'ci-gen launch' and 'ci-gen run' cancel their own jobs on SIGINT and SIGTERM. Use this command if one of
    them was killed outright, or runs in another terminal. Each ID, which may be a glob, narrows it to some
    jobs. It exits with 75 if a scheduler could not be reached.

    \b
    Examples:
      ci-gen cancel
      ci-gen cancel gpt/tiny/dev/dgx_h100
    """
    config = load_config(Path.cwd())
    search = _search_for_submissions(config, ids)
    submitted = search.found
    chosen = submitted
    if ids:
        chosen = _matching_jobs(submitted, ids)
    errors = search.errors + _cancel_all(chosen)

    # Copies of the code that no job needs any more.
    for folder in (config.results, *config.results.glob(".bisect/*/*")):
        remove_unused(THIS_MACHINE, folder)
    for error in errors:
        note(str(error))
    if not ids and not submitted and not errors:
        emit("nothing is submitted")
    return max((error.exit_code for error in errors), default=0)


def _search_for_submissions(config: Config, ids: Sequence[str]) -> SubmissionSearch:
    """Look for submitted jobs in the results folder, and in the workdir of each cluster."""
    search = SubmissionSearch(config.results)
    run = run_id(os.environ)
    # Generated CI jobs call this command after every launch, and need not log in to every host for that.
    are_all_on_record = bool(ids) and all(_was_launched_here(job_id, search, run) for job_id in ids)
    # A snapshot reads every file of the checkout, so it is taken only if a search asks for it.
    origin = functools.cache(lambda: origin_of(take_snapshot(config)))

    for cluster in config.clusters.values():
        if are_all_on_record and cluster.common.host:
            logger.debug("not searching the workdir of %s: the jobs were launched here", cluster.name)
            continue
        search.in_workdir(cluster, config.root, run, os.environ, origin)
    return search


def _was_launched_here(job_id: str, search: SubmissionSearch, run: str) -> bool:
    """Say whether the results folder has a record of whatever the job left on a cluster.

    That is so if it has a result of the current pipeline, or a submission record and no result.
    """
    if run == LOCAL_RUN:
        return False
    try:
        result = JobFolder.of(search.results, job_id).read_result()
    except InputError:
        return any(job.submission.job_id == job_id for job in search.found)
    return result.run == run


def _matching_jobs(submitted: Sequence[SubmittedJob], patterns: Sequence[str]) -> list[SubmittedJob]:
    """Return the jobs whose ids match a pattern, and print a line for each pattern that matches none."""
    submitted_ids = [job.submission.job_id for job in submitted]
    wanted_ids: set[str] = set()
    for pattern in patterns:
        matches = matching(pattern, submitted_ids)
        if not matches:
            emit(f"nothing is submitted for {pattern}")
        wanted_ids.update(matches)
    return [job for job in submitted if job.submission.job_id in wanted_ids]


def _cancel_all(jobs: Sequence[SubmittedJob]) -> list[CiGenError]:
    """Cancel the jobs, several at once. Print a line for each success, and return the errors."""
    errors = []
    with ThreadPoolExecutor(_CANCELLED_AT_ONCE) as pool:
        for job, error in zip(jobs, pool.map(_try_to_cancel, jobs), strict=True):
            submission = job.submission
            if error:
                errors.append(error)
            elif submission.name:
                emit(f"cancelled {submission.job_id} ({submission.name} on {submission.cluster})")
            else:
                emit(f"{submission.job_id} had already left {submission.cluster}")
    return errors


def _try_to_cancel(job: SubmittedJob) -> CiGenError | None:
    """Cancel a job. Return the error if that fails, so that it holds up no other job."""
    submission = job.submission
    try:
        cancel_recorded(job, os.environ)
    except Unreachable as error:
        message = f"cannot cancel {submission.job_id} ({submission.name} on {submission.cluster}): {error}"
        return ServiceError(Problem(message, "Its record is kept. Run 'ci-gen cancel' again."))
    except CiGenError as error:
        return error
    return None
