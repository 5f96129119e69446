"""Runs one version of a job with the tracer, and reads what it left."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import CiGenError, Interrupted, Problem, ServiceError
from ci_gen.base.snapshot import Snapshot
from ci_gen.explain.trace import Program, Trace, read_programs
from ci_gen.launch.resolve import ProbeRequest, resolve_jobs
from ci_gen.launch.run_jobs import StatusOnly, run_jobs
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.schedule import Run as ScheduledRun
from ci_gen.plan.spec import JobSpec, Resolver, Tracing
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result, Status


@dataclass(frozen=True)
class CodeVersion:
    """The code of a commit, or the working tree."""

    name: str
    commit: str  # for the working tree, the commit that it is compared with
    is_working_tree: bool = False


@dataclass(frozen=True)
class TracedRun:
    version: CodeVersion
    spec: JobSpec
    result: Result
    programs: Sequence[Program]
    values: Measurements | None  # None if it did not run to its end
    log: Path

    @property
    def traces(self) -> list[Trace]:
        return [trace for program in self.programs for trace in program.values()]

    @property
    def notes(self) -> set[str]:
        return {note for trace in self.traces for note in trace.notes}

    @property
    def was_stopped(self) -> bool:
        """Whether the tracer ended it at the last step that was asked for."""
        return "stopped" in self.notes

    @property
    def failure(self) -> str | None:
        """Why it crashed or was red. What follows the tracer's stop does not count."""
        if self.was_stopped or self.result.status is Status.PASSED:
            return None
        return self.result.reason

    @property
    def has_crashed(self) -> bool:
        return self.result.status is Status.CRASHED and not self.was_stopped


@dataclass
class Runner:
    """Makes the runs of one explanation, each in a folder of its own."""

    job: Job
    project: Project
    working_tree: Snapshot
    options: RunOptions
    folder: Path
    stop: threading.Event
    say: Callable[[str], None]
    on_status: Callable[[str, str], None]  # takes the name of a run and its status on the cluster
    count: int = 0

    def run(self, version: CodeVersion, tracing: Tracing, purpose: str = "") -> TracedRun:
        self.count += 1
        extent = f", up to step {tracing.last_step}" if tracing.last_step else ""
        self.say(f"run {self.count}: {version.name}{extent}{purpose}")
        place = self.folder / f"run-{self.count}"
        probe = ProbeRequest(version.commit, place, self.working_tree, (), "the other run")
        probe = replace(probe, is_of_working_tree=version.is_working_tree, tracing=tracing)
        requests = [(self.job, self.options)]
        (resolved,) = resolve_jobs(requests, Resolver(self.project), self.working_tree, probe=probe)

        status = StatusOnly(functools.partial(self.on_status, f"run {self.count}"))
        outcomes = run_jobs([self.job], self.project, self.options, self.stop, status, probe=probe)
        if self.stop.is_set() or not outcomes:
            raise Interrupted
        result = outcomes[0]
        if isinstance(result, CiGenError):
            raise result
        run = _read_run(version, resolved.spec, result, JobFolder.of(place, self.job.id))
        if result.status is Status.CLUSTER_FAULT and not run.was_stopped:
            raise ServiceError(Problem(f"the cluster failed run {self.count}: {result.reason}", "Try again."))
        return run


def _read_run(version: CodeVersion, spec: JobSpec, result: Result, folder: JobFolder) -> TracedRun:
    output = folder.output(result.attempts[-1].number)
    trainer = next(phase for phase in spec.schedule.repeated if phase.judged)
    log = ScheduledRun(trainer, repeat=1).log(output, task=0)
    run = TracedRun(version, spec, result, read_programs(output), None, log)
    if run.was_stopped or not result.candidates:
        return run
    return replace(run, values=read_measurements(folder.path / result.candidates[0]))
