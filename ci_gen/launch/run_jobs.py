"""The one way to run jobs, one or many."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from ci_gen.base import git
from ci_gen.base.checkout import Checkout
from ci_gen.base.errors import CiGenError, InputError, Problem
from ci_gen.compare.verdict import Against
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.launch.definitions import restore_definitions
from ci_gen.launch.job import judge_again, launch, skip
from ci_gen.launch.prepare import Prepared, prepare
from ci_gen.launch.private_code import with_own_code
from ci_gen.launch.reuse import Store
from ci_gen.launch.sides import at_commit, open_commit
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.reach import Reach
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


@dataclasses.dataclass(frozen=True)
class Probe:
    """A job at another commit, which reads no golden and leaves the job's own result alone."""

    commit: str
    results: Path
    reference: tuple[Measurements, ...] = ()
    with_same_as: bool = False  # such a job is held against its reference at that commit
    defined_at: str | None = None  # where the commit lacks the test, it takes this one's; by default today's


def run_jobs(
    jobs: Sequence[Job],
    project: Project,
    options: RunOptions,
    stop: threading.Event,
    progress: Progress,
    parallel: int | None = None,
    *,
    probe: Probe | None = None,
    again: bool = False,
) -> list[Result | CiGenError]:
    """What became of each job that began. Bad input raises before any does; a later error ends one job.

    With `again`, the files of each job's last run are judged, and nothing runs.
    """
    config, cases = project.config, Cases(project.config)
    results = probe.results if probe else config.results
    restore_definitions(results)
    for job in jobs:
        rename_old_folder(results, job.id)
        JobFolder.of(results, job.id).set_pass_aside()
    if again:
        jobs = [_as_it_ran(job, options, results) for job in jobs]
    prepared = [one for one, _ in dry_run(jobs, project, options, cases, probe)]
    if problems := [problem for one in prepared for problem in one.verdict_problems()]:
        raise InputError(*problems)
    reuse = None if probe or again else config.reuse
    own = [
        *own_folders(config.root, config.results, config.clusters.values()),
        *([reuse.path] if reuse else ()),
    ]
    whole = functools.partial(Checkout.take, config.root, own, every_file=True)
    store = Store(reuse, Reach(project, cases, options), whole, os.environ) if reuse else None
    context = dataclasses.replace(
        _context(project, Checkout.take(config.root, own), stop),
        on_log=progress.on_log,
        keep_checkpoints=options.record_checkpoints,
    )
    outcomes: list[Result | CiGenError] = []
    for job in (job for job in jobs if job.skip):
        outcomes.append(skip(job, options, results, context))
        progress.finished(job.id, outcomes[-1])
    local_slots = threading.Semaphore(parallel or _local_jobs(prepared))

    def run_one(one: Prepared) -> Result | CiGenError | None:
        with local_slots if one.cluster.traits.is_this_machine else threading.Semaphore():
            if stop.is_set():
                return None
            own = dataclasses.replace(context, on_status=lambda text: progress.status(one.job.id, text))
            outcome: Result | CiGenError
            try:
                outcome = judge_again(one, results, own) if again else launch(one, results, own, store)
            except CiGenError as error:
                JobFolder.of(results, one.job.id).restore_red()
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
    jobs: Sequence[Job],
    project: Project,
    options: RunOptions,
    cases: Cases | None = None,
    probe: Probe | None = None,
) -> list[tuple[Prepared, str]]:
    """Each job that is not skipped, with what it would submit. Raises the problems of all jobs at once."""
    config, found = project.config, []
    cases = cases or Cases(config)
    context = _context(project, Checkout(config.root), threading.Event())
    revision = probe.commit if probe else options.against and git.branch_point(config.root, options.against)
    problems: list[Problem] = []
    with contextlib.ExitStack() as stack:
        newer = probe and probe.defined_at and stack.enter_context(open_commit(project, probe.defined_at))
        commit = revision and stack.enter_context(open_commit(project, revision, newer or None))
        for job in (job for job in jobs if not job.skip):
            folder = JobFolder.of(probe.results if probe else config.results, job.id)
            try:
                one = prepare(job, project, cases, options)
                if commit and probe:
                    others = OtherRuns(Against.BASE, probe.reference)
                    pair = one.same_as if probe.with_same_as else None
                    pair = pair and at_commit(pair, commit, is_base=False)
                    one = dataclasses.replace(
                        at_commit(one, commit, is_base=False), others=others, same_as=pair
                    )
                elif commit and not one.work.case.not_compared:
                    one = at_commit(one, commit, is_base=True)
                own = with_own_code(context, one.sides, folder)
                workloads = (each.workload for each in (one.same_as, one) if each)
                found.append((one, "\n".join(ClusterSession(w, folder, own).dry_run for w in workloads)))
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(*problems)
    return found


def _context(project: Project, checkout: Checkout, stop: threading.Event) -> Context:
    config = project.config
    return Context(config.root, checkout, run_id(os.environ), os.environ, stop, results=config.results)


def _as_it_ran(job: Job, options: RunOptions, results: Path) -> Job:
    old = None if options.n_repeat else JobFolder.of(results, job.id).last_result()
    return dataclasses.replace(job, n_repeat=old.n_repeat) if old else job


def _local_jobs(prepared: Sequence[Prepared]) -> int:
    """One a core; but jobs would fight over this machine's GPUs, if it has any."""
    share_gpus = os.path.exists("/dev/nvidiactl") and any(one.job.gpus for one in prepared)
    return 1 if share_gpus else os.cpu_count() or 1
