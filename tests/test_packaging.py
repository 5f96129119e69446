"""The package, installed as a user would, works away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from ci_gen import __version__
from tests.manual import DOCS, README, TUTORIAL, commands_on, fill_in, follow_tutorial, output_of
from tests.support import REPO, commit_all, exhaustive, git, write_files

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


@pytest.fixture
def newcomer_env():
    """The variables of someone who has Python and pip's settings, but no ci-gen."""
    base_python = Path(sys.base_prefix, "bin")
    # Most modules are never imported, so pip need not compile them.
    return os.environ | {"PATH": f"{base_python}{os.pathsep}{os.defpath}", "PIP_COMPILE": "0"}


def readme_command(start):
    """Return the one command in the README's `sh` blocks that starts with these words."""
    (command,) = [line for line in commands_on(README, "sh") if line.startswith(start)]
    return command


def test_the_manuals_install_lines_bring_ci_gen_and_its_forge_client(source, root, newcomer_env):
    lines = commands_on(TUTORIAL, "yaml")
    for guide in ("gitlab", "github"):
        assert commands_on(DOCS / f"guides/{guide}.md", "yaml") == lines
    address = source.as_uri().replace("file://", "file://localhost")  # An older pip wants a host.
    placeholders = {
        "https://git.example.com/tools/ci-gen.git": address,
        "COMMIT": git(source, "rev-parse", "HEAD"),
    }
    script = fill_in("\n".join(["set -e", *lines]), placeholders)
    write_files(root, {"requirements.txt": "click\n"})
    in_venv = newcomer_env | {"PATH": f"{root / '.venv/bin'}{os.pathsep}{os.defpath}"}
    use_it = "ci-gen --version && python -c 'import ci_gen.forges.http'"

    output_of(script, root, newcomer_env)
    assert __version__ in output_of(use_it, root, in_venv)

    # The README's line gets the same environment, which saves installing the other packages again.
    output_of("pip uninstall --yes ci-gen requests", root, in_venv)
    output_of(readme_command("pip install"), source, in_venv)
    assert __version__ in output_of(use_it, root, in_venv)


def test_the_demo_passes_in_a_new_environment(source, newcomer_env):
    for name in ("Makefile", "ci-gen.yaml", ".gitignore"):
        shutil.copy(REPO / name, source)
    for name in ("recipes", "templates", "test_cases", "examples/tinylm"):
        shutil.copytree(REPO / name, source / name)
    commit_all(source)

    printed = output_of(readme_command("make demo"), source, newcomer_env)
    assert re.search(r"^(\d+) jobs: \1 passed$", printed, re.MULTILINE), printed
    assert git(source, "status", "--porcelain") == ""
