import json
import os

import pytest

from ci_gen.base.checkout import Checkout
from ci_gen.base.git import changed_files
from tests.projects import GOLDEN, make_project, result
from tests.support import commit_all, git, write_files


@pytest.fixture
def clean(root):
    write_files(root, {"a.py": "1", "data.txt": "2", "lib/b.py": "3", "project/c.py": "4"})
    commit_all(root / "lib")
    commit_all(root)
    return Checkout.take(root / "project")


@pytest.mark.parametrize(
    "edit",
    [
        lambda root: (root / "data.txt").write_text("9"),
        lambda root: (root / "a.py").unlink(),
        lambda root: (root / "a.py").chmod(0o755),
        lambda root: (root / "new.py").touch(),
        lambda root: (root / "lib/b.py").write_text("9"),
        lambda root: git(root, "rm", "-q", "a.py"),
    ],
)
def test_an_edit_anywhere_in_the_repository_is_seen(root, clean, edit):
    edit(root)
    edited = Checkout.take(root / "project")
    assert (clean.dirty, edited.dirty) == (False, True) and edited.digest() != clean.digest()
    commit_all(root / "lib")
    commit_all(root)
    assert Checkout.take(root / "project").digest() == edited.digest()


def test_times_and_a_programs_output_are_no_edit(root, clean):
    os.utime(root / "a.py", (1, 1))
    write_files(root, {"train.log": "x", "project/results/run.sh": "x"})
    assert Checkout.take(root / "project", [root / "project/results"]) == clean


def test_a_result_has_the_commit_that_the_job_began_with(root, cli, monkeypatch):
    make_project(root)
    began = commit_all(root)
    monkeypatch.setenv(
        "AT_END", "git -c user.name=x -c user.email=x@example.invalid commit -q --allow-empty -m x"
    )
    assert cli("launch").code == 0 and git(root, "rev-parse", "HEAD") != began
    assert (result(root)["commit"], result(root)["dirty"]) == (began, False)


def test_an_edited_checkout_is_recorded_in_the_result_and_the_golden(root, cli):
    make_project(root)
    commit_all(root)
    (root / "train.sh").write_text("SHIFT=1\n" + (root / "train.sh").read_text())
    assert cli("launch").code == 1 and result(root)["dirty"] and cli("golden", "accept").code == 0
    assert json.loads((root / GOLDEN).read_text())["lm loss"]["origin"]["dirty"] is True


def test_a_file_whose_edits_git_overlooks_counts_as_changed(root):
    write_files(root, {"train.py": "", "other.py": ""})
    commit = commit_all(root)
    git(root, "update-index", "--assume-unchanged", "train.py")
    write_files(root, {"train.py": "edited"})
    assert changed_files(root, commit) == [root / "train.py"] and Checkout.take(root).dirty
