"""This repository's own merge-request scope and its DDP example, on the real schedulers."""

import hashlib
import importlib.util
import json
import shutil

import pytest
import yaml

from tests.clusters.harness import until
from tests.support import REPO, unavailable

pytestmark = pytest.mark.real


def copy_project(source, root, parts, **settings):
    """With these settings added to each of its clusters."""
    for part in parts:
        shutil.copytree(source / part, root / part)
    config = yaml.safe_load((source / "ci-gen.yaml").read_text())
    for cluster in config["clusters"].values():
        cluster.update(poll_interval=0.5, check_hardware=False, **settings)
        if cluster["type"] == "kubernetes":
            cluster["node_selector"] = {"gpu": cluster.pop("partition")}
    (root / "ci-gen.yaml").write_text(yaml.safe_dump(config))


def run_mr_scope(bed, project, *options, **settings):
    copy_project(REPO, project.root, ("recipes", "templates", "test_cases", "examples/tinylm"), **settings)
    planned = json.loads(project.start("list", "--scope=mr", "--format=json").exits(0).text)
    project.start("run", "--scope=mr", *options).exits(0)
    results = [json.loads(file.read_text()) for file in project.root.glob("results/*/result.json")]
    assert sorted(result["id"] for result in results) == sorted(job["id"] for job in planned)
    assert {(result["status"], result["compared"], len(result["attempts"])) for result in results} == {
        ("passed", True, 1)
    }
    # Nodes are named for their GPU: a1 and a2, h1 and h2.
    placed = {(result["hardware"]["accelerator"], result["attempts"][0]["nodes"][0][0]) for result in results}
    assert placed == {("a100", "a"), ("h100", "h")}
    until(lambda: not bed.queue())


@pytest.mark.xdist_group("slurm")
def test_the_mr_scope_passes_on_slurm(slurm, project):
    run_mr_scope(slurm, project)


@pytest.mark.exhaustive
@pytest.mark.xdist_group("ssh")
def test_the_mr_scope_passes_over_ssh(ssh, remote_project):
    run_mr_scope(ssh, remote_project, host="login", workdir="$SCRATCH/ci")
    assert ssh.logins == 1


@pytest.mark.exhaustive
@pytest.mark.xdist_group("accounting")
def test_the_mr_scope_passes_on_slurm_with_accounting(accounting_slurm, project):
    run_mr_scope(accounting_slurm, project)


@pytest.mark.exhaustive
@pytest.mark.xdist_group("kubernetes")
def test_the_mr_scope_passes_on_kubernetes(kubernetes, project):
    run_mr_scope(kubernetes, project, "--container-image=trainer:1", type="kubernetes")
    result = json.loads(next(project.root.glob("results/*/result.json")).read_text())
    assert result["environment"]["image_id"] == f"sha256:{hashlib.sha256(b'trainer:1').hexdigest()}"
    assert "numpy" in result["environment"]["packages"]


@pytest.mark.xdist_group("accounting")
@pytest.mark.exhaustive
def test_the_ddp_example_matches_its_golden_on_two_slurm_nodes(accounting_slurm, project):
    if not importlib.util.find_spec("torch"):
        unavailable("torch is not installed; .ci/run installs it")
    example = REPO / "examples/torch-ddp"
    shutil.copy(example / "train.py", project.root)
    copy_project(
        example, project.root, ("recipes", "templates", "test_cases"), env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    launch = project.start("launch", "--scope=mr").exits(0)
    (result,) = (json.loads(file.read_text()) for file in project.root.glob("results/*/result.json"))
    assert (result["compared"], result["attempts"][0]["nodes"]) == (True, ["a1", "a2"])
    assert "rank 1 of 2 on a2" in launch.text
