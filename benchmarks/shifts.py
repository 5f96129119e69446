"""How well `history` finds shifts in real benchmark series.

Each quiet stretch is judged as it is, and raised by 1, 2 and 5% from one run on. A hit is within 5 runs.
Alarms that are not yet certain count too. Usage: python benchmarks/shifts.py
"""

import json
import math
import os
import random
from pathlib import Path

from ci_gen.history.creep import level_changes

NOISE = Path(os.environ.get("CI_GEN_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "noise"


def alarms(stretch, shift, runs=None):
    values = [
        value * (1 + shift * (run >= stretch["plant_at"])) for run, value in enumerate(stretch["values"])
    ]
    found = [point.at for point in level_changes(values[:runs])]
    return len(found), shift > 0 and any(abs(at - stretch["plant_at"]) <= 5 for at in found)


def measure(stretches):
    """Precision, recall, F1, the share of quiet stretches alarmed, and of 5% shifts shown in 3 runs."""
    quiet = [alarms(stretch, 0) for stretch in stretches]
    planted = [alarms(stretch, shift) for stretch in stretches for shift in (0.01, 0.02, 0.05)]
    early = [alarms(stretch, 0.05, stretch["plant_at"] + 3)[1] for stretch in stretches]
    hits = sum(is_hit for _, is_hit in planted)
    precision, recall = hits / sum(count for count, _ in quiet + planted), hits / len(planted)
    alarmed = sum(count > 0 for count, _ in quiet) / len(quiet)
    return precision, recall, 2 * precision * recall / (precision + recall), alarmed, sum(early) / len(early)


def creeps_found(stretches, total):
    """The share of stretches that show a creep, once they rise steadily by this much in all."""
    found = 0
    for stretch in stretches:
        values = [value * (1 + total * run / 99) for run, value in enumerate(stretch["values"])]
        found += any(point.is_gradual for point in level_changes(values))
    return found / len(stretches)


def drawn_stretches(noise):
    """From another project's noise, in a random order."""
    rng = random.Random(0)
    return [
        {"plant_at": rng.randint(25, 75), "values": [math.exp(rng.choice(noise)) for _ in range(100)]}
        for _ in range(400)
    ]


def main():
    if not NOISE.exists():
        print(f"shifts: skipped, since {NOISE} is not there")
        return
    sets = {
        "CUDA.jl's series": json.loads((NOISE / "gpu_benchmarks.json").read_text()),
        "Megatron-LM's noise": drawn_stretches(json.loads((NOISE / "step_time.json").read_text())),
    }
    print(f"{'':20}{'precision':>10}{'recall':>8}{'F1':>6}{'quiet alarmed':>15}{'5% after 3 runs':>17}")
    for title, stretches in sets.items():
        print("{:20}{:10.2f}{:8.2f}{:6.2f}{:15.1%}{:17.1%}".format(title, *measure(stretches)))
    for title, stretches in sets.items():
        shares = ", ".join(f"{creeps_found(stretches, total):.1%} at {total:.0%}" for total in (0, 0.05, 0.1))
        print(f"{title:20} called a creep: {shares}")


if __name__ == "__main__":
    main()
