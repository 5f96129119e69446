"""Runs that are shorter, longer or logged otherwise than their golden."""

import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.checks import Checks
from ci_gen.compare.runs import judge_alone
from ci_gen.compare.verdict import Against, Finding, Verdict
from ci_gen.metrics.series import Measurements
from tests.makers import (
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
    golden_of,
    judged,
    run_of,
    run_with,
    without,
)

SAMPLED = {step: value for step, value in curve().items() if step == 1 or step % 5 == 0}
PADDED = curve() | dict.fromkeys(range(41, 51), "nan")


@pytest.mark.parametrize(
    ("actual", "summary"),
    [
        (curve(49), "stops at step 49, before step 50"),
        (curve(9), "stops at step 9, before step 50"),
        (without(curve(), 1), "has no value at step 1"),
        (without(curve(), 7, 8, 9), "has no value at step 7 and 2 more"),
        ({step + 1: value for step, value in curve().items()}, "has no value at step 1"),
        ({"run": 1.0}, "has no value at step 1 and 49 more"),
        ({}, "is missing from the run"),
    ],
)
@pytest.mark.parametrize("approximate", [False, True])
def test_a_missing_step_fails(actual, summary, approximate):
    verdict = judged(curve(), actual, approximate=approximate)
    assert (verdict.finding, verdict.summary) == (Finding.INCOMPLETE, summary)


@pytest.mark.parametrize("metric", [LOSS, TIME])
def test_a_run_that_goes_on_beyond_the_golden_fails(metric):
    verdict = judged(curve(50), curve(51), metric)
    assert (verdict.finding, verdict.summary) == (
        Finding.MISMATCH,
        "goes on to step 51, but the golden ends at step 50",
    )


def test_a_sampled_golden_takes_a_run_up_to_its_next_sample():
    assert [judged(SAMPLED, curve(steps)).passed for steps in (49, 50, 54, 55)] == [False, True, True, False]


@pytest.mark.parametrize("steps", [[50], [1, 50], [1, 49, 50], [1, 48, 49, 50]])
def test_a_golden_of_few_steps_gives_no_room_beyond_its_end(steps):
    assert judged(dict.fromkeys(steps, 1), flat(1, 50)).passed
    assert not judged(dict.fromkeys(steps, 1), flat(1, 100 if steps == [1, 50] else 51)).passed


def test_a_metric_may_go_on_to_where_the_goldens_others_end():
    golden = golden_from({LOSS: entry(curve(50)), ZEROS: entry(curve(40))})
    assert compare(golden, run_with({LOSS: curve(), ZEROS: curve()}), checks_of(LOSS, ZEROS)).passed
    assert not compare(golden, run_with({LOSS: curve(), ZEROS: curve(51)}), checks_of(LOSS, ZEROS)).passed


def test_a_run_must_reach_the_goldens_last_step_even_if_that_has_no_value():
    assert judged(PADDED, curve(40)).summary == "stops at step 40, before step 50"
    assert not judged(PADDED, curve(49)).passed
    complete = judged(PADDED, curve(50))
    assert (complete.passed, complete.compared) == (True, 40)
    assert complete.notes == ("Left out 10 steps with no value in the golden.",)


def test_a_metric_need_not_be_logged_at_a_last_step_that_has_no_value():
    golden = {5: "nan", 10: 1, 15: "nan", 20: 1, 25: "nan"}
    assert judged(golden, {10: 1, 20: 1}).passed
    assert not judged(golden | {30: "nan"}, {10: 1, 20: 1}).passed
    both = golden_from({LOSS: entry(curve()), ZEROS: entry(PADDED)})
    run = run_with({LOSS: curve(), ZEROS: curve(40)})
    assert compare(both, run, checks_of(LOSS, ZEROS)).passed
    assert not compare(both, run, checks_of(ZEROS)).passed


def test_logging_less_often_than_the_golden_fails():
    assert judged(SAMPLED, {step: curve()[step] for step in range(10, 51, 10)}).finding is Finding.INCOMPLETE


@pytest.mark.parametrize("padding", ["nan", NAN, None])
def test_a_golden_of_padding_alone_compares_nothing_and_fails(padding):
    verdict = judged(flat(padding), curve())
    assert (verdict.finding, verdict.compared) == (Finding.INCOMPLETE, 0)


def test_nan_on_both_sides_fails_and_a_number_against_a_bare_nan_is_left_out():
    assert judged([1, NAN], [1, NAN]).finding is Finding.NOT_FINITE
    assert judged([1, "nan"], [1, NAN]).finding is Finding.NOT_FINITE
    assert judged([1, NAN], [1, 7]).passed


def test_quoted_numbers_are_numbers():
    assert judged(["1.5"], [1.5]).passed
    assert not judged(["1.5"], [99]).passed


@pytest.mark.parametrize(("metric", "wrong"), [(LOSS, {50: 1e9}), (LOSS, {2: 0.5}), (MEMORY, {17: 100})])
def test_no_outlier_is_forgiven_unasked(metric, wrong):
    assert judged(flat(1), flat(1) | wrong, metric, approximate=True).bad == 1
    assert not judged(flat(1), flat(1) | wrong, metric, approximate=True).passed
    assert not judged([1, 1], [1, 2], metric, approximate=True).passed


def test_timing_is_judged_over_the_whole_run_and_needs_every_sample():
    assert not judged(flat(1), flat(10) | dict.fromkeys(range(30, 46), 1), TIME).passed
    assert judged(flat(1), without(flat(1), *range(31, 38)), TIME).finding is Finding.INCOMPLETE


def test_a_four_step_timing_is_judged_and_called_thin():
    verdict = judged([9, 5, 2, 1], [9, 5, 2, 1], TIME)
    assert verdict.passed
    assert "Only 1 sample after warm-up" in verdict.notes[0]
    assert not judged([9, 5, 2, 1], [9, 5, 2, 2], TIME).passed


def test_a_metric_must_be_in_both():
    golden = golden_of(curve())
    run = Measurements(run_of(curve(), "lm-loss").series)
    missing = compare(golden, run, checks_of()).metrics[0]
    assert (missing.finding, missing.notes) == (Finding.INCOMPLETE, ("Did you mean 'lm-loss'?",))
    assert compare(golden, run, checks_of("lm-loss")).metrics[0].finding is Finding.NO_GOLDEN


def test_a_whole_run_counts_as_held_against_the_golden_even_before_there_is_one():
    """The launcher holds only such runs against each other."""
    both = (run_of([1]), checks_of())
    for verdict in (compare(golden_of([1]), *both, repeat=2), judge_alone(*both, repeat=2)):
        assert (verdict.against, verdict.repeat) == (Against.GOLDEN, 2)


def test_nothing_to_compare_never_passes():
    assert not Verdict(()).passed
    for judge in (lambda *both: compare(golden_of([1]), *both), judge_alone):
        with pytest.raises(InputError, match="METRICS is empty"):
            judge(run_of([1]), Checks(metrics=()))
    assert not judge_alone(run_of([1]), Checks(metrics=()), partial=True).passed


def test_a_run_alone_needs_every_metric_finite():
    checks = checks_of(LOSS, ZEROS)
    assert judge_alone(run_with({LOSS: [1], ZEROS: [2]}), checks).passed
    assert not judge_alone(run_with({LOSS: [1]}), checks).passed
    assert judge_alone(run_with({LOSS: [1]}), checks, partial=True).passed
    assert not judge_alone(run_with({LOSS: [1, NAN]}), checks, partial=True).passed
    assert not judge_alone(run_with({LOSS: [1, 9]}), checks_of(rule="max: 5"), partial=True).passed


def test_a_run_cut_short_fails_only_for_what_is_wrong_in_it():
    assert judged(curve(), curve(9), partial=True).passed
    assert judged(curve(), {}, partial=True).passed
    assert judged(flat(1), flat(9, 9), TIME, partial=True).passed
    assert judged(curve(), curve(9) | {9: 1}, partial=True).finding is Finding.MISMATCH
    assert judged(flat(1), flat(9, 9), MEMORY, partial=True).finding is Finding.MISMATCH
    assert judged(flat(1), [1, NAN], TIME, partial=True).finding is Finding.NOT_FINITE


def list_golden(logged=23, **header):
    values = list(curve(logged).values())[header.get("start_step", 0) :: 5]
    return golden_from(
        {LOSS: {"start_step": 0, "end_step": logged, "step_interval": 5, "values": values} | header}
    )


def test_a_list_golden_goes_by_position_in_the_logged_sequence():
    logged = {step * 100: value for step, value in curve(23).items()}
    assert compare(list_golden(), run_of(logged), checks_of()).metrics[0].compared == 5
    assert compare(list_golden(), run_of(logged | {500: 0}), checks_of()).passed
    assert compare(list_golden(), run_of(logged | {600: 0}), checks_of()).metrics[0].first_bad == 600
    assert (
        compare(list_golden(start_step=2), run_of(logged | {800: 0}), checks_of()).metrics[0].first_bad == 800
    )


def test_a_list_golden_needs_as_many_logged_values_as_it_had():
    def verdict(logged, rule=None):
        return compare(list_golden(), run_of(curve(logged)), checks_of(rule=rule)).metrics[0]

    assert verdict(22).summary == "has 22 logged values of 23"
    assert [verdict(logged).passed for logged in (22, 23, 27, 28)] == [False, True, True, False]
    assert [verdict(logged, "until: 12").passed for logged in (11, 12, 99)] == [False, True, True]


def test_a_run_in_list_form_is_already_sampled():
    def as_run(golden):
        return Measurements({LOSS: golden.series(LOSS)})

    assert compare(list_golden(), as_run(list_golden()), checks_of()).metrics[0].compared == 5
    assert not compare(list_golden(), as_run(list_golden(22)), checks_of()).passed
    assert not compare(list_golden(), as_run(list_golden(28)), checks_of()).passed


def test_until_does_not_excuse_stopping_before_it():
    assert [judged(PADDED, curve(steps), rule="until: 60").passed for steps in (49, 50)] == [False, True]
    assert [judged(PADDED, curve(steps), rule="until: 45").passed for steps in (44, 45)] == [False, True]


def test_a_run_cut_short_has_no_median_or_shift_yet_and_all_its_outliers_left():
    band = {"runs": 3, "band": {"50": 0.1}, "shift": 0.001}
    assert judged(flat(100), flat(101, 30), partial=True, noise=band).passed
    assert judged(flat(1), [9], rule="outliers: 1", partial=True).passed
    assert judge_alone(run_of(flat(9), TIME), checks_of(TIME, rule="max: 1"), partial=True).passed


def test_a_list_golden_is_compared_as_float32_too():
    assert compare(
        golden_from({LOSS: {"values": [16777217]}}), run_of([2.0**24], precision="float32"), checks_of()
    ).passed
