"""The text of container commands. Docker has no engine in the tests, so this is all that it gets."""

import shlex

import pytest
import yaml

from ci_gen.base.errors import InputError
from tests.clusters.harness import Bash, Launcher
from tests.projects import make_project


def dry_run(root, settings, env=(), **resources):
    return Launcher(root, Bash("true", image="train:1", **resources), settings, env).dry_run()


def test_docker_gets_gpus_shared_memory_mounts_and_secrets_by_name(root):
    settings = (
        "{type: local, container: docker, mounts: ['$CI_GEN_CODE:/opt/code', '${DATA}/a:/data:ro', 'rel:/r']}"
    )
    text = dry_run(root, settings, {"DATA": "/store", "KEY": "hunter2"}, gpus=8, secrets=("KEY",))
    words = shlex.split(
        next(line for line in text.replace("\\\n", "").splitlines() if line.startswith("exec "))
    )
    assert words[1:4] == ["docker", "run", "--rm"] and "hunter2" not in text
    assert {
        *("${gpus[@]}", "--ipc=host", "--env=KEY", "train:1"),
        f"--mount=type=bind,source={root},target=/opt/code",
        f"--mount=type=bind,source={root}/rel,target=/r",
        "--mount=type=bind,source=/store/a,target=/data,ro",
    } <= set(words)


@pytest.mark.parametrize(
    ("mount", "message"), [("$NOT_SET:/a", r"names \$NOT_SET"), ("/a$:/a", "cannot read")]
)
def test_a_mount_that_cannot_be_expanded_is_refused(root, mount, message):
    with pytest.raises(InputError, match=f"ci-gen.yaml:1: .*{message}"):
        dry_run(root, f"{{type: slurm, container: pyxis, mounts: ['{mount}']}}")


def test_a_pod_mounts_the_code_from_the_volume_that_holds_it(root):
    volume = "{name: ci, mountPath: /mnt/ci, subPath: team, persistentVolumeClaim: {claimName: ci}}"
    settings = f"{{type: kubernetes, volumes: [{volume}], mounts: ['$CI_GEN_CODE:/opt/code']"
    with pytest.raises(InputError, match="no volume holds"):
        dry_run(root, settings + "}")
    text = dry_run(root, settings + ", workdir: /mnt/ci/work}").split("# ---- ")[1].partition("\n")[2]
    container = list(yaml.safe_load_all(text))[1]["spec"]["template"]["spec"]["containers"][0]
    (mount,) = (one for one in container["volumeMounts"] if one["mountPath"] == "/opt/code")
    assert (
        mount["name"] == "ci"
        and mount["subPath"].startswith("team/work/")
        and mount["subPath"].endswith("/code")
    )


def test_a_set_up_that_would_delete_the_mounted_code_is_refused(root, cli):
    cluster = "{type: local, container: docker, run_script_setup: true, mounts: ['$CI_GEN_CODE:/opt/code']}"
    spec = "script: x\nimage: x\nscript_setup: rm -rf /opt/code; mkdir /opt/code"
    make_project(root, spec=spec, config=f"clusters: {{c: {cluster}}}")
    outcome = cli("launch", "--cluster", "c", "--dry-run")
    assert outcome.code == 2 and "would delete what is mounted at /opt/code" in outcome.err
