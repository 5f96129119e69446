"""Jobs in real Podman on `local`, and in real Apptainer on real Slurm."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.clusters.beds.containers import IMAGE, Podman, make_image
from tests.clusters.harness import until
from tests.clusters.project import Project, processes_of
from tests.support import exhaustive, require_program, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("slurm")]


@pytest.fixture(scope="session")
def podman_store():
    with tempfile.TemporaryDirectory(prefix="podman-") as folder:  # its sockets need a short path
        yield Podman(Path(folder))


class Site:
    def __init__(self, project, cluster, image, leftovers):
        self.project, self.cluster, self.image, self.leftovers = project, cluster, image, leftovers

    def write(self, body="train", mounts="", more="", spec="nodes: 1"):
        mounts = f"mounts: ['$SEEN:{self.project.traces}', {mounts}]"
        cluster = ", ".join(filter(None, (self.cluster, mounts, more)))
        self.project.write(
            cluster, f"[ -e /etc/in-image ] || exit 9\n{body}", f"{spec}, image: '{self.image}'"
        )
        return self.project

    def is_clean(self):
        return until(lambda: not self.leftovers())


@pytest.fixture
def podman(podman_store, project, monkeypatch):
    monkeypatch.setenv("PATH", str(podman_store.bin), prepend=":")
    monkeypatch.setenv("SEEN", str(project.traces))
    cluster = "type: local, container: podman, gpu_request: none, container_args: --pull=never"
    return Site(project, cluster, IMAGE, podman_store.containers)


@pytest.fixture
def apptainer(slurm, monkeypatch):
    """As root it lacks a capability on some hosts, so a wrapper starts it as nobody."""
    program = Path(require_program("apptainer")).resolve()
    with tempfile.TemporaryDirectory(prefix="apptainer-") as name:
        folder, mask = Path(name), os.umask(0)
        folder.chmod(0o777)
        user = "setpriv --reuid=65534 --regid=65534 --clear-groups" if os.getuid() == 0 else ""
        wrapper = f'#!/bin/sh\nHOME={folder} PATH={program.parent}:$PATH exec {user} {program} "$@"\n'
        write_files(folder, {"bin/apptainer": wrapper})
        (folder / "bin/apptainer").chmod(0o755)
        make_image(folder / "project/images/rootfs")
        project = Project(folder / "project")
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
        monkeypatch.setenv("SEEN", str(project.traces))

        def leftovers():
            return processes_of(project) or slurm.queue()

        try:
            yield Site(project, "type: slurm, container: apptainer", "images/rootfs", leftovers)
        finally:
            project.close()
            os.umask(mask)


@pytest.fixture(params=["podman", "apptainer"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(("body", "code"), [("train", 0), ("row 1 5; log 2 3", 1), exhaustive("exit 7", 3)])
def test_a_job_passes_and_fails_in_its_image(site, body, code):
    site.write(body).launch().exits(code)
    assert site.is_clean()


def test_two_tasks_meet(site):
    site.write(spec="nodes: 2").launch().exits(0)
    assert (site.project.traces / "starts-1").exists() and site.is_clean()


def test_the_time_limit_ends_a_container_that_ignores_sigterm(site):
    project = site.write("trap '' TERM; hold")
    project.launch("--time-limit=3").exits(3)
    assert project.outcome == ["crashed", "time_limit"] and site.is_clean()


def test_sigterm_cancels_it(site):
    site.write("hold").launch().wait_for("holding").signal(signal.SIGTERM).exits(143)
    assert site.is_clean()


def test_after_sigkill_cancel_removes_it(site):
    project = site.write("hold")
    project.launch().wait_for("holding").kill()
    assert site.leftovers()
    project.start("cancel").exits(0)
    assert site.is_clean()


def test_a_container_whose_supervisor_was_killed_is_removed(podman):
    project = podman.write("hold", more="retries: 0")
    launch = project.launch().wait_for("holding")
    psutil.Process(int((project.folder / "attempt-1/.pid").read_text())).kill()
    launch.exits(75)
    assert podman.is_clean()


@pytest.mark.parametrize("is_staged", [False, True])
def test_the_code_is_at_a_fixed_path_and_the_image_is_writable(site, is_staged):
    workdir = f"workdir: {site.project.root.parent}/work" if is_staged else ""
    body = "[ /opt/code/train.sh -ef ./train.sh ] && mkdir /opt/cache && train"
    site.write(body, "'$CI_GEN_CODE:/opt/code'", workdir).launch().exits(0)


def test_a_read_only_mount_is_read_only(site):
    site.write("touch /data/x || train", "'$SEEN:/data:ro'").launch().exits(0)


def test_a_secret_reaches_the_container_by_name(site):
    project = site.write('[ "$KEY" = hunter"$((1 + 1))" ] && echo "$KEY" && train', more="secrets: KEY")
    launch = project.launch(KEY="hunter2").exits(0)
    files = [path.read_text() for path in project.folder.rglob("*") if path.is_file()]
    assert "***" in launch.text and not any("hunter2" in text for text in files)


def test_a_missing_image_or_mount_is_bad_input(site):
    missing = "localhost/none:1" if site.image == IMAGE else "./none.sif"
    assert "none" in site.write().launch(f"--container-image={missing}").exits(2).text.splitlines()[-2]
    assert "/nowhere" in site.write(mounts="/nowhere:/data").launch().exits(2).text.splitlines()[-2]
    assert site.is_clean()


def test_podman_is_asked_for_the_gpus(podman):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has GPUs to give")
    podman.cluster = podman.cluster.replace("gpu_request: none", "gpu_request: all")
    assert "nvidia.com/gpu=all" in podman.write().launch().exits(2).text
    assert "nvidia.com/gpu=4" in podman.write().launch(CUDA_VISIBLE_DEVICES="4").exits(2).text
