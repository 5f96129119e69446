"""What only a real kubelet or Kueue would report, and parcels that did not survive the log."""

import io
import os
import tarfile

import pytest

from ci_gen.base.errors import InputError
from ci_gen.clusters.kubernetes.parcel import unpack
from ci_gen.clusters.kubernetes.states import job_state
from tests.clusters.harness import Bash, Launcher
from tests.support import write_files

FAILED = {"conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]}


def failed_pod(state, **status):
    statuses = [{"name": "workload", "state": state}]
    status = {"phase": "Failed", "containerStatuses": statuses, **status}
    return {"metadata": {"name": "p"}, "spec": {"nodeName": "n1"}, "status": status}


@pytest.mark.parametrize(
    ("pods", "cause", "suspects"),
    [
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


def test_a_kubectl_with_no_cluster_is_not_waited_for(root):
    said = "The connection to the server localhost:8080 was refused - did you specify the right host or port?"
    write_files(root, {"bin/kubectl": f"#!/bin/sh\necho '{said}' >&2; exit 1"})
    (root / "bin/kubectl").chmod(0o755)
    with pytest.raises(InputError, match="set KUBECONFIG"):
        Launcher(root, Bash("true", image="train:1"), "type: kubernetes", {"PATH": f"{root}/bin"}).run()


def parcel(*names):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 5000
            archive.addfile(member, io.BytesIO(os.urandom(5000)))
    return data.getvalue()


def test_nothing_is_unpacked_outside_the_output_folder(tmp_path):
    assert unpack(io.BytesIO(parcel("./logs/a", "../b", f"{tmp_path}/c")), tmp_path / "output")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a"]


def test_a_parcel_with_a_line_missing_gives_no_file_at_all(tmp_path):
    whole = parcel("a", "b")
    assert not unpack(io.BytesIO(whole[:7000] + whole[7057:]), tmp_path)
    assert os.listdir(tmp_path) == []
