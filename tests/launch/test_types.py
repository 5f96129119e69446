"""Each TEST_TYPE, passing and failing."""

import pytest

from tests.projects import calls, flat, result
from tests.support import write_files

RESUME = "TEST_TYPE: ckpt-resume\nMODEL_ARGS: {--train-iters: 10}\n"
FROZEN_RESUME = "TEST_TYPE: frozen-resume\nTRAIN_STEPS: 10\nFROZEN_CHECKPOINT: stored\n"
RELEASE = "TEST_TYPE: release\nTRAIN_STEPS: 10\n"
NAMED = ("--run-name", "r1", "--wandb-experiment", "e1")


@pytest.mark.parametrize("golden", [True, False])
def test_a_resumed_run_starts_in_the_middle_and_matches(launch, root, golden):
    outcome = launch("--n-repeat", "2", model_config=RESUME + "MODEL_ARGS_2: {--other: 1}", golden=golden)
    assert outcome.code == 0 and "the uninterrupted run" in flat(outcome.out) and result(root)["compared"]
    assert calls(root)[2:] == ["repeat=2 run=1 task=0 --train-iters 10", "repeat=2 run=2 task=0 --other 1"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"IGNORE_CHECKPOINT": "1"}, "did not resume from step 5"),
        ({"EACH_STEP": "((RUN_NUMBER == 1 || step != 6)) || loss=1000"}, "step 6"),
        ({"EACH_STEP": "((RUN_NUMBER == 1 || step < 10)) || exit 0"}, "step 10"),
    ],
)
def test_a_bad_resume_fails_even_where_noise_is_allowed(launch, root, env, words):
    assert launch(model_config=RESUME + "DETERMINISTIC: false", env=env).code == 1
    assert words in result(root)["reason"] and result(root)["accept"] is None


def test_a_resume_test_with_no_checkpoint_in_the_middle_says_so(launch, root):
    assert launch(model_config=RESUME + "RESUME_STEP: 4").code == 3
    assert "the rewind: the first run left no checkpoint of step 4, only of 5 10" in result(root)["reason"]


@pytest.mark.slow
def test_another_trainer_rewinds_with_its_own_script(launch, root):
    rewind = 'RESUME_STEP: 7\nREWIND_SCRIPT: echo $RESUME_STEP > "$CHECKPOINT_LOAD_PATH"/latest_*'
    assert launch(model_config=RESUME + rewind).code == 0
    assert result(root)["verdicts"][1]["metrics"][0]["compared"] == 3
    assert launch(model_config=RESUME + "REWIND_SCRIPT: 'true'").code == 1


@pytest.mark.slow
def test_a_frozen_test_loads_the_stored_checkpoint_or_fails(launch, root):
    start = "TEST_TYPE: frozen-start\nFROZEN_CHECKPOINT: stored"
    for model_config in (start, FROZEN_RESUME):
        assert launch(model_config=model_config).code == 3
        assert "no checkpoint is in stored" in result(root)["reason"]
    write_files(root, {"stored/latest_checkpointed_iteration.txt": "5"})
    assert launch(model_config=FROZEN_RESUME).code == 0
    assert launch(model_config=FROZEN_RESUME, env={"AT_END": "exit 1"}).code == 3
    assert launch(model_config=start).code == 1  # the golden begins at step 1, and this run at 6
    write_files(root, {"stored/latest_checkpointed_iteration.txt": "0"})
    assert launch(model_config=start).code == 0


def test_recording_keeps_the_checkpoint_that_a_frozen_test_needs(launch, root):
    assert launch("--record-checkpoints", model_config=FROZEN_RESUME).code == 0
    saved = root / "results/.scratch/gpt.tiny.dev.dgx_h100/repeat-1/train/save"
    assert sorted(path.name for path in saved.iterdir()) == [
        "iter_0000005",
        "latest_checkpointed_iteration.txt",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_config", "env"),
    [("TEST_TYPE: smoke", {}), ("", {"SKIP_PYTEST": "1"}), ("", {"ENABLE_LIGHTWEIGHT_MODE": "true"})],
)
def test_a_test_that_compares_nothing_says_so_and_still_needs_every_repeat_to_end_well(
    launch, root, model_config, env
):
    outcome = launch("--n-repeat", "3", model_config=model_config, env=env | {"SHIFT": "9"})
    assert (outcome.code, len(calls(root)), result(root)["compared"]) == (0, 3, False)
    assert "NOT COMPARED" in outcome.out
    assert (
        launch("--n-repeat", "3", model_config=model_config, env=env | {"AT_END": "((REPEAT < 3))"}).code == 3
    )
    assert launch(model_config=model_config, env=env | {"EACH_STEP": "loss=NaN"}).code == 1


@pytest.mark.slow
def test_lightweight_mode_runs_a_few_steps_once(launch, root):
    flag = "--enable-lightweight-mode"
    assert launch(flag, model_config="MODEL_ARGS: {--train-iters: 10}", row="n_repeat: 5").code == 0
    assert (
        launch(flag, model_config="MODEL_ARGS: {steps: 10}\nLIGHTWEIGHT: {MODEL_ARGS: {steps: 2}}").code == 0
    )
    assert calls(root) == [
        "repeat=1 run=1 task=0 --train-iters 10 --exit-interval 4",
        "repeat=1 run=1 task=0 steps=2",
    ]
    dry = launch(flag, "--dry-run", model_config=RESUME).out
    assert "--save-interval 2" in dry and "RESUME_STEP=2" in dry


@pytest.mark.parametrize(
    ("more", "at_end", "code", "words"),
    [
        ("", "echo spiky loss at 7; exit 16", 0, "expected failure"),
        ("", "echo spiky loss at 7", 1, "succeeded, but the test expects it to fail"),
        ("", "echo spiky loss at 7; exit 2", 3, "exited with code 2, not with the expected 16"),
        ("", "echo no such module; exit 16", 3, "its log does not match"),
        ("BEFORE_SCRIPT: echo spiky loss at 7; exit 16", "", 3, "failed before its command began"),
    ],
)
def test_an_expected_failure_must_happen_in_the_stated_way(launch, root, more, at_end, code, words):
    stated = "EXPECT_FAILURE: {exit_code: 16, log: 'spiky loss at \\d'}\n"
    assert launch(model_config=stated + more, env={"AT_END": at_end}).code == code
    assert words in result(root)["reason"]


@pytest.mark.parametrize(("at_end", "code"), [("echo known; exit 4", 0), ("exit 4", 3), ("echo known", 1)])
def test_xpass_leaves_the_way_to_its_after_script(launch, at_end, code):
    model_config = 'TEST_EVALUATION: xpass\nAFTER_SCRIPT: grep -q known "$LOG_FILE"'
    assert launch(model_config=model_config, env={"AT_END": at_end}).code == code


@pytest.mark.slow
def test_before_and_after_scripts_surround_each_run_and_can_fail_it(launch, root):
    hooks = "BEFORE_SCRIPT: X=from-before\nMODEL_ARGS: {--x: $X}\nAFTER_SCRIPT: echo after $EXIT_CODE >> calls.txt"
    assert launch("--n-repeat", "2", model_config=hooks).code == 0
    assert calls(root)[2:] == ["repeat=2 run=1 task=0 --x from-before", "after 0"]
    assert launch(model_config="BEFORE_SCRIPT: |\n  false\n  true").code == 3
    assert launch(model_config="AFTER_SCRIPT: exit 5").code == 3
    assert result(root)["reason"] == "AFTER_SCRIPT exited with code 5"


HALF_A_WINDOW = "((step < first + 5)) || exit 0"


def test_a_release_test_goes_on_across_windows_and_is_judged_on_the_joined_curve(launch, root):
    env = {"EACH_STEP": f'echo "$RUN_NAME $WANDB_EXPERIMENT"; {HALF_A_WINDOW}'}
    outcome = launch(*NAMED, model_config=RELEASE, env=env)
    assert outcome.code == 0 and "r1 e1" in outcome.out
    stored = result(root)
    assert len(stored["attempts"]) == 2 and [v["metrics"][0]["compared"] for v in stored["verdicts"]] == [10]


@pytest.mark.parametrize(
    ("each_step", "code", "cause", "windows"),
    [
        ("((step < 8)) || exit 0", 3, "no_progress", 2),
        ("((step < 8)) || exit 1", 3, "application_error", 1),
        (f"((step != 2)) || loss=NaN; {HALF_A_WINDOW}", 1, "wrong_numbers", 1),
        (f"((step != 9)) || loss=1; {HALF_A_WINDOW}", 1, "wrong_numbers", 2),
    ],
)
def test_a_release_test_that_falls_short_or_goes_wrong_fails(launch, root, each_step, code, cause, windows):
    assert launch(*NAMED, model_config=RELEASE, env={"EACH_STEP": each_step}).code == code
    assert (result(root)["cause"], len(result(root)["attempts"])) == (cause, windows)


def test_a_release_test_needs_its_names(launch):
    outcome = launch(model_config=RELEASE)
    assert outcome.code == 2 and "Give --run-name." in outcome.err


@pytest.mark.parametrize(
    ("before", "reason"),
    [("cd nowhere && make data", "BEFORE_SCRIPT failed"), ("exit 0", "ended before its command began")],
)
def test_a_before_script_that_goes_astray_is_a_crash(launch, root, before, reason):
    assert launch(model_config=f"TEST_TYPE: smoke\nBEFORE_SCRIPT: {before}").code == 3
    assert reason in result(root)["reason"] and not calls(root)


FROM_ZERO = """command: >-
  bash train.sh && awk -F'[ ,]' '{{ sub($2, $2 - 1); print }}' "$OUTPUT_PATH/metrics.jsonl" > x && mv x "$OUTPUT_PATH/metrics.jsonl"
"""


@pytest.mark.slow
def test_a_trainer_may_count_its_steps_from_zero(launch, root, cli):
    settings = {"model_config": "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10", "spec": FROM_ZERO, "golden": False}
    assert launch(**settings).code == 0
    assert result(root)["verdicts"][0]["metrics"][0]["compared"] == 5
    assert cli("golden", "accept", "gpt/*").code == 0 and cli("lint").out == "No problems found.\n"
    assert launch(env={"IGNORE_CHECKPOINT": "1"}, **settings).code == 1
    assert launch(*NAMED, **settings | {"model_config": RELEASE}).code == 0


def test_a_release_window_that_starts_over_fails(launch, root):
    env = {"IGNORE_CHECKPOINT": "1", "EACH_STEP": "[[ $step != 6 || -e again ]] || { touch again; exit 0; }"}
    assert launch(*NAMED, model_config=RELEASE, env=env).code == 3
    assert result(root)["reason"] == "window 2 began again at step 1, not at the checkpoint"


def test_with_no_golden_a_repeat_that_went_wrong_before_a_fault_is_not_retried(launch, root):
    each_step = "((REPEAT == 1)) || { loss=1000; ((step < 3)) || { echo uncorrectable ECC error; exit 1; }; }"
    assert (
        launch("--n-repeat", "2", model_config=RESUME, env={"EACH_STEP": each_step}, golden=False).code == 1
    )
    assert len(result(root)["attempts"]) == 1
