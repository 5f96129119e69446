"""Reads a workload's state from the table that `xpk workload list` prints, and from its pods."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.clusters.backend import JobPhase, State
from ci_gen.clusters.kubernetes.states import (
    ApiObject,
    Pod,
    PodsState,
    eviction_state,
    failure_state,
    has_started,
    is_finished,
    waiting_state,
    with_pod_details,
)
from ci_gen.results.result import Cause

# The leader is the pod on the first VM, or the Pathways head. After each of xpk's restarts there is another.
_LEADER_NAME = re.compile(r".*-(slice-job|pathways-head)-0-0-\w+")
_USER_CONTAINER = re.compile(r"(jax-tpu|gpu-image)(-1)?")  # xpk's names for the one that runs our command.
_FAILED_PODS_LOGGED = 2


@dataclass(frozen=True)
class WorkloadStatus:
    """Two columns of a workload's row in xpk's table."""

    status: str
    message: str


def parse_workload_list(output: str) -> dict[str, WorkloadStatus] | None:
    """Return the status of each workload by its name, or None if xpk's output has no table."""
    rows = [re.split(r" {3,}", line.strip()) for line in output.splitlines()]
    headers = [row for row in rows if row[0] == "Jobset Name" and "Status" in row]
    if not headers:
        return None

    status_column = headers[0].index("Status")
    message_column = status_column + 1
    workloads = {}
    for row in rows:
        if len(row) > message_column:
            workloads[row[0]] = WorkloadStatus(row[status_column], row[message_column])
    return workloads


def workload_state(workload: WorkloadStatus, pods: Sequence[ApiObject]) -> PodsState:
    """Return a workload's state, with the pods whose logs are to be saved.

    Every VM runs the same script. So only the leader's log is saved, and those of a few pods that failed.
    """
    container = _user_container(pods)
    started_pods = [pod for pod in pods if has_started(pod, container)]
    leaders = [pod for pod in started_pods if _is_leader(pod)]
    leaders.sort(key=lambda pod: pod["metadata"].get("creationTimestamp", ""))
    failed_workers = [pod for pod in started_pods if not _is_leader(pod) and failure_state([pod], container)]

    logged_pods = []
    for pod in leaders:
        name = pod["metadata"]["name"]
        logged_pods.append(Pod(name, container, "", is_finished(pod), replaces_others=True))
    for pod in failed_workers[:_FAILED_PODS_LOGGED]:
        name = pod["metadata"]["name"]
        logged_pods.append(Pod(name, container, f"{name}: ", is_finished=True, sends_output=False))

    state = _translate_status(workload, pods, container, has_leader=bool(leaders))
    return with_pod_details(state, pods, container, logged_pods)


def _translate_status(
    workload: WorkloadStatus, pods: Sequence[ApiObject], container: str, has_leader: bool
) -> State:
    if workload.status == "Finished":
        # This says how it failed, assuming that it did. The back end then asks xpk whether it did.
        unexplained = State(
            JobPhase.ENDED, f"the workload failed: {workload.message}", Cause.APPLICATION_ERROR
        )
        return eviction_state(pods) or failure_state(pods, container) or unexplained
    if workload.status == "Evicted":
        return State(JobPhase.QUEUED, workload.message)
    if has_leader:
        return State(JobPhase.RUNNING)
    if pods or workload.status == "Admitted":  # This is also the case between two of xpk's own restarts.
        return waiting_state(pods, JobPhase.PAUSED)
    if workload.message == "<none>":
        return State(JobPhase.QUEUED)
    return State(JobPhase.QUEUED, workload.message)


def _user_container(pods: Sequence[ApiObject]) -> str:
    """Return the name of the container that runs the job's command, or "" if no pod has one."""
    for pod in pods:
        for container in pod["spec"]["containers"]:
            if _USER_CONTAINER.fullmatch(container["name"]):
                return str(container["name"])
    return ""


def _is_leader(pod: ApiObject) -> bool:
    return _LEADER_NAME.fullmatch(pod["metadata"]["name"]) is not None
