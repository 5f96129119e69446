"""Replies that a real Slurm cannot be made to give on demand, and that have tripped other launchers."""

import os

import pytest

from ci_gen.base.errors import InputError, ServiceError
from ci_gen.clusters.slurm.states import expand_hosts
from tests.clusters.harness import Bash, Launcher, causes, until

# $n counts the calls of each command. `queue` and `account` print a row for each job, once it is accepted.
PRELUDE = """#!/bin/bash
cd "$(dirname "$0")"; echo "$*" >> "$0.calls"; n=$(wc -l < "$0.calls"); touch jobs
accept() {
  for word; do case $word in --job-name=*) echo "${word#*=}" >> jobs;; esac; done
  echo 7 > "$(dirname "$word")/.started"
}
queue() { for name in $(cat jobs); do echo "7|$1|${2:-0}|0:01|${3:-a1}|${4:-None}|$name"; done; }
account() { for name in $(cat jobs); do echo "7|$1|${2:-0:0}|00:00:01|a1|None|$name"; done; }
fail() { echo "$1" >&2; exit 1; }
"""
DEFAULTS = {"sbatch": 'accept "$@"; echo 7', "squeue": "", "sacct": "", "scancel": "", "sinfo": ""}
PURGED = "fail 'slurm_load_jobs error: Invalid job id specified'"
DOWN = "fail 'slurm_load_jobs error: Unable to contact slurm controller (connect failure)'"


class Scripted:
    def __init__(self, root, folder):
        self.root, self.folder = root, folder

    def launcher(self, settings="retries: 0", job_id="gpt/tiny", **scripts):
        for name, script in {**DEFAULTS, **scripts}.items():
            (self.folder / name).write_text(PRELUDE + script)
            (self.folder / name).chmod(0o755)
        path = {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}
        return Launcher(
            self.root, Bash("true", job_id), f"{{type: slurm, poll_interval: 0.005, {settings}}}", path
        )

    def calls(self, name):
        file = self.folder / f"{name}.calls"
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def scripted(root, tmp_path):
    (tmp_path / "bin").mkdir()
    return Scripted(root, tmp_path / "bin")


def test_empty_accounting_is_waited_out_and_the_job_is_not_submitted_again(scripted):
    launcher = scripted.launcher("retries: 2", sacct="[ $n -le 3 ] || account COMPLETED")
    assert causes(launcher.run()) == ["completed"]
    assert (len(scripted.calls("sbatch")), len(scripted.calls("sacct")) >= 4) == (1, True)


def test_squeue_failing_on_a_finished_job_does_not_fail_it(scripted):
    assert causes(scripted.launcher(squeue=PURGED, sacct="account COMPLETED").run()) == ["completed"]


@pytest.mark.parametrize(
    ("state", "code", "cause"),
    [
        ("CANCELLED+", "0:0", "lost"),
        ("CANCELLED by 1234", "0:0", "lost"),
        ("OUT_OF_MEMORY", "0:125", "out_of_memory"),
        ("NODE_FAIL", "0:0", "node_failure"),
        ("BOOT_FAIL", "0:0", "node_failure"),
        ("PREEMPTED", "0:0", "preemption"),
        ("TIMEOUT", "0:15", "time_limit"),
        ("FAILED", "0:9", "application_error"),
        ("COMPLETED", "1:0", "application_error"),
    ],
)
def test_every_finished_state_ends_the_wait_and_keeps_its_cause(scripted, state, code, cause):
    launcher = scripted.launcher("retries: 0, lost_after: 1h", sacct=f"account '{state}' {code}")
    assert causes(launcher.run()) == [cause]


@pytest.mark.parametrize(
    "then", ["exec sleep 600", "fail 'Socket timed out on send/recv operation'", "fail 'something new'"]
)
def test_a_submission_that_failed_after_it_was_accepted_is_not_repeated(scripted, then):
    launcher = scripted.launcher(
        "command_timeout: 0.7", sbatch=f'accept "$@"; {then}', squeue="queue COMPLETED"
    )
    (attempt,) = launcher.run()
    assert (attempt.cause.value, attempt.scheduler_id) == ("completed", "7")
    assert len((scripted.folder / "jobs").read_text().split()) == 1


def test_the_name_is_on_record_before_sbatch_runs(scripted):
    check = f'grep -qf jobs "{scripted.root}"/results/*/submission.json || fail unrecorded; echo "7;east"'
    launcher = scripted.launcher(sbatch=f'accept "$@"; {check}; touch checked', squeue="queue COMPLETED")
    assert launcher.run()[0].scheduler_id == "7"
    assert (scripted.folder / "checked").exists()


def test_accounting_stuck_on_requeued_does_not_keep_the_launcher_for_ever(scripted):
    (attempt,) = scripted.launcher(
        "retries: 0, lost_after: 0.2", squeue=PURGED, sacct="account REQUEUED"
    ).run()
    assert (attempt.cause.value, attempt.detail) == ("lost", "the scheduler no longer knows the job")


def test_of_two_records_for_one_id_the_later_counts(scripted):
    assert causes(scripted.launcher(sacct="account PREEMPTED; account COMPLETED").run()) == ["completed"]


def test_the_record_of_another_job_with_the_same_id_does_not_count(scripted):
    stale = "echo '7|COMPLETED|0:0|00:00:01|a1|None|last-year'"
    assert causes(scripted.launcher("retries: 0, lost_after: 0.1", sacct=stale).run()) == ["lost"]


@pytest.mark.parametrize(
    ("log", "code", "cause"),
    [
        ("", 0, "completed"),
        ("", 3, "application_error"),
        (
            "*** JOB 7 ON a1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
            0,
            "time_limit",
        ),
        ("*** JOB 7 ON a1 CANCELLED AT 2026-01-01T00:00:00 ***", 0, "lost"),
        ("*** STEP 7.0 ON a1 CANCELLED AT 2026-01-01T00:00:00 ***", 143, "application_error"),
    ],
)
def test_without_accounting_a_purged_job_is_judged_by_its_own_traces(scripted, log, code, cause):
    run = (
        f'''cd "$(dirname "${{@: -1}}")"; echo "{log}" > log.txt; echo {code} > .exit-code; touch .started'''
    )
    disabled = "fail 'Slurm accounting storage is disabled'"
    assert causes(scripted.launcher(sbatch=f"{run}; echo 7", sacct=disabled).run()) == [cause]


@pytest.mark.parametrize(("state", "why"), [("TIMEOUT", "TIME LIMIT"), ("PREEMPTED", "PREEMPTION")])
def test_an_exit_code_from_after_slurm_told_the_job_to_stop_does_not_count(scripted, monkeypatch, state, why):
    monkeypatch.delenv("TZ", raising=False)
    run = f"""
        accept "$@"; cd "$(dirname "${{@: -1}}")"; mkdir output/exit-codes
        echo "slurmstepd: error: *** STEP 7.0 ON a1 CANCELLED AT 2026-01-01T00:10:00 DUE TO {why} ***" > log.txt
        cd output/exit-codes; touch -d 2026-01-01T00:09:59 early{{,.started}} late.started
        touch -d 2026-01-01T00:10:00.1 late; echo 7
    """
    launcher = scripted.launcher(sbatch=run, squeue=f"queue {state}")
    launcher.run()
    codes = launcher.folder.output(1) / "exit-codes"
    assert sorted(os.listdir(codes)) == ["early", "early.started", "late.started"]


@pytest.mark.slow
def test_one_failed_poll_among_many_changes_nothing(scripted):
    squeue = f"[ $n != 50 ] || {DOWN}; if [ $n -le 52 ]; then queue RUNNING; else queue COMPLETED; fi"
    launcher = scripted.launcher(squeue=squeue)
    assert causes(launcher.run()) == ["completed"]
    assert "waiting for the scheduler" in launcher.said
    assert scripted.calls("scancel") == []


def test_a_state_that_we_do_not_know_is_not_an_ending(scripted):
    squeue = "if [ $n -le 3 ]; then queue NEW_STATE; else queue FAILED 1792; fi"
    assert scripted.launcher(squeue=squeue).run()[0].detail == "exit code 7"


def test_a_job_that_never_leaves_the_queue_is_cancelled(scripted):
    squeue = "[ -e scancel.calls ] || queue PENDING 0 ' ' Priority"
    launcher = scripted.launcher("retries: 0, queue_timeout: 0.5, heartbeat: 0.05", squeue=squeue)
    (attempt,) = launcher.run()
    assert attempt.cause.value == "queue_timeout"
    assert scripted.calls("scancel") == [f"--name={attempt.name}"]


def test_a_stop_during_sbatch_cancels_the_job_by_name(scripted):
    launcher = scripted.launcher(sbatch='accept "$@"; touch accepted; exec sleep 600').start()
    until((scripted.folder / "accepted").exists)
    launcher.stop.set()
    (attempt,) = launcher.finish()
    assert attempt.cause.value == "cancelled"
    assert scripted.calls("scancel") == [f"--name={attempt.name}"]


def test_a_job_that_could_not_be_cancelled_is_neither_forgotten_nor_doubled(scripted):
    launcher = scripted.launcher("retries: 2, outage_timeout: 0.2", squeue=DOWN, scancel=DOWN)
    assert causes(launcher.run()) == ["lost"]
    assert len(scripted.calls("sbatch")) == 1
    assert "'ci-gen cancel' will end it" in launcher.said
    assert causes(scripted.launcher(squeue="queue COMPLETED").run()) == ["completed"]
    assert len(scripted.calls("sbatch")) == 1


def test_a_left_job_for_another_partition_must_be_gone_before_its_folder_is_used(scripted, monkeypatch):
    monkeypatch.setattr("ci_gen.submit.cancel.WIND_DOWN_SECONDS", 0)
    scripted.launcher("outage_timeout: 0.1, partition: a", squeue=DOWN, scancel=DOWN).run()
    with pytest.raises(ServiceError, match="may still write to this job's folder: it has not left its nodes"):
        scripted.launcher("partition: b", squeue="queue COMPLETING").run()
    assert len(scripted.calls("sbatch")) == 1


@pytest.mark.parametrize(
    ("reason", "squeue"), [("Invalid qos specification", ""), ("fetch_config: DNS SRV lookup failed", DOWN)]
)
def test_a_refused_request_gives_the_reason_and_leaves_no_record(scripted, reason, squeue):
    launcher = scripted.launcher(sbatch=f"fail 'sbatch: error: {reason}'", squeue=squeue)
    with pytest.raises(InputError, match=f"can never start on cluster 'test': sbatch: error: {reason}"):
        launcher.run()
    assert not launcher.folder.submission_file.exists()


@pytest.mark.slow
def test_many_jobs_share_each_status_call(scripted):
    squeue = "if [ -e release ]; then queue COMPLETED; else queue RUNNING; fi"
    launchers = [scripted.launcher(job_id=f"gpt/{number}", squeue=squeue) for number in range(8)]
    for launcher in launchers:
        launcher.start()
    for launcher in launchers:
        launcher.wait_for("running")
    before = len(scripted.calls("squeue"))
    until(lambda: len(scripted.calls("squeue")) > before + 3)
    assert {call.count("ci-gpt-") for call in scripted.calls("squeue")[before:]} == {8}
    (scripted.folder / "release").touch()
    assert [causes(launcher.finish()) for launcher in launchers] == [["completed"]] * 8


def test_every_command_goes_to_the_named_slurm_cluster(scripted):
    launcher = scripted.launcher(
        "slurm_cluster: east", squeue="echo 'CLUSTER: east'", sacct="account COMPLETED"
    )
    assert causes(launcher.run()) == ["completed"]
    assert all("--clusters=east" in scripted.calls(name)[0] for name in ("sbatch", "squeue", "sacct"))


def test_node_lists_are_expanded():
    assert expand_hosts("gpu[08-10,17],r[1-2]n1,login") == (
        "gpu08",
        "gpu09",
        "gpu10",
        "gpu17",
        "r1n1",
        "r2n1",
        "login",
    )
    assert expand_hosts("None assigned") == expand_hosts("") == ()
