"""Stored values are judged again while nothing that made them has changed."""

import json
import os
import random
import shutil
import time

import pytest

from tests.projects import CASE, GOLDEN, JOB, flat, golden_text, make_project, result
from tests.support import commit_all, exhaustive, git, write_files

CONFIG = "reuse: {path: .reuse}\nuntested_paths: [docs]\n"


@pytest.fixture
def runs(root, cli):
    """Launches, and gives the exit code and whether a trainer started."""
    write_files(root, {".gitignore": "calls.txt\nignored/\n"})
    make_project(root, config=CONFIG)
    commit_all(root)

    def launch(*flags):
        (root / "calls.txt").unlink(missing_ok=True)
        launch.outcome = cli("launch", *flags)
        return launch.outcome.code, (root / "calls.txt").exists()

    return launch


def configure(root, text):
    write_files(root, {f"{CASE}/model_config.yaml": text})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["", "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10"])
def test_an_accepted_change_needs_no_second_run(root, cli, runs, kind):
    configure(root, f"ENV_VARS: {{SHIFT: 1}}\n{kind}")
    assert runs("--n-repeat", 2) == (1, True)
    assert cli("golden", "accept").code == 0
    write_files(root, {"docs/news.md": "The loss is higher."})
    commit_all(root)
    assert runs("--n-repeat", 2) == (0, False)
    found = result(root)
    assert (found["reused_from"], found["attempts"], found["n_repeat"]) == ("local", [], 2)
    assert ("uninterrupted_run" in {verdict["against"] for verdict in found["verdicts"]}) == bool(kind)
    assert git(root, "status", "--short") == ""


@pytest.mark.slow
def test_todays_golden_and_rules_judge_the_values_and_a_retry_of_a_red_job_runs(root, cli, runs):
    assert runs() == (0, True)
    write_files(root, {GOLDEN: golden_text(shift=1)})
    assert runs() == (1, False)
    assert runs() == (1, True) and "a retry of a red job" in runs.outcome.out
    configure(root, "CHECKS: {lm loss: {rel_tol: 5%}}")
    assert runs() == (0, False)
    assert cli("golden", "accept", JOB).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda root, _: (root / "train.sh").write_text((root / "train.sh").read_text() + " "), "the code"),
        (lambda root, _: write_files(root, {"new.json": "{}"}), "the code"),
        (lambda root, _: (root / "train.sh").chmod(0o755), "the code"),
        (lambda root, _: configure(root, "ENV_VARS: {A: b}"), "the command"),
        (lambda _, patch: patch.setenv("INPUT_DIR", "3"), "$INPUT_DIR"),
        (
            lambda root, _: write_files(root, {"ci-gen.yaml": CONFIG + "install: [make]"}),
            "the runner's set-up",
        ),
        (
            lambda root, _: write_files(root, {"ci-gen.yaml": CONFIG + "gitlab: {image: x}"}),
            "the runner's set-up",
        ),
        (lambda root, _: write_files(root, {"ignored/kernel.so": "1"}), "ignored or linked files in ignored"),
    ],
)
def test_a_changed_input_runs_and_is_named(root, runs, monkeypatch, change, named):
    assert runs() == (0, True)
    change(root, monkeypatch)
    assert runs() == (0, True) and f"what changed: {named}" in runs.outcome.out


def test_bytecode_that_git_does_not_ignore_is_no_input(root, runs):
    configure(root, "ENV_VARS: {AT_END: mkdir -p __pycache__; date +%N > __pycache__/model.pyc}")
    assert [runs(), runs()] == [(0, True), (0, False)]


@pytest.mark.slow
def test_an_edit_that_git_was_told_to_overlook_counts(root, runs):
    assert runs() == (0, True)
    git(root, "update-index", "--assume-unchanged", "train.sh")
    (root / "train.sh").write_text("SHIFT=1\n" + (root / "train.sh").read_text())
    assert runs() == (1, True)


@pytest.mark.parametrize(
    ("model_config", "code"),
    [
        ("ENV_VARS: {AT_END: exit 1}", 3),
        ("TEST_TYPE: smoke", 0),
        ("ENV_VARS: {AT_END: echo >> train.sh}", 0),
    ],
)
def test_crashes_smoke_tests_and_runs_of_a_changing_checkout_are_not_stored(root, runs, model_config, code):
    configure(root, model_config)
    assert runs() == (code, True) and not list(root.glob(".reuse/*/*/*.json"))


@pytest.mark.slow
def test_other_repeats_a_further_metric_and_no_reuse_run(root, runs):
    configure(root, "METRICS: [lm loss]")
    assert [runs(), runs(), runs("--no-reuse"), runs("--n-repeat", 2)] == [
        (0, True),
        (0, False),
        (0, True),
        (0, True),
    ]
    configure(root, "")
    assert runs() == (0, True)


@pytest.mark.slow
def test_entries_expire_and_are_cleared_and_a_damaged_one_is_a_miss(root, runs, monkeypatch):
    assert runs() == (0, True)
    (entry,) = root.glob(".reuse/*/*/*.json")
    for damaged in (entry.read_text()[:-9], entry.read_text().replace("99", "98"), "[]", ""):
        entry.write_text(damaged)
        assert runs() == (0, True)
    write_files(root, {".reuse/mine/notes/keep.json": ""})
    old = entry.with_name("0" * 40 + ".json")
    old.touch()
    for path in (old, root / ".reuse/mine/notes/keep.json"):
        os.utime(path, (0, 0))
    assert runs() == (0, False) and not old.exists() and (root / ".reuse/mine/notes/keep.json").exists()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    assert runs() == (0, True)


def test_a_store_out_of_reach_is_a_note(root, runs):
    write_files(root, {"ci-gen.yaml": "reuse: {path: train.sh/store}"})
    assert runs() == (0, True) and "its values are not kept for reuse" in flat(runs.outcome.out)


@pytest.mark.slow
@pytest.mark.parametrize("forge", ["gitlab", "github"])
def test_who_may_use_whose_entries(root, runs, monkeypatch, tmp_path, forge):
    numbers = iter(range(1, 99))
    (event := tmp_path / "event.json").write_text(json.dumps({"repository": {"default_branch": "main"}}))

    def starts(branch, request="", source="push"):
        gitlab = dict(CI_PIPELINE_ID=next(numbers), CI_COMMIT_REF_NAME=branch, CI_DEFAULT_BRANCH="main")
        gitlab |= dict(CI_MERGE_REQUEST_IID=request, CI_PIPELINE_SOURCE=source)
        github = dict(GITHUB_RUN_ID=next(numbers), GITHUB_EVENT_PATH=event, GITHUB_EVENT_NAME=source)
        github |= dict(GITHUB_REF=f"refs/pull/{request}/merge" if request else f"refs/heads/{branch}")
        for name, value in (gitlab if forge == "gitlab" else github).items():
            monkeypatch.setenv(name, str(value))
        return runs()[1]

    assert [starts("main", "1"), starts("main", "1"), starts("main", "2")] == [True, False, True]
    assert [starts("topic"), starts("topic"), starts("topic", source="schedule")] == [True, False, True]
    assert [starts("main"), starts("main"), starts("other", "3")] == [True, True, False]


# The loss is the sum of whatever numbers these places hold.
SOURCES = [
    "a.py",
    "data/b.txt",
    "docs/named.txt",
    "lib/c.sh",
    f"{CASE}/extra.txt",
    "untracked.cfg",
    "ignored-not/d",
]
SUMMING = r"""
echo >> calls.txt
sum=$(($(cat a.py data/b.txt lib/c.sh test_cases/*/*/extra.txt untracked.cfg ignored-not/d link "$1" | tr '\n' +) 0))
echo "{\"step\": 1, \"loss\": $((sum + OWN + OUTER + RECIPE + CLUSTER_WIDE + $2))}" > "$OUTPUT_PATH/metrics.jsonl"
"""


@pytest.mark.parametrize("seed", [0, exhaustive(1)])
@pytest.mark.slow
def test_whenever_a_fresh_run_would_measure_other_values_the_stored_ones_are_not_used(
    root, runs, monkeypatch, seed
):
    chance = random.Random(seed)
    state = dict.fromkeys(
        [*SOURCES, "docs/linked.txt", "OWN", "OUTER", "RECIPE", "CLUSTER_WIDE", "argument"], 1
    )
    harmless = {"docs/a.md": 0, "rule": 1}
    write_files(root, {"lib/c.sh": "1\n"})
    commit_all(root / "lib")
    (root / "link").symlink_to("docs/linked.txt")
    reused = 0
    for _ in range(20):
        edited = chance.choice([state, state, harmless])
        edited[chance.choice(list(edited))] = chance.randrange(1, 4)
        make_project(
            root,
            f"METRICS: [loss]\nCHECKS: {{loss: {{golden: false, max: {100 * harmless['rule']}}}}}\n"
            f"ENV_VARS: {{OWN: {state['OWN']}}}",
            spec=f"command: RECIPE={state['RECIPE']} bash sum.sh docs/named.txt {state['argument']}",
            config=CONFIG
            + f"clusters: {{local: {{type: local, env: {{CLUSTER_WIDE: {state['CLUSTER_WIDE']}}}}}}}",
            golden=False,
        )
        files = {
            name: f"{value}\n" for name, value in (state | harmless).items() if "/" in name or "." in name
        }
        write_files(root, files | {"sum.sh": SUMMING})
        (root / GOLDEN).unlink(missing_ok=True)
        monkeypatch.setenv("OUTER", str(state["OUTER"]))
        if chance.random() < 0.3:
            commit_all(chance.choice([root, root / "lib"]))
        code, ran = runs()
        measured = json.loads((root / "results/gpt.tiny.dev.dgx_h100/candidate-1.json").read_text())
        assert (code, measured["loss"]["values"]["1"]) == (0, sum(state.values()))
        reused += not ran
    assert reused >= 3


@pytest.mark.parametrize("form", ["terminal", "markdown", "html", "junit", "json"])
def test_each_report_names_the_run_whose_values_were_reused(cli, runs, monkeypatch, form):
    for run, starts in (("first-run", True), ("second-run", False)):
        monkeypatch.setenv("CI_GEN_RUN_ID", run)
        assert runs() == (0, starts)
    assert "first-run" in cli("report", "--format", form).out


def test_a_path_with_a_variable_that_is_not_set_is_refused(root, runs):
    write_files(root, {"ci-gen.yaml": "reuse: {path: $NO_SUCH_FOLDER/store}"})
    assert runs() == (2, False) and "ci-gen.yaml:1: a variable in '$NO_SUCH_FOLDER/store'" in runs.outcome.err


def test_values_are_not_kept_if_the_code_changed_and_changed_back_meanwhile(root, runs):
    configure(root, "ENV_VARS: {AT_END: 'cp train.sh copy && mv copy train.sh'}")
    assert runs() == (0, True) and "since train.sh changed while it ran" in flat(runs.outcome.out)


@pytest.mark.slow
def test_files_that_the_job_itself_writes_do_not_keep_it_from_being_reused(root, runs):
    configure(
        root, "ENV_VARS: {AT_END: 'mkdir -p ignored logs; date +%N | tee -a notes.txt ignored/a logs/b.yaml'}"
    )
    assert [runs(), runs(), runs("--no-reuse"), runs()] == [(0, True), (0, False), (0, True), (0, False)]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["link", "link in an ignored folder", "argument", "relative argument"])
def test_a_change_to_data_outside_the_repository_runs(root, runs, tmp_path, way):
    write_files(tmp_path, {"data/deep/shard": "1"})
    if way.endswith("argument"):
        configure(root, f"MODEL_ARGS: {{--data: {tmp_path if way == 'argument' else '..'}/data}}")
    else:
        (root / "ignored").mkdir()
        (root / ("data" if way == "link" else "ignored/data")).symlink_to(tmp_path / "data")
    assert [runs(), runs()] == [(0, True), (0, False)]
    write_files(tmp_path, {"data/deep/shard": "2"})
    assert runs() == (0, True) and "what changed: ignored or linked files" in runs.outcome.out


@pytest.mark.slow
def test_too_many_ignored_files_run_until_they_are_declared_untested(root, runs, monkeypatch):
    monkeypatch.setattr("ci_gen.launch.other_files._MAX_FILES", 3)
    monkeypatch.setattr("ci_gen.launch.other_files.OtherFiles.libraries", lambda *_, **__: {})
    write_files(root, {f"ignored/{number}": "" for number in range(5)})
    assert [runs(), runs()] == [(0, True), (0, True)] and "too many ignored" in flat(runs.outcome.out)
    write_files(root, {"ci-gen.yaml": CONFIG.replace("docs", "ignored")})
    assert [runs(), runs()] == [(0, True), (0, False)]


@pytest.mark.slow
def test_a_python_that_is_chosen_at_run_time_and_unseen_is_not_reused(root, runs):
    make_project(root, config=CONFIG, spec="command: PYTHONPATH=. PATH=/opt/bin:$PATH bash train.sh")
    assert [runs(), runs()] == [(0, True), (0, True)]
    assert "the Python that it uses cannot be looked at" in flat(runs.outcome.out)


@pytest.mark.slow
def test_a_timing_that_failed_or_would_fail_is_measured_again(root, cli, runs, tmp_path):
    speed = tmp_path / "speed"
    timed = f"""echo >> calls.txt
    for s in {{1..20}}; do echo "{{\\"step\\": $s, \\"step_time\\": $(<{speed})}}"; done > "$OUTPUT_PATH/metrics.jsonl"
    """
    write_files(root, {"train.sh": timed, "../speed": "130"})
    (root / GOLDEN).unlink()
    configure(root, "METRICS: [step_time]")
    assert runs() == (1, True) and cli("golden", "accept").code == 0
    assert runs() == (0, False)
    (root / GOLDEN).write_text((root / GOLDEN).read_text().replace(": 130", ": 100"))
    speed.write_text("100")
    assert runs() == (0, True) and "their timing would fail" in runs.outcome.out
    speed.write_text("150")
    assert runs("--no-reuse") == (1, True)
    configure(root, "METRICS: [step_time]\nCHECKS: {step_time: {rel_tol: 60%}}")
    assert runs() == (0, False) and result(root)["summaries"][0]["value"] == 100


@pytest.mark.slow
def test_a_reused_result_can_be_judged_again_also_in_a_fresh_checkout(root, cli, runs):
    assert runs() == (0, True)
    shutil.rmtree(root / "results")
    assert runs() == (0, False)
    write_files(root, {GOLDEN: golden_text(shift=1)})
    assert runs("--judge-again") == (1, False) and result(root)["reused_from"] == "local"


def test_the_users_gitignore_in_the_store_stays(root, runs):
    write_files(root, {".reuse/.gitignore": "*\n!README\n"})
    assert runs() == (0, True) and (root / ".reuse/.gitignore").read_text() == "*\n!README\n"


@pytest.mark.slow
def test_verbose_says_why_a_job_is_reused_run_or_out_of_date(root, cli, runs):
    assert runs("-v") == (0, True) and "no values are stored for it" in runs.outcome.err
    assert runs("-v") == (0, False) and f"{JOB} reuses the values of run local" in runs.outcome.err
    assert runs("-v", "--no-reuse") == (0, True) and "--no-reuse was given" in runs.outcome.err
    write_files(root, {"new.py": ""})
    assert f"{JOB} is out of date: it passed at" in cli("report", "-v").err
    assert runs("-v") == (0, True) and "does not reuse run local: what changed: the code" in runs.outcome.err


@pytest.mark.slow
def test_judging_reused_values_again_keeps_the_commit_and_time_of_their_run(root, cli, runs):
    assert runs() == (0, True)
    measured = result(root)
    shutil.rmtree(root / "results")  # as on another runner
    assert runs() == (0, False)
    assert runs("--judge-again") == (0, False)
    again = result(root)
    assert again["reused_commit"] == measured["commit"]
    assert again["reused_finished_at"] == measured["finished_at"]
