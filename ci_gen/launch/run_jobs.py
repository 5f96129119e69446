"""The one way to run jobs, one or many."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from ci_gen.base.checkout import Checkout
from ci_gen.base.errors import CiGenError, InputError, Problem
from ci_gen.launch.definitions import restore_definitions
from ci_gen.launch.job import launch, skip
from ci_gen.launch.prepare import Prepared, prepare
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import rename_old_folder, run_id
from ci_gen.results.result import Result
from ci_gen.submit.interface import Context
from ci_gen.submit.session import ClusterSession
from ci_gen.submit.workspace import own_folders

_SUBMITTED_AT_ONCE = 100  # a scheduler does its own queueing


class Progress(Protocol):
    on_log: Callable[[str], None] | None

    def status(self, job_id: str, text: str) -> None: ...

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None: ...


def run_jobs(
    jobs: Sequence[Job],
    project: Project,
    options: RunOptions,
    stop: threading.Event,
    progress: Progress,
    parallel: int | None = None,
) -> list[Result | CiGenError]:
    """What became of each job that began. Bad input raises before any does; a later error ends one job."""
    config = project.config
    restore_definitions(config.results)
    for job in jobs:
        rename_old_folder(config.results, job.id)
        JobFolder.of(config.results, job.id).set_pass_aside()
    prepared = [one for one, _ in dry_run(jobs, project, options)]
    if problems := [problem for one in prepared for problem in one.verdict_problems()]:
        raise InputError(*problems)
    checkout = Checkout.take(config.root, own_folders(config.root, config.results, config.clusters.values()))
    context = Context(
        config.root,
        checkout,
        run_id(os.environ),
        os.environ,
        stop,
        on_log=progress.on_log,
        keep_checkpoints=options.record_checkpoints,
    )
    outcomes: list[Result | CiGenError] = []
    for job in (job for job in jobs if job.skip):
        outcomes.append(skip(job, options, config.results, context))
        progress.finished(job.id, outcomes[-1])
    local_slots = threading.Semaphore(parallel or _local_jobs(prepared))

    def run_one(one: Prepared) -> Result | CiGenError | None:
        with local_slots if one.cluster.traits.is_this_machine else threading.Semaphore():
            if stop.is_set():
                return None
            own = dataclasses.replace(context, on_status=lambda text: progress.status(one.job.id, text))
            try:
                outcome: Result | CiGenError = launch(one, config.results, own)
            except CiGenError as error:
                JobFolder.of(config.results, one.job.id).restore_red()
                outcome = error
        progress.finished(one.job.id, outcome)
        return outcome

    with ThreadPoolExecutor(parallel or _SUBMITTED_AT_ONCE) as pool:
        try:
            return outcomes + list(filter(None, pool.map(run_one, prepared)))
        except BaseException:
            stop.set()  # so that no job outlives the command
            raise


def dry_run(
    jobs: Sequence[Job], project: Project, options: RunOptions, cases: Cases | None = None
) -> list[tuple[Prepared, str]]:
    """Each job that is not skipped, with what it would submit. Raises the problems of all jobs at once."""
    config, found = project.config, []
    cases = cases or Cases(config)
    context = Context(config.root, Checkout(config.root), run_id(os.environ), os.environ, threading.Event())
    problems: list[Problem] = []
    for job in (job for job in jobs if not job.skip):
        try:
            one = prepare(job, project, cases, options)
            found.append(
                (one, ClusterSession(one.workload, JobFolder.of(config.results, job.id), context).dry_run)
            )
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return found


def _local_jobs(prepared: Sequence[Prepared]) -> int:
    """One a core; but jobs would fight over this machine's GPUs, if it has any."""
    share_gpus = os.path.exists("/dev/nvidiactl") and any(one.job.gpus for one in prepared)
    return 1 if share_gpus else os.cpu_count() or 1
