"""The CPU time of --changed-since when every golden has changed. Arguments: numbers of jobs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

GIT = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]


def write_project(root: Path, jobs: int, loss: int) -> None:
    rows = "".join(f"- {{test_case: t{n}, paths: ['src/t{n}/*.py']}}\n" for n in range(jobs))
    spec = "spec: {model: a, command: train, environment: dev, scope: mr, platforms: cpu}"
    files = {"recipes/a.yaml": f"{spec}\nproducts:\n{rows}"}
    for n in range(jobs):
        files[f"test_cases/a/t{n}/model_config.yaml"] = "METRICS: [loss]\nMODEL_ARGS: {--lr: 1}\n"
        files[f"test_cases/a/t{n}/golden_values_dev.json"] = f'{{"loss": {{"values": {{"1": {loss}}}}}}}'
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def cpu_seconds(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), jobs, loss=1)
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "base"]):
            subprocess.run([*GIT, *words], cwd=folder, check=True)
        write_project(Path(folder), jobs, loss=2)
        command = [sys.executable, "-m", "ci_gen", "list", "--changed-since", "HEAD"]
        start = os.times()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return sum(os.times()[2:4]) - sum(start[2:4])


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (750, 3000)):
        print(f"{count:,} jobs, each with its own 'paths': {cpu_seconds(count):.1f} CPU seconds")
