"""How well noise bands tell real run-to-run noise from small regressions.

Leave-one-out on recorded loss curves: calibrate on all of a family's runs but one, then judge that run as it
is, drifting to +0.1%, and learning 5% more slowly. Usage: python benchmarks/noise.py [families.json]
"""

import itertools
import json
import os
import sys
import zlib
from pathlib import Path

from ci_gen.compare.checks import Checks
from ci_gen.compare.difference import Shape, difference_of
from ci_gen.compare.runs import compare
from ci_gen.golden.refresh import refresh
from ci_gen.metrics.series import Measurements, Series

SHARED = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parents[2] / "shared"))
CHECKS = Checks(metrics=("lm loss",), approximate=True)


def as_run(curve):
    return Measurements({"lm loss": Series(dict(enumerate(curve, 1)))})


def variants(curve):
    drifting = [loss * (1 + 0.001 * index / (len(curve) - 1)) for index, loss in enumerate(curve)]
    slower = [curve[0] + 0.95 * (loss - curve[0]) for loss in curve]
    return curve, drifting, slower


def failure_rates(families, banded=True):
    """The number of runs, then the share that fails as it is, drifting, and slower."""
    outcomes = []
    for curves in families:
        for index, curve in enumerate(curves):
            others = [as_run(other) for other in curves[:index] + curves[index + 1 :]]
            made = refresh(
                Path("no-golden-yet"), others if banded else others[:1], CHECKS, {}, None, force=False
            )
            golden = made.new
            outcomes.append(
                [
                    not compare(golden.reference(CHECKS.metrics), as_run(run), CHECKS).passed
                    for run in variants(curve)
                ]
            )
    return len(outcomes), *(sum(column) / len(outcomes) for column in zip(*outcomes, strict=True))


def shape_rates(families):
    """Of neighbouring runs: their number, the share that reads as scatter, and as a shift once one drifts."""
    pairs = [pair for curves in families for pair in itertools.pairwise(curves)]

    def difference(first, second):
        return difference_of(range(1, len(first) + 1), first, second)

    scatter = sum(difference(first, second).shape is Shape.SCATTER for first, second in pairs)
    steady = sum(difference(first, variants(second)[1]).is_steady for first, second in pairs)
    return len(pairs), scatter / len(pairs), steady / len(pairs)


def is_held_out(family):
    """The method's constants were chosen without these. All recordings of one test fall on the same side."""
    return zlib.crc32(family.rsplit("-", 2)[0].encode()) % 2 == 1


def main():
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else SHARED / "noise" / "families.json"
    if not path.exists():
        print(f"noise: skipped, since {path} is not there")
        return
    families = json.loads(path.read_text())
    rows = {
        "noise band, all families": failure_rates(families.values()),
        "  held out": failure_rates(runs for name, runs in families.items() if is_held_out(name)),
        "5% rule, all families": failure_rates(families.values(), banded=False),
    }
    print(f"{'':26}{'runs':>5}{'false alarms':>14}{'drift caught':>14}{'slower caught':>15}")
    for title, (runs, alarms, drift, slower) in rows.items():
        print(f"{title:26}{runs:5}{alarms:14.1%}{drift:14.1%}{slower:15.1%}")
    pairs, scatter, steady = shape_rates(families.values())
    print(f"\nOf {pairs} neighbouring pairs, {scatter:.1%} read as scatter   goal: at least 88%")
    print(f"Once one drifts to +0.1%, {steady:.1%} read as a steady shift   goal: at least 95%")


if __name__ == "__main__":
    main()
