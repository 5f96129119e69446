import itertools

import pytest

from ci_gen.judge.causes import Claim, Rank, strongest
from ci_gen.results.result import Cause

ECC = "echo uncorrectable ECC error encountered; exit 1"
GATE = "STEPS: {check: {ROLE: gate, COMMAND: '%s'}, train: {}}"


def test_each_rank_outranks_all_that_follow():
    order = "CANCELLED STOPPED WRONG_RUN NO_PROGRESS UNEXPECTED_ENDING FAILED_CHECK CRASH WRONG_PART NO_GOLDEN FINISHED CLUSTER_FAULT"
    claims = [Claim(Rank[name], Cause.LOST) for name in order.split()]
    assert len(claims) == len(Rank)
    for strong, weak in itertools.combinations(claims, 2):
        assert strongest([strong, weak]) is strongest([weak, strong]) is strong


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env": {"SHIFT": "1", "AT_END": "((REPEAT == 1))"}}, "wrong_numbers"),
        ({"env": {"SHIFT": "1", "EACH_STEP": "((step < 5)) || exit 1"}}, "application_error"),
        ({"env": {"SHIFT": "1", "EACH_STEP": f"((step < 5)) || {{ {ECC}; }}"}}, "wrong_numbers"),
        ({"env": {"EACH_STEP": f"((step < 5)) || {{ {ECC}; }}"}}, "fault_signature"),
        ({"model_config": GATE % "exit 1"}, "failed_gate"),
        ({"model_config": GATE % ECC}, "fault_signature"),
        ({"model_config": "EXPECT_FAILURE: {exit_code: 3}"}, "unexpected_success"),
        ({"golden": False, "env": {"EACH_STEP": "loss=NaN"}}, "wrong_numbers"),
        ({"golden": False, "env": {"AT_END": "exit 1"}}, "application_error"),
        ({"golden": False}, "missing_golden"),
    ],
)
def test_of_two_things_that_went_wrong_the_stronger_is_the_cause(launch, cli, settings, cause):
    launch("--n-repeat", "2", **settings)
    assert cli("report", "--format", "json").json["jobs"][0]["cause"] == cause
