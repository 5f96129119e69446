"""An edit while jobs run has no effect on them, or marks their records. Their own output does neither."""

import os
import signal
import subprocess
import time

import pytest

from tests.clusters.harness import until
from tests.projects import flat
from tests.records.project import A, Project, outcomes
from tests.support import CI_GEN, commit_all, git, write_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        ("echo 2 > scale.cfg", "scale.cfg"),
        ("cp train.py ../copy; echo >> train.py; cp -p ../copy train.py", "train.py"),
        ("echo 2 > untracked.json", "untracked.json"),
        ("rm untracked.json", "untracked.json"),
        ("echo 1 > patch.py", "patch.py"),
    ],
)
def test_an_edit_in_the_checkout_makes_the_record_unusable(project, cli, edit, name):
    write_files(project.root, {"untracked.json": "1"})
    project.while_running(edit)
    outcome = cli("run")
    assert project.result()["changed_while_running"] == [name] and "golden accept" not in outcome.out
    git(project.root, "checkout", "-q", ".")
    refused = cli("golden", "accept")
    assert refused.code == 1 and f"{name} changed while it ran" in refused.err and project.golden() is None


def test_a_pass_during_an_edit_that_was_undone_is_out_of_date(project, cli):
    assert cli("run").code == 1 and cli("golden", "accept").code == 0
    project.edit(2)
    project.while_running("printf 1 > scale.cfg")
    assert cli("run").code == 0
    project.edit(2)
    assert outcomes(cli) == ["out_of_date"]


@pytest.mark.parametrize("flags", ["--cluster copy", "--against main"])
def test_jobs_that_run_from_a_copy_get_the_snapshot_and_its_golden(root, monkeypatch, cli, tmp_path, flags):
    project = Project(root, monkeypatch, f"clusters: {{copy: {{type: local, workdir: {tmp_path}/work}}}}")
    project.baseline(cli)
    project.edit(2)
    project.while_running(f"cd '{root}'; printf 1 > scale.cfg; rm -f test_cases/*/t/golden*")
    assert cli("run", "--parallel", 1, *flags.split()).code == 1
    for model in "ab":
        result = project.result(model)
        assert (result["cause"], result["changed_while_running"]) == ("wrong_numbers", [])
    assert project.result("a")["snapshot"] == project.result("b")["snapshot"]


def test_what_jobs_write_is_no_edit_even_once_it_is_committed(root, monkeypatch, cli):
    project = Project(root, monkeypatch)
    project.while_running(
        "d=runs/$(date +%N); mkdir -p $d; date +%N | tee -a $d/hparams.yaml $d/code.py out.txt summary.json"
    )
    project.baseline(cli)
    assert cli("run", A).code == 0 and not project.result()["dirty"]
    assert outcomes(cli) == ["passed", "passed"]
    project.edit(2)
    assert cli("run").code == 1 and cli("golden", "accept").code == 0 and project.first_loss("b") == 201


def test_a_jobs_output_counts_once_someone_edits_it(project, cli):
    project.while_running("echo 1 > table.txt")
    assert cli("run").code == 1
    write_files(project.root, {"table.txt": "mine"})
    assert "table.txt" in cli("golden", "accept").err


def test_an_old_file_that_two_runs_in_a_row_rewrite_is_output(project, cli):
    write_files(project.root, {"table.txt": "from a run by hand"})
    project.while_running("date +%N > table.txt")
    assert "add that to .gitignore" in flat(cli("run").out)
    assert cli("run").code == 1 and cli("golden", "accept").code == 0


def test_the_commands_own_output_may_go_to_a_file_in_the_checkout(project):
    commands = f"{CI_GEN} run > first.txt; {CI_GEN} golden accept | tee accept.txt && {CI_GEN} run | tee second.txt && {CI_GEN} report > third.txt && {CI_GEN} report"
    done = subprocess.run(commands, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda project, _: write_files(project.root, {"docs/a.md": "y"}), "attached to"),
        (
            lambda project, _: write_files(project.root, {"config.json": "{}"}),
            "what changed: the code (config.json)",
        ),
        (lambda project, _: project.install(2), "what changed: kernels 1.0 -> 2.0"),
        (lambda _, patch: patch.setenv("BATCH", "2"), "what changed: the launcher's variables"),
        (lambda project, _: project.edit(1), "scale.cfg was written to meanwhile"),
    ],
)
def test_a_launcher_attaches_only_to_a_job_with_its_inputs(
    project, cli, monkeypatch, tmp_path, change, words
):
    write_files(project.root, {"docs/a.md": "x"})
    project.while_running(
        f"date >> progress.txt; touch {tmp_path}/began; while [ -e {project.hook} ]; do sleep 0.05; done"
    )
    launcher = subprocess.Popen([CI_GEN, "launch"], stdout=subprocess.DEVNULL, env=os.environ)
    until((tmp_path / "began").exists)
    launcher.send_signal(signal.SIGKILL)
    launcher.wait()
    change(project, monkeypatch)
    project.hook.unlink()
    outcome = cli("launch")
    assert outcome.code == 1 and words in outcome.out
    assert cli("golden", "accept").code == 0


@pytest.mark.parametrize("name", ["ops/fused.sh", "conf/model.yaml"])
def test_a_file_that_someone_added_during_a_run_does_not_stay_output(project, cli, name):
    project.while_running(f"mkdir -p $(dirname {name}); echo 1 > {name}")
    cli("run")
    project.while_running("")
    commit_all(project.root)
    cli("run")
    project.while_running(f"echo 2 > {name}")
    cli("run")
    assert project.result()["changed_while_running"] == [name]


def test_an_old_config_that_jobs_write_again_and_again_is_output(project, cli):
    write_files(project.root, {"config.json": "{}\n"})
    project.while_running("echo {} > config.json")
    changed = [cli("run") and project.result()["changed_while_running"] for _ in range(2)]
    assert changed == [["config.json"], []]


def test_a_file_that_appears_after_an_orphaned_job_has_ended_is_not_its_output(project, cli, tmp_path):
    project.while_running(f"touch {tmp_path}/began; while [ -e {project.hook} ]; do sleep 0.05; done")
    launcher = subprocess.Popen([CI_GEN, "launch"], stdout=subprocess.DEVNULL)
    until((tmp_path / "began").exists)
    launcher.kill()
    launcher.wait()
    project.hook.unlink()
    until((project.root / "results/a.t.dev.cpu/attempt-1/.ending").exists)
    time.sleep(0.05)  # longer than a tick of the file system's clock
    write_files(project.root, {"data/new.txt": "1"})
    assert "what changed: the code (data/new.txt)" in cli("launch").out
