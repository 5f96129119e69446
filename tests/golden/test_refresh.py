"""What `golden accept` writes, and what it refuses."""

import json

import pytest

from ci_gen.base.errors import Refusal
from ci_gen.compare.checks import Checks, Source
from ci_gen.golden.read import has_platform, load_golden, missing_metrics, needs_calibration
from ci_gen.golden.refresh import refresh
from ci_gen.golden.write import candidate_text
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements, Series
from tests.makers import (
    INF,
    LOSS,
    MEMORY,
    NAN,
    TIME,
    ZEROS,
    checks_of,
    compare,
    curve,
    entry,
    flat,
    golden_from,
    run_of,
    run_with,
    scaled,
    without,
    write_json,
)

ORIGIN = {"job": "gpt/tiny", "commit": "abc"}
NOISY = checks_of(approximate=True)


@pytest.fixture
def accept(tmp_path):
    def run(runs, checks=None, old=None, force=False, name="golden_values_dev.json"):
        path = tmp_path / name
        if old is not None:
            path.write_text(old if isinstance(old, str) else json.dumps(old, indent=4))
        before = path.read_text() if path.exists() else None
        made = refresh(path, runs, checks or checks_of(), ORIGIN, "dgx_h100", force=force)
        assert (path.read_text() if path.exists() else None) == before
        return made

    return run


def test_a_candidate_keeps_every_value_exactly(tmp_path):
    series = {
        LOSS: Series({0: 0.1 + 0.2, 5: INF, 6: -INF}),
        ZEROS: Series({1: 2.5}, "float32"),
        "generated_text": Series({"0": "NaN"}),
        "generated_tokens": Series({"0": (1.0, 2.0)}),
        "routing_indices": Series({"0": {3: ((1.0, 2.0),)}}),
        "busbw": Series({"128": 1.5}),
    }
    run = Measurements(series | {TIME: Series({1: NAN}), "unwanted": Series({1: 1.0})})
    (tmp_path / "c.json").write_text(candidate_text(run, checks_of(*series, TIME, "absent")))
    json.loads((tmp_path / "c.json").read_text(), parse_constant=pytest.fail)
    read = dict(read_measurements(tmp_path / "c.json").series)
    assert str(read.pop(TIME).values) == "{1: nan}"
    assert read == series


def test_a_candidate_is_not_renamed_a_second_time(tmp_path):
    checks = Checks(("time", "slow"), source=Source(rename=(("time", "slow"), ("in-place time", "time"))))
    run = run_with({"time": [1.0], "slow": [2.0]})
    (tmp_path / "c.json").write_text(candidate_text(run, checks))
    assert read_measurements(tmp_path / "c.json", checks.wanted) == run


@pytest.mark.parametrize("old", [None, "", "{}", "not json", '{"lm loss": {"values": {"1": "x"}}}'])
def test_a_first_golden_is_at_full_precision_with_its_origin(accept, old):
    made = accept([run_of([0.1 + 0.2, 2.0])], old=old)
    assert json.loads(made.text) == {
        LOSS: {
            "start_step": 1,
            "end_step": 2,
            "step_interval": 1,
            "precision": "full",
            "origin": ORIGIN,
            "values": {"1": 0.30000000000000004, "2": 2.0},
        }
    }


def test_accepting_twice_gives_the_same_bytes(accept):
    runs = [run_of(curve()), run_of(scaled(curve(), 1.0001))]
    first = accept(runs, NOISY).text
    assert accept(runs, NOISY, old=first).text == first


def test_precision_sampling_indent_order_and_unjudged_metrics_stay(accept):
    sampled = dict.fromkeys((1, 5, 10, 15, 20), 1.0)
    old = {TIME: entry(sampled), LOSS: entry(sampled)}
    made = accept([run_of(flat(1.23456789, 20))], old=json.dumps(old, indent=2))
    new = json.loads(made.text)
    assert (list(new), new[TIME]) == ([TIME, LOSS], old[TIME])
    assert new[LOSS]["values"] == dict.fromkeys(old[LOSS]["values"], 1.23457)
    assert made.text.startswith('{\n  "')
    assert made.notes == ("Not judged, so unchanged: iteration-time.",)


def test_a_longer_run_extends_the_sampling_and_drops_what_is_now_too_short(accept):
    sampled = dict.fromkeys((1, 5, 10, 15), 1.0)
    new = json.loads(accept([run_of(flat(2, 27))], old={TIME: entry(sampled), LOSS: entry(sampled)}).text)
    assert (list(new), list(new[LOSS]["values"])) == ([LOSS], ["1", "5", "10", "15", "20", "25", "27"])


def test_padding_is_filled_in(accept):
    new = json.loads(accept([run_of([1, 2, 3])], old={LOSS: entry([1, "nan", "nan"])}).text)
    assert new[LOSS]["values"] == {"1": 1, "2": 2, "3": 3}


def test_a_list_golden_stays_a_list(accept):
    old = {LOSS: {"start_step": 0, "end_step": 12, "step_interval": 5, "values": [1, 1, 1]}}
    new = json.loads(accept([run_of({step * 10: float(step) for step in range(1, 13)})], old=old).text)[LOSS]
    assert (new["start_step"], new["end_step"], new["step_interval"], new["values"]) == (0, 12, 5, [1, 6, 11])
    with pytest.raises(Refusal, match="11 logged values of 12"):
        accept([run_of(flat(1, 11))], old=old)


def test_other_platforms_baselines_and_descriptions_stay(accept):
    batch = {"dataset": "gsm8k", "avg_latency_ms": 5.0}
    old = {"h100": {"batch_1": batch}, "gb200": {"batch_1": batch}}
    checks = checks_of("avg_latency_ms")
    runs = [run_of({"batch_1": value}, "avg_latency_ms") for value in (10.0, 11.0, 12.0)]
    made = accept(runs, checks, old, name="baseline_values.json")
    new = json.loads(made.text)
    assert new["gb200"] == old["gb200"]
    assert without(new["h100"]["batch_1"], "ci_gen") == {"dataset": "gsm8k", "avg_latency_ms": 11.0}
    assert golden_from(made.text, "dgx_h100").is_calibrated("avg_latency_ms")
    added = accept(runs, checks, without(old, "h100"), name="baseline_values.json")
    assert list(json.loads(added.text)) == ["gb200", "h100"]
    with pytest.raises(Refusal, match="other platforms' baselines would be lost"):
        accept(runs, checks, '{"gb200": {', force=True, name="baseline_values.json")


def test_an_inference_golden_keeps_its_form_and_its_sample_of_routing(accept, tmp_path):
    request = {"input_prompt": "p", "generated_tokens": [1], "routing_indices": [[[1, 2]]]}
    old = {"0": request | {"routing_indices_token_indices": [1]}, "throughput": [1.0, 2.0]}
    output = {
        "0": {"generated_tokens": [7, 8], "routing_indices": [[[3, 4]], [[5, 6]]]},
        "throughput": [3.0, 4.0],
    }
    run = read_measurements(write_json(tmp_path / "output.json", output))
    checks = checks_of("generated_tokens", "routing_indices", "throughput")
    first = json.loads(accept([run], checks).text)
    assert (first["0"]["routing_indices_token_indices"], first["throughput"]) == ([0, 1], [3.0, 4.0])
    new = json.loads(accept([run], checks, old).text)
    assert (list(new), new["throughput"]) == (["0", "throughput"], [3.0, 4.0])
    assert without(new["0"], "ci_gen") == old["0"] | {
        "generated_tokens": [7, 8],
        "routing_indices": [[[5, 6]]],
    }
    assert new["0"]["ci_gen"]["throughput"]["origin"] == ORIGIN


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "no run"),
        ([curve() | {9: NAN}], "repeat 1: lm loss is NaN at step 9"),
        ([curve(), curve() | {9: INF}], "repeat 2: lm loss is infinite"),
        ([{}], "lm loss is missing from the run"),
        ([curve(), curve(49)], "steps up to 49 in repeat 2, but steps up to 50 in repeat 1"),
        ([curve(), curve() | {9: curve()[9] + 1e-9}], "deterministic, but in repeat 2 lm loss differs"),
        (
            [curve(), curve(), curve() | {9: curve()[9] + 1e-9}],
            "deterministic, but in repeat 3 lm loss differs",
        ),
    ],
)
def test_what_even_force_does_not_accept(accept, runs, message):
    with pytest.raises(Refusal, match=message):
        accept([run_of(values) for values in runs], old={LOSS: entry(curve())}, force=True)


@pytest.mark.parametrize("values", [curve(40), without(curve(), 7), without(curve(51), 1)])
def test_fewer_steps_need_force(accept, values):
    with pytest.raises(Refusal, match="fewer steps than the old golden"):
        accept([run_of(values)], old={LOSS: entry(curve())})
    made = accept([run_of(values)], old={LOSS: entry(curve())}, force=True)
    assert golden_from(made.text).series(LOSS).values == values


def test_fewer_metrics_need_force(accept):
    old = accept([run_with({LOSS: curve(), ZEROS: curve()})], checks_of(LOSS, ZEROS)).text
    with pytest.raises(Refusal, match=r"fewer metrics than the old golden: it also has num-zeros"):
        accept([run_of(curve())], old=old)
    assert list(json.loads(accept([run_of(curve())], old=old, force=True).text)) == [LOSS]


@pytest.mark.parametrize(
    ("runs", "checks", "message"),
    [
        ([run_of([1, 9])], checks_of(rule="max: 5"), "out of bounds"),
        ([run_of([1, 1], TIME)], checks_of(TIME), "too short"),
        (
            [run_of([1]), run_of([2])],
            checks_of(rule="rel_tol: 1%", approximate=True),
            "would fail against the new",
        ),
        (
            [run_of({"0": (token,)}, "generated_tokens") for token in (1.0, 2.0)],
            checks_of("generated_tokens", approximate=True),
            "repeat 2 would fail",
        ),
    ],
)
def test_no_golden_is_made_that_its_own_runs_would_fail(accept, runs, checks, message):
    with pytest.raises(Refusal, match=message):
        accept(runs, checks, force=True)


def test_repeats_calibrate_timing_always_and_a_loss_only_if_it_may_vary(accept):
    runs = [run_with({LOSS: curve(), TIME: flat(time), MEMORY: flat(time)}) for time in (1.0, 1.2, 1.1)]
    exact = golden_from(accept(runs, checks_of(LOSS, TIME, MEMORY)).text)
    assert [exact.is_calibrated(name) for name in (LOSS, TIME, MEMORY)] == [False, True, False]
    assert (exact.series(TIME).values[9], exact.series(MEMORY).values[9]) == (1.1, 1.2)
    noisy = accept(runs, checks_of(LOSS, TIME, approximate=True))
    assert [noisy.new.band(name).widest for name in (LOSS, TIME)] == [0.0002, 0.5]


def test_one_run_keeps_the_old_band_unless_the_test_is_now_deterministic(accept):
    first = accept([run_of(curve())], NOISY)
    assert needs_calibration(golden_from(first.text), NOISY) == [LOSS]
    assert "two repeats or more" in first.notes[0]
    old = accept([run_of(curve()), run_of(scaled(curve(), 1.0001))], NOISY).text
    moved = [run_of(scaled(curve(), 0.9))]
    new = golden_from(accept(moved, NOISY, old).text)
    assert (new.band(LOSS), needs_calibration(new, NOISY)) == (golden_from(old).band(LOSS), [])
    assert not compare(new, run_of(scaled(curve(), 0.91)), NOISY).passed
    assert golden_from(accept(moved, checks_of(), old).text).band(LOSS) is None


def test_what_lint_asks_of_a_golden(tmp_path):
    values = {"10": 1, "100": 1, "9": 1}
    golden = load_golden(
        write_json(tmp_path / "g.json", {LOSS: {"values": values}, "iteration_timing_avg": 1.0})
    )
    assert (golden.metric_names, golden.last_step) == ((LOSS,), 100)
    assert golden_from({LOSS: {"values": [1], "end_step": 5}}).last_step is None
    assert missing_metrics(golden, checks_of(TIME, LOSS, ZEROS, rule="max: 1, golden: false")) == [ZEROS]
    assert needs_calibration(golden, checks_of()) == []
    assert needs_calibration(golden, checks_of(rule="rel_tol: 1%", approximate=True)) == []
    baselines = write_json(tmp_path / "baseline_values.json", {"h100": {"batch_1": {"x": 1}}})
    assert [has_platform(baselines, name) for name in ("dgx_h100", "h100", "dgx_a100")] == [True, True, False]


def test_naming_one_metric_does_not_leave_another_unjudged_in_a_longer_test(tmp_path):
    path = write_json(tmp_path / "g.json", {LOSS: entry(curve(20)), MEMORY: entry(flat(1, 20))})
    arguments = path, [run_with({LOSS: curve(30), MEMORY: flat(1, 30)})], checks_of(LOSS, MEMORY), {}, None
    with pytest.raises(Refusal, match=f"{MEMORY} would not be judged after step 20"):
        refresh(*arguments, force=False, only=[LOSS])
    assert refresh(*arguments, force=False, only=[LOSS, MEMORY]).new.series(MEMORY).steps[-1] == 30


@pytest.mark.parametrize("metric", [TIME, MEMORY])
@pytest.mark.parametrize(("steps", "value", "recorded"), [(60, 104, 100), (10, 104, 100), (60, 120, 120)])
def test_another_length_lets_no_passing_slowdown_in(tmp_path, metric, steps, value, recorded):
    path = write_json(tmp_path / "g.json", {metric: entry(flat(100, 20))})
    runs = [run_of(flat(value, steps), metric)]
    made = refresh(path, runs, checks_of(metric), {}, None, force=steps < 20, accepting=True)
    series = made.new.series(metric)
    assert (series.steps[-1], {series.values[step] for step in (5, steps)}) == (steps, {recorded})
