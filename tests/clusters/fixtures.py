"""Tests that use the same server share an xdist group, so that one worker starts it, once."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.clusters.beds.kubernetes import kubernetes_bed
from tests.clusters.beds.slurm import slurm_bed
from tests.clusters.beds.ssh import ssh_bed
from tests.clusters.harness import until
from tests.clusters.installed_plugin import plugin_installer
from tests.clusters.project import Project

_running = {}
_servers = contextlib.ExitStack()


def running(start, **settings):
    key = (start, *settings.items())
    if key not in _running:
        _running[key] = _servers.enter_context(start(**settings))
    return _running[key]


def stop_servers():
    _running.clear()
    _servers.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stops the servers at the end of their group, since idle ones cost minutes of CPU time."""
    try:
        return (yield)
    finally:
        if nextitem is None or group_of(nextitem) != group_of(item):
            stop_servers()


def pytest_sessionfinish():
    stop_servers()


def group_of(item):
    marker = item.get_closest_marker("xdist_group")
    return marker and marker.args


@pytest.fixture
def slurm_server():
    return running(slurm_bed)


@pytest.fixture
def forgetful_slurm_server():
    return running(slurm_bed, accounting=True, min_job_age=2)


@pytest.fixture
def kubernetes_server():
    return running(kubernetes_bed)


@pytest.fixture
def ssh_server():
    return running(ssh_bed)


def use(bed, monkeypatch):
    for name, value in bed.env.items():
        monkeypatch.setenv(name, value)
    yield bed
    bed.reset()


def use_slurm(bed, monkeypatch):
    yield from use(bed, monkeypatch)
    print(bed.new_controller_log())  # Pytest shows this if the test has failed.


@pytest.fixture
def slurm(slurm_server, monkeypatch):
    """With no accounting. Its commands are first on PATH."""
    yield from use_slurm(slurm_server, monkeypatch)


@pytest.fixture
def accounting_slurm(forgetful_slurm_server, monkeypatch):
    """With accounting, and a controller that soon forgets a finished job."""
    yield from use_slurm(forgetful_slurm_server, monkeypatch)


@pytest.fixture
def kubernetes(kubernetes_server, monkeypatch, root):
    """The image `trainer:1` holds the test's folder."""
    kubernetes_server.add_image("trainer:1", root)
    yield from use(kubernetes_server, monkeypatch)


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    with plugin_installer(tmp_path / "site", monkeypatch) as install:
        yield install


@pytest.fixture
def project(root):
    made = Project(root)
    yield made
    made.close()


@pytest.fixture
def ssh(ssh_server, monkeypatch):
    """Its `ssh` is first on PATH, and knows the host `login`."""
    yield from use_slurm(ssh_server, monkeypatch)


@pytest.fixture
def remote_project(ssh, tmp_path):
    """In a folder that the cluster cannot see. Only its traces are shared."""
    root = Path(tempfile.mkdtemp(dir=ssh.checkouts), "my project")
    root.mkdir()
    made = Project(root, tmp_path / "traces")
    yield made
    made.close()


@pytest.fixture
def settled(request):
    """Waits for an empty queue, then lists the states of all the jobs that ci-gen submitted in this test."""
    slurm = request.getfixturevalue("ssh" if "ssh" in request.fixturenames else "slurm")
    earlier = set(slurm.jobs("%A"))

    def states():
        until(lambda: not any(job.startswith("ci-") for job in slurm.queue()))
        rows = sorted((job.split() for job in slurm.jobs("%A %j %T")), key=lambda row: int(row[0]))
        return [state for number, name, state in rows if number not in earlier and name.startswith("ci-")]

    return states
