"""The attempt loop of every cluster type: submit, watch, have it judged, and try again if need be."""

from __future__ import annotations

import contextlib
import itertools

from ci_gen.base.errors import shown
from ci_gen.clusters.settings import Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.interface import Context, Review, Workload
from ci_gen.submit.record import locked
from ci_gen.submit.session import Engagement, Orders

__all__ = ["Context", "Review", "Workload", "dry_run", "run_attempts"]


def dry_run(workload: Workload, cluster: Cluster, folder: JobFolder, context: Context) -> str:
    """What the first attempt would submit. Only the random end of the job's name will differ."""
    orders = Orders(workload, cluster, folder, context)
    job = orders.sample_job()
    return orders.request(job).describe(job.folder)


def run_attempts(
    workload: Workload, cluster: Cluster, folder: JobFolder, context: Context
) -> tuple[Attempt, ...]:
    orders = Orders(workload, cluster, folder, context)
    orders.request(orders.sample_job())  # bad input is refused before anything is touched
    orders.backend.check_programs()
    orders.backend.check_secrets(workload.resources.secrets)
    with contextlib.ExitStack() as locks:
        for place in orders.workspace.places:
            locks.enter_context(locked(place.path))
        engagement = Engagement(orders, context)
        try:
            engagement.open()
            attempts = _loop(workload, engagement, context)
        finally:
            engagement.close()
    scratch = orders.workspace.home.scratch
    if context.keep_checkpoints and scratch.exists():
        context.on_status(f"checkpoints are kept in {shown(scratch)}")
    return attempts


def _loop(workload: Workload, engagement: Engagement, context: Context) -> tuple[Attempt, ...]:
    allowed = engagement.backend.timeouts.retries
    attempts: list[Attempt] = []
    avoid: dict[str, None] = {}
    retries = 0
    for number in itertools.count(1):
        ended = engagement.attempt(number, tuple(avoid))
        review = workload.review(ended, engagement.workspace.folder.output(number))
        attempt = review.attempt
        attempts.append(attempt)
        # A second job beside one that may still run would be a duplicate.
        if ended.cause is Cause.CANCELLED or engagement.may_be_live(number):
            break
        if attempt.cause.is_cluster_fault:
            avoid |= dict.fromkeys(_suspects(attempt))
        if review.continues:
            retries = 0
            context.on_status(f"attempt {number} is over; going on from its checkpoint")
        elif attempt.cause.is_cluster_fault and retries < allowed:
            retries += 1
            why = ": ".join(filter(None, (attempt.cause.value.replace("_", " "), attempt.detail)))
            context.on_status(f"attempt {number} met a cluster fault ({why}); retry {retries} of {allowed}")
        else:
            break
    return tuple(attempts)


def _suspects(attempt: Attempt) -> tuple[str, ...]:
    """A fault that the judge found, and pinned on no node, casts doubt on all of them."""
    is_of_the_nodes = attempt.cause in (Cause.FAILED_GATE, Cause.WRONG_HARDWARE)
    return attempt.suspect_nodes or (attempt.nodes if is_of_the_nodes else ())
