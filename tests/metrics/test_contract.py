"""The published contract tests: built-in formats pass them, and each faulty format fails the right one."""

import contextlib
import json
import math
import re
from dataclasses import replace

import pytest

from ci_gen.api.formats import Format
from ci_gen.base.schema import load_schema
from ci_gen.metrics.formats.registry import BUILT_IN_FORMATS, format_named
from ci_gen.testing.formats import FormatContract
from tests.makers import LOSS
from tests.metrics import samples

TWO_STEPS = {LOSS: {1: 10.8, 2: 10.5}}
NAN_AT_STEP_2 = {LOSS: {2: math.nan}}
FLOAT32_STEPS = {LOSS: {1: 10.75, 2: 10.5}}
PAXML_VALUES = {"step-time": {1: 38.727223, 2: 1.5}, "steps/sec": {1: 0.66}}
NANOGPT_VALUES = {
    "train loss": {0: 3.0012},
    "val loss": {0: 2.9918},
    "loss": {0: 2.9871, 5: 2.9012},
    "time": {0: 41.03, 5: 2.5},
    "mfu": {5: 0.25},
}
NCCL_VALUES = {
    "time": {"float sum 128 B": 21.89},
    "busbw": {"float sum 128 B": 0.02},
    "avg busbw": {"run": 0.02},
}


class TestJsonl(FormatContract):
    format = format_named("jsonl")
    sample = samples.JSONL
    expected = TWO_STEPS
    not_finite_sample = samples.JSONL.replace("10.5", "NaN")
    not_finite_expected = NAN_AT_STEP_2


class TestCsv(TestJsonl):
    format = format_named("csv")
    file_name = "a.csv"
    sample = samples.CSV
    not_finite_sample = samples.CSV.replace("10.5", "nan")


class TestColumns(TestJsonl):
    format = format_named("columns")
    sample = "step lm loss\n1 10.8\n2 10.5\n"
    not_finite_sample = sample.replace("10.5", "nan")


class TestJson(TestJsonl):
    format = format_named("json")
    sample = json.dumps({LOSS: {"values": TWO_STEPS[LOSS]}}, indent=2) + "\n"
    not_finite_sample = sample.replace("10.5", '"NaN"')


class TestMegatron(TestJsonl):
    format = format_named("megatron")
    sample = " iteration 1/ 2 | lm loss: 1.08E+01 |\n iteration 2/ 2 | lm loss: 1.05E+01 |\n"
    not_finite_sample = sample.replace("1.05E+01", "NAN")


class TestEvents(TestJsonl):
    format = format_named("events")
    sample = samples.events([(1, 10.75), (2, 10.5)])
    expected = FLOAT32_STEPS
    not_finite_sample = samples.events([(1, 10.75), (2, math.nan)])


class TestPaxml(FormatContract):
    format = format_named("paxml")
    sample = samples.PAXML
    expected = PAXML_VALUES


class TestNanogpt(FormatContract):
    format = format_named("nanogpt")
    sample = samples.NANOGPT
    expected = NANOGPT_VALUES


class TestNccl(FormatContract):
    format = format_named("nccl")
    sample = "# size count type redop time busbw\n 128 32 float sum 21.89 0.02\n# Avg bus bandwidth : 0.02\n"
    expected = NCCL_VALUES


def test_the_schema_offers_each_built_in_format():
    setting = load_schema("checks.json#/definitions/metric_source")["properties"]["format"]
    assert sorted(setting["examples"]) == sorted(format_.name for format_ in BUILT_IN_FORMATS)


LINE = re.compile(r"@(\d+) cost (\S+)")


def reader(lines=lambda cursor: cursor.log_lines(), pattern=LINE, step=int, value=float):
    def read(cursor, collector):
        for _, line in lines(cursor):
            match = pattern.search(line)
            if match:
                with contextlib.suppress(ValueError):
                    collector.add("cost", step(match[1]), value(match[2]))

    return read


def whole_file(cursor):
    return enumerate(cursor.path.read_text(errors="replace").splitlines())


def counts_without_state(cursor, collector):
    for step, (position, line) in enumerate(cursor.log_lines(" cost "), 1):
        collector.add_text("cost", step, line.rpartition(" ")[2], position)


def expects_complete_lines(cursor, collector):
    for position, line in cursor.log_lines("@"):
        step, _, text = line[1:].split()
        collector.add_text("cost", int(step), text, position)


GOOD = Format(name="cost", recognises=lambda text: bool(LINE.search(text)), read=reader())


def failed_tests(format_, folder, **attributes):
    settings = {
        "format": format_,
        "sample": "@1 cost 2.25\n@2 cost 1.75\n",
        "expected": {"cost": {1: 2.25, 2: 1.75}},
        "not_finite_sample": "@1 cost 2.25\n@2 cost nan\n",
        "not_finite_expected": {"cost": {2: math.nan}},
        **attributes,
    }
    contract = type("Contract", (FormatContract,), settings)()
    failed = set()
    for name in dir(contract):
        if name.startswith("test_"):
            arguments = [] if name == "test_file_glob_matches_the_sample" else [folder]
            try:
                getattr(contract, name)(*arguments)
            except pytest.skip.Exception:
                pass
            except Exception:
                failed.add(name.removeprefix("test_"))
    return failed


def test_a_sound_format_fails_nothing(tmp_path):
    assert failed_tests(GOOD, tmp_path) == set()


@pytest.mark.parametrize(
    ("fault", "failures"),
    [
        (
            dict(recognises=lambda text: False),
            {"recognises_the_sample", "other_lines_in_a_log_change_nothing"},
        ),
        (dict(recognises=lambda text: True), {"does_not_recognise_other_text"}),
        (dict(recognises=lambda text: bool(LINE.match(text))), {"other_lines_in_a_log_change_nothing"}),
        (dict(name="maxtext"), {"is_not_hidden_by_a_built_in_format"}),
        (dict(is_log=False, file_glob="*.cost"), {"file_glob_matches_the_sample"}),
        (dict(read=reader(pattern=re.compile(r"@(\d+) cost ([\d.]+)"))), {"keeps_nan_and_infinity"}),
        (dict(read=counts_without_state), {"reads_a_file_that_grows_in_pieces"}),
        (dict(read=expects_complete_lines), {"survives_a_file_that_was_cut_off"}),
        (
            dict(read=reader(lines=whole_file)),
            {
                "line_ends_and_encodings_change_nothing",
                "reads_a_file_that_grows_in_pieces",
                "waits_for_the_rest_of_half_a_line",
            },
        ),
    ],
)
def test_a_fault_fails_the_tests_that_are_meant_for_it(tmp_path, fault, failures):
    assert failed_tests(replace(GOOD, **fault), tmp_path) == failures


@pytest.mark.parametrize("read", [reader(step=str), reader(value=str), lambda cursor, collector: None])
def test_wrong_types_and_missing_values_fail(tmp_path, read):
    assert "reads_the_sample" in failed_tests(replace(GOOD, read=read), tmp_path)


def test_a_sample_that_a_built_in_format_takes_needs_a_word_from_the_author(tmp_path):
    sample = "step,note\n@1 cost 2.25\n@2 cost 1.75\n"
    assert failed_tests(GOOD, tmp_path, sample=sample) == {"is_not_hidden_by_a_built_in_format"}
    assert failed_tests(GOOD, tmp_path, sample=sample, must_be_named=True) == set()
