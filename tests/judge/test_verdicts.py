"""`ci-gen launch` on the local cluster: no path leads to a pass without the comparison."""

import json
import re

import pytest

from tests.projects import CASE, GOLDEN, JOB, calls, flat, golden_text, make_project, result
from tests.support import commit_all, git, write_files


def ending(root):
    stored = result(root)
    return stored["status"], stored["cause"]


def test_a_good_run_passes_and_leaves_its_record(launch, root):
    outcome = launch(env={"AT_END": "echo hello from the trainer"})
    assert outcome.code == 0 and "hello from the trainer" in outcome.out
    assert f"PASSED {JOB} lm loss, num-zeros matched the golden" in flat(outcome.out)
    stored = result(root)
    assert (
        stored.items() >= dict(format_version=1, id=JOB, status="passed", run="local", compared=True).items()
    )
    assert stored["golden"] == GOLDEN and stored["candidates"] == ["candidate-1.json"]
    folder = root / "results/gpt.tiny.dev.dgx_h100"
    assert "hello from the trainer" in (folder / stored["attempts"][0]["log"]).read_text()
    assert not list((root / "results").rglob("iter_*"))


def test_five_repeats_are_five_runs_of_a_command(launch, root):
    assert launch("--n-repeat", "5", env={"N_REPEAT": "0", "N_REPEATS": "1"}).code == 0
    assert calls(root) == [f"repeat={n} run=1 task=0" for n in range(1, 6)]
    assert [v["repeat"] for v in result(root)["verdicts"] if v["against"] == "golden"] == [1, 2, 3, 4, 5]


def test_wrong_numbers_name_the_metric_the_step_and_the_next_commands(launch, root):
    outcome = launch("--cluster", "local", env={"EACH_STEP": "((step < 4)) || loss=5"})
    assert (outcome.code, *ending(root)) == (1, "failed", "wrong_numbers")
    assert "lm loss" in result(root)["reason"] and "step 4" in result(root)["reason"]
    assert f"reproduce: ci-gen launch {JOB} --scope mr --cluster local\n" in outcome.out
    assert f"intended?  ci-gen golden accept {JOB}\n" in outcome.out
    assert len(calls(root)) == 1


def test_every_repeat_is_judged_and_one_that_differs_is_not_reproducible(launch, root):
    outcome = launch("--n-repeat", "3", env={"EACH_STEP": "((REPEAT != 2)) || loss=$((loss + 1))"})
    assert (outcome.code, *ending(root)) == (1, "failed", "not_reproducible")
    assert "repeat 2 of 3" in result(root)["reason"] and result(root)["accept"] is None


@pytest.mark.slow
def test_repeats_that_all_differ_in_the_same_way_have_changed(launch, root):
    assert launch("--n-repeat", "2", env={"SHIFT": "1"}).code == 1
    assert result(root)["cause"] == "wrong_numbers" and result(root)["accept"]


def test_a_repeat_that_logs_nothing_does_not_borrow_the_values_of_another(launch, root):
    outcome = launch("--n-repeat", "2", env={"AT_END": '((REPEAT == 1)) || rm "$OUTPUT_PATH/metrics.jsonl"'})
    assert outcome.code == 1 and "(repeat 2 of 2)" in result(root)["reason"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EACH_STEP": "((step != 3)) || loss=NaN"}, "step 3"),
        ({"STEPS": "9"}, "step 10"),
        ({"STEPS": "12", "EACH_STEP": "((step != 12)) || loss=NaN"}, "step 12"),
        ({"AT_END": 'echo "{broken" | cat - "$OUTPUT_PATH/metrics.jsonl" > x; mv x "$OUTPUT_PATH/metrics.jsonl"'}, "cannot be read"),
    ],
)  # fmt: skip
def test_a_run_that_exits_zero_with_unusable_values_fails_and_cannot_be_intended(launch, root, env, words):
    assert launch(env=env).code == 1
    assert words in result(root)["reason"] and result(root)["accept"] is None


def test_a_missing_golden_fails_and_offers_the_values(launch, root):
    assert (launch(golden=False).code, *ending(root)) == (1, "failed", "missing_golden")
    assert result(root)["accept"] and not result(root)["compared"]


@pytest.mark.parametrize(("text", "command"), [("", "run"), ("{}", "launch"), ("{nope", "launch")])
def test_an_unusable_golden_is_refused_before_anything_runs_and_ends_the_old_pass(
    launch, root, cli, text, command
):
    assert launch().code == 0
    (root / GOLDEN).write_text(text)
    outcome = cli(command)
    assert outcome.code == 2 and GOLDEN in outcome.err
    assert len(calls(root)) == 1 and cli("report").code != 0
    assert cli("launch", "--dry-run").err.startswith(f"warning: {GOLDEN}")


@pytest.mark.parametrize("metrics", ["METRICS: []", "MODE: inference\nMETRICS:"])
def test_no_metrics_is_refused(launch, root, metrics):
    outcome = launch(model_config=metrics)
    assert outcome.code == 2 and "METRICS is empty" in outcome.err and not calls(root)


def test_inference_is_compared_whatever_the_test_type(launch, root, cli):
    answer = {"0": {"generated_tokens": [1, 2], "logprobs": [-0.5, -0.25]}}
    spec = 'command: cp answer.json "$INFERENCE_OUTPUT_PATH"'
    write_files(root, {"answer.json": json.dumps(answer), GOLDEN: json.dumps(answer)})
    assert launch(model_config="MODE: inference\nTEST_TYPE: regular", spec=spec, golden=False).code == 0
    write_files(root, {"answer.json": json.dumps(answer).replace("[1, 2]", "[1, 3]")})
    assert cli("launch").code == 1 and "generated_tokens" in result(root)["reason"]


def test_a_job_with_no_model_config_is_refused_unless_it_is_listed(launch, root, cli):
    launch("--dry-run")
    (root / CASE).rename(root / "test_cases/gpt/tinny")
    outcome = cli("launch")
    assert outcome.code == 2 and "Did you mean 'tinny'?" in outcome.err
    write_files(root, {"ci-gen.yaml": "exit_code_only: [gpt/*]"})
    assert cli("launch").code == 0 and not result(root)["compared"]


@pytest.mark.slow
def test_the_most_specific_golden_counts(launch, root, cli):
    names = ["dev_dgx_h100_size=7b", "dev_size=7b", "dev_dgx_h100", "dev"]
    launch("--dry-run", row="size: 7b")
    for name in reversed(names):
        write_files(root, {f"{CASE}/golden_values_{name}.json": golden_text()})
        cli("launch")
        (folder,) = (root / "results").glob("gpt.*")
        assert result(root, folder.name)["golden"].endswith(f"values_{name}.json")


@pytest.mark.slow
def test_checks_of_the_project_the_recipe_and_the_test_apply_in_that_order(launch):
    loose, tight = "CHECKS: {lm loss: {abs_tol: 2}}", "CHECKS: {lm loss: {abs_tol: 0.5}}"
    command = "command: bash train.sh\n"
    assert launch(env={"SHIFT": "1"}, config=loose).code == 0
    assert launch(env={"SHIFT": "1"}, config=loose, spec=command + tight).code == 1
    assert launch(env={"SHIFT": "1"}, spec=command + tight, model_config=loose).code == 0


@pytest.mark.slow
def test_a_test_with_only_bounds_needs_no_golden(launch, root):
    checks = "METRICS: [lm loss]\nCHECKS: {lm loss: {max: 99, golden: false}}"
    assert launch(model_config=checks, golden=False).code == 0 and result(root)["compared"]
    assert launch(model_config=checks, golden=False, env={"SHIFT": "1"}).code == 1


@pytest.mark.parametrize(
    ("at_end", "reason"),
    [("exit 7", "the run exited with code 7"), ("echo found NaN in the grads; exit 1", "found NaN"), ("kill -9 $$", "137")],
)  # fmt: skip
def test_a_crash_is_exit_3_even_with_the_right_numbers_and_is_not_retried(launch, root, at_end, reason):
    outcome = launch("--record-checkpoints", env={"AT_END": at_end})
    assert (outcome.code, result(root)["status"], len(calls(root))) == (3, "crashed", 1)
    assert reason in result(root)["reason"] and not result(root)["candidates"]


def test_a_failure_behind_tee_still_fails(launch):
    assert launch(env={"AT_END": "exit 7"}, spec='command: bash train.sh "$@" | tee log; echo done').code == 3


def test_a_missing_exit_code_fails_the_job(launch, root):
    assert (
        launch(
            "--n-repeat", "2", env={"AT_END": 'rm -f "$OUTPUT_PATH"/../../exit-codes/repeat-1.train.0'}
        ).code
        == 3
    )
    assert "the run of repeat 1 left no exit code" in result(root)["reason"]


def test_wrong_numbers_outrank_a_later_crash_but_are_not_offered(launch, root, cli):
    assert launch("--n-repeat", "2", env={"SHIFT": "1", "AT_END": "((REPEAT == 1))"}).code == 1
    assert result(root)["accept"] is None and cli("golden", "accept").code == 1


FAULT = "echo uncorrectable ECC error encountered; exit 1"


def test_a_cluster_fault_is_retried_from_scratch(launch, root):
    outcome = launch(env={"EACH_STEP": f"if ((step == 7)) && [[ ! -e once ]]; then touch once; {FAULT}; fi"})
    assert outcome.code == 0
    assert [attempt["cause"] for attempt in result(root)["attempts"]] == ["fault_signature", "completed"]


@pytest.mark.slow
def test_a_lasting_cluster_fault_is_exit_75(launch, root):
    assert (launch(env={"EACH_STEP": FAULT}).code, result(root)["status"]) == (75, "cluster_fault")


@pytest.mark.parametrize(
    "env",
    [
        {"SHIFT": "1", "EACH_STEP": f"((REPEAT == 1)) || {{ {FAULT}; }}"},
        {"SHIFT": "1", "EACH_STEP": f"((step < 5)) || {{ {FAULT}; }}"},
        {"EACH_STEP": f"loss=NaN; ((step < 5)) || {{ {FAULT}; }}"},
    ],
    ids=["finished repeat", "mismatch so far", "nan so far"],
)
def test_wrong_numbers_are_never_retried_behind_a_fault(launch, root, env):
    assert launch("--n-repeat", "2", env=env).code == 1
    assert len(result(root)["attempts"]) == 1


def test_the_time_limit_covers_all_repeats(launch, root):
    outcome = launch("--n-repeat", "2", "--time-limit", "1", env={"AT_END": "((REPEAT == 1)) || sleep 600"})
    assert (outcome.code, *ending(root)) == (3, "crashed", "time_limit")


@pytest.mark.slow
def test_a_process_left_in_the_background_does_not_hold_the_job(launch):
    assert launch(env={"AT_END": "sleep 600 &"}).code == 0


def test_a_skipped_job_says_why_and_runs_nothing(launch, root):
    outcome = launch(row="requires: mxfp8")
    assert (outcome.code, result(root)["status"], calls(root)) == (0, "skipped", [])
    assert "requires mxfp8" in outcome.out


def test_a_dry_run_prints_the_script_and_touches_nothing(launch, root):
    outcome = launch("--dry-run", "--n-repeat", "4", model_config="MODEL_ARGS: {--lr: 1e-4}")
    assert outcome.code == 0 and "--lr 1e-4" in outcome.out and "4 repeats" in outcome.out
    assert not (root / "results").exists()


@pytest.mark.parametrize(
    ("model_config", "later"),
    [("", "((REPEAT == 1)) || exit 139"), ("AFTER_SCRIPT: exit 1", "true"), ("EXPECT_LOG: done", "true")],
)
def test_a_fault_that_a_good_run_logged_does_not_excuse_a_later_crash(launch, root, model_config, later):
    at_end = f"((REPEAT == 2)) || echo uncorrectable ECC error encountered; {later}"
    assert launch("--n-repeat", "2", model_config=model_config, env={"AT_END": at_end}).code == 3
    assert len(result(root)["attempts"]) == 1


@pytest.mark.parametrize(("model_config", "at_end"), [("", FAULT), ("TEST_TYPE: smoke", "true")])
def test_an_unreadable_file_cannot_hide_a_nan(launch, root, model_config, at_end):
    each_step = '((step != 3)) || { loss=NaN; echo {broken >> "$OUTPUT_PATH/metrics.jsonl"; }'
    assert launch(model_config=model_config, env={"EACH_STEP": each_step, "AT_END": at_end}).code == 1
    assert len(result(root)["attempts"]) == 1


@pytest.mark.slow
def test_with_no_golden_a_run_must_still_be_as_long_as_its_config_says(launch, root):
    checks = "TRAIN_STEPS: 10\nMETRICS: [lm loss]\nCHECKS: {lm loss: {max: 99, golden: false}}"
    assert "matched the bounds" in flat(launch(model_config=checks, golden=False).out)
    assert launch(model_config=checks, golden=False, env={"STEPS": "9"}).code == 1
    assert "stops at step 9, but the test runs to step 10" in result(root)["reason"]


def test_an_error_before_the_first_step_is_called_so(launch, root):
    assert launch(config="environments: {dev: {env: {A: $UNSET_HERE}}}").code == 3
    assert result(root)["reason"].startswith("the run script stopped before its first step")
    assert "UNSET_HERE: is not set" in result(root)["log_tail"]


@pytest.mark.parametrize(
    ("flags", "settings", "words"),
    [
        ((), {"spec": "command: 'true'"}, "point the trainer's log folder at $OUTPUT_PATH"),
        (
            (),
            {"spec": """command: echo '{{"step":1,"loss":2}}' >"$OUTPUT_PATH/metrics.jsonl" """},
            "with no METRICS",
        ),
        (("--n-repeat", "2"), {"env": {"EACH_STEP": "loss=$REPEAT"}}, "set 'DETERMINISTIC: false'"),
        (("--enable-lightweight-mode",), {}, "lightweight mode did not shorten the run"),
        (
            (),
            {"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10", "env": {"IGNORE_CHECKPOINT": "1"}},
            "must load $RESUME_CHECKPOINT",
        ),
        (
            ("--dry-run", "--cluster", "s", "--container-image", "i:1"),
            {"config": "clusters: {s: {type: slurm}}"},
            "i:1 is not used",
        ),
    ],
)
def test_common_first_mistakes_get_advice(launch, flags, settings, words):
    assert words in flat(launch(*flags, **settings).text)


def test_a_new_results_folder_keeps_itself_out_of_git(launch, root):
    launch()
    commit_all(root)
    assert "results" not in git(root, "ls-files")


@pytest.mark.slow
def test_a_fault_is_found_in_the_runs_own_log_if_the_scheduler_dropped_its_line(launch, root):
    only_there = 'echo uncorrectable ECC error >> "$OUTPUT_PATH/../../logs/repeat-1.train.0.log"; exit 1'
    assert launch(env={"AT_END": only_there}).code == 75


def test_a_run_with_no_golden_yet_says_what_was_odd_in_it(root, launch):
    extra = """echo '{"step": 10, "grad_norm": NaN}' >> "$OUTPUT_PATH/metrics.jsonl" """
    assert launch(env={"AT_END": extra}, golden=False).code == 1
    assert "grad_norm" in " ".join(result(root)["notes"])


def test_a_crash_that_wrong_numbers_outrank_is_named_too(root, launch):
    assert launch(model_config="AFTER_SCRIPT: exit 4", env={"STEPS": "0"}).code == 1
    assert "AFTER_SCRIPT exited with code 4" in str(result(root)["notes"]) + str(result(root)["crashed"])


@pytest.mark.slow
def test_a_run_with_only_bounds_and_wide_gaps_must_reach_the_goldens_end(launch):
    bounds = "METRICS: [lm loss]\nTRAIN_STEPS: 10\nCHECKS: {lm loss: {max: 200, golden: false}}"
    assert launch(model_config=bounds).code == 0
    outcome = launch(model_config=bounds, env={"EACH_STEP": "((step == 1 || step == 6)) || continue"})
    assert outcome.code == 1 and "stops at step 6" in outcome.out


@pytest.mark.slow
def test_a_metric_with_only_bounds_is_not_said_to_match_the_golden(launch):
    outcome = launch(model_config="CHECKS: {lm loss: {max: 500, golden: false}}", env={"SHIFT": "100"})
    assert "lm loss matched the bounds; num-zeros matched the golden" in flat(outcome.out)


def test_a_trainer_that_logs_to_a_fixed_folder_is_read_once_the_note_is_followed(root, cli):
    trainer = """import os; os.makedirs("runs/1"); print('{"step": 1, "loss": 2}', file=open("runs/1/metrics.jsonl", "w"))"""
    make_project(root, "METRICS: [loss]", spec="command: python train.py", golden=False)
    write_files(root, {"train.py": trainer})
    assert cli("launch", JOB).code == 1
    command = re.search(r'cd ".*train.py"', " ".join(result(root)["notes"]))[0]

    make_project(root, "METRICS: [loss]", spec=f"command: {command}", golden=False)
    cli("launch", JOB)
    assert result(root)["cause"] == "missing_golden"


def test_values_that_cannot_be_read_are_not_said_to_be_absent_and_do_not_hide_the_others(root, cli):
    rows = [{"step": step, "loss": 9 - step, "return": step} for step in range(1, 6)]
    rows.insert(3, {"step": 3, "return": 90})
    make_project(
        root, "METRICS: [loss, return]", spec='command: cp rows "$OUTPUT_PATH/metrics.jsonl"', golden=False
    )
    write_files(root, {"rows": "".join(json.dumps(row) + "\n" for row in rows)})
    assert cli("launch", JOB).code == 1
    assert "'return' has 2 values at step 3" in result(root)["reason"] and result(root)["notes"] == []

    listing = cli("metrics", JOB, "--format", "json")
    (run,) = listing.json["runs"]
    assert listing.code == 2 and "'return' has 2 values at step 3" in run["error"]
    assert [metric["name"] for metric in run["metrics"]] == ["loss"]
