"""examples/plugin, built as a wheel and installed outside the checkout, against a real Grid Engine."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clusters.beds.gridengine import gridengine_bed
from tests.support import CI_GEN, REPO, git

pytestmark = pytest.mark.real

SOURCE = REPO / "examples/plugin"


def run(*argv, code=0, **settings):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(folder):
    """Leaves the package in FOLDER/site and its tests in FOLDER/tests, with no source beside them."""
    source = shutil.copytree(SOURCE, folder / "source")
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    # A recent setuptools, as torch brings one, builds wheels by itself. That saves a download.
    versions = [found.version for found in importlib.metadata.distributions(name="setuptools")]
    isolation = ["--no-build-isolation"] if versions and int(versions[0].split(".")[0]) > 70 else []
    run(*pip, "wheel", "--no-deps", *isolation, "--wheel-dir", folder, source)
    run(*pip, "install", "--no-deps", "--no-index", "--target", folder / "site", *folder.glob("*.whl"))
    shutil.move(source / "tests", folder)
    shutil.rmtree(source)


def follow_the_tutorial(root, env):
    def ci_gen(line, code):
        return run(CI_GEN, *line.split(), code=code, cwd=root, env=env)

    git(root, "init", "-q")
    ci_gen("init --to gitlab", 0)
    with (root / "ci-gen.yaml").open("a") as config:
        config.write("\nclusters: {grid: {type: gridengine, queue: all.q, poll_interval: 0.2}}\n")
    on_the_grid = "run --scope mr --cluster grid"
    assert "1 without a golden" in ci_gen(on_the_grid, 1)
    ci_gen("golden accept", 0)
    assert "1 passed" in ci_gen(on_the_grid, 0)
    (trainer,) = root.glob("test_cases/*/train.py")
    trainer.write_text(trainer.read_text().replace("args.lr *", "1.01 * args.lr *"))
    assert "1 failed" in ci_gen(on_the_grid, 1)
    (result,) = root.glob("results/*/result.json")
    assert json.loads(result.read_text())["attempts"][0]["scheduler_id"].isdigit()


def test_the_installed_example_passes_the_contract_and_runs_the_tutorial(root, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(install, tmp_path)
        with gridengine_bed() as bed:
            installing.result()
            env = {**os.environ, **bed.env, "PYTHONPATH": str(tmp_path / "site")}
            # They mostly wait for the scheduler, so they run side by side.
            tutorial = pool.submit(follow_the_tutorial, root, env)
            options = ("-q", "-n2", "--tb=short", f"--basetemp={tmp_path / 'contract'}")
            report = run(sys.executable, "-m", "pytest", *options, "tests", cwd=tmp_path, env=env)
            tutorial.result()
    assert re.search(r"\d+ passed", report) and "skipped" not in report, report
