import os
import signal
import subprocess
import time

import psutil
import pytest

from ci_gen.clusters.local import cleanup
from tests.clusters.harness import Bash, Launcher, causes, is_running

# Children that leave the process group, the session, the environment and their parent behind.
ESCAPING = """
    setsid bash -c 'trap "" TERM; echo $$ >> pids; while :; do sleep 1; done' &
    (env -i setsid sh -c 'echo $$ >> pids; exec sleep 600' &)
    until [ "$(wc -l < pids)" = 2 ]; do sleep 0.02; done 2>/dev/null
    echo ready
"""


def survivors(root):
    pids = (root / "pids").read_text().split()
    assert len(pids) == 2
    return [pid for pid in pids if is_running(pid)]


def test_a_job_runs_in_the_checkout_and_leaves_its_log_and_output(root):
    launcher = Launcher(root, Bash('echo out; echo err >&2; pwd > "$OUT/where"'))
    (attempt,) = launcher.run()
    assert attempt.cause.value == "completed"
    assert (launcher.folder.path / attempt.log).read_text() == launcher.shown == "out\nerr\n"
    assert launcher.workload.reviewed == [(attempt, {"where": f"{root}\n"})]
    assert os.listdir(launcher.folder.path) == ["attempt-1"]
    assert os.listdir(root / "results") == [launcher.folder.path.name]


def test_the_log_is_shown_while_the_job_runs(root):
    launcher = Launcher(root, Bash("echo early; until [ -e go ]; do sleep 0.02; done")).start()
    launcher.wait_for("early")
    (root / "go").touch()
    assert causes(launcher.finish()) == ["completed"]


def test_each_task_gets_its_number_and_all_the_same_rendezvous(root):
    workload = Bash('echo $MASTER_ADDR:$MASTER_PORT > "$OUT/$CI_GEN_TASK"', nodes=2, tasks_per_node=2)
    Launcher(root, workload).run()
    files = workload.reviewed[0][1]
    assert sorted(files) == ["0", "1", "2", "3"]
    (address,) = set(files.values())
    assert address.startswith("127.0.0.1:")


def test_one_failed_task_ends_the_rest(root):
    (attempt,) = Launcher(root, Bash("[ $CI_GEN_TASK = 0 ] || exit 7; sleep 600", nodes=2)).run()
    assert (attempt.cause.value, attempt.detail) == ("application_error", "exit code 7")


@pytest.mark.slow
def test_the_time_limit_ends_the_whole_tree(root):
    (attempt,) = Launcher(root, Bash(ESCAPING + "    sleep 600", time_limit=3)).run()
    assert (attempt.cause.value, attempt.detail) == ("time_limit", "it ran past its time limit of 3s")
    assert survivors(root) == []


def test_a_script_is_told_to_stop_before_the_command_that_it_waits_for(monkeypatch):
    script = "trap 'echo told; exit' TERM; (echo ready; exec sleep 600) & wait; echo went on"
    shells = [subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(12)]
    assert all(shell.stdout.readline() == "ready\n" for shell in shells)
    parents = [psutil.Process(shell.pid) for shell in shells]
    processes = [child for parent in parents for child in parent.children()] + parents
    terminate = psutil.Process.terminate
    monkeypatch.setattr(psutil.Process, "terminate", lambda one: (terminate(one), time.sleep(0.01)))
    cleanup.end_processes(lambda: processes)
    assert {shell.communicate()[0] for shell in shells} == {"told\n"}


def test_a_job_that_ends_well_leaves_no_process_behind(root):
    assert causes(Launcher(root, Bash(ESCAPING.replace('trap "" TERM; ', ""))).run()) == ["completed"]
    assert survivors(root) == []


def test_a_job_whose_supervisor_is_killed_is_lost_and_its_processes_are_ended(root):
    workload = Bash("echo $PPID > parent; echo $$ > task; echo ready; sleep 600")
    launcher = Launcher(root, workload, "{type: local, retries: 0}").start().wait_for("ready")
    os.kill(int((root / "parent").read_text()), signal.SIGKILL)
    assert causes(launcher.finish()) == ["lost"]
    assert not is_running((root / "task").read_text())


@pytest.mark.parametrize(("file", "cause"), [("metrics.jsonl", "completed"), ("wandb/system.json", "hang")])
def test_a_quiet_job_has_not_hung_while_its_metrics_grow(root, file, cause):
    body = f'mkdir "$OUT/wandb"; for _ in $(seq 40); do echo 1 >> "$OUT/{file}"; sleep 0.1; done'
    (attempt,) = Launcher(root, Bash(body), "{type: local, hang_timeout: 2s}").run()
    assert attempt.cause.value == cause
