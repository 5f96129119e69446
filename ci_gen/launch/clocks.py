"""Decides from a job's states, as they come in, when it has waited, run or kept silent too long."""

from __future__ import annotations

from ci_gen.base.attempt import Cause
from ci_gen.base.patience import Patience
from ci_gen.base.scalars import format_duration
from ci_gen.clusters.backend import Phase, State


class Clocks:
    """`now` is when the state was asked for. So a limit is only held against a job that was seen alive
    after it ran out, and one that ended between two polls keeps its own verdict."""

    def __init__(self, patience: Patience, time_limit: int, now: float) -> None:
        self.patience = patience
        self.time_limit = time_limit
        self.phase = Phase.QUEUED
        self.has_started = False
        self.queued = 0.0
        self.ran = 0.0
        self.heard = now  # when the log last grew
        self._answered = now
        self._changed = now

    def outage(self, reason: str, now: float) -> State | None:
        if now - self._answered <= self.patience.outage_timeout:
            return None
        span = format_duration(self.patience.outage_timeout)
        return _over(Cause.LOST, f"the scheduler was out of reach for {span}: {reason}")

    def take(self, state: State, now: float) -> State | None:
        """The reason to end the job, if there is one."""
        passed, self._answered = max(0.0, now - self._answered), now
        if self.phase in (Phase.RUNNING, Phase.UNKNOWN) or state.phase is Phase.ENDED:
            self.ran += passed
        else:
            self.queued += passed
        if state.elapsed is not None:
            self.ran = state.elapsed
        if state.phase is not self.phase:
            self.phase, self._changed = state.phase, now
        self.has_started |= state.phase is Phase.RUNNING
        return self._overdue(state, silent=now - max(self.heard, self._changed))

    def _overdue(self, state: State, silent: float) -> State | None:
        patience, phase = self.patience, state.phase
        if phase is Phase.REJECTED:
            return state
        if phase is Phase.QUEUED and self.has_started:
            # It would start again on top of its own half-written output.
            return _over(Cause.PREEMPTION, "the scheduler put the job back in the queue")
        if phase in (Phase.QUEUED, Phase.PAUSED) and self.queued > patience.queue_timeout:
            why = f" ({state.detail})" if state.detail else ""
            return _over(
                Cause.QUEUE_TIMEOUT, f"still {phase.value} after {format_duration(self.queued)}{why}"
            )
        if phase is Phase.RUNNING and self.ran > self.time_limit:
            return _over(Cause.TIME_LIMIT, "")
        if phase is Phase.RUNNING and silent > patience.hang_timeout:
            return _over(Cause.HANG, f"no output for {format_duration(patience.hang_timeout)}")
        if phase is Phase.UNKNOWN and (
            silent > patience.lost_after or self.ran > self.time_limit + patience.lost_after
        ):
            return _over(Cause.LOST, state.detail or "the scheduler no longer knows the job")
        return None


def _over(cause: Cause, detail: str) -> State:
    return State(Phase.ENDED, detail, cause)
