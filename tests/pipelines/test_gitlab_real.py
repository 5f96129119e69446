"""Pipelines against GitLab's schema, and run by gitlab-ci-local."""

import os
import shutil
import subprocess

import pytest
from junitparser import JUnitXml

from tests.pipelines.emulators import (
    artifacts,
    copy_this_project,
    raise_learning_rate,
    released_project,
    run_child,
    run_child_isolated,
    run_pipeline,
)
from tests.pipelines.projects import AWKWARD_NAMES, BOTH, row, write_project
from tests.support import REPO, commit_all, exhaustive, require_program, write_files

pytestmark = pytest.mark.real

ON_LOCAL = {"FUNCTIONAL_TEST_CLUSTER_A100": "local", "FUNCTIONAL_TEST_CLUSTER_H100": "local"}


def junit_cases(file):
    return [case for suite in JUnitXml.fromfile(str(file)) for case in suite]


def test_every_kind_of_pipeline_passes_gitlabs_schema(root, cli):
    rows = [
        row([*AWKWARD_NAMES, "x" * 300], platforms=BOTH),
        row("a", quarantine="b"),
        row("c", requires="fp8"),
    ]
    config = (
        "install: [a, b]\ngitlab: {image: {name: a}, test_jobs: {'*': {retry: {max: 1}, cache: {key: 1.0}}}}"
    )
    write_project(root, *rows, config=config)
    cli("init")
    selections = [[], ["--enable-warmup", "--dependent-job", "build"], ["--scope", "nightly"]]
    for number, arguments in enumerate(selections):
        assert cli("generate", *arguments, "--output-path", f"{number}.yml").code == 0
    check = [require_program("check-jsonschema"), "--builtin-schema", "vendor.gitlab-ci"]
    files = ["0.yml", "1.yml", "2.yml", ".gitlab-ci.yml", ".gitlab/ci-gen.yml", REPO / ".gitlab-ci.yml"]
    done = subprocess.run([*check, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_our_parent_and_children_are_green_and_then_red_after_a_regression(folder):
    path = copy_this_project(folder)
    (folder / "results").mkdir()
    (folder / "results/large.lock").write_bytes(os.urandom(6_000_000))
    subprocess.run(["git", "add", "--force", "results"], check=True)
    commit_all(folder)
    variables = ON_LOCAL | {"FUNCTIONAL_TEST_CASES": "tiny_resume", "FUNCTIONAL_TEST_REPEAT": "1"}
    # gitlab-ci-local keeps artifacts by job name alone, so one child's report job would delete the other's.
    done = run_pipeline(folder, "--concurrency=1", path=path, **variables)
    assert done.returncode == 0 and "FAIL" not in done.stdout, done.stdout
    for environment in ("lts", "dev"):
        for platform in BOTH:
            assert f"PASSED gpt/tiny_resume/{environment}/{platform}" in done.stdout
    assert done.stdout.count("2 jobs: 2 passed") == 2
    # GitLab's 5 MB limit on a generated pipeline counts all that its job uploads.
    [child] = artifacts(folder, "dev.yml")
    assert sorted(file.name for file in child.parent.iterdir()) == ["dev.yml", "lts.yml"]

    shutil.copy(child, folder / "child.yml")
    done = run_child_isolated(folder, path)
    assert done.returncode == 0, done.stdout
    assert [case.is_passed for case in junit_cases(*artifacts(folder, "junit.xml"))] == [True, True]

    raise_learning_rate(folder)
    done = run_child(folder, path)
    assert done.returncode == 1, done.stdout
    assert "nothing is submitted for gpt/tiny_resume/dev/dgx_a100" in done.stdout  # from after_script
    [junit] = artifacts(folder, "junit.xml")
    failures = [case.result[0].message for case in junit_cases(junit)]
    assert len(failures) == 2 and all("lm loss" in message for message in failures)
    assert len(artifacts(folder, "candidate-1.json")) >= 2 and artifacts(folder, "report.html")


def test_a_child_reports_awkward_skipped_and_lenient_jobs_and_fails_on_a_missing_one(folder, cli):
    (folder / "ci").mkdir()
    commit_all(folder)
    awkward = "it's $HOME *"
    rows = [row(awkward), row("skipped", requires="fp8"), row("refused", allow_failure=True)]
    write_project(folder / "ci", *rows)
    write_files(folder, {f"ci/test_cases/gpt/{awkward}/model_config.yaml": "TEST_TYPE: smoke"})
    os.chdir("ci")
    cli("generate", "--cluster", "local", "--enable-warmup", "--output-path", folder / "child.yml")
    commit_all(folder)
    done = run_child_isolated(folder)
    assert done.returncode == 0, done.stdout
    cases = junit_cases(*artifacts(folder, "junit.xml"))
    assert len(cases) == 3 and any(awkward in case.name for case in cases)

    # A rule keeps a planned job from running, and every job that does run is green.
    write_project(folder / "ci", rows[0], config="gitlab: {test_jobs: {'*': {rules: [{when: never}]}}}")
    cli("generate", "--cluster", "local", "--output-path", folder / "child.yml")
    done = run_child_isolated(folder)
    assert done.returncode == 1 and "MISSING" in done.stdout, done.stdout


@pytest.mark.exhaustive
def test_the_pipeline_that_init_adds_runs_the_scope_that_a_label_names(folder, cli):
    write_files(
        folder, {".gitlab-ci.yml": "stages: [check]\nmine: {stage: check, script: [echo mine ran]}\n"}
    )
    for step in ("init", "run", "golden accept"):
        cli(*step.split())
    commit_all(folder)
    labels = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_LABELS": "bug,Run nightly"}
    done = run_pipeline(folder, **labels)
    assert done.returncode == 0 and "1 job: 1 passed" in done.stdout, done.stdout
    assert "--scope nightly" in done.stdout and "mine ran" in done.stdout


def test_the_parent_of_the_first_release_still_works(folder):
    released_project(folder)
    done = run_pipeline(folder, CI_PIPELINE_SOURCE="merge_request_event")
    assert "3 jobs: 3 passed" in done.stdout and "FAIL" not in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("variables", "scope"),
    [
        ({}, "nightly"),
        ({"CI_PIPELINE_SCHEDULE_DESCRIPTION": "Weekly GPU tests", "FUNCTIONAL_TEST": "true"}, "weekly"),
        ({"CI_PIPELINE_SCHEDULE_DESCRIPTION": "weekly", "FUNCTIONAL_TEST_SCOPE": "mr"}, "mr"),
    ],
)
def test_a_schedule_needs_no_variable_to_choose_its_scope(folder, cli, variables, scope):
    write_project(folder, row(scope=["mr", "nightly", "weekly"]))
    cli("init")
    commit_all(folder)
    done = run_pipeline(folder, "ci-gen-configure", CI_PIPELINE_SOURCE="schedule", **variables)
    assert done.returncode == 0, done.stdout
    assert f"--scope {scope} " in (folder / "results/child.yml").read_text()


@pytest.mark.parametrize(
    ("variables", "arguments"),
    [
        ({"CI_MERGE_REQUEST_LABELS": "Do not Run weekly"}, "--scope mr --cluster a100 ||"),
        ({"CI_MERGE_REQUEST_LABELS": "Run tests,Run nightly"}, "--scope nightly --cluster a100 ||"),
        exhaustive({"CI_MERGE_REQUEST_LABELS": "Run weekly,bug"}, "--scope weekly --cluster a100 ||"),
        (
            {
                "FUNCTIONAL_TEST_SCOPE": "weekly",
                "FUNCTIONAL_TEST_TIME_LIMIT": "1h",
                "FUNCTIONAL_TEST_NAME": "v1",
            },
            "--scope weekly --time-limit 3600 --cluster a100 --run-name v1 --wandb-experiment v1 ||",
        ),
    ],
)
def test_labels_and_variables_steer_our_parent(folder, variables, arguments):
    path = copy_this_project(folder)
    source = "merge_request_event" if "CI_MERGE_REQUEST_LABELS" in variables else "schedule"
    done = run_pipeline(folder, "configure", path=path, CI_PIPELINE_SOURCE=source, **variables)
    assert done.returncode == 0, done.stdout
    for name in ("lts", "dev"):
        assert f"launch bert/tiny/{name}/dgx_a100 {arguments}" in (folder / f"results/{name}.yml").read_text()
