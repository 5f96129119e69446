"""Each rule, just inside and just outside its edge."""

import pytest

from ci_gen.compare.runs import judge_alone
from ci_gen.compare.verdict import Finding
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
    flat,
    golden_of,
    judged,
    run_of,
    scaled,
    without,
)

SPEED = "throughput"


@pytest.mark.parametrize(
    ("metric", "rule", "approximate", "inside", "outside"),
    [
        (LOSS, None, False, [200.0000049, 199.9999951], [200.0000051, 199.9999949, -200]),
        (LOSS, None, True, [210, 190], [210.00001, 189.99999]),
        (ZEROS, None, False, [200], [201, 199]),
        (ZEROS, None, True, [240, 160], [240.001, 159.999]),
        ("accuracy", None, False, [200], [200.00001]),
        (MEMORY, None, False, [210, 1], [210.0001]),
        (MEMORY, "exact: true", False, [200], [199, 201]),
        (TIME, None, False, [210, 1], [210.0001]),
        (TIME, "exact: true", False, [200], [199]),
        (SPEED, None, True, [190, 900], [189.9999]),
        (TIME, "rel_tol: 1%", False, [202, 1], [202.0001]),
        (TIME, "better: neither", False, [190], [189.9999]),
        (ZEROS, "rel_tol: 0.5%", True, [201], [201.0001]),
        (LOSS, "exact: true", True, [200], [200.00001]),
        (LOSS, "rel_tol: 0.5%", False, [201, 199], [201.0001, 198.9999]),
        (LOSS, "abs_tol: 0.25", True, [200.25, 199.75], [200.2501, 199.7499]),
        (LOSS, "abs_tol: 3, rel_tol: 1%", False, [203], [203.0001]),
        (LOSS, "abs_tol: 1, rel_tol: 1%", False, [202], [202.0001]),
        (LOSS, "rel_tol: 1%, better: lower", False, [202, -5], [202.0001]),
        (LOSS, "rel_tol: 1%, better: higher", False, [198, 1e9], [197.9999]),
        (LOSS, "max: 201", True, [201, 190], [201.0001, 189]),
        (LOSS, "min: 199", True, [199, 210], [198.9999, 211]),
        (LOSS, "min: 1, max: 3, golden: false", False, [1, 3], [0.9999, 3.0001, 200]),
        (SPEED, "min: 199", False, [199], [198.9999]),
    ],
)
def test_the_edges_of_a_rule(metric, rule, approximate, inside, outside):
    findings = [
        judged(flat(200, 6), flat(value, 6), metric, rule, approximate).finding for value in inside + outside
    ]
    assert findings == [Finding.MATCH] * len(inside) + [Finding.MISMATCH] * len(outside)


def test_a_negative_value_has_the_same_room():
    assert [judged([-200], [value], approximate=True).passed for value in (-210, -190, -211, -189)] == [
        1,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
@pytest.mark.parametrize("metric", [LOSS, ZEROS, TIME, MEMORY, SPEED])
@pytest.mark.parametrize("step", [2, 7, 50])
def test_nan_or_infinity_after_a_value_fails_whatever_is_forgiven(metric, step, bad):
    sampled = {key: 1.0 for key in flat(1) if key % 5 == 0}
    verdict = judged(sampled, flat(1.0) | {step: bad}, metric, "outliers: 9, warmup: 10, until: 40", True)
    assert (verdict.finding, verdict.first_bad) == (Finding.NOT_FINITE, step)


@pytest.mark.parametrize(("wrong", "passes"), [(0, True), (2, True), (3, False), (179, False)])
def test_outliers_are_forgiven_up_to_the_number_given(wrong, passes):
    verdict = judged(flat(1, 200), flat(1, 200) | flat(9, wrong), rule="outliers: 2")
    assert verdict.passed is passes
    assert ("2 outliers forgiven" in str(verdict.notes)) is (wrong == 2)


@pytest.mark.parametrize("steps", [3, 7, 19, 27, 63])
def test_the_allowed_number_of_outliers_passes_at_any_length(steps):
    assert judged(flat(1, steps), flat(1, steps) | {2: 5}, rule="outliers: 1").passed


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_outliers_never_cover_a_whole_run(steps):
    assert not judged(flat(1, steps), flat(2, steps), rule="outliers: 5").passed
    assert not judged(flat(1, steps), flat(2, steps), rule="outliers: 5, max: 1, golden: false").passed


def test_a_missing_step_is_no_outlier():
    assert judged(curve(), without(curve(), 9), rule="outliers: 5").finding is Finding.INCOMPLETE


def test_warm_up_and_until_make_a_window():
    rule = "warmup: 10, until: 20"
    passed = [judged(curve(), curve() | {step: 0}, rule=rule).passed for step in (10, 11, 20, 21)]
    assert passed == [True, False, False, True]
    assert judged(curve(), curve(20), rule=rule).compared == 10
    assert judged(curve(), curve(19), rule=rule).finding is Finding.INCOMPLETE
    assert judged(curve(20), curve(90), rule=rule).passed
    assert not judged(curve(19), curve(90), rule=rule).passed


@pytest.mark.parametrize(
    ("steps", "first_judged"),
    [
        (range(1, 21), 4),
        (range(2, 21), 4),
        (range(3, 21), 6),
        (range(21), 3),
        (range(10, 101, 10), 10),
        ([1, 5, 10, 15], 5),
        (range(1001, 1021), 1004),
        ([50, 59, 60, 70, 80, 90], 50),
    ],
)
def test_warm_up_counts_steps_from_the_start_of_the_run(steps, first_judged):
    times = dict.fromkeys(steps, 1.0)
    assert judged(times, times, TIME).points[0].key == first_judged


def test_without_a_warm_up_the_first_step_is_judged():
    assert judged({0: 1, 1: 1}, {0: 2, 1: 1}).first_bad == 0
    assert judged({0: 1, 1: 1}, {0: 2, 1: 1}, rule="warmup: 0").first_bad == 0


def test_a_median_passes_over_warm_up_and_a_few_slow_steps():
    verdict = judged(flat(1.0), flat(1.0) | {1: 99, 2: 99, 3: 99, 20: 5, 40: 5}, TIME)
    assert verdict.passed
    assert (verdict.overall.expected, verdict.overall.actual, verdict.compared) == (1, 1, 47)


@pytest.mark.parametrize("metric", [TIME, LOSS])
def test_a_test_no_longer_than_its_warm_up_is_told_so(metric):
    verdict = judged(flat(1, 20), flat(1, 20), metric, "warmup: 30")
    assert verdict.finding is Finding.INCOMPLETE
    assert "no step after its warm-up of 30 steps" in verdict.summary
    alone = judge_alone(run_of(flat(1, 20), metric), checks_of(metric, rule="warmup: 30, max: 2"))
    assert alone.metrics[0].finding is Finding.INCOMPLETE


@pytest.mark.parametrize(("metric", "factor"), [(TIME, 0.94), (MEMORY, 0.94), (SPEED, 1.21)])
def test_getting_better_passes_with_a_note_that_the_golden_is_stale(metric, factor):
    verdict = judged(flat(100), flat(100 * factor), metric)
    assert verdict.passed
    assert "stale" in verdict.notes[0]
    assert not judged(flat(100), flat(100), metric).notes


def test_bounds_hold_a_median_after_warm_up_and_need_no_golden():
    checks = checks_of(SPEED, rule="min: 100")
    assert judge_alone(run_of([1, 1, 1, 100, 1, 100], SPEED), checks).passed
    assert not judge_alone(run_of([900, 900, 900, 99, 900, 99], SPEED), checks).passed
    assert compare(
        golden_of([1]), run_of(flat(100), SPEED), checks_of(SPEED, rule="min: 9, golden: no")
    ).passed


def test_bounds_hold_each_step_each_label_and_each_item_of_a_list():
    checks = checks_of("score", rule="max: 5")
    for values in ([1, 6, 1], [6], {"a": 1.0, "b": 6.0}, {"a": (1.0, 6.0)}):
        assert judge_alone(run_of(values, "score"), checks).metrics[0].finding is Finding.MISMATCH
    assert not judge_alone(
        run_of({"a": 1.0, "b": 1.0, "c": 6.0}, TIME), checks_of(TIME, rule="max: 5")
    ).passed
    assert not judge_alone(run_of({"a": "text"}, "score"), checks).passed


def test_a_five_decimal_golden_is_exact_to_five_decimals():
    assert judged([0.0], [4e-6]).rule == "exact to 5 decimals"
    assert judged([0.0], [4e-6]).passed
    assert not judged([1e-6], [4e-6]).passed
    assert not judged([2.123451], [2.123454]).passed
    assert not judged([2.5], [2.5000001], precision="full").passed
    assert [judged([2.5], [value], precision=2).passed for value in (2.5049, 2.5051)] == [True, False]


def test_values_are_compared_as_float32_only_if_one_side_was_stored_so():
    narrowed, next_one = 10.83456039428711, 10.834561347961426
    full = golden_of([10.83456], precision="full")
    assert compare(full, run_of([narrowed], precision="float32"), checks_of()).passed
    assert not compare(full, run_of([next_one], precision="float32"), checks_of()).passed
    assert not compare(full, run_of([narrowed]), checks_of()).passed
    assert judged([narrowed], [10.83456], precision="float32").passed
    assert not judged([narrowed], [10.834559], precision="float32").passed
    assert not judged([1e300], [2e300], precision="float32").passed


BAND = {"runs": 3, "band": {"20": 0.001, "50": 0.01}, "shift": 0.002}


@pytest.mark.parametrize("approximate", [True, False])
@pytest.mark.parametrize(("step", "room"), [(1, 0.2), (20, 0.2), (21, 2), (50, 2)])
def test_a_band_judges_each_step_by_its_own_width(step, room, approximate):
    def passes(change):
        return judged(flat(200), flat(200) | {step: 200 + change}, approximate=approximate, noise=BAND).passed

    assert [passes(room * factor) for factor in (1, -1, 1.001, -1.001)] == [True, True, False, False]


@pytest.mark.parametrize(("sign", "side"), [(1, "above"), (-1, "below")])
def test_a_band_catches_a_steady_shift_that_no_single_step_shows(sign, side):
    def shifted(change, **options):
        late = dict.fromkeys(range(26, 51), 200 + sign * change)
        return judged(flat(200), flat(200) | late, approximate=True, noise=BAND, **options)

    assert shifted(0.399).passed
    assert shifted(0.401).summary == f"stays 0.201% {side} the golden from step 26 on"
    assert shifted(0.401).finding is Finding.MISMATCH
    assert shifted(1, rule="better: lower").passed is (sign < 0)
    assert shifted(1, rule="better: higher").passed is (sign > 0)


def test_opposite_shifts_do_not_cancel():
    late = {step: 200 + (-1) ** step for step in range(26, 51)}
    assert not judged(flat(200), flat(200) | late, noise=BAND).passed


def test_a_forgiven_outlier_is_no_steady_shift():
    assert judged(flat(200), flat(200) | {40: 1e6}, rule="outliers: 1", noise=BAND).passed


def test_values_near_zero_get_the_bands_least_room():
    band = {"runs": 2, "band": {"1": 0.1}, "least": 5}
    assert [judged([0], [value], noise=band).passed for value in (0.5, 0.501)] == [True, False]
    band = {"runs": 2, "band": {"1": 0.1}}
    assert not judged([0], [0.001], noise=band).passed


def test_a_band_of_no_width_gives_no_room():
    band = {"runs": 2, "band": {"1": 0}}
    assert [judged([200], [value], noise=band).passed for value in (200, 200.001)] == [True, False]


def test_a_tolerance_in_checks_replaces_a_losss_band_unless_both_are_asked_for():
    run = flat(200) | {30: 201}
    assert not judged(flat(200), run, rule="rel_tol: 0.1%", noise=BAND).passed
    assert not judged(flat(200), run, rule="exact: true", noise=BAND).passed
    assert not judged(flat(200), run, rule="noise_band: false", noise=BAND).passed
    assert judged(flat(200), run, rule="rel_tol: 0.1%, noise_band: true", noise=BAND).passed
    assert judged(flat(200), flat(203), rule="rel_tol: 2%, noise_band: true", noise=BAND).passed


def test_a_band_for_fewer_steps_than_the_golden_has_is_not_used():
    verdict = judged(flat(200, 60), flat(200, 60) | {30: 201}, noise=BAND)
    assert (verdict.passed, verdict.rule) == (False, "exact to 5 decimals")


@pytest.mark.parametrize(("width", "limit"), [(0.1, 110), (0.01, 105)])
def test_timing_gets_its_band_or_five_percent_whichever_is_wider(width, limit):
    band = {"runs": 3, "band": {"median": width}}
    assert judged(flat(100), flat(109), TIME, "rel_tol: 2%", noise=band).passed is (width == 0.1)
    assert [judged(flat(100), flat(time), TIME, noise=band).passed for time in (limit, limit + 0.01)] == [
        1,
        0,
    ]


def test_without_a_band_five_percent_passes_and_is_called_uncalibrated():
    verdict = judged(curve(), scaled(curve(), 1.049), approximate=True)
    assert (verdict.passed, verdict.rule) == (True, "within 5%, uncalibrated")
    assert not judged(curve(), scaled(curve(), 1.049), approximate=True, noise=BAND).passed


def test_a_count_of_zero_has_some_room_if_the_test_is_nondeterministic():
    assert judged([0, 0, 0], [1, 2, 0], ZEROS, approximate=True).passed
    assert not judged([0, 0, 0], [0, 2.5, 0], ZEROS, approximate=True).passed
    assert not judged([0, 0, 0], [0, 1, 0], ZEROS).passed


def test_a_long_series_is_thinned_but_keeps_the_first_bad_step_and_its_band():
    verdict = judged(flat(100, 5000), flat(100, 5000) | {2345: 200, 4001: 300}, approximate=True)
    points = {point.key: point for point in verdict.points}
    assert 250 < len(points) < 320
    assert {1, 2344, 2345, 2346, 4001, 5000} <= points.keys()
    assert (verdict.compared, verdict.bad, verdict.first_bad) == (5000, 2, 2345)
    assert (points[1].low, points[1].high) == pytest.approx((95, 105))


@pytest.mark.parametrize("values", [{"a": 5.0, "b": 5.0}, {"b": 5.0, "a": 5.0}, {"b": 5.0}, {9: 5.0}])
def test_a_band_that_lacks_a_label_or_step_is_not_used(values):
    labelled = {"keyed_by": "label"} if "b" in values else {}
    noise = {"runs": 3, "band": {"a" if labelled else "8": 0.5}}
    assert not judged(values, scaled(values, 1.2), ZEROS, noise=noise, **labelled).passed


@pytest.mark.parametrize(("warmup", "passes"), [(0, False), (1, True), (2, False), (9, False)])
def test_warm_up_also_counts_the_samples_in_a_list(warmup, passes):
    run = {"run": (1.0, 200.0, 1.0)}
    assert judged({"run": [100.0]}, run, SPEED, f"warmup: {warmup}", keyed_by="label").passed is passes
