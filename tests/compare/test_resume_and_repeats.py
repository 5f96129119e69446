from dataclasses import replace

import pytest

from ci_gen.compare.resume import compare_resumed
from ci_gen.compare.runs import compare_repeats
from ci_gen.compare.verdict import Against, Finding
from ci_gen.reports.verdict_text import headline
from tests.makers import (
    LOSS,
    MEMORY,
    NAN,
    TIME,
    checks_of,
    curve,
    flat,
    golden_of,
    run_of,
    run_with,
    without,
)


def after(values, step=25):
    return {key: value for key, value in values.items() if key > step}


def resumed(values, full=None, metric=LOSS, golden=None, approximate=False, **options):
    checks = checks_of(metric, approximate=approximate)
    return compare_resumed(
        run_of(full or curve(), metric),
        run_of(values, metric),
        25,
        checks,
        golden and golden.reference([metric]),
        **options,
    )


def test_a_resumed_run_that_matches_passes_with_no_golden():
    verdict = resumed(after(curve()), repeat=2)
    assert (verdict.passed, verdict.against, verdict.repeat) == (True, Against.UNINTERRUPTED_RUN, 2)
    assert verdict.metrics[0].compared == 25


@pytest.mark.parametrize("first", [1, 25])
@pytest.mark.parametrize("partial", [False, True])
def test_a_run_that_started_over_fails(first, partial):
    verdict = resumed(after(curve(), first - 1), partial=partial)
    assert headline(verdict) == f"lm loss starts at step {first}, so the run did not resume from step 25"
    assert not verdict.passed


@pytest.mark.parametrize("lost", [(26,), (50,), range(26, 51)])
def test_a_resumed_run_needs_every_step_to_the_end(lost):
    assert resumed(without(after(curve()), *lost)).metrics[0].finding is Finding.INCOMPLETE
    assert resumed(without(after(curve()), *lost), partial=True).passed


def test_a_resumed_run_may_not_go_further():
    assert not resumed(after(curve(51))).passed


@pytest.mark.parametrize("approximate", [False, True])
def test_a_blow_up_at_the_first_step_after_resuming_fails(approximate):
    verdict = resumed(after(curve()) | {26: 99}, approximate=approximate)
    assert (verdict.passed, verdict.metrics[0].first_bad) == (False, 26)
    assert headline(verdict).startswith("after resuming, lm loss")


def test_nan_outranks_a_restart():
    assert resumed(curve() | {3: NAN}).metrics[0].finding is Finding.NOT_FINITE


def test_a_checkpoint_at_the_last_step_compares_nothing_and_fails():
    assert "nothing was compared" in resumed(after(curve()), full=curve(25)).metrics[0].summary
    assert not compare_resumed(run_of([1], "other"), run_of(after(curve())), 25, checks_of(), None).passed


def test_bounds_do_not_excuse_a_checkpoint_at_the_last_step():
    checks = checks_of(rule="max: 20, golden: false")
    verdict = compare_resumed(run_of(curve(25)), run_of(after(curve())), 25, checks, None)
    assert verdict.metrics[0].finding is Finding.INCOMPLETE


def test_the_golden_lends_its_precision():
    nearly = after(curve()) | {30: curve()[30] + 1e-7}
    assert not resumed(nearly).passed
    assert not resumed(nearly, golden=golden_of(curve(), precision="full")).passed
    assert resumed(nearly, golden=golden_of(curve())).passed


def test_the_golden_lends_its_band_widened_for_two_single_runs():
    golden = golden_of(flat(100), noise={"runs": 7, "band": {"50": 0.01}, "shift": 0.002})

    def passes(changes):
        return resumed(after(flat(100)) | changes, flat(100), golden=golden, approximate=True).passed

    assert [passes({30: value}) for value in (101.32, 101.33)] == [True, False]
    assert [passes(after(flat(value))) for value in (100.26, 100.27)] == [True, False]


def test_timing_warms_up_again_after_resuming():
    assert resumed(after(flat(1), 26) | {27: 90, 28: 9}, flat(1), TIME).metrics[0].compared == 22
    assert not resumed(after(flat(2)), flat(1), TIME).passed


def test_repeats_of_a_deterministic_test_must_agree_in_their_numerics():
    checks = checks_of(LOSS, TIME, MEMORY)
    first = run_with({LOSS: curve(), TIME: flat(1), MEMORY: flat(1)})
    assert compare_repeats(
        first, run_with({LOSS: curve(), TIME: flat(9), MEMORY: flat(9)}), checks, repeat=2
    ).passed
    verdict = compare_repeats(first, run_of(curve() | {9: curve()[9] - 1e-9}), checks, repeat=3)
    assert (verdict.passed, verdict.against) == (False, Against.FIRST_REPEAT)
    assert headline(verdict) == "lm loss differs from the first repeat at step 9"


def test_repeats_that_differ_for_the_better_still_differ():
    checks = checks_of(rule="rel_tol: 1%, better: lower")
    assert not compare_repeats(run_of([10]), run_of([9]), checks, repeat=2).passed


def test_repeats_are_not_held_against_each_other_where_nothing_is_reproducible():
    assert compare_repeats(run_of([1]), run_of([2]), checks_of(approximate=True), repeat=2) is None
    assert compare_repeats(run_of([1], TIME), run_of([2], TIME), checks_of(TIME), repeat=2) is None


def test_a_resumed_run_that_logged_nothing_fails():
    verdict = compare_resumed(run_of(curve()), run_with({}), 25, checks_of(), None)
    assert (verdict.passed, verdict.metrics[0].finding) == (False, Finding.INCOMPLETE)


@pytest.mark.parametrize("origin", [0, 1])
@pytest.mark.parametrize(("shift", "words"), [(1, "one step later"), (-1, "one step earlier")])
def test_a_curve_that_is_equal_when_shifted_is_told_so_and_passes_with_the_setting(origin, shift, words):
    full = dict(enumerate(curve().values(), origin))
    late = {step + shift: value for step, value in after(full, 24 + origin).items()}

    def verdict(values, setting):
        return compare_resumed(
            run_of(full), run_of(values), 25, replace(checks_of(), resume_shift=setting), None
        )

    unset = verdict(late, 0)
    assert not unset.passed and words in headline(unset) and f"'RESUME_SHIFT: {shift}'" in unset.notes[0]
    assert verdict(late, shift).passed
    wrong = verdict(late | {40: 1}, shift)
    assert not wrong.passed and not wrong.notes
    needless = verdict(after(full, 24 + origin), shift)
    assert not needless.passed and "take RESUME_SHIFT out" in needless.notes[0]


def test_a_resumed_run_with_only_bounds_must_reach_the_end():
    checks = checks_of(rule="max: 99, golden: false")
    runs = (run_of(after(curve(end))) for end in (30, 50))
    assert [compare_resumed(run_of(curve()), run, 25, checks, None).passed for run in runs] == [False, True]


@pytest.mark.parametrize(
    ("metric", "rule", "approximate", "is_compared"),
    [
        (LOSS, "", False, True),
        (LOSS, "rel_tol: 1%", True, True),
        ("accuracy", "exact: true", False, True),
        (LOSS, "", True, False),
        (LOSS, "exact: false", False, False),
        ("temperature", "", False, False),
        (TIME, "", False, False),
    ],
)
def test_a_bounded_curve_is_held_to_the_uninterrupted_run_or_says_that_it_is_not(
    metric, rule, approximate, is_compared
):
    checks = checks_of(metric, rule=f"max: 5, golden: false, {rule}", approximate=approximate)
    same, tripled, out_of_bounds = (
        compare_resumed(run_of(flat(1), metric), run_of(after(flat(value)), metric), 25, checks, None)
        for value in (1, 3, 6)
    )
    assert (same.passed, tripled.passed, out_of_bounds.passed) == (True, not is_compared, False)
    said = (same.metrics[0].rule == "not judged", "Not compared" in str(same.metrics[0].notes))
    assert said == (not is_compared, not is_compared)


def test_a_bounded_summary_may_differ_after_resuming():
    checks = checks_of(rule="max: 5, golden: false")
    assert compare_resumed(run_of({50: 2.0}), run_of({50: 1.0}), 25, checks, None).passed


@pytest.mark.parametrize(
    ("losses", "evaluations", "passes"),
    [
        (after(curve()), {25: 1, 50: 1}, True),
        (after(curve()), {25: 1, 50: 2}, False),
        (after(curve()), {25: NAN, 50: 1}, False),
        (after(curve(), 24), {25: 1, 50: 1}, False),
        (after(curve(), 24), {50: 1}, True),
        (curve(), {25: 1, 50: 1}, False),
    ],
)
def test_a_resumed_run_may_evaluate_at_the_checkpoints_step(losses, evaluations, passes):
    full, run = (
        run_with({LOSS: curve(), "val_loss": {25: 1, 50: 1}}),
        run_with({LOSS: losses, "val_loss": evaluations}),
    )
    assert compare_resumed(full, run, 25, checks_of(LOSS, "val_loss"), None).passed is passes


def test_a_rarer_metric_does_not_excuse_resuming_from_an_earlier_checkpoint():
    losses = dict.fromkeys(range(5, 51, 5), 1)
    full = run_with({LOSS: losses, "val_loss": {20: 1, 40: 1}})
    run = run_with({LOSS: after(losses, 20), "val_loss": {40: 1}})
    assert "did not resume" in headline(compare_resumed(full, run, 25, checks_of(LOSS, "val_loss"), None))


def test_a_resumed_run_that_is_numbered_anew_is_told_to_log_its_step():
    (verdict,) = resumed(list(after(curve()).values())).metrics
    assert not verdict.passed and "numbered from 1 to 25" in verdict.summary and "'step'" in verdict.notes[0]
