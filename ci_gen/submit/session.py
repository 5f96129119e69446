"""One launcher's dealings with a cluster for one job, with each step on record before it is taken."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Interrupted
from ci_gen.base.scalars import format_duration
from ci_gen.base.text import some
from ci_gen.clusters.backend import (
    ClusterJob,
    JobPhase,
    QueueFull,
    Rejected,
    State,
    SubmitCommand,
    open_backend,
    rejected,
)
from ci_gen.clusters.hosts.host import CodeToCopy, Unreachable
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.artifacts import remove_outward_links
from ci_gen.submit.cancel import take_over
from ci_gen.submit.collect import blank, collect, output_so_far
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.live_log import LiveLog
from ci_gen.submit.record import job_name
from ci_gen.submit.secrets import Secrets, without_own_tokens
from ci_gen.submit.submission_builder import SubmissionBuilder
from ci_gen.submit.watch import CANCELLED, Ending, StatusLine, Watch, cancel

_turns = threading.BoundedSemaphore(4)  # spares the controller when a hundred jobs start together


class ClusterSession:
    """Making one touches nothing, and refuses a request that cannot be rendered."""

    def __init__(self, workload: Workload, folder: JobFolder, context: SubmitContext) -> None:
        self.workload = workload
        self.context = context
        self.folder = JobFolder(Path(os.path.abspath(folder.path)))
        declared = workload.resources.secrets
        env = context.env if workload.cluster.traits.container else without_own_tokens(context.env, declared)
        self.backend = open_backend(workload.cluster, env, context.stop)
        self.host = self.backend.host
        self.secrets = Secrets.of(context.env, declared)
        self.status = StatusLine(
            lambda text: context.on_status(self.secrets.hide_in(text)), self.backend.timeouts.heartbeat
        )
        self._may_have_job = False  # that could not be cancelled, or whose fate is unknown
        self._use(SubmissionBuilder(workload, self.folder, context, self.backend))

    def connect(self, waits: bool = True) -> None:
        self.host.connect(self._waiting if waits else None)
        if self.host.is_remote:
            self._use(SubmissionBuilder(self.workload, self.folder, self.context, self.backend))

    def _use(self, layout: SubmissionBuilder) -> None:
        self.layout, self.workspace, self.record = layout, layout.workspace, layout.first_record
        self.dry_run = layout.dry_run

    @contextlib.contextmanager
    def opened(self) -> Iterator[ClusterSession]:
        """Whatever ends it, it leaves no job behind, or at least the record of one."""
        context = self.context
        self.connect()
        self.backend.check_programs()
        self.backend.check_secrets(self.workload.resources.secrets)
        self._use(self.layout.of_an_orphan() or self.layout)
        workspace = self.workspace
        with workspace.locked():
            if earlier := take_over(
                workspace, self.record, self.workload.attaching, context.env, context.stop, self.status.set
            ):
                self.record = earlier
                self._note()
                if earlier.copies:
                    context.copies.adopt(workspace, earlier.copies)
            else:
                workspace.clear()
            try:
                if not earlier:
                    with contextlib.suppress(Interrupted):  # then the attempt finds that it is cancelled
                        self._put_code_in_place()
                yield self
            finally:
                self._close()

    def _put_code_in_place(self) -> None:
        context, workspace, request = self.context, self.workspace, self.workload.copy
        if request:
            self.status.set(f"copying {request.description}")
            # A pipeline's folder in a workdir is shared with launchers on other machines.
            may_sweep = not workspace.is_staged or context.run == LOCAL_RUN
            context.copies.provide(request, workspace, may_sweep)
            self.record = dataclasses.replace(self.record, copies=context.copies.token)
        elif workspace.is_staged:
            self.status.set(f"copying the project to {self.host.shown(workspace.code)}")
            exporter = context.exporter
            export = functools.partial(exporter.export, exporter.snapshot.location.top.resolve())
            workspace.put(
                CodeToCopy(
                    f"{exporter.snapshot.root} {exporter.snapshot.commit} {exporter.snapshot.id}",
                    export,
                    exporter,
                ),
                workspace.code,
            )

    def attempt(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        """With its cause as the scheduler tells it. Raises Unreachable if it is cut off from the files."""
        if number <= len(self.record.ended):
            self._collect(number)
            return self.record.ended[number - 1]
        try:
            return self._run(number, avoid)
        except Rejected:
            if not avoid:
                raise
            self.status.set(f"too few nodes without {', '.join(avoid)}; allowing them again")
            return self._run(number, ())

    def cut_off(self, number: int, error: Unreachable) -> Attempt:
        """Nothing is known of how the attempt went, so none of its output may be judged."""
        blank(self.folder, number)
        lost = State(JobPhase.ENDED, f"the cluster's files are out of reach: {error}", Cause.LOST)
        return self._attempt_of(number, Ending(CANCELLED if self.context.stop.is_set() else lost))

    def may_be_live(self, number: int) -> bool:
        return bool(self.record.name) and self.record.number == number

    def _close(self) -> None:
        links = remove_outward_links(self.folder.path)
        if links:
            self.status.set(
                f"removed from the results, since they lead out of them: the links {some(links, 3)}"
            )
        home, keeps = self.workspace.home, self.context.keep_checkpoints
        if self.record.name and (self._may_have_job or not cancel(self.backend, self._job())):
            self.status.set(f"{self.record.name} may still be on the cluster; 'ci-gen cancel' will end it")
            return
        try:
            self.workspace.close(keeps)
            if keeps and self.host.list(home.scratch, "*"):
                self.status.set(f"checkpoints are kept in {self.host.shown(home.scratch)}")
        except Unreachable:
            self.status.set(f"{self.host.shown(home.path)} is left; 'ci-gen cancel' will remove it")

    def _run(self, number: int, avoid: tuple[str, ...]) -> Attempt:
        is_inherited = self.may_be_live(number)
        if not is_inherited:
            self._note(
                name=job_name(self.workload.job_id, self.backend.name_length), number=number, scheduler_id=""
            )
        log = LiveLog(self.host, self._job().log, self.secrets, self.context.on_log, self.context.log_room)
        ending = self._submit(avoid, is_inherited) or self._watch(number, log).until_over()
        self._may_have_job = not ending.is_gone
        state = ending.state
        if self._may_have_job and self.host.is_remote and self.context.stop.is_set():
            raise Unreachable("there is no time left to try again")
        if state.cause is Cause.LOST and state.phase is JobPhase.ENDED and self._is_marked():
            state = dataclasses.replace(CANCELLED, nodes=state.nodes)
        state = self.backend.conclude(self._job(), state)
        if state.phase is JobPhase.REJECTED and ending.is_gone:
            self._note(name="")
            raise rejected(self.backend.cluster, self.secrets.hide_in(state.detail))
        log.show_rest(give_up=self.context.stop.is_set)
        if ending.log_size is not None and state.cause is not Cause.CANCELLED:
            self.host.write({self.workspace.home.log_size_file(number): str(ending.log_size)})
        self._collect(number)
        attempt = self._attempt_of(number, dataclasses.replace(ending, state=state))
        if ending.is_gone:
            self._note(name="", ended=(*self.record.ended, attempt))
        return attempt

    def _watch(self, number: int, log: LiveLog) -> Watch:
        hook = self.workload.should_stop
        return Watch(
            self.backend,
            self.layout.order(self._job(), copies=self.record.copies),
            log,
            self.status,
            self._is_cancelled,
            lambda: hook(output_so_far(self.workspace, number)) if hook else None,
        )

    def _collect(self, number: int) -> None:
        for trouble in collect(self.workspace, number, self.secrets):
            self.status.set(f"warning: not all of the output was copied back: {trouble}")

    def _attempt_of(self, number: int, ending: Ending) -> Attempt:
        state, record, folder = ending.state, self.record, self.folder
        late = f"it ran past its time limit of {format_duration(self.workload.resources.time_limit)}"
        return Attempt(
            number=number,
            cause=state.cause,
            detail=late if state.cause is Cause.TIME_LIMIT else self.secrets.hide_in(state.detail),
            name=record.name,
            scheduler_id=record.scheduler_id if record.name else "",
            nodes=state.nodes,
            suspect_nodes=state.suspects or (state.nodes if state.cause is Cause.NODE_FAILURE else ()),
            queued_seconds=round(ending.queued_seconds, 1),
            run_seconds=round(ending.run_seconds, 1),
            log=folder.log(number).relative_to(folder.path).as_posix(),
        )

    def _submit(self, avoid: tuple[str, ...], is_inherited: bool) -> Ending | None:
        """Returns an ending only if the job did not get as far as being watched."""
        job = self._job()
        command = self.backend.render(self.layout.order(job, avoid, self.record.copies))
        for note in command.notes:
            self.status.set(f"note: {note}")
        if not (is_inherited and self.host.exists(job.log)):  # which is written last
            files = {job.folder / name: text for name, text in command.files.items()}
            self.host.write({**files, job.log: ""}, [job.output, self.workspace.home.scratch])
        waited = self.backend.timeouts.queue_timeout
        try:
            found = job.id or self._submit_once(job, command, may_exist=is_inherited)
        except Rejected:
            self._note(name="")
            raise
        except QueueFull as error:
            detail = f"the scheduler took no further job for {format_duration(waited)}: {error}"
            return Ending(State(JobPhase.ENDED, detail, Cause.QUEUE_TIMEOUT), queued_seconds=waited)
        except Unreachable as error:
            lost = State(JobPhase.ENDED, f"the scheduler did not take the job: {error}", Cause.LOST)
            return Ending(lost, is_gone=cancel(self.backend, job))
        if found:
            self._note(scheduler_id=found)
        if not found or self._is_marked():
            return Ending(CANCELLED, is_gone=cancel(self.backend, self._job()))
        verb = "attached to" if is_inherited else "submitted"
        self.status.set(f"{verb} {job.name}" + (f" (id {found})" if found != job.name else ""))
        return None

    def _submit_once(self, job: ClusterJob, command: SubmitCommand, may_exist: bool) -> str | None:
        """The scheduler's id, or None if cancelled first. Raises Unreachable after too long an outage."""
        backend = self.backend
        deadline = time.monotonic() + backend.timeouts.outage_timeout
        queue_deadline = time.monotonic() + backend.timeouts.queue_timeout
        while not self._is_cancelled():
            self.status.beat()
            if not _turns.acquire(timeout=0.2):
                continue
            try:
                # A submission that got no answer may have been accepted all the same.
                if may_exist and (found := backend.find(job)):
                    return found
                may_exist = True
                return backend.submit(job, command)
            except QueueFull as error:
                if time.monotonic() > queue_deadline:
                    raise
                may_exist = False
                deadline = time.monotonic() + backend.timeouts.outage_timeout
                self.status.set(f"queued (too many jobs are submitted: {error})")
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise
                if not self._is_cancelled():
                    self._waiting(str(error))
            finally:
                _turns.release()
            backend.stop.wait(backend.timeouts.poll_interval)
        return None

    def _waiting(self, why: str) -> None:
        self.status.set(f"waiting for the scheduler: {why}")
        self.status.beat()

    def _is_cancelled(self) -> bool:
        """Asked several times a second, which is too often for a remote host."""
        return self.context.stop.is_set() or (not self.host.is_remote and self._is_marked())

    def _is_marked(self) -> bool:
        return self.host.exists(self.workspace.cancel_mark)

    def _job(self) -> ClusterJob:
        return self.workspace.job(self.record.name, self.record.number, self.record.scheduler_id)

    def _note(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self.workspace.save(self.record)
