"""Checks a cluster's set-up by taking the steps that a launcher takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ci_gen.base.errors import CiGenError, bad_input
from ci_gen.base.scalars import counted, format_duration
from ci_gen.base.text import list_some
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.judge.logs import tail
from ci_gen.plan.hardware import Accelerator
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.attempts import describe_cause, run_attempts
from ci_gen.submit.collect import collect_attempt
from ci_gen.submit.doctor.probe import (
    FACTS_FILE,
    CheckLevel,
    DoctorCheck,
    check_node,
    runs_on_nodes,
    with_probe,
)
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.session import ClusterSession

_PROBE_TIME_LIMIT = 600  # seconds; an image may have to be pulled first
T = TypeVar("T")


@dataclass(frozen=True)
class _Unjudged:
    """A judgement that takes the attempt as it is, and asks for no further one."""

    attempt: Attempt
    next_attempt: str | None = None
    has_progressed: bool = False


class Doctor:
    """Runs the checks of one cluster.

    `samples` stand for the project's jobs on it. Their scripts set a job up, and run no trainer.
    Each `_check_*` method returns the text to show if all is well, and raises otherwise.
    """

    def __init__(self, samples: Sequence[Workload], folder: JobFolder, context: SubmitContext) -> None:
        self._samples = [with_probe(sample) for sample in samples]
        self._folder = folder
        self._context = context

    def checks(self) -> Iterator[DoctorCheck]:
        """Yield the checks that submit nothing, up to the first failure that leaves nothing to go on with."""
        try:
            session = self._new_session(self._samples[0])
        except CiGenError as error:
            yield _failed_check("settings", error)
            return

        essential_steps = {}
        if session.host.is_remote:
            essential_steps["connection"] = self._check_connection
        essential_steps["programs"] = self._check_programs
        essential_steps["scheduler"] = self._check_scheduler
        for name, step in essential_steps.items():
            check = _run_check(name, step, session)
            yield check
            if check.level is not CheckLevel.OK:
                return

        if any(sample.resources.secrets for sample in self._samples):
            yield _run_check("secrets", self._check_secrets, session)
        name = "workdir" if session.workspace.is_staged else "folder"
        yield _run_check(name, self._check_workdir, self._samples[0])
        for sample in self._samples:
            yield _run_check("request", self._check_request, sample)

    def job(self, accelerator: Accelerator | None) -> Iterator[DoctorCheck]:
        """Run the first sample on one node, and yield whether it ran and the checks of that node."""
        sample = self._samples[0]
        cluster = dataclasses.replace(sample.cluster, settings={**sample.cluster.settings, "retries": 0})
        time_limit = min(sample.resources.time_limit, _PROBE_TIME_LIMIT)
        resources = dataclasses.replace(sample.resources, nodes=1, time_limit=time_limit)
        probe = dataclasses.replace(sample, job_id="doctor", cluster=cluster, resources=resources)

        check = _run_check("job", self._check_job_runs, probe)
        yield check
        if check.level is CheckLevel.OK:
            report = THIS_MACHINE.note(self._folder.output(1) / FACTS_FILE) or ""
            yield from check_node(probe, accelerator, report)

    def _new_session(self, sample: Workload) -> ClusterSession:
        return ClusterSession(sample, self._folder, self._context)

    def _check_connection(self, session: ClusterSession) -> str:
        session.connect(wait_out_outages=False)
        return f"{session.workload.cluster.common.host}, as {session.host.variables.get('USER')}"

    def _check_programs(self, session: ClusterSession) -> str:
        session.backend.check_programs()
        return ", ".join(session.backend.programs) or "all are there"

    def _check_scheduler(self, session: ClusterSession) -> str:
        session.backend.find(session.sample_request().job)
        return "it answers"

    def _check_secrets(self, session: ClusterSession) -> str:
        names: dict[str, None] = {}  # an ordered set
        for sample in self._samples:
            names |= dict.fromkeys(sample.resources.secrets)
        session.backend.check_secrets(list(names))
        return f"{list_some(names, 8)} found"

    def _check_workdir(self, sample: Workload) -> str:
        """Put the code in place, and bring a file back."""
        resources = dataclasses.replace(sample.resources, secrets=())  # these have a check of their own
        session = self._new_session(dataclasses.replace(sample, resources=resources))
        with session.opened():
            workspace = session.workspace
            session.host.write({workspace.home.log(1): "there and back"})
            problems = collect_attempt(workspace, 1, session.secrets)
            if problems:
                raise bad_input(f"files do not come back: {problems[0]}", "Check the workdir's permissions.")
        THIS_MACHINE.remove([self._folder.attempt(1)])

        if workspace.is_staged:
            return f"the code goes to {session.host.shown(workspace.workdir)}, and files come back"
        text = "there is no workdir, so jobs use the results folder"
        if session.sample_request().site.shared and runs_on_nodes(sample):
            text += ", which the nodes must see"
        return text

    def _check_request(self, sample: Workload) -> str:
        """Ask the scheduler whether it would accept the sample, without submitting it."""
        session = self._new_session(sample)
        session.connect(wait_out_outages=False)
        request = session.sample_request()
        description = _describe_request(sample)
        try:
            answer = session.backend.check_request(request, session.backend.render(request))
        except CiGenError as error:
            problem = error.problems[0]
            raise bad_input(f"{description}: {problem.message}", problem.hint) from None
        return f"{description}: {answer or 'the settings fit it'}"

    def _check_job_runs(self, probe: Workload) -> str:
        judgements = run_attempts(probe, lambda ended, *_: _Unjudged(ended), self._folder, self._context)
        attempt = judgements[-1].attempt
        if attempt.cause is not Cause.COMPLETED:
            reason = describe_cause(attempt)
        elif not (self._folder.output(1) / FACTS_FILE).exists():
            reason = "it left no output"
        elif attempt.nodes:
            return f"it ran on {list_some(attempt.nodes, 4)}"
        else:
            return "it ran"

        log = self._folder.log(1)
        last_lines = tail(log).splitlines()[-8:]
        hint = f"Check the cluster's 'setup', image, mounts and workdir. The log is {THIS_MACHINE.shown(log)}"
        raise bad_input(reason, "\n".join([*last_lines, hint]))


def _describe_request(sample: Workload) -> str:
    """Return text such as "2 nodes with 8 GPUs for 30m (as for gpt/tiny)"."""
    resources = sample.resources
    size = f"{counted(resources.nodes, 'node')} with {counted(resources.gpus, 'GPU')}"
    source = "no job runs here yet"
    if sample.job_id:
        source = f"as for {sample.job_id}"
    return f"{size} for {format_duration(resources.time_limit)} ({source})"


def _run_check(name: str, step: Callable[[T], str], argument: T) -> DoctorCheck:
    """Call a step, and return what it returns or raises as a Check."""
    try:
        return DoctorCheck(name, CheckLevel.OK, step(argument))
    except Unreachable as error:
        hint = "Check its address, that this machine can reach it and that it is up; then try again."
        return DoctorCheck(name, CheckLevel.UNREACHABLE, str(error), hint)
    except CiGenError as error:
        return _failed_check(name, error)


def _failed_check(name: str, error: CiGenError) -> DoctorCheck:
    """Return a failed check with all of the error's messages on one line, and the first hint."""
    messages = []
    for problem in error.problems:
        if problem.position:
            messages.append(f"{problem.position}: {problem.message}")
        else:
            messages.append(problem.message)
    return DoctorCheck(name, CheckLevel.FAILED, "; ".join(messages), error.problems[0].hint)
