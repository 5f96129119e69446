"""Whatever reads as a run serves as a golden, and no golden is written that cannot be read."""

import json
from pathlib import Path

import pytest

from ci_gen.base import limits
from ci_gen.base.errors import Position, Refusal
from ci_gen.golden import sampling, write
from ci_gen.golden.read import parse_golden
from ci_gen.golden.refresh import refresh
from ci_gen.metrics.read import read_measurements
from tests.makers import LOSS, NAN, checks_of, compare, curve, run_of, write_jsonl

SHAPES = {
    "lists.json": '{"lm loss": [10.5, 10.25, 9.75], "info": [{"rank": 0}]}',
    "by-metric.json": '{"lm loss": {"1": 10.5, "2": 10.25, "3": 9.75}}',
    "by-step.json": '{"1": {"lm loss": 10.5}, "2": {"lm loss": 10.25}, "3": {"lm loss": 9.75}, "alloc": 1}',
    "lines.jsonl": "".join(
        f'{{"step": {n}, "lm loss": {v}}}\n' for n, v in enumerate((10.5, 10.25, 9.75), 1)
    ),
    "columns.txt": "\ufeff1 10.5\r\n2 10.25\r\n3 9.75\r\n",
    "table.csv": "step,lm loss\n1,10.5\n2,10.25\n3,9.75\n",
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_passes_its_run_and_fails_a_changed_or_short_one(cli, root, name):
    Path(name).write_text(SHAPES[name])
    assert cli("golden", "calibrate", name, "--metric", LOSS, "--output-path", "made.json").code == 0
    for values, code in (([10.5, 10.25, 9.75], 0), ([10.5, 10.25, 9.76], 1), ([10.5, 10.25], 1)):
        run = write_jsonl("run.jsonl", {LOSS: values})
        assert [cli("compare", one, run, "--metric", LOSS).code for one in (name, "made.json")] == [
            code,
            code,
        ]


def test_a_golden_at_another_revision_is_read_from_its_text():
    assert parse_golden(SHAPES["lines.jsonl"], Position("g.json")).series(LOSS).values[3] == 9.75


def test_a_run_with_a_nan_is_no_golden(cli, root):
    broken, good = write_jsonl("a.jsonl", {LOSS: [3, NAN, 1]}), write_jsonl("b.jsonl", {LOSS: [3, 2, 1]})
    outcome = cli("compare", broken, good)
    assert outcome.code == 2 and "'lm loss' is NaN at step 2" in outcome.err


@pytest.mark.parametrize("text", ['{"lm loss": {"values": {"1": 3, "2"', '{"editor": "vi"}', "hello\n", "[]"])
def test_a_broken_golden_is_not_taken_for_another_shape(cli, root, text):
    Path("g.json").write_text(text)
    outcome = cli("compare", "g.json", write_jsonl("run.jsonl", {LOSS: [3]}), "--metric", LOSS)
    assert outcome.code == 2 and outcome.err.startswith(("g.json", "error: g.json"))


def test_a_long_curve_is_downsampled_and_a_nan_between_its_samples_still_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_GOLDEN_STEPS", 100)
    monkeypatch.setattr(write, "CANDIDATE_VALUES", 600)
    path, candidate, checks = tmp_path / "g.json", tmp_path / "candidate.json", checks_of()

    def accepted(values):
        candidate.write_text(write.candidate_text(run_of(values), checks))
        return refresh(path, [read_measurements(candidate)], checks, {}, None, force=False)

    made = accepted(curve(1000))
    assert made.notes == ("lm loss is downsampled to 64 of its steps. A NaN between them still fails.",)
    runs = (curve(1000), curve(1000) | {18: NAN}, curve(1000) | {17: 1}, curve(999))
    assert [compare(made.new, run_of(run), checks).passed for run in runs] == [True, False, False, False]
    path.write_text(made.text)
    assert accepted(curve(1000)).text == made.text
    with pytest.raises(Refusal, match="NaN at step 18"):
        accepted(runs[1])


def test_a_golden_too_large_to_read_is_not_written(cli, root, monkeypatch):
    run = write_jsonl("run.jsonl", {LOSS: curve()})
    monkeypatch.setattr(limits, "JSON_BYTES", 500)
    outcome = cli("golden", "calibrate", run, "--output-path", "g.json")
    assert outcome.code == 1 and "that ci-gen reads" in outcome.err and not Path("g.json").exists()


def test_the_layout_is_that_of_json_dumps():
    data = {"a": {"v": {"1": 1.5, "é\n": "nan"}, "e": {}, "l": [[1, 2], [], {"x": None}]}, "b": [True]}
    assert write._dump_indented(data, "\t") == json.dumps(data, indent="\t")


@pytest.mark.parametrize("extra", [0, 1])
def test_a_map_that_is_written_in_parts_has_the_same_layout(extra):
    data = {"v": {str(step): step / 7 for step in range(2 * write._ENTRIES_AT_A_TIME + extra)}}
    assert write._dump_indented(data, "\t") == json.dumps(data, indent="\t")


def test_what_was_dropped_from_a_run_that_serves_as_the_golden_is_said(cli, root):
    steps = ((1, 3), (2, 2), (3, 9), (4, 9), (3, 1), (4, 1), (5, 1))
    Path("g.jsonl").write_text("".join(f'{{"step": {step}, "loss": {loss}}}\n' for step, loss in steps))
    outcome = cli("compare", "g.jsonl", write_jsonl("run.jsonl", {"loss": [3, 2, 1, 1, 1]}))
    assert outcome.code == 0 and "in the golden:" in outcome.text


def test_a_folder_that_gives_no_golden_names_the_file_that_could_not_be_read(cli, root):
    Path("old").mkdir()
    Path("old/metrics.json").write_text('{"lm loss": {"values": {"1": 3, ')
    outcome = cli("compare", "old", write_jsonl("run.jsonl", {LOSS: [3]}), "--metric", LOSS)
    assert outcome.code == 2 and "found no values to serve as a golden" in outcome.err
    assert "old/metrics.json" in outcome.err
