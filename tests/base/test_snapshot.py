import json
import os
import threading
import tracemalloc

import pytest

from ci_gen.base import file_ids
from ci_gen.base.errors import InputError
from ci_gen.base.export import Exporter
from ci_gen.base.git import changed_files
from ci_gen.launch.checkout import take_snapshot
from ci_gen.plan.config import load_config
from tests.projects import GOLDEN, make_project, result
from tests.support import commit_all, git, write_files


def take(folder):
    return take_snapshot(load_config(folder))


@pytest.fixture
def clean(root):
    write_files(root, {"a.py": "1", "data.txt": "2", "lib/b.py": "3", "project/c.py": "4"})
    commit_all(root / "lib")
    commit_all(root)
    snapshot = take(root / "project")
    assert not snapshot.edits
    return snapshot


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
    edited = take(root / "project")
    assert (
        not (clean.edits or clean.untracked) and (edited.edits or edited.untracked) and edited.id != clean.id
    )
    commit_all(root / "lib")
    commit_all(root)
    assert take(root / "project").id == edited.id


def test_times_and_a_programs_output_are_no_edit(root, clean):
    os.utime(root / "a.py", (1, 1))
    write_files(root, {"__pycache__/a.pyc": "x", "project/results/run.sh": "x"})
    assert take(root / "project").id == clean.id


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
    assert changed_files(root, commit) == [root / "train.py"] and list(take(root).edits) == ["train.py"]


def test_a_large_file_is_read_in_pieces_and_only_once(root, monkeypatch):
    write_files(root, {"results/.gitignore": "*"})
    with (root / "model.pt").open("wb") as file:
        file.truncate(40 << 20)
    monkeypatch.setattr(file_ids, "_SETTLED_NANOSECONDS", 0)
    tracemalloc.start()
    first = take(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20 and first.files["model.pt"].split()[1] == git(root, "hash-object", "model.pt")
    monkeypatch.setattr(file_ids, "content_id", lambda _: "read again")
    assert take(root).id == first.id
    (root / "model.pt").write_text("other")
    assert take(root).files["model.pt"] == "read again"


def test_a_copy_has_the_snapshots_content_whatever_was_edited_since(root, clean, tmp_path):
    (root / "link").symlink_to("a.py")
    (root / "a.py").chmod(0o755)
    commit = commit_all(root)
    git(root, "tag", "v1")
    write_files(root, {"data.txt": "edited", "project/new.json": "new"})
    with Exporter.frozen(take(root / "project"), threading.Event()) as exporter:
        write_files(root, dict.fromkeys(["data.txt", "lib/b.py", "later.py"], "later"))
        for name in ("a.py", "link", "project/new.json"):
            (root / name).unlink()
        exporter.export(root, copy := tmp_path / "copy")
    expected = {"a.py": "1", "link": "1", "data.txt": "edited", "lib/b.py": "3", "project/new.json": "new"}
    assert {name: (copy / name).read_text() for name in expected} == expected
    assert (
        os.access(copy / "a.py", os.X_OK)
        and (copy / "link").is_symlink()
        and not (copy / "later.py").exists()
    )
    assert (git(copy, "rev-parse", "HEAD"), git(copy, "describe", "--tags")) == (commit, "v1")


def test_a_copy_is_refused_if_the_earlier_content_is_gone(root, clean, tmp_path):
    write_files(root, {"data.txt": "edited"})
    exporter = Exporter(take(root))
    write_files(root, {"data.txt": "edited again"})
    with pytest.raises(InputError, match="it has changed since the command began"):
        exporter.export(root, tmp_path / "copy")


@pytest.mark.parametrize("command", ["run", "run --against main", "report", "golden accept"])
def test_a_checkout_that_git_refuses_is_not_taken_for_a_plain_folder(root, cli, monkeypatch, command):
    make_project(root)
    commit_all(root)
    assert cli("run").code == 0
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    outcome = cli(*command.split())
    assert outcome.code == 2 and "dubious ownership" in outcome.err and "--add safe.directory" in outcome.err


def test_without_git_a_checkout_is_not_copied_with_its_ignored_files(root, tmp_path, monkeypatch):
    write_files(root, {".gitignore": ".env", ".env": "TOKEN=made-up"})
    commit_all(root)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="git is not on PATH"):
        Exporter(take(root)).export(root, tmp_path / "copy")
