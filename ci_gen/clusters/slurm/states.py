"""Reads a job's state from the output of squeue and sacct, or from the job's own files."""

from __future__ import annotations

import dataclasses
import itertools
import re
from dataclasses import dataclass

from ci_gen.clusters.backend import ClusterJob, JobPhase, State, StateCode
from ci_gen.clusters.hosts.host import Host
from ci_gen.clusters.slurm.sbatch import EXIT_FILE
from ci_gen.results.result import Cause

# The fields of a JobRecord, as each command names them.
SQUEUE_FIELDS = "JobID:|,State:|,exit_code:|,TimeUsed:|,NodeList:|,Reason:|,Name:"
SACCT_FIELDS = "JobIDRaw,State,ExitCode,Elapsed,NodeList,Reason,JobName"

_COMPLETED = State(JobPhase.ENDED, cause=Cause.COMPLETED)
_NOT_LAUNCHED = State(
    JobPhase.ENDED, "the node could not launch the job", Cause.NODE_FAILURE, code=StateCode.NOT_LAUNCHED
)
# Slurm's states for a job that it has ended. For COMPLETED and FAILED, the exit code decides.
_ENDED_BY_SLURM = {
    "TIMEOUT": State(JobPhase.ENDED, cause=Cause.TIME_LIMIT),
    "OUT_OF_MEMORY": State(JobPhase.ENDED, "Slurm killed it for using too much memory", Cause.OUT_OF_MEMORY),
    "NODE_FAIL": State(JobPhase.ENDED, "a node failed", Cause.NODE_FAILURE),
    "BOOT_FAIL": State(JobPhase.ENDED, "a node failed to boot", Cause.NODE_FAILURE),
    "PREEMPTED": State(JobPhase.ENDED, "another job preempted it", Cause.PREEMPTION),
    "DEADLINE": State(JobPhase.ENDED, "it could not start before its --deadline", Cause.QUEUE_TIMEOUT),
    "CANCELLED": State(
        JobPhase.ENDED, "someone else cancelled the job", Cause.LOST, code=StateCode.CANCELLED_BY_OTHER
    ),
}
_LIVE_PHASES = {
    "RUNNING": JobPhase.RUNNING,
    "RESIZING": JobPhase.RUNNING,
    "SIGNALING": JobPhase.RUNNING,
    "PENDING": JobPhase.QUEUED,
    "REQUEUED": JobPhase.QUEUED,
    "REQUEUE_FED": JobPhase.QUEUED,
    "REQUEUE_HOLD": JobPhase.QUEUED,
    "SPECIAL_EXIT": JobPhase.QUEUED,
    "CONFIGURING": JobPhase.PAUSED,
    "POWER_UP_NODE": JobPhase.PAUSED,
    "RESV_DEL_HOLD": JobPhase.PAUSED,
    "SUSPENDED": JobPhase.PAUSED,
    "STOPPED": JobPhase.PAUSED,
}
# With one of these reasons, Slurm accepts a job and keeps it pending for ever.
_PERMANENT_REASON = re.compile(
    r"Partition(NodeLimit|TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|InvalidQOS"
    r"|(QOS|Account)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
# Parts of a kill notice, each with the state that it stands for. The first that is found counts.
_STATE_BY_NOTICE = {
    " DUE TO TIME LIMIT": "TIMEOUT",
    " DUE TO NODE FAILURE": "NODE_FAIL",
    " DUE TO PREEMPTION": "PREEMPTED",
    " DUE TO JOB REQUEUE": "PREEMPTED",
    "JOB ": "CANCELLED",  # Not STEP, which is also cancelled when one of its tasks crashes.
}
_LOG_TAIL_BYTES = 1024 * 1024


@dataclass(frozen=True)
class JobRecord:
    """One line of squeue or sacct, with each field as it was printed."""

    id: str
    state: str
    exit_status: str
    elapsed: str
    nodes: str
    reason: str
    name: str


@dataclass(frozen=True)
class KillNotice:
    """A line that a node writes to a job's log just before it signals the job."""

    text: str
    time: str


def parse_records(output: str) -> list[JobRecord]:
    """Return the jobs in the output of squeue or sacct. Other lines are skipped."""
    field_count = len(dataclasses.fields(JobRecord))
    records = []
    for line in output.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) == field_count and fields[0].isdigit():
            records.append(JobRecord(*fields))
    return records


def state_of(record: JobRecord) -> State:
    """Translate what Slurm says of a job into a State."""
    slurm_state = re.split(r"[ +]", record.state)[0]  # As in "CANCELLED by 1234" and "CANCELLED+".
    nodes = expand_hosts(record.nodes)
    elapsed = _parse_clock(record.elapsed)

    was_refused = slurm_state == "FAILED" and not nodes and not elapsed
    is_blocked = slurm_state == "PENDING" and _PERMANENT_REASON.fullmatch(record.reason)
    if was_refused or is_blocked:
        detail = f"Slurm gives the reason {record.reason}"
        if record.reason.startswith("Partition"):
            detail += " (more nodes, time or GPUs than the partition has)"
        return State(JobPhase.REJECTED, detail)

    ending = _ending_of(slurm_state, record)
    if ending is not None:
        return dataclasses.replace(ending, nodes=nodes, elapsed=elapsed)

    if slurm_state not in _LIVE_PHASES:
        # Mostly COMPLETING, which hides how the job ended. A state that we do not know is never an ending.
        return State(JobPhase.UNKNOWN, f"Slurm keeps it in the state {record.state}", nodes=nodes)

    if slurm_state != "PENDING":
        detail = slurm_state
    elif record.reason == "None":
        detail = ""
    else:
        detail = record.reason
    return State(_LIVE_PHASES[slurm_state], detail, nodes=nodes, elapsed=elapsed)


def state_from_files(host: Host, job: ClusterJob) -> State | None:
    """Return how a job ended according to its log and its exit code file, or None if they do not say."""
    # The log comes first, because a script that was killed may still exit with 0.
    notices = kill_notices(job, read_log_tail(host, job))
    for phrase, slurm_state in _STATE_BY_NOTICE.items():
        if any(phrase in notice.text for notice in notices):
            return _ENDED_BY_SLURM[slurm_state]

    exit_code = host.note(job.folder / EXIT_FILE)
    if not exit_code:
        return None
    if exit_code == "0":
        return _COMPLETED
    return State(JobPhase.ENDED, f"exit code {exit_code}", Cause.APPLICATION_ERROR)


def read_log_tail(host: Host, job: ClusterJob) -> str:
    """Return the end of a job's log, or "" if it has none."""
    tail = host.read(job.log, _LOG_TAIL_BYTES, offset=-_LOG_TAIL_BYTES) or b""
    return tail.decode(errors="replace")


def kill_notices(job: ClusterJob, log: str) -> list[KillNotice]:
    """Return the lines of a log in which Slurm announces that it kills this job or one of its steps."""
    pattern = rf"\*\*\* ((?:JOB|STEP) {job.id}\b\S* ON \S+ CANCELLED AT ([0-9T:.-]+) .*)"
    return [KillNotice(text, time) for text, time in re.findall(pattern, log)]


def fits_limits(time_limit: str, nodes: str, max_time: str, max_nodes: str) -> bool:
    """Return whether a job is within a partition's limits. A value that is not a number sets no limit.

    The job's values are as squeue prints them, and the limits as sinfo does.
    """
    seconds = _parse_clock(time_limit)
    max_seconds = _parse_clock(max_time)
    if seconds and max_seconds and seconds > max_seconds:
        return False

    min_nodes = nodes.partition("-")[0]  # A job may ask for a range.
    if min_nodes.isdigit() and max_nodes.isdigit():
        return int(min_nodes) <= int(max_nodes)
    return True


def expand_hosts(hostlist: str) -> tuple[str, ...]:
    """Return the names in one of Slurm's host lists: "gpu[01-02,07],login" holds four."""
    if hostlist == "None" or not re.fullmatch(r"[\w.,\[\]-]+", hostlist):
        return ()

    names = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):  # Split at the commas outside brackets.
        # The parts alternate between plain text and the inside of a pair of brackets.
        choices = []
        for index, part in enumerate(re.split(r"\[([^\]]*)\]", pattern)):
            if index % 2 == 0:
                choices.append([part])
            else:
                choices.append(_expand_ranges(part))
        names += ["".join(parts) for parts in itertools.product(*choices)]
    return tuple(names)


def _ending_of(slurm_state: str, record: JobRecord) -> State | None:
    """Return how a job ended, without its nodes and time, or None if this state is not an ending."""
    if slurm_state not in ("COMPLETED", "FAILED"):
        return _ENDED_BY_SLURM.get(slurm_state)
    if slurm_state == "FAILED" and record.reason == "JobLaunchFailure":
        return _NOT_LAUNCHED

    exit_code, signal = _parse_exit_status(record.exit_status)
    if signal:
        return State(JobPhase.ENDED, f"killed by signal {signal}", Cause.APPLICATION_ERROR)
    if exit_code or slurm_state == "FAILED":
        return State(JobPhase.ENDED, f"exit code {exit_code}", Cause.APPLICATION_ERROR)
    return _COMPLETED


def _parse_exit_status(text: str) -> tuple[int, int]:
    """Return the exit code and the signal. sacct prints CODE:SIGNAL, and squeue the raw wait status."""
    numbers = [int(digits) for digits in re.findall(r"[0-9]+", text)]
    if not numbers:
        return 0, 0
    if len(numbers) == 1:
        return divmod(numbers[0], 256)
    return numbers[0], numbers[1]


def _expand_ranges(ranges: str) -> list[str]:
    """Return the numbers in text such as "01-03,07", with their leading zeros."""
    numbers = []
    for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges):
        for number in range(int(first), int(last or first) + 1):
            numbers.append(str(number).zfill(len(first)))
    return numbers


def _parse_clock(text: str) -> float | None:
    """Return the seconds in [DAYS-][HOURS:]MINUTES:SECONDS, or None for other text such as "infinite"."""
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){1,2}", text):
        return None
    smallest_first = reversed(re.split("[-:]", text))
    seconds = 0.0
    for amount, unit_seconds in zip(smallest_first, (1, 60, 3600, 86400), strict=False):
        seconds += int(amount) * unit_seconds
    return seconds
