"""Cancels the jobs that are on record as submitted, whether or not their launcher still lives."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import CiGenError, InputError, Position, Problem, ServiceError
from ci_gen.clusters.backend import FORGOTTEN, Backend, ClusterJob, open_backend
from ci_gen.clusters.hosts.host import Busy, Host, Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.clusters.settings import WIND_DOWN, Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, SUBMISSION_FILE
from ci_gen.submit.artifacts import remove_outward_links
from ci_gen.submit.attach import what_changed
from ci_gen.submit.collect import collect
from ci_gen.submit.copies import copies_folder, remove_if_unused, remove_unused
from ci_gen.submit.interface import Attaching
from ci_gen.submit.record import Submission, orphans
from ci_gen.submit.secrets import Secrets
from ci_gen.submit.watch import CANCELLED
from ci_gen.submit.workspace import Workspace, job_folder_name, run_folder

DOCTOR_FOLDER = ".doctor"
_IN_RESULTS = ("*", ".bisect/*/*/*", f"{DOCTOR_FOLDER}/*")  # where job folders lie


@dataclass(frozen=True)
class SubmittedJob:
    folder: JobFolder  # in the results folder
    submission: Submission


class Search:
    """Gathers records. Those that cannot be read become errors, so that they hold up no others."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self.errors: list[CiGenError] = []
        self._found: dict[tuple[Path, str], SubmittedJob] = {}
        for pattern in _IN_RESULTS:
            self._read(HERE, HERE.list(results, f"{pattern}/{SUBMISSION_FILE}"))

    @property
    def found(self) -> list[SubmittedJob]:
        return list(self._found.values())

    def in_workdir(
        self, cluster: Cluster, root: Path, run: str, env: Mapping[str, str], origin: Callable[[], str]
    ) -> None:
        """A workdir is shared, so only this run's part of it is searched."""
        if not cluster.common.workdir:
            return
        host = open_backend(cluster, env).host
        try:
            host.connect()
            if folder := run_folder(cluster, host, root, self.results, run):
                if run == LOCAL_RUN:
                    remove_unused(host, folder)
                self._read(host, host.list(folder, f"*/{SUBMISSION_FILE}"))
                if host.is_remote and run == LOCAL_RUN:
                    self._read(host, dict(orphans(host, folder.parent, "*", origin)))
        except Unreachable as error:
            message = f"cannot look for jobs on cluster '{cluster.name}': {error}"
            self.errors.append(ServiceError(Problem(message, "Run 'ci-gen cancel' again.")))
        except InputError as error:
            if host.is_remote:  # otherwise it is a workdir that has no meaning on this runner
                self.errors.append(error)

    def _read(self, host: Host, files: Iterable[Path]) -> None:
        for file in files:
            try:
                submission = Submission.read(host, file)
            except InputError as error:
                self.errors.append(error)
                continue
            if submission:
                folder = self.results / submission.within / job_folder_name(file.parent)
                self._found[folder, submission.home] = SubmittedJob(JobFolder(folder), submission)


def cancel_recorded(recorded: SubmittedJob, env: Mapping[str, str]) -> None:
    """Raises Unreachable, and then keeps the record."""
    submission = recorded.submission
    backend = open_backend(submission.scheduler, env)
    workspace = Workspace.recorded(recorded.folder, submission, backend.host)
    with contextlib.suppress(InputError):
        workspace.host.write({workspace.cancel_mark: ""})
    try:
        with workspace.locked():
            _withdraw(backend, workspace, submission, env, waits=False)
    except Busy:
        # Its launcher lives; it will see the mark, and tidy up itself.
        if submission.name:
            backend.cancel(workspace.job(submission.name, submission.number, submission.scheduler_id))


def take_over(
    workspace: Workspace,
    own: Submission,
    attaching: Attaching | None,
    env: Mapping[str, str],
    stop: threading.Event,
    say: Callable[[str], None],
) -> Submission | None:
    """The record of an earlier launcher of the same work. What one left for other work is cancelled."""
    records = [
        (host, place, earlier)
        for host, place in workspace.places
        if (earlier := Submission.read(host, place.submission_file))
    ]
    # Of a job's two records, that in the workdir counts: another runner may have gone on with it.
    if len(records) == 2 and (records[0][2].home, records[0][2].address) == (own.home, own.address):
        del records[0]
    for host, place, earlier in records:
        keys = ("run", "fingerprint", "home", "address")
        is_same = place is workspace.home and all(getattr(earlier, key) == getattr(own, key) for key in keys)
        changes = what_changed(earlier, attaching, workspace) if is_same else ""
        if is_same and not changes and not host.exists(workspace.cancel_mark):
            return earlier
        if earlier.name:
            why = f"; what changed: {changes}" if changes else ""
            say(f"cancelling {earlier.name}, which an earlier launcher left for other work{why}")
        backend = open_backend(earlier.scheduler, env, stop)
        try:
            theirs = Workspace.recorded(workspace.folder, earlier, backend.host)
            _withdraw(backend, theirs, earlier, env, waits=True)
        except Unreachable as error:
            message = f"cannot cancel {earlier.name}, which may still write to this job's folder: {error}"
            hint = "Try again when the scheduler answers. If the job is gone, delete this file."
            position = Position(host.shown(place.submission_file))
            raise ServiceError(Problem(message, hint, position)) from None
    return None


def _withdraw(
    backend: Backend, workspace: Workspace, submission: Submission, env: Mapping[str, str], waits: bool
) -> None:
    """Does what a launcher that died had left to do: ends the job, saves its log and removes the rest.

    It `waits` for the job to leave its nodes where the folder is to be used again.
    """
    if submission.name:
        job = workspace.job(submission.name, submission.number, submission.scheduler_id)
        backend.cancel(job)
        if waits:
            _wait_until_gone(backend, job)
        with contextlib.suppress(Unreachable):
            backend.conclude(job, CANCELLED)
        with contextlib.suppress(Unreachable):
            collect(workspace, submission.number, Secrets.of(env, submission.secrets))
    remove_outward_links(workspace.folder.path)
    workspace.close(submission.keep_checkpoints)
    if submission.copies:
        remove_if_unused(workspace.host, copies_folder(workspace, submission.copies))


def _wait_until_gone(backend: Backend, job: ClusterJob) -> None:
    deadline = time.monotonic() + WIND_DOWN
    while not backend.poll([job]).get(job.name, FORGOTTEN).is_over:
        if time.monotonic() > deadline:
            raise Unreachable("it has not left its nodes")
        if backend.stop.wait(min(backend.timeouts.poll_interval, 2)):
            return
