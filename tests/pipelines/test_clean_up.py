"""A CI job that is ended leaves nothing on its cluster."""

import os
import subprocess
import time

import psutil
import pytest
import yaml

from tests.pipelines.projects import generated, jobs_of, row
from tests.support import REPO, write_files


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start(root):
    """Starts a CI job's script, and returns its shell and its workload once that is running."""
    recipe = {"spec": {"model": "gpt", "command": "echo $$ >pid; exec sleep 60"}, "products": [row("a*")]}
    write_files(root, {"recipes/gpt.yaml": yaml.dump(recipe), "ci-gen.yaml": "exit_code_only: '*'"})

    def started(script, **variables):
        env = {**os.environ, **variables}
        shell = subprocess.Popen(["bash", "-ec", script], env=env, stdout=subprocess.DEVNULL)
        wait_until(lambda: (root / "pid").exists() and (root / "pid").read_text().endswith("\n"))
        return shell, psutil.Process(int((root / "pid").read_text()))

    return started


@pytest.mark.slow
def test_gitlabs_after_script_ends_the_workload_of_a_killed_launcher(cli, start):
    [job, _] = jobs_of(generated(cli)).values()
    shell, workload = start(job["script"][0])
    [launcher] = psutil.Process(shell.pid).children()
    launcher.kill()
    shell.wait()
    assert is_alive(workload)
    env = {**os.environ, **job["variables"], "CI_JOB_STATUS": "canceled"}
    done = subprocess.run(["bash", "-ec", job["after_script"][0]], env=env, capture_output=True, text=True)
    assert "cancelled gpt/a*/dev/dgx_a100" in done.stdout
    wait_until(lambda: not is_alive(workload))


@pytest.mark.slow
def test_githubs_signal_to_the_steps_shell_reaches_the_launcher(cli, start):
    steps = yaml.safe_load((REPO / ".github/workflows/ci-gen.yml").read_text())["jobs"]["test"]["steps"]
    [script] = [step["run"] for step in steps if step.get("id") == "launch"]
    [leg] = cli("generate", "--to", "github").json["include"]
    shell, workload = start(script, LAUNCH=leg["launch"], SET_UP="true")
    shell.terminate()
    assert shell.wait(30) == 143
    wait_until(lambda: not is_alive(workload))
