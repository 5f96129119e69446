import shlex

import pytest

from ci_gen.base.errors import InputError
from tests.clusters.harness import Bash, Launcher


def words(root, settings, **resources):
    """Of the sbatch command and of the srun command."""
    text = Launcher(root, Bash("true", **resources), settings).dry_run().replace("\\\n", "")
    return [shlex.split(line) for line in text.splitlines() if line.startswith(("sbatch ", "srun "))]


def test_every_setting_reaches_sbatch_or_srun(root):
    settings = """
        {type: slurm, partition: batch, account: ci, qos: high, reservation: r1, constraint: "ib&nvme",
         gpu_type: h100, exclude: [bad1, bad2], sbatch_args: [--exclusive, "--comment 'a b'"],
         srun_args: --mpi=pmix}
    """
    sbatch, srun = words(root, settings, nodes=2, gpus=8, tasks_per_node=8, time_limit=90)
    assert {
        *("--partition=batch", "--account=ci", "--qos=high", "--reservation=r1", "--constraint=ib&nvme"),
        *(
            "--nodes=2",
            "--ntasks-per-node=8",
            "--gres=gpu:h100:8",
            "--exclude=bad1,bad2",
            "--exclusive",
            "a b",
        ),
        *("--time=2", "--no-requeue", "--open-mode=append"),
    } <= set(sbatch)
    assert {"--ntasks=16", "--mpi=pmix", "--kill-on-bad-exit=1"} <= set(srun)


@pytest.mark.parametrize(
    ("style", "gpus", "expected"),
    [("gpus-per-node", 4, ["--gpus-per-node=4"]), ("none", 4, []), ("gres", 0, [])],
)
def test_gpus_are_asked_for_in_the_sites_way(root, style, gpus, expected):
    sbatch, _ = words(root, f"{{type: slurm, gpu_request: {style}}}", gpus=gpus)
    assert [word for word in sbatch if word.startswith(("--gpu", "--gres"))] == expected


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("registry.example.com:5005/team/train:1", "registry.example.com:5005#team/train:1"),
        ("team/train:1", "team/train:1"),
        ("example.com#train", "example.com#train"),
        ("./images/train.sqsh", "{root}/images/train.sqsh"),
        ("images/train.sqsh", "{root}/images/train.sqsh"),
        ("docker.io/ubuntu:24.04", "registry-1.docker.io#library/ubuntu:24.04"),
        ("example.com/train:1@sha256:ab12", "example.com#train:sha256:ab12"),
    ],
)
def test_pyxis_gets_the_image_in_its_own_spelling(root, image, expected):
    srun = words(root, "{type: slurm, container: pyxis}", image=image)[1]
    assert {f"--container-image={expected.format(root=root)}", "--container-writable"} <= set(srun)


def test_a_container_gets_the_checkout_the_artifacts_and_the_mounts(root):
    settings = "{type: slurm, container: %s, artifact_root: /store, mounts: ['/a:/b:ro']}"
    job = {"image": "train:1", "gpus": 1, "artifacts": {"/data": "text/shard00"}, "secrets": ("KEY",)}
    mounts = f"{root}:{root},/store/text/shard00:/data,/a:/b:ro"
    pyxis = set(words(root, settings % "pyxis", **job)[1])
    assert {f"--container-mounts={mounts}", "--container-env=MASTER_ADDR,MASTER_PORT,KEY"} <= pyxis
    apptainer = words(root, settings % "apptainer", **job)[1]
    assert apptainer[-11:-4] == [
        "apptainer",
        "exec",
        "--writable-tmpfs",
        f"--env=PYTHONUSERBASE={root}/results/.scratch/gpt.tiny.dev/python",
        "--nv",
        f"--bind={mounts}",
        "docker://train:1",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("sbatch_args: --wait", "cannot follow a job submitted with '--wait'"),
        ("sbatch_args: -M east", "set 'slurm_cluster'"),
        ("sbatch_args: --arr=0-1", "submitted with '--arr=0-1'"),
        ("sbatch_args: -va0-1", "submitted with '-va0-1'"),
        ("host: login", "a cluster with a 'host' needs a 'workdir'"),
        ("host: -oProxyCommand=x, workdir: w", "with no options"),
        ("""srun_args: "--a='b" """, "Check its quotes"),
        ("container: pyxis", "Set 'artifact_root'"),
    ],
)
def test_settings_that_cannot_work_are_refused(root, settings, message):
    with pytest.raises(InputError, match=message):
        words(root, f"{{type: slurm, {settings}}}", image="train:1", artifacts={"/data": "text"})


@pytest.mark.parametrize(
    ("setting", "tasks", "expected"),
    [
        ("sbatch_args: [--wait-all-nodes=1, --exclude=a1, -Cfast]", 1, ["--cpus-per-task=16"]),
        ("cpus_per_gpu: 12", 8, ["--cpus-per-task=12"]),
        ("cpus_per_gpu: 0", 1, []),
        ("gpu_request: none", 1, []),
        ("sbatch_args: --exclusive", 1, []),
        ("sbatch_args: --cpus-per-g=4", 1, ["--cpus-per-g=4"]),
    ],
)
def test_cpus_are_asked_for_unless_the_user_has_chosen(root, setting, tasks, expected):
    sbatch, _ = words(root, f"{{type: slurm, {setting}}}", gpus=8, tasks_per_node=tasks)
    assert [word for word in sbatch if word.startswith("--cpus")] == expected


def test_a_dry_run_needs_no_connection_and_leaves_the_hosts_variables_as_they_are(root):
    settings = "{type: slurm, host: login, workdir: ~/ci-$USER, container: pyxis, mounts: $DATA/a:/a}"
    text = Launcher(root, Bash("true", image="train:1"), settings, {"PATH": ""}, run="r1").dry_run()
    assert "# on login" in text and "--chdir=$HOME/ci-$USER/r1/gpt.tiny.dev/attempt-1" in text
    assert ",$DATA/a:/a" in text
