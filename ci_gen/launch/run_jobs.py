"""Runs jobs, one or many at once. `launch`, `run`, `bisect` and `explain` all come through here."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Protocol

from ci_gen.base.errors import CiGenError, InputError, Interrupted, Problem
from ci_gen.base.export import Exporter
from ci_gen.base.job_outputs import JobOutputs
from ci_gen.base.snapshot import Snapshot
from ci_gen.compare.reference import Reference
from ci_gen.judge.other_runs import commit_reference
from ci_gen.launch.checkout import CheckoutWatcher, fetch_submodules, take_snapshot
from ci_gen.launch.code_versions import CodeVersions
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.job import Launcher, PlannedJob
from ci_gen.launch.judge_again import choose_record, judge_again
from ci_gen.launch.resolve import (
    ProbeRequest,
    ResolvedJob,
    base_commit,
    check_scripts_have_containers,
    new_context,
    read_golden_of,
    resolve_jobs,
)
from ci_gen.launch.reuse import ReuseCache
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options
from ci_gen.plan.project import Project
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.spec import JobSpec
from ci_gen.results.ci_environment import CiEnvironment
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import rename_old_folder
from ci_gen.results.records import Record, keep_latest
from ci_gen.results.result import Result
from ci_gen.submit.interface import SubmitContext

_DEFAULT_PARALLEL = 100  # a scheduler does its own queueing
_SPARE_THREADS = 100  # for jobs that have left the cluster, and are still writing their results

Outcome = Result | CiGenError


class Progress(Protocol):
    """Is told how the jobs are getting on, from several threads."""

    on_log: Callable[[str], None] | None  # gets the jobs' logs as they grow

    def status(self, job_id: str, text: str) -> None:
        """Show what a job is doing now."""

    def finished(self, job_id: str, outcome: Outcome) -> None:
        """Show a job's result, or the error that ended it."""


@dataclass
class StatusOnly:
    """A `Progress` that passes on the status lines, and drops the rest."""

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
    """Run the jobs, and return the result or the error of each one that began.

    Bad input raises before any job begins. A later error ends only the job that it belongs to.
    With `probe`, the jobs run at another commit. With `again`, earlier runs are judged and nothing runs.
    """
    return _Batch(project, options, stop, progress, parallel, probe, again).run(jobs)


class _Batch:
    """The jobs of one call of `run_jobs`, on their way from their rows to their outcomes."""

    def __init__(
        self,
        project: Project,
        options: RunOptions,
        stop: threading.Event,
        progress: Progress,
        parallel: int | None,
        probe: ProbeRequest | None,
        judges_again: bool,
    ) -> None:
        self._project = project
        self._options = options
        self._stop = stop
        self._progress = progress
        self._parallel = parallel
        self._probe = probe
        self._judges_again = judges_again
        self._is_ordinary_run = probe is None and not judges_again
        self._results = probe.results if probe else project.config.results
        self._records_to_judge: dict[str, Record] = {}  # by job id, under --judge-again
        self._outcomes: list[Outcome] = []

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Take the jobs through every step, and return their outcomes."""
        self._prepare_folders(jobs)
        working_tree = self._snapshot_working_tree()
        resolver = Resolver(self._project)
        planner = InputPlanner(resolver, self._code_under_test(working_tree), os.environ)
        base = base_commit(self._project, self._options)

        skipped = [(job, job.skip) for job in jobs if job.skip]
        if self._judges_again:
            requests = self._choose_records(jobs, base, planner)
        elif base and working_tree.files_at(base) == working_tree.files:
            reason = f"nothing was compared: the working tree has the same files as the base ({base[:10]})"
            skipped += [(job, reason) for job in jobs if not job.skip]
            requests = []
        else:
            requests = [(job, self._options) for job in jobs]
        if not requests:
            base = None  # There is no need to open that commit.

        try:
            resolved = resolve_jobs(requests, resolver, working_tree, base, self._probe, self._stop)
        except Interrupted:
            return self._outcomes
        if not self._judges_again:
            check_scripts_have_containers([job.spec for job in resolved])
        planned = _plan_jobs(resolved, planner, self._probe)

        specs = [job.spec for job in planned]
        with self._open_launcher(specs, working_tree, planner) as (launcher, context):
            for job, reason in skipped:
                self._finish(job.id, launcher.skip(job, self._options, context, reason))
            self._outcomes += self._run_in_parallel(planned, launcher, context)
        return self._outcomes

    def _finish(self, job_id: str, outcome: Outcome) -> None:
        """Record and show the outcome of a job that needs no thread of its own."""
        self._outcomes.append(outcome)
        self._progress.finished(job_id, outcome)

    # Before any job runs

    def _prepare_folders(self, jobs: Sequence[Job]) -> None:
        """Migrate the jobs' folders from earlier releases, and set their passing results aside.

        This comes before anything that can fail, so that an old pass never stands for a new run.
        """
        for job in jobs:
            rename_old_folder(self._results, job.id)
            if self._judges_again:
                continue
            folder = JobFolder.of(self._results, job.id)
            if folder.result_file.exists() and not folder.is_red():
                keep_latest(folder)
                folder.set_aside()

    def _snapshot_working_tree(self) -> Snapshot:
        if self._probe:
            return self._probe.working_tree
        config = self._project.config
        if self._is_ordinary_run and CiEnvironment.of(os.environ).is_in_ci:
            fetch_submodules(config)
        return take_snapshot(config)

    def _code_under_test(self, working_tree: Snapshot) -> Snapshot:
        """Return the code that the results will be about: a probe's commit, or else the working tree."""
        probe = self._probe
        if probe is None or probe.is_of_working_tree:
            return working_tree
        return Snapshot.of_commit(working_tree.location, probe.commit) or working_tree

    def _choose_records(
        self, jobs: Sequence[Job], base: str | None, planner: InputPlanner
    ) -> list[tuple[Job, RunOptions]]:
        """Choose the record of each job to judge again, and return the jobs with the options of that run.

        A job without such a record ends here, with an error as its outcome.
        """
        requests = []
        for job in jobs:
            if job.skip:
                continue
            folder = JobFolder.of(self._project.config.results, job.id)
            try:
                record = choose_record(job, self._options, base, folder, planner)
            except InputError as error:
                self._finish(job.id, error)
                continue
            self._records_to_judge[job.id] = record
            options = RunOptions.from_arguments(record.result.options)
            options = replace(options, against=self._options.against)
            requests.append((apply_options(job, options), options))
        return requests

    @contextlib.contextmanager
    def _open_launcher(
        self, specs: Sequence[JobSpec], working_tree: Snapshot, planner: InputPlanner
    ) -> Iterator[tuple[Launcher, SubmitContext]]:
        """Set up what the jobs share. At the end, remove the code's copies and record the jobs' files."""
        config = self._project.config
        cache = None
        if self._is_ordinary_run and config.reuse:
            cache = ReuseCache(config.reuse, planner, specs, os.environ)
        watcher = CheckoutWatcher(working_tree, config, len(specs), self._stop)

        with contextlib.ExitStack() as stack:
            if self._is_ordinary_run and _any_runs_in_copy(specs):
                # A job that begins late must not get the edits that were made meanwhile.
                exporter = stack.enter_context(Exporter.frozen(working_tree, self._stop))
            else:
                exporter = Exporter(working_tree, stop=self._stop)

            if self._is_ordinary_run and working_tree.outputs:
                ids_in_checkout = [spec.job.id for spec in specs if spec.uses_checkout]
                working_tree.outputs.expect(ids_in_checkout)
                stack.callback(self._save_job_outputs, working_tree.outputs, ids_in_checkout)

            context = replace(
                new_context(self._project, exporter, self._stop),
                on_log=self._progress.on_log,
                keep_checkpoints=self._options.record_checkpoints,
            )
            stack.callback(context.copies.close)
            versions = CodeVersions(exporter, specs, config.results)
            yield Launcher(self._results, planner, watcher, cache, versions), context

    def _save_job_outputs(self, outputs: JobOutputs, ids_in_checkout: Sequence[str]) -> None:
        """Store which files the jobs wrote into the checkout, and which of those jobs ran to their end."""
        finished_ids = set()
        for outcome in self._outcomes:
            if isinstance(outcome, Result) and outcome.attempts and outcome.candidates:
                finished_ids.add(outcome.id)
        outputs.save(finished_ids.intersection(ids_in_checkout))

    # Running the jobs

    def _run_in_parallel(
        self, jobs: Sequence[PlannedJob], launcher: Launcher, context: SubmitContext
    ) -> list[Outcome]:
        """Run each job in a thread, and return the outcomes of those that began, in the jobs' order."""
        max_running = self._parallel or _DEFAULT_PARALLEL
        slots = threading.Semaphore(max_running)
        local_slots = threading.Semaphore(self._parallel or os.cpu_count() or 1)

        def run_in_slot(job: PlannedJob) -> Outcome | None:
            # A job that has left the cluster gives up its slots early, and goes on to write its result.
            with contextlib.ExitStack() as held_slots:
                held_slots.callback(slots.release)
                held_slots.callback(launcher.watcher.job_ended)
                if job.spec.cluster.traits.is_this_machine:
                    held_slots.enter_context(local_slots)
                if self._stop.is_set():
                    return None
                outcome = self._run_job(job, launcher, context, on_run_ended=held_slots.close)
            self._progress.finished(job.spec.job.id, outcome)
            return outcome

        with ThreadPoolExecutor(max_running + _SPARE_THREADS) as pool:
            try:
                futures = []
                for job in jobs:
                    slots.acquire()
                    futures.append(pool.submit(run_in_slot, job))
                outcomes = [future.result() for future in futures]
            except BaseException:
                self._stop.set()
                raise
        return [outcome for outcome in outcomes if outcome is not None]

    def _run_job(
        self, job: PlannedJob, launcher: Launcher, context: SubmitContext, on_run_ended: Callable[[], None]
    ) -> Outcome:
        """Launch one job, or judge it again. Return an expected error; any other stops all jobs."""
        job_id = job.spec.job.id
        context = replace(context, on_status=functools.partial(self._progress.status, job_id))
        try:
            if self._judges_again:
                return judge_again(job, self._records_to_judge[job_id], launcher, context)
            return launcher.launch(job, context, on_run_ended)
        except CiGenError as error:
            JobFolder.of(launcher.results, job_id).restore_failed_result()
            return error
        except BaseException:
            self._stop.set()  # so that no job outlives the command
            raise


def _plan_jobs(
    resolved: Sequence[ResolvedJob], planner: InputPlanner, probe: ProbeRequest | None
) -> list[PlannedJob]:
    """Read each job's golden and work out its inputs. Raise one InputError with the problems of all jobs.

    The golden is read now, so that a later edit or a switch of branches cannot change the verdict.
    """
    planned = []
    problems: list[Problem] = []
    for job in resolved:
        spec = job.spec
        try:
            golden = read_golden_of(spec)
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


def _any_runs_in_copy(specs: Sequence[JobSpec]) -> bool:
    """Return whether any job gets a copy of the code, of its own or in a cluster's workdir."""
    for spec in specs:
        for submitted in spec.with_reference:
            if submitted.copy or not submitted.uses_checkout:
                return True
    return False
