"""Measures how often `bisect` finds an intermittent crash, and whether its confidence is deserved.

It drives the real search over 32 commits, one run at a time.
Usage: python benchmarks/bisect_crashes.py [trials [seed]]
"""

import random
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from ci_gen.bisect.commits import Commit
from ci_gen.bisect.decide import decide
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectQuestion
from ci_gen.compare.checks import Checks
from ci_gen.metrics.series import Measurements, Series
from ci_gen.results.result import Attempt, Cause, Result, Status


class Fault(NamedTuple):
    """What the culprit introduces."""

    error: str | None  # None stands for a different loss, without a crash.
    rate: float  # The fraction of the runs that it affects.


class Trial(NamedTuple):
    """The result of one simulated bisection. One that names no commit is neither right nor wrong."""

    is_right: bool
    is_wrong: bool
    confidence: float  # As it stated, or 0 if it named no commit.
    runs: int


COMMITS = [Commit(f"{number:010}", "") for number in range(33)]
MAX_RUNS = 60
DEFAULT_TRIALS = 1000
RACE = "RuntimeError: CUDA error: an illegal memory access was encountered"
FAULTS = {
    "another loss": Fault(None, 1),
    "an import error": Fault("ImportError: cannot import name 'fused'", 1),
    "a crash in every run": Fault(RACE, 1),
    "a crash in 80% of runs": Fault(RACE, 0.8),
    "a crash in 50% of runs": Fault(RACE, 0.5),
    "a crash in 20% of runs": Fault(RACE, 0.2),
}


def simulate_probe(index, is_affected, fault):
    """Return the probe that a run of this commit would give."""
    if is_affected and fault.error:
        attempt = Attempt(1, Cause.APPLICATION_ERROR, error_line=fault.error)
        return Probe(index, Path(), Result("job", Status.CRASHED, reason=fault.error, attempts=(attempt,)))
    loss = 2.0 if is_affected else 1.0
    run = Measurements({"loss": Series({1: loss})})
    return Probe(index, Path(), Result("job", Status.PASSED), (run,))


def run_trial(fault, rng):
    """Bisect a history in which a random commit introduces the fault."""
    culprit = rng.randint(1, len(COMMITS) - 1)
    question = BisectQuestion(COMMITS, Checks(("loss",)), metric="", parallel=None, usual_parallel=1)
    probes = []
    state = decide(question, probes).state
    while state.next_commits and len(probes) < MAX_RUNS:
        for index in state.next_commits:
            is_affected = index >= culprit and rng.random() < fault.rate
            probes.append(simulate_probe(index, is_affected, fault))
        state = decide(question, probes).state

    if state.next_commits or len(state.candidates) != 1:
        return Trial(is_right=False, is_wrong=False, confidence=0, runs=len(probes))
    is_right = state.candidates == (culprit,)
    return Trial(is_right, not is_right, state.confidence, len(probes))


def measure(fault_name, trials=DEFAULT_TRIALS, seed=0):
    """Return the trials for one of the `FAULTS`."""
    rng = random.Random(seed)
    return [run_trial(FAULTS[fault_name], rng) for _ in range(trials)]


def main():
    arguments = [int(word) for word in sys.argv[1:]]
    print(f"{'the culprit brings':24}{'right':>8}{'wrong':>8}{'runs':>7}{'stated':>9}{'deserved':>10}")
    for fault_name in FAULTS:
        trials = measure(fault_name, *arguments)
        right = statistics.fmean(trial.is_right for trial in trials)
        wrong = statistics.fmean(trial.is_wrong for trial in trials)
        runs = statistics.fmean(trial.runs for trial in trials)
        stated = statistics.fmean(trial.confidence for trial in trials if trial.confidence)
        deserved = right / (right + wrong)
        print(f"{fault_name:24}{right:8.1%}{wrong:8.1%}{runs:7.1f}{stated:9.1%}{deserved:10.1%}")


if __name__ == "__main__":
    main()
