"""Bad runs that a median, a bound or a band alone would let through."""

import math
import random

import pytest

from ci_gen.compare.runs import judge_alone
from ci_gen.compare.verdict import Finding
from ci_gen.golden.read import needs_calibration
from ci_gen.golden.refresh import refresh
from tests.makers import (
    LOSS,
    MEMORY,
    TIME,
    ZEROS,
    checks_of,
    compare,
    entry,
    flat,
    golden_from,
    golden_of,
    judged,
    run_of,
    run_with,
)

SPEED = "throughput"


def stalling(every, value, usual=1.0):
    return {step: usual if step % every else value for step in range(1, 61)}


@pytest.mark.parametrize(
    ("metric", "golden", "run", "rule", "passes"),
    [
        (TIME, flat(1.0, 60), stalling(3, 10), None, False),
        (SPEED, flat(1.0, 60), stalling(3, 0.1), None, False),
        (SPEED, flat(1.0, 60), stalling(30, 0), None, False),
        (TIME, flat(1.0, 60), flat(1.0, 60) | {30: 57.9}, None, True),
        (TIME, flat(1.0, 60), flat(1.0, 60) | {30: 58.1}, None, False),
        (TIME, flat(1.0, 60), flat(1.0, 60) | {2: 999}, None, True),
        (TIME, flat(1.0, 60), stalling(10, 8), None, True),  # as with checkpoint saves
        (TIME, stalling(3, 10), stalling(3, 10), None, True),
        (TIME, dict.fromkeys(range(5, 61, 5), 1.0), stalling(5, 1.0, usual=4), None, False),
        (TIME, flat(1.0, 60), stalling(3, 10), "max_total: 5", True),
        (TIME, flat(1.0, 60), stalling(10, 8), "max_total: 1.2", False),
        (TIME, flat(1.0, 60), flat(3.0, 60), "rel_tol: 300%", True),
        (TIME, flat(1.0, 60), stalling(59, 999), "statistic: last", True),
        (TIME, flat(1.0, 60), stalling(59, 999), "statistic: last, max_total: 2", False),
        (TIME, flat(1.0, 60), stalling(59, 999), "statistic: each, outliers: 1", True),
        (TIME, flat(1.0, 60), stalling(59, 999), "statistic: each, outliers: 1, max_total: 2", False),
        (TIME, flat(1.0, 60), stalling(59, 999), "max: 2, golden: false, max_total: 2", False),
        (TIME, flat(1.0, 60), stalling(59, 99), "max: 2, golden: false, max_total: 2", True),
        (SPEED, flat(1.0, 60), stalling(59, 0.001), "min: 0.5, golden: false, max_total: 2", False),
    ],
)
def test_stalls_fail_when_they_double_the_total(metric, golden, run, rule, passes):
    verdict = judged(golden, run, metric, rule)
    assert (verdict.passed, "stalls" in verdict.summary) == (passes, not passes)


@pytest.mark.parametrize("steps", [[5000], [3], [0], [4999, 5000]])
def test_a_time_that_is_logged_only_at_the_end_is_judged(steps):
    runs = (dict.fromkeys(steps, time) for time in (100, 106))
    findings = [judged(dict.fromkeys(steps, 100), run, "train_runtime").finding for run in runs]
    assert findings == [Finding.MATCH, Finding.MISMATCH]


@pytest.mark.parametrize(
    ("metric", "run"),
    [
        (TIME, flat(0.0)),
        (TIME, flat(1.0) | {9: -1}),
        (SPEED, flat(0.0)),
        (MEMORY, flat(1.0) | {9: 0}),
        (MEMORY, flat(-1.0)),
        (ZEROS, flat(1.0) | {9: -1}),
    ],
)
def test_a_value_that_its_kind_cannot_have_is_no_gain(metric, run):
    assert judged(flat(1.0), run, metric, approximate=True).finding is Finding.IMPOSSIBLE
    assert judged(run, run, metric).passed, "the trainer's placeholder, if the golden has it too"


def test_with_no_golden_a_negative_time_fails_but_a_placeholder_in_the_first_steps_does_not():
    assert judge_alone(run_of(flat(-1.0), TIME), checks_of(TIME)).metrics[0].finding is Finding.IMPOSSIBLE
    assert judge_alone(run_of(flat(30.0) | flat(-100.0, 5), "mfu"), checks_of("mfu")).passed


@pytest.mark.parametrize(("steps", "passes"), [(1, False), (19, False), (20, True)])
def test_a_test_with_only_bounds_must_reach_its_length(steps, passes):
    checks, run = checks_of(rule="max: 5, golden: false"), run_of(flat(1, steps))
    assert compare(golden_of(flat(9, 20)), run, checks).passed is passes
    assert compare(golden_of(flat(9, 99)), run, checks, length=20).passed is passes
    assert judge_alone(run, checks, length=20).passed is passes
    assert "Set TRAIN_STEPS" in judge_alone(run, checks).metrics[0].notes[0]


@pytest.mark.parametrize(("steps", "passes"), [([1, 2], False), ([8, 16], True), ([10], True)])
def test_a_bounded_metric_may_not_stop_while_the_others_go_on(steps, passes):
    checks = checks_of("accuracy", LOSS, rule="min: 0.5, golden: false")
    run = run_with({"accuracy": dict.fromkeys(steps, 1.0), LOSS: flat(1, 20)})
    assert compare(golden_of(flat(1, 20)), run, checks).passed is passes


@pytest.mark.parametrize("sign", [1, -1])
def test_the_end_of_a_falling_curve_is_checked(tmp_path, sign):
    def falling(seed, late=1.0):
        noise = random.Random(seed)
        values = (sign * 10 * math.exp(-step / 8.6) * noise.gauss(1, 0.0005) for step in range(100))
        return run_of([value * (late if step >= 95 else 1) for step, value in enumerate(values)])

    checks = checks_of(approximate=True)
    golden = refresh(tmp_path / "g", list(map(falling, range(5))), checks, {}, None, force=False).new
    assert all(compare(golden, falling(seed), checks).passed for seed in range(5, 25))
    assert not compare(golden, falling(9, late=1.02), checks).passed


@pytest.mark.parametrize(
    ("noise", "wide"),
    [
        ({"band": {"50": 0.05}}, None),
        ({"band": {"50": 0.06}}, 0.06),
        ({"band": {"50": 0.001}, "least": 500}, 0.5),
    ],
)
def test_a_wide_band_is_named_whether_the_run_passes_or_not(noise, wide):
    for value in (1, 9):
        verdict = judged(flat(1), flat(value), noise={"runs": 3, **noise})
        assert (verdict.wide_band, "will miss most bugs" in str(verdict.notes)) == (wide, bool(wide))


def test_bounds_need_every_label_that_the_golden_has():
    golden, checks = golden_of({"a": 1, "b": 1}, keyed_by="label"), checks_of(rule="max: 5, golden: false")
    assert compare(golden, run_of({"a": 2, "b": 2}), checks).passed
    assert compare(golden, run_of({"a": 2}), checks).metrics[0].summary == "has no value for b"
    assert not compare(golden_of(flat(1)), run_of({"run": 2}), checks).passed, "a curve, cut to one line"


def test_a_metric_that_ends_early_in_the_golden_is_named():
    golden = golden_from({LOSS: entry(flat(1, 10)), ZEROS: entry(flat(1))})
    loss, zeros = compare(golden, run_with({LOSS: flat(1), ZEROS: flat(1)}), checks_of(LOSS, ZEROS)).metrics
    assert (loss.notes, zeros.notes) == (("Not judged after step 10, where it ends in the golden.",), ())


def test_steps_that_only_some_runs_log_are_not_dropped_silently(tmp_path):
    runs = [run_of({1: 3, 2: 2, 4: 1}), run_of({1: 3, 3: 2, 4: 1})]
    made = refresh(tmp_path / "g", runs, checks_of(approximate=True), {}, None, force=False)
    assert "at different steps" in made.notes[0]


def test_a_band_that_the_rule_cannot_use_is_no_calibration():
    golden = golden_of(flat(1), noise={"runs": 3, "band": {"50": 0.001}})
    rules = (None, "statistic: mean")
    assert [needs_calibration(golden, checks_of(rule=rule, approximate=True)) for rule in rules] == [
        [],
        [LOSS],
    ]


def test_a_forgiven_value_out_of_bounds_is_named():
    run = flat(1) | {9: 3}
    assert judged(run, run, rule="max: 2, outliers: 1").notes == ("1 value out of bounds forgiven.",)


def test_stalls_within_the_limit_are_named():
    assert "1.74 times as long" in judged(flat(1.0, 60), stalling(10, 8), TIME).notes[0]


@pytest.mark.parametrize(("metric", "value"), [(TIME, 0.001), (MEMORY, 0.001), (SPEED, 1000)])
def test_another_unit_is_no_gain(metric, value):
    verdict = judged(flat(1), flat(value), metric)
    assert verdict.finding is Finding.MISMATCH and "1,000 times better" in verdict.summary


@pytest.mark.parametrize(
    ("steps", "length", "passes"),
    [
        (range(2, 18, 3), 20, True),
        (range(2, 18, 3), 21, False),
        (range(2, 15, 3), 20, False),
        (range(3, 19, 3), 20, True),
        (range(3, 19, 3), 21, False),
        (range(1, 17, 3), 19, False),
    ],
)
def test_a_sparse_log_shows_whether_it_counts_from_zero(steps, length, passes):
    run = run_of(dict.fromkeys(steps, 1.0))
    assert judge_alone(run, checks_of(rule="max: 5, golden: false"), length=length).passed is passes


@pytest.mark.parametrize(
    ("rule", "words"), [("max: 2", "Some steps are slow"), ("min: 0.5, max_total: 2", "is unchecked")]
)
def test_a_stall_that_only_bounds_let_through_is_named(rule, words):
    verdict = judged(flat(1.0, 60), stalling(59, 999), TIME, f"{rule}, golden: false")
    assert verdict.passed and words in verdict.notes[0]


def test_a_lone_value_with_only_bounds_says_that_the_length_is_unchecked():
    (verdict,) = judge_alone(
        run_of({"run": 1.0}), checks_of(rule="max: 5, golden: false"), length=100
    ).metrics
    assert verdict.passed and "the length is unchecked" in verdict.notes[0]
