"""The real Docker client, used by an ordinary user, against Podman's service running as root."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.clusters.beds.containers import IMAGE, Podman
from tests.clusters.beds.registry import registry
from tests.clusters.harness import until
from tests.projects import make_project, result
from tests.support import CI_GEN, exhaustive, require_program, unavailable, write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("docker")]

USER = 1500
# The capability lets the user read Python and the programs wherever they are installed.
AS_USER = f"setpriv --reuid {USER} --regid {USER} --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search"
WRITES = "mkdir -p __pycache__/deep && touch __pycache__/deep/a.pyc $OUTPUT_PATH/written"


@pytest.fixture(scope="module")
def engine():
    require_program("docker")
    if os.getuid() != 0:
        unavailable("an engine and a launcher of two users need root")
    with tempfile.TemporaryDirectory(prefix="docker-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        podman = Podman(folder)
        podman.socket = folder / "socket"
        service = subprocess.Popen(
            [podman.bin / "podman", "system", "service", "-t", "0", f"unix://{podman.socket}"]
        )
        until(podman.socket.exists)
        podman.socket.chmod(0o666)
        yield podman
        service.terminate()
        service.wait()


@pytest.fixture
def launch(engine):
    """Starts a launcher on a project of the user's."""
    with tempfile.TemporaryDirectory(prefix="docker-") as name:

        def start(trainer, *options, image=IMAGE, settings=""):
            config = f"clusters: {{local: {{type: local, container: docker, retries: 0, {settings}}}}}"
            make_project(
                start.root, "TEST_TYPE: smoke", f"command: bash train.sh\nimage: {image}", config=config
            )
            write_files(start.root, {"train.sh": trainer})
            for path in (start.root.parent, *start.root.parent.rglob("*")):
                shutil.chown(path, USER, USER)
            env = {"HOME": name, "DOCKER_HOST": f"unix://{engine.socket}", "CI_GEN_LOCKS": f"{name}/locks"}
            command = [*AS_USER.split(), CI_GEN, "launch", *options]
            return subprocess.Popen(command, cwd=start.root, env={**os.environ, **env})

        start.root = Path(name, "project")
        yield start


def of_others(root):
    return [path for path in root.rglob("*") if path.lstat().st_uid != USER]


@pytest.mark.parametrize(
    "ending", ["success", exhaustive("time limit"), "launcher stopped", exhaustive("container killed")]
)
def test_no_file_of_roots_is_left_however_the_job_ends(engine, launch, ending):
    hold = "" if ending == "success" else "; trap '' TERM; sleep 600"
    launcher = launch(WRITES + hold, "--time-limit", "5" if ending == "time limit" else "100")
    until(lambda: list(launch.root.glob("results/**/written")))
    if ending == "launcher stopped":
        launcher.send_signal(signal.SIGTERM)
    if ending == "container killed":
        engine.run("kill", *engine.containers())
    assert launcher.wait(120) == {"success": 0, "launcher stopped": 143}.get(ending, 3)
    until(lambda: not engine.containers() and not of_others(launch.root), seconds=30)


def test_an_image_with_a_user_of_its_own_runs_and_keeps_its_home(engine, launch):
    rootfs = engine.bin.parent / "rootfs"
    (rootfs / "etc/passwd").write_text(
        "root:x:0:0::/root:/bin/sh\ntrainer:x:2000:2000::/home/trainer:/bin/sh\n"
    )
    archive = shutil.make_archive(rootfs.parent / "own-user", "tar", rootfs)
    engine.run("import", "--change", "USER trainer", archive, "localhost/own-user:1")
    assert launch(f"{WRITES}; [ $HOME = /home/trainer ]", image="localhost/own-user:1").wait(120) == 0
    assert not of_others(launch.root)


def test_a_container_with_the_hosts_process_ids_signals_only_its_own(engine):
    """In a namespace of its own, so that a failure ends nothing else."""
    entrypoint = Path(__file__).parents[2] / "ci_gen/clusters/local/entrypoint.sh"
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(entrypoint, name)
        write_files(Path(name), {"task.sh": f"touch {name}/began; sleep 600"})
        script = f"""
            sleep 600 & bystander=$!
            bash {name}/entrypoint.sh {name}/task.sh & first=$!
            until [ -e {name}/began ]; do sleep 0.05; done
            kill $first; wait $first; echo $?; kill $bystander && echo alive
        """
        said = subprocess.check_output(
            ["unshare", "--pid", "--fork", "--kill-child", "bash", "-c", script], text=True
        )
    assert said.split() == ["143", "alive"]


def test_a_tag_that_was_rebuilt_is_pulled_and_one_that_cannot_be_checked_does_not_run(engine, launch):
    rootfs = engine.bin.parent / "rootfs"
    with registry(engine.bin.parent) as served:
        image = f"{served.address}/trainer:1"
        for version in ("old", "new"):
            (rootfs / "etc/version").write_text(version)
            served.publish(rootfs)
            if version == "old":
                engine.run("pull", "--quiet", image)
        assert launch("[ $(cat /etc/version) = new ]", image=image).wait(120) == 0
        assert result(launch.root)["environment"]["image_id"] == served.image_id
    assert launch("true", image=image).wait(120) == 75
    assert launch("true", image=image, settings="container_args: --pull=never").wait(120) == 0
