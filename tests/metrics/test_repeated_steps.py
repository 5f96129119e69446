"""A step that comes again is an epoch, a rank or a restart only where something shows that."""

import json
from dataclasses import replace

import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.checks import read_checks
from ci_gen.metrics.read import read_measurements, read_run
from tests.metrics.samples import event, events, rows, values_of
from tests.support import write_files

PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+)"


def source(*metrics, **settings):
    return read_checks({"METRICS": list(metrics or ["loss"]), "METRIC_SOURCE": settings}).wanted


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def falling(steps, name="loss"):
    """Returns rows with these steps, whose values go on falling."""
    return rows(((step, 100 - place) for place, step in enumerate(steps)), name)


@pytest.mark.parametrize("first", [0, 1])
def test_epochs_whose_counter_starts_again_are_numbered_on(saved, first):
    records = [
        {"epoch": epoch, "step": first + step, "loss": 10 * epoch + step}
        for epoch, length in enumerate((3, 3, 2))
        for step in range(length)
    ]
    run = read_measurements(saved(lines(*records)), source())
    assert values_of(run) == {"loss": dict(enumerate([0, 1, 2, 10, 11, 12, 20, 21], first))}
    assert "starts again in each epoch" in run.warnings[0]


def test_a_log_line_shows_its_epoch_and_its_rank_without_a_group(saved):
    log = "".join(
        f"[rank{rank}]: Epoch {epoch}/2 step {step} loss {10 * epoch + step + 2 * rank}\n"
        for rank in (0, 1)
        for epoch in (1, 2)
        for step in (1, 2)
    )
    assert values_of(read_measurements(saved(log), source(pattern=PATTERN))) == {
        "loss": {1: 12, 2: 13, 3: 22, 4: 23}
    }


def test_an_epoch_beside_a_global_step_changes_nothing(saved):
    records = [
        {"epoch": epoch, "step": step, "loss": step} for epoch, step in ((0, 1), (0, 2), (1, 2), (1, 3))
    ]
    run = read_measurements(saved(lines(*records)), source())
    assert (values_of(run), run.warnings) == ({"loss": {1: 1, 2: 2, 3: 3}}, ())


@pytest.mark.parametrize(
    "steps",
    [
        [1, 2, 3, 4, 1, 2, 3, 4, 1, 2],
        [1, 2, 3, 4, 1, 2, 3, 4],
        [1, 2, 1, 2, 3, 4, 5],
        [1, 10, 20, 30, 10, 20, 30, 10, 20, 30],
        [0, 1, 2, 3, 1, 2, 3, 4, 5],
        [1, 2, 3, 4, 5, 6, 3, 4, 7, 8],
        [1, 2, 3, 4, 5, 6, 3, 4],
        [1, 2, 3, 3, 4, 5, 6, 6],
    ],
    ids=[
        "epochs",
        "equal epochs",
        "an evaluation first",
        "the first step out of turn",
        "a longer evaluation",
        "an evaluation midway",
        "it gets no further",
        "an evaluation at some steps",
    ],
)
def test_steps_that_nothing_explains_are_refused_and_the_suggested_setting_judges_all(saved, steps):
    path = saved(falling(steps))
    with pytest.raises(InputError, match="step: in order"):
        read_measurements(path, source())
    values = values_of(read_measurements(path, source(step="in order")))["loss"]
    assert values == {place + 1: 100 - place for place in range(len(steps))}


def test_events_can_be_numbered_in_order_too(tmp_path):
    write_files(tmp_path, {"tfevents.a": events([(1, 9), (2, 8), (3, 7), (1, 6)], "loss")})
    with pytest.raises(InputError, match="goes back from step 3 to step 1"):
        read_run(tmp_path, source())
    assert values_of(read_run(tmp_path, source(step="in order"))) == {"loss": {1: 9, 2: 8, 3: 7, 4: 6}}


def test_a_timing_alone_is_refused_too(saved):
    with pytest.raises(InputError, match="goes back from step 4 to step 1"):
        read_measurements(saved(falling([1, 2, 3, 4, 1, 2], "step_time")), source("step_time"))


def test_a_run_that_goes_on_from_a_checkpoint_has_restarted(saved):
    run = read_measurements(saved(falling([1, 2, 3, 4, 3, 4, 5])), source())
    assert values_of(run) == {"loss": {1: 100, 2: 99, 3: 96, 4: 95, 5: 94}}
    assert "went back to step 3" in run.warnings[0]


def test_a_loss_that_repeats_shows_a_restart_from_the_start_for_every_metric(saved):
    records = [
        {"step": step, "loss": 9 - step, "step_time": time}
        for time, end in ((9, 3), (1, 5))
        for step in range(1, end)
    ]
    assert values_of(read_measurements(saved(lines(*records)), source("loss", "step_time")))[
        "step_time"
    ] == dict.fromkeys(range(1, 5), 1)


def test_a_second_header_shows_a_restart_from_the_start(saved):
    table = "step,loss\n1,9\n2,8\nstep,loss\n1,7\n2,6\n3,5\n"
    assert values_of(read_measurements(saved(table), source())) == {"loss": {1: 7, 2: 6, 3: 5}}


def test_training_and_validation_rows_are_never_averaged(saved):
    records = [
        {"mode": mode, "step": step, "loss": loss + step}
        for step in (1, 2)
        for mode, loss in (("train", 0), ("val", 5))
    ]
    path = saved(lines(*records))
    with pytest.raises(InputError, match=r"differ in 'mode' \(train, val\)"):
        read_measurements(path, source())
    assert values_of(read_measurements(path, source(where={"mode": "val"}))) == {"loss": {1: 6, 2: 7}}
    both = read_measurements(path, source("train/loss", "val/loss", label="mode"))
    assert values_of(both) == {"train/loss": {1: 1, 2: 2}, "val/loss": {1: 6, 2: 7}}
    assert len(read_measurements(path, source(label="mode")).series["loss"].values) == 4


def test_training_and_evaluation_lines_are_never_averaged(saved):
    log = "".join(f"train step {step} loss 1\neval step {step} loss 2\n" for step in (1, 2))
    with pytest.raises(InputError, match=r"different sorts of lines \(train, eval\)"):
        read_measurements(saved(log), source(pattern=PATTERN))


def test_free_text_and_hosts_do_not_keep_ranks_apart(saved):
    records = [
        {"step": step, "host": host, "time": f"10:00:{step}", "message": f"{host} at {step}", "loss": loss}
        for step in range(1, 9)
        for host, loss in (("alpha", 1), ("beta", 3))
    ]
    for kept in (records, [{name: cell for name, cell in one.items() if name != "host"} for one in records]):
        assert set(values_of(read_measurements(saved(lines(*kept)), source()))["loss"].values()) == {2}


def test_a_value_without_a_step_is_not_left_out(saved):
    path = saved(falling([1, 2]) + '{"loss": 3}\n')
    with pytest.raises(InputError, match="values with a step and values without"):
        read_measurements(path, source())
    assert values_of(read_measurements(path, source(where={"step": "*"}))) == {"loss": {1: 100, 2: 99}}


@pytest.mark.parametrize(
    ("metric", "counting"), [("peak_memory", 3), ("step_time", 3), ("throughput", 1), ("loss", 2)]
)
@pytest.mark.parametrize("layout", ["one file", "files", "events", "logs"])
def test_the_worst_rank_counts_for_speed_and_memory(tmp_path, metric, counting, layout):
    files, settings = (
        {},
        {"files": {"path": "*.jsonl"}, "logs": {"pattern": rf"(?P<step>\d) (?P<{metric}>\d)"}},
    )
    for rank, value in enumerate((1, 3)):
        text = rows([(1, value), (2, value)], metric)
        if layout == "one file":
            files["metrics.jsonl"] = files.get("metrics.jsonl", "") + text
        elif layout == "events":
            files[f"tfevents.{rank}"] = b"".join(
                event(step, metric, step, simple_value=value) for step in (1, 2)
            )
        else:
            files |= {f"{rank}.jsonl": text, f"{rank}.log": f"1 {value}\n2 {value}\n"}
    write_files(tmp_path, files)
    run = read_run(
        tmp_path, source(metric, **settings.get(layout, {})), [tmp_path / "0.log", tmp_path / "1.log"]
    )
    assert (values_of(run), run.series[metric].ranks) == ({metric: {1: counting, 2: counting}}, 2)


@pytest.mark.parametrize(
    "files",
    [
        {"train.jsonl": lines({"step": 1, "latency": 1}), "eval.jsonl": lines({"step": 1, "latency": 2})},
        {
            "1.jsonl": lines({"name": "a", "step": 1, "latency": 1}),
            "2.jsonl": lines({"name": "b", "step": 1, "latency": 2}),
        },
    ],
)
def test_files_that_measure_different_things_are_no_ranks(tmp_path, files):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match="which are not ranks"):
        read_run(tmp_path, source("latency", path="*.jsonl"))


@pytest.mark.parametrize("settings", [{}, {"path": "**/tfevents*"}, {"path": "tensorboard/*"}])
def test_training_and_validation_events_are_named_by_their_folders(tmp_path, settings):
    for folder, value in (("train", 1), ("validation", 2)):
        write_files(tmp_path, {f"tensorboard/{folder}/tfevents.1": events([(1, value), (2, value)], "loss")})
    both = {"train/loss": {1: 1, 2: 1}, "validation/loss": {1: 2, 2: 2}}
    assert values_of(read_run(tmp_path, source(*both, **settings))) == both
    assert values_of(read_run(tmp_path, replace(source(), metrics=()))) == both
    with pytest.raises(InputError, match="'loss' is in"):
        read_run(tmp_path, source(**settings))


def test_metrics_suggests_the_setting_and_nothing_becomes_a_golden(cli, root):
    write_files(root, {"run.jsonl": falling([1, 2, 3, 1, 2])})
    assert "'METRIC_SOURCE: {step: in order}'" in cli("metrics", "run.jsonl").out
    assert cli("golden", "calibrate", "run.jsonl", "--output-path", "golden.json").code == 2
    assert cli("compare", "run.jsonl", "run.jsonl").code == 2
    assert not (root / "golden.json").exists()
