"""A run held against the base or a reference job, with nothing launched."""

from types import SimpleNamespace

import pytest

from ci_gen.compare.verdict import Against
from ci_gen.judge.other_runs import commit_reference, job_reference
from ci_gen.judge.output import Measured, Repeat
from ci_gen.judge.scoring import Scorer
from tests.makers import LOSS, ZEROS, checks_of, flat, run_with

pytestmark = pytest.mark.parametrize("against", [Against.BASE, Against.REFERENCE_JOB])


def scored(against, theirs, ours, checks, train_steps=None):
    case = SimpleNamespace(checks=checks, train_steps=train_steps, not_compared=None)
    make_reference = commit_reference if against is Against.BASE else job_reference
    scorer = Scorer(case, make_reference((run_with(theirs),), checks), 1, script_compares=False)
    return scorer.score([Repeat(1, Measured(run_with(ours), is_finished=True))])


def test_a_metric_with_only_bounds_is_not_said_to_match_the_other_runs(against):
    checks = checks_of(LOSS, ZEROS, rule="max: 5, golden: false")
    score = scored(against, {LOSS: flat(1), ZEROS: flat(1)}, {LOSS: flat(4), ZEROS: flat(1)}, checks)
    filed = {one.metric: verdict.against for verdict in score.verdicts for one in verdict.metrics}
    assert (score.failure, filed) == (None, {ZEROS: against, LOSS: Against.GOLDEN})
    assert f"Not compared with {against.words}" in score.verdicts[1].metrics[0].notes[0]


def test_a_run_must_reach_its_own_length_although_the_other_runs_are_as_short(against):
    run = {LOSS: flat(1, 10)}
    assert scored(against, run, run, checks_of(), train_steps=10).failure is None
    short = scored(against, run, run, checks_of(), train_steps=20)
    assert short.failure and "stops at step 10, but the test runs to step 20" in short.reason
