import pytest

from tests.launch.against.trainer import TRAINER
from tests.projects import make_project
from tests.support import commit_all, git, write_files


@pytest.fixture
def repo(root, tmp_path, monkeypatch):
    """Commits a project with no golden to main, and leaves a branch checked out."""
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))

    def make(model_config="METRICS: [loss]", files=None, **settings):
        make_project(root, model_config, golden=False, **settings)
        write_files(root, {"train.sh": TRAINER, "numbers.sh": "K=100", **(files or {})})
        commit = commit_all(root)
        git(root, "checkout", "-q", "-b", "work")
        write_files(root, {"remark.txt": "so that the sides differ"})
        return commit

    return make
