"""The package, installed as a user would, works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.manual import follow_tutorial
from tests.support import REPO, commit_all, exhaustive, git

pytestmark = pytest.mark.real  # it downloads the dependencies


def run(*argv, **settings):
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, **settings)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(REPO / "ci_gen", folder / "ci_gen", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPO / name, folder)
    commit_all(folder)
    return folder


def wheel_of(source):
    code, text = run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source.parent, source)
    assert code == 0, text
    (wheel,) = source.parent.glob("*.whl")
    assert set(git(source, "ls-files", "ci_gen").splitlines()) <= set(zipfile.ZipFile(wheel).namelist())
    return wheel


@pytest.mark.parametrize(
    ("requirement", "forge"),
    [(wheel_of, "gitlab"), exhaustive(lambda source: f"git+{source.as_uri()}", "github")],
    ids=["wheel", "git"],
)
def test_an_install_with_no_extras_works_in_a_new_repository(source, root, tmp_path, requirement, forge):
    venv = tmp_path / "venv"
    assert run(sys.executable, "-m", "venv", "--without-pip", venv)[0] == 0
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    code, text = run(*pip, "install", "--no-compile", requirement(source))
    assert code == 0, text
    shutil.rmtree(source)
    git(root, "init", "-q")
    env = {"PATH": f"{venv / 'bin'}:{os.defpath}"}
    steps = [
        (f"init --to {forge}", 0),
        ("lint", 0),
        ("run --scope mr", 1),
        ("golden accept", 0),
        ("run --scope mr", 0),
        (f"generate --scope mr --to {forge}", 0),
        ("report --format html --output-path report.html", 0),
        ("--version", 0),
    ]
    for line, expected in steps:
        code, text = run(venv / "bin/ci-gen", *line.split(), env=env)
        assert code == expected and "Traceback" not in text, f"{line}\n{text}"
    (tutorial := tmp_path / "tutorial").mkdir()
    assert follow_tutorial(tutorial, env) > 10
