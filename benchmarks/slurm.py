"""The launcher on a private, real Slurm: 100 jobs, a 1 GB log, the time to cancel, and 50 jobs over SSH.

Needs Slurm and about 3 GB in the temporary folder. Usage: python benchmarks/slurm.py [ssh]
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))  # for the tests' Slurm

from tests.clusters.beds.slurm import slurm_bed
from tests.clusters.beds.ssh import ssh_bed
from tests.clusters.project import Project

JOBS = 100
SSH_JOBS = 50
PROJECT_BYTES = 20_000_000
POLL_SECONDS = 2
SLURM = f"type: slurm, gpu_request: none, poll_interval: {POLL_SECONDS}"
GIGABYTE = (
    "yes 'iteration 100 | lm loss: 1.0E+01 | elapsed time per iteration (ms): 123.4' | head -c 1000000000"
)


def new_project(folder, name, body, jobs=1, cluster=SLURM):
    root = Path(folder, name, "project")
    root.mkdir(parents=True)
    project = Project(root).write(cluster, body)
    if jobs > 1:
        project.multiply(jobs)
    return project


def measure(title, command, code):
    """Prints the command's own peak memory and CPU time, without the scheduler's commands that it starts."""
    began, process, peak, cpu = time.monotonic(), psutil.Process(command.process.pid), 0, 0.0
    while command.process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(
            [peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))]
        )
        cpu = sum(process.cpu_times()[:2])
        time.sleep(0.05)
    seconds = time.monotonic() - began
    assert command.process.returncode == code, command.file
    print(f"{title}: {peak / 1024:.0f} MiB at most, {cpu:.1f} CPU seconds, {seconds:.0f} s")
    return seconds


def many_jobs(bed, folder):
    seconds = measure(
        f"run, {JOBS} jobs", new_project(folder, "many", "sleep 10; train", JOBS).start("run"), 0
    )
    polls = bed.calls("squeue")
    widest = max(call.count("ci-toy-") for call in polls)
    print(
        f"  {len(bed.calls('sbatch'))} sbatch, {len(polls)} squeue and {len(bed.calls('sacct'))} sacct calls"
    )
    print(f"  in about {seconds / POLL_SECONDS:.0f} rounds; the widest call asked for {widest} jobs")


def large_log(folder):
    body = f'[ "$(mkdir "$TRACES/first" 2>&1)" ] || {GIGABYTE}; sleep 10; train'
    measure(f"run, {JOBS} jobs, one with a 1 GB log", new_project(folder, "one", body, JOBS).start("run"), 0)
    failing = new_project(folder, "failing", f"{GIGABYTE}; exit 1")
    measure("launch, showing a 1 GB log and searching it for faults", failing.launch(), 3)


def cancelling(bed, project, jobs):
    run = project.start("run")
    while len(bed.queue()) < jobs:
        time.sleep(0.5)
    began = time.monotonic()
    run.signal(signal.SIGTERM).exits(143)
    seconds, live = time.monotonic() - began, len(bed.jobs(states="PD,R"))
    print(f"SIGTERM with {jobs} jobs: exit after {seconds:.1f} s, {live} jobs still live")


def over_ssh(bed, folder):
    root = bed.checkouts / "project"
    root.mkdir()
    project = Project(root, Path(folder, "traces"))
    cluster = f"{SLURM}, host: counted, workdir: $SCRATCH/ci"
    project.write(cluster, "sleep 5; train").multiply(SSH_JOBS)
    (root / "data").write_bytes(os.urandom(PROJECT_BYTES))  # which cannot be compressed
    seconds = measure(f"run, {SSH_JOBS} jobs over SSH", project.start("run"), 0)
    polls, commands = bed.calls("squeue"), len(bed.calls("ssh"))
    widest = max(call.count("ci-toy-") for call in polls)
    print(
        f"  {bed.logins} login, {commands / SSH_JOBS:.1f} commands a job, {len(bed.calls('sbatch'))} sbatch"
    )
    print(
        f"  {len(polls)} squeue calls in about {seconds / POLL_SECONDS:.0f} rounds, for up to {widest} jobs"
    )
    print(f"  {bed.bytes_sent / 1e6:.2f} MB sent, for a project of {PROJECT_BYTES / 1e6:.0f} MB")
    project.write(cluster, "train").launch().exits(0)
    print(f"  {bed.bytes_sent / 1e6:.2f} MB sent for one more job, after an edit")
    project.write(cluster, "sleep 600").multiply(SSH_JOBS)
    cancelling(bed, project, SSH_JOBS)


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    if sys.argv[1:] != ["ssh"]:
        with slurm_bed() as bed, tempfile.TemporaryDirectory() as folder:
            os.environ.update(bed.env)
            many_jobs(bed, folder)
            cancelling(bed, new_project(folder, "cancelled", "sleep 600", JOBS), JOBS)
            bed.reset()
            large_log(folder)
    with ssh_bed() as bed, tempfile.TemporaryDirectory() as folder:
        os.environ.update(bed.env)
        over_ssh(bed, folder)
