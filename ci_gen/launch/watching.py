"""Watches one submitted job until it is over, and ends it when its clocks or a signal say so."""

from __future__ import annotations

import contextlib
import dataclasses
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass

from ci_gen.base.attempt import Cause
from ci_gen.base.patience import WIND_DOWN
from ci_gen.clusters.backend import FORGOTTEN, Backend, Job, Phase, State, Unreachable
from ci_gen.launch.clocks import Clocks
from ci_gen.launch.live_log import LiveLog
from ci_gen.launch.polling import Answer, answers
from ci_gen.launch.status_line import StatusLine

CANCELLED = State(Phase.ENDED, "", Cause.CANCELLED)

_TICK = 0.2


@dataclass(frozen=True)
class Ending:
    state: State  # ENDED or REJECTED
    queued_seconds: float = 0.0
    run_seconds: float = 0.0
    log_size: int | None = None  # when the launcher ended the job; what follows is only the noise of that
    is_gone: bool = True  # False if it may still be on the cluster


class Watch:
    def __init__(
        self,
        backend: Backend,
        job: Job,
        time_limit: int,
        log: LiveLog,
        status: StatusLine,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self.backend = backend
        self.job = job
        self.log = log
        self.status = status
        self.is_cancelled = is_cancelled
        self.clocks = Clocks(backend.patience, time_limit, time.monotonic())
        self.nodes: dict[str, None] = {}  # an ended job may no longer list them

    def until_over(self) -> Ending:
        with answers(self.backend, self.job) as inbox:
            while True:
                answer = self._next(inbox)
                if self.is_cancelled():
                    return self._end(CANCELLED, inbox)
                if answer is None:
                    continue
                if isinstance(answer.state, Exception):
                    self.status.set(f"waiting for the scheduler: {answer.state}")
                    verdict = self.clocks.outage(str(answer.state), answer.asked)
                else:
                    state = self.backend.observe(self.job, answer.state)
                    self.nodes |= dict.fromkeys(state.nodes)
                    verdict = self.clocks.take(state, answer.asked)
                    if state.phase is Phase.ENDED:
                        return self._ending(state)
                    self._report(state)
                if verdict:
                    return self._end(verdict, inbox)

    def _next(self, inbox: queue.SimpleQueue[Answer]) -> Answer | None:
        """The newest answer, if one comes soon. Meanwhile the log and the heartbeat go on."""
        answer = None
        with contextlib.suppress(queue.Empty):
            answer = inbox.get(timeout=_TICK)
            while True:
                answer = inbox.get_nowait()
        if answer and not isinstance(answer.state, (State, Unreachable)):
            raise answer.state
        if self.log.has_grown():
            self.clocks.heard = time.monotonic()
        self.log.show()
        self.status.beat()
        return answer

    def _report(self, state: State) -> None:
        if state.phase is Phase.RUNNING:
            more = f" and {len(state.nodes) - 4} more" if len(state.nodes) > 4 else ""
            self.status.set(f"running on {', '.join(state.nodes[:4])}{more}" if state.nodes else "running")
        elif state.phase in (Phase.QUEUED, Phase.PAUSED):
            self.status.set(f"{state.phase.value} ({state.detail})" if state.detail else state.phase.value)

    def _end(self, verdict: State, inbox: queue.SimpleQueue[Answer]) -> Ending:
        ending = self._ending(verdict)
        log_size = self.log.size
        is_gone = cancel(self.backend, self.job)
        self.status.set("cancelling" if verdict is CANCELLED else f"ending: {verdict.detail or 'time is up'}")
        # Its last checkpoint and log lines are complete only when it has left the nodes.
        deadline = time.monotonic() + min(WIND_DOWN, self.backend.patience.outage_timeout)
        while not self.backend.stop.is_set() and time.monotonic() < deadline:
            if (answer := self._next(inbox)) and isinstance(answer.state, State):
                is_gone = is_gone or cancel(self.backend, self.job)
                if is_gone and (answer.state.phase is Phase.ENDED or answer.state == FORGOTTEN):
                    break
        return dataclasses.replace(ending, log_size=log_size, is_gone=is_gone)

    def _ending(self, state: State) -> Ending:
        return Ending(
            dataclasses.replace(state, nodes=tuple(self.nodes)), self.clocks.queued, self.clocks.ran
        )


def cancel(backend: Backend, job: Job) -> bool:
    """Whether the scheduler took the order."""
    try:
        backend.cancel(job)
    except Unreachable:
        return False
    return True
