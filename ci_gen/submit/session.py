"""One launcher's dealings with a cluster for one job, with each step on record before it is taken."""

from __future__ import annotations

import dataclasses
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, Problem, ServiceError
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import as_texts, format_duration
from ci_gen.clusters.backend import (
    Backend,
    ClusterJob,
    JobPhase,
    Order,
    Rejected,
    State,
    SubmitCommand,
    Unreachable,
    rejected,
)
from ci_gen.clusters.registry import open_backend
from ci_gen.clusters.settings import Cluster
from ci_gen.judge.log_signatures import Signatures, with_diagnosis
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, short_hash
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.cancel import withdraw
from ci_gen.submit.interface import Context, Workload
from ci_gen.submit.live_log import LiveLog, Secrets
from ci_gen.submit.record import Submission
from ci_gen.submit.staging import edited_since, make_folder, stage
from ci_gen.submit.watch import CANCELLED, Ending, StatusLine, Watch, cancel
from ci_gen.submit.workspace import Workspace


class Orders:
    def __init__(self, workload: Workload, cluster: Cluster, folder: JobFolder, context: Context) -> None:
        self.workload = workload
        self.root = Path(os.path.abspath(context.root))
        self.backend = open_backend(cluster, context.env, context.stop)
        self.workspace = Workspace.of(folder, cluster, self.root, context.run)
        self.signatures = Signatures(as_texts(cluster.settings.get("fault_signatures")))

    def new_name(self) -> str:
        return job_name(self.workload.job_id, self.backend.name_length)

    def sample_job(self) -> ClusterJob:
        return self.workspace.job(job_name(self.workload.job_id, self.backend.name_length, "x" * 64), 1)

    def request(self, job: ClusterJob, avoid: tuple[str, ...] = ()) -> SubmitCommand:
        return self.backend.render(self._order(job, avoid))

    def fingerprint(self) -> str:
        order = self._order(self.sample_job(), ())
        return short_hash(f"{self.backend.cluster.name} {order.resources} {order.script}", 16)

    def _order(self, job: ClusterJob, avoid: tuple[str, ...]) -> Order:
        workspace = self.workspace
        root = workspace.code if workspace.is_staged else self.root
        site = self.backend.site(root, job.output, workspace.home.scratch)
        return Order(job, self.workload.resources, site, self.workload.script(site), avoid)


class Engagement:
    def __init__(self, orders: Orders, context: Context) -> None:
        self.orders = orders
        self.context = context
        self.backend = backend = orders.backend
        self.workspace = workspace = orders.workspace
        self.secrets = Secrets(context.env.get(name, "") for name in orders.workload.resources.secrets)
        self.status = StatusLine(
            lambda text: context.on_status(self.secrets.hide_in(text)), backend.timeouts.heartbeat
        )
        self.record = Submission(
            job_id=orders.workload.job_id,
            run=context.run,
            cluster=backend.cluster.name,
            type=backend.cluster.type,
            fingerprint=orders.fingerprint(),
            began=time.time(),
            address=backend.address,
            home=str(workspace.home.path) if workspace.is_staged else "",
            keep_checkpoints=context.keep_checkpoints,
            secrets=orders.workload.resources.secrets,
        )
        self._is_open = False
        self._was_cancel_tried = False

    def open(self) -> None:
        """Takes over from an earlier launcher of the same work, or else starts afresh."""
        workspace = self.workspace
        for place in workspace.places:
            if (earlier := Submission.read(place.submission_file)) is None:
                continue
            if self._is_own(earlier):
                self.record, self._is_open = earlier, True
                self._note()
                return
            if earlier.name:
                self.status.set(f"cancelling {earlier.name}, which an earlier launcher left for other work")
            try:
                withdraw(workspace.folder, earlier, self.context.env, self.context.stop)
            except Unreachable as error:
                message = f"cannot cancel {earlier.name}, which may still write to this job's folder: {error}"
                remedy = "Try again when the scheduler answers. If the job is gone, delete this file."
                raise ServiceError(Problem(message, remedy, Position.of(place.submission_file))) from None
        workspace.clear()
        self._is_open = True
        if workspace.is_staged:
            self.status.set(f"copying the project to {workspace.code}")
            stage(self.orders.root, workspace.code, workspace.top_folders, self.context.stop)

    def _is_own(self, earlier: Submission) -> bool:
        record = self.record
        if (earlier.run, earlier.fingerprint, earlier.home) != (record.run, record.fingerprint, record.home):
            return False
        if earlier.address != record.address or self.workspace.cancel_mark.exists():
            return False
        if record.run != LOCAL_RUN:
            return True
        # A pipeline's code stays the same, but a checkout's may have been edited in the meantime.
        return not edited_since(self.orders.root, self.workspace.top_folders, earlier.began)

    def attempt(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        if number <= len(self.record.ended):
            self.workspace.bring_back(number)
            return self.record.ended[number - 1]
        try:
            return self._run(number, avoid)
        except Rejected:
            if not avoid:
                raise
            self.status.set(f"too few nodes without {', '.join(avoid)}; allowing them again")
            return self._run(number, ())

    def may_be_live(self, number: int) -> bool:
        return bool(self.record.name) and self.record.number == number

    def close(self) -> None:
        """Whatever ended the loop, it leaves no job behind, or at least the record of one."""
        if not self._is_open:
            return
        record = self.record
        if record.name and (self._was_cancel_tried or not cancel(self.backend, self._job())):
            self.status.set(f"{record.name} may still be on the cluster; 'ci-gen cancel' will end it")
        else:
            self.workspace.close(self.context.keep_checkpoints)

    def _run(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        is_inherited = self.may_be_live(number)
        if not is_inherited:
            self._note(name=self.orders.new_name(), number=number, scheduler_id="")
        log = LiveLog(self._job().log, self.secrets, self.context.on_log)
        ending = self._submit(avoid, is_inherited) or self._watch(log)
        job = self._job()
        self._was_cancel_tried = not ending.is_gone
        ending = dataclasses.replace(ending, state=self.backend.conclude(job, ending.state))
        if ending.state.phase is JobPhase.REJECTED and ending.is_gone:
            self._note(name="")
            raise rejected(self.backend.cluster, self.secrets.hide_in(ending.state.detail))
        log.show_rest(give_up=self.context.stop.is_set)
        self.secrets.scrub(job.log)
        attempt = attempt_of(ending, job, number, self.orders, self.secrets)
        self.workspace.bring_back(number)
        if ending.is_gone:
            self._note(name="", ended=(*self.record.ended, attempt))
        return attempt

    def _submit(self, avoid: tuple[str, ...], is_inherited: bool) -> Ending | None:
        """Returns an ending only if the job did not get as far as the queue."""
        job = self._job()
        for folder in (job.output, self.workspace.home.scratch):
            make_folder(folder)
        job.log.touch()
        request = self.orders.request(job, avoid)
        for note in request.notes:
            self.status.set(f"note: {note}")
        try:
            found = job.id or submit(
                self.backend, job, request, self.status, self._is_cancelled, is_inherited
            )
        except Rejected:
            self._note(name="")
            raise
        except Unreachable as error:
            lost = State(JobPhase.ENDED, f"the scheduler did not take the job: {error}", Cause.LOST)
            return Ending(lost, is_gone=cancel(self.backend, job))
        if not found:
            return Ending(CANCELLED, is_gone=cancel(self.backend, job))
        self._note(scheduler_id=found)
        verb = "attached to" if is_inherited else "submitted"
        self.status.set(f"{verb} {job.name}" + (f" (id {found})" if found != job.name else ""))
        return None

    def _watch(self, log: LiveLog) -> Ending:
        time_limit = self.orders.workload.resources.time_limit
        return Watch(self.backend, self._job(), time_limit, log, self.status, self._is_cancelled).until_over()

    def _is_cancelled(self) -> bool:
        return self.context.stop.is_set() or self.workspace.cancel_mark.exists()

    def _job(self) -> ClusterJob:
        return self.workspace.job(self.record.name, self.record.number, self.record.scheduler_id)

    def _note(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self.workspace.save(self.record)


_TOKEN_LENGTH = 10
_turns = threading.BoundedSemaphore(4)  # spares the controller when a hundred jobs start together


def job_name(job_id: str, length: int, token: str = "") -> str:
    """Legal for every scheduler. The token's fixed length keeps any name from being the start of another."""
    room = length - len("ci--") - _TOKEN_LENGTH
    readable = re.sub(r"[^a-z0-9]+", "-", job_id.lower()).strip("-")[:room].rstrip("-") or "job"
    return f"ci-{readable}-{(token or os.urandom(_TOKEN_LENGTH).hex())[:_TOKEN_LENGTH]}"


def submit(
    backend: Backend,
    job: ClusterJob,
    request: SubmitCommand,
    status: StatusLine,
    is_cancelled: Callable[[], bool],
    may_exist: bool,
) -> str | None:
    """The scheduler's id, or None if cancelled first. Raises Unreachable when the outage lasts too long."""
    timeouts = backend.timeouts
    deadline = time.monotonic() + timeouts.outage_timeout
    while _wait_for_turn(status, is_cancelled):
        try:
            # A submission that got no answer may have been accepted all the same.
            if may_exist and (found := backend.find(job)):
                return found
            for name, text in request.files.items():
                write_atomic(job.folder / name, text)
            may_exist = True
            return backend.submit(job, request)
        except Unreachable as error:
            if time.monotonic() > deadline:
                raise
            if not is_cancelled():
                status.set(f"waiting for the scheduler: {error}")
        finally:
            _turns.release()
        backend.stop.wait(timeouts.poll_interval)
    return None


def _wait_for_turn(status: StatusLine, is_cancelled: Callable[[], bool]) -> bool:
    while not is_cancelled():
        status.beat()
        if _turns.acquire(timeout=0.2):
            return True
    return False


def attempt_of(ending: Ending, job: ClusterJob, number: int, orders: Orders, secrets: Secrets) -> Attempt:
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
