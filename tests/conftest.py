import gc
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ci_gen.cli.main import run

pytest_plugins = ["tests.clusters.fixtures", "tests.forges.fixtures", "tests.launch.fixtures"]

# Workloads call `python`, and generated jobs call `ci-gen`; both must be the ones under test.
_TOOLS = Path(os.environ.get("CI_GEN_TOOLS", Path(__file__).parent.parent / ".tools"))
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(_TOOLS / "bin"), os.environ["PATH"], "/usr/sbin"]
)
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["CI_GEN_TRACEBACK"] = "1"

gc.set_threshold(20_000)  # as the command does; with thousands of tests collected, each scan is slow

# The tests may themselves run in a pipeline, whose identity and tokens must not reach the product.
for _name in list(os.environ):
    if _name.startswith(("CI_", "GITHUB_", "GITLAB_", "GH_")) and not _name.startswith("CI_GEN_"):
        del os.environ[_name]
for _name in ("CI_GEN_RUN_ID", "NO_COLOR", "COLUMNS"):
    os.environ.pop(_name, None)
# Only the test beds may be reached. With no config, Slurm's clients would look for a controller in DNS.
os.environ["SLURM_CONF"] = os.environ["KUBECONFIG"] = os.devnull


def pytest_collection_modifyitems(items):
    """Starts the long tests first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("real") is None)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_locks(tmp_path_factory, monkeypatch):
    """Tests that run at once must not wait for each other's GPUs."""
    monkeypatch.setenv("CI_GEN_LOCKS", str(tmp_path_factory.getbasetemp() / "locks"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def cli(capsys):
    """Runs a ci-gen command line in this process, in the current folder."""

    def invoke(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty folder, made the current one. Its name has a space, as users' folders may."""
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
