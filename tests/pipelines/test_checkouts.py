"""What a CI job's checkout lacks by default: submodules, LFS files, history, and files that git ignores."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.projects import CASE, GOLDEN, JOB, flat, make_project, result
from tests.support import commit_all, git, write_files


@pytest.fixture
def with_submodule(root, tmp_path):
    write_files(tmp_path / "library", {"k.sh": "true"})
    commit_all(tmp_path / "library")
    make_project(root)
    git(root, "init", "-q", "-b", "main")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(tmp_path / "library"), "lib")
    commit_all(root)


def clone(root, monkeypatch, *options):
    git(root, "clone", "-q", *options, f"file://{root}", str(root.parent / "job"))
    monkeypatch.chdir(root.parent / "job")
    return root.parent / "job"


def test_pipelines_ask_for_submodules_and_lfs_files_only_where_there_are_some(root, cli, with_submodule):
    (leg,) = cli("generate", "--to", "github").json["include"]
    assert (leg["submodules"], leg["lfs"]) == ("recursive", False)
    assert "GIT_SUBMODULE_STRATEGY: recursive" in cli("generate").out
    write_files(root, {"data/.gitattributes": "*.bin filter=lfs"})
    assert cli("generate", "--to", "github").json["include"][0]["lfs"] is True


@pytest.mark.slow
def test_a_ci_job_fetches_a_missing_submodule_or_refuses_to_run(root, cli, with_submodule, monkeypatch):
    job = clone(root, monkeypatch)
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("CI_PIPELINE_ID", "1")
    outcome = cli("launch")
    assert outcome.code == 2 and "the checkout lacks the submodule lib" in outcome.err
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert cli("launch").code == 0 and (job / "lib/k.sh").exists()


@pytest.mark.slow
def test_a_submodule_that_moved_and_is_not_there_is_not_compared(root, cli, with_submodule, monkeypatch):
    (root / GOLDEN).unlink()
    write_files(root, {"lib/k.sh": "false"})
    commit_all(root / "lib")
    commit_all(root)
    job = clone(root, monkeypatch)
    outcome = cli("launch", "--against", "HEAD^")
    assert "the submodule lib changed" in flat(outcome.out) and not result(job)["compared"]


@pytest.mark.slow
def test_a_job_in_a_shallow_clone_fetches_its_base(root, cli, monkeypatch):
    make_project(root)
    commit_all(root)
    write_files(root, {"remark.txt": ""})
    commit_all(root)
    script = yaml.safe_load(cli("generate", "--against", "HEAD^").out)[JOB]["script"]
    job = clone(root, monkeypatch, "--depth=1")
    assert subprocess.run(["bash", "-ec", "\n".join(script)]).returncode == 0 and result(job)["compared"]


def test_a_pull_request_is_compared_with_the_first_parent_of_its_merge(root, cli, monkeypatch, tmp_path):
    make_project(root)
    stale = commit_all(root)
    git(root, "checkout", "-q", "-b", "request")
    write_files(root, {"a": ""})
    head = commit_all(root)
    git(root, "checkout", "-q", "main")
    write_files(root, {"b": ""})
    tested = commit_all(root)
    git(root, "merge", "-q", "--no-edit", "request")
    write_files(
        tmp_path, {"event": json.dumps({"pull_request": {"base": {"sha": stale}, "head": {"sha": head}}})}
    )
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event"))
    assert f"--against {tested}" in cli("generate", "--to", "github", "--against", stale).out


@pytest.mark.parametrize(
    ("rule", "name"), [("/*.yaml", "ci-gen.yaml"), ("*.json", GOLDEN), ("tiny/", f"{CASE}/model_config.yaml")]
)
def test_lint_finds_a_needed_file_that_git_ignores(root, cli, rule, name):
    make_project(root)
    write_files(root, {".gitignore": rule})
    commit_all(root)
    outcome = cli("lint")
    assert outcome.code == 1 and f"git add -f {name}" in outcome.out
    git(root, "add", "-f", ".")
    assert cli("lint").code == 0


def test_init_names_its_files_that_git_ignores_and_assumes_no_hardware(root, cli):
    write_files(root, {".gitignore": "/*.yaml"})
    commit_all(root)
    assert "git add -f ci-gen.yaml" in cli("init").out and cli("init", "--to", "github").code == 0
    written = "".join(
        (root / name).read_text()
        for name in ("ci-gen.yaml", ".gitlab/ci-gen.yml", ".github/workflows/ci-gen.yml")
    )
    assert not any(word in written.lower() for word in ("a100", "h100", "wandb"))


def test_a_history_on_a_branch_names_the_git_that_it_needs(root, cli, monkeypatch, tmp_path):
    make_project(root, config="history: {branch: history}")
    commit_all(root)
    old_git = f'#!/bin/sh\n[ "$1" = version ] && echo git version 2.25.1 || exec {shutil.which("git")} "$@"'
    write_files(tmp_path, {"bin/git": old_git})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    assert "needs git 2.31 or later" in cli("history").err
