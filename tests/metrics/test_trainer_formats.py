"""The logs and files of other trainers, and the shapes of other projects' goldens."""

import json
import os
import sys
from dataclasses import replace

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_measurements, read_run
from tests.metrics.samples import AICB, NANOGPT, TORCHTITAN, mllog, read, trainer_state, values_of, wanting
from tests.support import write_files


def test_torchtitan(saved):
    assert read(saved(TORCHTITAN), "loss", "tps", "tflops", "memory", "mfu", "validate loss") == {
        "loss": {1: 8.0491},
        "tps": {1: 1307282, 2: 7282},
        "tflops": {1: 1204.5, 2: 0.52},
        "memory": {1: 1.21, 2: 1.25},
        "mfu": {1: 11.5},
        "validate loss": {2: 7.7518},
    }


def test_nanogpt(saved):
    assert read(saved(NANOGPT)) == {
        "train loss": {0: 3.0012},
        "val loss": {0: 2.9918},
        "loss": {0: 2.9871, 5: 2.9012},
        "time": {0: 41.03, 5: 2.5},
        "mfu": {5: 0.25},
    }


@pytest.mark.parametrize(("log", "number"), [(TORCHTITAN, "8.04910"), (NANOGPT, "2.9871")])
def test_their_nan_is_a_nan(saved, log, number):
    assert "nan" in str(read(saved(log.replace(number, "nan")), "loss"))


def test_mllog(saved):
    log = [
        mllog("global_batch_size", 32),
        mllog("submission_org", "none"),
        mllog("run_start"),
        mllog("tracked_stats", {"throughput": 5.5, "loss": 2}, step=10),
        mllog("eval_accuracy", 0.5, epoch_num=1).strip() + mllog("eval_accuracy", 0.75, epoch_num=2),
        mllog("auc", 0.7, epoch_num=0.05),
        mllog("eval_accuracy", 0.8, epoch_num=3)[:90] + "\n",
        mllog("run_stop", time_ms=61500, status="aborted"),
    ]
    run = read_measurements(saved("".join(log)))
    assert values_of(run) == {
        "global_batch_size": {"run": 32},
        "throughput": {10: 5.5},
        "loss": {10: 2},
        "eval_accuracy": {1: 0.5, 2: 0.75},
        "auc": {"epoch 0.05": 0.7},
        "run_time": {"run": 60.5},
    }
    assert ["output:7: this event is cut" in run.warnings[0], "'aborted'" in run.warnings[1]] == [True, True]


def test_aicbs_bandwidth_follows_its_time_where_two_decimals_do_not(saved):
    def busbw(milliseconds, printed):
        row = f"CommType.all_reduce,g,16,4096,step,None,None,,{milliseconds},0.03,{printed},1\n"
        return read(saved(AICB + row), "busbw")["busbw"]["all_reduce g 4096 B"]

    assert busbw(0.1318, 0.05) / busbw(0.13, 0.06) == pytest.approx(1 / 1.014, rel=1e-3)
    assert busbw(4, 0.0) / busbw(2, 0.0) == 0.5
    assert busbw(0.13, 9.99) == 9.99  # another version's formula


def export(key, runs, values):
    names = [
        f"{run} - {name}{end}"
        for run in runs
        for name in ("_step", "train/loss")
        for end in ("", "__MIN", "__MAX")
    ]
    lines = [
        [key, *names],
        *([step, *([step] * 3 + list(cells)) * len(runs)] for step, cells in values.items()),
    ]
    return "\n".join(",".join(f'"{cell}"' for cell in line) for line in lines)


@pytest.mark.parametrize("key", ["Step", "train/global_step", "trainer/global_step"])
def test_a_wandb_export_loses_the_runs_name(saved, key):
    path = saved(export(key, ["calm - owl"], {1: [2.5] * 3, 2: [2, 1, 3]}))
    run = read_measurements(path)
    assert values_of(run) == {"train/loss": {1: 2.5, 2: 2}}
    assert "output:3: W&B has merged" in run.warnings[0]


def test_a_wandb_export_of_two_runs_needs_a_full_name(saved):
    path = saved(export("Step", ["owl", "fox"], {1: [2.5] * 3}))
    with pytest.raises(InputError, match="in both 'owl - train/loss' and 'fox - train/loss'"):
        read(path, "train/loss")
    assert read(path, "fox - train/loss") == {"fox - train/loss": {1: 2.5}}


def test_wandbs_own_file_gets_a_way_that_works(saved):
    with pytest.raises(InputError, match=r"no stable reader\n.*export the chart as CSV"):
        read(saved(b":W&B\xe1\xbe\x00\x12\x34"))


def test_an_unknown_file_is_told_what_was_tried(saved):
    with pytest.raises(InputError, match=r"(?s)Tried: TensorBoard.*trainer_state.*torchtitan.*--pattern"):
        read(saved("epoch one went well\n"))


def test_thousands_are_a_number_where_the_log_has_decimal_points(saved):
    patterns = (r"tps: (?P<tps>[\d,]+)",)
    assert read(saved("tps: 7,282\nloss: 3.25\n"), "tps", patterns=patterns) == {"tps": {"run": 7282}}
    with pytest.raises(InputError, match="'tps' has '7,282'"):
        read(saved("v2.1.0 loss: 3,25 tps: 7,282\n"), "tps", patterns=patterns)


@pytest.mark.slow
@pytest.mark.parametrize("lines", [1, 2])
def test_a_first_line_of_almost_the_limit_is_recognised(saved, lines):
    others = {f"{'grad/' * 30}layer {number}": 0.5 for number in range(5500)}
    text = "".join(json.dumps({**others, "step": step, "loss": 1}) + "\n" for step in range(lines))
    table = f"{','.join(others)},step,loss\n" + "".join(
        f"{',' * len(others)}{step},1\n" for step in range(lines)
    )
    assert read(saved(text), "loss") == read(saved(table), "loss") == {"loss": dict.fromkeys(range(lines), 1)}


@pytest.mark.parametrize(
    "text",
    [
        '{"loss": [2.5, 2], "memo": [{"rank": 0}], "note": "x"}',
        '{"loss": {"2": 2, "1": 2.5, "3": null}}',
        '{"1": {"loss": 2.5}, "2": {"loss": 2}}',
        '{"1": {"loss": 2.5}, "2": {"loss": 2}, "alloc": 12.5, "job": {"id": "x"}}',
        '{"step": [2, 1], "loss": [2, 2.5]}',
        '{"loss": {"1.0": 2.5, "2.0": 2}}',
        "step  loss\n1 2.5\n2 2\n",
        "# expected\n1 2.5\n\n2\t2\n",
        trainer_state({1: 2.5, 2: 2}),
        json.dumps(json.loads(trainer_state({1: 2.5, 2: 2}))),
    ],
)
def test_shapes(saved, text):
    assert read(saved(text), "loss") == {"loss": {1: 2.5, 2: 2}}


def test_results_by_batch_size_stay_labelled(saved):
    assert read(saved('{"1": {"tps": 5}, "8": {"tps": 9}}')) == {"tps": {"1": 5, "8": 9}}


@pytest.mark.parametrize(
    ("text", "metrics", "message"),
    [
        ('{"loss": [2.5, "two"]}', ["loss"], "'loss' has 'two' at position 2"),
        ('{"loss": {"1": 2.5, "2": "x"}}', ["loss"], "'loss' has 'x' at step 2"),
        ('[{"step": 1, "loss": 2}, 3]', ["loss"], "item 2 is not an object"),
        ("1 2.5\n2 2\n3 1 1\n", ["loss"], "output:3: expected a step and a value"),
        ('{"step": [1, 2], "loss": [2.5]}', ["loss"], "'loss' does not have one value for each 'step'"),
        ("1 2.5\n", ["loss", "time"], "hold one metric, but 2 are asked for"),
        ('{"log_history": [1]}', ["loss"], "not a list of rows"),
    ],
)
def test_a_broken_shape_is_an_error(saved, text, metrics, message):
    with pytest.raises(InputError, match=message):
        read(saved(text), *metrics)


LOSSES = {1: 8, 2: 6, 3: 4, 4: 2}


@pytest.mark.parametrize(
    ("files", "first"),
    [
        ({"trainer_state.json": trainer_state(LOSSES, train_loss=3.0)}, 3),
        ({"trainer_state.json": trainer_state(LOSSES, train_loss=1.5)}, 3),
        ({"trainer_state.json": trainer_state(LOSSES, train_loss=5.0)}, 1),
        ({"checkpoint-4/trainer_state.json": trainer_state(LOSSES)}, 3),
        ({"checkpoint-4/trainer_state.json": trainer_state(LOSSES), "checkpoint-2/model.bin": ""}, 1),
        ({"trainer_state.json": trainer_state(LOSSES)}, 1),
    ],
)
def test_a_checkpoints_history_is_dropped_only_if_the_trainer_did_resume(tmp_path, files, first):
    write_files(tmp_path, files)
    assert read_run(tmp_path, replace(wanting("loss"), resumed_at=2)).first_step == first


def test_without_mlflow_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    before = dict(os.environ)
    write_files(tmp_path, {"mlflow.db": ""})
    assert "pip install mlflow-skinny SQLAlchemy alembic" in read_run(tmp_path, wanting("loss")).hints[0]
    assert os.environ == before
