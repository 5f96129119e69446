"""The record: the JSON file that the store keeps for one pipeline or local run.

The field names of the classes here are the keys in that file.
"""

from __future__ import annotations

import functools
import json
import math
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from sys import intern
from typing import Any, NamedTuple

from ci_gen.base.records import from_json, to_json
from ci_gen.base.text import short_hash
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.failure import Failure
from ci_gen.results.inputs import ALL_VARIABLES, COMMAND, SIZE
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Cause, Result, Status

FORMAT_VERSION = 1
RECORD_NAME = re.compile(r"[0-9]{4}-[0-9]{2}/[0-9]{8}T[0-9]{6}Z-.*\.json")
DIGEST_LENGTH = 6

_OVERRIDE_OPTIONS = ("--container-image", "--container-tag", "--time-limit")
_UNRECORDED_OPTIONS = frozenset({"--against", "--enable-lightweight-mode"})
_UNRECORDED_STATUSES = (Status.SKIPPED, Status.CANCELLED, Status.MISSING)
_RED_STATUSES = (Status.FAILED, Status.CRASHED)
_ALWAYS_WRITTEN = ("seconds", "repeats", "metrics", "finished_at")  # other fields are left out if empty
_STATUSES = {status.value: status for status in Status}
_CAUSES = {cause.value: cause for cause in Cause}


@dataclass(frozen=True, eq=False)
class RecordedPipeline:
    """The pipeline or local run that a record is about. It is compared by identity, which is fast."""

    run: str
    commit: str | None = None
    committed_at: int = 0  # in seconds since 1970
    subject: str = ""
    branch: str = ""
    dirty: bool = False
    is_default: bool = False  # whether it counts towards the default branch's series
    project_url: str | None = None
    parent: str | None = None  # the commit's first; a shallow clone may not know it


@dataclass(frozen=True)
class Metric:
    """What one of a sample's values measures."""

    name: str
    kind: MetricKind
    better: Better
    statistic: str = ""  # as in a result's summary
    unit: str = ""  # empty if it is not known


@dataclass(frozen=True)
class Fault:
    """An attempt that the cluster ended."""

    cause: Cause
    nodes: tuple[str, ...]  # the suspects, or else all that it had
    is_hang: bool = False
    seconds: float = 0.0


class Sample(NamedTuple):
    """One job in one pipeline. It is a tuple, since a store has hundreds of thousands."""

    pipeline: RecordedPipeline
    id: str
    key: str  # unique among the job's samples
    status: Status
    cause: Cause | None
    finished_at: str
    seconds: float  # how long its last attempt ran
    repeats: int
    cluster: str
    nodes: tuple[str, ...]
    inputs: str  # a digest; empty if the inputs are not known
    metrics: tuple[Metric, ...]
    values: Sequence[float]  # one for each metric; an array, which takes half the memory of a tuple
    url: str
    faults: tuple[Fault, ...]
    is_quarantined: bool
    # Earlier releases did not record the rest. The strings are digests.
    test: str = ""  # of what the test runs
    rules: str = ""
    options: str = ""  # of those that replace its image or its time limit
    variables: str = ""  # only outside CI
    failure: Failure | None = None
    is_reused: bool = False
    finished_ms: int = 0

    @property
    def is_deadlocked(self) -> bool:
        """Return whether every attempt hung. Each looked like a cluster fault, but together they do not."""
        if not self.faults or self.status is not Status.CLUSTER_FAULT:
            return False
        return all(fault.is_hang for fault in self.faults)

    @property
    def is_red(self) -> bool:
        """Return whether the job failed through its own fault, and not the cluster's."""
        return self.status in _RED_STATUSES or self.is_deadlocked

    @property
    def is_judged(self) -> bool:
        """Return whether the outcome says something about the job, which a cluster fault does not."""
        return self.status is not Status.CLUSTER_FAULT or self.is_deadlocked

    @property
    def hid_a_hang(self) -> bool:
        """Return whether an attempt hung, although the job did not end up red."""
        return not self.is_red and any(fault.is_hang for fault in self.faults)


# From a result to a sample


def is_recordable(result: Result) -> bool:
    """Return whether a result belongs in the history: the job ran as it is defined, and came to an end."""
    if result.status in _UNRECORDED_STATUSES or result.was_edited_meanwhile:
        return False
    return _UNRECORDED_OPTIONS.isdisjoint(result.options)


def key_of(result: Result) -> str:
    """Return an id that differs for each run of a job, as the names of attempts have a random suffix."""
    attempt_names = [attempt.name for attempt in result.attempts]
    return short_hash(repr((result.id, result.run, result.commit, result.finished_at, attempt_names)), 12)


def definition_digest(settings: Mapping[str, str]) -> str:
    """Return one id for what a test runs, from the digests of a job's settings."""
    return short_hash(f"{settings.get(COMMAND)} {settings.get(SIZE)}", DIGEST_LENGTH)


def sample_of(result: Result, pipeline: RecordedPipeline) -> Sample:
    """Return what the history keeps of a result."""
    seconds = result.seconds
    nodes: tuple[str, ...] = ()
    if result.attempts:
        seconds = result.attempts[-1].run_seconds or result.seconds
        nodes = result.attempts[-1].nodes

    is_reused = result.reused_from is not None
    metrics = []
    values = []
    if not is_reused:  # Otherwise the history has them from the run that measured them.
        for summary in result.summaries:
            metrics.append(
                Metric(summary.metric, summary.kind, summary.better, summary.statistic, summary.unit)
            )
            values.append(summary.value)

    test = ""
    variables = ""
    failure = None
    if result.job_inputs:
        test = definition_digest(result.job_inputs.settings)
        if result.run == LOCAL_RUN:
            variables = result.job_inputs.variables.get(ALL_VARIABLES, "")[:DIGEST_LENGTH]
        if result.status.exit_code:
            failure = Failure.of(result)
    rules = ""
    if result.judged_by:
        rules = result.judged_by.rules[:DIGEST_LENGTH]

    return Sample(
        pipeline=pipeline,
        id=result.id,
        key=key_of(result),
        status=result.status,
        cause=result.cause,
        finished_at=result.finished_at,
        seconds=seconds,
        repeats=result.n_repeat,
        cluster=result.hardware.cluster,
        nodes=nodes,
        inputs=_inputs_digest(result),
        metrics=tuple(metrics),
        values=array("d", values),
        url=result.job_url or "",
        faults=_faults_of(result),
        is_quarantined=result.quarantine is not None,
        test=test,
        rules=rules,
        options=_overrides_digest(result),
        variables=variables,
        failure=failure,
        is_reused=is_reused,
        finished_ms=result.finished_ms,
    )


def _inputs_digest(result: Result) -> str:
    """Return the digest of a result's inputs. Earlier releases stored none; a clean commit stands in."""
    if result.had_other_code:
        return ""  # Passing once that is installed again does not make it flaky.
    if result.inputs:
        return result.inputs
    if result.commit and not result.dirty:
        return short_hash(f"{result.commit}{result.options}")
    return ""


def _overrides_digest(result: Result) -> str:
    """Return a digest of the options that replaced the job's image or time limit, or "" if none did."""
    overrides = [(option, value) for option, value in pairwise(result.options) if option in _OVERRIDE_OPTIONS]
    if not overrides:
        return ""
    return short_hash(repr(overrides), DIGEST_LENGTH)


def _faults_of(result: Result) -> tuple[Fault, ...]:
    faults = []
    for attempt in result.attempts:
        if attempt.cause.is_cluster_fault:
            nodes = attempt.suspect_nodes or attempt.nodes
            faults.append(Fault(attempt.cause, nodes, attempt.is_hang, attempt.run_seconds))
    return tuple(faults)


# Writing


def name_prefix(finished_at: str) -> str:
    """Return how the name of a record from that time begins, so that names sort by time."""
    digits = re.sub("[^0-9]", "", finished_at).ljust(14, "0")
    return f"{digits[:4]}-{digits[4:6]}/{digits[:8]}T{digits[8:14]}Z"


def record_name(samples: Sequence[Sample]) -> str:
    """Return the file name for one pipeline's samples. The same samples always get the same name."""
    prefix = name_prefix(max(sample.finished_at for sample in samples))
    run = re.sub(r"[^A-Za-z0-9_-]+", "_", samples[0].pipeline.run)[:40]
    digest = short_hash(repr(sorted(sample.key for sample in samples)), 12)
    return f"{prefix}-{run}-{digest}.json"


def record_text(samples: Sequence[Sample]) -> str:
    """Return the record of one pipeline's samples, as JSON with a line for each job.

    Nodes and sets of metrics are listed once, in the first line, and jobs refer to them by index.
    """
    node_indexes: dict[str, int] = {}
    metric_set_indexes: dict[tuple[Metric, ...], int] = {}
    job_lines = []
    for sample in sorted(samples, key=lambda sample: sample.id):
        fields = sample._asdict()
        del fields["pipeline"]
        fields["nodes"] = [node_indexes.setdefault(node, len(node_indexes)) for node in sample.nodes]
        fields["metrics"] = metric_set_indexes.setdefault(sample.metrics, len(metric_set_indexes))
        fields["values"] = [float(f"{value:.7g}") for value in sample.values]
        written = {name: value for name, value in fields.items() if value or name in _ALWAYS_WRITTEN}
        job_lines.append(_compact_json(written))

    header = {
        "format_version": FORMAT_VERSION,
        **to_json(samples[0].pipeline),
        "nodes": list(node_indexes),
        "metrics": list(metric_set_indexes),
    }
    unclosed_header = _compact_json(header).removesuffix("}")
    return unclosed_header + ',"jobs":[\n' + ",\n".join(job_lines) + "\n]}\n"


def _compact_json(data: Any) -> str:
    return json.dumps(to_json(data), separators=(",", ":"))


# Reading


def parse_record(content: bytes, is_wanted: Callable[[str], bool] | None = None) -> list[Sample]:
    """Return a record's samples whose job id is wanted. Raise ValueError, saying why, if it is unreadable."""
    damaged = "it is damaged, or no record of ci-gen's"
    try:
        data = json.loads(content)
        if data["format_version"] <= FORMAT_VERSION:
            return _parse_samples(data, is_wanted)
    except KeyError as error:
        raise ValueError(f"{damaged} (it lacks {error})") from None
    except ValueError as error:
        raise ValueError(f"{damaged} ({error})") from None
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError(damaged) from None
    raise ValueError(f"its format version {data['format_version']} takes a newer ci-gen")


def _parse_samples(data: dict[str, Any], is_wanted: Callable[[str], bool] | None) -> list[Sample]:
    pipeline = from_json(RecordedPipeline, data)
    nodes = [intern(str(node)) for node in data["nodes"]]
    metric_sets = [_parse_metric_set(json.dumps(metrics)) for metrics in data["metrics"]]
    jobs = data["jobs"]
    if is_wanted:
        jobs = [job for job in jobs if is_wanted(str(job["id"]))]
    return [_parse_sample(job, pipeline, nodes, metric_sets) for job in jobs]


@functools.cache
def _parse_metric_set(text: str) -> tuple[Metric, ...]:
    """Parse a JSON list of metrics. The cache makes records share one tuple, which is quick to compare."""
    return tuple(from_json(Metric, metric) for metric in json.loads(text))


@functools.lru_cache(maxsize=10_000)
def _shared_nodes(nodes: tuple[str, ...]) -> tuple[str, ...]:
    """Return an equal tuple that an earlier sample has, as `intern` does for a string."""
    return nodes


def _parse_sample(
    job: dict[str, Any], pipeline: RecordedPipeline, nodes: list[str], metric_sets: list[tuple[Metric, ...]]
) -> Sample:
    """Convert one job's JSON by hand, since `from_json` would take most of the command's time."""
    metrics = metric_sets[job["metrics"]]
    values = array("d", job.get("values", ()))
    seconds = float(job["seconds"])
    if len(values) != len(metrics) or not math.isfinite(sum(values, seconds)):
        raise ValueError(f"the values of {job['id']} do not fit its metrics")

    faults: tuple[Fault, ...] = ()
    if "faults" in job:
        faults = tuple(from_json(Fault, fault) for fault in job["faults"])
    failure = None
    if "failure" in job:
        failure = Failure(str(job["failure"][0]), float(job["failure"][1]))

    node_names = tuple(map(nodes.__getitem__, job.get("nodes", ())))

    # These are in the order of Sample's fields, which is faster than naming them. Interning saves memory.
    fields = (
        pipeline,
        intern(job["id"]),
        str(job["key"]),
        _STATUSES[job["status"]],
        _CAUSES.get(job.get("cause", "")),  # A later ci-gen may know more causes.
        str(job["finished_at"]),
        seconds,
        int(job["repeats"]),
        intern(job.get("cluster", "")),
        _shared_nodes(node_names),
        intern(str(job.get("inputs", ""))),
        metrics,
        values,
        str(job.get("url", "")),
        faults,
        "is_quarantined" in job,
        intern(job.get("test", "")),
        intern(job.get("rules", "")),
        intern(job.get("options", "")),
        intern(job.get("variables", "")),
        failure,
        "is_reused" in job,
        int(job.get("finished_ms", 0)),
    )
    return Sample._make(fields)
