"""Reads what squeue, sacct and a job's own traces say."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ci_gen.clusters.backend import ClusterJob, JobPhase, State
from ci_gen.clusters.hosts.host import Host
from ci_gen.clusters.slurm.request import EXIT_FILE
from ci_gen.results.result import Cause

SQUEUE_FIELDS = "JobID:|,State:|,exit_code:|,TimeUsed:|,NodeList:|,Reason:|,Name:"
SACCT_FIELDS = "JobIDRaw,State,ExitCode,Elapsed,NodeList,Reason,JobName"

NOT_LAUNCHED = "the node could not launch the job"
CANCELLED_BY_ANOTHER = "someone else cancelled the job"

_ENDINGS = {
    "COMPLETED": (Cause.COMPLETED, ""),
    "FAILED": (Cause.APPLICATION_ERROR, ""),
    "TIMEOUT": (Cause.TIME_LIMIT, ""),
    "OUT_OF_MEMORY": (Cause.OUT_OF_MEMORY, "Slurm killed it for using too much memory"),
    "NODE_FAIL": (Cause.NODE_FAILURE, "a node failed"),
    "BOOT_FAIL": (Cause.NODE_FAILURE, "a node failed to boot"),
    "PREEMPTED": (Cause.PREEMPTION, "another job preempted it"),
    "DEADLINE": (Cause.QUEUE_TIMEOUT, "it could not start before its --deadline"),
    "CANCELLED": (Cause.LOST, CANCELLED_BY_ANOTHER),
}
_PHASES = {
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), JobPhase.RUNNING),
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT"), JobPhase.QUEUED),
    **dict.fromkeys(
        ("CONFIGURING", "POWER_UP_NODE", "RESV_DEL_HOLD", "SUSPENDED", "STOPPED"), JobPhase.PAUSED
    ),
}
# Slurm accepts such a job and keeps it pending for ever.
_HOPELESS = re.compile(
    r"Partition(NodeLimit|TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|InvalidQOS"
    r"|(QOS|Account)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_PAST_THE_PARTITION = " (more nodes, time or GPUs than the partition has)"
_LAST_WORDS = {
    " DUE TO TIME LIMIT": "TIMEOUT",
    " DUE TO NODE FAILURE": "NODE_FAIL",
    " DUE TO PREEMPTION": "PREEMPTED",
    " DUE TO JOB REQUEUE": "PREEMPTED",
    "JOB ": "CANCELLED",  # a STEP is also cancelled when one of its tasks crashes
}
_LOG_TAIL = 1024 * 1024


@dataclass(frozen=True)
class Row:
    id: str
    state: str
    exit: str
    elapsed: str
    nodes: str
    reason: str
    name: str


def rows(output: str) -> Iterator[Row]:
    for line in output.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) == 7 and fields[0].isdigit():
            yield Row(*fields)


def state_of(row: Row) -> State:
    word = re.split(r"[ +]", row.state)[0]  # as in "CANCELLED by 1234" and "CANCELLED+"
    nodes, elapsed = expand_hosts(row.nodes), _seconds(row.elapsed)
    is_refused = word == "FAILED" and not (nodes or elapsed)
    if is_refused or (word == "PENDING" and _HOPELESS.fullmatch(row.reason)):
        hint = _PAST_THE_PARTITION if row.reason.startswith("Partition") else ""
        return State(JobPhase.REJECTED, f"Slurm gives the reason {row.reason}{hint}")
    if word in _ENDINGS:
        cause, detail = _ending(word, row)
        return State(JobPhase.ENDED, detail, cause, nodes, elapsed=elapsed)
    if word not in _PHASES:
        # Above all COMPLETING, which hides how it ended. A state that we do not know is never an ending.
        return State(JobPhase.UNKNOWN, f"Slurm keeps it in the state {row.state}", nodes=nodes)
    reason = "" if row.reason == "None" else row.reason
    return State(_PHASES[word], reason if word == "PENDING" else word, nodes=nodes, elapsed=elapsed)


def _ending(word: str, row: Row) -> tuple[Cause, str]:
    if word == "FAILED" and row.reason == "JobLaunchFailure":
        return Cause.NODE_FAILURE, NOT_LAUNCHED
    if word not in ("COMPLETED", "FAILED"):
        return _ENDINGS[word]
    # sacct prints code:signal, and squeue the raw wait status.
    numbers = [int(part) for part in re.findall(r"[0-9]+", row.exit)] or [0]
    code, signal = numbers[:2] if len(numbers) > 1 else divmod(numbers[0], 256)
    if word == "COMPLETED" and not (code or signal):
        return _ENDINGS[word]
    return Cause.APPLICATION_ERROR, f"killed by signal {signal}" if signal else f"exit code {code}"


def log_tail(host: Host, job: ClusterJob) -> str:
    return (host.read(job.log, _LOG_TAIL, -_LOG_TAIL) or b"").decode(errors="replace")


def last_words(job: ClusterJob, tail: str) -> list[tuple[str, str]]:
    """The lines that a node logs before it signals the job, each with its time."""
    return re.findall(rf"\*\*\* ((?:JOB|STEP) {job.id}\b\S* ON \S+ CANCELLED AT ([0-9T:.-]+) .*)", tail)


def state_from_traces(host: Host, job: ClusterJob) -> State | None:
    """How a job ended that Slurm has forgotten. The log comes first: a killed script may still exit 0."""
    said = "\n".join(line for line, _ in last_words(job, log_tail(host, job)))
    if word := next((word for text, word in _LAST_WORDS.items() if text in said), None):
        cause, detail = _ENDINGS[word]
        return State(JobPhase.ENDED, detail, cause)
    code = host.note(job.folder / EXIT_FILE)
    if code == "0":
        return State(JobPhase.ENDED, "", Cause.COMPLETED)
    return State(JobPhase.ENDED, f"exit code {code}", Cause.APPLICATION_ERROR) if code else None


def fits(time_limit: str, nodes: str, most_time: str, most_nodes: str) -> bool:
    """Whether a partition allows a job, as squeue and sinfo print the limits. In doubt it does."""
    is_too_long = (_seconds(time_limit) or 0) > (_seconds(most_time) or math.inf)
    least = nodes.partition("-")[0]
    return not is_too_long and not (least.isdigit() and most_nodes.isdigit() and int(least) > int(most_nodes))


def expand_hosts(hostlist: str) -> tuple[str, ...]:
    """'gpu[01-02,07],login' names four nodes."""
    if not re.fullmatch(r"[\w.,\[\]-]+", hostlist) or hostlist == "None":
        return ()
    names = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", pattern)
        choices = [list(_numbers(part)) if index % 2 else [part] for index, part in enumerate(parts)]
        names += ["".join(pieces) for pieces in itertools.product(*choices)]
    return tuple(names)


def _numbers(ranges: str) -> Iterator[str]:
    for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges):
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))


def _seconds(clock: str) -> float | None:
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){1,2}", clock):
        return None
    parts = reversed(re.split("[-:]", clock))
    return float(sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)))
