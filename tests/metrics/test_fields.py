"""The step, the label and the rows that METRIC_SOURCE names, nested JSON, and units."""

import json

import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.checks import read_checks
from ci_gen.metrics.read import read_measurements
from tests.metrics.samples import megatron_line, values_of
from tests.metrics.test_repeated_steps import lines, source
from tests.support import write_files

BENCHMARKS = [
    {"name": "decode", "batch_size": 1, "latency": 10},
    {"name": "decode", "batch_size": 8, "latency": 20},
    {"name": "prefill", "batch_size": 1, "latency": 30},
]
TABLE = "name,batch_size,latency\ndecode,1,10\ndecode,8,20\nprefill,1,30\n"


def values(path, *metrics, **settings):
    return values_of(read_measurements(path, source(*metrics, **settings)))


@pytest.mark.parametrize("settings", [{"step": "round"}, {"rename": {"round": "step"}}])
@pytest.mark.parametrize(
    "text",
    [
        lines({"round": 5, "loss": 2}, {"round": 10, "loss": 1}),
        "round;loss\n5;2\n10;1\n",
        '{"round": [5, 10], "loss": [2, 1]}',
    ],
)
def test_any_field_can_be_the_step(saved, text, settings):
    assert values(saved(text), **settings) == {"loss": {5: 2, 10: 1}}


def test_a_counter_under_another_name_is_suggested(saved):
    run = read_measurements(
        saved(lines({"current_steps": 5, "loss": 2}, {"current_steps": 10, "loss": 1})), source()
    )
    assert "{step: current_steps}" in run.hints[0]


@pytest.mark.parametrize(
    "text", [lines(*BENCHMARKS), TABLE, json.dumps(BENCHMARKS), json.dumps({"runs": BENCHMARKS})]
)
def test_rows_are_named_by_their_labels_and_never_share_one(saved, text):
    path = saved(text)
    expected = {"decode batch_size=1": 10, "decode batch_size=8": 20, "prefill batch_size=1": 30}
    assert values(path, "latency", label=["name", "batch_size"]) == {"latency": expected}
    assert values(path, "latency", label="name", where={"batch_size": "1.0"}) == {
        "latency": {"decode": 10, "prefill": 30}
    }
    with pytest.raises(InputError, match=r"label: \[name, \S*batch_size\]"):
        values(path, "latency", label="name")


@pytest.mark.parametrize("field", ["name", "batch_size"])
def test_benchmarks_are_not_the_steps_of_one_curve(saved, field):
    with pytest.raises(InputError, match=f"label: {field}"):
        values(
            saved(lines(*({field: row[field], "latency": row["latency"]} for row in BENCHMARKS))), "latency"
        )


def test_a_row_for_each_value_keeps_its_other_columns(saved):
    path = saved("step,model,metric,value\n1,a,loss,2\n1,b,loss,3\n")
    with pytest.raises(InputError, match="differ in 'model'"):
        values(path)
    assert values(path, where={"model": "b"}) == {"loss": {1: 3}}


def test_a_field_that_no_row_has_is_named(saved):
    path = saved(lines({"round": 1, "mode": "train", "loss": 2}, {"round": 2, "mode": "train", "loss": 1}))
    with pytest.raises(InputError, match=r"no row has the field 'rund'(?s:.*)Did you mean 'round'"):
        values(path, step="rund")
    assert (
        "The values of 'mode' are train" in read_measurements(path, source(where={"mode": "trian"})).hints[0]
    )


def test_a_format_without_fields_refuses_them(saved):
    with pytest.raises(InputError, match="'events' has no field 'mode'"):
        source(format="events", where={"mode": "train"})
    with pytest.raises(InputError, match="'megatron', which has no field 'mode'"):
        values(saved(megatron_line(1)), "lm loss", where={"mode": "train"})


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        (
            lines({"step": 1, "data": {"loss": 2}}, {"step": 2, "data": {"loss": 1}}),
            {},
            {"data.loss": {1: 2, 2: 1}},
        ),
        (
            lines({"at": {"step": 4}, "loss": 2}, {"at": {"step": 8}, "loss": 1}),
            {"step": "at.step"},
            {"loss": {4: 2, 8: 1}},
        ),
        ('{"results": {"a": {"acc": 0.5}}, "config": {"model": "m"}}', {}, {"results.a.acc": {"run": 0.5}}),
        ('{"results": {"a": {"acc": 0.5}}, "n": {"a": {"shots": 5}}}', {}, {"results.a.acc": {"run": 0.5}}),
        ('{"results": {"acc": 0.5}, "config": {"seed": 1}}', {}, {"results.acc": {"run": 0.5}}),
        ('{"v": 1, "train": {"loss": [2, 1]}}', {}, {"train.loss": {1: 2, 2: 1}}),
        ('{"history": [{"step": 5, "loss": 2}, {"step": 9, "loss": 1}]}', {}, {"history.loss": {5: 2, 9: 1}}),
        (
            '{"benchmarks": [{"name": "a", "stats": {"median": 2}}]}',
            {},
            {"benchmarks.stats.median": {"a": 2}},
        ),
        (
            '{"benchmarks": [{"op": "a", "time": 2}]}',
            {"label": "benchmarks.op"},
            {"benchmarks.time": {"a": 2}},
        ),
    ],
)
def test_nested_fields_are_named_with_dots(saved, text, settings, expected):
    assert values(saved(text), *expected, **settings) == expected


def test_a_pattern_is_used_on_json_but_not_on_a_golden(saved):
    pattern = r'"median": (?P<time>[\d.]+)'
    assert values(saved('{\n"a": {"median": 2}\n}'), "time", pattern=pattern) == {"time": {"run": 2}}
    assert values(saved('{"time": {"values": {"1": 3}}}'), "time", pattern=pattern) == {"time": {1: 3}}


def test_rows_are_read_by_the_header_above_them(saved):
    path = saved("step,loss,lr\n1,2.5,0.1\naccuracy,loss,step\n0.5,2.0,2\n")
    assert values(path, "loss", "accuracy") == {"loss": {1: 2.5, 2: 2}, "accuracy": {2: 0.5}}


def test_a_step_on_a_line_of_its_own_holds_for_the_lines_below(saved):
    path = saved("[step=10]\n  ce=2\n  lr=1\n[step=20]\n  ce=nan\n")
    found = values(path, pattern=[r"step=(?P<step>\d+)", r"ce=(?P<loss>[\d.]+)"])
    assert str(found) == "{'loss': {10: 2.0, 20: nan}}"
    with pytest.raises(InputError, match="captures no metric"):
        read_checks({"METRIC_SOURCE": {"pattern": r"step=(?P<step>\d+)"}})


@pytest.mark.parametrize(
    ("metric", "texts", "expected"),
    [
        ("step_time", ["400ms", "1s", "2min"], [0.4, 1, 120]),
        ("step_ms", ["400ms", "1s"], [400, 1000]),
        ("step_time", ["4it/s", "2s/it"], [0.25, 2]),
        ("throughput", ["4it/s", "2s/it"], [4, 0.5]),
        ("throughput", ["950", "1.2k"], [950, 1200]),
        ("memory_mib", ["512MiB", "1.5GiB"], [512, 1536]),
    ],
)
def test_a_value_with_its_unit_is_converted(saved, metric, texts, expected):
    log = saved("".join(f"took {text}\n" for text in texts))
    assert values(log, metric, pattern=rf"took (?P<{metric}>\S+)") == {metric: dict(enumerate(expected, 1))}


def test_units_that_measure_different_things_are_refused(saved):
    with pytest.raises(InputError, match="ms and GiB"):
        values(saved("x 1ms\nx 1GiB\n"), "x", pattern=r"x (?P<x>\d+)")


@pytest.mark.parametrize(
    ("metric", "line", "fast", "slow", "same"),
    [
        ("step_time", "took {}", "400ms", "1s", "0.4s"),
        ("step_time", "took {}", "4.0it/s", "2.0s/it", "0.25s/it"),
        ("throughput", "took {}", "1.2k", "950", "1200"),
        (
            "step_time",
            '{{"step_time": {}}}',
            '400, "time_unit": "ms"',
            '1, "time_unit": "s"',
            '0.4, "time_unit": "s"',
        ),
    ],
)
def test_a_golden_keeps_the_unit_that_the_pattern_leaves_out(cli, root, metric, line, fast, slow, same):
    pattern = rf"METRIC_SOURCE: {{pattern: 'took (?P<{metric}>[\d.]+)'}}" if "took" in line else ""
    logs = {
        name: f"{line.format(text)}\n" * 9 for name, text in (("fast", fast), ("slow", slow), ("same", same))
    }
    write_files(root, {"config.yaml": f"METRICS: [{metric}]\n{pattern}", **logs})
    config = ("--model-config", "config.yaml")
    assert cli("golden", "calibrate", "fast", "--output-path", "golden.json", *config).code == 0
    assert cli("compare", "golden.json", "slow", *config).code == 1
    assert "a median equal to the golden's" in cli("compare", "golden.json", "same", *config).out
