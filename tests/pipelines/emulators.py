"""Runs gitlab-ci-local and act, in a network namespace that has only loopback."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support import CI_GEN, REPO, commit_all, require_program, unavailable, write_files

_PROJECT = ["ci-gen.yaml", ".gitlab-ci.yml", ".gitignore", ".github", "recipes", "templates", "test_cases"]


def offline(folder, program, *arguments, path=None):
    unshare, ip, program = map(require_program, ("unshare", "ip", program))
    isolate = [unshare, "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        unavailable("this machine allows no network namespace")
    home = folder.parent / "home"
    home.mkdir(exist_ok=True)
    env = {"PATH": path or os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "NO_COLOR": "1"}
    env |= {"OPENBLAS_NUM_THREADS": "1", "ACT_DISABLE_VERSION_CHECK": "1"}
    command = [*isolate, "sh", "-c", f'{ip} link set lo up && exec "$@"', "sh", program, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env=env, text=True, timeout=300, **pipes)


def copy_this_project(folder):
    """This repository's pipelines and tests. Returns a PATH that has no ci-gen until it is installed.

    There is no network, so `python3 -m venv` and `pip` are stand-ins that lead to the ci-gen under test; and
    `make test` must not start these tests again.
    """
    for name in [*_PROJECT, "examples/tinylm"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (REPO / name).is_dir() else shutil.copy)(REPO / name, folder / name)
    commit_all(folder)
    stand_ins, installed = folder.parent / "stand-ins", Path(CI_GEN).parent
    activate = f'export PATH="{stand_ins}:{installed}:$PATH"'
    # Emulated jobs share one checkout, so none may find the file half written by another.
    make_venv = f"mkdir -p $3/bin; echo '{activate}' >$3/new.$$; mv $3/new.$$ $3/bin/activate"
    scripts = {"python3": make_venv, "pip": "", "make": ""}
    for name, script in scripts.items():
        write_files(stand_ins, {name: f"#!/bin/sh\n{script}\n"})
        (stand_ins / name).chmod(0o755)
    others = [entry for entry in os.environ["PATH"].split(os.pathsep) if Path(entry) != installed]
    return os.pathsep.join([str(stand_ins), *others])


def raise_learning_rate(folder):
    template = folder / "templates/tinylm.yaml"
    before = template.read_text()
    assert "--lr: 0.01\n" in before
    template.write_text(before.replace("--lr: 0.01\n", "--lr: 0.011\n"))
    commit_all(folder)
