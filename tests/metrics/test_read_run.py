"""Where a run's metrics are looked for."""

import math

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_run
from ci_gen.metrics.source import Source
from tests.makers import LOSS
from tests.metrics.samples import (
    AICB,
    CSV,
    JSONL,
    events,
    megatron_line,
    read,
    trainer_state,
    values_of,
    wanting,
)
from tests.support import write_files

EVENTS = "events.out.tfevents.1.host"


@pytest.fixture
def found(tmp_path):
    def look(files, *metrics, logs=(), **source):
        write_files(tmp_path, files)
        checks = wanting(*metrics or [LOSS], **source)
        return values_of(read_run(tmp_path, checks, [tmp_path / log for log in logs]))

    return look


@pytest.mark.parametrize("place", ["tensorboard", "tensorboard/my run/train", "."])
def test_events_come_first(found, place):
    assert found({f"{place}/{EVENTS}": events([(1, 2)]), "metrics.jsonl": JSONL}) == {LOSS: {1: 2}}


def test_each_metric_comes_from_the_first_place_that_has_it(found):
    files = {f"tensorboard/{EVENTS}": events([(1, 2)], "other"), "metrics.jsonl": JSONL}
    assert found(files, LOSS, "other") == {"other": {1: 2}, LOSS: {1: 10.8, 2: 10.5}}


def test_a_copy_of_a_golden_is_not_taken_for_this_run(found):
    assert found({"golden_values.json": '{"lm loss": {"values": [1]}}', "a.json": '{"lm loss": [1]}'}) == {}


def test_a_folder_that_is_not_there_gives_nothing(tmp_path):
    assert not read_run(tmp_path / "absent", wanting(LOSS))


def test_two_runs_in_one_folder_are_not_mixed(found, tmp_path):
    with pytest.raises(InputError, match=r"'lm loss' is in both .*run_1 and .*run_2"):
        found({f"tensorboard/run_{number}/{EVENTS}": events([(number, 2)]) for number in (1, 2)})
    assert read(tmp_path / "tensorboard/run_2") == {LOSS: {2: 2}}


def test_compare_finds_the_only_run_below_a_folder(tmp_path):
    write_files(tmp_path, {f"a/b/{EVENTS}": events([(1, 2)])})
    assert read(tmp_path, LOSS) == {LOSS: {1: 2}}


def test_inference_output_is_found_among_other_json(found):
    files = {"args.json": '{"lr": 1}', "cut.json": "{", "out.json": '{"0": {"generated_tokens": [5]}}'}
    assert found(files, "generated_tokens") == {"generated_tokens": {"0": (5,)}}


def test_a_named_path_is_the_only_place(found):
    files = {"metrics.jsonl": JSONL, "logs/a[1].csv": CSV.replace("10.8", "3")}
    assert found(files, path="logs/*.csv") == found(files, path="logs/a[1].csv") == {LOSS: {1: 3, 2: 10.5}}
    assert found(files, path="logs/absent.csv") == {}


def test_aicb_needs_no_path(found):
    assert (
        found({"results/comm_logs/x_log.csv": AICB}, "iteration-time", format="aicb")["iteration-time"][1]
        == 3
    )


def test_every_task_that_logs_a_value_counts_and_so_does_any_tasks_nan(found):
    logs = {
        "0.log": "starting\n",
        "1.log": megatron_line(1, "1") + megatron_line(2, "1"),
        "2.log": megatron_line(1, "2"),
    }
    assert found(logs, logs=[*logs, "absent.log"], format="megatron") == {LOSS: {1: 1.5, 2: 1}}
    logs["2.log"] = megatron_line(2, "nan")
    assert math.isnan(found(logs, logs=logs, format="megatron")[LOSS][2])


def test_files_that_one_path_matches_count_alike(found):
    logs = {"rank10.log": megatron_line(1, "10"), "rank2.log": megatron_line(1, "2")}
    assert found(logs, path="rank*.log") == {LOSS: {1: 6}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lightning_logs/version_3/metrics.csv", CSV),
        (f"out/runs/Jan16_07-32-39_node7/{EVENTS}", events([(1, 10.8), (2, 10.5)])),
        ("outputs/2026-01-16/07-32-39/metrics.jsonl", JSONL),
        ("out/trainer_state.json", trainer_state({1: 10.8, 2: 10.5}).replace('"loss"', '"lm loss"')),
    ],
)
def test_metrics_are_found_where_trainers_put_them(found, name, content):
    assert found({name: content}) == {LOSS: {1: pytest.approx(10.8), 2: 10.5}}


def test_the_last_checkpoints_history_counts_or_else_the_trainers_own(found):
    states = {f"checkpoint-{end}/trainer_state.json": trainer_state({end: 1}) for end in (9, 10)}
    assert found(states, "loss") == {"loss": {10: 1}}
    assert found({"trainer_state.json": trainer_state({11: 1})}, "loss") == {"loss": {11: 1}}


@pytest.mark.parametrize(
    ("name", "content"),
    [("metrics.csv", CSV), (EVENTS, events([(1, 10.8), (2, 10.4)])), (EVENTS, events([(3, 1)]))],
)
def test_two_candidates_are_an_error_that_names_both(found, name, content):
    with pytest.raises(
        InputError, match=r"in both .*version_0/metrics.csv and .*version_1.*\n.*path: logs/version_0"
    ):
        found({"logs/version_0/metrics.csv": CSV, f"logs/version_1/{name}": content})


def test_two_loggers_of_one_run_are_not(found):
    files = {"logs/version_0/metrics.csv": CSV, f"logs/version_1/{EVENTS}": events([(1, 10.8), (2, 10.5)])}
    assert found(files) == {LOSS: {1: 10.8, 2: 10.5}}


def test_a_later_place_with_other_values_is_named_and_a_broken_one_does_no_harm(tmp_path):
    write_files(
        tmp_path, {"metrics.jsonl": JSONL, "a/metrics.csv": CSV.replace("10.5", "3"), "b/metrics.csv": "?"}
    )
    run = read_run(tmp_path, wanting(LOSS))
    (warning,) = run.warnings
    assert (values_of(run), "a/metrics.csv has other values at step 2" in warning) == (
        {LOSS: {1: 10.8, 2: 10.5}},
        True,
    )


@pytest.mark.parametrize(
    ("files", "source", "words"),
    [
        (
            {"logs/train.jsonl": JSONL},
            {},
            "has lm loss. To read it, add 'METRIC_SOURCE: {path: logs/train.jsonl}'",
        ),
        (
            {"my logs/a.csv": "step,acc\n1,2\n"},
            {},
            """has acc. To read it, add 'METRIC_SOURCE: {path: "my logs/a.csv"}'""",
        ),
        ({"0.log": megatron_line(1)}, {}, "add 'METRIC_SOURCE: {format: megatron}'"),
        ({"0.log": "hello\n{'loss': '2.4'}\n"}, {}, "0.log:2 seems to print a loss"),
        ({"0.log": "hello\n"}, {"patterns": ("x(?P<a>1)",)}, "matches the pattern"),
        ({"metrics.jsonl": JSONL}, {"path": "metric.jsonl"}, "matches no file of metrics."),
        ({"metrics.jsonl": JSONL}, {"format": "nccl"}, "{path: metrics.jsonl}"),
        ({"a/metrics.csv": "round,loss\n1,2\n"}, {}, "a/metrics.csv: found no header row"),
        ({"wandb/offline-run-1/run-1.wandb": ":W&B"}, {}, "W&B offers no stable reader"),
    ],
)
def test_a_missing_metric_comes_with_what_was_found_and_the_line_to_add(tmp_path, files, source, words):
    write_files(tmp_path, files)
    assert words in " ".join(read_run(tmp_path, wanting(LOSS, **source), [tmp_path / "0.log"]).hints)


def test_there_is_no_hint_where_there_is_nothing(tmp_path):
    write_files(tmp_path, {"0.log": "hello\n", "model/config.json": '{"lr": 0.1, "layers": [2, 4]}'})
    assert read_run(tmp_path, wanting(LOSS), [tmp_path / "0.log"]).hints == ()


def test_a_nan_counts_in_whichever_place_it_is(found):
    files = {f"tensorboard/{EVENTS}": events([(2, 10.5)]), "metrics.jsonl": JSONL.replace("10.8", "NaN")}
    assert math.isnan(found(files)[LOSS][1])


def test_a_history_that_ends_before_its_run_says_so(tmp_path):
    write_files(tmp_path, {"checkpoint-2/trainer_state.json": '{"max_steps": 3,' + trainer_state({2: 1})[1:]})
    assert "saved at step 2 of 3" in read_run(tmp_path, wanting("loss")).warnings[0]


def test_a_metric_that_no_pattern_has_a_group_for_comes_from_the_usual_files(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 2, "accuracy": 0.5, "loss": 9, "lr": 1}\n')
    log = tmp_path / "log.txt"
    log.write_text("step 1 loss 3.5\nstep 2 loss 2.5\n")
    patterns = (r"step (?P<step>\d+) loss (?P<loss>\S+)", r"lr=(?P<lr>\S+)")
    run = read_run(tmp_path, Source(patterns=patterns, metrics=("loss", "accuracy", "lr")), [log])
    assert {name: dict(series.values) for name, series in run.series.items()} == {
        "loss": {1: 3.5, 2: 2.5},
        "accuracy": {2: 0.5},
    }


def test_a_renamed_group_that_printed_nothing_is_not_taken_from_a_file(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 2, "optimizer/lr": 1}\n')
    log = tmp_path / "log.txt"
    log.write_text("step 1 loss 3.5\n")
    patterns = (r"step (?P<step>\d+) loss (?P<loss>\S+)", r"lr=(?P<lr>\S+)")
    source = Source(patterns=patterns, rename=(("lr", "optimizer/lr"),), metrics=("loss", "optimizer/lr"))
    assert list(read_run(tmp_path, source, [log]).series) == ["loss"]


@pytest.mark.parametrize(
    ("printed", "found"), [("step 1 loss 3", {"loss", "eval/loss"}), ("", {"eval/loss"})]
)
def test_a_printed_loss_does_not_hide_another_loss_in_a_file(tmp_path, printed, found):
    write_files(tmp_path, {"metrics.jsonl": '{"step": 2, "eval/loss": 1}\n', "log.txt": f"{printed}\n"})
    source = Source(patterns=(r"step (?P<step>\d+) loss (?P<loss>\S+)",), metrics=("loss", "eval/loss"))
    run = read_run(tmp_path, source, [tmp_path / "log.txt"])
    assert set(run.series) == found
    assert any("matches the pattern" in hint for hint in run.hints) == (not printed)
