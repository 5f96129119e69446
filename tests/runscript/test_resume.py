"""Checkpoint layouts, with the names that the real trainers give in tests/examples/test_trainers.py."""

import pytest

from tests.projects import calls, result

RESUME = "TEST_TYPE: ckpt-resume\nTRAIN_STEPS: 10\n"
TRAINER = r"""
first=1; [[ $1 ]] && first=$(($(<"$1") + 1)) && echo "${1#*/save/} of $(ls "${1%/*}")" >calls.txt
for ((step = first; step <= 10; step++)); do
  echo "{\"step\": $step, \"lm loss\": $((100 - step)), \"num-zeros\": 7}" >>"$OUTPUT_PATH/metrics.jsonl"
  path=${!FOLDER}/${NAME/N/$step}
  mkdir -p "${path%/*}" && echo $step >"$path"
done
"""


@pytest.fixture
def resume(launch, root):
    def run(folder, name, more=""):
        (root / "saver.sh").write_text(TRAINER)
        spec = 'command: bash saver.sh "$RESUME_CHECKPOINT"'
        return launch(
            model_config=f"{RESUME}RESUME_STEP: 1\n{more}", spec=spec, env={"FOLDER": folder, "NAME": name}
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "given"),
    [
        ("CHECKPOINT_SAVE_PATH", "checkpoint-N", "checkpoint-1"),
        ("CHECKPOINT_SAVE_PATH", "logs/version_0/checkpoints/epoch=1-step=N.ckpt", "epoch_1-step_1.ckpt"),
        ("CHECKPOINT_SAVE_PATH", "step=0N-loss=0.25.ckpt", "step_01-loss_0.25.ckpt"),
        ("OUTPUT_PATH", "checkpoint-N", "checkpoint-1"),
    ],
)
def test_the_resumed_run_is_given_its_checkpoint_and_finds_no_later_one(resume, root, folder, name, given):
    assert resume(folder, name).code == 0
    (call,) = calls(root)
    assert call.endswith(f"{given} of {given}")
    assert len(list(root.glob("results/*/*/output/*/train/checkpoint-*"))) == 10 * (folder == "OUTPUT_PATH")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pattern", "given"),
    [
        ("model_N.pt", "model_{step}.pt", "model_1.pt"),
        ("run (a)/checkpoint-N.pth.tar", "checkpoint-{step}.pth.tar", "checkpoint-1.pth.tar"),
        ("net50_000N.pt", "'*{step}.pt'", "net50_0001.pt"),
        ("N/weights", "'{step}/weights'", "weights"),
    ],
)
def test_a_pattern_finds_checkpoints_of_any_name(resume, root, name, pattern, given):
    assert resume("CHECKPOINT_SAVE_PATH", name, f"CHECKPOINT_PATTERN: {pattern}").code == 0
    assert calls(root)[0].endswith(f"{given} of {given}")


def test_a_pattern_without_a_step_is_refused(resume):
    outcome = resume("CHECKPOINT_SAVE_PATH", "model_N.pt", "CHECKPOINT_PATTERN: model_*.pt")
    assert outcome.code == 2 and "model_config.yaml:5: CHECKPOINT_PATTERN needs one {step}" in outcome.err


BESIDE = r"""
folder=$CHECKPOINT_SAVE_PATH first=1
if [[ $1 ]]; then first=$(($(<"$1") + 1)) && [[ -z $IN_PLACE ]] || folder=$CHECKPOINT_LOAD_PATH; fi
[[ -e $folder/log.csv ]] || echo "step,lm loss,num-zeros" >"$folder/log.csv"
[[ $1 && $BUG == idle ]] && exit
for ((step = first; step <= 10; step++)); do
  echo "$step,$((100 - step + ${1:+${BUG:+1}} + 0)),7" >>"$folder/log.csv"
  echo $step >"$folder/checkpoint-$step"
done
"""


@pytest.mark.slow
@pytest.mark.parametrize("in_place", ["", "1"])
@pytest.mark.parametrize(("bug", "code"), [("", 0), ("other values", 1), ("idle", 1)])
def test_a_metric_file_beside_the_checkpoints_is_read_for_each_run(launch, root, in_place, bug, code):
    (root / "saver.sh").write_text(BESIDE)
    spec = 'command: bash saver.sh "$RESUME_CHECKPOINT"'
    config = RESUME + "METRIC_SOURCE: {path: log.csv}"
    assert launch(model_config=config, spec=spec, env={"IN_PLACE": in_place, "BUG": bug}).code == code


def test_an_unknown_layout_is_named(resume, root):
    assert resume("CHECKPOINT_SAVE_PATH", "model_N.pt").code == 3
    assert "for other names set CHECKPOINT_PATTERN" in result(root)["reason"]


@pytest.mark.slow
def test_the_resumed_run_adds_changes_and_removes_arguments(launch, root):
    arguments = "MODEL_ARGS: {--steps: $TRAIN_STEPS, --b: 1, --c: 1}\n"
    arguments += "RESUME_ARGS: {--b: {compute: nodes + 1}, --c: {remove: true}, --d: true}"
    assert launch(model_config=RESUME + arguments).code == 0
    assert [call.partition(" -")[2] for call in calls(root)] == [
        "-steps 10 --b 1 --c 1",
        "-steps 10 --b 2 --d",
    ]
    assert "'--cc' is removed" in launch(model_config=RESUME + "RESUME_ARGS: {--cc: {remove: true}}").err


def test_one_key_joins_flags_and_values(launch, root):
    arguments = (
        "ARGS_STYLE: --key=value\nMODEL_ARGS: {--lr: 1e-4, compile: False, --bare: }\nRESUME_ARGS: {a: b}"
    )
    assert launch(model_config=RESUME + arguments).code == 0
    assert calls(root)[1] == "repeat=1 run=2 task=0 --lr=1e-4 --compile=False --bare --a=b"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--save-interval: 4", "saves no checkpoint at step 5"),
        ("+callbacks.ckpt.every_n_train_steps: 10", "saves no checkpoint at step 5"),
        ("--save_strategy: no", "saves no checkpoint to resume from"),
        ("--save_steps: 1, --save_total_limit: 5", "Keep at least 6."),
        ("--trainer.callbacks.save_top_k: 1", "deletes the checkpoint of step 5"),
        ("--ckpt_path: $RESUME_CHECKPOINT", "Move --ckpt_path to RESUME_ARGS."),
    ],
)
def test_a_rewind_that_cannot_work_is_refused_before_any_run(launch, root, arguments, words):
    outcome = launch(model_config=f"{RESUME}MODEL_ARGS: {{{arguments}}}")
    assert outcome.code == 2 and "model_config.yaml:4: " in outcome.err and words in outcome.err
    assert not calls(root)


def test_enough_checkpoints_are_no_error(launch):
    arguments = "MODEL_ARGS: {--save_steps: 5, --save_total_limit: 2, --save_top_k: -1}"
    assert launch(model_config=RESUME + arguments).code == 0
