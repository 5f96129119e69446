"""Counts how many fresh runs of the nondeterministic example pass against its shipped noise band.

python benchmarks/fresh_runs.py [RUNS]
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
JOB = "gpt/tiny_unordered_sums/dev/dgx_h100"

if __name__ == "__main__":
    runs = sys.argv[1] if len(sys.argv) > 1 else "50"
    with tempfile.TemporaryDirectory() as folder:
        for name in ("recipes", "templates", "test_cases", "examples/tinylm"):
            shutil.copytree(REPO / name, Path(folder, name))
        launch = [sys.executable, "-m", "ci_gen", "launch", JOB, "--n-repeat", runs]
        subprocess.run(launch, cwd=folder, stdout=subprocess.DEVNULL)
        (file,) = Path(folder).glob("results/*/result.json")
        verdicts = json.loads(file.read_text())["verdicts"]
        distinct = {path.read_text() for path in file.parent.glob("candidate-*.json")}
    passed = sum(all(metric["finding"] == "match" for metric in verdict["metrics"]) for verdict in verdicts)
    print(f"{passed} of {runs} fresh runs passed ({len(distinct)} different curves)   goal: at least 98%")
