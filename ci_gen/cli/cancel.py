"""`ci-gen cancel`."""

from __future__ import annotations

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from ci_gen.base.errors import CiGenError, InputError, Problem, ServiceError
from ci_gen.base.text import matching
from ci_gen.cli.output import emit, note
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.launch.checkout import take_snapshot
from ci_gen.plan.config import load_config
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, run_id
from ci_gen.submit.cancel import Search, SubmittedJob, cancel_recorded
from ci_gen.submit.copies import remove_unused
from ci_gen.submit.record import origin_of


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
def command(ids: tuple[str, ...]) -> int:
    """Cancel whatever the results folder records as still submitted.

    A launcher cancels its own job on SIGINT and SIGTERM. This is for one that was killed outright, or that
    runs in another terminal. An ID may be a glob. Exits 75 if a scheduler could not be reached.

    \b
    Examples:
      ci-gen cancel
      ci-gen cancel gpt/tiny/dev/dgx_h100
    """
    config = load_config(Path.cwd())
    search, run = Search(config.results), run_id(os.environ)
    # Generated CI jobs call this after every launch, and need not log in to every host for that.
    is_known = ids and all(_was_launched_here(pattern, search, run) for pattern in ids)
    origin = functools.cache(lambda: origin_of(take_snapshot(config)))
    for cluster in config.clusters.values():
        if not (is_known and cluster.common.host):
            search.in_workdir(cluster, config.root, run, os.environ, origin)
    found, errors = search.found, search.errors
    chosen = _choose(found, ids) if ids else found
    with ThreadPoolExecutor(8) as pool:
        for recorded, error in zip(chosen, pool.map(_cancel, chosen), strict=True):
            submission = recorded.submission
            if error:
                errors.append(error)
            elif submission.name:
                emit(f"cancelled {submission.job_id} ({submission.name} on {submission.cluster})")
            else:
                emit(f"{submission.job_id} had already left {submission.cluster}")
    for folder in (config.results, *config.results.glob(".bisect/*/*")):
        remove_unused(HERE, folder)
    for error in errors:
        note(str(error))
    if not (ids or found or errors):
        emit("nothing is submitted")
    return max((error.exit_code for error in errors), default=0)


def _was_launched_here(job_id: str, search: Search, run: str) -> bool:
    """In this pipeline. Then whatever it left is on record in the results folder."""
    with contextlib.suppress(InputError):
        return run != LOCAL_RUN and JobFolder.of(search.results, job_id).read_result().run == run
    return any(recorded.submission.job_id == job_id for recorded in search.found)


def _choose(found: list[SubmittedJob], ids: tuple[str, ...]) -> list[SubmittedJob]:
    submitted = [recorded.submission.job_id for recorded in found]
    wanted: set[str] = set()
    for pattern in ids:
        matches = matching(pattern, submitted)
        if not matches:
            emit(f"nothing is submitted for {pattern}")
        wanted.update(matches)
    return [recorded for recorded in found if recorded.submission.job_id in wanted]


def _cancel(recorded: SubmittedJob) -> CiGenError | None:
    submission = recorded.submission
    try:
        cancel_recorded(recorded, os.environ)
    except Unreachable as error:
        message = f"cannot cancel {submission.job_id} ({submission.name} on {submission.cluster}): {error}"
        return ServiceError(Problem(message, "Its record is kept. Run 'ci-gen cancel' again."))
    except CiGenError as error:
        return error
    return None
