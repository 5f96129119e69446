"""What only a real kubelet or Kueue would report, and output archives that did not survive the log."""

import base64
import gzip
import io
import os
import subprocess
import tarfile
import threading
import time

import pytest
import yaml

from ci_gen.base.errors import InputError
from ci_gen.clusters.backend import ClusterJob, SubmitRequest
from ci_gen.clusters.kubernetes.entrypoint import UNSHARED_PATHS, render_entrypoint
from ci_gen.clusters.kubernetes.logs import PodLogs
from ci_gen.clusters.kubernetes.output_archive import unpack_output
from ci_gen.clusters.kubernetes.states import job_state
from ci_gen.clusters.settings import Resources
from ci_gen.clusters.xpk.states import WorkloadStatus, workload_state
from tests.clusters.harness import Bash, Launcher, cluster
from tests.support import write_files

FAILED = {"conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]}


def failed_pod(state, **status):
    statuses = [{"name": "workload", "state": state}]
    status = {"phase": "Failed", "containerStatuses": statuses, **status}
    return {"metadata": {"name": "p"}, "spec": {"nodeName": "n1"}, "status": status}


def start_error(message):
    message = f"failed to create containerd task: OCI runtime create failed: {message}: unknown"
    return [failed_pod({"terminated": {"exitCode": 128, "reason": "StartError", "message": message}})]


@pytest.mark.parametrize(
    ("pods", "cause", "suspects"),
    [
        (start_error("'legacy'\nnvidia-container-cli: initialization error"), "node_failure", ("n1",)),
        (start_error("nvidia-container-cli: requirement error: cuda>=12.8"), "application_error", ()),
        (start_error('exec: "bash": executable file not found in $PATH'), "application_error", ()),
        ([failed_pod({"terminated": {"exitCode": 137, "reason": "OOMKilled"}})], "out_of_memory", ()),
        ([failed_pod({}, reason="UnexpectedAdmissionError")], "node_failure", ("n1",)),
        ([failed_pod({}, reason="Evicted", message="ephemeral storage limit")], "application_error", ()),
        ([], "lost", ()),
    ],
)
def test_a_failed_job_keeps_its_cause(pods, cause, suspects):
    state = job_state({"spec": {"completions": 1}, "status": FAILED}, pods, "workload")
    assert (state.phase.value, state.cause.value, state.suspects) == ("ended", cause, suspects)


def test_a_job_that_kueue_keeps_suspended_is_queued():
    assert job_state({"spec": {"completions": 1, "suspend": True}}, [], "workload").phase.value == "queued"


@pytest.mark.parametrize(
    ("message", "phase"),
    [
        ("unexpected status from HEAD request: 403 Forbidden", "rejected"),
        ("failed to fetch anonymous token: unexpected status: 401 Unauthorized", "rejected"),
        ("requested access to the resource is denied", "rejected"),
        ("pull access denied, repository does not exist or may require authorization", "rejected"),
        ("reading manifest 1 in example.com/a: StatusCode: 403", "rejected"),
        ("no match for platform in manifest: not found", "rejected"),
        ("unexpected status code 503 Service Unavailable", "queued"),
        ("429 Too Many Requests - Server message: toomanyrequests", "queued"),
        ("dial tcp 10.0.0.1:443: i/o timeout", "queued"),
    ],
)
def test_a_refused_image_is_not_waited_for_but_a_registry_that_is_down_is(message, phase):
    pod = failed_pod({"waiting": {"reason": "ErrImagePull", "message": message}}, phase="Pending")
    assert job_state({"spec": {"completions": 1}}, [pod], "workload").phase.value == phase


def pod_of(root, settings):
    text = Launcher(root, Bash("true", image="train:1", gpus=8), f"type: kubernetes\n{settings}").dry_run()
    return list(yaml.safe_load_all(text[text.index("apiVersion") :]))[1]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("settings", "sources"),
    [
        ("", [{"medium": "Memory"}]),
        ("pod_spec: {volumes: [{name: other, emptyDir: {}}]}", [{"medium": "Memory"}]),
        ("volumes: [{name: own, mountPath: /dev/shm/, emptyDir: {sizeLimit: 8Gi}}]", [{"sizeLimit": "8Gi"}]),
        ("pod_spec: {hostIPC: true}", []),
    ],
)
def test_a_pod_gets_shared_memory_unless_it_has_some(root, settings, sources):
    pod = pod_of(root, settings)
    volumes = {volume["name"]: volume["emptyDir"] for volume in pod.get("volumes", ())}
    mounts = pod["containers"][0].get("volumeMounts", ())
    assert [volumes[one["name"]] for one in mounts if one["mountPath"].startswith("/dev/shm")] == sources


def test_on_the_hosts_network_a_pod_finds_its_master_on_a_port_of_its_own(root):
    pod = pod_of(root, "pod_spec: {hostNetwork: true}")
    assert pod["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert {"name": "MASTER_PORT", "value": "29500"} not in pod["containers"][0]["env"]
    assert pod_of(root, "pod_spec: {hostNetwork: true, dnsPolicy: Default}")["dnsPolicy"] == "Default"
    assert "dnsPolicy" not in pod_of(root, "")


def entrypoint_log(node, name, body, secrets=(), settings=""):
    """The log of a pod whose /tmp is the node's."""
    script = f"OUT={UNSHARED_PATHS.output}\n{body}"
    order = SubmitRequest(
        ClusterJob(name, node, node, node), Resources(secrets=secrets), UNSHARED_PATHS, script
    )
    text = render_entrypoint(cluster(f"type: kubernetes\n{settings}"), order, "").replace(
        "/tmp/ci-gen/", f"{node}/"
    )
    return subprocess.run(["bash", "-c", text], capture_output=True).stdout


@pytest.mark.parametrize(("file", "is_alive"), [("metrics.jsonl", True), ("checkpoint.pt", False)])
def test_a_quiet_pod_says_that_its_metrics_grow(tmp_path, file, is_alive):
    log = entrypoint_log(
        tmp_path, "ci-a", f"sleep 0.5; echo 1 > $OUT/{file}; sleep 1.5", settings="hang_timeout: 4s"
    )
    assert (b"its metrics are growing" in log) == is_alive


@pytest.mark.parametrize("earlier", ["ci-same", "ci-other"])
def test_what_an_earlier_pod_left_on_the_node_is_not_sent_home(tmp_path, earlier):
    entrypoint_log(tmp_path, earlier, "echo stale > $OUT/metrics.jsonl; kill -KILL $PPID")
    assert list(tmp_path.rglob("metrics.jsonl"))
    *lines, _ = entrypoint_log(tmp_path, "ci-same", "touch $OUT/new").splitlines()
    sent = base64.b64decode(b"".join(line.split()[1] for line in lines))
    assert unpack_output(io.BytesIO(sent), tmp_path / "output") and os.listdir(tmp_path / "output") == ["new"]
    assert not (tmp_path / "ci-same").exists()


@pytest.mark.parametrize("first_try", ["kill -KILL $PPID", "touch $OUT/first"])
def test_after_a_restart_only_the_last_leaders_output_counts(tmp_path, first_try):
    job = ClusterJob("ci-a", tmp_path, tmp_path / "log.txt", tmp_path / "output")
    logs = PodLogs(job, ["sh", "-c", 'sed "s/^/2026-01-01T00:00:00Z /" "$0/$2"', str(tmp_path)], os.environ)
    pods = []
    for name, body in (("ci-a-slice-job-0-0-z", first_try), ("ci-a-slice-job-0-0-a", "touch $OUT/last")):
        (tmp_path / name).write_bytes(entrypoint_log(tmp_path / "node", "ci-a", body))
        status = {"phase": "Running", "containerStatuses": [{"name": "jax-tpu", "state": {"running": {}}}]}
        metadata = {"name": name, "creationTimestamp": f"2026-01-01T00:00:0{len(pods)}Z"}
        pods.insert(
            0, {"metadata": metadata, "spec": {"containers": [{"name": "jax-tpu"}]}, "status": status}
        )
        logs.follow(workload_state(WorkloadStatus("Admitted", ""), pods).pods)
    logs.drain(time.monotonic() + 60, threading.Event(), finished_only=False)
    assert logs.close(unpacks=True)
    assert os.listdir(job.output) == ["last"]


def test_a_kubectl_with_no_cluster_is_not_waited_for(root):
    said = "The connection to the server localhost:8080 was refused - did you specify the right host or port?"
    write_files(root, {"bin/kubectl": f"#!/bin/sh\necho '{said}' >&2; exit 1"})
    (root / "bin/kubectl").chmod(0o755)
    with pytest.raises(InputError, match="set KUBECONFIG"):
        Launcher(root, Bash("true", image="train:1"), "type: kubernetes", {"PATH": f"{root}/bin"}).run()


def output_archive(*names):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 5000
            archive.addfile(member, io.BytesIO(os.urandom(5000)))
    return data.getvalue()


def test_nothing_is_unpacked_outside_the_output_folder(tmp_path):
    assert unpack_output(io.BytesIO(output_archive("./logs/a", "../b", f"{tmp_path}/c")), tmp_path / "output")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a"]


def test_an_output_archive_with_a_line_missing_gives_no_file_at_all(tmp_path):
    whole = output_archive("a", "b")
    assert not unpack_output(io.BytesIO(whole[:7000] + whole[7057:]), tmp_path)
    assert os.listdir(tmp_path) == []


def test_a_secret_in_an_output_file_does_not_travel_through_the_log(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "made-up-value")
    log = entrypoint_log(tmp_path, "ci-a", 'echo "key: $KEY" > $OUT/config', secrets=("KEY",))
    archive = base64.b64decode(b"".join(line.partition(b" ")[2] for line in log.splitlines()[:-1]))
    assert b"key: *************" in gzip.decompress(archive) and b"made-up" not in gzip.decompress(archive)


@pytest.mark.parametrize(
    ("settings", "image", "policy"),
    [
        ("", "a:1", "Always"),
        ("", "a@sha256:0", "IfNotPresent"),
        (", image_pull_policy: Never", "a:1", "Never"),
    ],
)
def test_a_node_asks_the_registry_about_a_tag(root, settings, image, policy):
    workload = Bash("true", image=image)
    assert (
        f"imagePullPolicy: {policy}" in Launcher(root, workload, f"{{type: kubernetes{settings}}}").dry_run()
    )


@pytest.mark.parametrize(("code", "cause"), [(0, "completed"), (7, "application_error")])
def test_a_sidecar_that_never_ends_does_not_keep_the_job_open(code, cause):
    statuses = [
        {"name": "workload", "state": {"terminated": {"exitCode": code}}},
        {"name": "proxy", "state": {"running": {}}},
    ]
    pod = {
        "metadata": {"name": "p"},
        "spec": {},
        "status": {"phase": "Running", "containerStatuses": statuses},
    }
    state = job_state({"spec": {"completions": 1}}, [pod], "workload")
    assert (state.phase.value, state.cause.value, state.pods[0].is_finished) == ("ended", cause, True)
    assert job_state({"spec": {"completions": 2}}, [pod], "workload").is_over == bool(code)
