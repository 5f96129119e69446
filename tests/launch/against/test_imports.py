"""Under --against, Python loads the project's modules from its side's copy, or the job is red."""

import subprocess
import sys

import pytest

from tests.projects import flat, make_project, result
from tests.support import commit_all, git, write_files

pytestmark = pytest.mark.real  # each test starts Python several times, in an environment of its own

TRAINER = """
import json, os, net
with open(os.environ["OUTPUT_PATH"] + "/metrics.jsonl", "w") as file:
    for step in range(1, 6):
        print(json.dumps({"step": step, "loss": net.K / step}), file=file)
"""
IN_PYTHON_FOLDER = '[tool.setuptools.packages.find]\nwhere = ["python"]'


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """The site-packages of an environment that is first on PATH."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    monkeypatch.setenv("VENV", str(tmp_path / "venv"))
    return next(tmp_path.glob("venv/lib/*/site-packages"))


@pytest.fixture
def compare(root, cli):
    """Commits a project, doubles its loss in the working tree, and compares the two."""

    def run(command, files=None, module="python/net/__init__.py"):
        make_project(root, "METRICS: [loss]", f"command: {command}", golden=False)
        write_files(
            root, {"scripts/train.py": TRAINER, module: "K = 1", ".gitignore": "__pycache__", **(files or {})}
        )
        commit_all(root)
        write_files(root, {module: "K = 22"})
        before = git(root, "status", "--porcelain")
        outcome = cli("launch", "--against", "HEAD")
        assert git(root, "status", "--porcelain") == before
        return outcome

    return run


@pytest.mark.parametrize(
    "line",
    [
        "PYTHONPATH=/nowhere python scripts/train.py",
        "python -I scripts/train.py",
        "python -BE -W ignore scripts/train.py",
        "python -Ic \"exec(open('scripts/train.py').read())\"",
        "PYTHONPATH=. $$VENV/bin/python scripts/train.py",
        ". $$VENV/bin/activate && PYTHONPATH=$$PWD python scripts/train.py",
    ],
)
def test_an_editable_install_follows_the_commit_however_a_makefile_starts_python(
    root, packages, compare, line
):
    write_files(packages, {"net.pth": f"{root}/python"})
    outcome = compare("make train", {"Makefile": f"train:\n\t{line}\n"})
    assert outcome.code == 1 and "loss differs from the base" in flat(outcome.out)
    (record,) = root.glob("results/*/attempt-1/output/base/imports/repeat-1.train.0")
    assert "/base/python/net/__init__.py" in record.read_text()


@pytest.mark.parametrize(
    "line",
    [
        "$VENV/bin/python -I scripts/train.py",
        "python -c 1; $VENV/bin/python -I scripts/train.py",
        "PYTHONPATH=/nowhere $VENV/bin/python scripts/train.py",
    ],
)
def test_a_python_that_cannot_be_observed_does_not_pass(root, packages, compare, line):
    write_files(packages, {"net.pth": f"{root}/python"})
    assert compare("bash start.sh", {"start.sh": line}).code == 3
    assert "left no record of where it loaded the project's modules from" in result(root)["reason"]


@pytest.mark.parametrize(
    ("project_file", "module"),
    [("pyproject.toml", "python/net/__init__.py"), ("libs/a/setup.py", "libs/a/net/__init__.py")],
)
def test_the_copys_package_comes_before_an_installed_one(packages, compare, project_file, module):
    write_files(packages, {"net/__init__.py": "K = 22"})
    assert compare("python scripts/train.py", {project_file: IN_PYTHON_FOLDER}, module).code == 1


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
@pytest.mark.parametrize("source", ["installed", "the working tree"])
def test_a_module_from_outside_the_copy_fails_the_job(root, packages, compare, source, ending):
    write_files(packages, {"net/__init__.py": "K = 22"})
    start = f"import sys; sys.path.insert(0, {str(root)!r})" if source == "the working tree" else ""
    trainer = {"scripts/train.py": start + TRAINER + ending}
    assert compare("python scripts/train.py", trainer, "net/__init__.py").code == 3
    assert "Python loaded net from" in result(root)["reason"]


def test_another_library_with_the_name_of_a_folder_is_no_fault(root, packages, compare):
    write_files(packages, {"datasets/__init__.py": "", "datasets/arrow.py": "", "net.pth": f"{root}/python"})
    own = {f"datasets/{name}.py": "" for name in ("__init__", "coco", "imagenet")}
    assert (
        compare("python scripts/train.py", {**own, "scripts/train.py": "import datasets" + TRAINER}).code == 1
    )


def test_the_projects_scripts_and_its_own_sitecustomize_run_as_written(root, packages, compare):
    script = (
        'echo PYTHONPATH=python > "$OUTPUT_PATH/env"; env $(cat "$OUTPUT_PATH/env") python scripts/train.py'
    )
    files = {
        "start.sh": script,
        "python/sitecustomize.py": "import builtins; builtins.IS_CUSTOMIZED = True",
        "scripts/train.py": "IS_CUSTOMIZED" + TRAINER,
    }
    assert compare("bash start.sh", files).code == 1
