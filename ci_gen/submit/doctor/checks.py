"""Tries a cluster's set-up by the steps that a launcher takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ci_gen.base.errors import CiGenError, bad_input
from ci_gen.base.scalars import counted, format_duration
from ci_gen.base.text import some
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.judge.logs import tail
from ci_gen.plan.hardware import Accelerator
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.collect import collect
from ci_gen.submit.doctor.probe import FACTS_FILE, Check, Level, findings, has_nodes, with_probe
from ci_gen.submit.interface import SubmitContext, Workload
from ci_gen.submit.session import ClusterSession

_TIME_LIMIT = 600  # an image may have to be pulled first
T = TypeVar("T")


@dataclass(frozen=True)
class _Ended:
    attempt: Attempt
    next_attempt: str | None = None
    has_progressed: bool = False


class Doctor:
    """`samples` stand for the project's jobs on one cluster. Their scripts set a job up, and run nothing."""

    def __init__(self, samples: Sequence[Workload], folder: JobFolder, context: SubmitContext) -> None:
        self.samples = [dataclasses.replace(one, script=with_probe(one)) for one in samples]
        self.folder = folder
        self.context = context

    def checks(self) -> Iterator[Check]:
        """Up to the first failure that leaves nothing to go on with."""
        try:
            session = ClusterSession(self.samples[0], self.folder, self.context)
        except CiGenError as error:
            yield _failure("settings", error)
            return
        steps = {"connection": self._connection} if session.host.is_remote else {}
        for name, step in (steps | {"programs": self._programs, "scheduler": self._scheduler}).items():
            yield (check := _tried(name, step, session))
            if check.level is not Level.OK:
                return
        if any(one.resources.secrets for one in self.samples):
            yield _tried("secrets", self._secrets, session)
        yield _tried("workdir" if session.workspace.is_staged else "folder", self._workdir, session)
        yield from (_tried("request", self._request, sample) for sample in self.samples)

    def _connection(self, session: ClusterSession) -> str:
        session.connect(waits=False)
        return f"{session.workload.cluster.common.host}, as {session.host.variables.get('USER')}"

    def _programs(self, session: ClusterSession) -> str:
        session.backend.check_programs()
        return ", ".join(session.backend.programs) or "all are there"

    def _scheduler(self, session: ClusterSession) -> str:
        session.backend.find(session.layout.sample.job)
        return "it answers"

    def _secrets(self, session: ClusterSession) -> str:
        names = list(dict.fromkeys(name for one in self.samples for name in one.resources.secrets))
        session.backend.check_secrets(names)
        return f"{some(names, 8)} found"

    def _workdir(self, _: ClusterSession) -> str:
        sample = self.samples[0]
        without_secrets = dataclasses.replace(sample.resources, secrets=())
        session = ClusterSession(
            dataclasses.replace(sample, resources=without_secrets), self.folder, self.context
        )
        with session.opened():
            workspace = session.workspace
            session.host.write({workspace.home.log(1): "there and back"})
            if troubles := collect(workspace, 1, session.secrets):
                raise bad_input(f"files do not come back: {troubles[0]}", "Check the workdir's permissions.")
        HERE.remove([self.folder.attempt(1)])
        if workspace.is_staged:
            workdir = session.host.shown(workspace.workdir)
            return f"the code goes to {workdir}, and files come back"
        needs = (
            ", which the nodes must see" if session.layout.sample.site.shared and has_nodes(sample) else ""
        )
        return f"there is no workdir, so jobs use the results folder{needs}"

    def _request(self, sample: Workload) -> str:
        session = ClusterSession(sample, self.folder, self.context)
        session.connect(waits=False)
        asked, what = sample.resources, f"as for {sample.job_id}" if sample.job_id else "no job runs here yet"
        size = f"{counted(asked.nodes, 'node')} with {counted(asked.gpus, 'GPU')}"
        what = f"{size} for {format_duration(asked.time_limit)} ({what})"
        try:
            answer = session.backend.try_out(
                session.layout.sample, session.backend.render(session.layout.sample)
            )
        except CiGenError as error:
            first = error.problems[0]
            raise bad_input(f"{what}: {first.message}", first.hint) from None
        return f"{what}: {answer or 'the settings fit it'}"

    def job(self, accelerator: Accelerator | None) -> Iterator[Check]:
        """Runs the first sample on one node, and says what it was given."""
        sample = self.samples[0]
        cluster = dataclasses.replace(sample.cluster, settings={**sample.cluster.settings, "retries": 0})
        limit = min(sample.resources.time_limit, _TIME_LIMIT)
        resources = dataclasses.replace(sample.resources, nodes=1, time_limit=limit)
        tiny = dataclasses.replace(sample, job_id="doctor", cluster=cluster, resources=resources)
        yield (check := _tried("job", self._run, tiny))
        if check.level is Level.OK:
            yield from findings(tiny, accelerator, HERE.note(self.folder.output(1) / FACTS_FILE) or "")

    def _run(self, tiny: Workload) -> str:
        attempt = run_attempts(tiny, lambda ended, *_: _Ended(ended), self.folder, self.context)[-1].attempt
        if attempt.cause is Cause.COMPLETED and (self.folder.output(1) / FACTS_FILE).exists():
            return f"it ran on {some(attempt.nodes, 4)}" if attempt.nodes else "it ran"
        why = ": ".join(filter(None, (attempt.cause.words, attempt.detail)))
        why = "it left no output" if attempt.cause is Cause.COMPLETED else why
        log = self.folder.log(1)
        hint = f"Check the cluster's 'setup', image, mounts and workdir. The log is {HERE.shown(log)}"
        raise bad_input(why, "\n".join([*tail(log).splitlines()[-8:], hint]))


def _tried(name: str, step: Callable[[T], str], subject: T) -> Check:
    try:
        return Check(name, Level.OK, step(subject))
    except Unreachable as error:
        hint = "Check its address, that this machine can reach it and that it is up; then try again."
        return Check(name, Level.UNREACHABLE, str(error), hint)
    except CiGenError as error:
        return _failure(name, error)


def _failure(name: str, error: CiGenError) -> Check:
    texts = (f"{one.position}: {one.message}" if one.position else one.message for one in error.problems)
    return Check(name, Level.FAILED, "; ".join(texts), error.problems[0].hint)
