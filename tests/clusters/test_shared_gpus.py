"""Jobs on `local` share out the machine's GPUs. A script in nvidia-smi's place lists eight."""

import os
import subprocess
import sys

import pytest

from ci_gen.clusters.local.locks import Locks
from tests.clusters.harness import until
from tests.projects import flat, make_project, result
from tests.support import CI_GEN, write_files

NVIDIA_SMI = """#!/bin/sh
case $* in
  -L) for n in 0 1 2 3 4 5 6 7; do echo "GPU $n: NVIDIA H100 (UUID: GPU-u$n)"; done ;;
  *uuid,memory.used*) echo "GPU-u0, ${HELD:-0}" ;;
  *memory.used,memory.total*) echo "${HELD:-0}, 81559" ;;
esac
"""
# Each job marks its GPUs and its port while it has them. A mark that is there already shows a clash.
TRAINER = """
for one in ${CUDA_VISIBLE_DEVICES//,/ } $MASTER_PORT; do mkdir "$MARKS/$one" || touch "$MARKS/clash"; done
echo "$GPUS_PER_NODE $CUDA_VISIBLE_DEVICES" >> "$MARKS/seen"
sleep ${SLEEP:-0}
while [[ -e $MARKS/hold ]]; do sleep 0.05; done
for one in ${CUDA_VISIBLE_DEVICES//,/ } $MASTER_PORT; do rmdir "$MARKS/$one"; done
"""


@pytest.fixture
def marks(tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/nvidia-smi": NVIDIA_SMI})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    (tmp_path / "marks").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("MARKS", str(tmp_path / "marks"))
    monkeypatch.setenv("CI_GEN_LOCKS", str(tmp_path / "locks"))
    return tmp_path / "marks"


def project(root, row, config=""):
    make_project(root, "TEST_TYPE: smoke", row=row, config=config)
    write_files(root, {"train.sh": TRAINER})
    return root


def seen(marks):
    return (marks / "seen").read_text().splitlines() if (marks / "seen").exists() else []


@pytest.mark.parametrize(
    ("runner", "row", "tasks"),
    [
        (None, "gpus: 2", ["2 GPU-u0,GPU-u1"]),
        (None, "gpus: 0", ["0 "]),
        (None, "gpus: 1, nodes: 2", ["1 GPU-u0", "1 GPU-u1"]),
        ("5,4", "gpus: 1", ["1 GPU-u5"]),
        ("GPU-u6,7", "gpus: 8", ["8 GPU-u6,GPU-u7"]),
        ("", "gpus: 1", ["1 "]),
    ],
)
def test_a_job_sees_only_its_own_gpus_among_the_runners(root, cli, marks, monkeypatch, runner, row, tasks):
    if runner is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", runner)
    project(root, row)
    write_files(root, {"train.sh": 'echo "$GPUS_PER_NODE $CUDA_VISIBLE_DEVICES" >> "$MARKS/seen"'})
    assert cli("launch").code == 0 and sorted(seen(marks)) == tasks


def test_the_clusters_own_variable_says_which_gpus_there_are_to_share(root, cli, marks):
    project(root, "gpus: 1", "clusters: {local: {type: local, env: {CUDA_VISIBLE_DEVICES: '6,7'}}}")
    assert cli("launch").code == 0 and seen(marks) == ["1 GPU-u6"]


def test_a_gpu_that_another_program_uses_is_taken_last(root, cli, marks, monkeypatch):
    monkeypatch.setenv("HELD", "70000")
    project(root, "gpus: 1")
    assert cli("launch").code == 0 and seen(marks) == ["1 GPU-u1"]


@pytest.mark.parametrize(("held", "code"), [("70000", 75), ("300", 3)])
def test_memory_that_was_taken_before_the_job_is_the_clusters_fault(
    root, cli, marks, monkeypatch, held, code
):
    monkeypatch.setenv("HELD", held)
    project(root, "gpus: 8", "clusters: {local: {type: local, retries: 0}}")
    write_files(root, {"train.sh": "echo 'torch.OutOfMemoryError: CUDA out of memory.'; exit 1"})
    assert cli("launch").code == code
    assert ("another process held 70000 of 81559 MiB" in result(root)["reason"]) == (code == 75)


def test_the_wait_for_gpus_counts_as_queueing_and_not_against_the_time_limit(root, cli, marks):
    locks = Locks(os.environ)
    assert locks.take("gpu-GPU-u3")
    project(root, "gpus: 8, time_limit: 1", "clusters: {local: {type: local, retries: 0, queue_timeout: 2s}}")
    outcome = cli("launch")
    locks.release("gpu-GPU-u3")
    assert outcome.code == 75 and "waiting for free GPUs" in flat(outcome.out) and not seen(marks)
    assert result(root)["cause"] == "queue_timeout"


@pytest.mark.skipif(os.getuid() != 0, reason="it needs a second user")
def test_another_user_can_take_and_is_kept_from_the_same_locks(tmp_path_factory):
    script = (
        "import os, sys, tempfile; from ci_gen.clusters.local.locks import Locks\n"
        "with tempfile.TemporaryDirectory(dir='/tmp') as folder:\n"
        "    os.chmod(folder, 0o755); os.umask(0o077); env = {'CI_GEN_LOCKS': folder + '/locks'}\n"
        "    first = Locks(env); first.take('held'); first.take('free'); first.release('free')\n"
        "    os.seteuid(65534); second = Locks(env)\n"
        "    print(*map(second.take, ('held', 'free', 'new'))); os.seteuid(0)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False True True\n"


@pytest.mark.real
def test_twenty_jobs_of_three_launchers_share_no_gpu_also_when_one_is_killed(tmp_path, marks, monkeypatch):
    monkeypatch.setenv("SLEEP", "0.3")
    (marks / "hold").touch()
    launchers = []
    for number, sizes in enumerate([(1, 2, 3, 4, 1, 2, 3), (4, 3, 2, 1, 4, 3, 2), (1, 1, 4, 4, 2, 3)]):
        root = project(tmp_path / f"checkout-{number}", "")
        rows = [
            f"{{test_case: tiny, environment: dev, scope: mr, platforms: p, seed: {seed}, gpus: {gpus}}}"
            for seed, gpus in enumerate(sizes)
        ]
        write_files(
            root,
            {
                "recipes/gpt.yaml": f"spec: {{model: gpt, command: bash train.sh}}\nproducts: [{', '.join(rows)}]"
            },
        )
        launchers.append(
            subprocess.Popen([CI_GEN, "run", "--parallel", "7"], cwd=root, stdout=subprocess.DEVNULL)
        )
    try:
        until(lambda: len(list(tmp_path.glob("checkout-0/results/*/attempt-1/.pid"))) == 7 and seen(marks))
        launchers[0].kill()
    finally:
        (marks / "hold").unlink()
    assert [launcher.wait(150) for launcher in launchers] == [-9, 0, 0]
    until(lambda: len(list(tmp_path.glob("checkout-0/results/*/attempt-1/.ending"))) == 7)
    assert len(seen(marks)) == 20 and not (marks / "clash").exists()
    assert all(int(line.split()[0]) == line.count("GPU-") for line in seen(marks))
