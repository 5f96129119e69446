"""Random working days, played against a simple model of what is true."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from ci_gen.cli.main import run
from tests.records.project import A, B, Project
from tests.support import commit_all, exhaustive, git, write_files

JOBS = {"a": A, "b": B}
SCALES = st.integers(1, 3)
MODELS = st.sampled_from(["a", "b", "ab"])
# Plain runs are the commonest, as in life.
OPTIONS = st.sampled_from(
    [
        "",
        "",
        "",
        "--no-reuse",
        "--n-repeat 2",
        "--fail-fast",
        "--against main",
        "--enable-lightweight-mode",
        "--judge-again",
    ]
)


def ci_gen(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
        return run(list(words)), out.getvalue()


class WorkingDay(RuleBasedStateMachine):
    """The truth is simple: a job's loss is given by the scale in the code and the package's version."""

    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        root = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "project")
        root.mkdir()
        self.monkeypatch = self.cleanup.enter_context(pytest.MonkeyPatch.context())
        self.monkeypatch.chdir(root)
        self.root = root

    @initialize(reuse=st.booleans())
    def start(self, reuse):
        self.project = Project(self.root, self.monkeypatch, "reuse: {path: ../reuse}" if reuse else "")
        self.version = 1
        self.measured = set()  # (job, scale, version) of each full run that nobody disturbed
        self.matched_base = set()  # likewise, of each that passed under --against
        self.launch("ab", "")
        self.accept("ab")
        commit_all(self.root)
        git(self.root, "checkout", "-q", "-b", "work")
        self.launch("ab", "")

    def teardown(self):
        self.cleanup.close()

    @property
    def scale(self):
        return int((self.root / "scale.cfg").read_text())

    def is_right(self, model):
        return self.project.first_loss(model) == 100 * self.scale + self.version

    @rule(scale=SCALES)
    def edit(self, scale):
        self.project.edit(scale)

    @rule(text=st.sampled_from("xy"))
    def edit_the_docs(self, text):
        write_files(self.root, {"docs/notes.md": text})

    @rule()
    def undo(self):
        git(self.root, "checkout", "-q", "--", ".")

    @rule()
    def commit(self):
        commit_all(self.root)

    @rule(branch=st.sampled_from(["main", "work"]))
    def switch_branch(self, branch):
        git(self.root, "checkout", "-q", "--force", branch)

    @rule(version=st.integers(1, 2))
    def change_a_package(self, version):
        self.project.install(version)
        self.version = version

    @rule(models=MODELS, options=OPTIONS)
    def launch(self, models, options):
        code, _ = ci_gen("run", *(JOBS[model] for model in models), *options.split())
        now = {(model, self.scale, self.version) for model in models}
        if options == "--against main":
            base = git(self.root, "merge-base", "main", "HEAD")
            assert (code == 0) == (int(git(self.root, "show", f"{base}:scale.cfg")) == self.scale)
            self.matched_base |= now if code == 0 else set()
        elif options == "--judge-again":
            assert code != 0 or (now <= self.measured | self.matched_base and all(map(self.is_right, models)))
        elif options != "--enable-lightweight-mode":
            assert (code == 0) == all(map(self.is_right, models))
            self.measured |= {run for run in now if not self.project.result(run[0])["stopped"]}

    @rule(model=st.sampled_from("ab"), scale=SCALES, is_undone=st.booleans())
    def edit_while_a_job_runs(self, model, scale, is_undone):
        before = self.scale
        self.project.while_running(f"printf {scale} > scale.cfg")
        ci_gen("run", JOBS[model], "--no-reuse")
        self.project.hook.unlink()
        if is_undone:
            self.project.edit(before)

    @rule(models=st.sampled_from(["a", "b", "ab", ""]))
    def accept(self, models):
        """With no model, it is a bare `golden accept`."""
        before = {model: self.project.first_loss(model) for model in JOBS}
        ci_gen("golden", "accept", *(JOBS[model] for model in models))
        for model in JOBS:
            loss = self.project.first_loss(model)
            if loss != before[model]:
                scale, version = divmod(loss, 100)
                assert scale == self.scale, "accept took the values of other code"
                assert (model, scale, version) in self.measured, "accept took a disturbed run"
            if model in (models or JOBS) and (model, self.scale, self.version) in self.measured:
                assert self.is_right(model), "the values of this code were lost, and take a second run"

    @rule()
    def report(self):
        _, text = ci_gen("report", "--format", "json")
        for job in json.loads(text)["jobs"]:
            now = (job["id"][0], self.scale, self.version)
            if job["outcome"] == "passed" and job["against"]:
                assert now in self.matched_base, "green, but these inputs were never compared"
            elif job["outcome"] == "passed":
                assert now in self.measured, "green, but these inputs were never run"
                assert self.is_right(now[0]), "green, but the golden has other values"


@pytest.mark.slow
@pytest.mark.parametrize("day", [1, exhaustive(2)])
def test_green_means_checked_and_accept_takes_the_values_of_this_code(day):
    days = settings(
        max_examples=5,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(day)(WorkingDay), settings=days)
