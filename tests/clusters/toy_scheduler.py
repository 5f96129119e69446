"""A small scheduler plug-in, and variants of it with one fault each. Its annotations are not postponed."""

import contextlib
import os
import signal
import subprocess
from dataclasses import dataclass

from ci_gen.api.clusters import (
    SCRIPT_FILE,
    Backend,
    Cause,
    ClusterType,
    JobPhase,
    State,
    SubmitCommand,
    standard_settings,
)


@dataclass(frozen=True)
class ToySettings:
    niceness: int = 0


class Toy(Backend):
    """Runs one task in the background."""

    variables = "CI_GEN_TASK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=1"

    def render(self, request):
        nice = ("nice", f"-n{self.cluster.typed(ToySettings).niceness}")
        command = f"{self.variables} bash {SCRIPT_FILE}; echo $? > code"
        return SubmitCommand((*nice, "bash", "-c", command), {SCRIPT_FILE: request.script})

    def submit(self, job, command):
        with job.log.open("ab") as log:
            options = {"cwd": job.folder, "env": self.env, "start_new_session": True}
            pid = str(subprocess.Popen(command.argv, stdout=log, stderr=log, **options).pid)
        self.host.write({job.folder / "pid": pid})
        return pid

    def find(self, job):
        return self.host.note(job.folder / "pid")

    def poll(self, jobs):
        return {job.name: self.state_of(job) for job in jobs if Toy.find(self, job)}

    def state_of(self, job):
        code = self.host.note(job.folder / "code")
        if not code:
            return State(JobPhase.RUNNING)
        cause = Cause.COMPLETED if code == "0" else Cause.APPLICATION_ERROR
        return State(JobPhase.ENDED, f"exit code {code}", cause)

    def cancel(self, job):
        if Toy.find(self, job) and not self.host.note(job.folder / "code"):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(Toy.find(self, job)), signal.SIGKILL)
            self.host.write({job.folder / "code": "137"})


def toy_type(backend="Toy", **fields):
    schema = {"niceness": {"type": "integer"}, **standard_settings("workdir")}
    usual = {"schema": schema, "defaults": {"poll_interval": 0.01}}
    return ClusterType(f"{__name__}:{backend}", **(usual | fields))


TOY = toy_type()


class RandomRender(Toy):
    def render(self, request):
        return SubmitCommand(("true", os.urandom(4).hex()), {})


class RenderAsksTheScheduler(Toy):
    def render(self, request):
        self.ask("true")
        return super().render(request)


class IgnoresExitCodes(Toy):
    def conclude(self, job, state):
        return State(JobPhase.ENDED, cause=Cause.COMPLETED)


class NeverFinds(Toy):
    def find(self, job):
        return None


class UnknownJobsRun(Toy):
    def poll(self, jobs):
        return {job.name: self.state_of(job) for job in jobs}


class CancelNeedsTheId(Toy):
    def cancel(self, job):
        if job.id or job.name in getattr(self, "own_jobs", ()):
            super().cancel(job)

    def submit(self, job, command):
        self.own_jobs = [*getattr(self, "own_jobs", ()), job.name]
        return super().submit(job, command)


class NoMasterPort(Toy):
    variables = "CI_GEN_TASK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT="


class SecretInTheCommand(Toy):
    def render(self, request):
        command = super().render(request)
        settings = [f"{name}={self.env[name]}" for name in request.resources.secrets]
        return SubmitCommand(("env", *settings, *command.argv), command.files)


class PollRaises(Toy):
    def poll(self, jobs):
        raise KeyError("made-up-token")


class SubmitReturnsNothing(Toy):
    def submit(self, job, command):
        pass


class OldConstructor(Toy):
    def __init__(self, cluster, env):
        pass


class Incomplete(Backend):
    pass
