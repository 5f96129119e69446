"""Goldens that Git LFS keeps are compared by their content, and a version that cannot be had is named."""

import shutil

import pytest

from tests.projects import GOLDEN, JOB, golden_text, make_project
from tests.reports.samples import passed, store
from tests.support import commit_all, git, write_files

CLEAN = r"""
file=$(mktemp -p "$1"); cat >"$file"; id=$(sha256sum <"$file" | cut -c1-64); mv "$file" "$1/$id"
printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $id $(wc -c <"$1/$id")
"""
SMUDGE = 'cat "$1/$(sed -n "s/^oid sha256://p")"'


@pytest.fixture(autouse=True)
def objects(root, tmp_path, monkeypatch):
    """Commits a golden through a filter that keeps files as Git LFS does, and returns where they are kept."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    folder = tmp_path / "objects"
    folder.mkdir()
    write_files(tmp_path, {"clean": CLEAN, "smudge": SMUDGE})
    git(root, "init", "-q")
    for action in ("clean", "smudge"):
        git(root, "config", f"filter.lfs.{action}", f"sh '{tmp_path / action}' '{folder}'")
    git(root, "config", "filter.lfs.required", "true")
    make_project(root)
    write_files(root, {".gitattributes": "golden_values*.json filter=lfs", ".gitignore": "results"})
    commit_all(root)
    write_files(root, {GOLDEN: golden_text(shift=99)})
    return folder


@pytest.mark.parametrize("is_still_tracked", [True, False])
def test_the_old_values_are_compared(root, cli, is_still_tracked):
    if not is_still_tracked:
        write_files(root, {".gitattributes": ""})
    (change,) = cli("golden", "diff", "--format", "json").json
    assert change["status"] == "changed" and change["metrics"][0]["largest"] == pytest.approx(1.1)


def test_a_version_that_cannot_be_fetched_is_said_and_costs_nothing_else(root, cli, objects):
    shutil.rmtree(objects)
    objects.mkdir()
    write_files(root, {"test_cases/gpt/tiny/model_config.yaml": "METRICS: [lm loss]"})
    store(root / "results", passed(JOB))
    review = cli("report", "--base", "HEAD", "--format", "json").json["review"]
    assert [change["status"] for change in review["goldens"]] == ["unreadable"]
    weaker, unfetched = (concern["text"] for concern in review["checks_less"])
    assert weaker == "no longer judges num-zeros" and "git lfs fetch" in unfetched


def test_the_history_reads_each_version_and_counts_those_that_it_cannot(root, cli, objects):
    (first,) = objects.iterdir()
    write_files(root, {"ci-gen.yaml": "history: {path: kept}"})
    commit_all(root)
    assert "has had 2 versions" in cli("history", JOB).out and "unreadable" not in cli("history", JOB).out
    first.unlink()
    assert "Git LFS could not fetch 1 more version" in cli("history", JOB).out
