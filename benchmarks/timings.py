"""How often a test's timing is red, with and without the runs that confirm a failure.

Each run's level is drawn from the run-to-run noise of real step times, in ../shared or $CI_GEN_SHARED.
A trial makes a new golden, and judges a test of one repeat against it.
"""

import json
import math
import os
import random
import statistics
from pathlib import Path
from types import SimpleNamespace

from ci_gen.compare.checks import Checks
from ci_gen.compare.reference import Reference
from ci_gen.golden.calibrate import calibrate_metric
from ci_gen.judge.confirmation import needs_confirmation, needs_third_run
from ci_gen.judge.output import Measured, Repeat
from ci_gen.judge.scoring import Scorer
from ci_gen.metrics.series import Measurements, Series

SHARED = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parent.parent.parent / "shared"))
METRIC = "iteration-time"
CHECKS = Checks((METRIC,))
CASE = SimpleNamespace(checks=CHECKS, train_steps=None, not_compared=None)
TRIALS = 40_000
GOALS = {1: ("3%", "84%"), 5: ("0.5%", "91%")}


def golden_from(runs):
    names = [str(number) for number in range(len(runs))]
    recorded = calibrate_metric(METRIC, runs, names, CHECKS.rule(METRIC), noisy=False)
    return Reference.of_golden({METRIC: recorded.series}, {METRIC: recorded.band})


def score(golden, runs):
    measured = (Measured(Measurements({METRIC: run}), is_finished=True) for run in runs)
    repeats = [Repeat(number, one) for number, one in enumerate(measured, 1)]
    return Scorer(CASE, golden, len(runs), script_compares=False).score(repeats)


def trial(golden, draw):
    """Return whether the first run is red, whether the job is, and how many runs it took."""
    runs = [draw()]
    first = score(golden, runs)
    goes_on = needs_confirmation(first.verdicts, len(runs), CHECKS)
    if not goes_on:
        return bool(first.failure), bool(first.failure), 1
    while goes_on:
        runs.append(draw())
        goes_on = needs_third_run(len(runs), has_newest_passed=not score(golden, runs[-1:]).failure)
    return True, bool(score(golden, runs).failure), len(runs)


def main():
    chance = random.Random(0)
    noise = json.loads((SHARED / "noise/step_time.json").read_text())

    def run(factor=1.0):
        return Series(dict.fromkeys(range(1, 11), factor * math.exp(chance.choice(noise))))

    for golden_runs, goals in GOALS.items():
        cases = (
            ("unchanged", run, f"at most {goals[0]}"),
            ("8% slower", lambda: run(1.08), f"at least {goals[1]}"),
        )
        for name, draw, goal in cases:
            trials = [trial(golden_from([run() for _ in range(golden_runs)]), draw) for _ in range(TRIALS)]
            unconfirmed, red, runs = map(statistics.fmean, zip(*trials, strict=True))
            print(
                f"golden from {golden_runs}, {name}: red on {red:6.2%} in {runs:.2f} runs "
                f"(the first run alone: {unconfirmed:6.2%})   goal: {goal}"
            )


if __name__ == "__main__":
    main()
