"""A scheduler takes one module, here this one, and one entry in the registry."""

import subprocess
from dataclasses import dataclass

import pytest

from ci_gen.clusters.backend import SCRIPT_FILE, Backend, JobPhase, State, SubmitCommand, read_note
from ci_gen.clusters.registry import TYPES, ClusterType
from ci_gen.results.result import Cause
from tests.projects import make_project


@dataclass(frozen=True)
class ToySettings:
    niceness: int = 0


class Toy(Backend):
    """Runs the job to its end as it is submitted."""

    def render(self, order):
        nice = ("nice", f"-n{self.cluster.typed(ToySettings).niceness}")
        return SubmitCommand(
            (*nice, "bash", str(order.job.folder / SCRIPT_FILE)), {SCRIPT_FILE: order.script}
        )

    def submit(self, job, request):
        with job.log.open("ab") as log:
            code = subprocess.call(request.argv, stdout=log, stderr=log, env=self.env)
        (job.folder / "code").write_text(str(code))
        return job.name

    def find(self, job):
        return read_note(job.folder / "code") and job.name

    def poll(self, jobs):
        causes = {
            job.name: Cause.COMPLETED if read_note(job.folder / "code") == "0" else Cause.APPLICATION_ERROR
            for job in jobs
        }
        return {name: State(JobPhase.ENDED, cause=cause) for name, cause in causes.items()}

    def cancel(self, job):
        pass


@pytest.fixture
def toy(root, monkeypatch):
    entry = ClusterType(f"{__name__}:Toy", {"niceness": {"type": "integer"}}, {"poll_interval": 0.01})
    monkeypatch.setitem(TYPES, "toy", entry)
    return lambda settings: make_project(
        root, config=f"platforms: {{dgx_h100: {{cluster: t}}}}\nclusters: {{t: {{type: toy, {settings}}}}}"
    )


def test_it_generates_lints_passes_and_fails(toy, cli, monkeypatch):
    toy("niceness: 3, retries: 0")
    assert "--cluster t" in cli("generate").out and cli("lint").code == 0
    assert "nice -n3" in cli("launch", "--dry-run").out
    assert cli("launch").code == 0
    monkeypatch.setenv("SHIFT", "1")
    assert cli("run").code == 1


@pytest.mark.parametrize(
    ("settings", "message"), [("nicenes: 3", "Did you mean 'niceness'"), ("niceness: x", "whole number")]
)
def test_its_settings_are_checked(toy, cli, settings, message):
    toy(settings)
    assert message in cli("list").err
