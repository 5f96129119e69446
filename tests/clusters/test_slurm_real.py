"""The command line against a real Slurm. Each test ends with the jobs that it expects, and an empty queue."""

import json
import os
import signal

import pytest

from tests.clusters.harness import until
from tests.clusters.project import processes_of
from tests.support import commit_all, exhaustive, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("slurm"), pytest.mark.usefixtures("slurm")]

SLURM = "type: slurm"
FIRST_HOLDS = '[ "$attempt" != 1 ] || hold; train'


def test_a_job_is_retried_away_from_a_node_that_was_set_down(slurm, project, settled):
    launch = project.write(SLURM, FIRST_HOLDS).launch().wait_for("running on a1").wait_for("holding")
    slurm.set_down("a1")
    launch.exits(0)
    assert project.outcome == ["passed", "node_failure", "completed"]
    assert [attempt["nodes"] for attempt in project.result["attempts"]] == [["a1"], ["a2"]]
    assert "--exclude=a1" in slurm.calls("sbatch")[1]
    assert settled() == ["NODE_FAIL", "COMPLETED"]


def test_of_several_nodes_only_the_failed_one_is_blamed(slurm, project, settled):
    launch = project.write(f"{SLURM}, retries: 0", "hold", "nodes: 2").launch().wait_for("running on a1, a2")
    slurm.set_down("a2")
    launch.exits(75)
    assert project.outcome == ["cluster_fault", "node_failure"]
    assert project.result["attempts"][0]["suspect_nodes"] == ["a2"]
    assert settled() == ["NODE_FAIL"]


def test_suspect_nodes_are_used_again_when_there_are_no_others(project, settled):
    body = '[ "$attempt$CI_GEN_TASK" != 10 ] || { echo "uncorrectable ECC error"; exit 1; }; train'
    project.write(SLURM, body, "nodes: 2").launch().exits(0).wait_for("too few nodes without a1, a2")
    assert project.outcome == ["passed", "fault_signature", "completed"]
    assert project.starts == 2
    assert settled()[-1] == "COMPLETED"


def test_a_preempted_job_is_run_again(slurm, project, settled):
    launch = project.write(SLURM, FIRST_HOLDS).launch().wait_for("holding")
    other = slurm.occupy("urgent")
    launch.wait_for("retry 1 of 2")
    slurm.run("scancel", other)
    launch.exits(0)
    assert project.outcome == ["passed", "preemption", "completed"]
    assert settled() == ["PREEMPTED", "COMPLETED"]


def test_wrong_numbers_in_a_finished_repeat_are_not_retried_after_a_fault(slurm, project, settled):
    project.write(SLURM, '[ "$REPEAT" = 1 ] || hold; log 1 2; row 3 99')
    launch = project.launch("--n-repeat=2").wait_for("holding")
    slurm.set_down("a1")
    launch.exits(1)
    assert project.outcome == ["failed", "wrong_numbers"]
    assert settled() == ["NODE_FAIL"]


def test_a_submission_to_a_stalled_controller_is_looked_up_not_repeated(slurm, project, settled):
    controller = slurm.servers["slurmctld"]
    controller.send_signal(signal.SIGSTOP)
    try:
        launch = project.write(SLURM).launch().wait_for("waiting for the scheduler")
    finally:
        controller.send_signal(signal.SIGCONT)
    launch.exits(0)
    assert (project.outcome, project.starts) == (["passed", "completed"], 1)
    assert settled() == ["COMPLETED"]


def test_a_submission_waits_for_a_controller_that_is_down(slurm, project, settled):
    slurm.stop("slurmctld")
    launch = project.write(f"{SLURM}, command_timeout: 2").launch().wait_for("waiting for the scheduler")
    slurm.start_controller()
    launch.exits(0)
    assert settled() == ["COMPLETED"]


def test_a_job_that_ends_while_the_controller_is_down_keeps_its_verdict(slurm, project, settled):
    launch = project.write(SLURM, "hold; train").launch().wait_for("holding")
    slurm.stop("slurmctld")
    launch.wait_for("waiting for the scheduler")
    project.go()
    until(lambda: list(project.folder.glob("attempt-1/output/exit-codes/repeat-1.*.0")))
    slurm.start_controller()
    launch.exits(0)
    assert (project.outcome, project.starts) == (["passed", "completed"], 1)
    assert settled() == ["COMPLETED"]


def test_the_time_limit_holds_to_the_second_although_slurm_counts_minutes(project, settled):
    project.write(SLURM, "trap 'exit 0' TERM; hold").launch("--time-limit=2").exits(3)
    assert project.outcome == ["crashed", "time_limit"]
    assert settled() == ["CANCELLED"]


@pytest.mark.parametrize("options", [[], exhaustive(["--against=HEAD"])])
def test_a_trainer_that_ignores_sigterm_does_not_outlive_its_job(project, settled, options):
    commit_all(project.write(SLURM, "trap '' TERM; hold").root)
    (project.root / "notes.txt").write_text("so that the two sides differ")
    launch = project.launch(*options).wait_for("holding")
    assert processes_of(project)
    launch.signal(signal.SIGTERM).exits(143)
    assert settled() == ["CANCELLED"]
    until(lambda: not processes_of(project))


def test_a_trainer_that_exits_0_when_told_to_stop_has_not_completed(slurm, project, settled):
    # The order that a loaded node may give: the trainer is gone before the run script gets its signal.
    ended = f'[ -e "{project.folder}/attempt-1/.exit-code" ]'
    with slurm.before("scancel", f"touch {project.traces}/go; until {ended}; do sleep 0.1; done"):
        project.write(SLURM, "log 1; hold").launch("--time-limit=3").exits(3)
    assert project.outcome == ["crashed", "time_limit"]
    settled()


def test_a_failed_prolog_is_a_failure_of_its_node(slurm, project, settled):
    slurm.fail_prolog_once()
    project.write(SLURM).launch().exits(0).wait_for("a node's prolog failed")
    assert project.outcome == ["passed", "node_failure", "completed"]
    (drained,) = slurm.drained_nodes()
    assert project.result["attempts"][0]["suspect_nodes"] == [drained]
    assert settled() == ["CANCELLED", "COMPLETED"]


def test_a_job_waits_for_the_one_of_its_partitions_that_can_take_it(slurm, project, settled):
    other = slurm.occupy("a100")
    launch = project.write(f"{SLURM}, partition: 'a100,short'").launch()
    launch.wait_for("queued (PartitionTimeLimit)")
    slurm.run("scancel", other)
    launch.exits(0)
    assert settled() == ["COMPLETED"]


@pytest.mark.parametrize(
    ("setting", "cpus"),
    [
        ("cpus_per_gpu: 1", "8,8"),
        ("sbatch_args: -c12", "12,12"),
        ("cpus_per_gpu: 1, partition: whole", "16,"),
    ],
)
def test_a_task_gets_cpus_for_its_gpus(project, setting, cpus):
    project.write(f"{SLURM}, {setting}", 'echo "CPUs: $SLURM_CPUS_ON_NODE,$SRUN_CPUS_PER_TASK."; train')
    project.launch().exits(0).wait_for(f"CPUs: {cpus}.")


def test_a_silent_job_is_ended_as_hung(project, settled):
    project.write(f"{SLURM}, hang_timeout: 2", "hold").launch().exits(3).wait_for("no output for 2s")
    assert project.outcome == ["crashed", "hang"]
    assert settled() == ["CANCELLED"]


def test_one_crashed_rank_fails_the_job_and_ends_the_others(project, settled):
    body = '[ "$CI_GEN_TASK" = 0 ] && hold; echo "ValueError: bad shape"; exit 7'
    project.write(SLURM, body, "nodes: 2").launch().exits(3)
    assert project.outcome == ["crashed", "application_error"]
    assert "code 7 in task 1" in project.result["reason"]
    assert settled() == ["FAILED"]


def test_a_failed_set_up_line_fails_the_job_whatever_follows_it(project, settled):
    project.write(f"{SLURM}, setup: ['srun false', 'echo done']").launch().exits(3)
    assert "done" not in project.log()
    assert settled() == ["FAILED"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), exhaustive(signal.SIGINT, 130)])
def test_a_signal_cancels_a_running_job(project, settled, number, code):
    project.write(SLURM, "hold").launch().wait_for("holding").signal(number).exits(code)
    assert project.outcome == ["cancelled", "cancelled"]
    assert settled() == ["CANCELLED"]


def test_sigterm_cancels_a_pending_job_whose_state_the_heartbeat_shows(slurm, project, settled):
    slurm.occupy("a100")
    launch = project.write(f"{SLURM}, heartbeat: 1").launch().wait_for("queued (Resources), for ")
    launch.signal(signal.SIGTERM).exits(143)
    assert project.outcome == ["cancelled", "cancelled"]
    assert settled() == ["CANCELLED"]


def test_a_job_that_waits_too_long_is_the_clusters_fault(slurm, project, settled):
    slurm.occupy("a100")
    project.write(f"{SLURM}, queue_timeout: 1, retries: 1").launch().exits(75)
    assert project.outcome == ["cluster_fault", "queue_timeout", "queue_timeout"]
    assert settled() == ["CANCELLED", "CANCELLED"]


def test_cancel_ends_the_job_of_a_killed_launcher(slurm, project, settled):
    project.write(SLURM, "hold").launch().wait_for("holding").kill()
    assert [job.split()[1] for job in slurm.queue()] == ["RUNNING"]
    project.start("cancel").exits(0).wait_for("cancelled toy/tiny/dev/gpu")
    assert settled() == ["CANCELLED"]
    project.start("cancel").exits(0).wait_for("nothing is submitted")


def test_a_launcher_that_is_started_again_attaches_to_its_job(project, settled):
    project.write(SLURM, "hold; train").launch().wait_for("holding").kill()
    again = project.launch().wait_for("attached to")
    project.go()
    again.exits(0)
    assert (project.outcome, project.starts) == (["passed", "completed"], 1)
    assert settled() == ["COMPLETED"]


@pytest.mark.exhaustive
def test_with_a_workdir_a_retried_ci_job_finds_its_own_job_and_leaves_another_pipelines(
    project, settled, tmp_path
):
    project.write(f"{SLURM}, workdir: '{tmp_path}/100% shared'", "hold; train")
    for pipeline in ("1", "2"):
        project.launch(CI_PIPELINE_ID=pipeline).wait_for("submitted").wait_for("holding").kill()
        (project.root / "results").rename(tmp_path / f"results-{pipeline}")  # a runner's fresh checkout
    project.start("cancel", CI_PIPELINE_ID="2").exits(0)
    again = project.launch(CI_PIPELINE_ID="1").wait_for("attached to")
    project.go()
    again.exits(0)
    assert "holding 1.0" in project.log()
    assert settled() == ["COMPLETED", "CANCELLED"]


def test_a_release_test_goes_on_over_three_windows_and_is_judged_once(project, settled):
    body = """
        step=$(($(cat "$CHECKPOINT_LOAD_PATH/step" 2>/dev/null || echo 0) + 1))
        log $step; echo $step > "$CHECKPOINT_SAVE_PATH/step"
        [ $step != 2 ] || hold  # the first window ends itself, and the second at the time limit
    """
    project.write(SLURM, body, config="TEST_TYPE: release")
    project.launch("--run-name=r1", "--wandb-experiment=e1", "--time-limit=8").exits(0)
    assert project.outcome == ["passed", "completed", "time_limit", "completed"]
    assert [verdict["metrics"][0]["compared"] for verdict in project.result["verdicts"]] == [3]
    assert settled() == ["COMPLETED", "CANCELLED", "COMPLETED"]


@pytest.mark.parametrize(
    ("cluster", "spec", "reason"),
    [
        ("partition: a10", "nodes: 1", "Invalid partition name"),
        ("gpu_type: h100", "nodes: 1", "Requested node configuration is not available"),
        ("partition: a100", "nodes: 3", "than the partition has"),
        ("partition: a100", "time_limit: 7h", "than the partition has"),
        ("partition: 'a100,short'", "time_limit: 7h", "than the partition has"),
        ("sbatch_args: [':', -N1, -pa100, --time=600]", "nodes: 1", "than the partition has"),
    ],
)
def test_a_request_that_can_never_start_fails_with_the_reason(project, settled, cluster, spec, reason):
    project.write(f"{SLURM}, {cluster}", spec=spec).launch().exits(2).wait_for(reason)
    assert set(settled()) <= {"FAILED", "CANCELLED"}


def test_a_time_limit_of_zero_never_reaches_slurm(slurm, project):
    project.write(SLURM, spec="time_limit: 0").launch().exits(2).wait_for("above zero")
    assert slurm.calls("sbatch") == []


def test_inherited_slurm_variables_do_not_leak_in(project):
    inherited = {
        "SBATCH_PARTITION": "h100",
        "SLURM_CPU_BIND": "quiet,mask_cpu:0x1",
        "SLURM_MEM_PER_CPU": "999999",
        "SQUEUE_PARTITION": "urgent",
        "RANK": "5",
    }
    body = 'echo "seen: $SLURM_JOB_PARTITION,$SLURM_CPU_BIND,$RANK."; train'
    project.write(SLURM, body).launch(**inherited).exits(0).wait_for("seen: a100,,.")


def test_two_jobs_on_one_node_get_ports_of_their_own(project):
    project.write(f"{SLURM}, gpu_request: none, exclude: a2", 'echo $MASTER_PORT >> "$TRACES/ports"; train')
    project.multiply(2)
    project.start("run").exits(0)
    assert len(set((project.traces / "ports").read_text().split())) == 2


def test_a_secret_reaches_the_job_but_no_file_command_line_or_log(slurm, project):
    cluster = f"{SLURM}, secrets: [TOKEN], setup: ['set -x', 'test -n $TOKEN']"
    project.write(cluster, 'echo "token $TOKEN has ${#TOKEN} letters"; train')
    dry_run = project.launch("--dry-run", TOKEN="hunter2-hunter3").exits(0)
    launch = project.launch(TOKEN="hunter2-hunter3").exits(0).wait_for("has 15 letters")
    files = [path.read_text() for path in project.root.rglob("*") if path.is_file()]
    assert not any("hunter" in text for text in (*files, dry_run.text, launch.text, *slurm.calls("sbatch")))


def test_a_container_job_runs_through_a_stand_in_for_pyxis(project, tmp_path):
    srun = """
        #!/bin/bash
        for word; do [[ $word == --container-* ]] && echo "pyxis $word" || rest+=("$word"); done
        PATH=${PATH#*:} exec srun "${rest[@]}"
    """
    write_files(tmp_path, {"pyxis/srun": srun})
    (tmp_path / "pyxis/srun").chmod(0o755)
    project.write(f"{SLURM}, container: pyxis, setup: 'PATH={tmp_path}/pyxis:$PATH'")
    project.launch("--container-image=example.com/train:1").exits(0)
    assert "pyxis --container-image=example.com#train:1\n" in project.log()
    assert f"pyxis --container-mounts={project.root}:{project.root}\n" in project.log()


def test_of_a_job_that_slurm_took_twice_only_one_runs(slurm, project, settled):
    launch = project.write(SLURM, "hold; train").launch().wait_for("holding")
    name = json.loads((project.folder / "submission.json").read_text())["name"]
    twin = slurm.run(
        "sbatch", "--parsable", f"-J{name}", f"-o{os.devnull}", project.folder / "attempt-1/job.sbatch"
    )
    until(lambda: f"{twin} FAILED" in slurm.jobs("%i %T"))
    project.go()
    launch.exits(0)
    assert (settled(), project.starts) == (["COMPLETED", "FAILED"], 1)


def test_nodes_that_cannot_see_the_checkout_are_told_from_a_crash(slurm, project):
    other = slurm.occupy("a100")
    launch = project.write(f"{SLURM}, retries: 0").launch().wait_for("queued")
    (project.folder / "attempt-1").rename(project.folder / "out-of-sight")
    slurm.run("scancel", other)
    launch.exits(75)
    assert "set 'workdir'" in project.result["reason"]
