import math

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.cursor import LINE_CHARACTERS
from ci_gen.metrics.read import read_measurements
from tests.makers import LOSS
from tests.metrics.samples import (
    AICB,
    CSV,
    JSONL,
    MAXTEXT,
    NANOGPT,
    NCCL,
    PAXML,
    TORCHTITAN,
    megatron_line,
    mllog,
    read,
    trainer_state,
)

TWO_STEPS = {LOSS: {1: 10.8, 2: 10.5}}


def test_megatron_logs_give_the_names_and_units_of_its_events(saved):
    log = (
        "step, rank\n"
        + megatron_line(1)
        + "saving checkpoint at iteration 1\n[rank7]:"
        + megatron_line(2, "7.0E+00")
    )
    assert read(saved(log), LOSS, "iteration-time", "num-zeros", "throughput") == {
        LOSS: {1: 8.312345, 2: 7},
        "iteration-time": {1: 1.5, 2: 1.5},
        "num-zeros": {1: 12, 2: 12},
        "throughput": {1: 494.6, 2: 494.6},
    }


@pytest.mark.parametrize("line", [megatron_line(1, "NAN"), megatron_line(1, nan_iterations=1)])
def test_megatrons_nan_is_seen(saved, line):
    assert math.isnan(read(saved(line), LOSS)[LOSS][1])


def test_a_cut_megatron_field_is_not_read_as_a_smaller_number(saved):
    cut = megatron_line(2).partition("12345E")[0]
    assert read(saved(megatron_line(1) + cut), LOSS) == {LOSS: {1: 8.312345}}


def test_maxtext_logs_are_read_by_whole_keys(saved):
    assert read(saved(MAXTEXT), "loss", "seconds", "TFLOP/s/device") == {
        "loss": {0: 10.871, 1: 10.5, 2: 10.374},
        "seconds": {0: 44.923, 1: 0.319},
        "TFLOP/s/device": {0: 17.0},
    }


def test_maxtexts_metrics_file_has_float_steps_and_text(saved):
    line = '{"learning/loss": 10.87654321, "step": 0.0, "run_name": "ci"}'
    assert read(saved(line)) == {"learning/loss": {0: 10.87654321}}


def test_paxml_values_are_numbered_in_order(saved):
    assert read(saved(PAXML)) == {"step-time": {1: 38.727223, 2: 1.5}, "steps/sec": {1: 0.66}}


@pytest.mark.parametrize("prefix", ["", " 0: "])
def test_nccl_tests_are_keyed_by_size(saved, prefix):
    small, large = "float sum 128 B", "float sum 33554432 B"
    log = "".join(prefix + line for line in NCCL.splitlines(keepends=True))
    assert read(saved(log), "time", "busbw", "in-place busbw", "wrong", "avg busbw") == {
        "time": {small: 21.89, large: 120000},
        "busbw": {small: 0.02, large: 193.38},
        "in-place busbw": {small: 0.04, large: 195.67},
        "wrong": {small: 0},
        "avg busbw": {"run": 97.2775},
    }


def test_several_collectives_and_then_training_can_share_a_log(saved):
    tests = (f"# Collective test starting: {name}_perf\n{NCCL}" for name in ("all_reduce", "reduce_scatter"))
    found = read(saved("".join(tests) + megatron_line(1)), "busbw", LOSS)
    assert (len(found["busbw"]), found["busbw"]["all_reduce float sum 128 B"]) == (4, 0.02)
    assert found[LOSS] == {1: 8.312345}


def test_aicb_gives_medians_by_operation_without_start_up(saved):
    assert read(saved(AICB), "busbw", "iteration-time") == {
        "busbw": {"all_reduce dp_group 1073741824 B": 187.5, "all_gather tp_group 4096 B": 2**-18 * 1000},
        "iteration-time": {1: 3, 2: 2.5},
    }


def test_aicb_columns_are_found_by_name(saved):
    text = "msg_size,_elapsed_time,comm_type\n0,1,CommType.epoch_end\n"
    text += "".join(f"8,{time},CommType.broadcast\n" for time in (2, "nan", 2))
    assert str(read(saved(text))) == "{'time': {'broadcast all 8 B': nan}}"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ((r"it (?P<step>\d+) l=(?P<l>\S+)",), {LOSS: {10: 2.5, 20: 2.0}}),
        ((r"l=(?P<l>\S+)", r"score (?P<score>\S+)"), {LOSS: {1: 2.5, 2: 2.0}, "score": {"run": 0.9}}),
        ((r"^(?P<label>\w+) score (?P<score>\S+)$",), {"score": {"final": 0.9}}),
    ],
)
def test_a_users_patterns(saved, patterns, expected):
    log = saved("it 10 l=\x1b[32m2.5\x1b[0m\rit 20 l=2.0\nfinal score 0.9\n")
    assert read(log, LOSS, "score", patterns=patterns, rename=(("l", LOSS),)) == expected


def test_a_pattern_that_captures_no_number_names_the_line(saved):
    log = saved("noise\n" * 300_000 + "loss 2.5,\n")
    with pytest.raises(InputError, match=r"output:300001: 'loss' has '2.5,'"):
        read(log, "loss", patterns=(r"loss (?P<loss>\S+)",))


@pytest.mark.parametrize(
    "text",
    [
        JSONL,
        JSONL.strip(),
        '\n{"lr": 1, "model": {"layers": 2}}\n\n' + JSONL,
        '{"step": "2", "lm loss": "10.5"}\n{"step": 1.0, "lm loss": 10.8}\n',
        JSONL.replace("step", "global_step") + '{"global_step": 3, "lm loss": null}\n',
        JSONL + '{"lm loss": 10.5}\n',
        "# run of Monday\n" + JSONL,
        "[\n" + JSONL.replace("}\n{", "},\n{") + "]",
        CSV,
        CSV.upper(),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        "sep=;\nStep;lm loss\n1;10,8\n2;10,5\n",
        'Run of Monday\n\n"step","lm loss",,\n"2","10.5",,\n,,,\n# a remark\n1,10.8\n3,N/A\n',
        "tag,step,value\nlm loss,1,10.8\nother,1,0\nlm loss,2,10.5\n",
        "step,lm loss\n1,10.8\nstep,lm loss\n2,10.5",
    ],
)
def test_rows_as_people_and_programs_write_them(saved, text):
    assert read(saved(text), LOSS) == TWO_STEPS


@pytest.mark.parametrize(
    "text",
    [
        JSONL,
        CSV,
        AICB,
        NCCL,
        PAXML,
        MAXTEXT,
        megatron_line(1),
        TORCHTITAN,
        NANOGPT,
        mllog("a", 1),
        trainer_state({1: 2}),
        "1 2.5\n2 2\n",
        '{"a": [1, 2]}',
    ],
)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_encodings_and_line_ends_change_nothing(saved, text, encoding, line_end):
    clean = read(saved(text))
    assert clean
    assert read(saved(text.replace("\n", line_end), encoding)) == clean


@pytest.mark.parametrize(
    "text",
    [
        JSONL.replace("10.5", "NaN"),
        JSONL.replace("10.5", '"nan"'),
        CSV.replace("10.5", "nan"),
    ],
)
def test_nan_in_rows_is_a_nan(saved, text):
    assert any(map(math.isnan, read(saved(text), LOSS)[LOSS].values()))


def test_a_cut_last_line_of_json_warns(saved):
    run = read_measurements(saved(JSONL + '{"step": 3, "lm loss": 10.'))
    assert (run.last_step, "output:3: the last line is cut off" in run.warnings[0]) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JSONL + '{"step": 3, "lm lo\n' + JSONL, "output:3: "),
        (JSONL + "[3, 10.2]\n", "output:3: expected a JSON object"),
        (JSONL + '{"step": 2.5, "lm loss": 1}\n', "output:3: this line has the step 2.5"),
        (JSONL + '{"step": 3, "lm loss": true}\n', "output:3: 'lm loss' has True"),
        (JSONL + '{"step": 3, "lm loss": 1, "lm loss": 2}\n', "output:3: 'lm loss' is given twice"),
        ("step,lm loss\n1,10,8\n", "output:2: this row has 3 cells"),
        ('step,lm loss\n1,"1,234"\n', "output:2: 'lm loss' has '1,234'"),
        ("step;lm loss\n1;1,234\n", "output:2: 'lm loss' has '1,234'"),
        ("step,lm loss\n,1\n", "output:2: this line has the step null"),
        ("step,lm loss,lm loss\n1,1,2\n", "output:1: there are two columns"),
        ("Traceback (most recent call last):\n", "no metrics in a known format"),
        pytest.param(JSONL + " " * (2 * LINE_CHARACTERS), "longer than the limit", id="long line"),
        pytest.param(JSONL + "[" * 100_000 + "\n", "output:3: nested deeper", id="deep"),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_line(saved, text, message):
    with pytest.raises(InputError) as caught:
        read(saved(text), LOSS)
    assert message in str(caught.value)


def test_decimal_commas_elsewhere_in_the_file_settle_an_ambiguous_number(saved):
    assert read(saved("step;lm loss\n1;1,234\n2;1,2\n"), LOSS) == {LOSS: {1: 1.234, 2: 1.2}}


def test_a_log_may_hold_binary_junk_and_endless_lines(saved):
    log = saved("\xff\x00" + "#" * (3 * LINE_CHARACTERS) + "\n" + megatron_line(1), "latin-1")
    assert read(log, LOSS) == {LOSS: {1: 8.312345}}
