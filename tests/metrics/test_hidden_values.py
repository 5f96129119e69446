"""Bad or absent values that reading must not smooth over."""

import json
from dataclasses import replace

import pytest

from ci_gen.compare.verdict import Finding
from ci_gen.metrics.read import read_measurements, read_run
from ci_gen.metrics.source import Source
from tests.makers import LOSS, MEMORY, checks_of, compare, flat, golden_of, write_jsonl


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize(("metric", "merged"), [(MEMORY, -5), ("reward", 22.5)])
def test_one_ranks_impossible_value_is_not_averaged_away(tmp_path, in_one_file, metric, merged):
    files = [
        write_jsonl(tmp_path / f"{rank}.jsonl", {metric: flat(value, 5)})
        for rank, value in enumerate((50, -5))
    ]
    if in_one_file:
        files[0].write_text(files[0].read_text() + files[1].read_text())
        files[1].unlink()
    checks = checks_of(metric)
    run = read_run(tmp_path, replace(checks.wanted, path="*.jsonl"))
    assert run.series[metric].values == flat(merged, 5)
    finding = compare(golden_of(flat(50, 5), metric), run, checks).metrics[0].finding
    assert (finding is Finding.IMPOSSIBLE) == ("is negative" in str(run.warnings)) == (merged < 0)


@pytest.mark.parametrize("value", ["NAN", "1.0E+01"])
def test_a_nan_in_megatrons_validation_line_is_named(saved, value):
    log = (
        " iteration 6/ 6 | lm loss: 1.0E+01 | number of nan iterations: 0 |\n"
        f" validation loss at iteration 6 on validation set | lm loss value: {value} | lm loss PPL: {value} | \n"
    )
    run = read_measurements(saved(log), Source(metrics=(LOSS,)))
    assert ("not judged: 'lm loss validation' at step 6" in str(run.warnings)) == (value == "NAN")


@pytest.mark.parametrize("status", ["success", "aborted"])
def test_the_time_of_an_aborted_mlperf_run_is_no_gain(saved, status):
    events = (
        {"key": key, "value": None, "time_ms": time, "metadata": {"status": status}}
        for key, time in (("run_start", 0), ("run_stop", 4000))
    )
    checks = checks_of("run_time")
    run = read_measurements(saved("".join(f":::MLLOG {json.dumps(one)}\n" for one in events)), checks.wanted)
    verdict = compare(golden_of({"run": 9}, "run_time", keyed_by="label"), run, checks)
    assert (verdict.passed, "left out" in str(verdict.notes)) == (status == "success", status != "success")


def test_a_patterns_text_that_is_no_number_is_named_once_with_its_line(saved):
    source = Source(patterns=(r"step (?P<step>\d+) loss=(?P<loss>\S+)",))
    (warning,) = read_measurements(
        saved("step 1 loss=2\nstep 2 loss=1.5, \nstep 3 loss=1.4, \n"), source
    ).warnings
    assert "output:2: the pattern takes '1.5,' for 'loss'" in warning


@pytest.mark.parametrize("has_summary", [False, True])
def test_a_checkpoints_history_says_how_to_get_the_trainers_summary(saved, has_summary):
    rows = [{"step": 1, "loss": 2.0}, *[{"step": 1, "train_samples_per_second": 9.0}] * has_summary]
    source = Source(metrics=("loss", "train_samples_per_second"))
    run = read_measurements(saved(json.dumps({"log_history": rows})), source)
    assert ("trainer.save_state()" in str(run.warnings)) != has_summary
