"""The one way to run jobs, one or many."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ci_gen.base.errors import CiGenError, InputError, Interrupted, Problem
from ci_gen.base.export import Exporter
from ci_gen.base.job_outputs import JobOutputs
from ci_gen.base.snapshot import Snapshot
from ci_gen.compare.reference import Reference
from ci_gen.judge.other_runs import commit_reference
from ci_gen.launch.checkout import CheckoutWatcher, take_snapshot
from ci_gen.launch.ci_checkout import fetch_submodules
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.job import Launcher, PlannedJob
from ci_gen.launch.judge_again import choose_record, judge_again
from ci_gen.launch.resolve import (
    ProbeRequest,
    ResolvedJob,
    base_commit,
    check_hosts,
    golden_of,
    new_context,
    resolve_jobs,
)
from ci_gen.launch.reuse import ReuseCache
from ci_gen.launch.versions import CodeVersions
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options
from ci_gen.plan.project import Project
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.results.ci_environment import CiEnvironment
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import rename_old_folder
from ci_gen.results.records import Record, keep_latest
from ci_gen.results.result import Result
from ci_gen.submit.interface import SubmitContext

_SUBMITTED_AT_ONCE = 100  # a scheduler does its own queueing

Outcome = Result | CiGenError
# Takes a job to its result. Its last argument is to be called when the job no longer needs the cluster.
Action = Callable[[PlannedJob, SubmitContext, Callable[[], None]], Result]


class Progress(Protocol):
    on_log: Callable[[str], None] | None

    def status(self, job_id: str, text: str) -> None: ...

    def finished(self, job_id: str, outcome: Outcome) -> None: ...


@dataclass
class StatusOnly:
    """Progress of which only the status lines are wanted."""

    show: Callable[[str], None]
    on_log: Callable[[str], None] | None = None

    def status(self, job_id: str, text: str) -> None:
        self.show(text)

    def finished(self, job_id: str, outcome: Outcome) -> None:
        pass


def run_jobs(
    jobs: Sequence[Job],
    project: Project,
    options: RunOptions,
    stop: threading.Event,
    progress: Progress,
    parallel: int | None = None,
    *,
    probe: ProbeRequest | None = None,
    again: bool = False,
) -> list[Outcome]:
    """Return what became of each job that began. Bad input raises before any does; a later error ends one.

    With `again`, an earlier run of each job is judged, and nothing runs.
    """
    config, resolver = project.config, Resolver(project)
    results = probe.results if probe else config.results
    for job in jobs:
        rename_old_folder(results, job.id)
        if not again:
            _set_pass_aside(JobFolder.of(results, job.id))

    if CiEnvironment.of(os.environ).is_in_ci and not (probe or again):
        fetch_submodules(config)
    working_tree = probe.working_tree if probe else take_snapshot(config)
    code = None
    if probe and not probe.is_of_working_tree:
        code = Snapshot.of_commit(working_tree.location, probe.commit)
    planner = InputPlanner(resolver, code or working_tree, os.environ)
    base = base_commit(project, options)
    outcomes: list[Outcome] = []

    def finish(job_id: str, outcome: Outcome) -> None:
        outcomes.append(outcome)
        progress.finished(job_id, outcome)

    requests = [(job, options) for job in jobs]
    records: dict[str, Record] = {}
    if again:
        records = _choose_records(jobs, options, base, planner, finish)
        requests = [_as_it_ran(job, records[job.id], options) for job in jobs if job.id in records]
    skipped = [(job, job.skip) for job in jobs if job.skip]
    if base and not again and working_tree.files_at(base) == working_tree.files:
        reason = f"nothing was compared: the working tree has the same files as the base ({base[:10]})"
        skipped += [(job, reason) for job in jobs if not job.skip]
        requests = []
    try:
        resolved = resolve_jobs(requests, resolver, working_tree, base if requests else None, probe, stop)
    except Interrupted:
        return outcomes
    if not again:
        check_hosts([job.spec for job in resolved])
    planned = _plan(resolved, planner, probe)

    specs = [job.spec for job in planned]
    cache = None
    if not (probe or again) and config.reuse:
        cache = ReuseCache(config.reuse, planner, specs, os.environ)
    watcher = CheckoutWatcher(working_tree, config, len(planned), stop)

    with contextlib.ExitStack() as stack:
        exporter = Exporter(working_tree, stop=stop)
        is_copied = any(one.copy or not one.uses_checkout for spec in specs for one in spec.with_reference)
        if is_copied and not (probe or again):
            exporter = stack.enter_context(Exporter.frozen(working_tree, stop))
        if working_tree.outputs and not (probe or again):
            working_tree.outputs.expect([spec.job.id for spec in specs if spec.uses_checkout])
            stack.callback(_save_outputs, working_tree.outputs, specs, outcomes)
        context = replace(
            new_context(project, exporter, stop),
            on_log=progress.on_log,
            keep_checkpoints=options.record_checkpoints,
        )
        stack.callback(context.copies.close)
        launcher = Launcher(results, planner, watcher, cache, CodeVersions(exporter, specs, config.results))
        action: Action = functools.partial(_judge_again, launcher, records) if again else launcher.launch
        for job, reason in skipped:
            finish(job.id, launcher.skip(job, options, context, reason))
        outcomes += _run_all(planned, action, launcher, context, progress, parallel)
    return outcomes


def _save_outputs(outputs: JobOutputs, specs: Sequence[JobSpec], outcomes: Sequence[Outcome]) -> None:
    in_checkout = {spec.job.id for spec in specs if spec.uses_checkout}
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    outputs.save(in_checkout & {result.id for result in results if result.attempts and result.candidates})


def _set_pass_aside(folder: JobFolder) -> None:
    """Comes before anything that can fail, so that an old pass never stands for a new run."""
    if folder.result_file.exists() and not folder.is_red():
        keep_latest(folder)
        folder.set_aside()


def _choose_records(
    jobs: Sequence[Job],
    options: RunOptions,
    base: str | None,
    planner: InputPlanner,
    finish: Callable[[str, Outcome], None],
) -> dict[str, Record]:
    results: Path = planner.resolver.project.config.results
    records = {}
    for job in jobs:
        try:
            if not job.skip:
                records[job.id] = choose_record(job, options, base, JobFolder.of(results, job.id), planner)
        except InputError as error:
            finish(job.id, error)
    return records


def _as_it_ran(job: Job, record: Record, options: RunOptions) -> tuple[Job, RunOptions]:
    then = replace(RunOptions.from_arguments(record.result.options), against=options.against)
    return apply_options(job, then), then


def _judge_again(
    launcher: Launcher, records: Mapping[str, Record], job: PlannedJob, context: SubmitContext, _: object
) -> Result:
    return judge_again(job, records[job.spec.job.id], launcher, context)


def _plan(
    resolved: Sequence[ResolvedJob], planner: InputPlanner, probe: ProbeRequest | None
) -> list[PlannedJob]:
    """Read each job's golden now, so that a later edit or a switch of branches cannot change its verdict."""
    planned = []
    problems: list[Problem] = []
    for job in resolved:
        spec = job.spec
        try:
            golden = golden_of(spec)
        except InputError as error:
            problems += error.problems
            continue
        if golden is None:
            spec = replace(spec, golden_path=None)
        checks = spec.case.checks
        if probe:
            reference = commit_reference(probe.reference, checks, probe.reference_name)
        elif golden:
            reference = golden.reference(checks.metrics)
        else:
            reference = Reference.of_missing_golden()
        planned.append(PlannedJob(spec, planner.plan(job.own_spec), golden, reference))
    if problems:
        raise InputError(*problems)
    return planned


def _run_all(
    jobs: Sequence[PlannedJob],
    action: Action,
    launcher: Launcher,
    context: SubmitContext,
    progress: Progress,
    parallel: int | None,
) -> list[Outcome]:
    stop = context.stop
    at_once = parallel or _SUBMITTED_AT_ONCE
    slots = threading.Semaphore(at_once)
    local_slots = threading.Semaphore(parallel or os.cpu_count() or 1)

    def run_one(job: PlannedJob) -> Outcome | None:
        job_id = job.spec.job.id
        outcome: Outcome
        with contextlib.ExitStack() as running:
            running.callback(slots.release)
            running.callback(launcher.watcher.job_ended)
            if job.spec.cluster.traits.is_this_machine:
                running.enter_context(local_slots)
            if stop.is_set():
                return None
            own_context = replace(context, on_status=functools.partial(progress.status, job_id))
            try:
                outcome = action(job, own_context, running.close)
            except CiGenError as error:
                JobFolder.of(launcher.results, job_id).restore_red()
                outcome = error
            except BaseException:
                stop.set()  # so that no job outlives the command
                raise
        progress.finished(job_id, outcome)
        return outcome

    # A job that has left the cluster keeps its thread until its result is written, but not its slot.
    with ThreadPoolExecutor(at_once + _SUBMITTED_AT_ONCE) as pool:
        try:
            futures = []
            for job in jobs:
                slots.acquire()
                futures.append(pool.submit(run_one, job))
            return [outcome for future in futures if (outcome := future.result())]
        except BaseException:
            stop.set()
            raise
