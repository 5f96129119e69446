"""The content of result.json. The field names of these dataclasses are its keys."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ci_gen.base.records import from_json
from ci_gen.compare.verdict import Verdict
from ci_gen.results.environment import Environment
from ci_gen.results.inputs import Inputs
from ci_gen.results.summary import MetricSummary


class Cause(enum.Enum):
    """Why an attempt or a job ended as it did."""

    COMPLETED = "completed"
    CANCELLED = "cancelled"
    # The numbers
    WRONG_NUMBERS = "wrong_numbers"
    NOT_REPRODUCIBLE = "not_reproducible"
    MISSING_GOLDEN = "missing_golden"
    UNEXPECTED_SUCCESS = "unexpected_success"
    STOPPED = "stopped"  # by the launcher, at a value that is certain to fail; a result says wrong_numbers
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
    LOST = "lost"  # the scheduler forgot the job or stayed unreachable, or someone else cancelled the job

    @property
    def words(self) -> str:
        """Its name in messages, such as "out of memory"."""
        return self.value.replace("_", " ")

    @property
    def is_failed_check(self) -> bool:
        """Whether a check of the results failed, as opposed to the workload or the cluster."""
        return self in _CHECK_FAILURES

    @property
    def is_cluster_fault(self) -> bool:
        """Whether the cluster is to blame, and not the code under test."""
        return self in _CLUSTER_FAULTS


_CHECK_FAILURES = frozenset(
    {
        Cause.WRONG_NUMBERS,
        Cause.NOT_REPRODUCIBLE,
        Cause.MISSING_GOLDEN,
        Cause.UNEXPECTED_SUCCESS,
    }
)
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


class Symptom(enum.Enum):
    """What showed that an attempt had failed. Its `detail` says the same in words."""

    REPORTED = "reported"  # by the scheduler or the launcher, as a time limit is
    EXIT_CODE = "exit_code"  # a command exited with an error
    HIDDEN_ERROR = "hidden_error"  # Python crashed, but the command exited with 0
    OTHER_CODE = "other_code"  # an installed package, or the image, differs from the code under test
    NOT_STARTED = "not_started"  # it ended before its command began
    NO_EXIT_CODE = "no_exit_code"
    UNEXPECTED_ENDING = "unexpected_ending"  # it did not fail as EXPECT_FAILURE says
    BEGAN_AGAIN = "began_again"  # a release test's window did not resume from the checkpoint
    GOT_NO_FURTHER = "got_no_further"  # than the window before it
    BUSY_GPU = "busy_gpu"
    NUMBERS = "numbers"  # a comparison failed, or there was no golden


@dataclass(frozen=True)
class Attempt:
    """One submission of a job to a cluster, and how it ended."""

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
    is_hang: bool = False  # it ended in a collective's timeout, which may be the code's fault
    error_line: str = ""  # the line of the log that says why it crashed, in the workload's own words
    error_source: str = ""  # the statement that raised it, if that line is only an exception's name
    exit_code: int | None = None  # of the first task that failed, if it crashed
    symptom: Symptom | None = None  # None if it did not fail, and in the results of earlier releases
    failed_part: str = ""  # the part of the job that failed, such as "train+resumed", or the metric
    in_reference: bool = False  # what failed is the base of --against, or the job that SAME_AS names


FORMAT_VERSION = 1


class Status(enum.Enum):
    """The outcome of a job, which decides the exit code."""

    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"  # the numbers are wrong, or there is no golden to compare them with
    CRASHED = "crashed"
    CLUSTER_FAULT = "cluster_fault"
    CANCELLED = "cancelled"
    MISSING = "missing"  # planned, but no result of this run is there; never stored
    OUT_OF_DATE = "out_of_date"  # it passed, but with other inputs than today's; never stored

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self]


_EXIT_CODES = {
    Status.PASSED: 0,
    Status.SKIPPED: 0,
    Status.FAILED: 1,
    Status.MISSING: 1,
    Status.OUT_OF_DATE: 1,
    Status.CRASHED: 3,
    Status.CLUSTER_FAULT: 75,
    Status.CANCELLED: 130,
}
_EXIT_CODES_WORST_FIRST = (1, 3, 75, 130)


@dataclass(frozen=True)
class Hardware:
    """The cluster and the GPUs that a job ran on."""

    cluster: str = ""
    accelerator: str | None = None  # what the platform promises
    detected: tuple[str, ...] = ()  # the GPU models that nvidia-smi named
    is_platform: bool = False  # whether the run may stand for its platform
    driver: str | None = None


@dataclass(frozen=True)
class Criteria:
    """Digests of what a result's values were judged by."""

    rules: str
    golden: str | None = None


@dataclass(frozen=True)
class Result:
    """The outcome of one job, with all that reports and `golden accept` need to know about it."""

    id: str
    status: Status
    run: str = ""  # the pipeline or workflow run that it belongs to
    scope: str = ""
    cause: Cause | None = None
    reason: str = ""  # one line: why it did not pass, was skipped, or compared nothing
    compared: bool = False
    blocking: bool = True  # False under allow_failure or quarantine
    quarantine: str | None = None  # the reason
    n_repeat: int = 1
    attempts: tuple[Attempt, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    summaries: tuple[MetricSummary, ...] = ()  # of the complete repeats
    notes: tuple[str, ...] = ()
    log_tail: str = ""
    golden: str | None = None  # relative to the project's root
    against: str | None = None  # the commit or the job that it was compared with, in place of a golden
    candidates: tuple[str, ...] = ()  # one for each repeat, relative to the job's folder
    stopped: bool = False  # the launcher ended the run at its first wrong value
    crashed: str | None = None  # how, where the job crashed after it had measured its candidates
    reproduce: str = ""  # the command that runs the job again
    accept: str | None = None  # the command that accepts its values, where the change can be intended
    hardware: Hardware = Hardware()
    image: str | None = None  # the one that it really ran in
    settings: Mapping[str, str] = field(default_factory=dict)  # reports look for one that failures share
    commit: str | None = None  # when the job began
    dirty: bool = False  # whether the checkout had edits that the commit lacks
    inputs: str = ""  # a digest of what decides the outcome: the code, the goldens and how it was run
    snapshot: str | None = None  # the id of the code's content
    environment: Environment = field(default_factory=Environment)
    job_inputs: Inputs | None = None  # None in the results of earlier releases
    judged_by: Criteria | None = None
    changed_while_running: tuple[str, ...] = ()  # files, of which nobody knows which version it ran with
    options: tuple[str, ...] = ()  # the run options, as words of a command
    job_url: str | None = None
    finished_at: str = ""  # UTC, ISO 8601
    finished_ms: int = 0  # within that second; it orders results that ended together
    seconds: float = 0.0
    reused_from: str | None = None  # the run that measured the values, where this one only judged them
    reused_commit: str | None = None  # of that run
    reused_finished_at: str = ""  # of that run
    saved_gpu_hours: float = 0.0
    can_run_other_commits: bool = False  # as `explain` and `bisect` do
    format_version: int = FORMAT_VERSION

    @property
    def has_values(self) -> bool:
        """Whether it measured values that could become a golden."""
        return bool(self.candidates) and not (self.crashed or self.was_edited_meanwhile)

    @property
    def can_be_accepted(self) -> bool:
        """Whether `golden accept` is a next step to offer for it."""
        return self.accept is not None and not self.against

    @property
    def base_commit(self) -> str | None:
        """The commit that `--against` compared it with. A job's id has slashes, and a commit has none."""
        if self.against and "/" not in self.against:
            return self.against
        return None

    @property
    def error_line(self) -> str:
        """The line of the log that says why its last attempt crashed, or an empty string."""
        return self.attempts[-1].error_line if self.attempts else ""

    @property
    def had_other_code(self) -> bool:
        """Whether it crashed because its installation was out of date, which says nothing about the code."""
        return bool(self.attempts) and self.attempts[-1].symptom is Symptom.OTHER_CODE

    @property
    def is_from_ci(self) -> bool:
        """Whether it ran in a CI runner's checkout."""
        return self.job_inputs is not None and self.job_inputs.code.is_ci_checkout

    @property
    def was_edited_meanwhile(self) -> bool:
        """Whether someone changed its code while it ran. In a runner's checkout, only the job itself can."""
        return bool(self.changed_while_running) and not self.is_from_ci

    @property
    def is_lightweight(self) -> bool:
        """Whether it ran with --enable-lightweight-mode, and so is not a full run."""
        return "--enable-lightweight-mode" in self.options


def parse_result(content: str | bytes) -> Result:
    """Parse the content of result.json, or raise a ValueError that says why it cannot be read."""
    try:
        data = json.loads(content)
        version = data.get("format_version") if isinstance(data, dict) else None
        is_too_new = isinstance(version, int) and version > FORMAT_VERSION
        if not is_too_new:
            return from_json(Result, data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a ci-gen result: {error}") from None
    raise ValueError(f"format version {version} is newer than this ci-gen reads; it takes a newer ci-gen")


def worst_exit_code(results: Iterable[Result]) -> int:
    """Return the exit code of the worst blocking result, or 0 if none has failed."""
    codes = {result.status.exit_code for result in results if result.blocking}
    for code in _EXIT_CODES_WORST_FIRST:
        if code in codes:
            return code
    return 0
