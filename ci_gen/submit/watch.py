"""Watches one submitted job until it is over, and ends it when a timeout or a signal says so."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass

from ci_gen.base.scalars import format_duration
from ci_gen.base.text import list_some
from ci_gen.clusters.backend import Backend, ClusterJob, JobPhase, State
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.settings import FIND_METRIC_FILES, WIND_DOWN_SECONDS, NodePaths, Timeouts
from ci_gen.results.names import STOP_REQUESTED_FILE
from ci_gen.results.result import Cause
from ci_gen.submit.live_log import LiveLog
from ci_gen.submit.poller import PollResult, poll_in_background

logger = logging.getLogger(__name__)

CANCELLED = State(JobPhase.ENDED, "", Cause.CANCELLED)

_TICK_SECONDS = 0.2  # how often the watcher looks for a stop and for new lines of a local log that is shown
_QUIET_TICK_SECONDS = 0.5  # the same without a log to show, as for each of the hundreds of jobs of a run
_REMOTE_LOG_SECONDS = 2.0  # how often it reads a remote log that is being shown
_MAX_OUTPUT_CHECK_SECONDS = 300  # the longest pause between two checks of a running job's output


@dataclass(frozen=True)
class Ending:
    """How a job ended, and how long it had queued and run."""

    state: State  # ENDED or REJECTED
    queued_seconds: float = 0.0
    run_seconds: float = 0.0
    log_size: int | None = None  # when the launcher ended the job; what follows is only the noise of that
    is_gone: bool = True  # False if it may still be on the cluster


def ended_state(cause: Cause, detail: str) -> State:
    return State(JobPhase.ENDED, detail, cause)


def try_cancel(backend: Backend, job: ClusterJob) -> bool:
    """Cancel the job, and return whether the scheduler took the order."""
    try:
        backend.cancel(job)
    except Unreachable:
        return False
    return True


class StatusLine:
    """Prints a job's status when it changes, and repeats it as a heartbeat while it does not."""

    def __init__(self, print_line: Callable[[str], None], heartbeat_seconds: float) -> None:
        self._print_line = print_line
        self._heartbeat_seconds = heartbeat_seconds
        self._text = ""
        self._changed_at = time.monotonic()
        self._printed_at = self._changed_at

    def set(self, text: str) -> None:
        """Print the status, unless it is the current one."""
        if text == self._text:
            return
        self._text = text
        self._changed_at = time.monotonic()
        self._printed_at = self._changed_at
        self._print_line(text)

    def beat(self, last_log_line: Callable[[], str] = lambda: "") -> None:
        """Repeat the status with its age, if nothing has been printed for a heartbeat."""
        now = time.monotonic()
        if now - self._printed_at < self._heartbeat_seconds:
            return
        self._printed_at = now
        text = f"{self._text}, for {format_duration(now - self._changed_at)} now"
        log_line = last_log_line()
        if log_line:
            text += f"; the log is at: {log_line}"
        self._print_line(text)


class JobClocks:
    """Adds up how long a job has queued, run and been silent, and decides when it has passed a limit.

    `now` is always when a state was asked for. So a limit only applies to a job that was seen alive after
    the limit ran out, and a job that ended between two polls keeps its own verdict.
    """

    def __init__(self, timeouts: Timeouts, time_limit: int, now: float) -> None:
        self.has_started = False
        self.queued_seconds = 0.0
        self.run_seconds = 0.0
        self.last_output_at = now  # when the log or the metric files last grew
        self._timeouts = timeouts
        self._time_limit = time_limit
        self._phase = JobPhase.QUEUED
        self._phase_changed_at = now
        self._last_answer_at = now

    def check_outage(self, reason: str, now: float) -> State | None:
        """Return the state with which to end the job if the scheduler has not answered for too long."""
        limit = self._timeouts.outage_timeout
        if now - self._last_answer_at <= limit:
            return None
        return ended_state(
            Cause.LOST, f"the scheduler was unreachable for {format_duration(limit)}: {reason}"
        )

    def update(self, state: State, now: float) -> State | None:
        """Count the time up to this state. Return the state with which to end the job, if it must end."""
        elapsed = max(0.0, now - self._last_answer_at)
        self._last_answer_at = now
        if self._phase in (JobPhase.RUNNING, JobPhase.UNKNOWN) or state.phase is JobPhase.ENDED:
            self.run_seconds += elapsed
        else:
            self.queued_seconds += elapsed
        if state.elapsed is not None:
            self.run_seconds = state.elapsed  # the scheduler knows better

        if state.phase is not self._phase:
            self._phase = state.phase
            self._phase_changed_at = now
        if state.phase is JobPhase.RUNNING:
            self.has_started = True

        silent_seconds = now - max(self.last_output_at, self._phase_changed_at)
        return self._check_limits(state, silent_seconds)

    def _check_limits(self, state: State, silent_seconds: float) -> State | None:
        """Return the state with which to end the job, or None if it may go on."""
        timeouts = self._timeouts
        phase = state.phase
        if phase is JobPhase.REJECTED:
            return state
        if phase is JobPhase.QUEUED and self.has_started:
            # It would start again on top of its own half-written output.
            return ended_state(Cause.PREEMPTION, "the scheduler put the job back in the queue")

        if phase in (JobPhase.QUEUED, JobPhase.PAUSED) and self.queued_seconds > timeouts.queue_timeout:
            detail = f"still {phase.value} after {format_duration(self.queued_seconds)}"
            if state.detail:
                detail += f" ({state.detail})"
            return ended_state(Cause.QUEUE_TIMEOUT, detail)

        if phase is JobPhase.RUNNING:
            if self.run_seconds > self._time_limit:
                return ended_state(Cause.TIME_LIMIT, "")
            if silent_seconds > timeouts.hang_timeout:
                return ended_state(Cause.HANG, f"no output for {format_duration(timeouts.hang_timeout)}")

        if phase is JobPhase.UNKNOWN:
            # A growing log shows that the job is alive, but that cannot excuse it for ever.
            is_overdue = self.run_seconds > self._time_limit + timeouts.lost_after
            if silent_seconds > timeouts.lost_after or is_overdue:
                return ended_state(Cause.LOST, state.detail or "the scheduler no longer knows the job")
        return None


class JobWatcher:
    """Follows one submitted job's state and log, and cancels the job when it must end.

    `stop_reason` checks the job's output so far, and returns a reason if that should end the job.
    """

    def __init__(
        self,
        backend: Backend,
        job: ClusterJob,
        node_paths: NodePaths,
        time_limit: int,
        log: LiveLog,
        status: StatusLine,
        is_cancelled: Callable[[], bool],
        stop_reason: Callable[[], str | None],
    ) -> None:
        self._backend = backend
        self._job = job
        self._node_paths = node_paths
        self._log = log
        self._status = status
        self._is_cancelled = is_cancelled
        self._stop_reason = stop_reason

        now = time.monotonic()
        self._clocks = JobClocks(backend.timeouts, time_limit, now)
        self._nodes: dict[str, None] = {}  # all that were seen, since an ended job may no longer list them
        self._last_phase: JobPhase | None = None
        self._metric_file_sizes = b""
        self._metric_files_checked_at = now
        self._next_output_check_at = 0.0
        self._next_log_read_at = 0.0

    def watch_until_over(self) -> Ending:
        """Wait until the job ends by itself or has to be ended, and return how it ended."""
        with poll_in_background(self._backend, self._job) as inbox:
            while True:
                result = self._tick(inbox)
                if self._is_cancelled():
                    return self._end_job(CANCELLED, inbox)
                if result is None:
                    continue

                if isinstance(result.state, Exception):
                    self._status.set(f"waiting for the scheduler: {result.state}")
                    verdict = self._clocks.check_outage(str(result.state), result.asked_at)
                else:
                    state = self._observe(result.state)
                    verdict = self._clocks.update(state, result.asked_at)
                    if state.phase is JobPhase.ENDED:
                        return self._ending(state)
                    self._show_state(state)
                    if verdict is None:
                        verdict = self._check_output(state)
                if verdict is not None:
                    return self._end_job(verdict, inbox)

    def _tick(self, inbox: queue.SimpleQueue[PollResult]) -> PollResult | None:
        """Return the newest poll result, if one comes soon. Also keep the log and the heartbeat going."""
        timeout = _TICK_SECONDS if self._log.is_shown else _QUIET_TICK_SECONDS
        result = None
        with contextlib.suppress(queue.Empty):
            result = inbox.get(timeout=timeout)
            while True:
                result = inbox.get_nowait()
        if result and not isinstance(result.state, (State, Unreachable)):
            raise result.state  # only an outage is waited out

        if self._should_read_log(result):
            if self._log.has_grown():
                self._clocks.last_output_at = time.monotonic()
            self._log.show()
            self._next_log_read_at = time.monotonic() + _REMOTE_LOG_SECONDS
        self._status.beat(self._log.last_line)
        return result

    def _should_read_log(self, result: PollResult | None) -> bool:
        """Return whether to look at the log now.

        A log that is not shown only has to prove life when a poll is judged. Each look at a remote log is
        a command there.
        """
        if not self._backend.host.is_remote:
            return self._log.is_shown or result is not None
        if self._backend.stop.is_set():
            return False
        now = time.monotonic()
        if result is None or not isinstance(result.state, State):
            return self._log.is_shown and self._clocks.has_started and now > self._next_log_read_at

        phase = result.state.phase
        if phase is JobPhase.QUEUED:
            return False
        is_quiet = now - self._clocks.last_output_at > self._backend.timeouts.hang_timeout / 10
        return self._log.is_shown or phase is JobPhase.UNKNOWN or is_quiet

    def _observe(self, polled: State) -> State:
        """Let the back end complete a polled state, and note the job's nodes and signs of life."""
        state = self._backend.observe(self._job, polled)
        if state.phase is not self._last_phase:
            self._last_phase = state.phase
            logger.debug("%s is now %s %s", self._job.name, state.phase.value, state.detail)
        self._nodes |= dict.fromkeys(state.nodes)
        if state.phase is JobPhase.RUNNING and self._node_paths.shared:
            self._check_metric_files()
        return state

    def _check_metric_files(self) -> None:
        """Count growing metric files as output. They are looked at only while the log is quiet."""
        now = time.monotonic()
        quiet_seconds = now - max(self._clocks.last_output_at, self._metric_files_checked_at)
        if quiet_seconds <= self._backend.timeouts.hang_timeout / 4:
            return
        self._metric_files_checked_at = now
        list_sizes = f'find "$@" {FIND_METRIC_FILES} -exec wc -c {{}} +'
        reply = self._backend.ask(
            "sh", "-c", list_sizes, "sh", self._node_paths.output, self._node_paths.scratch
        )
        if reply.stdout.strip() and reply.output != self._metric_file_sizes:
            self._metric_file_sizes = reply.output
            self._clocks.last_output_at = time.monotonic()

    def _check_output(self, state: State) -> State | None:
        """Return the state with which to end a running job if its output so far is a reason to stop it."""
        began = time.monotonic()
        if state.phase is not JobPhase.RUNNING or began < self._next_output_check_at:
            return None
        reason = self._stop_reason()

        # Reading a run's metrics can be slow, so it gets no more than a tenth of the time.
        pause = 10 * (time.monotonic() - began)
        if self._backend.host.is_remote:
            # Over SSH each check is a transfer, and a run that has gone well for long can wait longer.
            pause = max(pause, self._clocks.run_seconds / 4)
        self._next_output_check_at = began + min(pause, _MAX_OUTPUT_CHECK_SECONDS)

        if not reason:
            return None
        return ended_state(Cause.STOPPED, reason)

    def _show_state(self, state: State) -> None:
        if state.phase is JobPhase.RUNNING:
            text = "running"
            if state.nodes:
                text += f" on {list_some(state.nodes, 4)}"
            self._status.set(text)
        elif state.phase in (JobPhase.QUEUED, JobPhase.PAUSED):
            text = state.phase.value
            if state.detail:
                text += f" ({state.detail})"
            self._status.set(text)

    def _end_job(self, verdict: State, inbox: queue.SimpleQueue[PollResult]) -> Ending:
        """Cancel the job, wait a while for it to leave its nodes, and return `verdict` as its ending."""
        ending = self._ending(verdict)
        status = "cancelling"
        if verdict is not CANCELLED:
            status = f"ending: {verdict.detail or 'time is up'}"
            self._log.has_grown()  # brings its size up to date
            self._mark_as_told_to_stop()
        log_size = self._log.size
        is_gone = try_cancel(self._backend, self._job)
        self._status.set(status)

        # Its last checkpoint and log lines are complete only when it has left the nodes.
        deadline = time.monotonic() + min(WIND_DOWN_SECONDS, self._backend.timeouts.outage_timeout)
        while not self._backend.stop.is_set() and time.monotonic() < deadline:
            result = self._tick(inbox)
            if result is None or not isinstance(result.state, State):
                continue
            if not is_gone:
                is_gone = try_cancel(self._backend, self._job)
            if is_gone and result.state.is_over:
                break
        return dataclasses.replace(ending, log_size=log_size, is_gone=is_gone)

    def _mark_as_told_to_stop(self) -> None:
        """Write the file whose time shows which exit codes came too late to count."""
        mark = self._job.folder / STOP_REQUESTED_FILE
        # A back end that enforces the time limit itself may have written it already.
        if self._node_paths.shared and not self._backend.host.exists(mark):
            self._backend.host.write({mark: ""})

    def _ending(self, state: State) -> Ending:
        state = dataclasses.replace(state, nodes=tuple(self._nodes))
        return Ending(state, self._clocks.queued_seconds, self._clocks.run_seconds)
