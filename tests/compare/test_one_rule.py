"""The verdict, golden diff, the history and bisect all reduce a series by the test's rule."""

import json

import pytest

from ci_gen.compare.levels import levels
from ci_gen.metrics.series import Series
from ci_gen.results.summary import summarize
from tests.makers import TIME, checks_of, entry, flat, judged, run_of
from tests.projects import GOLDEN, make_project
from tests.support import commit_all, write_files

SPIKY = {step: 200.0 if step % 5 == 0 else 100.0 for step in range(1, 44)}


@pytest.mark.parametrize(("rule", "name", "value"), [(None, "", 100), ("statistic: p95", "p95", 200)])
def test_the_history_keeps_the_number_that_the_verdict_judged(rule, name, value):
    (summary,) = summarize([run_of(SPIKY, TIME)], checks_of(TIME, rule=rule))
    assert (summary.value, summary.statistic) == (value, name)
    assert judged(flat(100.0, 43), SPIKY, TIME, rule).overall.actual == value


def test_the_levels_of_a_timing_show_its_stalls():
    assert levels(Series(SPIKY), checks_of(TIME).rule(TIME)) == {"median": 100, "overall": 120}


@pytest.mark.parametrize(
    ("where", "rule", "new", "is_real"),
    [
        ("model_config", "{}", flat(104.0, 43), False),
        ("model_config", "{rel_tol: 1%}", flat(104.0, 43), True),
        ("spec", "{rel_tol: 1%}", flat(104.0, 43), True),
        ("model_config", "{rel_tol: 20%}", flat(110.0, 43), False),
        ("model_config", "{statistic: p95}", SPIKY, True),
    ],
)
def test_golden_diff_calls_real_what_the_rule_would_fail(cli, root, where, rule, new, is_real):
    settings = {"model_config": f"METRICS: [{TIME}]\n", "spec": "command: bash train.sh\n"}
    settings[where] += f"CHECKS: {{{TIME}: {rule}}}"
    make_project(root, **settings)
    write_files(root, {GOLDEN: json.dumps({TIME: entry(flat(100.0, 43))})})
    commit_all(root)
    write_files(root, {GOLDEN: json.dumps({TIME: entry(new)})})
    assert ("1 for the worse" in cli("golden", "diff").out) == is_real
