"""Helpers that tests import."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPO = Path(__file__).parent.parent
SHARED = Path(os.environ.get("CI_GEN_SHARED", REPO.parent / "shared")).resolve()
CI_GEN = str(Path(sys.executable).with_name("ci-gen"))

needs_shared = pytest.mark.skipif(
    not (SHARED / "corpus").is_dir(), reason="the Megatron-LM corpus is not at ../shared or $CI_GEN_SHARED"
)


def exhaustive(*values):
    """A test's parameters that only `make exhaustive` runs."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def unavailable(reason):
    """Skips the test, except under .ci/run, which has installed everything."""
    if os.environ.get("CI_GEN_REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    """The program's path."""
    return shutil.which(name) or unavailable(f"{name} is not installed; .ci/run installs it")


def write_files(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(textwrap.dedent(content).lstrip("\n"), encoding="utf-8")


def git(root, *arguments):
    identity = ["-c", "user.name=ci-gen tests", "-c", "user.email=tests@example.invalid"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=root, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit_all(root):
    """Makes the folder a repository if need be, commits everything, and returns the commit."""
    if not Path(root, ".git").exists():
        git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "-m", "change")
    return git(root, "rev-parse", "HEAD")


def commit_released_project(release, root, monkeypatch):
    """Copy a release's stored project into `root`, and commit it with a fixed date and thus a fixed id."""
    shutil.copytree(REPO / "tests/released" / release, root, dirs_exist_ok=True)
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2026-12-01T00:00:00Z")
    git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-q", "-m", "change")
