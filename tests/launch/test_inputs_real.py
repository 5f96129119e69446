"""Snapshots and environments in real Podman, on real Slurm and over real SSH."""

import shutil

import pytest

from tests.clusters.beds.containers import IMAGE
from tests.clusters.test_containers_real import podman, podman_store  # noqa: F401
from tests.projects import flat, stand_in
from tests.records.project import Project, outcomes
from tests.support import commit_all

pytestmark = pytest.mark.real


@pytest.mark.xdist_group("slurm")
def test_an_image_that_is_rebuilt_under_its_tag_is_another_input(podman, podman_store, tmp_path):  # noqa: F811
    def build(loss):
        (folder / "rootfs/etc/loss").write_text(str(loss))
        podman_store.run(
            "import", shutil.make_archive(tmp_path / "image", "tar", folder / "rootfs"), podman.image
        )
        return podman_store.run("image", "inspect", "--format", "{{.Id}}", podman.image).strip()

    folder, podman.image = podman_store.bin.parent, IMAGE.replace(":1", ":rebuilt")
    first = build(5)
    project = podman.write("row 1 $(cat /etc/loss); log 2 3")
    config = project.root / "ci-gen.yaml"
    config.write_text(config.read_text().rstrip() + "\nreuse: {path: ../reuse}\n")
    project.launch().exits(1)
    assert project.result["environment"]["image_id"] == f"sha256:{first}"
    project.start("golden", "accept").exits(0)
    project.launch().exits(0)
    assert project.result["reused_from"]
    change = f"image {first[:12]} -> {build(6)[:12]}"
    assert change in flat(project.start("report").exits(1).text)
    assert f"since the golden was recorded: {change}" in flat(project.launch().exits(1).text)


@pytest.mark.xdist_group("slurm")
def test_on_slurm_a_shared_python_is_seen_to_change(slurm, root, monkeypatch, cli):
    config = "platforms: {cpu: {cluster: s}}\nclusters: {s: {type: slurm, poll_interval: 0.3}}\nreuse: {path: ../reuse}"
    project = Project(root, monkeypatch, config, models="a")
    project.baseline(cli)
    assert project.result()["reused_from"]
    project.install(2)
    assert outcomes(cli) == ["out_of_date"]
    assert cli("run").code == 1 and project.result()["environment"]["packages"] == {"kernels": "2.0"}


@pytest.mark.xdist_group("ssh")
def test_over_ssh_the_snapshot_is_sent_although_it_is_edited_meanwhile(
    ssh, remote_project, monkeypatch, tmp_path
):
    project = remote_project.write("type: slurm, host: login, workdir: $SCRATCH/ci")
    commit_all(project.root)
    edit_first = f"echo 'exit 7' > '{project.root}/train.sh'\nexec {shutil.which('rsync')} \"$@\""
    stand_in(tmp_path / "bin", monkeypatch, {"rsync": edit_first})
    project.launch().exits(0)
    assert (project.root / "train.sh").read_text() == "exit 7\n" and project.result[
        "changed_while_running"
    ] == []
