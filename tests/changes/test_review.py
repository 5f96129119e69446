"""What a report says that a merge request does to its own tests."""

import json

import pytest

from tests.makers import entry, flat
from tests.projects import CASE, GOLDEN, JOB, make_project
from tests.reports.samples import HOSTILE, passed, store
from tests.support import commit_all, git, write_files

CONFIG = f"{CASE}/model_config.yaml"
BAND = {"runs": 3, "band": {"5": 0.001, "50": 0.002}, "shift": 0.001}
SMOKE = {"model_config": "TEST_TYPE: smoke"}
PARENT = "ci-gen-tests:\n  trigger: {strategy: depend}\n"


def golden(steps=50, value=10, **extras):
    return json.dumps({"lm loss": entry(flat(value, steps), **extras), "num-zeros": entry(flat(7, steps))})


@pytest.fixture
def review(root, cli):
    """Commits one project, writes another over it, and reports."""

    def report(before, after, *options):
        for project in (before, after):
            files = project.pop("files", {})
            make_project(root, **project)
            write_files(root, {GOLDEN: golden(), ".gitignore": "results"} | files)
            if project is before:
                commit_all(root)
        store(root / "results", passed(JOB))
        outcome = cli("report", "--base", "HEAD", *(options or ("--format", "json")))
        assert outcome.code == 0
        return outcome.out if options else outcome.json["review"]

    return report


def rule(text, more=""):
    return {"model_config": f"CHECKS: {{lm loss: {{{text}}}}}\n{more}"}


def noise(**changes):
    return {"files": {GOLDEN: golden(noise=BAND | changes)}}


def weaker(found):
    return "\n".join(edit["text"] for edit in found["checks_less"])


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({}, rule("rel_tol: 500%"), "lm loss: exact -> rel_tol 500%"),
        ({}, {"config": "CHECKS: {'*': {abs_tol: 3}}"}, "num-zeros: exact -> abs_tol 3"),
        (
            noise() | {"model_config": "DETERMINISTIC: false"},
            noise() | rule("rel_tol: 1%"),
            "band -> rel_tol 1%",
        ),
        ({}, rule("better: lower"), "better neither -> lower"),
        ({}, rule("statistic: median"), "statistic each -> median"),
        ({}, rule("warmup: 40"), "warmup 0 -> 40"),
        ({}, rule("until: 2"), "until none -> 2"),
        ({}, rule("outliers: 9"), "outliers 0 -> 9"),
        (rule("max: 11"), rule("max: 99, golden: false"), "max 11 -> 99; golden true -> false"),
        (rule("min: 1"), {}, "min 1 -> none"),
        ({}, {"model_config": "METRICS: [num-zeros]"}, "no longer judges lm loss"),
        ({}, {"model_config": "DETERMINISTIC: false"}, "nondeterministic"),
        ({}, {"model_config": "METRIC_SOURCE: {rename: {lr: lm loss}}"}, "so other values may be judged"),
        ({}, {"model_config": "TEST_TYPE: smoke"}, "compares nothing: smoke test"),
        ({}, {"config": "exit_code_only: ['gpt/*']"}, "compares nothing"),
        ({"model_config": "TRAIN_STEPS: 50"}, {"model_config": "TRAIN_STEPS: 5"}, "steps 50 -> 5"),
        ({"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 50"}, {}, "no longer resumes"),
        ({"model_config": "EXPECT_LOG: done"}, {}, "no longer expects in its log: done"),
        ({"model_config": "AFTER_SCRIPT: check"}, {}, "AFTER_SCRIPT is gone"),
        ({"row": "n_repeat: 5"}, {}, "repeats 5 -> 1"),
        ({}, {"model_config": "AFTER_SCRIPT: cp a $OUTPUT_PATH"}, "can rewrite the values"),
        ({"row": "gpus: 8"}, {"row": "gpus: 1"}, "GPUs 8 -> 1"),
        ({}, {"config": "fault_signatures: [ValueError]"}, "now retried if its log has ValueError"),
        (SMOKE, SMOKE | {"spec": "command: bash train.sh || true"}, "'|| true' may hide a failure"),
        (noise(band={"5": 0, "50": 0.002}), noise(), "noise band 0% -> 0.1% at step 5"),
        (SMOKE, SMOKE | {"spec": "command: bash train.sh || /bin/true"}, "may hide a failure"),
        ({}, {"config": "install: [exit 0]"}, "'exit 0' may hide a failure"),
        ({}, {"config": "gitlab: {every_job: {before_script: [exit 0]}}"}, "before_script gains 'exit 0'"),
        ({}, {"row": "allow_failure: true"}, "allow_failure"),
        ({}, {"row": "quarantine: flaky"}, "in quarantine: flaky"),
        ({"row": "quarantine: {reason: a, until: 2030-01-01}"}, {"row": "quarantine: a"}, "in quarantine"),
        ({}, {"row": "requires: gpus > 99"}, "skipped"),
        ({}, {"row": "cadence: nightly"}, "no longer runs on the cadence pr"),
        ({}, {"row": "paths: nowhere"}, "only for nowhere"),
        (
            {"row": "suites: a"},
            {"row": "suites: a", "config": "suites: {a: false}"},
            "switched off in scope mr",
        ),
        ({}, {"row": "exclude: {scope: mr}"}, "removed from scope mr"),
        ({}, {"config": "untested_paths: [src]"}, "untested_paths gains src"),
        ({}, {"config": "gitlab: {report_job: {allow_failure: true}}"}, "report_job.allow_failure: true"),
        ({}, {"config": "gitlab: {test_jobs: {'*': {when: manual}}}"}, "when: manual"),
        (
            {},
            {"config": "gitlab: {pipeline: {.soft: {allow_failure: {exit_codes: 1}}}}"},
            "exit_codes: (not set) -> 1",
        ),
        (
            {"files": {".gitlab/ci-gen.yml": PARENT}},
            {"files": {".gitlab/ci-gen.yml": PARENT + "  allow_failure: true"}},
            "ci-gen-tests.allow_failure: true, so a failure no longer blocks",
        ),
        ({}, noise(), "noise band none -> 0.2%"),
        (noise(), noise(band={"50": 0.002}), "noise band 0.1% -> 0.2% at step 5"),
        (noise(), noise(shift=0.5), "allowed steady shift 0.1% -> 50%"),
        (noise(), noise(least=1e12), "floor near zero"),
        ({}, {"files": {GOLDEN: golden(steps=5)}}, "45 of 50 steps dropped"),
    ],
)
def test_each_way_to_check_less_is_named(review, before, after, said):
    assert said in weaker(review(dict(before), dict(after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (rule("rel_tol: 5%, outliers: 3, warmup: 4, until: 9, better: lower"), rule("rel_tol: 1%, max: 20")),
        (rule("rel_tol: 5%"), {}),
        (
            {"row": "quarantine: flaky", "config": "gitlab: {every_job: {allow_failure: true}}"},
            {"row": "n_repeat: 3"},
        ),
        (noise(), noise(band={"50": 0.0005}, shift=0.0001)),
    ],
)
def test_a_change_that_checks_more_raises_no_alarm(review, before, after):
    found = review(dict(before), dict(after))
    assert not weaker(found) and (found["others"] or found["goldens"])


@pytest.mark.parametrize(("name", "scope"), [("small", "mr"), ("tiny", "weekly")])
@pytest.mark.parametrize("is_looser", [False, True])
def test_a_new_name_or_scope_hides_no_looser_rule(review, name, scope, is_looser):
    recipe = "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: dgx_h100}\nproducts: "
    files = {
        "recipes/gpt.yaml": recipe + json.dumps([{"test_case": name, "scope": scope}]),
        f"test_cases/gpt/{name}/model_config.yaml": rule("rel_tol: 500%")["model_config"] * is_looser,
        f"test_cases/gpt/{name}/golden_values_dev.json": golden(),
    }
    found = review({}, {"files": files})
    assert ("lm loss: exact -> rel_tol 500%" in weaker(found)) == is_looser
    assert len(found["checks_less"]) == 1 + is_looser


SOFT = "ci-gen-tests:\n  allow_failure: true\n"
INCLUDES = {
    ".gitlab-ci.yml": "include: [.gitlab/ci-gen.yml, {local: /ci/all.yml}]\na: !reference [b]",
    ".gitlab/ci-gen.yml": PARENT,
    "ci/all.yml": "include: ci/jobs/*.yml",
    "ci/jobs/lint.yml": "lint: {script: make}\n",
    "ci/unused.yml": SOFT,
}


@pytest.mark.parametrize(
    ("files", "is_said"),
    [
        ({"ci/jobs/lint.yml": SOFT}, True),
        ({"ci/jobs/new.yml": SOFT}, True),
        ({"ci/all.yml": "include: [ci/jobs/*.yml, ci/unused.yml]"}, True),
        ({"ci/jobs/lint.yml": "lint: {allow_failure: true}"}, False),
        ({"ci/other.yml": SOFT}, False),
    ],
)
def test_a_file_that_the_pipeline_includes_counts_wherever_it_lies(review, files, is_said):
    said = weaker(review({"files": INCLUDES}, {"files": files}))
    assert "ci-gen-tests.allow_failure: true" in said if is_said else not said


@pytest.mark.parametrize("edit", ["target", "link", "file"])
def test_a_golden_that_is_a_link_is_compared_by_what_it_leads_to(root, cli, edit):
    make_project(root, golden=False)
    write_files(root, {"kept/a.json": golden(), "kept/b.json": golden(value=20)})
    (root / "latest").symlink_to("kept")
    (root / GOLDEN).symlink_to("../../../latest/a.json")
    commit_all(root)
    assert "No golden value changed" in cli("golden", "diff").out
    if edit != "target":
        (root / GOLDEN).unlink()
    if edit == "link":
        (root / GOLDEN).symlink_to("../../../kept/b.json")
    else:
        (root / GOLDEN).write_text(golden(value=20))
    out = cli("golden", "diff").out
    assert GOLDEN in out and "+100%" in out


def test_a_moved_row_and_lints_new_findings_are_named_but_not_its_old_ones(review):
    recipe = "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: dgx_h100}\nproducts: "
    old = {"test_cases/gpt/idle/model_config.yaml": ""}
    rows = "[{test_case: tiny, scope: weekly}, {test_case: new, scope: mr}]"
    found = review(
        {"files": old},
        {"files": {"recipes/gpt.yaml": recipe + rows, "test_cases/gpt/new/model_config.yaml": ""}},
    )
    assert found["checks_less"] == [
        {"text": "moved from scope mr to weekly", "subjects": [JOB], "certain": True}
    ]
    assert [edit["text"] for edit in found["lint"]] == ["gpt/new/dev/dgx_h100 has no golden, so it will fail"]


def test_an_old_lint_finding_is_not_new_because_its_message_quotes_a_moved_line_or_a_path(review):
    recipe = "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: dgx_h100}\nproducts:\n"
    recipe += "  - {test_case: tiny, scope: mr}\n  - {test_case: absent, scope: mr}\n"
    conflict = "MODEL_ARGS:\n  --lr: 1\n  --lr: 2\n"
    before = {"recipes/gpt.yaml": recipe, CONFIG: conflict}
    after = {
        "recipes/gpt.yaml": "# A comment.\n" + recipe + "  - {test_case: missing, scope: mr}\n",
        CONFIG: "# A comment.\n" + conflict,
    }
    found = review({"files": before}, {"files": after})
    assert [edit["text"] for edit in found["lint"]] == [
        "there is no test_cases/gpt/missing/model_config.yaml"
    ]

    # With the conflict only on the new side, it is listed.
    found = review({"files": {CONFIG: ""}}, {"files": {CONFIG: conflict}})
    assert [edit["text"] for edit in found["lint"]] == ["'--lr' is 1 on line 2 but 2 on line 3"]


def test_a_lint_finding_is_listed_although_no_job_has_changed(review):
    found = review({"model_config": "ENV_VARS: {A: 1}"}, {"model_config": "ENV_VARS: {A: 0, A: 1}"})
    assert [edit["text"] for edit in found["lint"]] == ["'A' is 0 on line 1 but 1 on line 1"]


def test_a_further_lint_finding_is_new_even_where_an_old_one_reads_the_same_or_shares_its_line(review):
    recipe = "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: dgx_h100}\nproducts:\n"
    recipe += "  - {test_case: tiny, scope: mr}\n  - {test_case: absent, scope: mr}\n"
    before = {"recipes/gpt.yaml": recipe, CONFIG: "MODEL_ARGS:\n  --lr: 1\n  --lr: 2\n"}
    after = {
        "recipes/gpt.yaml": recipe + "  - {test_case: absent, scope: weekly}\n",
        CONFIG: before[CONFIG] + "  --seed: 1\n  --seed: 2\n",
    }
    found = review({"files": before}, {"files": after})
    assert [edit["text"] for edit in found["lint"]] == [
        "'--seed' is 1 on line 4 but 2 on line 5",
        "there is no test_cases/gpt/absent/model_config.yaml",
    ]


@pytest.mark.parametrize("kind", ["markdown", "html", "terminal"])
def test_what_checks_less_comes_before_the_changed_goldens(review, kind):
    after = rule("rel_tol: 500%") | {
        "row": f"quarantine: {json.dumps(HOSTILE[:60])}",
        "files": {GOLDEN: golden(value=20)},
    }
    text = review({}, after, "--format", kind)
    assert (
        text.index("It checks less")
        < text.index("500%")
        < text.index("1 golden changed")
        < text.index("+100%")
    )
    assert kind == "terminal" or ("but this change checks less" in text and "<script>window" not in text)


def test_the_section_gives_way_to_the_size_limit_and_counts_what_it_left_out():
    from ci_gen.reports import markdown
    from ci_gen.reports.report import Report
    from ci_gen.reports.review import Concern, Review

    edits = tuple(Concern(f"repeats {n} -> 1", (f"gpt/{n}",), certain=True) for n in range(5000))
    text = markdown.render(Report((passed(),), review=Review("abc", edits, others=edits)), 10_000)
    assert len(text.encode()) <= 10_000 and "in 5,000 ways" in text and "more did not fit" in text


@pytest.mark.slow
def test_the_base_comes_from_the_ci_and_one_that_cannot_be_had_is_said(root, cli, review, monkeypatch):
    review({}, rule("rel_tol: 500%"))
    base, head = git(root, "rev-parse", "HEAD"), commit_all(root)
    assert "its tests" not in cli("report").out
    event = root.parent / "event.json"
    event.write_text(json.dumps({"pull_request": {"base": {"sha": base}, "head": {"sha": head}}}))
    for name, value in (("GITHUB_EVENT_PATH", str(event)), ("CI_MERGE_REQUEST_DIFF_BASE_SHA", base)):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert "500%" in cli("report").out
    git(root, "clone", "-q", "--depth", "1", root.as_uri(), "../shallow")
    monkeypatch.chdir(root.parent / "shallow")
    outcome = cli("report", "--results", root / "results", "--base", base, "--format", "markdown")
    assert outcome.code == 0 and "is not in this clone" in outcome.out


def test_a_project_that_cannot_be_read_does_not_cost_the_report(review):
    assert (
        "cannot be compared with its base"
        in review({}, {"files": {"recipes/gpt.yaml": "spec: ["}})["gaps"][0]
    )
