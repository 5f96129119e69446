"""`ci-gen doctor`. Stand-ins for nvidia-smi print what the real one does."""

import os
import shutil

import pytest

from tests.support import write_files

H100 = "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-5a1c)\n"
A100 = "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-8e10)\n"
SLICE = "  MIG 1g.10gb     Device  0: (UUID: MIG-0f3a)\n"
SSH = "type: slurm, host: login, workdir: $SCRATCH/ci"


def lines(command):
    return [" ".join(line.split()) for line in command.text.splitlines()]


def with_programs(project, tmp_path, **programs):
    write_files(tmp_path / "bin", {name: f"#!/bin/sh\necho '{text}'" for name, text in programs.items()})
    for name in programs:
        (tmp_path / "bin" / name).chmod(0o755)
    config = project.root / "ci-gen.yaml"
    text = config.read_text().replace("check_hardware: false", "check_hardware: true")
    config.write_text(text.replace("cluster: bed", "cluster: bed, accelerator: h100"))
    return project.start("doctor", "--submit", PATH=f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("listed", "code", "line"),
    [
        (H100 * 8, 0, "ok GPUs 8 x NVIDIA H100 80GB HBM3"),
        (H100 * 4, 2, "FAIL GPUs 4 x NVIDIA H100 80GB HBM3"),
        (A100 * 8, 2, "FAIL GPUs 8 x NVIDIA A100-SXM4-80GB"),
        ((H100 + SLICE) * 8, 2, "FAIL GPUs 8 x NVIDIA H100 80GB HBM3, in MIG slices"),
    ],
    ids=["right", "few", "other", "slices"],
)
def test_the_tiny_job_reports_its_gpus_and_shared_memory(project, tmp_path, listed, code, line):
    programs = {"nvidia-smi": listed, "df": "Filesystem 1024-blocks Used\nshm 65536 0"}
    said = lines(with_programs(project.write("type: local"), tmp_path, **programs).exits(code))
    assert {line, "warn shared memory 64 MiB in /dev/shm"} <= set(said)


@pytest.mark.parametrize(
    ("cluster", "line"),
    [
        ("type: local, secrets: [NO_SUCH_TOKEN]", "FAIL  secrets        the secret NO_SUCH_TOKEN is not set"),
        ("type: local, workdir: /proc/ci", "Check the folder's free space and permissions"),
        ("type: slurm, sbatch_args: --wait", "cannot follow a job submitted with '--wait'"),
        ("type: slurm", "sbatch is not on PATH"),
    ],
)
def test_a_fault_is_named_and_no_job_runs(project, cli, monkeypatch, tmp_path, cluster, line):
    if "PATH" in line:
        (tmp_path / "git").symlink_to(shutil.which("git"))
        monkeypatch.setenv("PATH", str(tmp_path))
    project.write(cluster)
    outcome = cli("doctor", "bed", "--submit")
    assert (outcome.code, line in outcome.out, " job  " in outcome.out) == (2, True, False), outcome.text


def test_the_tiny_job_is_set_up_as_a_real_one(project, cli):
    project.write("type: local, env: {CACHE: $WORKSPACE_PATH/cache, DATA: $NO_SUCH_FOLDER}")
    outcome = cli("doctor", "--submit")
    assert (outcome.code, "NO_SUCH_FOLDER: is not set" in outcome.out) == (2, True)
    assert not (project.traces / "starts-0").exists()


def test_an_unknown_cluster_gets_a_hint(project, cli):
    project.write("type: local")
    assert "Did you mean 'bed'" in cli("doctor", "bad").err


@pytest.mark.real
@pytest.mark.xdist_group("ssh")
class TestOverSsh:
    def test_a_good_set_up_passes_and_nothing_is_left(self, ssh, remote_project, settled):
        remote_project.write(f"{SSH}, secrets: [TOKEN]", spec="nodes: 2")
        said = lines(remote_project.start("doctor", "--submit", TOKEN="hunter2").exits(0))
        assert {"ok connection login, as root", "ok job it ran on a1", "ok CPUs 16"} <= set(said)
        assert [line.split()[1] for line in said if line.startswith("warn")][:1] == ["GPUs"]
        assert (settled(), ssh.logins, list(ssh.inside.glob("scratch/ci/[!.]*"))) == (["COMPLETED"], 1, [])

    @pytest.mark.parametrize(
        ("cluster", "spec", "words"),
        [
            (SSH.replace("login", "stranger"), "nodes: 1", "Give ssh a key"),
            (f"{SSH}, partition: a10", "nodes: 1", "Set 'partition' to one"),
            (SSH, "time_limit: 7h", "more time or nodes than the partition a100 allows"),
            (f"{SSH}, setup: module load cuda", "nodes: 1", "module: command not found"),
            (f"{SSH}, secrets: TOKEN, sbatch_args: --export=PATH", "nodes: 1", "TOKEN did not reach"),
        ],
    )
    def test_a_bad_one_fails_with_a_remedy(self, remote_project, cluster, spec, words):
        remote_project.write(cluster, spec=spec).start("doctor", "--submit", TOKEN="t0ken").exits(2).wait_for(
            words
        )

    def test_a_host_that_is_down_is_not_waited_for(self, ssh, remote_project):
        ssh.stop_sshd()
        remote_project.write(SSH).start("doctor").exits(75).wait_for("Connection refused")
