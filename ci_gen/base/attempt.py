"""One submission of a job, and how it ended."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Cause(enum.Enum):
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    # The numbers
    WRONG_NUMBERS = "wrong_numbers"
    NOT_REPRODUCIBLE = "not_reproducible"
    MISSING_GOLDEN = "missing_golden"
    UNEXPECTED_SUCCESS = "unexpected_success"
    # The workload
    APPLICATION_ERROR = "application_error"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    HANG = "hang"
    NO_PROGRESS = "no_progress"
    # The cluster
    NODE_FAILURE = "node_failure"
    PREEMPTION = "preemption"
    QUEUE_TIMEOUT = "queue_timeout"
    FAULT_SIGNATURE = "fault_signature"
    FAILED_GATE = "failed_gate"
    WRONG_HARDWARE = "wrong_hardware"
    LOST = "lost"  # the scheduler forgot the job, stayed out of reach, or someone else cancelled the job

    @property
    def is_cluster_fault(self) -> bool:
        return self in _CLUSTER_FAULTS


_CLUSTER_FAULTS = frozenset(
    {
        Cause.NODE_FAILURE,
        Cause.PREEMPTION,
        Cause.QUEUE_TIMEOUT,
        Cause.FAULT_SIGNATURE,
        Cause.FAILED_GATE,
        Cause.WRONG_HARDWARE,
        Cause.LOST,
    }
)


@dataclass(frozen=True)
class Attempt:
    number: int
    cause: Cause
    detail: str = ""
    name: str = ""  # the job's name on the cluster
    scheduler_id: str = ""
    nodes: tuple[str, ...] = ()
    suspect_nodes: tuple[str, ...] = ()  # a retry stays away from these
    queued_seconds: float = 0.0
    run_seconds: float = 0.0
    log: str = ""  # relative to the job's folder
