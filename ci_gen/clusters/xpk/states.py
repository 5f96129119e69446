"""Reads the state of a workload from xpk's table and from its pods."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.clusters.backend import JobPhase, State
from ci_gen.clusters.kubernetes import states as kubernetes
from ci_gen.clusters.kubernetes.states import Object, Pod, PodsState
from ci_gen.results.result import Cause

_LEADER = re.compile(r".*-(slice-job|pathways-head)-0-0-\w+")
_USER_CONTAINER = re.compile(r"(jax-tpu|gpu-image)(-1)?")
_FAILED_PODS_SHOWN = 2


def statuses(output: str) -> dict[str, tuple[str, str]] | None:
    """Each workload's status and its message; None if the output has no table."""
    table = [re.split(r" {3,}", line.strip()) for line in output.splitlines()]
    header = next((row for row in table if row[0] == "Jobset Name" and "Status" in row), None)
    if header is None:
        return None
    column = header.index("Status")
    return {row[0]: (row[column], row[column + 1]) for row in table if len(row) > column + 1}


def workload_state(listed: tuple[str, str], pods: Sequence[Object]) -> PodsState:
    """Every VM runs the same script. The first one's log is saved, and those of the first to fail."""
    names = (container["name"] for pod in pods for container in pod["spec"]["containers"])
    container = next(filter(_USER_CONTAINER.fullmatch, names), "")
    started = {pod["metadata"]["name"]: pod for pod in pods if kubernetes.has_started(pod, container)}
    oldest_first = sorted(started, key=lambda name: started[name]["metadata"].get("creationTimestamp", ""))
    leaders = list(filter(_LEADER.fullmatch, oldest_first))
    failed = [
        name for name, pod in started.items() if name not in leaders and kubernetes.failure([pod], container)
    ]
    logs = (
        *(
            Pod(name, container, "", kubernetes.is_finished(started[name]), replaces_others=True)
            for name in leaders
        ),
        *(
            Pod(name, container, f"{name}: ", True, brings_output=False)
            for name in failed[:_FAILED_PODS_SHOWN]
        ),
    )
    state = _phase(*listed, pods, container, is_running=bool(leaders))
    image_id = kubernetes.image_id_of(pods, container)
    return PodsState(**vars(replace(state, nodes=kubernetes.nodes_of(pods))), pods=logs, image_id=image_id)


def _phase(status: str, message: str, pods: Sequence[Object], container: str, is_running: bool) -> State:
    if status == "Finished":
        # How it failed, if it did; the back end asks xpk whether it did.
        unexplained = State(JobPhase.ENDED, f"the workload failed: {message}", Cause.APPLICATION_ERROR)
        return kubernetes.disruption(pods) or kubernetes.failure(pods, container) or unexplained
    if status == "Evicted":
        return State(JobPhase.QUEUED, message)
    if is_running:
        return State(JobPhase.RUNNING)
    if pods or status == "Admitted":  # also between two of xpk's own restarts
        return kubernetes.waiting(pods, JobPhase.PAUSED)
    return State(JobPhase.QUEUED, "" if message == "<none>" else message)
