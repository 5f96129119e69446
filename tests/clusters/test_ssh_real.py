"""The command line over a real SSH to a real Slurm, with no folder in common."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from ci_gen.clusters.hosts.host import LOCK_FILE
from tests.clusters.harness import Bash, Launcher, until
from tests.support import commit_all, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("ssh"), pytest.mark.usefixtures("ssh")]

SSH = "type: slurm, host: login, workdir: '$SCRATCH/it''s 100% ours'"


@pytest.fixture
def project(remote_project):
    return remote_project


def left_on(ssh):
    """All in the workdir but the code that is kept for the next time."""
    return [path.name for path in ssh.inside.glob("scratch/*/*") if not path.name.startswith(".code")]


def test_a_changed_trainer_is_red_and_can_be_accepted(ssh, project, settled):
    body = f"""
        ls "{project.root}" || echo no checkout; echo big > "$CHECKPOINT_SAVE_PATH/weights"; train
        cd "$OUTPUT_PATH"; mv metrics.jsonl moved; ln -s "$PWD/moved" metrics.jsonl; ln -s /etc/hostname stray
    """
    launch = project.write(SSH, body).launch().exits(0).wait_for("no checkout")
    assert re.search("links that lead out of it: output/.*/stray\n", launch.text)
    assert not [path for path in project.folder.glob("**/*") if path.name == "stray"]
    assert (list(ssh.remote.iterdir()), left_on(ssh), ssh.logins) == ([], [], 1)
    assert "no checkout" in project.log() and not list(project.root.rglob("weights"))
    trainer = project.root / "train.sh"
    before = trainer.stat()
    trainer.write_text(trainer.read_text().replace("10 - step", "11 - step"))
    os.utime(trainer, ns=(before.st_atime_ns, before.st_mtime_ns))  # only its content shows the edit
    project.launch().exits(1).wait_for("lm loss")
    project.start("golden", "accept").exits(0)
    project.launch().exits(0)
    assert settled() == ["COMPLETED"] * 3


def test_the_jobs_of_a_run_share_one_connection_and_only_what_changed_crosses_it(ssh, project):
    counted = f"{SSH.replace('login', 'counted')}, gpu_request: none"
    project.write(counted, "ls > listing; cat listing; ./tool; train").multiply(12)
    write_files(project.root, {"data": os.urandom(2_000_000), "tool": "true", "old": ""})
    (project.root / "tool").chmod(0o755)
    project.start("run").exits(0)
    assert (ssh.logins, 2_000_000 < ssh.bytes_sent < 3_000_000) == (1, True)
    (project.root / "old").rename(project.root / "new")
    os.utime(project.root / "data", (0, 0))
    project.write(counted, "echo files: *; test -x tool && train").launch().exits(0)
    assert "files: ci-gen.yaml data new recipes test_cases tool train.sh\n" in project.log()
    assert ssh.bytes_sent < 200_000


@pytest.mark.exhaustive
def test_a_scripts_copy_shares_no_file_that_it_could_edit(project):
    project.write(SSH, '[ "$(stat -c %h train.sh)" = 1 ] && train')
    recipe = project.root / "recipes/toy.yaml"
    script = "script: 'OUTPUT_PATH={assets_dir} TRACES=" + str(project.traces) + " bash train.sh'"
    recipe.write_text(recipe.read_text().replace("command: bash train.sh", script))
    commit_all(project.root)
    write_files(project.root, {"remark.txt": "so that the sides differ"})
    project.launch("--against", "HEAD").exits(0)
    assert project.result["compared"]


@pytest.mark.exhaustive
def test_a_crash_is_no_node_failure(project, settled):
    project.write(SSH, "echo 'ValueError: bad shape'; exit 7").launch().exits(3)
    assert project.outcome == ["crashed", "application_error"]
    assert "ValueError: bad shape" in project.result["reason"]
    assert settled() == ["FAILED"]


@pytest.mark.exhaustive
def test_the_time_limit_holds(project, settled):
    project.write(SSH, "trap 'exit 0' TERM; hold").launch("--time-limit=2").exits(3)
    assert (project.outcome, settled()) == (["crashed", "time_limit"], ["CANCELLED"])


@pytest.mark.exhaustive
def test_a_log_that_is_not_shown_still_tells_a_live_job_from_a_hung_one(project, settled):
    body = "for n in $(seq 30); do echo line $n; sleep 0.2; done; hold"
    project.write(f"{SSH}, hang_timeout: 4", body).start("run").exits(3)
    assert (project.outcome, settled()) == (["crashed", "hang"], ["CANCELLED"])
    assert "line 30" in project.log()


@pytest.mark.exhaustive
def test_a_job_is_retried_away_from_a_failed_node(ssh, project, settled):
    launch = project.write(SSH, '[ "$attempt" != 1 ] || hold; train').launch().wait_for("holding")
    ssh.set_down("a1")
    launch.exits(0)
    assert project.outcome == ["passed", "node_failure", "completed"]
    assert settled() == ["NODE_FAIL", "COMPLETED"]


def test_sigterm_cancels_the_job(project, settled):
    project.write(SSH, "hold").launch().wait_for("holding").signal(signal.SIGTERM).exits(143)
    assert (project.outcome, settled()) == (["cancelled", "cancelled"], ["CANCELLED"])


def check_out_afresh(project):
    """In another folder, as a retried CI job on another runner would."""
    fresh = project.root.with_name(f"checkout-{len(project.commands)}")
    shutil.copytree(project.root, fresh, ignore=shutil.ignore_patterns("results"))
    project.folder, project.root = fresh / project.folder.relative_to(project.root), fresh


def test_cancel_from_a_fresh_checkout_ends_the_job_of_a_killed_launcher(ssh, project, settled):
    project.write(SSH, "hold").launch(CI_PIPELINE_ID="1").wait_for("holding").kill()
    check_out_afresh(project)
    project.start("cancel", CI_PIPELINE_ID="2").exits(0).wait_for("nothing is submitted")
    project.start("cancel", CI_PIPELINE_ID="1").exits(0).wait_for("cancelled toy/tiny/dev/gpu")
    assert (settled(), left_on(ssh)) == (["CANCELLED"], [])
    assert "holding" in project.log()


def test_a_fresh_checkout_attaches_to_the_job_of_a_killed_launcher(ssh, project, settled):
    project.write(SSH, "hold; train").launch(CI_PIPELINE_ID="1").wait_for("holding").kill()
    check_out_afresh(project)
    again = project.launch(CI_PIPELINE_ID="1").wait_for("attached to")
    project.go()
    again.exits(0)
    assert (project.starts, settled(), left_on(ssh)) == (1, ["COMPLETED"], [])


@pytest.mark.exhaustive
def test_outside_ci_a_fresh_checkout_finds_only_the_orphans_of_its_own_code(ssh, project, settled):
    launch = project.write(SSH, "hold").launch().wait_for("holding")
    check_out_afresh(project)
    project.start("cancel").exits(0).wait_for("nothing is submitted")
    launch.kill()
    project.launch().wait_for("attached to").kill()
    check_out_afresh(project)
    write_files(project.root, {"other.py": ""})
    project.start("cancel").exits(0).wait_for("nothing is submitted")
    (project.root / "other.py").unlink()
    project.start("cancel").exits(0).wait_for("cancelled toy/tiny/dev/gpu")
    assert (settled(), left_on(ssh)) == (["CANCELLED"], [])


def holder_of(lock):
    """The connection that holds a lock. A dropped one frees it, so until the next there is none."""
    try:
        return lock.read_text()
    except FileNotFoundError:
        return ""


def test_a_live_launcher_keeps_its_job_through_a_new_connection_and_obeys_cancel(ssh, project, settled):
    launch = project.write(SSH, "hold").launch(CI_PIPELINE_ID="1").wait_for("holding")
    (lock,) = ssh.inside.glob(f"scratch/**/{LOCK_FILE}")
    first_holder = holder_of(lock)
    ssh.drop_connections()
    until(lambda: holder_of(lock) not in (first_holder, ""))
    check_out_afresh(project)
    project.launch(CI_PIPELINE_ID="1").exits(2).wait_for(f"another launcher (process {launch.process.pid} on")
    project.start("cancel", CI_PIPELINE_ID="1").exits(0)
    launch.exits(130)
    assert (project.starts, settled(), left_on(ssh)) == (1, ["CANCELLED"], [])


def test_a_job_that_ends_while_sshd_is_down_keeps_its_verdict(ssh, project, settled):
    launch = project.write(SSH, "hold; echo goes on; train").launch().wait_for("holding")
    ssh.stop_sshd()
    launch.wait_for("Connection refused")
    project.go()
    assert settled() == ["COMPLETED"]
    ssh.start_sshd()
    launch.exits(0)
    assert (project.outcome, settled()) == (["passed", "completed"], ["COMPLETED"])
    assert (launch.text.count("holding"), launch.text.count("goes on")) == (1, 1)


def test_a_connection_that_drops_during_sbatch_makes_no_second_job(ssh, project, settled):
    traces = project.traces
    with ssh.before("sbatch", f"touch {traces}/sbatch; until [ -e {traces}/go ]; do sleep 0.1; done"):
        launch = project.write(SSH).launch()
        until((traces / "sbatch").exists)
        ssh.drop_connections()
        until(lambda: "flock" in ssh.run("ps", "-eo", "comm"))  # the look-up waits for that sbatch
        project.go()
        launch.exits(0)
    assert (settled(), len(ssh.calls("sbatch"))) == (["COMPLETED"], 1)


@pytest.mark.exhaustive
def test_a_long_outage_is_the_clusters_fault_and_the_next_launch_attaches(ssh, project, settled):
    project.write(f"{SSH}, outage_timeout: 2").launch().exits(0)  # its output must not pass for the next
    launch = project.write(f"{SSH}, outage_timeout: 2", "hold; train").launch().wait_for("holding")
    ssh.stop_sshd()
    launch.exits(75).wait_for("'ci-gen cancel' will end it")
    assert project.outcome == ["cluster_fault", "lost"]
    project.start("cancel").exits(75).wait_for("Connection refused")
    project.go()
    ssh.start_sshd()
    project.launch().exits(0).wait_for("attached to")
    ssh.stop_sshd()
    project.launch().exits(75)
    assert (project.result["compared"], settled()) == (False, ["COMPLETED"] * 2)


@pytest.mark.parametrize(
    ("host", "words"),
    [("stranger", "Permission denied (publickey)"), ("unknown", "Host key verification failed")],
)
def test_a_host_that_turns_us_away_is_asked_once_and_quoted(ssh, project, host, words):
    project.write(SSH.replace("login", host)).multiply(5)
    project.start("run").exits(2).wait_for(words)
    assert (ssh.logins, ssh.sshd_log.count("Connection from")) == (0, 1)


@pytest.mark.exhaustive
def test_the_users_jump_host_and_open_connection_are_used(ssh, project):
    project.write(SSH.replace("login", "behind")).launch().exits(0)
    assert ssh.logins == 2
    own = subprocess.Popen(["ssh", "-M", "-N", "shared"], stdin=subprocess.DEVNULL)
    try:
        until((ssh.folder / "shared.socket").exists)
        project.write(SSH.replace("login", "ssh://shared")).launch().exits(0)
    finally:
        own.terminate()
        own.wait()
    assert ssh.logins == 3


def test_a_secret_is_on_no_command_line_and_in_no_file(ssh, project):
    secret = "hunter2 '$x\"-hunter3"
    cluster = f"{SSH}, secrets: [TOKEN], setup: ['echo \"set up with $TOKEN\"']"
    project.write(cluster, 'echo "$TOKEN has ${#TOKEN} letters, other: $OTHER."; hold; train')
    launch = project.launch("--record-checkpoints", TOKEN=secret, OTHER="ours").wait_for("holding")
    assert "hunter3" not in ssh.run("ps", "-ww", "-eo", "args")
    project.go()
    launch.exits(0).wait_for("*** has 20 letters, other: .").wait_for("checkpoints are kept in login:")
    files = [path for top in (project.root, ssh.inside) for path in top.rglob("*") if path.is_file()]
    assert not any(b"hunter" in path.read_bytes() for path in (*files, launch.file, ssh.folder / "calls"))


@pytest.mark.parametrize(
    ("workdir", "words"),
    [("$HERE_ONLY/ci", "$HERE_ONLY, which is not set on login"), ("/proc/ci", "cannot write to login:/proc")],
)
def test_a_workdir_that_the_host_cannot_use_is_bad_input(project, workdir, words):
    project.write(f"type: slurm, host: login, workdir: {workdir}").launch(HERE_ONLY="/tmp").exits(2).wait_for(
        words
    )


def test_two_commits_of_one_job_run_at_once_and_one_is_stopped_for_its_output(ssh, project):
    results, launchers = project.root / "results", []
    for name, body in (("good", "cat version"), ("bad", 'cp version "$OUT"; sleep 600')):
        write_files(results / ".commits" / name / "code", {"version": name})
        commit_all(results / ".commits" / name / "code")
        workload = Bash(body, should_stop=lambda output: "it is bad" if list(output.glob("v*")) else None)
        launcher = Launcher(project.root, workload, f"{{{SSH}, poll_interval: 0.3}}", run="gitlab-1")
        launchers.append(launcher.of_commit(results / ".commits" / name).start())
    (good,), (bad,) = (launcher.finish() for launcher in launchers)
    for launcher in launchers:
        launcher.context.copies.close()
    assert (good.cause.value, launchers[0].shown) == ("completed", "good")
    assert (bad.cause.value, bad.detail, left_on(ssh)) == ("stopped", "it is bad", [])


MACOS_RSYNC = """#!{python}
import os, shlex, sys

split = ("--rsync-path=", "--rsh=")
words = [" ".join(shlex.split(word)) if word.startswith(split) else word for word in sys.argv[1:]]
os.execv("{rsync}", ["rsync", "--protocol=29", *words])
"""


def test_an_rsync_like_that_of_macos_takes_the_code_there_and_the_output_back(project, tmp_path):
    write_files(
        tmp_path, {"bin/rsync": MACOS_RSYNC.format(python=sys.executable, rsync=shutil.which("rsync"))}
    )
    (tmp_path / "bin/rsync").chmod(0o755)
    project.write(SSH, "[ -e deep/down/file ] && train")
    write_files(project.root, {"deep/down/file": "here"})
    project.launch(PATH=f"{tmp_path}/bin:{os.environ['PATH']}").exits(0)
    assert project.result["compared"]


def test_a_launcher_that_is_stopped_in_an_outage_does_not_keep_the_next_one_out(ssh, project, settled):
    launch = project.write(SSH, "hold; train").launch().wait_for("holding")
    (lock,) = ssh.inside.glob(f"scratch/**/{LOCK_FILE}")
    held = lock.read_text()
    ssh.stop_sshd()
    launch.signal(signal.SIGTERM).exits(143)
    lock.write_text(held)  # as if the host had not noticed that the connection is gone
    project.go()
    ssh.start_sshd()
    project.launch().exits(0)


def test_a_full_workdir_is_not_blamed_on_another_launcher(ssh, project):
    full = ssh.remote / "full"
    ssh.run("sh", "-c", f"mkdir {full} && mount -t tmpfs -o size=4k none {full} && echo > {full}/all")
    launch = project.write(f"type: slurm, host: login, workdir: {full}").launch()
    launch.exits(2).wait_for("No space left")
