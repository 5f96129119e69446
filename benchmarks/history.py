"""What `ci-gen history` costs on a large store: 300 jobs with four metrics, and up to 1,000 pipelines.

Usage: python benchmarks/history.py [FOLDER [PIPELINES]]. A folder that is given is kept, to be looked at.
"""

import datetime
import hashlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.record import Fault, Metric, RecordedPipeline, Sample, record_name, record_text
from ci_gen.results.result import Cause, Status

JOBS = 300
METRICS = (
    Metric("lm loss", MetricKind.LOSS, Better.NEITHER),
    Metric("iteration-time", MetricKind.TIME, Better.LOWER),
    Metric("tokens per second", MetricKind.THROUGHPUT, Better.HIGHER),
    Metric("mem-max-allocated-bytes", MetricKind.MEMORY, Better.LOWER),
)
URL = "https://gitlab.example.invalid/training/framework"


def sample(rng, pipeline, number, share, job):
    """Planted: 40 jobs slow down, one grows and shrinks, one is flaky; one node is slow, and one faults."""
    nodes = tuple(f"gpu-h100-{node:04}" for node in rng.sample(range(64), 1 + job % 3))
    time = (0.2 + job / 100) * rng.lognormvariate(0, 0.014) * (1.03 if job < 40 and share > 0.7 else 1)
    time *= 1.04 if "gpu-h100-0007" in nodes else 1
    memory = (2e10 + job * 1e7) * (1.06 if job == 50 and 0.3 < share < 0.5 else 1)
    is_red = job == 60 and rng.random() < 0.1
    has_fault = rng.random() < (0.2 if "gpu-h100-0031" in nodes else 0.003)
    finished = datetime.datetime(2025, 1, 1) + datetime.timedelta(days=365 * share)
    return Sample(
        pipeline=pipeline,
        id=f"gpt/gpt3_mcore_te_tp{1 + job % 4}_pp{1 + job % 3}_dist_optimizer_{job:03}/dev/dgx_h100",
        key=f"{rng.getrandbits(48):012x}",
        status=Status.FAILED if is_red else Status.PASSED,
        cause=Cause.WRONG_NUMBERS if is_red else Cause.COMPLETED,
        finished_at=f"{finished:%Y-%m-%dT%H:%M:%SZ}",
        seconds=round(time * 500 + rng.uniform(60, 90), 1),
        repeats=5,
        cluster="h100",
        nodes=nodes,
        inputs=f"{number // 3:06x}{job:06x}",
        metrics=METRICS,
        values=(9.7 + job / 1000, time, 32768 / time, memory),
        url=f"{URL}/-/jobs/{90_000_000 + number * 1000 + job}",
        faults=(Fault(Cause.NODE_FAILURE, nodes),) if has_fault else (),
        is_quarantined=False,
    )


def write_store(folder, pipelines):
    """Returns the largest file's size."""
    rng, sizes = random.Random(0), []
    (folder / "ci-gen.yaml").write_text("history: {path: store}\n")
    for number in range(pipelines):
        commit = hashlib.sha1(str(number).encode()).hexdigest()
        pipeline = RecordedPipeline(
            f"gitlab-{number}", commit, number, f"Merge request {number}", "main", False, True, URL
        )
        samples = [sample(rng, pipeline, number, number / pipelines, job) for job in range(JOBS)]
        path = folder / "store" / record_name(samples)
        path.parent.mkdir(parents=True, exist_ok=True)
        sizes.append(path.write_text(record_text(samples)))
    return max(sizes)


def measure(folder, pipelines):
    largest = write_store(folder, pipelines)
    for name in ("history.txt", "history.html"):
        command = [sys.executable, "-m", "ci_gen", "history", "--output-path", name]
        child = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds, written = usage.ru_utime + usage.ru_stime, (folder / name).stat().st_size / 1000
        print(
            f"{pipelines:9}{largest / 1000:9.0f}  {name:13}{seconds:6.1f}"
            f"{usage.ru_maxrss / 1024:6.0f}{written:11.0f}"
        )


def main():
    print(f"{'pipelines':9}{'file, kB':>9}  {'':13}{'CPU s':>6}{'MiB':>6}{'output, kB':>11}")
    if len(sys.argv) > 1:
        Path(sys.argv[1]).mkdir()
        return measure(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1000)
    for pipelines in (250, 500, 1000):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), pipelines)
    return None


if __name__ == "__main__":
    main()
