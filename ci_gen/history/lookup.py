"""What other commands ask of the history. A store out of reach gives a note, and never an error."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import CiGenError
from ci_gen.base.scalars import counted
from ci_gen.history.flaky import failing_since, flakiness
from ci_gen.history.read import History, JobHistory, Note, arrange, read_samples
from ci_gen.history.record import key_of
from ci_gen.history.shifts import trends_of
from ci_gen.history.store import Setting, open_store
from ci_gen.results.result import Result, Status

_RECORDS = 500  # the newest are read, so that a large store slows no other command
_TYPICAL_RUNS = 10


def background(
    root: Path, setting: Setting, results: Iterable[Result], note: Note
) -> dict[str, tuple[str, ...]]:
    """For red results, by id: sentences on how the job has done elsewhere."""
    red = {result.id: result for result in results if result.status in (Status.FAILED, Status.CRASHED)}
    history = _history(root, setting, red, note)
    found = {job.id: tuple(_background(job, red[job.id], history.branch)) for job in history.jobs}
    return {job_id: sentences for job_id, sentences in found.items() if sentences}


def expected_seconds(
    root: Path, setting: Setting, repeats: Mapping[str, int], note: Note
) -> dict[str, float]:
    """How long each job will run with that many repeats. One that never ran to its end is left out."""
    expected = {}
    for job in _history(root, setting, repeats, note, may_be_stale=True).jobs:
        whole = [one for one in job.samples if one.status is Status.PASSED or (one.values and one.is_judged)]
        if each := [sample.seconds / max(sample.repeats, 1) for sample in whole[-_TYPICAL_RUNS:]]:
            expected[job.id] = statistics.median(each) * repeats[job.id]
    return expected


@dataclass(frozen=True)
class GoodCommit:
    commit: str
    reason: str


def good_commits(root: Path, setting: Setting, job_id: str, metric: str, note: Note) -> Iterator[GoodCommit]:
    """Where a bisection could begin, the most fitting first."""
    for job in _history(root, setting, [job_id], note).jobs:
        newest_first = [one for one in reversed(job.on_default) if one.is_judged and one.pipeline.commit]
        is_red = bool(newest_first) and (newest_first[0].is_red or job.samples[-1].is_red)
        passed = [
            GoodCommit(str(one.pipeline.commit), "where it last passed")
            for one in newest_first
            if not one.is_red
        ]
        shifts = [
            shift
            for trend in trends_of(job)
            for shift in trend.shifts
            if shift.good.commit and (trend.metric.name == metric or (not metric and shift.is_worse))
        ]
        shifts.sort(
            key=lambda shift: (not shift.is_undone, shift.first.pipeline.committed_at, shift.point.at)
        )
        before = [
            GoodCommit(str(shift.good.commit), f"from before {shift.trend.metric.name} shifted")
            for shift in reversed(shifts)
        ]
        yield from passed + before if is_red and not metric else before + passed


def _background(job: JobHistory, result: Result, branch: str) -> Iterator[str]:
    # A run on this machine says nothing of the platform's cluster.
    others = [
        sample
        for sample in job.on_default
        if sample.key != key_of(result) and sample.cluster == result.hardware.cluster
    ]
    if red := failing_since(others):
        since = f", since {red[0].pipeline.commit[:10]}" if red[0].pipeline.commit else ""
        is_all = bool(since) and len(red) == sum(sample.is_judged for sample in others)
        is_alike = (red[-1].status, red[-1].cause) == (result.status, result.cause)
        where = f"also failing on {branch}" if is_alike else f"failing in another way on {branch}"
        yield f"{where}{since}{' or earlier' * is_all} ({counted(len(red), 'run')})"
    # A test that sometimes crashes gives no cause to doubt its wrong numbers.
    flaky = flakiness(job)
    if flaky and any(sample.cause is result.cause for sample in flaky.failed):
        yield f"known to be flaky: {flaky.words}"


def _history(
    root: Path, setting: Setting, ids: Collection[str], note: Note, may_be_stale: bool = False
) -> History:
    try:
        if ids and setting:
            store = open_store(root, setting)
            names = store.names(may_be_stale=may_be_stale)[-_RECORDS:]
            return arrange(root, read_samples(store, names, note, set(ids).__contains__))
    except CiGenError as error:
        note(f"note: going on without the history: {error}")
    return History((), (), 0)
