"""What copying the code costs under --against, for 1 job and for 12, on a repository of 300 MB.

Each job notes the space that the copies take while it runs. The CPU time is that of the whole command, less
that of the same command on a repository with only the project's own files.
Usage: python benchmarks/copies.py [CLUSTER-SETTINGS FOLDER-OF-THE-COPIES]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FILES, FILE_BYTES, RUNS = 3000, 100_000, 3
RECIPE = """
spec: {model: a, command: bash train.sh}
products: [{test_case: t, environment: dev, scope: mr, platforms: cpu, seed: %s}]
"""
TRAINER = """echo '{"step": 1, "loss": 2.0}' > "$OUTPUT_PATH/metrics.jsonl"
[[ ! -e %(marks)s/measure ]] || du -sm %(copies)s 2>/dev/null | cut -f1 >> %(marks)s/space
"""
GIT = [
    "git",
    "-c",
    "core.compression=0",
    "-c",
    "gc.auto=0",
    "-c",
    "user.name=x",
    "-c",
    "user.email=x@invalid",
]


def make_repository(folder, files, cluster, copies):
    project = {
        "ci-gen.yaml": f"clusters: {{local: {cluster}}}",
        "recipes/a.yaml": RECIPE % list(range(12)),
        "test_cases/a/t/model_config.yaml": "METRICS: [loss]",
        "train.sh": TRAINER % {"marks": folder.parent, "copies": copies or folder / "results"},
    }
    for name, text in project.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for number in range(files):
        path = folder / f"src/part{number // 50}/file{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(FILE_BYTES))
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "all"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)
    (folder / "remark.txt").write_text("so that the sides differ")


def cpu_seconds(folder, selection):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "ci_gen", "run", "--against", "HEAD", *selection]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def megabytes(folder, selection):
    marks = folder.parent
    (marks / "space").write_text("")
    (marks / "measure").touch()
    cpu_seconds(folder, selection)
    (marks / "measure").unlink()
    return max(map(int, (marks / "space").read_text().split()))


def main():
    cluster, copies = sys.argv[1:] or ("{type: local}", None)
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        make_repository(small, 0, cluster, copies)
        make_repository(large, FILES, cluster, copies)
        for label, selection in (("1 job", ["*seed=0"]), ("12 jobs", [])):
            space = megabytes(large, selection)
            extra = [cpu_seconds(large, selection) - cpu_seconds(small, selection) for _ in range(RUNS)]
            print(f"{label:8}{space:6} MB{statistics.median(extra):6.1f} CPU s")


if __name__ == "__main__":
    main()
