"""Measures how often `bisect` finds a slowdown under real run-to-run noise, and at what cost.

It drives the real search over 64 commits, 4 at once. Usage: python benchmarks/bisect_noise.py [trials [seed]]
"""

import json
import math
import os
import random
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from ci_gen.bisect.noisy_model import next_noisy_state
from ci_gen.bisect.noisy_quantities import Quantity

SHARED = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parents[2] / "shared"))
COMMITS = 64
PARALLEL = 4
MAX_RUNS = 60
DEFAULT_TRIALS = 400


class Trial(NamedTuple):
    """The result of one simulated bisection, or the mean of several."""

    named_a_commit: float
    is_right: float
    runs: float
    rounds: float


def run_trial(noise, slowdown, rng):
    """Bisect a history in which a random commit causes the slowdown. `noise` has samples of log(time)."""
    culprit = rng.randint(1, COMMITS)
    observations = []
    rounds = 0
    next_commits = (0, COMMITS) * (PARALLEL // 2)
    while next_commits and len(observations) < MAX_RUNS:
        for index in next_commits:
            level = 1 + slowdown if index >= culprit else 1
            observations.append((index, level * math.exp(rng.choice(noise))))
        quantity = Quantity(observations, min_noise=0.001)
        state = next_noisy_state(COMMITS + 1, [quantity], broken=(), parallel=PARALLEL)
        next_commits = state.next_commits
        rounds += 1

    named_a_commit = not next_commits and len(state.candidates) == 1
    is_right = named_a_commit and slowdown > 0 and state.candidates == (culprit,)
    return Trial(named_a_commit, is_right, len(observations), rounds)


def measure(noise, slowdown, trials=DEFAULT_TRIALS, seed=0):
    """Return the mean of each field over this many trials."""
    rng = random.Random(seed)
    results = [run_trial(noise, slowdown, rng) for _ in range(trials)]
    means = [statistics.fmean(column) for column in zip(*results, strict=True)]
    return Trial(*means)


def main():
    path = SHARED / "noise" / "step_time.json"
    if not path.exists():
        print(f"bisect: skipped, since {path} is not there")
        return
    noise = json.loads(path.read_text())
    arguments = [int(word) for word in sys.argv[1:]]
    print(f"{'slowdown':10}{'named':>8}{'right':>8}{'runs':>7}{'rounds':>8}")
    for slowdown in (0.05, 0):
        named, right, runs, rounds = measure(noise, slowdown, *arguments)
        print(f"{slowdown:<10.0%}{named:8.1%}{right:8.1%}{runs:7.1f}{rounds:8.1f}")


if __name__ == "__main__":
    main()
