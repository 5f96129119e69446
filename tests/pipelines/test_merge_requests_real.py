"""A merge request's day, in the pipelines that `init` writes, under gitlab-ci-local and act."""

import itertools
import shutil
from dataclasses import dataclass

import pytest

from tests.pipelines.emulators import act, artifacts, run_pipeline
from tests.support import commit_all, exhaustive, git

pytestmark = pytest.mark.real

MODEL_CONFIG = "test_cases/example/tiny/model_config.yaml"
TRAINER = "test_cases/example/train.py"


@dataclass
class Ran:
    is_green: bool
    log: str
    page: str


def on_gitlab(folder, number, base, labels):
    variables = {
        "CI_PIPELINE_ID": number,
        "CI_COMMIT_REF_NAME": "change",
        "CI_PIPELINE_SOURCE": "merge_request_event",
        "CI_MERGE_REQUEST_IID": "5",
        "CI_MERGE_REQUEST_LABELS": ",".join(labels),
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
    }
    shutil.rmtree(folder / "results", ignore_errors=True)
    done = run_pipeline(folder, "ci-gen-configure", **variables)
    assert done.returncode == 0, done.stdout
    # By itself, since under a parent gitlab-ci-local exits 0 whatever the child did.
    variables |= {"CI_PIPELINE_SOURCE": "parent_pipeline", "CI_GEN_PIPELINE_SOURCE": "merge_request_event"}
    done = run_pipeline(folder, "--file=results/child.yml", PARENT_PIPELINE_ID=number, **variables)
    return Ran(done.returncode == 0, done.stdout, "".join(map(text_of, artifacts(folder, "report.html"))))


def on_github(folder, number, base, labels):
    store = folder.parent / "store"
    for earlier in (store, folder / "results"):
        shutil.rmtree(earlier, ignore_errors=True)
    request = {"number": 5, "base": {"sha": base}, "labels": [{"name": name} for name in labels]}
    done = act(folder, "pull_request", {"pull_request": request}, "--env", f"GITHUB_RUN_ID={number}")
    for artifact in store.glob("ci-gen-*"):  # as `golden fetch` would
        shutil.copytree(artifact, folder / "results" / artifact.name.removeprefix("ci-gen-"))
    return Ran(done.returncode == 0, done.stdout, "".join(map(text_of, store.glob("report/report.html"))))


def text_of(file):
    return file.read_text()


def starts(folder):
    """Of the trainer, in the last pipeline."""
    return len((folder.parent / "starts").read_text())


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture(params=["gitlab", "github"])
def push(request, folder, cli):
    """Sets up two green jobs of two repeats. Each call commits to its merge request, and runs the pipeline."""
    git(folder, "init", "-q", "-b", "main")
    cli("init", "--to", request.param)
    edit(folder / "recipes/example.yaml", "[dev]", "[dev, lts]")
    assert (cli("run").code, cli("golden", "accept").code) == (1, 0)
    with (folder / ".gitignore").open("a") as file:
        file.write(".gitlab-ci-local/\n")
    with (folder / "ci-gen.yaml").open("a") as file:
        file.write(f"reuse: {{path: {folder.parent}/reuse}}\nhistory: {{branch: ci-history}}\n")
    with (folder / TRAINER).open("a") as file:
        file.write(f"open('{folder.parent}/starts', 'a').write('.')\n")
    git(folder, "init", "-q", "--bare", "../origin.git")
    git(folder, "remote", "add", "origin", folder.parent / "origin.git")
    base, numbers = commit_all(folder), itertools.count(100)
    git(folder, "push", "-q", "origin", "main")
    git(folder, "switch", "-q", "-c", "change")

    def push(*labels):
        commit_all(folder)
        (folder.parent / "starts").write_text("")
        return {"gitlab": on_gitlab, "github": on_github}[request.param](folder, next(numbers), base, labels)

    return push


@pytest.mark.exhaustive
def test_the_report_shows_that_a_merge_request_loosens_its_own_test(folder, push):
    edit(folder / MODEL_CONFIG, "0.05", "0.06")
    with (folder / MODEL_CONFIG).open("a") as file:
        file.write("CHECKS: {lm loss: {rel_tol: 500%}}\n")
    ran = push()
    assert ran.is_green, ran.log
    assert "checks less" in ran.page and "500%" in ran.page


@pytest.mark.parametrize("push", [exhaustive("gitlab"), "github"], indirect=True)
def test_an_accepted_change_is_green_with_no_second_run(folder, push, cli):
    edit(folder / MODEL_CONFIG, "0.05", "0.06")
    ran = push()
    assert (ran.is_green, starts(folder)) == (False, 4), ran.log
    assert cli("golden", "accept").code == 0
    ran = push()
    assert (ran.is_green, starts(folder)) == (True, 0), ran.log
    assert "reused" in ran.page
    with (folder / TRAINER).open("a") as file:
        file.write("#")
    ran = push()
    assert (ran.is_green, starts(folder)) == (True, 4), ran.log
    # The red run is in the history too, and the reused one is no new sample.
    kept = git(folder.parent / "origin.git", "ls-tree", "-r", "--name-only", "ci-history").split()
    assert len([name for name in kept if name.endswith(".json")]) == 2, ran.log


@pytest.mark.parametrize("push", [exhaustive("gitlab"), "github"], indirect=True)
@pytest.mark.exhaustive
def test_a_label_compares_with_the_base_and_needs_no_golden(folder, push):
    goldens = list(folder.glob("test_cases/**/golden_values*"))
    assert goldens
    for golden in goldens:
        golden.unlink()
    ran = push("bug", "Run against base")
    assert (ran.is_green, starts(folder)) == (True, 8), ran.log
    edit(folder / MODEL_CONFIG, "0.05", "0.06")
    ran = push("Run against base")
    assert not ran.is_green and "lm loss differs from" in ran.log, ran.log
