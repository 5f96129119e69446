"""Runs many jobs at once."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from ci_gen.base.errors import CiGenError, InputError, Problem
from ci_gen.launch import job as launcher
from ci_gen.launch.prepare import Prepared, prepare
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Result
from ci_gen.submit.interface import Context

_SUBMITTED_AT_ONCE = 100  # a scheduler does its own queueing


class Progress(Protocol):
    def status(self, job_id: str, text: str) -> None: ...

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None: ...


@dataclass(frozen=True)
class Batch:
    project: Project
    options: RunOptions
    prepared: tuple[Prepared, ...]
    skipped: tuple[Job, ...]
    requests: tuple[str, ...]  # what each prepared job would submit

    def run(self, context: Context, progress: Progress, parallel: int | None) -> list[Result | CiGenError]:
        """What became of each job that began. One job's error does not end the others."""
        results = self.project.config.results
        outcomes: list[Result | CiGenError] = []
        for job in self.skipped:
            outcomes.append(launcher.skip(job, self.options, results, context))
            progress.finished(job.id, outcomes[-1])
        local_slots = threading.Semaphore(parallel or _local_jobs(self.prepared))

        def run_one(prepared: Prepared) -> Result | CiGenError | None:
            job_id = prepared.job.id
            with local_slots if prepared.cluster.type == "local" else threading.Semaphore():
                if context.stop.is_set():
                    return None
                own = dataclasses.replace(context, on_status=lambda text: progress.status(job_id, text))
                try:
                    outcome: Result | CiGenError = launcher.launch(prepared, results, own)
                except CiGenError as error:
                    outcome = error
            progress.finished(job_id, outcome)
            return outcome

        with ThreadPoolExecutor(parallel or _SUBMITTED_AT_ONCE) as pool:
            try:
                outcomes += filter(None, pool.map(run_one, self.prepared))
            except BaseException:
                context.stop.set()  # so that no job outlives the command
                raise
        return outcomes


def prepare_batch(jobs: Sequence[Job], project: Project, options: RunOptions, context: Context) -> Batch:
    """Raises the problems of all jobs at once, before any is submitted."""
    cases = Cases(project.config)
    prepared, requests = [], []
    problems: list[Problem] = []
    for job in (job for job in jobs if not job.skip):
        try:
            prepared.append(prepare(job, project, cases, options))
            requests.append(launcher.dry_run(prepared[-1], project.config.results, context))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return Batch(project, options, tuple(prepared), tuple(job for job in jobs if job.skip), tuple(requests))


def rehearse(job: Job, project: Project, cases: Cases) -> None:
    """Raises what would keep the job from being submitted, given the names that a release needs."""
    prepared = prepare(job, project, cases, RunOptions(run_name="lint", wandb_experiment="lint"))
    context = Context(project.config.root, LOCAL_RUN, os.environ, threading.Event(), lambda _: None)
    launcher.dry_run(prepared, project.config.results, context)


def _local_jobs(prepared: Sequence[Prepared]) -> int:
    """One a core; but jobs would fight over this machine's GPUs, if it has any."""
    share_gpus = os.path.exists("/dev/nvidiactl") and any(one.job.gpus for one in prepared)
    return 1 if share_gpus else os.cpu_count() or 1
