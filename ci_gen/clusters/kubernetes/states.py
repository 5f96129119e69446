"""Reads the state of a job from its Job and its pods."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.clusters.backend import JobPhase, State
from ci_gen.results.result import Cause

Object = Mapping[str, Any]

NO_PODS = "it has no pods yet"

_NODE_TROUBLE = ("DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet")
_HOPELESS_WAIT = re.compile(
    r"InvalidImageName|ErrImageNeverPull|CreateContainerConfigError.*(not found|couldn't find key)"
    r"|(ErrImagePull|ImagePullBackOff).*(not found|manifest unknown|name unknown|no match for platform"
    r"|access denied|is denied|denied:|unauthorized|403 Forbidden|no basic auth|authentication required"
    r"|status ?code:? 40[134])",
    re.IGNORECASE | re.DOTALL,
)
# Why a container did not start. A driver that is too old for the image is a "requirement error".
_NODE_START_ERROR = re.compile(
    r"nvidia-container-cli: (?!requirement)|CDI device|NVML|context (deadline exceeded|canceled)"
)


@dataclass(frozen=True)
class Pod:
    name: str
    container: str
    label: str  # put before each of its log lines
    is_finished: bool
    task: int = 0
    brings_output: bool = True
    replaces_others: bool = False  # it is a restart, so what earlier pods sent no longer counts


@dataclass(frozen=True)
class PodsState(State):
    pods: tuple[Pod, ...] = ()  # those with a log to save
    image_id: str | None = None  # of the image that the node really started
    unplaced: Mapping[str, str] | None = None  # the limits of a pod for which the scheduler finds no node


def job_state(job: Object | None, pods: Sequence[Object], container: str) -> PodsState:
    is_many = len(pods) > 1 or bool(job and job["spec"]["completions"] > 1)
    started = [pod for pod in pods if has_started(pod, container)]
    state = _phase(job, pods, len(started), container)
    logs = tuple(
        Pod(
            pod["metadata"]["name"],
            container,
            f"{_index(pod)}: " * is_many,
            is_finished(pod) or _is_outlived(pod, container),
            _index(pod),
        )
        for pod in started
    )
    unplaced = (
        pod["spec"]["containers"][0]["resources"].get("limits", {}) for pod in pods if _unschedulable(pod)
    )
    return PodsState(
        **vars(replace(state, nodes=nodes_of(pods))),
        pods=logs,
        image_id=image_id_of(pods, container),
        unplaced=next(unplaced, None),
    )


def _phase(job: Object | None, pods: Sequence[Object], started: int, container: str) -> State:
    if job is None:
        return State(JobPhase.UNKNOWN, "someone else deleted the Job")
    if _condition(job, "Complete"):
        return State(JobPhase.ENDED, "", Cause.COMPLETED)
    failed = _condition(job, "Failed") or _condition(job, "FailureTarget")  # the second: bound to fail
    reason = (failed or {}).get("reason")
    if reason == "DeadlineExceeded":
        return State(JobPhase.ENDED, "", Cause.TIME_LIMIT)
    # A pod on a dead node never finishes, so the Job would never fail.
    if disrupted := disruption(pods):
        return disrupted
    if failed and reason == "PodFailurePolicy":
        return State(JobPhase.ENDED, "a pod was evicted", Cause.PREEMPTION)
    if failed:
        return failure(pods, container) or State(JobPhase.ENDED, "someone else deleted a pod", Cause.LOST)
    outlived = [pod for pod in pods if _is_outlived(pod, container)]
    if any(_state(pod, container)["terminated"]["exitCode"] for pod in outlived):
        return failure(pods, container) or State(JobPhase.ENDED, "someone else deleted a pod", Cause.LOST)
    succeeded = [pod for pod in pods if pod["status"]["phase"] == "Succeeded"]
    if outlived and len(outlived) + len(succeeded) >= job["spec"]["completions"]:
        return State(JobPhase.ENDED, "", Cause.COMPLETED)
    if _condition(job, "SuccessCriteriaMet"):
        return State(JobPhase.UNKNOWN, "its pods did not finish terminating")
    if job["spec"].get("suspend"):
        return State(JobPhase.QUEUED, "suspended, as Kueue keeps a job until it admits it")
    if started >= job["spec"]["completions"]:
        return State(JobPhase.RUNNING)
    if not pods:
        return State(JobPhase.QUEUED, NO_PODS)
    return waiting(pods, JobPhase.PAUSED if started else JobPhase.QUEUED)


def waiting(pods: Sequence[Object], phase: JobPhase) -> State:
    reasons = []
    for pod in pods:
        for status in pod["status"].get("containerStatuses", ()):
            if wait := status["state"].get("waiting"):
                reasons.append(": ".join(filter(None, (wait.get("reason"), wait.get("message")))))
        reasons += filter(None, [_unschedulable(pod)])
    if hopeless := next(filter(_HOPELESS_WAIT.match, reasons), None):
        return State(JobPhase.REJECTED, hopeless)
    return State(phase, reasons[0] if reasons else "waiting for its pods")


def disruption(pods: Sequence[Object]) -> State | None:
    for pod in pods:
        condition = _condition(pod, "DisruptionTarget")
        if condition and (pod["metadata"].get("deletionTimestamp") or pod["status"]["phase"] == "Failed"):
            detail = f"a pod was evicted ({condition.get('message') or condition.get('reason')})"
            if condition.get("reason") in _NODE_TROUBLE:
                return State(JobPhase.ENDED, detail, Cause.NODE_FAILURE, suspects=nodes_of([pod]))
            return State(JobPhase.ENDED, detail, Cause.PREEMPTION)
    return None


def failure(pods: Sequence[Object], container: str) -> State | None:
    """Of the first pod that failed by itself; those being deleted were only taken down with it."""
    own = [
        pod for pod in pods if _has_failed(pod, container) and not pod["metadata"].get("deletionTimestamp")
    ]
    if not own:
        return None
    pod = min(own, key=lambda pod: _state(pod, container).get("terminated", {}).get("finishedAt") or "")
    status, ended = pod["status"], _state(pod, container).get("terminated")
    words = ": ".join(filter(None, (status.get("reason"), status.get("message"))))
    if status.get("reason") == "Evicted":  # with no DisruptionTarget: for passing a limit of its own
        return State(JobPhase.ENDED, words, Cause.APPLICATION_ERROR)
    if ended and ended.get("reason") in ("StartError", "ContainerCannotRun"):
        words = " ".join(ended.get("message", "").split())
    if not ended or ended.get("reason") == "ContainerStatusUnknown" or _NODE_START_ERROR.search(words):
        return State(
            JobPhase.ENDED,
            f"the node did not run the pod ({words})",
            Cause.NODE_FAILURE,
            suspects=nodes_of([pod]),
        )
    if ended.get("reason") == "OOMKilled":
        return State(JobPhase.ENDED, "the pod was killed for using too much memory", Cause.OUT_OF_MEMORY)
    detail = ": ".join(filter(None, (f"exit code {ended['exitCode']}", ended.get("message"))))
    return State(JobPhase.ENDED, detail, Cause.APPLICATION_ERROR)


def _has_failed(pod: Object, container: str) -> bool:
    if _is_outlived(pod, container):
        return bool(_state(pod, container)["terminated"]["exitCode"])
    return bool(pod["status"]["phase"] == "Failed")


def _is_outlived(pod: Object, container: str) -> bool:
    """Say whether the job's container has ended, and only a sidecar that the cluster added keeps the pod."""
    statuses = pod["status"].get("containerStatuses", ())
    has_sidecar = any(status["name"] != container and "running" in status["state"] for status in statuses)
    is_kept = pod["status"]["phase"] == "Running" and not pod["metadata"].get("deletionTimestamp")
    return has_sidecar and is_kept and "terminated" in _state(pod, container)


def has_started(pod: Object, container: str) -> bool:
    return bool({"running", "terminated"} & _state(pod, container).keys())


def is_finished(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def image_id_of(pods: Sequence[Object], container: str) -> str | None:
    """Return the digest of the image that the pods run. A tag can give two nodes different ones."""
    statuses = (status for pod in pods for status in pod["status"].get("containerStatuses", ()))
    ids = {status.get("imageID", "") for status in statuses if status["name"] == container}
    return ", ".join(sorted(image_id.rpartition("@")[2] for image_id in ids if image_id)) or None


def nodes_of(pods: Sequence[Object]) -> tuple[str, ...]:
    return tuple(sorted({pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")}))


def _state(pod: Object, container: str) -> Object:
    statuses = pod["status"].get("containerStatuses", ())
    return next((status["state"] for status in statuses if status["name"] == container), {})


def _condition(item: Object, kind: str, status: str = "True") -> Object | None:
    conditions = item.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)


def _unschedulable(pod: Object) -> str:
    condition = _condition(pod, "PodScheduled", "False") or {}
    return condition.get("message", "Unschedulable") if condition.get("reason") == "Unschedulable" else ""


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))
