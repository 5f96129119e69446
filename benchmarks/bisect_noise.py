"""How often `bisect` finds a slowdown under real run-to-run noise, and at what cost.

It drives the real search over 64 commits, 4 at once. Usage: python benchmarks/bisect_noise.py [trials [seed]]
"""

import json
import math
import os
import random
import statistics
import sys
from pathlib import Path

from ci_gen.bisect.noisy import Quantity, noisy_search

SHARED = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parents[2] / "shared"))
COMMITS, PARALLEL, MAX_RUNS = 64, 4, 60


def trial(noise, slowdown, rng):
    """Whether it named a culprit, whether that was the right one, and its runs and rounds."""
    culprit = rng.randint(1, COMMITS)
    seen, rounds, probes = [], 0, (0, COMMITS) * (PARALLEL // 2)
    while probes and len(seen) < MAX_RUNS:
        seen += [(at, (1 + slowdown * (at >= culprit)) * math.exp(rng.choice(noise))) for at in probes]
        step = noisy_search(COMMITS + 1, [Quantity(seen, 0.001)], (), PARALLEL)
        rounds, probes = rounds + 1, step.probes
    is_named = not probes and len(step.candidates) == 1
    return is_named, is_named and step.candidates == (culprit,) and slowdown > 0, len(seen), rounds


def measure(noise, slowdown, trials, seed=0):
    rng = random.Random(seed)
    rows = [trial(noise, slowdown, rng) for _ in range(trials)]
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def main():
    path = SHARED / "noise" / "step_time.json"
    if not path.exists():
        print(f"bisect: skipped, since {path} is not there")
        return
    noise, numbers = json.loads(path.read_text()), [int(word) for word in sys.argv[1:]] or [400]
    print(f"{'slowdown':10}{'named':>8}{'right':>8}{'runs':>7}{'rounds':>8}")
    for slowdown in (0.05, 0):
        named, right, runs, rounds = measure(noise, slowdown, *numbers)
        print(f"{slowdown:<10.0%}{named:8.1%}{right:8.1%}{runs:7.1f}{rounds:8.1f}")


if __name__ == "__main__":
    main()
