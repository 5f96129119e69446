"""What the snapshot costs a command of 1 job and of 50, on a repository of 1 GB in 10,000 files.

The same commands are timed on a repository with only the project's own files, and the difference is the
snapshot's: listing and identifying the files, and watching them for edits.
Usage: python benchmarks/snapshot.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES, FILE_BYTES, UNTRACKED_BYTES = 10_000, 90_000, 100_000_000
RUNS = 9
RECIPE = """
spec: {model: a, command: bash train.sh}
products: [{test_case: t, environment: dev, scope: mr, platforms: cpu, seed: %s}]
"""
PROJECT = {
    "ci-gen.yaml": "{}",
    "recipes/a.yaml": RECIPE % list(range(50)),
    "test_cases/a/t/model_config.yaml": "METRICS: [loss]",
    "test_cases/a/t/golden_values_dev.json": '{"loss": {"values": {"1": 2.0}}}',
    "train.sh": """echo '{"step": 1, "loss": 2.0}' > "$OUTPUT_PATH/metrics.jsonl" """,
}


def make_repository(folder, is_large):
    files = {name: text.encode() for name, text in PROJECT.items()}
    for number in range(FILES if is_large else 0):
        files[f"src/part{number // 50}/file{number}.bin"] = None
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content or os.urandom(FILE_BYTES))
    time.sleep(1)  # git reads a file again for as long as it is as new as the index
    git = [
        "git",
        "-c",
        "core.compression=0",
        "-c",
        "gc.auto=0",
        "-c",
        "user.name=x",
        "-c",
        "user.email=x@example.invalid",
    ]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "all"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    if is_large:
        (folder / "data.bin").write_bytes(os.urandom(UNTRACKED_BYTES))


def cpu_seconds(folder, selection):
    """Return the CPU time of one command with all that it starts."""
    stored_ids = folder / "results/.content-ids.json"
    stored_ids.unlink(missing_ok=True)  # so the untracked file is read each time
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "ci_gen", "run", *selection]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        make_repository(small, is_large=False)
        make_repository(large, is_large=True)
        for title, selection in (("1 job", ["a/t/dev/cpu/seed=0"]), ("50 jobs", [])):
            # The two repositories take turns, since the machine's speed drifts.
            pairs = [(cpu_seconds(small, selection), cpu_seconds(large, selection)) for _ in range(RUNS)]
            total = statistics.median(with_files for _, with_files in pairs)
            extra = [with_files - without for without, with_files in pairs]
            print(
                f"{title:>8}: {total:5.2f} CPU s, of which the snapshot takes {statistics.median(extra):.2f} "
                f"({min(extra):.2f} to {max(extra):.2f})"
            )


if __name__ == "__main__":
    main()
