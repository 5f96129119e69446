"""How often --against is red on timings, with three repeats a side.

Each run's level is drawn from the run-to-run noise of real step times, in ../shared or $CI_GEN_SHARED.
"""

import json
import math
import os
import random
from pathlib import Path

from ci_gen.compare.checks import Checks
from ci_gen.judge.other_runs import commit_reference, compare_all_repeats
from ci_gen.metrics.series import Measurements, Series

SHARED = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parent.parent.parent / "shared"))
CHECKS = Checks(("iteration-time",))
PAIRS, REPEATS = 4000, 3


def side(chance, noise, factor):
    levels = (factor * math.exp(chance.choice(noise)) for _ in range(REPEATS))
    return tuple(Measurements({"iteration-time": Series(dict.fromkeys(range(1, 21), one))}) for one in levels)


if __name__ == "__main__":
    chance, noise = random.Random(0), json.loads((SHARED / "noise/step_time.json").read_text())
    for slowdown, goal in ((0, "at most 2%"), (0.08, "at least 93%")):
        red = 0
        for _ in range(PAIRS):
            base = commit_reference(side(chance, noise, 1), CHECKS)
            red += not next(compare_all_repeats(base, side(chance, noise, 1 + slowdown), CHECKS)).passed
        print(f"{slowdown:4.0%} slower: red on {red / PAIRS:6.1%} of {PAIRS:,} pairs   goal: {goal}")
