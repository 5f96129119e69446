"""Puts the scheduler's word and the log's together into the cause of an attempt."""

from __future__ import annotations

from dataclasses import replace

from ci_gen.base.attempt import Attempt, Cause
from ci_gen.base.scalars import format_duration
from ci_gen.clusters.backend import Job
from ci_gen.launch.live_log import Secrets
from ci_gen.launch.ordering import Orders
from ci_gen.launch.signatures import with_diagnosis
from ci_gen.launch.watching import Ending


def attempt_of(ending: Ending, job: Job, number: int, orders: Orders, secrets: Secrets) -> Attempt:
    state = ending.state
    cause, detail, suspects = state.cause, state.detail, state.suspects
    if cause is Cause.TIME_LIMIT:
        detail = f"it ran past its time limit of {format_duration(orders.workload.resources.time_limit)}"
    elif cause is Cause.NODE_FAILURE:
        suspects = suspects or state.nodes
    folder = orders.workspace.folder
    attempt = Attempt(
        number=number,
        cause=cause,
        detail=detail,
        name=job.name,
        scheduler_id=job.id,
        nodes=state.nodes,
        suspect_nodes=suspects,
        queued_seconds=round(ending.queued_seconds, 1),
        run_seconds=round(ending.run_seconds, 1),
        log=folder.log(number).relative_to(folder.path).as_posix(),
    )
    if cause in (Cause.APPLICATION_ERROR, Cause.HANG):
        found = orders.signatures.diagnose(job.log, ending.log_size, orders.backend.stop.is_set)
        attempt = with_diagnosis(attempt, found) if found else attempt
    return replace(attempt, detail=secrets.hide_in(attempt.detail))
