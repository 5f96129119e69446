"""The file that the store keeps for one pipeline or local run."""

from __future__ import annotations

import functools
import json
import math
import re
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
NAME = re.compile(r"[0-9]{4}-[0-9]{2}/[0-9]{8}T[0-9]{6}Z-.*\.json")

DIGEST_LENGTH = 6
_REPLACING_OPTIONS = ("--container-image", "--container-tag", "--time-limit")
_STATUSES = {status.value: status for status in Status}
_CAUSES = {None: None} | {cause.value: cause for cause in Cause}


@dataclass(frozen=True, eq=False)
class RecordedPipeline:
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
    name: str
    kind: MetricKind
    better: Better
    statistic: str = ""  # as in a result's summary


@dataclass(frozen=True)
class Fault:
    """An attempt that the cluster ended."""

    cause: Cause
    nodes: tuple[str, ...]  # the suspects, or else all that it had
    is_hang: bool = False
    seconds: float = 0.0


class Sample(NamedTuple):
    """One job in one pipeline. A tuple, since a store has hundreds of thousands."""

    pipeline: RecordedPipeline
    id: str
    key: str  # tells it from the job's other samples
    status: Status
    cause: Cause | None
    finished_at: str
    seconds: float  # that its last attempt ran
    repeats: int
    cluster: str
    nodes: tuple[str, ...]
    inputs: str  # empty where nothing is known to have had the same
    metrics: tuple[Metric, ...]
    values: tuple[float, ...]
    url: str
    faults: tuple[Fault, ...]
    is_quarantined: bool
    # Earlier releases did not record the rest. The strings are digests.
    test: str = ""  # of what the test runs
    rules: str = ""
    options: str = ""  # of those that replace its image or its time limit
    variables: str = ""  # outside CI
    failure: Failure | None = None
    is_reused: bool = False
    finished_ms: int = 0

    @property
    def is_deadlocked(self) -> bool:
        """Whether every attempt hung. Each looked like a fault of the cluster, but together they do not."""
        is_lost = self.status is Status.CLUSTER_FAULT
        return is_lost and bool(self.faults) and all(fault.is_hang for fault in self.faults)

    @property
    def is_red(self) -> bool:
        """By the job's own doing."""
        return self.status in (Status.FAILED, Status.CRASHED) or self.is_deadlocked

    @property
    def is_judged(self) -> bool:
        return self.status is not Status.CLUSTER_FAULT or self.is_deadlocked


def is_new_sample(result: Result) -> bool:
    """Say whether the job was judged as it is defined, and came to an end."""
    is_other_run = {"--against", "--enable-lightweight-mode"}.intersection(result.options)
    is_over = result.status not in (Status.SKIPPED, Status.CANCELLED, Status.MISSING)
    return is_over and not (is_other_run or result.was_edited_meanwhile)


def key_of(result: Result) -> str:
    """An attempt's name has a random end."""
    names = [attempt.name for attempt in result.attempts]
    return short_hash(repr((result.id, result.run, result.commit, result.finished_at, names)), 12)


def sample_of(result: Result, pipeline: RecordedPipeline) -> Sample:
    last = result.attempts[-1] if result.attempts else None
    clean_commit = "" if result.dirty or not result.commit else short_hash(f"{result.commit}{result.options}")
    inputs, is_reused = result.job_inputs, result.reused_from is not None
    summaries = () if is_reused else result.summaries  # the history has those from the run that measured them
    options = [pair for pair in pairwise(result.options) if pair[0] in _REPLACING_OPTIONS]
    is_local = result.run == LOCAL_RUN
    return Sample(
        pipeline=pipeline,
        id=result.id,
        key=key_of(result),
        status=result.status,
        cause=result.cause,
        finished_at=result.finished_at,
        seconds=(last and last.run_seconds) or result.seconds,
        repeats=result.n_repeat,
        cluster=result.hardware.cluster,
        nodes=last.nodes if last else (),
        inputs=result.inputs or clean_commit,
        metrics=tuple(Metric(one.metric, one.kind, one.better, one.statistic) for one in summaries),
        values=tuple(one.value for one in summaries),
        url=result.job_url or "",
        faults=tuple(
            Fault(attempt.cause, attempt.suspect_nodes or attempt.nodes, attempt.is_hang, attempt.run_seconds)
            for attempt in result.attempts
            if attempt.cause.is_cluster_fault
        ),
        is_quarantined=result.quarantine is not None,
        test=definition_digest(inputs.settings) if inputs else "",
        rules=result.judged_by.rules[:DIGEST_LENGTH] if result.judged_by else "",
        options=short_hash(repr(options), DIGEST_LENGTH) if options else "",
        variables=inputs.variables.get(ALL_VARIABLES, "")[:DIGEST_LENGTH] if inputs and is_local else "",
        failure=Failure.of(result) if inputs and result.status.exit_code else None,
        is_reused=is_reused,
        finished_ms=result.finished_ms,
    )


def definition_digest(settings: Mapping[str, str]) -> str:
    """Return one id for what a test runs, from the digests of a job's settings."""
    return short_hash(f"{settings.get(COMMAND)} {settings.get(SIZE)}", DIGEST_LENGTH)


def stamp(finished_at: str) -> str:
    """How a record's name begins, so that names sort by time."""
    digits = re.sub("[^0-9]", "", finished_at).ljust(14, "0")
    return f"{digits[:4]}-{digits[4:6]}/{digits[:8]}T{digits[8:14]}Z"


def record_name(samples: Sequence[Sample]) -> str:
    run = re.sub(r"[^A-Za-z0-9_-]+", "_", samples[0].pipeline.run)[:40]
    digest = short_hash(repr(sorted(sample.key for sample in samples)), 12)
    return f"{stamp(max(sample.finished_at for sample in samples))}-{run}-{digest}.json"


def record_text(samples: Sequence[Sample]) -> str:
    """A line for each job. The names of nodes and metrics stand once, and jobs give their positions."""
    nodes: dict[str, int] = {}
    metrics: dict[tuple[Metric, ...], int] = {}
    jobs = []
    for sample in sorted(samples, key=lambda sample: sample.id):
        job = sample._asdict() | {
            "pipeline": None,
            "nodes": [nodes.setdefault(node, len(nodes)) for node in sample.nodes],
            "metrics": metrics.setdefault(sample.metrics, len(metrics)),
            "values": [float(f"{value:.7g}") for value in sample.values],
        }
        jobs.append(_compact({name: value for name, value in job.items() if value or name in _ALWAYS}))
    head = {"format_version": FORMAT_VERSION, **to_json(samples[0].pipeline)}
    head |= {"nodes": list(nodes), "metrics": list(metrics)}
    return _compact(head)[:-1] + ',"jobs":[\n' + ",\n".join(jobs) + "\n]}\n"


_ALWAYS = ("seconds", "repeats", "metrics", "finished_at")


def parse_record(content: bytes, is_wanted: Callable[[str], bool] | None = None) -> list[Sample]:
    """Raises ValueError, which says why."""
    try:
        data = json.loads(content)
        if data["format_version"] <= FORMAT_VERSION:
            pipeline = from_json(RecordedPipeline, data)
            nodes = [str(node) for node in data["nodes"]]
            metrics = [_metrics(json.dumps(row)) for row in data["metrics"]]
            jobs = [job for job in data["jobs"] if not is_wanted or is_wanted(str(job["id"]))]
            return [_sample(job, pipeline, nodes, metrics) for job in jobs]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, ValueError) else ""
        cause = f" (it lacks {error})" if isinstance(error, KeyError) else cause
        raise ValueError(f"it is damaged, or no record of ci-gen's{cause}") from None
    raise ValueError(f"its format version {data['format_version']} takes a newer ci-gen")


@functools.cache
def _metrics(text: str) -> tuple[Metric, ...]:
    """Records share them, which makes them quick to compare."""
    return tuple(from_json(Metric, one) for one in json.loads(text))


def _sample(
    job: dict[str, Any], pipeline: RecordedPipeline, nodes: list[str], sets: list[tuple[Metric, ...]]
) -> Sample:
    """By hand, since `from_json` would take most of the time that `history` has."""
    get, metrics = job.get, sets[job["metrics"]]
    values, seconds = tuple(map(float, get("values", ()))), float(job["seconds"])
    if len(values) != len(metrics) or not math.isfinite(sum(values, seconds)):
        raise ValueError(f"the values of {job['id']} do not fit its metrics")
    return Sample(
        pipeline,
        intern(job["id"]),
        str(job["key"]),
        _STATUSES[job["status"]],
        _CAUSES.get(get("cause")),  # a later ci-gen may know more
        str(job["finished_at"]),
        seconds,
        int(job["repeats"]),
        intern(get("cluster", "")),
        tuple(map(nodes.__getitem__, get("nodes", ()))),
        str(get("inputs", "")),
        metrics,
        values,
        str(get("url", "")),
        tuple(from_json(Fault, one) for one in job["faults"]) if "faults" in job else (),
        "is_quarantined" in job,
        intern(get("test", "")),
        intern(get("rules", "")),
        intern(get("options", "")),
        intern(get("variables", "")),
        Failure(str(job["failure"][0]), float(job["failure"][1])) if "failure" in job else None,
        "is_reused" in job,
        int(get("finished_ms", 0)),
    )


def _compact(data: Any) -> str:
    return json.dumps(to_json(data), separators=(",", ":"))
