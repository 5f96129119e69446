"""What `compare` and `golden calibrate` cost on long curves, beside parsing their files as JSON.

Whole processes, in turn; the median CPU time of each.
Usage: python benchmarks/long_curves.py [STEPS [ROUNDS]]
"""

import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CI_GEN = [sys.executable, "-m", "ci_gen"]
PARSE = """
import json, sys
for name in sys.argv[1:]:
    with open(name) as file:
        values = list(map(json.loads, file)) if name.endswith("l") else json.load(file)
"""


def write_run(path, steps, seed, factor=1.0):
    noise = random.Random(seed)
    series = {
        "lm loss": [factor * (2 + 9 / step**0.3) * noise.gauss(1, 1e-4) for step in range(1, steps + 1)],
        "iteration-time": [noise.gauss(0.5, 0.005) for _ in range(steps)],
    }
    if path.suffix == ".jsonl":
        rows = enumerate(zip(*series.values(), strict=True), 1)
        lines = (json.dumps({"step": step, **dict(zip(series, row, strict=True))}) for step, row in rows)
        path.write_text("\n".join(lines) + "\n")
    else:
        path.write_text(
            json.dumps({name: {"values": dict(enumerate(one, 1))} for name, one in series.items()})
        )
    return path


def cpu_seconds(command, code=0):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return used() - before


def main(steps=100_000, rounds=3):
    print(f"{steps:,} steps of two metrics")
    for suffix in (".json", ".jsonl"):
        with tempfile.TemporaryDirectory() as folder:
            golden = Path(folder, "golden.json")
            *runs, good = (write_run(Path(folder, f"{seed}{suffix}"), steps, seed) for seed in range(4))
            bad = write_run(Path(folder, f"bad{suffix}"), steps, 9, 1.01)
            work = (
                ("calibrate, 3 runs", ["golden", "calibrate", *runs, "--output-path", golden], runs, 0, 5),
                ("compare, green", ["compare", golden, good], [golden, good], 0, 3),
                ("compare, red", ["compare", golden, bad], [golden, bad], 1, 3),
            )
            for title, arguments, files, code, goal in work:
                pairs = []
                for _ in range(rounds):
                    if files is runs:
                        golden.unlink(missing_ok=True)
                    ours = cpu_seconds([*CI_GEN, *arguments], code)
                    pairs.append((ours, cpu_seconds([sys.executable, "-c", PARSE, *files])))
                ours, parsing = map(statistics.median, zip(*pairs, strict=True))
                figures = f"{ours:.2f} s, parsing {parsing:.2f} s: {ours / parsing:.1f} times"
                print(f"  {title:18}{suffix:7} {figures}   goal: at most {goal}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
