"""Runs one version of a job with the tracer, and reads what it left."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import CiGenError, Interrupted, Problem, ServiceError
from ci_gen.base.snapshot import Snapshot
from ci_gen.explain.trace import Program, read_programs
from ci_gen.launch.resolve import ProbeRequest, resolve_jobs
from ci_gen.launch.run_jobs import StatusOnly, run_jobs
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.schedule import Run as ScheduledRun
from ci_gen.plan.spec import JobSpec, Tracing
from ci_gen.results.error_key import ErrorKey, error_key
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
    """What one run of the job with the tracer left."""

    version: CodeVersion
    spec: JobSpec
    result: Result
    programs: Sequence[Program]  # the traces of each start of the trainer; a resume test has two
    values: Measurements | None  # None if it did not run to its end
    log: Path

    @property
    def notes(self) -> set[str]:
        """The codes that the tracer noted in any process, such as "stopped" or "full"."""
        notes: set[str] = set()
        for program in self.programs:
            for trace in program.values():
                notes |= trace.notes
        return notes

    @property
    def was_stopped(self) -> bool:
        """Whether the tracer ended it at the last step that was asked for."""
        return "stopped" in self.notes

    @property
    def failure(self) -> str | None:
        """Why it crashed or failed, or None. What follows the tracer's stop does not count."""
        if self.was_stopped or self.result.status is Status.PASSED:
            return None
        return self.result.reason

    @property
    def error(self) -> ErrorKey | None:
        """A value that is equal for runs with the same `failure`, or None if this one has none."""
        if self.failure is None:
            return None
        return error_key(self.result)

    @property
    def has_crashed(self) -> bool:
        """Whether it crashed, other than by the tracer's stop."""
        return self.result.status is Status.CRASHED and not self.was_stopped


@dataclass
class TracingRunner:
    """Makes the runs of one explanation, each in a folder of its own."""

    job: Job
    project: Project
    working_tree: Snapshot
    options: RunOptions
    folder: Path
    stop: threading.Event
    say: Callable[[str], None]  # shows a line of progress
    on_status: Callable[[str, str], None]  # takes the name of a run and its status on the cluster
    count: int = 0  # of the runs so far

    def run(self, version: CodeVersion, tracing: Tracing, *, is_control: bool = False) -> TracedRun:
        """Run this version of the job. Raise if the cluster fails it, or the command is interrupted."""
        self.count += 1
        name = f"run {self.count}"
        announcement = f"{name}: {version.name}"
        if tracing.last_step:
            announcement += f", up to step {tracing.last_step}"
        if is_control:
            announcement += ", as a control"
        self.say(announcement)

        probe = ProbeRequest(
            commit=version.commit,
            results=self.folder / f"run-{self.count}",
            working_tree=self.working_tree,
            reference=(),
            reference_name="the other run",
            is_of_working_tree=version.is_working_tree,
            tracing=tracing,
        )
        requests = [(self.job, self.options)]
        (resolved,) = resolve_jobs(requests, Resolver(self.project), self.working_tree, probe=probe)
        result = self._launch(probe, name)

        run = _read_run(version, resolved.spec, result, JobFolder.of(probe.results, self.job.id))
        if result.status is Status.CLUSTER_FAULT and not run.was_stopped:
            raise ServiceError(Problem(f"the cluster failed {name}: {result.reason}", "Try again."))
        return run

    def _launch(self, probe: ProbeRequest, name: str) -> Result:
        """Run the probe and return its result, or raise the error that ended it."""
        progress = StatusOnly(functools.partial(self.on_status, name))
        outcomes = run_jobs([self.job], self.project, self.options, self.stop, progress, probe=probe)
        if self.stop.is_set() or not outcomes:
            raise Interrupted
        outcome = outcomes[0]
        if isinstance(outcome, CiGenError):
            raise outcome
        return outcome


def _read_run(version: CodeVersion, spec: JobSpec, result: Result, folder: JobFolder) -> TracedRun:
    """Read the traces and the metrics of a job's last attempt, and locate its trainer's log."""
    output = folder.output(result.attempts[-1].number)
    judged_phases = [phase for phase in spec.schedule.repeated if phase.judged]
    log = ScheduledRun(judged_phases[0], repeat=1).log(output, task=0)
    run = TracedRun(version, spec, result, read_programs(output), values=None, log=log)
    if run.was_stopped or not result.candidates:
        return run
    return replace(run, values=read_measurements(folder.path / result.candidates[0]))
