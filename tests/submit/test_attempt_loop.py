"""The loop is the same for every scheduler, so its rules are held on the local one."""

import dataclasses
import json
import os
import signal

import pytest

from ci_gen.base.errors import InputError
from ci_gen.results.result import Cause
from tests.clusters.harness import Bash, Launcher, Review, causes, cluster, is_running
from tests.support import commit_all, write_files

ECC = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"
COUNT = 'echo >> "$SCRATCH/runs"; runs=$(wc -l < "$SCRATCH/runs"); '


def test_a_cluster_fault_is_retried_and_every_attempt_is_listed(root):
    launcher = Launcher(root, Bash(COUNT + f"[ $runs = 2 ] || {{ {ECC}; }}"))
    first, second = launcher.run()
    assert causes([first, second]) == ["fault_signature", "completed"]
    assert first.detail == "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    assert first.name != second.name
    assert [first.log, second.log] == ["attempt-1/log.txt", "attempt-2/log.txt"]
    assert "retry 1 of 2" in launcher.said


@pytest.mark.parametrize(("retries", "attempts"), [(0, 1), (2, 3)])
def test_retries_are_bounded(root, retries, attempts):
    ended = Launcher(root, Bash(ECC), f"{{type: local, retries: {retries}}}").run()
    assert causes(ended) == ["fault_signature"] * attempts


def test_a_crash_is_not_retried_even_after_an_attempt_with_a_fault(root):
    workload = Bash(COUNT + f"[ $runs = 1 ] || exit 9; {ECC}")
    assert causes(Launcher(root, workload).run()) == ["fault_signature", "application_error"]


def test_wrong_numbers_found_by_the_judge_stop_the_retries(root):
    workload = Bash(
        ECC, judge=lambda attempt: Review(dataclasses.replace(attempt, cause=Cause.WRONG_NUMBERS))
    )
    assert causes(Launcher(root, workload).run()) == ["wrong_numbers"]


@pytest.mark.slow
def test_further_windows_keep_the_checkpoints_and_spend_no_retry(root):
    workload = Bash(COUNT + "echo run $runs", judge=lambda attempt: Review(attempt, attempt.number < 3))
    launcher = Launcher(root, workload, "{type: local, retries: 0}")
    assert causes(launcher.run()) == ["completed"] * 3
    assert launcher.shown == "run 1\nrun 2\nrun 3\n"


@pytest.mark.slow
def test_a_fresh_start_sees_nothing_of_the_last_run_whose_checkpoints_were_kept(root):
    first = Launcher(
        root, Bash(COUNT + f'touch "$OUT/old"; [ $runs = 2 ] || {{ {ECC}; }}'), keep_checkpoints=True
    )
    first.run()
    assert (first.folder.scratch / "runs").exists()
    assert "checkpoints are kept in results/.scratch/gpt.tiny.dev" in first.said
    second = Launcher(root, Bash('find "$OUT" "$SCRATCH" -type f'))
    second.run()
    assert second.shown == ""
    assert os.listdir(second.folder.path) == ["attempt-1"]
    assert not second.folder.scratch.exists()


@pytest.mark.parametrize("name", ["code", "attempt-2"])
def test_no_job_starts_on_what_an_earlier_run_left_and_cannot_be_removed(root, monkeypatch, name):
    write_files(root, {f"shared/r/gpt.tiny.dev/{name}/old": ""})
    monkeypatch.setattr("shutil.rmtree", lambda *_, **__: None)  # as if another user owned it
    with pytest.raises(InputError, match=f"cannot remove shared/r/gpt.tiny.dev/{name}"):
        Launcher(root, Bash("true"), "{type: local, workdir: shared}", run="r").run()


def test_a_silent_job_has_hung_and_the_heartbeat_goes_on_meanwhile(root):
    launcher = Launcher(root, Bash("sleep 600"), "{type: local, hang_timeout: 1, heartbeat: 0.2}")
    (attempt,) = launcher.run()
    assert (attempt.cause.value, attempt.detail) == ("hang", "no output for 1s")
    assert "running, for " in launcher.said


def test_an_exit_code_from_after_the_time_limit_does_not_count(root):
    body = """
        mkdir "$OUT/exit-codes"; cd "$OUT/exit-codes"; touch early{,.started} late.started
        trap 'echo 0 > late; echo noted; exit 0' TERM; sleep 600 & wait
    """
    launcher = Launcher(root, Bash(body, time_limit=3))
    assert (causes(launcher.run()), launcher.shown) == (["time_limit"], "noted\n")
    codes = launcher.folder.output(1) / "exit-codes"
    assert sorted(os.listdir(codes)) == ["early", "early.started", "late.started"]


def test_a_stop_cancels_the_job(root):
    launcher = Launcher(root, Bash("echo $$ > pid; echo ready; sleep 600")).start().wait_for("ready")
    record = json.loads(launcher.folder.submission_file.read_text())
    launcher.stop.set()
    (attempt,) = launcher.finish()
    assert (attempt.cause.value, attempt.name) == ("cancelled", record["name"])
    assert not is_running((root / "pid").read_text())
    assert not launcher.folder.submission_file.exists()


@pytest.mark.parametrize("settings", ["type: local", "{type: local, workdir: ../shared}"])
def test_a_job_is_stopped_for_what_it_wrote_and_not_retried(root, settings):
    def should_stop(output):
        return "the loss is NaN" if (output / "loss").exists() else None

    workload = Bash('echo nan > loss; mv loss "$OUT"; sleep 600', should_stop=should_stop)
    (attempt,) = Launcher(root, workload, settings).run()
    assert (attempt.cause.value, attempt.detail) == ("stopped", "the loss is NaN")
    assert workload.reviewed[0][1] == {"loss": "nan\n"}


def test_a_launcher_that_fails_itself_still_cancels_its_job(root):
    def broken(_):
        raise BrokenPipeError

    launcher = Launcher(root, Bash("echo $$ > pid; echo ready; sleep 600"))
    launcher.context = dataclasses.replace(launcher.context, on_log=broken)
    with pytest.raises(BrokenPipeError):
        launcher.run()
    assert not is_running((root / "pid").read_text())


def test_a_second_launcher_of_the_same_job_is_turned_away(root):
    body = "echo ready; until [ -e go ]; do sleep 0.02; done"
    first = Launcher(root, Bash(body)).start().wait_for("ready")
    with pytest.raises(InputError, match=rf"another launcher \(process {os.getpid()} on "):
        Launcher(root, Bash(body)).run()
    (root / "go").touch()
    assert causes(first.finish()) == ["completed"]
    assert first.folder.log(1).read_text() == "ready\n"


def test_a_dry_run_shows_the_script_and_writes_nothing(root):
    text = Launcher(root, Bash("echo training", time_limit=90)).dry_run()
    assert "--time-limit=90" in text
    assert "echo training" in text
    assert os.listdir(root) == []


def test_a_runner_without_the_schedulers_commands_is_told_so_and_nothing_is_recorded(root):
    with pytest.raises(InputError, match=r"sbatch is not on PATH\n.*'--cluster local'"):
        Launcher(root, Bash("true"), "type: slurm", env={"PATH": str(root)}).run()
    assert os.listdir(root) == []


def test_a_missing_secret_is_named_before_anything_is_submitted(root):
    with pytest.raises(InputError, match="the secret WANDB_API_KEY is not set"):
        Launcher(root, Bash("true", secrets=("WANDB_API_KEY",)), env={"WANDB_API_KEY": ""}).run()
    assert os.listdir(root) == []


def test_a_secret_reaches_the_job_and_nothing_else(root):
    body = 'printf "a ${KEY:0:5}"; sleep 0.3; echo "${KEY:5} b"; echo "KeyError: $KEY"; exit 1'
    launcher = Launcher(root, Bash(body, secrets=("KEY",)), env={"KEY": "hunter2-hunter3"})
    attempts = launcher.run()
    assert launcher.shown == launcher.folder.log(1).read_text() == "a *** b\nKeyError: ***\n"
    files = [path.read_text() for path in root.rglob("*") if path.is_file()]
    assert not any("hunter" in text for text in (*files, launcher.dry_run(), launcher.said, repr(attempts)))


def test_a_log_that_is_not_text_is_shown_all_the_same(root):
    launcher = Launcher(root, Bash(r"printf '\xff\x00 caf\xc3'; sleep 0.2; printf '\xa9\n'; exit 1"))
    assert causes(launcher.run()) == ["application_error"]
    assert launcher.shown == "\ufffd\x00 café\n"


@pytest.mark.parametrize("in_git", [True, False])
def test_a_workdir_gets_a_copy_of_the_project_and_gives_back_the_results(root, tmp_path, in_git):
    write_files(root, {"src/train.py": "old", ".gitignore": "big.bin\n"})
    if in_git:
        commit_all(root)
        write_files(root, {"big.bin": ""})
    write_files(root, {"src/train.py": "edited", "new.py": "", "results/other/log": ""})
    workload = Bash(
        'pwd; find . -type f -not -path "./.git/*" | LC_ALL=C sort; cp src/train.py "$OUT"; touch "$SCRATCH/checkpoint"'
    )
    launcher = Launcher(root, workload, f"{{type: local, workdir: {tmp_path}/shared}}", run="gitlab-7")
    launcher.run()
    code = f"{tmp_path}/shared/gitlab-7/gpt.tiny.dev/code"
    assert launcher.folder.log(1).read_text().split() == [code, "./.gitignore", "./new.py", "./src/train.py"]
    assert workload.reviewed[0][1] == {"train.py": "edited"}
    assert os.listdir(tmp_path / "shared") == []


@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_project_in_a_subfolder_takes_its_repository_along(root, tmp_path, is_tracked):
    write_files(root, {"src/lib.py": "library\n"})
    commit_all(root)
    write_files(root, {"ci/train.sh": "trainer\n"})
    if is_tracked:
        commit_all(root)
    settings = f"{{type: local, workdir: {tmp_path}/shared}}"
    launcher = Launcher(root / "ci", Bash("cat train.sh ../src/lib.py; ls results"), settings)
    launcher.run()
    assert launcher.shown.startswith("trainer\nlibrary\nls: " if is_tracked else "trainer\ncat: ")
    settings = "{type: slurm, container: pyxis}"
    text = Launcher(root / "ci", Bash("true", image="train:1"), settings).dry_run()
    assert (f"mounts={root}:{root}," in text) == is_tracked


def test_a_job_whose_folder_has_left_the_workdir_is_lost_and_not_judged(root, tmp_path):
    workload = Bash('touch "$OUT/result"; echo ready; sleep 600')
    launcher = Launcher(root, workload, f"{{type: local, workdir: {tmp_path}/shared}}", run="r").start()
    launcher.wait_for("ready")
    (tmp_path / "shared/r/gpt.tiny.dev/attempt-1").rename(tmp_path / "purged")
    os.kill(int((tmp_path / "purged/.pid").read_text()), signal.SIGTERM)
    (attempt,) = launcher.finish()
    assert (attempt.cause.value, workload.reviewed[0][1]) == ("lost", {})
    assert attempt.detail.endswith("attempt-1 has been removed")


def test_a_workdir_that_names_an_unset_variable_is_refused(root):
    with pytest.raises(InputError, match=r"ci-gen.yaml:1: .* names \$NO_SUCH_FOLDER, which is not set"):
        Launcher(root, Bash("true"), "{type: local, workdir: $NO_SUCH_FOLDER/ci}").dry_run()


def test_the_worst_case_covers_every_attempt_and_its_wait():
    slurm = cluster("{type: slurm, retries: 1, queue_timeout: 1h, outage_timeout: 10m}")
    assert 2 * (3600 + 1800) + 600 < slurm.worst_case_seconds(1800) < 2 * (3600 + 1800) + 1800
    assert 1800 < cluster("{type: local, retries: 0}").worst_case_seconds(1800) < 2100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{type: slurm, partion: a100}", "Did you mean 'partition'"),
        ("{type: kubernetes, partition: a100}", "unknown key 'partition'"),
        ("{type: slrum}", "Did you mean 'slurm'"),
        ("{partition: a100}", "lacks 'type'"),
        ("{type: slurm, poll_interval: 0}", "must be above zero"),
        ("{type: slurm, secrets: [KEY=value]}", "names only"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        cluster(settings)
