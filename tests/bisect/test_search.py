"""The searches, and what they make of probes, with no job run."""

import json
import math
import random
import runpy
from pathlib import Path

import pytest

from ci_gen.bisect.commits import Commit
from ci_gen.bisect.decide import Question, decide
from ci_gen.bisect.probes import Probe
from ci_gen.compare.checks import Checks
from ci_gen.metrics.series import Measurements, Series
from ci_gen.results.result import Result, Status
from tests.makers import TIME, checks_of, flat, run_of
from tests.support import REPO, SHARED, needs_shared

FAULT = object()


def search(
    count, measure, metric="", parallel=None, approximate=False, metrics=("lm loss", "iteration-time")
):
    """`measure` gives a commit's loss and time, or how it crashes. Returns the last decision and the probes."""
    commits = [Commit(f"{number:010}", "") for number in range(count + 1)]
    question, probes = Question(commits, Checks(metrics, approximate), metric, parallel, 4), []
    while (decision := decide(question, probes)).step.probes and len(probes) < 60:
        probes += [probe(at, measure(at), metrics) for at in decision.step.probes]
    return decision, [one.at for one in probes]


def probe(at, outcome, metrics):
    if outcome is FAULT:
        return Probe(at, Path(), Result("job", Status.CLUSTER_FAULT))
    if isinstance(outcome, str):
        return Probe(at, Path(), Result("job", Status.CRASHED, reason=outcome))
    values = zip(metrics, outcome, strict=False)
    series = {name: Series(dict.fromkeys(range(1, 9), float(value))) for name, value in values}
    return Probe(at, Path(), Result("job", Status.PASSED), (Measurements(series),))


def noise(seed, size=0.01):
    rng = random.Random(seed)
    return lambda: rng.lognormvariate(0, size)


@pytest.mark.parametrize("first_broken", [17])
def test_forty_commits_with_five_broken_take_twelve_runs_wherever_the_culprit_is(first_broken):
    broken = range(first_broken, first_broken + 5)
    for culprit in range(1, 41):
        decision, runs = search(
            40, lambda at, c=culprit: "no" if at in broken else (1 + (at >= c),), metrics=("lm loss",)
        )
        is_hidden = broken[0] <= culprit <= broken[-1] + 1
        assert decision.step.candidates == ((*broken, broken[-1] + 1) if is_hidden else (culprit,))
        assert len(runs) <= (14 if is_hidden else 12)


def test_several_at_once_find_the_same_commit():
    for culprit in (1, 2, 17, 30):
        decision, _ = search(30, lambda at, c=culprit: (1 + (at >= c), 1), parallel=4)
        assert decision.step.candidates == (culprit,)


def test_a_crash_that_is_sought_is_told_from_another_crash():
    def measure(at):
        return (
            "ImportError: x" if 8 <= at <= 11 else f"/tmp/{at}/a.py:{at}: KeyError" if at >= 15 else (at, 1)
        )

    decision, runs = search(20, measure)
    assert (decision.step.candidates, decision.step.also) == ((15,), None)
    assert 10 in runs and "KeyError" in decision.reason
    assert "leave out --metric" in search(20, measure, "lm loss")[0].reason


def test_a_nan_is_sought_at_the_bad_end_and_stepped_around_elsewhere():
    assert search(9, lambda at: (math.nan if at >= 4 else 1, 1))[0].step.candidates == (4,)
    assert search(9, lambda at: (math.nan if at == 4 else 1 + (at >= 7), 1))[0].step.candidates == (7,)


def test_a_fault_of_the_cluster_is_no_evidence():
    faults = {0: 1, 5: 2}

    def measure(at):
        faults[at] = faults.get(at, 0) - 1
        return FAULT if faults[at] >= 0 else (1 + (at >= 5), 1)

    decision, runs = search(10, measure)
    assert (decision.step.candidates, runs.count(5), decision.broken) == ((5,), 3, set())


def test_ends_that_cannot_be_told_apart_name_nobody():
    decision, runs = search(10, lambda at: (1,), metrics=("lm loss",))
    assert (decision.step.candidates, runs) == ((), [0, 10])
    assert "do not differ" in decision.reason
    jitter = noise(6)
    decision, runs = search(10, lambda at: (1, jitter()))
    assert not decision.step.candidates and "do not differ by more than their noise" in decision.reason
    assert "good end does not log lm loss" in search(10, lambda at: (1, 1)[:at])[0].reason
    assert "good end does not run well" in search(10, lambda at: "no")[0].reason


def test_a_crash_by_chance_at_the_bad_end_blames_nobody():
    crashes = iter(["Segmentation fault"])
    decision, _ = search(10, lambda at: (at == 10 and next(crashes, None)) or (1, 1))
    assert not decision.step.candidates and "flaky" in decision.reason


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_noisy_loss_is_searched_by_its_level_even_if_the_test_claims_to_be_deterministic(is_declared):
    jitter = noise(2, 1e-4)
    decision, _ = search(30, lambda at: (jitter() * (1.001 if at >= 21 else 1), 1), approximate=is_declared)
    assert decision.step.candidates == (21,)
    assert any("not deterministic" in note for note in decision.notes) != is_declared


def test_the_metric_decides_which_change_is_sought():
    jitter = noise(3)

    def measure(at):
        return "no" if at in (12, 13) else (1 + (at >= 5), jitter() * (1.08 if at >= 20 else 1))

    assert search(30, measure)[0].step.candidates == (5,)
    decision, _ = search(30, measure, "iteration-time")
    assert decision.step.candidates == (20,) and 0.95 <= decision.step.confidence < 1
    assert "iteration-time went from" in decision.reason


def test_broken_commits_hide_a_slowdown_too():
    jitter = noise(4)
    decision, _ = search(30, lambda at: "no" if at in (12, 13) else (1, jitter() * (1.08 if at >= 13 else 1)))
    assert (decision.step.candidates, decision.step.probes) == ((12, 13, 14), ())


def test_neither_side_is_starved_of_runs():
    jitter = noise(1, 0.25)
    decision, runs = search(3, lambda at: (1, jitter() * (1 + (at >= 1))), parallel=1)
    assert decision.step.candidates == (1,) and runs.count(0) * 5 >= len(runs)


def test_two_slowdowns_are_said_to_be_two():
    jitter = noise(5, 0.003)
    step = search(40, lambda at: (1, jitter() * (1 + 0.1 * (at >= 10) + 0.1 * (at >= 30))))[0].step
    (other,) = {10, 30} - set(step.candidates)
    assert step.also[0] < other <= step.also[1]


def test_a_metric_that_the_good_end_lacks_is_left_out_and_named():
    decision, _ = search(8, lambda at: (1,) if at < 3 else (1 + (at >= 6), 1))
    assert decision.step.candidates == (6,)
    assert decision.notes == ("The good end does not log iteration-time, which is left out.",)


@needs_shared
def test_the_benchmark_holds_on_a_few_trials():
    measure = runpy.run_path(str(REPO / "benchmarks/bisect_noise.py"))["measure"]
    samples = json.loads((SHARED / "noise/step_time.json").read_text())
    _, right, runs, rounds = measure(samples, 0.05, 15)
    assert right >= 0.93 and runs <= 30 and rounds <= 8
    assert measure(samples, 0, 3)[0] == 0


@pytest.mark.parametrize(
    ("rule", "slow_steps"), [(None, {20: 200}), ("statistic: p95", dict.fromkeys(range(5, 41, 5), 2))]
)
def test_it_finds_what_the_rule_fails_although_the_median_stays(rule, slow_steps):
    commits = [Commit(f"{number:010}", "") for number in range(9)]
    question, probes = Question(commits, checks_of(TIME, rule=rule), "", None, 4), []
    while (decision := decide(question, probes)).step.probes and len(probes) < 60:
        for at in decision.step.probes:
            run = run_of(flat(1.0, 40) | (slow_steps if at >= 5 else {}), TIME)
            probes.append(Probe(at, Path(), Result("job", Status.PASSED), (run,)))
    assert decision.step.candidates == (5,)
