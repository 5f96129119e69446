"""One launcher's dealings with a cluster for one job, with each step on record before it is taken."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

from ci_gen.base.errors import Position, Problem, ServiceError, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import format_duration
from ci_gen.base.text import short_hash
from ci_gen.clusters.backend import (
    ClusterJob,
    JobPhase,
    Order,
    Rejected,
    State,
    SubmitCommand,
    Unreachable,
    open_backend,
    rejected,
)
from ci_gen.plan.case_files import is_golden_name
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.cancel import withdraw
from ci_gen.submit.interface import Context, Workload
from ci_gen.submit.live_log import LiveLog, Secrets
from ci_gen.submit.record import Submission, locked
from ci_gen.submit.staging import make_folder, stage
from ci_gen.submit.watch import CANCELLED, Ending, StatusLine, Watch, cancel
from ci_gen.submit.workspace import Workspace

_TOKEN_LENGTH = 10
_turns = threading.BoundedSemaphore(4)  # spares the controller when a hundred jobs start together


class ClusterSession:
    """Making one touches nothing, and refuses a request that cannot be rendered."""

    def __init__(self, workload: Workload, folder: JobFolder, context: Context) -> None:
        self.workload = workload
        self.context = context
        self.backend = backend = open_backend(workload.cluster, context.env, context.stop)
        self.workspace = workspace = Workspace.of(folder, workload.cluster, context.run, context.project)
        self.secrets = Secrets(context.env.get(name, "") for name in workload.resources.secrets)
        self.status = StatusLine(
            lambda text: context.on_status(self.secrets.hide_in(text)), backend.timeouts.heartbeat
        )
        sample = self._order(workspace.job(job_name(workload.job_id, backend.name_length, "x" * 64), 1))
        # What the first attempt would submit. Only the random end of the job's name will differ.
        self.dry_run = backend.render(sample).describe(sample.job.folder)
        code = context.checkout.digest(lambda name: is_golden_name(os.path.basename(name)))
        work = f"{backend.cluster.name} {sample.resources} {sample.script} {code}"
        self.record = Submission(
            job_id=workload.job_id,
            run=context.run,
            cluster=backend.cluster.name,
            type=backend.cluster.type,
            fingerprint=short_hash(work, 16),
            address=backend.address,
            home=str(workspace.home.path) if workspace.is_staged else "",
            keep_checkpoints=context.keep_checkpoints,
            secrets=workload.resources.secrets,
        )
        self._was_cancel_tried = False

    @contextlib.contextmanager
    def opened(self) -> Iterator[ClusterSession]:
        """Whatever ends it, it leaves no job behind, or at least the record of one."""
        workspace, context = self.workspace, self.context
        self.backend.check_programs()
        self.backend.check_secrets(self.workload.resources.secrets)
        with contextlib.ExitStack() as stack:
            for place in workspace.places:
                stack.enter_context(locked(place.path))
            is_fresh = not self._take_over()
            if is_fresh:
                workspace.clear()
            stack.callback(self._close)
            if is_fresh and workspace.is_staged:
                self.status.set(f"copying the project to {workspace.code}")
                stage(context.checkout.root, workspace.code, workspace.top_folders, context.stop)
            yield self
        if context.keep_checkpoints and workspace.home.scratch.exists():
            context.on_status(f"checkpoints are kept in {shown(workspace.home.scratch)}")

    def attempt(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        """With its cause as the scheduler tells it."""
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

    def _take_over(self) -> bool:
        """From an earlier launcher of the same work. What one left for other work is cancelled."""
        workspace, own = self.workspace, self.record
        for place in workspace.places:
            if (earlier := Submission.read(place.submission_file)) is None:
                continue
            is_same = all(
                getattr(earlier, key) == getattr(own, key)
                for key in ("run", "fingerprint", "home", "address")
            )
            if is_same and not workspace.cancel_mark.exists():
                self.record = earlier
                self._note()
                return True
            if earlier.name:
                self.status.set(f"cancelling {earlier.name}, which an earlier launcher left for other work")
            try:
                withdraw(workspace.folder, earlier, self.context.env, self.context.stop)
            except Unreachable as error:
                message = f"cannot cancel {earlier.name}, which may still write to this job's folder: {error}"
                remedy = "Try again when the scheduler answers. If the job is gone, delete this file."
                raise ServiceError(Problem(message, remedy, Position.of(place.submission_file))) from None
        return False

    def _close(self) -> None:
        if self.record.name and (self._was_cancel_tried or not cancel(self.backend, self._job())):
            self.status.set(f"{self.record.name} may still be on the cluster; 'ci-gen cancel' will end it")
        else:
            self.workspace.close(self.context.keep_checkpoints)

    def _run(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        is_inherited = self.may_be_live(number)
        if not is_inherited:
            self._note(
                name=job_name(self.workload.job_id, self.backend.name_length), number=number, scheduler_id=""
            )
        log = LiveLog(self._job().log, self.secrets, self.context.on_log)
        ending = self._submit(avoid, is_inherited)
        job, time_limit = self._job(), self.workload.resources.time_limit
        hook = self.workload.should_stop or (lambda _: None)
        watch = Watch(
            self.backend, job, time_limit, log, self.status, self._is_cancelled, lambda: hook(job.output)
        )
        ending = ending or watch.until_over()
        self._was_cancel_tried = not ending.is_gone
        state = self.backend.conclude(job, ending.state)
        if state.phase is JobPhase.REJECTED and ending.is_gone:
            self._note(name="")
            raise rejected(self.backend.cluster, self.secrets.hide_in(state.detail))
        log.show_rest(give_up=self.context.stop.is_set)
        self.secrets.scrub(job.log)
        self.workspace.bring_back(number)
        folder = self.workspace.folder
        if ending.log_size is not None:
            write_atomic(folder.log_size_file(number), str(ending.log_size))
        is_late = state.cause is Cause.TIME_LIMIT
        attempt = Attempt(
            number=number,
            cause=state.cause,
            detail=f"it ran past its time limit of {format_duration(time_limit)}"
            if is_late
            else self.secrets.hide_in(state.detail),
            name=job.name,
            scheduler_id=job.id,
            nodes=state.nodes,
            suspect_nodes=state.suspects or (state.nodes if state.cause is Cause.NODE_FAILURE else ()),
            queued_seconds=round(ending.queued_seconds, 1),
            run_seconds=round(ending.run_seconds, 1),
            log=folder.log(number).relative_to(folder.path).as_posix(),
        )
        if ending.is_gone:
            self._note(name="", ended=(*self.record.ended, attempt))
        return attempt

    def _submit(self, avoid: tuple[str, ...], is_inherited: bool) -> Ending | None:
        """Returns an ending only if the job did not get as far as the queue."""
        job = self._job()
        for folder in (job.output, self.workspace.home.scratch):
            make_folder(folder)
        job.log.touch()
        command = self.backend.render(self._order(job, avoid))
        for note in command.notes:
            self.status.set(f"note: {note}")
        try:
            found = job.id or self._submit_once(job, command, may_exist=is_inherited)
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

    def _submit_once(self, job: ClusterJob, command: SubmitCommand, may_exist: bool) -> str | None:
        """The scheduler's id, or None if cancelled first. Raises Unreachable after too long an outage."""
        backend = self.backend
        deadline = time.monotonic() + backend.timeouts.outage_timeout
        while not self._is_cancelled():
            self.status.beat()
            if not _turns.acquire(timeout=0.2):
                continue
            try:
                # A submission that got no answer may have been accepted all the same.
                if may_exist and (found := backend.find(job)):
                    return found
                for name, text in command.files.items():
                    write_atomic(job.folder / name, text)
                may_exist = True
                return backend.submit(job, command)
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise
                if not self._is_cancelled():
                    self.status.set(f"waiting for the scheduler: {error}")
            finally:
                _turns.release()
            backend.stop.wait(backend.timeouts.poll_interval)
        return None

    def _order(self, job: ClusterJob, avoid: tuple[str, ...] = ()) -> Order:
        workspace = self.workspace
        root = workspace.code if workspace.is_staged else self.context.checkout.root
        site = self.backend.site(root, job.output, workspace.home.scratch)
        return Order(job, self.workload.resources, site, self.workload.script(site), avoid)

    def _is_cancelled(self) -> bool:
        return self.context.stop.is_set() or self.workspace.cancel_mark.exists()

    def _job(self) -> ClusterJob:
        return self.workspace.job(self.record.name, self.record.number, self.record.scheduler_id)

    def _note(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self.workspace.save(self.record)


def job_name(job_id: str, length: int, token: str = "") -> str:
    """Legal for every scheduler. The token's fixed length keeps any name from being the start of another."""
    room = length - len("ci--") - _TOKEN_LENGTH
    readable = re.sub(r"[^a-z0-9]+", "-", job_id.lower()).strip("-")[:room].rstrip("-") or "job"
    return f"ci-{readable}-{(token or os.urandom(_TOKEN_LENGTH).hex())[:_TOKEN_LENGTH]}"
