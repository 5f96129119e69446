"""How often `bisect` finds a crash that comes only in some runs, and whether its confidence is deserved.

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
from ci_gen.results.result import Result, Status

COMMITS = [Commit(f"{number:010}", "") for number in range(33)]
MAX_RUNS = 60
RACE = "RuntimeError: CUDA error: an illegal memory access was encountered"
# What the culprit brings in: how a run then ends, and in which share of the runs.
FAULTS = {
    "another loss": (None, 1),
    "an import error": ("ImportError: cannot import name 'fused'", 1),
    "a crash in every run": (RACE, 1),
    "a crash in 80% of runs": (RACE, 0.8),
    "a crash in 50% of runs": (RACE, 0.5),
    "a crash in 20% of runs": (RACE, 0.2),
}


class Trial(NamedTuple):
    is_right: bool
    is_wrong: bool
    confidence: float  # as stated, if it named a commit
    runs: int


def run(at, is_hit, error):
    if is_hit and error:
        return Probe(at, Path(), Result("job", Status.CRASHED, reason=error))
    loss = Series({1: 2.0 if is_hit else 1.0})
    return Probe(at, Path(), Result("job", Status.PASSED), (Measurements({"loss": loss}),))


def trial(error, rate, rng):
    culprit = rng.randint(1, len(COMMITS) - 1)
    question, probes = BisectQuestion(COMMITS, Checks(("loss",)), "", None, 1), []
    state = decide(question, probes).state
    while state.probes and len(probes) < MAX_RUNS:
        probes += [run(at, at >= culprit and rng.random() < rate, error) for at in state.probes]
        state = decide(question, probes).state
    is_named = not state.probes and len(state.candidates) == 1
    is_right = is_named and state.candidates == (culprit,)
    return Trial(is_right, is_named and not is_right, state.confidence if is_named else 0, len(probes))


def measure(fault, trials, seed=0):
    rng = random.Random(seed)
    return [trial(*FAULTS[fault], rng) for _ in range(trials)]


def main():
    numbers = [int(word) for word in sys.argv[1:]] or [1000]
    print(f"{'the culprit brings':24}{'right':>8}{'wrong':>8}{'runs':>7}{'stated':>9}{'deserved':>10}")
    for fault in FAULTS:
        trials = measure(fault, *numbers)
        right, wrong, _, runs = map(statistics.fmean, zip(*trials, strict=True))
        stated = statistics.fmean(one.confidence for one in trials if one.confidence)
        print(f"{fault:24}{right:8.1%}{wrong:8.1%}{runs:7.1f}{stated:9.1%}{right / (right + wrong):10.1%}")


if __name__ == "__main__":
    main()
