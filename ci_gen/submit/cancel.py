"""Cancels the jobs that are on record as submitted, whether or not their launcher still lives."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import CiGenError, InputError
from ci_gen.clusters.backend import FORGOTTEN, Backend, ClusterJob, Unreachable, open_backend
from ci_gen.clusters.settings import WIND_DOWN, Cluster
from ci_gen.results.folder import JobFolder
from ci_gen.submit.live_log import Secrets
from ci_gen.submit.record import Busy, Submission, locked
from ci_gen.submit.watch import CANCELLED
from ci_gen.submit.workspace import Workspace, run_folder


@dataclass(frozen=True)
class SubmittedJob:
    folder: JobFolder  # in the results folder
    submission: Submission


def find_submitted(
    root: Path, results: Path, clusters: Iterable[Cluster], run: str
) -> tuple[list[SubmittedJob], list[CiGenError]]:
    """Also returns what is wrong with the records that cannot be read, so that they hold up no others.

    A workdir is shared, so only this run's part of it is searched.
    """
    errors: list[CiGenError] = []
    parents = [results]
    for cluster in clusters:
        with contextlib.suppress(InputError):  # a workdir that has no meaning on this runner
            parents += filter(None, [run_folder(cluster, root, results, run)])
    found: dict[tuple[str, str], SubmittedJob] = {}
    for parent in dict.fromkeys(parents):
        for path in sorted(parent.glob("*/")):
            try:
                submission = Submission.read(JobFolder(path).submission_file)
            except InputError as error:
                errors.append(error)
                continue
            if submission:
                found[path.name, submission.run] = SubmittedJob(JobFolder(results / path.name), submission)
    return list(found.values()), errors


def cancel_recorded(recorded: SubmittedJob, env: Mapping[str, str]) -> None:
    """Raises Unreachable, and then keeps the record."""
    submission = recorded.submission
    workspace = Workspace.recorded(recorded.folder, submission)
    with contextlib.suppress(OSError):
        workspace.cancel_mark.touch()
    try:
        with contextlib.ExitStack() as locks:
            for place in workspace.places:
                locks.enter_context(locked(place.path))
            withdraw(recorded.folder, submission, env)
    except Busy:
        # Its launcher lives; it will see the mark, and tidy up itself.
        if submission.name:
            job = workspace.job(submission.name, submission.number, submission.scheduler_id)
            open_backend(submission.scheduler, env).cancel(job)


def withdraw(
    folder: JobFolder, submission: Submission, env: Mapping[str, str], stop: threading.Event | None = None
) -> None:
    """Does what a launcher that died had left to do: ends the job, saves its log and removes the rest.

    Given a `stop`, it waits for the job to leave its nodes, so that the folder can be used again.
    """
    workspace = Workspace.recorded(folder, submission)
    if submission.name:
        backend = open_backend(submission.scheduler, env, stop)
        job = workspace.job(submission.name, submission.number, submission.scheduler_id)
        backend.cancel(job)
        if stop:
            _wait_until_gone(backend, job)
        with contextlib.suppress(Unreachable):
            backend.conclude(job, CANCELLED)
        Secrets(env.get(name, "") for name in submission.secrets).scrub(job.log)
        workspace.bring_back(submission.number)
    workspace.close(submission.keep_checkpoints)


def _wait_until_gone(backend: Backend, job: ClusterJob) -> None:
    deadline = time.monotonic() + WIND_DOWN
    while not backend.poll([job]).get(job.name, FORGOTTEN).is_over and time.monotonic() < deadline:
        if backend.stop.wait(min(backend.timeouts.poll_interval, 2)):
            return
