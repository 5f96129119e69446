"""Reads a job's state from its Job and its pods, as the Kubernetes API describes them.

In this module, `container` is the name of the container that runs the job. A cluster may add others.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ci_gen.clusters.backend import JobPhase, State, StateCode
from ci_gen.results.result import Cause

ApiObject = Mapping[str, Any]  # An object, or a part of one, as `kubectl get --output=json` prints it.

_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
# The reasons for an eviction that mean that the node has failed.
_NODE_FAILURE_REASONS = ("DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet")
# The reasons for which a container would wait for ever.
_PERMANENT_WAIT = re.compile(
    r"InvalidImageName|ErrImageNeverPull|CreateContainerConfigError.*(not found|couldn't find key)"
    r"|(ErrImagePull|ImagePullBackOff).*(not found|manifest unknown|name unknown|no match for platform"
    r"|access denied|is denied|denied:|unauthorized|403 Forbidden|no basic auth|authentication required"
    r"|status ?code:? 40[134])",
    re.IGNORECASE | re.DOTALL,
)
# The errors at a container's start that are the node's fault.
# A "requirement error" is not one of them: it means that the driver is too old for the image.
_NODE_START_ERROR = re.compile(
    r"nvidia-container-cli: (?!requirement)|CDI device|NVML|context (deadline exceeded|canceled)"
)

_COMPLETED = State(JobPhase.ENDED, cause=Cause.COMPLETED)
_POD_DELETED = State(JobPhase.ENDED, "someone else deleted a pod", Cause.LOST)


@dataclass(frozen=True)
class Pod:
    """A pod whose log is to be saved."""

    name: str
    container: str
    label: str  # Put before each of its log lines.
    is_finished: bool
    task: int = 0
    sends_output: bool = True  # Whether the output archive in its log is wanted.
    replaces_others: bool = False  # If it is a restart, what earlier pods sent no longer counts.


@dataclass(frozen=True)
class PodsState(State):
    """A State with what `observe` needs to know about the job's pods."""

    pods: tuple[Pod, ...] = ()
    image_id: str | None = None  # Of the image that the nodes really started.
    # The resource limits of a pod for which the scheduler finds no node, if there is such a pod.
    unschedulable_limits: Mapping[str, str] | None = None


def job_state(job: ApiObject | None, pods: Sequence[ApiObject], container: str) -> PodsState:
    """Return the state of an Indexed Job. `job` is None if only its pods are left."""
    has_several_pods = len(pods) > 1
    if job is not None and job["spec"]["completions"] > 1:
        has_several_pods = True

    logged_pods = []
    for pod in pods:
        if not has_started(pod, container):
            continue
        task = int(pod["metadata"].get("annotations", {}).get(_INDEX_ANNOTATION, 0))
        label = f"{task}: " if has_several_pods else ""
        has_ended = is_finished(pod) or _only_sidecar_runs(pod, container)
        logged_pods.append(Pod(pod["metadata"]["name"], container, label, has_ended, task))

    if job is None:
        state = State(JobPhase.UNKNOWN, "someone else deleted the Job")
    else:
        state = _ending(job, pods, container) or _live_state(job, pods, len(logged_pods))
    return with_pod_details(state, pods, container, logged_pods, _unschedulable_limits(pods))


def with_pod_details(
    state: State,
    pods: Sequence[ApiObject],
    container: str,
    logged_pods: Sequence[Pod],
    unschedulable_limits: Mapping[str, str] | None = None,
) -> PodsState:
    """Return a state together with the nodes and the image of the job's pods, and those with logs to save."""
    fields: dict[str, Any] = vars(state) | {"nodes": _nodes_of(pods)}
    return PodsState(
        **fields,
        pods=tuple(logged_pods),
        image_id=_image_id(pods, container),
        unschedulable_limits=unschedulable_limits,
    )


def waiting_state(pods: Sequence[ApiObject], phase: JobPhase) -> State:
    """Return a state in this phase that says why the pods wait, or REJECTED if one can never start."""
    reasons = []
    for pod in pods:
        for status in _container_statuses(pod):
            waiting = status["state"].get("waiting")
            if waiting:
                reasons.append(_join(waiting.get("reason"), waiting.get("message")))
        scheduler_message = _why_unschedulable(pod)
        if scheduler_message:
            reasons.append(scheduler_message)

    for reason in reasons:
        if _PERMANENT_WAIT.match(reason):
            return State(JobPhase.REJECTED, reason)
    if not reasons:
        return State(phase, "waiting for its pods")
    return State(phase, reasons[0])


def eviction_state(pods: Sequence[ApiObject]) -> State | None:
    """Return the job's ending if the cluster has evicted one of its pods, or else None."""
    for pod in pods:
        condition = _find_condition(pod, "DisruptionTarget")
        # The condition alone only announces an eviction.
        has_happened = _is_being_deleted(pod) or pod["status"]["phase"] == "Failed"
        if condition is None or not has_happened:
            continue

        detail = f"a pod was evicted ({condition.get('message') or condition.get('reason')})"
        if condition.get("reason") in _NODE_FAILURE_REASONS:
            return State(JobPhase.ENDED, detail, Cause.NODE_FAILURE, suspects=_nodes_of([pod]))
        return State(JobPhase.ENDED, detail, Cause.PREEMPTION)
    return None


def failure_state(pods: Sequence[ApiObject], container: str) -> State | None:
    """Return the job's ending according to the first pod that failed by itself, or None if none did."""
    # Pods that are being deleted were only taken down with the one that failed.
    failed_pods = [pod for pod in pods if _has_failed(pod, container) and not _is_being_deleted(pod)]
    if not failed_pods:
        return None
    pod = min(failed_pods, key=lambda pod: _termination(pod, container).get("finishedAt") or "")

    status = pod["status"]
    explanation = _join(status.get("reason"), status.get("message"))
    if status.get("reason") == "Evicted":
        # Without a DisruptionTarget condition, this means that it passed a limit of its own.
        return State(JobPhase.ENDED, explanation, Cause.APPLICATION_ERROR)

    termination = _termination(pod, container)
    reason = termination.get("reason")
    if reason in ("StartError", "ContainerCannotRun"):
        explanation = " ".join(termination.get("message", "").split())
    if not termination or reason == "ContainerStatusUnknown" or _NODE_START_ERROR.search(explanation):
        detail = f"the node did not run the pod ({explanation})"
        return State(JobPhase.ENDED, detail, Cause.NODE_FAILURE, suspects=_nodes_of([pod]))

    if reason == "OOMKilled":
        return State(JobPhase.ENDED, "the pod was killed for using too much memory", Cause.OUT_OF_MEMORY)
    detail = _join(f"exit code {termination['exitCode']}", termination.get("message"))
    return State(JobPhase.ENDED, detail, Cause.APPLICATION_ERROR)


def has_started(pod: ApiObject, container: str) -> bool:
    """Return whether the job's container runs or has run in this pod."""
    state = _container_state(pod, container)
    return "running" in state or "terminated" in state


def is_finished(pod: ApiObject) -> bool:
    """Return whether all containers of a pod have ended."""
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _ending(job: ApiObject, pods: Sequence[ApiObject], container: str) -> State | None:
    """Return how the job ended, or None if it has not."""
    if _find_condition(job, "Complete"):
        return _COMPLETED

    # FailureTarget comes first, while the pods of a Job that is bound to fail still terminate.
    job_failure = _find_condition(job, "Failed") or _find_condition(job, "FailureTarget")
    if job_failure and job_failure.get("reason") == "DeadlineExceeded":
        return State(JobPhase.ENDED, cause=Cause.TIME_LIMIT)

    # This does not wait for the Job to fail, because a pod on a dead node never finishes.
    eviction = eviction_state(pods)
    if eviction is not None:
        return eviction

    if job_failure:
        if job_failure.get("reason") == "PodFailurePolicy":
            return State(JobPhase.ENDED, "a pod was evicted", Cause.PREEMPTION)
        return failure_state(pods, container) or _POD_DELETED
    return _ending_despite_sidecars(job, pods, container)


def _ending_despite_sidecars(job: ApiObject, pods: Sequence[ApiObject], container: str) -> State | None:
    """Return the ending of a job whose Job stays open only because sidecars still run, or else None."""
    kept_pods = [pod for pod in pods if _only_sidecar_runs(pod, container)]
    if not kept_pods:
        return None
    if any(_has_failed(pod, container) for pod in kept_pods):
        return failure_state(pods, container) or _POD_DELETED

    succeeded_pods = [pod for pod in pods if pod["status"]["phase"] == "Succeeded"]
    if len(kept_pods) + len(succeeded_pods) >= job["spec"]["completions"]:
        return _COMPLETED
    return None


def _live_state(job: ApiObject, pods: Sequence[ApiObject], started_count: int) -> State:
    """Return the state of a job that has not ended."""
    if _find_condition(job, "SuccessCriteriaMet"):
        return State(JobPhase.UNKNOWN, "its pods did not finish terminating")
    if job["spec"].get("suspend"):
        return State(JobPhase.QUEUED, "suspended, as Kueue keeps a job until it admits it")
    if started_count >= job["spec"]["completions"]:
        return State(JobPhase.RUNNING)
    if not pods:
        return State(JobPhase.QUEUED, "it has no pods yet", code=StateCode.NO_PODS)
    if started_count > 0:
        return waiting_state(pods, JobPhase.PAUSED)
    return waiting_state(pods, JobPhase.QUEUED)


def _has_failed(pod: ApiObject, container: str) -> bool:
    if _only_sidecar_runs(pod, container):
        return bool(_termination(pod, container)["exitCode"])
    return bool(pod["status"]["phase"] == "Failed")


def _only_sidecar_runs(pod: ApiObject, container: str) -> bool:
    """Return whether the job's container has ended, and a sidecar that the cluster added keeps the pod."""
    if pod["status"]["phase"] != "Running" or _is_being_deleted(pod):
        return False
    if "terminated" not in _container_state(pod, container):
        return False
    other_statuses = [status for status in _container_statuses(pod) if status["name"] != container]
    return any("running" in status["state"] for status in other_statuses)


def _is_being_deleted(pod: ApiObject) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def _image_id(pods: Sequence[ApiObject], container: str) -> str | None:
    """Return the digest of the image that the pods run, or several if a tag gave the nodes different ones."""
    image_ids = set()
    for pod in pods:
        for status in _container_statuses(pod):
            if status["name"] == container and status.get("imageID"):
                image_ids.add(status["imageID"])

    digests = sorted(image_id.rpartition("@")[2] for image_id in image_ids)
    return ", ".join(digests) or None


def _nodes_of(pods: Sequence[ApiObject]) -> tuple[str, ...]:
    names = {pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")}
    return tuple(sorted(names))


def _unschedulable_limits(pods: Sequence[ApiObject]) -> Mapping[str, str] | None:
    """Return the resource limits of the first pod for which the scheduler finds no node, if there is one."""
    for pod in pods:
        if _why_unschedulable(pod):
            first_container = pod["spec"]["containers"][0]
            return dict(first_container["resources"].get("limits", {}))
    return None


def _why_unschedulable(pod: ApiObject) -> str:
    """Return the scheduler's message if it finds no node for the pod, or else ""."""
    condition = _find_condition(pod, "PodScheduled", status="False")
    if condition is None or condition.get("reason") != "Unschedulable":
        return ""
    return str(condition.get("message", "Unschedulable"))


def _container_statuses(pod: ApiObject) -> Sequence[ApiObject]:
    statuses: Sequence[ApiObject] = pod["status"].get("containerStatuses", ())
    return statuses


def _container_state(pod: ApiObject, container: str) -> ApiObject:
    """Return a container's state, whose one key is "waiting", "running" or "terminated". It may be empty."""
    for status in _container_statuses(pod):
        if status["name"] == container:
            return dict(status["state"])
    return {}


def _termination(pod: ApiObject, container: str) -> ApiObject:
    """Return a container's exit code, reason and time of ending. The result is empty if it has not ended."""
    return _container_state(pod, container).get("terminated") or {}


def _find_condition(job_or_pod: ApiObject, condition_type: str, status: str = "True") -> ApiObject | None:
    conditions: Sequence[ApiObject] = job_or_pod.get("status", {}).get("conditions") or ()
    for condition in conditions:
        if condition["type"] == condition_type and condition["status"] == status:
            return condition
    return None


def _join(reason: str | None, message: str | None) -> str:
    """Return "REASON: MESSAGE", or as much of that as is given."""
    return ": ".join(part for part in (reason, message) if part)
