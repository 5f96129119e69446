"""How often `ci-gen explain` finds a planted bug's step, phase, name and rank, and what tracing costs.

Needs torch, transformers and lightning. Usage: python benchmarks/explain.py [costs | NAME...]
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.explain.planted import BUGS, JOB, REFACTORINGS, TRAINERS, edit, is_right, make_trainer, measure


def explain(name, change):
    with tempfile.TemporaryDirectory() as root:
        make_trainer(root, change.trainer)
        edit(root, change.edits)
        command = [sys.executable, "-m", "ci_gen", "explain", JOB, "--format=json"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    answer = json.loads(done.stdout)
    difference = answer["first_difference"]
    right = (
        is_right(change, difference)
        and answer["coverage"][0].startswith("Traced")
        and not answer["coverage"][1:]
    )
    print(f"{'right' if right else 'WRONG'}  {name:22} {answer['runs']} runs  {difference}", flush=True)
    return right


def accuracy(label, changes, names):
    chosen = {name: change for name, change in changes.items() if name in names or not names}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        right = sum(pool.map(explain, chosen, chosen.values()))
    print(f"{label}: {right} of {len(chosen)} right")


def costs():
    for trainer in TRAINERS:
        with tempfile.TemporaryDirectory() as root:
            plain, traced, size = measure(Path(root), trainer, steps=100)
        ratio = traced["seconds"] / plain["seconds"]
        print(
            f"{trainer:10} a step takes {plain['seconds'] * 1000:.2f} ms, and {ratio:.1f} times that traced"
        )
        is_same = plain["weights"] == traced["weights"]
        print(f"{'':10} {size / 1e6:.1f} MB for 100 steps; same weights: {is_same}")


if __name__ == "__main__":
    names = sys.argv[1:]
    if names != ["costs"]:
        accuracy("bugs", BUGS, names)
        accuracy("refactorings", REFACTORINGS, names)
    if names in ([], ["costs"]):
        costs()
