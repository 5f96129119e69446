"""--against and early stopping, on real Slurm and in real containers."""

import json
import signal
import subprocess
import sys

import pytest

from tests.clusters.harness import until
from tests.clusters.test_containers_real import apptainer, podman, podman_store, site  # noqa: F401
from tests.clusters.test_shipped_scope import copy_project
from tests.launch.against.trainer import PYTHON_TRAINER
from tests.projects import make_project
from tests.support import REPO, commit_all, write_files

pytestmark = pytest.mark.real
on_slurm = pytest.mark.xdist_group("slurm")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.exhaustive
@pytest.mark.parametrize("cluster", ["local", "h100"])
@on_slurm
def test_the_example_trainer_against_main(slurm, project, cluster):
    root, trainer = project.root, project.root / "examples/tinylm/train.py"
    copy_project(REPO, root, ("recipes", "templates", "test_cases", "examples/tinylm"))
    for golden in root.glob("test_cases/*/*/golden*"):
        golden.unlink()
    commit_all(root)
    words = ("launch", "gpt/tiny_resume/dev/dgx_h100", "--scope=mr", "--against=main", f"--cluster={cluster}")
    edit(trainer, "args.weight_decay * weights", "weights * args.weight_decay")
    project.start(*words).exits(0)
    edit(trainer, '"--weight-decay", type=float, default=0.01', '"--weight-decay", type=float, default=0.1')
    assert "lm loss is too far from the base" in project.start(*words).exits(1).text
    until(lambda: not slurm.queue())


@on_slurm
def test_a_launcher_attaches_to_the_sides_that_a_killed_one_left(slurm, project):
    project.write("type: slurm", "hold; train")
    commit_all(project.root)
    (project.root / "notes.txt").write_text("so that the two sides differ")
    project.launch("--against=main").wait_for("holding").signal(signal.SIGKILL).exits(-signal.SIGKILL)
    second = project.launch("--against=main").wait_for("attached to")
    project.go()
    second.exits(0)
    assert project.starts == 2


@pytest.mark.parametrize("mount", ["$CI_GEN_CODE/lib:/opt/lib", "$HERE/lib:/opt/lib:ro"])
@on_slurm
def test_a_mount_of_the_code_follows_the_commit(site, monkeypatch, mount):  # noqa: F811
    project = site.write(". /opt/lib/first.sh; log 2 3", mounts=f"'{mount}'")
    monkeypatch.setenv("HERE", str(project.root))
    write_files(project.root, {"lib/first.sh": "row 1 9", ".gitignore": "images/"})
    commit_all(project.root)
    write_files(project.root, {"lib/first.sh": "row 1 5"})
    assert "differs from the base at step 1" in project.launch("--against=main").exits(1).text
    assert site.is_clean()


@pytest.mark.parametrize("folder", [".", "python"])
@pytest.mark.exhaustive
def test_pips_editable_install_does_not_hide_a_change(root, cli, tmp_path, monkeypatch, folder):
    settings = f"""
        [project]
        name = "mylib"
        version = "1"
        [tool.setuptools]
        packages = ["mylib"]
        package-dir = {{mylib = "{folder}/mylib"}}
        """
    make_project(root, "METRICS: [loss]", spec="command: python scripts/train.py", golden=False)
    source = f"{folder}/mylib/__init__.py"
    write_files(root, {"pyproject.toml": settings, source: "K = 1", "scripts/train.py": PYTHON_TRAINER})
    commit_all(root)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--editable", root], check=True)
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    write_files(root, {source: "K = 2"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "differs from the base" in outcome.out


@pytest.mark.parametrize(("third", "flags"), [("NaN", []), ("1", ["--fail-fast"])])
@on_slurm
def test_a_long_job_that_must_fail_ends_within_two_polls(slurm, project, third, flags):
    body = f"""
        hold; log 1 2
        echo '{{"step": 3, "lm loss": {third}}}' >> "$OUTPUT_PATH/metrics.jsonl"
        echo "wrote step 3"; sleep 600
        """
    project.write("type: slurm, poll_interval: 2", body)
    (calls := project.traces / "calls").touch()
    for name in ("squeue", "scancel"):
        real = slurm.env["PATH"].split(":")[0] + f"/{name}"
        write_files(project.traces, {name: f'#!/bin/sh\necho {name} >> "{calls}"\nexec {real} "$@"\n'})
        (project.traces / name).chmod(0o755)
    launch = project.launch(*flags, PATH=f"{project.traces}:{slurm.env['PATH']}").wait_for("holding")
    project.go()
    until(lambda: "wrote step 3" in project.log())
    before = len(calls.read_text().split())
    launch.exits(1)
    assert calls.read_text().split().index("scancel") - before <= 2
    assert project.outcome == ["failed", "wrong_numbers"] and "stopped at step 3" in json.dumps(
        project.result
    )
    until(lambda: not slurm.queue())


@pytest.mark.xdist_group("ssh")
def test_both_sides_cross_to_a_cluster_behind_ssh(ssh, remote_project):
    project = remote_project.write("type: slurm, host: login, workdir: $SCRATCH/work")
    commit_all(project.root)
    project.launch("--against=main").exits(0)
    edit(project.root / "train.sh", "10 - step", "11 - step")
    assert "differs from the base" in project.launch("--against=main").exits(1).text
