"""The attempt loop of every cluster type: submit, watch, have it judged, and try again if need be."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeVar

from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.interface import Judged, SubmitContext, Workload
from ci_gen.submit.session import ClusterSession

J = TypeVar("J", bound=Judged)


def run_attempts(
    workload: Workload,
    judge: Callable[[Attempt, JobFolder, J | None], J],
    folder: JobFolder,
    context: SubmitContext,
) -> list[J]:
    """Each attempt's judgement. `judge` also gets that of the attempt before."""
    session = ClusterSession(workload, folder, context)
    judged: list[J] = []

    def review(ended: Attempt) -> J:
        judged.append(judge(ended, session.folder, judged[-1] if judged else None))
        return judged[-1]

    try:
        with session.opened():
            _until_settled(session, review)
    except Unreachable as error:
        review(session.cut_off(len(judged) + 1, error))
    return judged


def _until_settled(session: ClusterSession, review: Callable[[Attempt], Judged]) -> None:
    allowed, say = session.backend.timeouts.retries, session.context.on_status
    avoid: dict[str, None] = {}
    retries = 0
    for number in itertools.count(1):
        ended = session.attempt(number, tuple(avoid))
        judged = review(ended)
        attempt = judged.attempt
        # A second job beside one that may still run would be a duplicate.
        if ended.cause in (Cause.CANCELLED, Cause.STOPPED) or session.may_be_live(number):
            return
        if attempt.cause.is_cluster_fault:
            avoid |= dict.fromkeys(_suspects(attempt))
        if judged.next_attempt:
            if judged.has_progressed:
                retries = 0
            say(judged.next_attempt)
        elif attempt.cause.is_cluster_fault and retries < allowed:
            retries += 1
            why = ": ".join(filter(None, (attempt.cause.words, attempt.detail)))
            say(f"attempt {number} met a cluster fault ({why}); retry {retries} of {allowed}")
        else:
            return


def _suspects(attempt: Attempt) -> tuple[str, ...]:
    """A fault that the judge found, and pinned on no node, casts doubt on all of them."""
    is_of_the_nodes = attempt.cause in (Cause.FAILED_GATE, Cause.WRONG_HARDWARE)
    return attempt.suspect_nodes or (attempt.nodes if is_of_the_nodes else ())
