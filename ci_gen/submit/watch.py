"""Watches one submitted job until it is over, and ends it when a timeout or a signal says so."""

from __future__ import annotations

import contextlib
import dataclasses
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass

from ci_gen.base.scalars import format_duration
from ci_gen.base.text import some
from ci_gen.clusters.backend import Backend, ClusterJob, JobPhase, State, SubmitRequest
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.settings import METRIC_FILES, WIND_DOWN, Timeouts
from ci_gen.results.names import TOLD_FILE
from ci_gen.results.result import Cause
from ci_gen.submit.live_log import LiveLog
from ci_gen.submit.poller import PollResult, answers


class StatusLine:
    def __init__(self, say: Callable[[str], None], heartbeat: float) -> None:
        self._say = say
        self._heartbeat = heartbeat
        self._text = ""
        self._changed = self._spoke = time.monotonic()

    def set(self, text: str) -> None:
        if text != self._text:
            self._text = text
            self._changed = self._spoke = time.monotonic()
            self._say(text)

    def beat(self, last_line: Callable[[], str] = str) -> None:
        now = time.monotonic()
        if now - self._spoke >= self._heartbeat:
            self._spoke = now
            more = f"; the log is at: {line}" if (line := last_line()) else ""
            self._say(f"{self._text}, for {format_duration(now - self._changed)} now{more}")


class Clocks:
    """`now` is when the state was asked for. So a limit is only held against a job that was seen alive
    after it ran out, and one that ended between two polls keeps its own verdict."""

    def __init__(self, timeouts: Timeouts, time_limit: int, now: float) -> None:
        self.timeouts = timeouts
        self.time_limit = time_limit
        self.phase = JobPhase.QUEUED
        self.has_started = False
        self.queued = 0.0
        self.ran = 0.0
        self.heard = now  # when the log last grew
        self._answered = now
        self._changed = now

    def outage(self, reason: str, now: float) -> State | None:
        if now - self._answered <= self.timeouts.outage_timeout:
            return None
        span = format_duration(self.timeouts.outage_timeout)
        return _over(Cause.LOST, f"the scheduler was out of reach for {span}: {reason}")

    def take(self, state: State, now: float) -> State | None:
        """The reason to end the job, if there is one."""
        passed, self._answered = max(0.0, now - self._answered), now
        if self.phase in (JobPhase.RUNNING, JobPhase.UNKNOWN) or state.phase is JobPhase.ENDED:
            self.ran += passed
        else:
            self.queued += passed
        if state.elapsed is not None:
            self.ran = state.elapsed
        if state.phase is not self.phase:
            self.phase, self._changed = state.phase, now
        self.has_started |= state.phase is JobPhase.RUNNING
        return self._overdue(state, silent=now - max(self.heard, self._changed))

    def _overdue(self, state: State, silent: float) -> State | None:
        timeouts, phase = self.timeouts, state.phase
        if phase is JobPhase.REJECTED:
            return state
        if phase is JobPhase.QUEUED and self.has_started:
            # It would start again on top of its own half-written output.
            return _over(Cause.PREEMPTION, "the scheduler put the job back in the queue")
        if phase in (JobPhase.QUEUED, JobPhase.PAUSED) and self.queued > timeouts.queue_timeout:
            why = f" ({state.detail})" if state.detail else ""
            return _over(
                Cause.QUEUE_TIMEOUT, f"still {phase.value} after {format_duration(self.queued)}{why}"
            )
        if phase is JobPhase.RUNNING and self.ran > self.time_limit:
            return _over(Cause.TIME_LIMIT, "")
        if phase is JobPhase.RUNNING and silent > timeouts.hang_timeout:
            return _over(Cause.HANG, f"no output for {format_duration(timeouts.hang_timeout)}")
        if phase is JobPhase.UNKNOWN and (
            silent > timeouts.lost_after or self.ran > self.time_limit + timeouts.lost_after
        ):
            return _over(Cause.LOST, state.detail or "the scheduler no longer knows the job")
        return None


def _over(cause: Cause, detail: str) -> State:
    return State(JobPhase.ENDED, detail, cause)


CANCELLED = State(JobPhase.ENDED, "", Cause.CANCELLED)

_TICK = 0.2
_REMOTE_TICK = 2.0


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
        order: SubmitRequest,
        log: LiveLog,
        status: StatusLine,
        is_cancelled: Callable[[], bool],
        should_stop: Callable[[], str | None],
    ) -> None:
        self.backend = backend
        self.job = order.job
        self.shares_files = order.site.shared
        self.log = log
        self.status = status
        self.is_cancelled = is_cancelled
        self.should_stop = should_stop
        self._folders = (order.site.output, order.site.scratch)
        self._metric_sizes = b""
        self._next_review = self._next_look = 0.0
        self._listened = time.monotonic()
        self.clocks = Clocks(backend.timeouts, order.resources.time_limit, time.monotonic())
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
                    self._listen_to_metrics(state)
                    verdict = self.clocks.take(state, answer.asked)
                    if state.phase is JobPhase.ENDED:
                        return self._ending(state)
                    self._report(state)
                    verdict = verdict or self._review(state)
                if verdict:
                    return self._end(verdict, inbox)

    def _next(self, inbox: queue.SimpleQueue[PollResult]) -> PollResult | None:
        """The newest answer, if one comes soon. Meanwhile the log and the heartbeat go on."""
        answer = None
        with contextlib.suppress(queue.Empty):
            answer = inbox.get(timeout=_TICK)
            while True:
                answer = inbox.get_nowait()
        if answer and not isinstance(answer.state, (State, Unreachable)):
            raise answer.state
        if self._is_time_to_look(answer):
            if self.log.has_grown():
                self.clocks.heard = time.monotonic()
            self.log.show()
            self._next_look = time.monotonic() + _REMOTE_TICK
        self.status.beat(self.log.last_line)
        return answer

    def _is_time_to_look(self, answer: PollResult | None) -> bool:
        """Each look at a remote log is a command there. One that is not shown only has to prove life."""
        now, clocks = time.monotonic(), self.clocks
        if not self.backend.host.is_remote:
            return True
        if self.backend.stop.is_set():
            return False
        if not (answer and isinstance(answer.state, State)):
            return self.log.is_shown and clocks.has_started and now > self._next_look
        is_doubtful = answer.state.phase is JobPhase.UNKNOWN
        is_quiet = now - clocks.heard > clocks.timeouts.hang_timeout / 10
        return answer.state.phase is not JobPhase.QUEUED and (self.log.is_shown or is_doubtful or is_quiet)

    def _listen_to_metrics(self, state: State) -> None:
        """Take growing metric files for a sign of life. They are looked at only while the log is quiet."""
        now, clocks = time.monotonic(), self.clocks
        is_due = now - max(clocks.heard, self._listened) > clocks.timeouts.hang_timeout / 4
        if not (is_due and self.shares_files and state.phase is JobPhase.RUNNING):
            return
        self._listened = now
        command = f'find "$@" {METRIC_FILES} -exec wc -c {{}} +'
        reply = self.backend.ask("sh", "-c", command, "sh", *self._folders)
        if reply.stdout.strip() and reply.output != self._metric_sizes:
            self._metric_sizes, clocks.heard = reply.output, time.monotonic()

    def _review(self, state: State) -> State | None:
        """Reading a run's metrics can be slow, so it gets no more than a tenth of the time."""
        began = time.monotonic()
        if state.phase is not JobPhase.RUNNING or began < self._next_review:
            return None
        reason = self.should_stop()
        # Over SSH each review is a transfer, and a run that has gone well for long can wait longer.
        rest = self.clocks.ran / 4 if self.backend.host.is_remote else 0
        self._next_review = began + min(max(10 * (time.monotonic() - began), rest), 300)
        return _over(Cause.STOPPED, reason) if reason else None

    def _report(self, state: State) -> None:
        if state.phase is JobPhase.RUNNING:
            self.status.set(f"running on {some(state.nodes, 4)}" if state.nodes else "running")
        elif state.phase in (JobPhase.QUEUED, JobPhase.PAUSED):
            self.status.set(f"{state.phase.value} ({state.detail})" if state.detail else state.phase.value)

    def _end(self, verdict: State, inbox: queue.SimpleQueue[PollResult]) -> Ending:
        ending = self._ending(verdict)
        if verdict is not CANCELLED:
            self.log.has_grown()
            told = self.job.folder / TOLD_FILE
            # A back end that enforces the time limit itself may have told the job already.
            if self.shares_files and not self.backend.host.exists(told):
                self.backend.host.write({told: ""})
        log_size = self.log.size
        is_gone = cancel(self.backend, self.job)
        self.status.set("cancelling" if verdict is CANCELLED else f"ending: {verdict.detail or 'time is up'}")
        # Its last checkpoint and log lines are complete only when it has left the nodes.
        deadline = time.monotonic() + min(WIND_DOWN, self.backend.timeouts.outage_timeout)
        while not self.backend.stop.is_set() and time.monotonic() < deadline:
            if (answer := self._next(inbox)) and isinstance(answer.state, State):
                is_gone = is_gone or cancel(self.backend, self.job)
                if is_gone and answer.state.is_over:
                    break
        return dataclasses.replace(ending, log_size=log_size, is_gone=is_gone)

    def _ending(self, state: State) -> Ending:
        return Ending(
            dataclasses.replace(state, nodes=tuple(self.nodes)), self.clocks.queued, self.clocks.ran
        )


def cancel(backend: Backend, job: ClusterJob) -> bool:
    """Whether the scheduler took the order."""
    try:
        backend.cancel(job)
    except Unreachable:
        return False
    return True
