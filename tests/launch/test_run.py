import contextlib
import os
import pty
import signal
import subprocess

import pytest

from tests.clusters.harness import is_running, until
from tests.projects import TRAINER, calls, golden_text, make_project, result
from tests.support import CI_GEN, write_files

BEHAVIOUR = {
    "good": "{}",
    "wrong": "{SHIFT: 1}",
    "crash": "{AT_END: exit 1}",
    "waits": "{AT_END: 'touch waiting; until [[ -e go ]]; do sleep 0.02; done'}",
    "frees": "{AT_END: 'until [[ -e waiting ]]; do sleep 0.02; done; touch go'}",
    "sleeps": "{AT_END: 'echo $BASHPID > pid; exec sleep 600'}".replace("$", "$$"),
}


@pytest.fixture(autouse=True)
def project(root):
    files = {"train.sh": TRAINER}
    for name, env in BEHAVIOUR.items():
        files[f"test_cases/gpt/{name}/model_config.yaml"] = f"ENV_VARS: {env}"
        files[f"test_cases/gpt/{name}/golden_values_dev.json"] = golden_text()
    files["recipes/gpt.yaml"] = f"""
        spec: {{model: gpt, command: bash train.sh, environment: dev, platforms: p, time_limit: 2m}}
        products:
          - {{test_case: [{", ".join(BEHAVIOUR)}], scope: mr}}
          - {{test_case: wrong, scope: excused, allow_failure: [true]}}
          - {{test_case: crash, scope: excused, quarantine: {{reason: flaky driver, until: 2020-01-01}}}}
          - {{test_case: [good, absent], scope: mistyped}}
    """
    write_files(root, files)


@pytest.mark.slow
def test_run_prints_plain_lines_and_exits_as_its_worst_job(cli):
    outcome = cli("run", "--scope", "mr", "--test-cases", "good,wrong,crash")
    assert outcome.code == 1 and "\x1b" not in outcome.out
    assert "] PASSED gpt/good/dev/p" in outcome.out and "[3/3]" in outcome.out
    assert "reproduce: ci-gen launch gpt/crash/dev/p --scope mr" in outcome.out
    assert cli("run", "--scope", "mr", "--test-cases", "good,crash").code == 3
    assert cli("run", "--scope", "mr", "--test-cases", "good").code == 0


@pytest.mark.slow
def test_jobs_run_side_by_side(cli):
    assert cli("run", "--test-cases", "waits,frees", "--parallel", "2").code == 0


@pytest.mark.slow
def test_failed_runs_only_what_was_red_in_the_scope_that_it_ran_in(cli, root):
    cli("run", "--scope", "mr", "--test-cases", "good,wrong")
    (root / "test_cases/gpt/wrong/model_config.yaml").write_text("")
    assert (cli("run", "--failed").code, len(calls(root))) == (0, 3)
    assert "No job of this selection has a red result" in cli("run", "--failed").out


@pytest.mark.slow
def test_failed_remembers_jobs_that_bad_input_or_a_kill_kept_from_a_new_result(cli, root):
    cli("run", "--scope", "mr", "--test-cases", "wrong,crash")
    golden = root / "test_cases/gpt/wrong/golden_values_dev.json"
    golden.write_text("{}")
    assert cli("launch", "gpt/wrong/dev/p", "--scope", "mr").code == 2
    assert (root / "results/gpt.wrong.dev.p/candidate-1.json").exists()
    golden.write_text(golden_text())
    (root / "results/gpt.crash.dev.p/result.json").unlink()
    assert "2 jobs: 1 failed, 1 crashed" in cli("run", "--failed", "--scope", "mr").out


@pytest.mark.slow
def test_excused_jobs_run_and_are_reported_but_block_nothing(cli, root):
    outcome = cli("run", "--scope", "excused")
    assert outcome.code == 0 and len(calls(root)) == 2
    assert "flaky driver" in outcome.out and "allowed to fail" in outcome.out
    assert cli("report").code == 0


def test_bad_input_in_one_job_stops_all_before_any_begins(cli, root):
    assert cli("run", "--scope", "mistyped").code == 2 and not calls(root)


@pytest.mark.slow
def test_two_launchers_share_a_results_folder(root, cli):
    other = subprocess.Popen([CI_GEN, "launch", "gpt/waits/dev/p"], stdout=subprocess.DEVNULL)
    until((root / "waiting").exists)
    same = cli("launch", "gpt/waits/dev/p")
    assert cli("launch", "gpt/frees/dev/p").code == 0
    assert (same.code, other.wait(60), result(root, "gpt.waits.dev.p")["status"]) == (2, 0, "passed")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "number"), [("run", signal.SIGINT), ("launch", signal.SIGTERM)])
def test_a_signal_ends_the_workload_and_is_recorded(root, command, number):
    process = subprocess.Popen(
        [CI_GEN, command, "gpt/sleeps/dev/p"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    pid = until(lambda: (root / "pid").exists() and (root / "pid").read_text().strip())
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (128 + number, b"")
    assert result(root, "gpt.sleeps.dev.p")["status"] == "cancelled" and not is_running(pid)


@pytest.mark.slow
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_live_block_and_colour_unless_refused(no_color):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    process = subprocess.Popen([CI_GEN, "run", "gpt/good/dev/p", "--scope", "mr"], stdout=theirs, env=env)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    assert process.wait() == 0
    assert b"0 of 1 done, 1 active" in screen and b"\x1b[J" in screen
    assert (b"\x1b[32m" in screen) == (not no_color)


@pytest.mark.slow
def test_with_history_the_longest_job_starts_first(root, cli):
    slow = "ENV_VARS: {AT_END: '[[ $$CI_GEN_ID != *seed=2 ]] || sleep 2; echo $$CI_GEN_ID >> order.txt'}"
    make_project(root, slow, row="seed: [1, 2]", config="history: {path: .history}")
    for _ in range(2):
        assert cli("run", "--parallel", 1).code == 0
    assert [line[-1] for line in (root / "order.txt").read_text().split()] == ["1", "2", "2", "1"]


@pytest.mark.slow
def test_another_variable_or_a_new_golden_is_another_input(root, cli, monkeypatch):
    make_project(root, golden=False)
    seen = set()
    for change in (
        lambda: None,
        lambda: cli("golden", "accept"),
        lambda: monkeypatch.setenv("SHIFT", "1"),
        lambda: None,
    ):
        change()
        cli("run")
        seen.add(result(root)["inputs"])
    assert len(seen) == 3
