"""The commands for xpk, and what the real xpk makes of them under --dry-run."""

import base64
import json
import os
import re
import shlex
import subprocess

import pytest
import yaml

from ci_gen.base.errors import InputError
from ci_gen.clusters.backend import ClusterJob, open_backend
from ci_gen.submit.record import job_name
from tests.clusters.harness import Bash, Launcher, cluster
from tests.support import REPO, require_program

XPK = "type: xpk\ncluster: c1\nproject: p1\nzone: us-east5-b\ndevice_type: v6e-256\nnum_slices: 2\n"
FLAGS = ["--xla_tpu_scoped_vmem_limit_kib=98304", "--xla_enable_async_all_gather=true"]
QUOTED = ['--xla_dump_hlo_pass_re="a b: #c\\d"', "--xla_note='env: {x}'"]
SCRIPT = """
    echo env: "one" 'two' {three}
    python3 train.py \\
      run_name=$(date)
"""


def dry_run(root, settings, flags=FLAGS, **resources):
    workload = Bash(
        SCRIPT, "maxtext/llama2_7b/stable/v6e", **{"image": "example.invalid/maxtext:1", **resources}
    )
    return Launcher(
        root, workload, f"{XPK}xla_flags: {json.dumps(' ' + '  '.join(flags))}\n{settings}"
    ).dry_run()


def argv_of(text):
    return shlex.split(text.partition("\n\n")[0].replace("\\\n", ""), comments=True)


def manifest_of(text, home):
    env = {**os.environ, "HOME": str(home), "TELEMETRY_ENABLED": "false", "DEPENDENCY_AUTO_DOWNLOAD": "false"}
    argv = [
        require_program("xpk"),
        *argv_of(text)[1:],
        "--dry-run",
        f"--output-manifest-file={home}/jobset.yaml",
    ]
    done = subprocess.run(argv, env=env, cwd=home, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    jobs = yaml.safe_load((home / "jobset.yaml").read_text())["spec"]["replicatedJobs"]
    return {job["name"]: job for job in jobs}


def containers_of(job):
    pod = job["template"]["spec"]["template"]["spec"]
    return {container["name"]: container for container in pod.get("initContainers", []) + pod["containers"]}


def check_workload(container, text):
    """That it runs the script that the dry run showed. Returns its variables."""
    entrypoint = base64.b64decode(re.search(r"echo (\S+) \| base64 -d", container["command"][2])[1]).decode()
    assert "echo env: \"one\" 'two' {three}\npython3 train.py \\\n  run_name=$(date)\n" in entrypoint
    assert entrypoint in text
    return {variable["name"]: variable.get("value") for variable in container["env"]}


@pytest.mark.real
def test_the_real_xpk_takes_the_plain_command(root, tmp_path):
    text = dry_run(root, "", FLAGS + QUOTED)
    job = manifest_of(text, tmp_path)["slice-job"]
    assert (job["replicas"], job["template"]["spec"]["parallelism"]) == (2, 64)
    env = check_workload(containers_of(job)["jax-tpu"], text)
    assert (env["LIBTPU_INIT_ARGS"], env["JAX_PLATFORMS"]) == (" ".join(FLAGS + QUOTED), "tpu,cpu")


@pytest.mark.real
@pytest.mark.exhaustive
def test_the_real_xpk_takes_the_command_for_gpus(root, tmp_path):
    text = dry_run(root, "", []).replace("v6e-256", "l4-1")
    container = containers_of(manifest_of(text, tmp_path)["slice-job"])["gpu-image"]
    assert check_workload(container, text)["COMMAND"] in container["command"][2]


@pytest.mark.real
def test_the_real_xpk_takes_the_pathways_command(root, tmp_path):
    text = dry_run(root, "pathways: true\npathways_gcs_location: gs://b/out\nmax_restarts: 3", FLAGS + QUOTED)
    jobs = manifest_of(text, tmp_path)
    assert (jobs["worker"]["replicas"], jobs["worker"]["template"]["spec"]["parallelism"]) == (2, 64)
    head = containers_of(jobs["pathways-head"])
    assert head["pathways-proxy"]["args"][-4:] == FLAGS + QUOTED
    assert {"--instance_count=2", "--instance_type=tpuv6e:16x16"} <= set(head["pathways-rm"]["args"])
    env = check_workload(head["jax-tpu"], text)
    assert (env["JAX_PLATFORMS"], "LIBTPU_INIT_ARGS" in env) == ("proxy", False)


@pytest.mark.real
@pytest.mark.parametrize(
    ("launch", "job", "container"),
    [("plain", "slice-job", "jax-tpu"), ("pathways", "pathways-head", "pathways-proxy")],
)
@pytest.mark.exhaustive
def test_the_real_xpk_takes_the_maxtext_example(cli, monkeypatch, tmp_path, launch, job, container):
    monkeypatch.chdir(REPO / "examples/maxtext")
    text = cli("launch", f"*/stable/*/launch={launch}", "--dry-run").out
    found = str(containers_of(manifest_of(text, tmp_path)[job])[container])
    assert "--xla_tpu_scoped_vmem_limit_kib=98304" in found and "--xla_enable_async_all_gather=true" in found


def test_xla_flags_go_to_one_place_in_each_mode(root):
    plain, pathways = argv_of(dry_run(root, "")), argv_of(dry_run(root, "pathways: true"))
    assert (plain[2], pathways[2]) == ("create", "create-pathways")
    assert [word for word in plain if "--xla_" in word] == [f"--env=LIBTPU_INIT_ARGS={' '.join(FLAGS)}"]
    assert [word for word in pathways if "--xla_" in word] == [
        f"--custom-pathways-proxy-server-args={' '.join(FLAGS)}"
    ]


def test_a_nightly_libtpu_is_installed_but_under_pathways_is_said_to_have_no_effect(root):
    plain, pathways = dry_run(root, "libtpu: nightly"), dry_run(root, "libtpu: nightly\npathways: true")
    assert ("pip install --upgrade --pre libtpu" in plain, "no effect" in plain) == (True, False)
    assert ("pip install" in pathways, "'libtpu: nightly' has no effect under Pathways" in pathways) == (
        False,
        True,
    )


def test_max_restarts_is_said_to_have_no_effect_under_pathways(root):
    assert "no effect" not in dry_run(root, "max_restarts: 2")
    assert "'max_restarts' has no effect" in dry_run(root, "max_restarts: 2\npathways: true")


def test_xpk_is_kept_from_asking_for_crane(root):
    assert "--skip-validation" in argv_of(dry_run(root, "xpk_args: --spot --storage=data"))


@pytest.mark.parametrize("job_id", ["GPT_3.5", "7B/" + "long-" * 30, "模型", "a" * 13 + "-b"])
def test_names_are_legal_and_unique(job_id):
    first, second = job_name(job_id, 28), job_name(job_id, 28)
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,26}[a-z0-9]", first)
    assert first != second


def test_there_is_never_a_delete_without_a_name(tmp_path):
    backend = open_backend(cluster(XPK), {"PATH": str(tmp_path), "HOME": str(tmp_path)})
    with pytest.raises(ValueError, match="every workload"):
        backend.cancel(ClusterJob("", tmp_path, tmp_path, tmp_path))


@pytest.mark.parametrize(
    ("settings", "resources", "message"),
    [
        ("", {"nodes": 2}, "Write 'nodes: 1'"),
        ("", {"tasks_per_node": 2}, "one task a node"),
        ("", {"image": None}, "has no image"),
        ("", {"secrets": ("TOKEN",)}, "TOKEN only on its command line"),
        ("xpk_args: --workload=other", {}, "cannot follow a workload"),
        ("xpk_args: --names=other", {}, "cannot follow a workload"),
        ("xpk_args: --clus other", {}, "cannot follow a workload"),
        ("xpk_args: --storage=data\npathways: true", {}, "a mount but no volume"),
    ],
)
def test_what_xpk_cannot_do_is_refused(root, settings, resources, message):
    with pytest.raises(InputError, match=message):
        dry_run(root, settings, **resources)
