import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.runs import judge_alone
from ci_gen.compare.verdict import Finding
from ci_gen.compare.wording import describe_rule
from ci_gen.golden.refresh import refresh
from tests.makers import LOSS, NAN, TIME, checks_of, compare, flat, judged, run_of

VALUES = [90, 1, 2, 3, 4, 5, 6, 7, 8, 14, 3]


@pytest.mark.parametrize(
    ("rule", "number"),
    [
        ("statistic: mean", 13),
        ("statistic: last", 3),
        ("statistic: p90", 14),
        ("statistic: p95", 52),
        ("statistic: p0", 1),
        ("statistic: p100", 90),
        ("statistic: mean, last: 2", 8.5),
        ("statistic: median, last: 3", 8),
        ("statistic: mean, warmup: 1, until: 4", 2),
        ("statistic: last, until: 10", 14),
    ],
)
def test_a_statistic_against_a_golden_and_against_a_bound(rule, number):
    for change, passes in ((0.99, True), (-0.99, True), (1.01, False), (-1.01, False)):
        verdict = judged(VALUES, [value + change for value in VALUES], rule=f"{rule}, abs_tol: 1")
        assert (verdict.passed, verdict.overall.expected) == (passes, pytest.approx(number))
    for bound, passes in ((number + 0.01, True), (number - 0.01, False)):
        assert judge_alone(run_of(VALUES), checks_of(rule=f"{rule}, max: {bound}")).passed is passes


def test_the_last_steps_are_counted_in_steps_and_must_be_reached():
    golden = dict.fromkeys(range(10, 101, 10), 1)
    assert [judged(golden, golden | {step: 2}, rule="last: 20").passed for step in (80, 90)] == [True, False]
    assert judged(flat(1), flat(1, 49), rule="statistic: last").finding is Finding.INCOMPLETE
    assert judged(flat(1), flat(1) | {2: NAN}, rule="last: 5").finding is Finding.NOT_FINITE


@pytest.mark.parametrize("rule", ["last: 5, max: 2", "statistic: mean, max: 2", "outliers: 3, max: 2"])
def test_a_cut_run_does_not_fail_for_what_later_steps_could_mend(rule):
    assert judge_alone(run_of([9, 9]), checks_of(rule=rule), partial=True).passed


def test_a_band_serves_only_the_statistic_that_it_was_made_for(tmp_path):
    checks = checks_of(LOSS, rule="statistic: p95, last: 10", approximate=True)
    runs = [run_of(flat(value)) for value in (99.9, 100, 100.1)]
    golden = refresh(tmp_path / "g", runs, checks, {}, None, force=False).new
    assert list(golden.band(LOSS).widths) == ["p95 of the last 10"]
    assert [compare(golden, run_of(flat(value)), checks).passed for value in (100.5, 102)] == [True, False]
    for other in ("statistic: mean", "statistic: each"):
        assert compare(golden, runs[0], checks_of(rule=other)).metrics[0].rule == "exact"


@pytest.mark.parametrize("rule", ["statistic: p101", "statistic: average", "last: 0", "max_total: 0.5"])
def test_what_is_no_statistic_is_refused_with_its_line(rule):
    with pytest.raises(InputError, match=r"model_config\.yaml:3"):
        checks_of(rule=rule)


@pytest.mark.parametrize(
    ("metric", "rule", "words"),
    [
        ("accuracy", None, "other: exact"),
        (TIME, None, "time: the median after warm-up, at most 5% above"),
        (
            "reward",
            "statistic: mean, last: 5, min: 0.5, golden: false",
            "other: the mean of the last 5 steps, at least 0.5",
        ),
        (LOSS, "rel_tol: 1%, until: 9, outliers: 1", "loss: up to step 9, within 1%, forgiving 1 outlier"),
    ],
)
def test_a_rule_in_words(metric, rule, words):
    assert describe_rule(checks_of(metric, rule=rule).rule(metric)) == words
