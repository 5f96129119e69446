"""The searches, and what they make of probes, with no job run."""

import json
import math
import random
import runpy
from pathlib import Path

import pytest

from ci_gen.bisect.commits import Commit
from ci_gen.bisect.decide import decide
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectQuestion
from ci_gen.compare.checks import Checks
from ci_gen.metrics.series import Measurements, Series
from ci_gen.results.result import Attempt, Cause, Result, Status
from tests.makers import TIME, checks_of, entry, flat, golden_from, run_of
from tests.support import REPO, SHARED, needs_shared

FAULT = object()


def search(
    count, measure, metric="", parallel=None, approximate=False, metrics=("lm loss", "iteration-time")
):
    """`measure` gives a commit's loss and time, or how it crashes. Returns the last decision and the probes."""
    commits = [Commit(f"{number:010}", "") for number in range(count + 1)]
    question, probes = BisectQuestion(commits, Checks(metrics, approximate), metric, parallel, 4), []
    decision = decide(question, probes)
    while decision.state.next_commits and len(probes) < 60:
        probes += [probe(at, measure(at), metrics) for at in decision.state.next_commits]
        decision = decide(question, probes, decision.located)
    return decision, [one.index for one in probes]


def probe(at, outcome, metrics):
    if outcome is FAULT:
        return Probe(at, Path(), Result("job", Status.CLUSTER_FAULT))
    if isinstance(outcome, str):
        attempt = Attempt(1, Cause.APPLICATION_ERROR, error_line=outcome)
        return Probe(at, Path(), Result("job", Status.CRASHED, reason=outcome, attempts=(attempt,)))
    values = zip(metrics, outcome, strict=False)
    series = {name: Series(dict.fromkeys(range(1, 9), float(value))) for name, value in values}
    return Probe(at, Path(), Result("job", Status.PASSED), (Measurements(series),))


def noise(seed, size=0.01):
    rng = random.Random(seed)
    return lambda: rng.lognormvariate(0, size)


@pytest.mark.slow
@pytest.mark.parametrize("first_broken", [17])
def test_forty_commits_with_five_broken_take_fourteen_runs_wherever_the_culprit_is(first_broken):
    broken = range(first_broken, first_broken + 5)
    for culprit in range(1, 41):
        decision, runs = search(
            40, lambda at, c=culprit: "no" if at in broken else (1 + (at >= c),), metrics=("lm loss",)
        )
        is_hidden = broken[0] <= culprit <= broken[-1] + 1
        assert decision.state.candidates == ((*broken, broken[-1] + 1) if is_hidden else (culprit,))
        assert len(runs) <= (16 if is_hidden else 14)


def test_several_at_once_find_the_same_commit():
    for culprit in (1, 2, 17, 30):
        decision, _ = search(30, lambda at, c=culprit: (1 + (at >= c), 1), parallel=4)
        assert decision.state.candidates == (culprit,)


def test_a_crash_that_is_sought_is_told_from_another_crash():
    def measure(at):
        return (
            "ImportError: x" if 8 <= at <= 11 else f"/tmp/{at}/a.py:{at}: KeyError" if at >= 15 else (at, 1)
        )

    decision, runs = search(20, measure)
    assert (decision.state.candidates, len(decision.changes)) == ((15,), 1)
    assert {8, 9, 10, 11} & set(runs) and "KeyError" in decision.reason
    assert "leave out --metric" in search(20, measure, "lm loss")[0].reason


def test_a_nan_is_sought_at_the_bad_end_and_stepped_around_elsewhere():
    assert search(9, lambda at: (math.nan if at >= 4 else 1, 1))[0].state.candidates == (4,)
    assert search(9, lambda at: (math.nan if at == 4 else 1 + (at >= 7), 1))[0].state.candidates == (7,)


def test_a_fault_of_the_cluster_is_no_evidence():
    faults = {0: 1, 5: 2}

    def measure(at):
        faults[at] = faults.get(at, 0) - 1
        return FAULT if faults[at] >= 0 else (1 + (at >= 5), 1)

    decision, runs = search(10, measure)
    assert (decision.state.candidates, runs.count(5), decision.broken) == ((5,), 4, set())


def test_ends_that_cannot_be_told_apart_name_nobody():
    decision, runs = search(10, lambda at: (1,), metrics=("lm loss",))
    assert (decision.state.candidates, runs) == ((), [0, *[10] * 6])
    assert "do not differ" in decision.reason
    jitter = noise(6)
    decision, runs = search(10, lambda at: (1, jitter()))
    assert not decision.state.candidates and "do not differ by more than their noise" in decision.reason
    assert "good commit does not log lm loss" in search(10, lambda at: (1, 1)[:at])[0].reason
    assert "good commit does not run well" in search(10, lambda at: "no")[0].reason


def test_a_crash_by_chance_at_the_bad_end_blames_nobody():
    crashes = iter(["Segmentation fault"])
    decision, _ = search(10, lambda at: (at == 10 and next(crashes, None)) or (1, 1))
    assert not decision.state.candidates and "flaky" in decision.reason


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_noisy_loss_is_searched_by_its_level_even_if_the_test_claims_to_be_deterministic(is_declared):
    jitter = noise(2, 1e-4)
    decision, _ = search(30, lambda at: (jitter() * (1.001 if at >= 21 else 1), 1), approximate=is_declared)
    assert decision.state.candidates == (21,)
    assert any("not deterministic" in note for note in decision.notes) != is_declared


def test_the_metric_decides_which_change_is_sought():
    jitter = noise(3)

    def measure(at):
        return "no" if at in (12, 13) else (1 + (at >= 5), jitter() * (1.08 if at >= 20 else 1))

    assert search(30, measure)[0].state.candidates == (5,)
    decision, _ = search(30, measure, "iteration-time")
    assert decision.state.candidates == (20,) and 0.95 <= decision.state.confidence < 1
    assert "iteration-time went from" in decision.reason


def test_broken_commits_hide_a_slowdown_too():
    jitter = noise(4)
    decision, _ = search(30, lambda at: "no" if at in (12, 13) else (1, jitter() * (1.08 if at >= 13 else 1)))
    assert (decision.state.candidates, decision.state.next_commits) == ((12, 13, 14), ())


def test_neither_side_is_starved_of_runs():
    jitter = noise(1, 0.25)
    decision, runs = search(3, lambda at: (1, jitter() * (1 + (at >= 1))), parallel=1)
    assert decision.state.candidates == (1,) and runs.count(0) * 5 >= len(runs)


@pytest.mark.slow
def test_two_slowdowns_are_said_to_be_two():
    jitter = noise(5, 0.003)
    decision, _ = search(40, lambda at: (1, jitter() * (1 + 0.1 * (at >= 10) + 0.2 * (at >= 30))))
    first, second = decision.changes
    assert decision.state.candidates == first.candidates == (10,) and 30 in second.candidates


def levels(changes, at):
    """The value at a commit, where `changes` gives the value from each of some commits on."""
    return changes[max(commit for commit in changes if commit <= at)]


@pytest.mark.parametrize("first", [2, 9, 14])
def test_a_change_that_was_undone_is_not_the_culprit(first):
    losses = {0: 1, first: 2, first + 6: 1, 27: 3}
    decision, _ = search(30, lambda at: (levels(losses, at),), metrics=("lm loss",))
    assert decision.state.candidates == (27,)
    assert [change.is_undone for change in decision.changes[:-1]] in ([], [True, True])


def test_every_change_of_the_values_is_reported_and_the_first_is_blamed():
    decision, _ = search(30, lambda at: (levels({0: 1, 4: 2, 11: 3, 25: 4}, at),), metrics=("lm loss",))
    assert [change.candidates for change in decision.changes] == [(4,), (11,), (25,)]
    assert decision.state.candidates == (4,)
    assert "differs from the commit before it" in decision.changes[1].evidence


def test_values_that_change_at_every_commit_do_not_use_up_the_runs():
    decision, runs = search(200, lambda at: (1 + at,), metrics=("lm loss",))
    assert (decision.state.candidates, decision.state.next_commits) == ((1,), ()) and len(runs) < 20


@pytest.mark.parametrize(
    ("times", "culprit"),
    [
        ({0: 1, 5: 0.7, 20: 0.8}, (20,)),  # the bad commit is still faster than the good one
        ({0: 1, 5: 1.1, 20: 0.5}, (5,)),
        ({0: 1, 5: 0.7}, ()),
        ({0: 1, 8: 1.5, 18: 1, 25: 1.1}, (25,)),
    ],
)
def test_an_improvement_is_never_blamed(times, culprit):
    jitter = noise(7, 0.003)
    decision, _ = search(30, lambda at: (1, jitter() * levels(times, at)), parallel=1)
    assert decision.state.candidates == culprit


def test_a_commit_that_trades_time_for_memory_is_blamed_for_the_time():
    jitter, metrics = noise(8, 0.003), ("iteration-time", "peak_memory")
    decision, _ = search(
        20, lambda at: (jitter() * (1.1 if at >= 7 else 1), 5 if at >= 7 else 8), metrics=metrics
    )
    assert decision.state.candidates == (7,) and decision.reason.startswith("iteration-time went from")


def test_values_that_are_wrong_only_in_some_runs_are_searched_as_a_failure():
    rng = random.Random(1)
    decision, _ = search(
        16, lambda at: (1 + rng.random() * (at >= 6 and rng.random() < 0.5),), metrics=("lm loss",)
    )
    assert decision.state.candidates == (6,) and "runs since" in decision.reason


def test_a_crash_that_the_good_commit_has_too_blames_nobody():
    rng = random.Random(4)
    decision, _ = search(16, lambda at: "a race" if rng.random() < 0.5 else (1,), metrics=("lm loss",))
    assert not decision.state.candidates and "the good commit" in decision.reason


@pytest.mark.parametrize(
    ("fault", "least_right", "most_runs"),
    [("another loss", 40, 9), ("an import error", 40, 9), ("a crash in 50% of runs", 36, 60)],
)
def test_the_benchmark_of_crashes_holds_on_a_few_trials(fault, least_right, most_runs):
    trials = runpy.run_path(str(REPO / "benchmarks/bisect_crashes.py"))["measure"](fault, 40)
    assert sum(one.is_right for one in trials) >= least_right
    assert sum(one.is_wrong for one in trials) <= 1 and max(one.runs for one in trials) <= most_runs


def test_a_metric_that_the_good_end_lacks_is_left_out_and_named():
    decision, _ = search(8, lambda at: (1,) if at < 3 else (1 + (at >= 6), 1))
    assert decision.state.candidates == (6,)
    assert decision.notes == ("The good commit does not log iteration-time, which is left out.",)


@pytest.mark.slow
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
    question, probes = BisectQuestion(commits, checks_of(TIME, rule=rule), "", None, 4), []
    while (decision := decide(question, probes)).state.next_commits and len(probes) < 60:
        for at in decision.state.next_commits:
            run = run_of(flat(1.0, 40) | (slow_steps if at >= 5 else {}), TIME)
            probes.append(Probe(at, Path(), Result("job", Status.PASSED), (run,)))
    assert decision.state.candidates == (5,)


def test_a_label_that_contains_the_name_of_another_metric_does_not_get_its_rule():
    commits = [Commit(f"{number:010}", "") for number in range(9)]
    question, probes = BisectQuestion(commits, Checks(("latency", "throughput")), "", None, 4), []
    decision = decide(question, probes)
    while decision.state.next_commits and len(probes) < 60:
        for at in decision.state.next_commits:
            latency = Series({"max_throughput": 1.5 if at >= 5 else 1.0, "single_request": 1.0})
            run = Measurements({"latency": latency, "throughput": Series({"run": 100.0})})
            probes.append(Probe(at, Path(), Result("job", Status.PASSED), (run,)))
        decision = decide(question, probes, decision.located)
    assert decision.state.candidates == (5,)
    assert decision.reason.startswith("latency of max_throughput went from")


@pytest.mark.parametrize("added_at", [5, 99], ids=["added with the change", "never added"])
def test_a_golden_that_lacks_the_changed_metric_does_not_excuse_the_change(added_at):
    def golden_at(commit):
        entries = {"lm loss": entry(flat(1.0, 8))}
        if int(commit.hash) >= added_at:
            entries[TIME] = entry(flat(1.5, 8))
        return golden_from(entries)

    commits, metrics = [Commit(f"{number:010}", "") for number in range(9)], ("lm loss", TIME)
    question, probes = BisectQuestion(commits, Checks(metrics), "", None, 4, golden_at), []
    decision = decide(question, probes)
    while decision.state.next_commits and len(probes) < 60:
        probes += [probe(at, (1, 1.5 if at >= 5 else 1), metrics) for at in decision.state.next_commits]
        decision = decide(question, probes, decision.located)
    assert decision.state.candidates == (5,)
    assert decision.changes[0].accepted_at is None
