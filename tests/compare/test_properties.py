import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gen.compare.rules import Better, Statistic
from ci_gen.golden.refresh import refresh
from ci_gen.golden.write import candidate_text
from tests.makers import LOSS, MEMORY, TIME, ZEROS, checks_of, compare, golden_from, golden_of, run_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

NUMBERS = st.floats(-1e12, 1e12)
RULES = [None, "exact: true", "rel_tol: 1%", "abs_tol: 0.5, outliers: 1", "rel_tol: 2%, better: higher"]
CHECKS = st.sampled_from(
    [
        checks_of(metric, rule=rule, approximate=approximate)
        for metric in (LOSS, ZEROS, TIME, MEMORY)
        for rule in RULES
        for approximate in (False, True)
    ]
)


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=4, max_size=30), CHECKS)
def test_a_series_passes_against_itself(values, checks):
    run = run_of(values, checks.metrics[0])
    assert compare(golden_from(candidate_text(run, checks)), run, checks).passed


@pytest.mark.slow
@settings(seeded, max_examples=300)
@given(
    st.lists(st.tuples(st.floats(1, 100), st.floats(-1, 1)), min_size=4, max_size=8),
    st.sampled_from([1e-6, 0.004, 0.02, 0.1]),
    st.integers(0, 7),
    st.floats(1, 1000),
    CHECKS,
    st.booleans(),
)
def test_moving_a_value_further_away_never_turns_a_fail_into_a_pass(
    pairs, size, index, factor, checks, banded
):
    metric, index = checks.metrics[0], index % len(pairs)
    noise = {"noise": {"runs": 3, "band": {"8": 0.01}, "shift": 0.001}} if banded else {}
    golden = golden_of([value for value, _ in pairs], metric, **noise)
    changes = [change * size for _, change in pairs]
    rule = checks.rule(metric)
    if rule.statistic is Statistic.MEDIAN:
        # A faster step rightly lowers a median, so here further means slower.
        changes[index] = abs(changes[index]) * (-1 if rule.better is Better.HIGHER else 1)

    def passes():
        values = [value * (1 + change) for (value, _), change in zip(pairs, changes, strict=True)]
        return compare(golden, run_of(values, metric), checks).passed

    before = passes()
    changes[index] *= factor
    assert before or not passes()


@pytest.mark.slow
@settings(seeded, max_examples=60)
@given(
    st.integers(4, 24).flatmap(
        lambda n: st.lists(st.lists(NUMBERS, min_size=n, max_size=n), min_size=2, max_size=4)
    ),
    st.sampled_from([LOSS, ZEROS, MEMORY]),
)
def test_runs_pass_against_the_golden_made_from_them(tmp_path_factory, curves, metric):
    curves = curves if metric == LOSS else [[abs(value) + 1 for value in values] for values in curves]
    checks, runs = checks_of(metric, approximate=True), [run_of(values, metric) for values in curves]
    made = refresh(tmp_path_factory.getbasetemp() / "none.json", runs, checks, {}, None, force=True)
    assert all(compare(golden_from(made.text), run, checks).passed for run in runs)
