"""Finds and cancels the jobs that are on record as submitted, whether or not their launcher still runs."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import CiGenError, InputError, Problem, ServiceError
from ci_gen.base.plugins import PluginError
from ci_gen.clusters.backend import FORGOTTEN, Backend, ClusterJob, open_backend
from ci_gen.clusters.hosts.host import FolderBusy, Host, Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.clusters.settings import WIND_DOWN_SECONDS, Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import LOCAL_RUN, SUBMISSION_FILE
from ci_gen.submit.collect import collect_attempt, remove_outward_links
from ci_gen.submit.copies import copies_folder, remove_if_unused, remove_unused
from ci_gen.submit.record import Submission, find_orphans
from ci_gen.submit.secrets import Secrets
from ci_gen.submit.watch import CANCELLED
from ci_gen.submit.workspace import Workspace, job_folder_name, run_folder_in_workdir

logger = logging.getLogger(__name__)

DOCTOR_FOLDER = ".doctor"
_JOB_FOLDER_PATTERNS = ("*", ".bisect/*/*/*", f"{DOCTOR_FOLDER}/*")  # from the results folder


@dataclass(frozen=True)
class SubmittedJob:
    """A job that has a submission record."""

    folder: JobFolder  # in the results folder
    submission: Submission


class SubmissionSearch:
    """Finds the submission records in the results folder and, when asked, in clusters' workdirs.

    What cannot be read is added to `errors` and not raised, so that it holds up no other job.
    """

    def __init__(self, results: Path) -> None:
        self.results = results
        self.errors: list[CiGenError] = []
        # By the job's folder and its home, so that its two records count once.
        self._jobs: dict[tuple[Path, str], SubmittedJob] = {}
        for pattern in _JOB_FOLDER_PATTERNS:
            self._add_records(THIS_MACHINE, THIS_MACHINE.list(results, f"{pattern}/{SUBMISSION_FILE}"))

    @property
    def found(self) -> list[SubmittedJob]:
        """The jobs that have been found so far."""
        return list(self._jobs.values())

    def in_workdir(
        self, cluster: Cluster, root: Path, run: str, env: Mapping[str, str], origin: Callable[[], str]
    ) -> None:
        """Add the records in a cluster's workdir. That is shared, so only this run's part of it is searched.

        `origin` returns `origin_of` the project's code, by which a checkout finds another one's jobs.
        """
        if not cluster.common.workdir:
            return
        try:
            host = open_backend(cluster, env).host
        except PluginError as error:  # It must not keep the jobs on other clusters from being cancelled.
            self.errors.append(error)
            return
        try:
            host.connect()
            run_folder = run_folder_in_workdir(cluster, host, root, self.results, run)
            if run_folder is None:
                return
            if run == LOCAL_RUN:
                remove_unused(host, run_folder)
            self._add_records(host, host.list(run_folder, f"*/{SUBMISSION_FILE}"))
            if host.is_remote and run == LOCAL_RUN:
                self._add_records(host, find_orphans(host, run_folder.parent, "*", origin))
        except Unreachable as error:
            message = f"cannot look for jobs on cluster '{cluster.name}': {error}"
            self.errors.append(ServiceError(Problem(message, "Run 'ci-gen cancel' again.")))
        except InputError as error:
            if host.is_remote:  # otherwise it is a workdir that has no meaning on this runner
                self.errors.append(error)

    def _add_records(self, host: Host, files: Iterable[Path]) -> None:
        for file in files:
            try:
                submission = Submission.read(host, file)
            except InputError as error:
                self.errors.append(error)
                continue
            if submission:
                folder = self.results / submission.within / job_folder_name(file.parent)
                self._jobs[folder, submission.home] = SubmittedJob(JobFolder(folder), submission)


def cancel_recorded(recorded: SubmittedJob, env: Mapping[str, str]) -> None:
    """Cancel a job, and clean up after it unless its launcher still runs.

    Raises Unreachable if the scheduler does not answer, and then keeps the record.
    """
    submission = recorded.submission
    backend = open_backend(submission.scheduler, env)
    workspace = Workspace.from_record(recorded.folder, submission, backend.host)
    with contextlib.suppress(InputError):
        workspace.host.write({workspace.cancel_mark: ""})
    try:
        with workspace.locked():
            cancel_and_clean_up(backend, workspace, submission, env, wait=False)
    except FolderBusy:
        logger.debug("%s: its launcher still runs, and will see the mark and clean up", submission.job_id)
        if submission.name:
            backend.cancel(workspace.job_of(submission))


def cancel_and_clean_up(
    backend: Backend, workspace: Workspace, submission: Submission, env: Mapping[str, str], wait: bool
) -> None:
    """Do what a launcher that died had left to do: end the job, save its log and remove the rest.

    With `wait`, first wait for the job to leave its nodes, so that its folder can be used again.
    """
    if submission.name:
        job = workspace.job_of(submission)
        backend.cancel(job)
        if wait:
            _wait_until_gone(backend, job)
        with contextlib.suppress(Unreachable):
            backend.conclude(job, CANCELLED)
        with contextlib.suppress(Unreachable):
            collect_attempt(workspace, submission.number, Secrets.of(env, submission.secrets))
    remove_outward_links(workspace.folder.path)
    workspace.close(submission.keep_checkpoints)
    if submission.copies:
        remove_if_unused(workspace.host, copies_folder(workspace, submission.copies))


def _wait_until_gone(backend: Backend, job: ClusterJob) -> None:
    """Wait until the job is over or the command is told to stop. Raise Unreachable if it takes too long."""
    deadline = time.monotonic() + WIND_DOWN_SECONDS
    while True:
        state = backend.poll([job]).get(job.name, FORGOTTEN)
        if state.is_over:
            return
        if time.monotonic() > deadline:
            raise Unreachable("it has not left its nodes")
        is_stopped = backend.stop.wait(min(backend.timeouts.poll_interval, 2))
        if is_stopped:
            return
