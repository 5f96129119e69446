"""Runs gitlab-ci-local and act, in a network namespace that has only loopback."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml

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


def run_pipeline(folder, *arguments, path=None, **variables):
    shutil.rmtree(folder / ".gitlab-ci-local", ignore_errors=True)
    flags = ["--force-shell-executor", "--no-artifacts-to-source"]
    flags += ["--ignore-predefined-vars", ",".join(["CI_PIPELINE_SOURCE", *variables])]
    flags += [f"--variable={name}={value}" for name, value in variables.items()]
    return offline(folder, "gitlab-ci-local", *arguments, *flags, path=path)


def run_child(folder, path=None):
    """On its own, since under a parent gitlab-ci-local exits 0 whatever the child did."""
    return run_pipeline(folder, "--file=child.yml", path=path, CI_PIPELINE_SOURCE="parent_pipeline")


def run_child_isolated(folder, path=None):
    """Each job in a folder of its own, so that the report sees only what was uploaded.

    In this mode gitlab-ci-local 4.73 deletes a job's files before its after_script, so that is left out.
    """
    pipeline = yaml.safe_load((folder / "child.yml").read_text())
    del pipeline[".ci-gen-test"]["after_script"]
    (folder / "isolated.yml").write_text(yaml.safe_dump(pipeline))
    flags = ["--file=isolated.yml", "--shell-isolation"]
    return run_pipeline(folder, *flags, path=path, CI_PIPELINE_SOURCE="parent_pipeline")


def artifacts(folder, name):
    return sorted((folder / ".gitlab-ci-local").glob(f"**/artifacts/**/{name}"))


def act(folder, event, payload, *arguments, path=None):
    workflow = folder / ".github/workflows/ci-gen.yml"
    (folder.parent / "event.json").write_text(json.dumps(payload))
    flags = ["--workflows", workflow, "--eventpath", folder.parent / "event.json"]
    flags += ["--no-cache-server", "--container-daemon-socket", "-", "--action-offline-mode"]
    flags += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
    flags += ["--env", f"ARTIFACT_STORE={folder.parent / 'store'}", "-P", "ubuntu-latest=-self-hosted"]
    for action, verb in set(re.findall(r"(actions/(\w+)-artifact@\w+)", workflow.read_text())):
        flags += ["--local-repository", f"{action}={Path(__file__).parent / 'actions' / verb}"]
    return offline(folder, "act", event, *flags, *arguments, path=path)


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


def released_project(folder):
    """With the pipeline files that the first release wrote, and with its one red test mended."""
    shutil.copytree(REPO / "tests/released/v1", folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "results")
    config = folder / "test_cases/example/tiny/model_config.yaml"
    config.write_text(config.read_text().replace("0.06", "0.05"))
    write_files(folder, {".gitignore": "/results/\n"})
    commit_all(folder)


def raise_learning_rate(folder):
    template = folder / "templates/tinylm.yaml"
    before = template.read_text()
    assert "--lr: 0.01\n" in before
    template.write_text(before.replace("--lr: 0.01\n", "--lr: 0.011\n"))
    commit_all(folder)
