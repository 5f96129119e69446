"""What `ci-gen diff` lists for an edit to a job: that it checks less, that it may, or nothing."""

import pytest

from ci_gen.changes.findings import group_concerns
from ci_gen.changes.project_edits import project_findings
from ci_gen.changes.revisions import Revision
from ci_gen.plan.project import load_project
from ci_gen.plan.selection import Selection, select
from tests.projects import JOB, make_project
from tests.reports.samples import passed, store
from tests.support import commit_all, write_files

OTHER = "spec: {model: gpt, command: x, environment: dev, scope: mr, platforms: dgx_h100}\nproducts: [{test_case: other, paths: src/b}]"
RESUME = "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10\nMODEL_ARGS: {--a: 1, --b: 2}\n"
SAME_AS = "METRICS: [lm loss, iteration-time]\nSAME_AS: {test_case: other}\n"
CLUSTER = "clusters: {big: {type: slurm, %s}}"


@pytest.fixture
def listed(tmp_path):
    """Compares two projects. A text that starts with '?' is that of a change which only may check less."""

    def revision(name, settings):
        root = tmp_path / name
        make_project(root, **settings)
        write_files(root, {"recipes/other.yaml": OTHER, "test_cases/gpt/other/model_config.yaml": ""})
        project = load_project(root)
        return Revision(project, select(project, Selection()))

    def compare(before, after):
        findings = list(project_findings(revision("old", before), revision("new", after), Selection()))
        return [one.text if one.certain else f"? {one.text}" for one in group_concerns(findings)]

    return compare


def case(text):
    return {"model_config": text}


def rule(text):
    return case(f"CHECKS: {{lm loss: {{{text}}}}}")


@pytest.mark.parametrize(
    ("before", "after", "texts"),
    [
        ({"row": "tasks_per_node: 2"}, {}, ["tasks per node 2 -> 1"]),
        ({"row": "nodes: 2, gpus: 4"}, {"row": "gpus: 8"}, ["nodes 2 -> 1", "? gpus: 4 -> 8"]),
        ({"row": "quarantine: a"}, {"row": "allow_failure: true"}, ["allow_failure: it may now fail for good, not just during a quarantine"]),
        ({"row": "paths: src/a"}, {"row": "paths: [src/a, src/core]"}, ["? 'paths' now claims src/core, so --changed-since may leave out 1 other job when that changes"]),
        ({}, {"config": "environments: {dev: {image: new}}"}, ["? image: (not set) -> new"]),
        ({"config": "scopes: {mr: {n_repeat: 3}}"}, {}, ["repeats 3 -> 1"]),
        ({"config": CLUSTER % ""}, {"config": CLUSTER % "check_hardware: false"}, ["the GPUs of the cluster big are no longer checked"]),
        ({"config": CLUSTER % ""}, {"config": CLUSTER % "retries: 9}, '*': {type: local"}, ["? clusters.big.retries: (not set) -> 9"]),
        ({"row": "suites: a, n_repeat: 2", "config": "suites: {a: false}"}, {"row": "suites: a", "config": "suites: {a: false}"}, ["repeats 2 -> 1"]),
        (case("MODEL_ARGS: {--lr: 1}"), case("MODEL_ARGS: {--lr: 2}"), ["? MODEL_ARGS.--lr: 1 -> 2"]),
        (case("MODEL_ARGS: {--train-iters: 50}"), case("MODEL_ARGS: {--train-iters: 5}"), ["steps 50 -> 5"]),
        (case("MODEL_ARGS: {--a: 1, --b: 1, --train-iters: 5}"), case("MODEL_ARGS: {--b: 1, --a: 1, --train-iters: 9}"), ["? its arguments are in another order, or are written in another way"]),
        ({}, case("ENV_VARS: {SKIP_PYTEST: 1}"), ["compares nothing: SKIP_PYTEST is set"]),
        ({}, case("ENV_VARS: {A: {remove: true}}"), ["? ENV_VARS.A: (not set) -> (unset)"]),
        (case(RESUME), case(RESUME + "RESUME_STEP: 9"), ["steps after resuming 5 -> 1"]),
        (case(RESUME), case(RESUME + "RESUME_ARGS: {--a: {remove: true}}"), ["? RESUME_ARGS.--a: (not set) -> (removed)"]),
        (case(SAME_AS + "CHECKS: {iteration-time: {}}"), case(SAME_AS), ["no longer judges iteration-time: with SAME_AS, CHECKS must name it"]),
        (case("STEPS: {a: {}, b: {}}"), case("STEPS: {b: {}, a: {}}"), ["? its steps run in another order: b, a"]),
        (case("STEPS: {a: {}, b: {}}"), case("STEPS: {a: {ROLE: gate}, b: {}}\nMODEL_ARGS: {--lr: 1}"), ["? MODEL_ARGS.--lr: (not set) -> 1", "? step a: ROLE: (not set) -> gate"]),
        (rule("statistic: mean, last: 2"), rule("statistic: mean, last: 9"), ["? lm loss: last 2 -> 9"]),
        (rule("last: 2, until: 5"), rule("last: 2, until: 9"), ["? lm loss: until 5 -> 9"]),
        (rule("statistic: mean, outliers: 9"), rule("outliers: 9"), ["? lm loss: statistic mean -> each"]),
        (rule("rel_tol: 1%"), rule("rel_tol: 1%, kind: other"), ["? lm loss: kind loss -> other"]),
        (case("TEST_TYPE: smoke\nMETRICS: [a]"), case("TEST_TYPE: smoke"), ["? METRICS loses 'a'"]),
        (case("AFTER_SCRIPT: |\n  python -c '\n  if a:\n    b\n    c'"), case("AFTER_SCRIPT: |\n  python -c '\n  if a:\n    b\n  c'"), ["? AFTER_SCRIPT changed"]),
        ({}, case("TEST_TYPE: fast"), ["? its model config is now missing or invalid"]),
    ],
)  # fmt: skip
def test_an_edit_is_listed_once_and_as_certain_only_if_it_is(listed, before, after, texts):
    assert listed(before, after) == texts


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"row": "cadence: pr, allow_failure: true"}, {"row": "cadence: [pr, nightly], quarantine: a, n_repeat: 2, time_limit: 2h"}),
        ({"row": "quarantine: {reason: a, until: 2099-01-01}"}, {"row": "quarantine: {reason: b, until: 2098-01-01}"}),
        ({"row": "paths: src/a, requires: gpus > 9"}, {"row": "paths: [src/a, src/b], requires: fp8"}),
        ({"spec": "script: |\n  train"}, {"spec": "name: a\nscript: |\n  # Train.\n\n  train"}),
        (case("METRICS: [lm loss]\nEXPECT_LOG: a"), case("METRICS: [num-zeros, lm loss]\nEXPECT_LOG: [a, b]")),
        (case("MODEL_ARGS: {--train-iters: 5, --size: 5}"), case("x-a: &a {--train-iters: 9, --size: 5}\nMODEL_ARGS: *a")),
        (case("TRAIN_STEPS: 10\nMODEL_ARGS: {--a: 1, --b: 2}"), case(RESUME + "RESUME_ARGS: {--resume: 1}")),
        (case("TEST_TYPE: smoke"), rule("rel_tol: 5%")),
        (case("DETERMINISTIC: false"), case("ENV_VARS:\nWHEN: [{if: gpus > 9, MODEL_ARGS: {--lr: 1}}]")),
        (rule("statistic: median, rel_tol: 5%"), rule("rel_tol: 5%")),
        ({"config": "reuse: {path: a}\nuntested_paths: [a, b]"}, {"config": "reuse: {path: a, max_age: 1h}\nuntested_paths: a"}),
        ({"config": "exit_code_only: '*'\nreuse: {path: a}"}, {"config": "history: {branch: h}\n" + CLUSTER % "partition: p"}),
        ({"config": CLUSTER % "fault_signatures: a"}, {"config": CLUSTER % "retries: 0, queue_timeout: 9h"}),
        ({"config": "scopes: {mr: }\nplatforms: {dgx_h100: }"}, {"config": "scopes: {weekly: {n_repeat: 1}}\nenvironments: {lts: }"}),
    ],
)  # fmt: skip
def test_what_is_equal_or_stricter_is_not_listed(listed, before, after):
    assert listed(before, after) == []


def test_a_change_that_only_may_check_less_is_not_called_weaker(root, cli):
    make_project(root, "MODEL_ARGS: {--lr: 1}")
    commit_all(root)
    make_project(root, "MODEL_ARGS: {--lr: 2}", row="n_repeat: 2")
    store(root / "results", passed(JOB))
    comment = cli("report", "--base", "HEAD", "--format", "markdown").out
    assert "the job passed, with 1 test change to review" in comment and comment.count("1 -\\> 2") == 2
    for text in (comment, cli("diff", "HEAD").out):
        assert "1 change to review" in text and "checks less" not in text
