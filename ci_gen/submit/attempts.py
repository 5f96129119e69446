"""The attempt loop of every cluster type: submit, watch, collect, judge, and try again if need be."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from ci_gen.base.scalars import format_duration
from ci_gen.clusters.backend import JobPhase, QueueFull, Rejected, State, SubmitCommand, rejected
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.collect import collect_attempt, discard_attempt, output_so_far
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.live_log import LiveLog
from ci_gen.submit.record import job_name
from ci_gen.submit.session import ClusterSession
from ci_gen.submit.watch import CANCELLED, Ending, JobWatcher, ended_state, try_cancel

logger = logging.getLogger(__name__)

# This spares the scheduler when a hundred jobs start together.
_submission_slots = threading.BoundedSemaphore(4)


class Judged(Protocol):
    """What the loop needs to know of the caller's judgement of an attempt."""

    @property
    def attempt(self) -> Attempt:
        """The attempt, with its cause as the judge sees it."""

    @property
    def next_attempt(self) -> str | None:
        """Why a further attempt is needed, if one is. Such an attempt spends no retry."""

    @property
    def has_progressed(self) -> bool:
        """Whether a release test got further, which restores its retries."""


J = TypeVar("J", bound=Judged)


def run_attempts(
    workload: Workload,
    judge: Callable[[Attempt, JobFolder, J | None], J],
    folder: JobFolder,
    context: SubmitContext,
) -> list[J]:
    """Run the workload until an attempt needs no retry, and return the judgement of each attempt.

    `judge` gets an attempt that has ended, the job's folder, and the judgement of the attempt before.
    """
    session = ClusterSession(workload, folder, context)
    judgements: list[J] = []

    def judge_and_keep(attempt: Attempt) -> J:
        previous = judgements[-1] if judgements else None
        judgement = judge(attempt, session.folder, previous)
        judgements.append(judgement)
        return judgement

    try:
        with session.opened():
            _retry_loop(session, judge_and_keep)
    except Unreachable as error:
        interrupted = _AttemptRunner(session, number=len(judgements) + 1)
        judge_and_keep(interrupted.give_up(error))
    return judgements


def _retry_loop(session: ClusterSession, judge: Callable[[Attempt], Judged]) -> None:
    """Make attempts for as long as the judge asks for another, or a cluster fault leaves a retry."""
    max_retries = session.backend.timeouts.retries
    retries = 0
    bad_nodes: dict[str, None] = {}  # an ordered set
    for number in itertools.count(1):
        ended = _AttemptRunner(session, number).run(avoid=tuple(bad_nodes))
        judgement = judge(ended)
        attempt = judgement.attempt
        logger.debug("%s: attempt %d is judged as %s", session.workload.job_id, number, attempt.cause.value)

        if ended.cause in (Cause.CANCELLED, Cause.STOPPED):
            return
        if session.may_be_on_cluster(number):
            # A second job beside one that may still run would be a duplicate.
            logger.debug("no retry, since %s may still be on the cluster", session.record.name)
            return
        if attempt.cause.is_cluster_fault:
            bad_nodes |= dict.fromkeys(_suspect_nodes(attempt))

        if judgement.next_attempt:
            if judgement.has_progressed:
                retries = 0
            session.context.on_status(judgement.next_attempt)
        elif attempt.cause.is_cluster_fault and retries < max_retries:
            retries += 1
            fault = describe_cause(attempt)
            session.context.on_status(
                f"attempt {number} met a cluster fault ({fault}); retry {retries} of {max_retries}"
            )
        else:
            return


def describe_cause(attempt: Attempt) -> str:
    """Return why the attempt ended, followed by the detail if there is one."""
    parts = [attempt.cause.words, attempt.detail]
    return ": ".join(part for part in parts if part)


def _suspect_nodes(attempt: Attempt) -> tuple[str, ...]:
    """Return the nodes that a retry should avoid after a cluster fault."""
    if attempt.suspect_nodes:
        return attempt.suspect_nodes
    # The judge finds these faults without knowing the node, which casts doubt on all of them.
    if attempt.cause in (Cause.FAILED_GATE, Cause.WRONG_HARDWARE):
        return attempt.nodes
    return ()


class _AttemptRunner:
    """Submits, watches and collects one attempt. Each step is on record before it is taken."""

    def __init__(self, session: ClusterSession, number: int) -> None:
        self._session = session
        self._number = number
        self._backend = session.backend
        self._host = session.host
        self._status = session.status
        self._stop = session.context.stop

    def run(self, avoid: tuple[str, ...]) -> Attempt:
        """Run the attempt, on other nodes than `avoid` if possible, and return it with the scheduler's cause.

        Raises Unreachable if its files cannot be reached.
        """
        already_ended = self._session.record.ended
        if self._number <= len(already_ended):
            logger.debug("attempt %d ended under an earlier launcher; collecting it again", self._number)
            self._collect()
            return already_ended[self._number - 1]
        try:
            return self._run_once(avoid)
        except Rejected:
            if not avoid:
                raise
            self._status.set(f"too few nodes without {', '.join(avoid)}; allowing them again")
            return self._run_once(avoid=())

    def give_up(self, error: Unreachable) -> Attempt:
        """Return the attempt as lost, and discard its files: nothing is known of how it went."""
        discard_attempt(self._session.folder, self._number)
        state = ended_state(Cause.LOST, f"the cluster's files are unreachable: {error}")
        if self._stop.is_set():
            state = CANCELLED
        return self._to_attempt(Ending(state))

    def _run_once(self, avoid: tuple[str, ...]) -> Attempt:
        """Submit the job or attach to it, watch it to its end, and collect its files."""
        session = self._session
        context = session.context
        is_attached = session.may_be_on_cluster(self._number)
        if not is_attached:
            name = job_name(session.workload.job_id, self._backend.name_length)
            session.update_record(name=name, number=self._number, scheduler_id="")

        log = LiveLog(self._host, session.job.log, session.secrets, context.on_log, context.log_budget)
        ending = self._submit(avoid, is_attached)
        if ending is None:
            ending = self._watch(log)
        session.cancel_has_failed = not ending.is_gone
        ending = dataclasses.replace(ending, state=self._final_state(ending))

        log.show_rest(give_up=self._stop.is_set)
        if ending.log_size is not None and ending.state.cause is not Cause.CANCELLED:
            self._host.write({session.workspace.home.log_size_file(self._number): str(ending.log_size)})
        self._collect()
        attempt = self._to_attempt(ending)
        if ending.is_gone:
            session.update_record(name="", ended=(*session.record.ended, attempt))
        return attempt

    def _submit(self, avoid: tuple[str, ...], is_attached: bool) -> Ending | None:
        """Write the attempt's files and submit it. Return an ending only if there is no job to watch."""
        session = self._session
        job = session.job
        self._write_files(avoid, is_attached)
        try:
            scheduler_id = job.id or self._submit_patiently(avoid, may_exist=is_attached)
        except Rejected:
            session.update_record(name="")
            raise
        except QueueFull as error:
            waited = self._backend.timeouts.queue_timeout
            detail = f"the scheduler took no further job for {format_duration(waited)}: {error}"
            return Ending(ended_state(Cause.QUEUE_TIMEOUT, detail), queued_seconds=waited)
        except Unreachable as error:
            lost = ended_state(Cause.LOST, f"the scheduler did not take the job: {error}")
            return Ending(lost, is_gone=try_cancel(self._backend, job))

        if scheduler_id:
            session.update_record(scheduler_id=scheduler_id)
        if not scheduler_id or self._has_cancel_mark():
            return Ending(CANCELLED, is_gone=try_cancel(self._backend, session.job))

        verb = "attached to" if is_attached else "submitted"
        message = f"{verb} {job.name}"
        if scheduler_id != job.name:
            message += f" (id {scheduler_id})"
        self._status.set(message)
        return None

    def _render(self, avoid: tuple[str, ...]) -> SubmitCommand:
        """Return the attempt's command and files. They are not kept, since many jobs may be waiting."""
        session = self._session
        return self._backend.render(session.build_request(session.job, avoid, session.record.copies))

    def _write_files(self, avoid: tuple[str, ...], is_attached: bool) -> None:
        """Show the notes of the attempt's command, and write its files unless an earlier launcher has."""
        job = self._session.job
        command = self._render(avoid)
        for note in command.notes:
            self._status.set(f"note: {note}")
        # The log is written last, so it shows that an earlier launcher has written all the files.
        if is_attached and self._host.exists(job.log):
            return
        files = {job.folder / name: text for name, text in command.files.items()}
        files[job.log] = ""
        self._host.write(files, [job.output, self._session.workspace.home.scratch])

    def _submit_patiently(self, avoid: tuple[str, ...], may_exist: bool) -> str | None:
        """Get the job accepted exactly once, and return the scheduler's id, or None if it is cancelled first.

        Raises QueueFull or Unreachable if a full queue or an outage outlasts its timeout.
        """
        job = self._session.job
        timeouts = self._backend.timeouts
        outage_deadline = time.monotonic() + timeouts.outage_timeout
        queue_deadline = time.monotonic() + timeouts.queue_timeout
        while not self._is_cancelled():
            self._status.beat()
            if not _submission_slots.acquire(timeout=0.2):
                continue
            try:
                if may_exist:
                    scheduler_id = self._backend.find(job)
                    if scheduler_id:
                        logger.debug("the scheduler already has %s, as %s", job.name, scheduler_id)
                        return scheduler_id
                may_exist = True  # a submission that gets no answer may be accepted all the same
                return self._backend.submit(job, self._render(avoid))
            except QueueFull as error:
                if time.monotonic() > queue_deadline:
                    raise
                may_exist = False
                outage_deadline = time.monotonic() + timeouts.outage_timeout
                self._status.set(f"queued (too many jobs are submitted: {error})")
            except Unreachable as error:
                if time.monotonic() > outage_deadline:
                    raise
                if not self._is_cancelled():
                    self._session.report_outage(str(error))
            finally:
                _submission_slots.release()
            self._backend.stop.wait(timeouts.poll_interval)
        return None

    def _watch(self, log: LiveLog) -> Ending:
        session = self._session
        job = session.job
        watcher = JobWatcher(
            backend=self._backend,
            job=job,
            node_paths=session.node_paths(job, session.record.copies),
            time_limit=session.workload.resources.time_limit,
            log=log,
            status=self._status,
            is_cancelled=self._is_cancelled,
            stop_reason=self._stop_reason,
        )
        return watcher.watch_until_over()

    def _stop_reason(self) -> str | None:
        """Ask the workload whether its output so far is a reason to end the job early."""
        should_stop = self._session.workload.should_stop
        if should_stop is None:
            return None
        return should_stop(output_so_far(self._session.workspace, self._number))

    def _final_state(self, ending: Ending) -> State:
        """Let the back end conclude the job, and return how it ended. Raise if the scheduler rejected it."""
        session = self._session
        if not ending.is_gone and self._host.is_remote and self._stop.is_set():
            raise Unreachable("there is no time left to try again")

        state = ending.state
        if state.cause is Cause.LOST and state.phase is JobPhase.ENDED and self._has_cancel_mark():
            state = dataclasses.replace(CANCELLED, nodes=state.nodes)  # `ci-gen cancel` ended it
        state = self._backend.conclude(session.job, state)
        if state.phase is JobPhase.REJECTED and ending.is_gone:
            session.update_record(name="")
            raise rejected(self._backend.cluster, session.secrets.hide_in(state.detail))
        return state

    def _collect(self) -> None:
        for problem in collect_attempt(self._session.workspace, self._number, self._session.secrets):
            self._status.set(f"warning: not all of the output was copied back: {problem}")

    def _to_attempt(self, ending: Ending) -> Attempt:
        """Return the record of this attempt that the result keeps."""
        session = self._session
        record = session.record
        state = ending.state

        detail = session.secrets.hide_in(state.detail)
        if state.cause is Cause.TIME_LIMIT:
            detail = f"it ran past its time limit of {format_duration(session.workload.resources.time_limit)}"
        suspect_nodes = state.suspects
        if not suspect_nodes and state.cause is Cause.NODE_FAILURE:
            suspect_nodes = state.nodes
        scheduler_id = ""
        if record.name:
            scheduler_id = record.scheduler_id

        return Attempt(
            number=self._number,
            cause=state.cause,
            detail=detail,
            name=record.name,
            scheduler_id=scheduler_id,
            nodes=state.nodes,
            suspect_nodes=suspect_nodes,
            queued_seconds=round(ending.queued_seconds, 1),
            run_seconds=round(ending.run_seconds, 1),
            log=session.folder.log(self._number).relative_to(session.folder.path).as_posix(),
        )

    def _is_cancelled(self) -> bool:
        """Return whether the command was told to stop, or `ci-gen cancel` has marked the job."""
        if self._stop.is_set():
            return True
        # This is asked several times a second, which is too often for a remote host.
        return not self._host.is_remote and self._has_cancel_mark()

    def _has_cancel_mark(self) -> bool:
        return self._host.exists(self._session.workspace.cancel_mark)
