"""examples/plugin, built as a wheel and installed outside the checkout, against a real Grid Engine."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.clusters.beds.gridengine import gridengine_bed
from tests.manual import follow_tutorial
from tests.support import REPO

pytestmark = pytest.mark.real

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
ON_THE_GRID = """\
platforms:
  cpu: {cluster: grid}
clusters:
  grid: {type: gridengine, queue: all.q, poll_interval: 0.2}
"""
RUNS_IN_THE_TUTORIAL = 4  # Its `ci-gen run` commands.


def run(*argv, **settings):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def build_wheels(folder):
    """Build ci-gen and the plug-in from copies of their sources, and return the two wheels."""
    no_caches = shutil.ignore_patterns("__pycache__")
    plugin_source = shutil.copytree(REPO / "examples/plugin", folder / "plugin", ignore=no_caches)
    ci_gen_source = folder / "ci-gen"
    shutil.copytree(REPO / "ci_gen", ci_gen_source / "ci_gen", ignore=no_caches)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPO / name, ci_gen_source)

    options = ["--no-deps", "--wheel-dir", folder]
    # A recent setuptools, as torch brings one, builds wheels by itself. That saves a download.
    versions = [found.version for found in importlib.metadata.distributions(name="setuptools")]
    if versions and int(versions[0].split(".")[0]) > 70:
        options.append("--no-build-isolation")
    run(*PIP, "wheel", *options, ci_gen_source, plugin_source)
    return list(folder.glob("*.whl"))


def install(venv):
    """Make a virtual environment that has the two wheels, and leave no source beside it."""
    build_folder = venv.with_name("build")
    wheels = build_wheels(build_folder)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*PIP, "--python", venv / "bin/python", "install", "--no-deps", "--no-index", "--no-compile", *wheels)
    shutil.rmtree(build_folder)

    # To save a download, it borrows pytest and ci-gen's dependencies. Its own packages come first.
    (packages,) = venv.glob("lib/*/site-packages")
    borrowed = [entry for entry in sys.path if Path(entry).name == "site-packages"]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    for module in ("ci_gen", "ci_gen_example_plugin"):
        location = run(venv / "bin/python", "-c", f"import {module}; print({module}.__file__)", cwd=venv)
        assert Path(location.strip()).is_relative_to(packages)


def run_contract_tests(venv, folder, env):
    """Run a copy of the plug-in's tests in a new folder, and return pytest's report."""
    shutil.copytree(REPO / "examples/plugin/tests", folder / "tests")
    options = ("-q", "-n2", "--tb=short", f"--basetemp={folder / 'temporary'}")
    return run(venv / "bin/python", "-m", "pytest", *options, "tests", cwd=folder, env=env)


def scheduler_ids(folder):
    """Return the scheduler's id of each job that has a result under this folder."""
    ids = set()
    for file in folder.rglob("result.json"):
        (attempt,) = json.loads(file.read_text())["attempts"]
        ids.add(attempt["scheduler_id"])
    return ids


def test_the_installed_example_passes_the_contract_and_runs_the_tutorial(root, tmp_path):
    venv = tmp_path / "venv"
    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(install, venv)
        with gridengine_bed() as bed:
            installing.result()
            env = os.environ | bed.env
            env["PATH"] = f"{venv / 'bin'}{os.pathsep}{env['PATH']}"

            # They mostly wait for the scheduler, so they run side by side.
            contract = pool.submit(run_contract_tests, venv, tmp_path / "contract", env)
            try:
                assert follow_tutorial(root, env, settings=ON_THE_GRID) > 10
            finally:
                report = contract.result()  # The bed must outlive these tests.
            finished_on_the_grid = bed.finished_jobs()

    assert re.search(r"\d+ passed", report) and "skipped" not in report, report
    all_jobs = scheduler_ids(root / "results")
    explain_jobs = scheduler_ids(root / "results/.explain")
    assert len(all_jobs - explain_jobs) == RUNS_IN_THE_TUTORIAL
    assert len(explain_jobs) > 2  # The good version, the bad one, and those with some of the hunks.
    assert all_jobs <= finished_on_the_grid
