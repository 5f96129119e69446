"""A record holds what the job really ran in, and observing that changes nothing."""

import os
import platform
import shutil

import pytest

from tests.projects import flat, stand_in
from tests.records.project import Project
from tests.support import write_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "command",
    [
        "python train.py",
        "{venv}/bin/python train.py",
        ". {venv}/bin/activate && python train.py",
        "PYTHONPATH=. {venv}/bin/python train.py",
        "{venv}/bin/python -I train.py",
        "bash start.sh",
    ],
)
def test_the_packages_are_those_of_the_python_that_the_job_started(project, cli, monkeypatch, command):
    if command != "python train.py":
        monkeypatch.setenv("PATH", os.environ["PATH"].partition(":")[2])
    start = f". {project.venv}/bin/activate\nexport PYTHONPATH=${{PYTHONPATH:-$PWD}}\npython train.py"
    write_files(project.root, {"start.sh": start})
    project.define("a", command.format(venv=project.venv))
    assert cli("run").code == 1
    seen = project.result()["environment"]
    assert (seen["python"], seen["packages"]) == (platform.python_version(), {"kernels": "1.0"})
    assert seen["cpu"] and (seen["gpu"], seen["driver"], seen["image_id"]) == (None, None, None)


def test_a_package_that_the_job_installs_is_seen(project, cli):
    install = f"mkdir {project.site}/extra-2.dist-info && printf 'Name: extra\\nVersion: 2' > {project.site}/extra-2.dist-info/METADATA"
    project.define("a", f"python -c pass && {install} && python train.py")
    assert cli("run").code == 1 and project.result()["environment"]["packages"] == {
        "extra": "2",
        "kernels": "1.0",
    }


def test_the_trainer_sees_the_same_modules_path_and_sitecustomize_as_without_ci_gen(project, cli):
    write_files(project.site, {"sitecustomize.py": "MINE = True"})
    check = """
    import sys
    assert not {"json", "hashlib", "re", "random"} & set(sys.modules)
    assert sys.modules["sitecustomize"].MINE and not any("observer" in folder for folder in sys.path)
    """
    write_files(project.root, {"check.py": check, "start.sh": "[[ ${PYTHONPATH:-unset} == unset ]]"})
    for command in ("python check.py && python train.py", "bash start.sh && python train.py"):
        project.define("a", command)
        assert cli("run").code == 1 and project.result()["cause"] == "missing_golden"


def test_a_red_verdict_lists_what_differs_from_the_goldens_environment(project, cli, monkeypatch, tmp_path):
    stand_in(
        tmp_path / "bin", monkeypatch, {"nvidia-smi": '[[ $1 == *driver* ]] && echo "$DRIVER" || echo H100'}
    )
    monkeypatch.setenv("DRIVER", "550.54")
    project.define("a", row="gpus: 1")
    project.baseline(cli)
    recorded = project.golden()["origin"]["environment"]
    assert (recorded["packages"], recorded["gpu"], recorded["driver"]) == (
        {"kernels": "1.0"},
        "H100",
        "550.54",
    )
    assert str(tmp_path) not in str(project.golden())
    monkeypatch.setenv("DRIVER", "570.86")
    assert "driver 550.54 -> 570.86" in flat(cli("report").out)
    assert "->" not in cli("run").out
    project.install(2)
    assert "since the golden was recorded: driver 550.54 -> 570.86, kernels 1.0 -> 2.0" in flat(
        cli("run").out
    )


def test_an_image_that_was_not_used_is_named_only_as_such(project, cli):
    outcome = cli("run", "--container-image", "trainer:1")
    assert "the image trainer:1 is not used" in flat(outcome.out)
    assert project.result()["image"] is None and "image" not in project.result()["settings"]
    assert cli("golden", "accept").code == 0 and "trainer:1" not in str(project.golden())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda project: project.install(2), "kernels 1.0 -> 2.0"),
        (lambda project: write_files(project.site, {"kernels.py": "VERSION = 2"}), "Python files outside"),
        (
            lambda project: write_files(project.site, {"kernels-1.0.dist-info/RECORD": "x"}),
            "the installed packages",
        ),
    ],
)
def test_nothing_is_reused_after_a_package_has_changed(root, monkeypatch, cli, change, words):
    project = Project(root, monkeypatch, "reuse: {path: ../reuse}", models="a")
    project.baseline(cli)
    assert project.result()["reused_from"] and project.result()["environment"]["packages"] == {
        "kernels": "1.0"
    }
    change(project)
    assert words in cli("run").out and project.result()["reused_from"] is None


def test_a_record_cannot_name_another_program_to_start(project, cli, tmp_path):
    project.baseline(cli)
    write_files(tmp_path, {"other": f"#!/bin/sh\ntouch {tmp_path}/started"})
    (tmp_path / "other").chmod(0o755)
    file = project.root / "results/a.t.dev.cpu/result.json"
    assert f"{project.venv}/bin/python" in file.read_text()
    file.write_text(file.read_text().replace(f"{project.venv}/bin/python", f"{tmp_path}/other"))
    assert cli("report").code == 1 and not (tmp_path / "started").exists()


def test_another_active_environment_or_a_deleted_one_puts_a_pass_out_of_date(
    project, cli, monkeypatch, tmp_path
):
    project.baseline(cli)
    shutil.copytree(project.venv, tmp_path / "other", symlinks=True)
    with monkeypatch.context() as activated:
        activated.setenv("PATH", str(tmp_path / "other/bin"), prepend=":")
        assert cli("report").code == 0
        next(tmp_path.glob("other/lib/*/site-packages/kernels-*/METADATA")).write_text(
            "Name: kernels\nVersion: 9"
        )
        assert "kernels 1.0 -> 9" in flat(cli("report").out)
    project.define("a", f"{project.venv}/bin/python train.py")
    assert cli("run").code == 0
    shutil.rmtree(project.venv)
    assert "which is gone" in flat(cli("report").out)


def test_a_link_that_leads_to_another_environment_is_seen(root, monkeypatch, cli, tmp_path):
    project = Project(root, monkeypatch, "reuse: {path: ../reuse}", models="a")
    shutil.copytree(project.venv, tmp_path / "first", symlinks=True)
    (tmp_path / "current").symlink_to("first")
    monkeypatch.setenv("PATH", str(tmp_path / "current/bin"), prepend=":")
    project.baseline(cli)
    project.install(2)
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to("venv")
    assert cli("run").code == 1


def test_an_ignored_program_that_the_command_names_is_part_of_the_environment(project, cli):
    write_files(project.root, {".gitignore": "build", "build/bench.out": "#!/bin/sh\npython train.py\n"})
    (project.root / "build/bench.out").chmod(0o755)
    project.define("a", "./build/bench.out")
    project.baseline(cli)
    write_files(project.root, {"build/bench.out": "#!/bin/sh\nexit 1\n"})
    assert "the ignored build/bench.out" in flat(cli("report").out)
