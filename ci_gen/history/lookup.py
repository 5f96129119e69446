"""What other commands ask of the history. A store out of reach gives a note, and never an error."""

from __future__ import annotations

import functools
import os
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import CiGenError
from ci_gen.base.scalars import counted
from ci_gen.history.flaky import failing_since, flakiness
from ci_gen.history.read import RECENT_RECORDS, CurrentTest, History, JobHistory, Note, arrange, read_samples
from ci_gen.history.record import RecordedPipeline, Sample, sample_of
from ci_gen.history.shifts import trends_of
from ci_gen.history.store import Setting, open_store
from ci_gen.results.result import Result, Status

_TYPICAL_RUNS = 10


def background(
    root: Path,
    setting: Setting,
    results: Iterable[Result],
    note: Note,
    is_untested: Callable[[str], bool] = lambda _: False,
) -> dict[str, tuple[str, ...]]:
    """For red results, by id: sentences on how the job has done elsewhere."""
    red = {result.id: result for result in results if result.status in (Status.FAILED, Status.CRASHED)}
    history = _history(root, setting, red, note)

    @functools.cache
    def changed_since(commit: str | None) -> list[str]:
        return [name for name in _changed_on(root, history.branch, commit) if not is_untested(name)]

    found = {
        job.id: tuple(_background(job, red[job.id], history.branch, changed_since)) for job in history.jobs
    }
    return {job_id: sentences for job_id, sentences in found.items() if sentences}


def expected_seconds(
    root: Path, setting: Setting, repeats: Mapping[str, int], note: Note
) -> dict[str, float]:
    """How long each job will run with that many repeats. One that never ran to its end is left out."""
    expected = {}
    for job in _history(root, setting, repeats, note, may_be_stale=True).jobs:
        ran = [one for one in job.samples if not one.is_reused]
        whole = [one for one in ran if one.status is Status.PASSED or (one.values and one.is_judged)]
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


def _background(
    job: JobHistory, result: Result, branch: str, changed_since: Callable[[str | None], list[str]]
) -> Iterator[str]:
    own = sample_of(result, RecordedPipeline(result.run))
    # A run on this machine says nothing of the platform's cluster.
    others = [sample for sample in job.on_default if sample.key != own.key and sample.cluster == own.cluster]
    red = failing_since(others)
    if red:
        last = red[-1]
        changed = changed_since(last.pipeline.commit)
        if not changed:
            yield _failing_words(red, others, own, branch)
        elif _fail_alike(last, own) and result.golden not in changed:
            commit = str(last.pipeline.commit)[:10]
            yield f"the last run on {branch}, at {commit}, failed in the same way; {branch} has changed since"

    if own.test:
        job = replace(job, today=CurrentTest(frozenset({(own.test, own.rules)})))
    flaky = flakiness(job)
    # A test that sometimes crashes gives no cause to doubt its wrong numbers.
    if flaky and any(sample.cause is result.cause for sample in flaky.failed):
        yield f"known to be flaky: {flaky.words}"


def _failing_words(red: list[Sample], runs: list[Sample], own: Sample, branch: str) -> str:
    """Describe the failures at the end of the default branch's runs."""
    where = f"failing in another way on {branch}"
    if _fail_alike(red[-1], own):
        where = f"also failing on {branch}"
        red = list(takewhile(lambda sample: _fail_alike(sample, own), reversed(red)))[::-1]
    since = f", since {red[0].pipeline.commit[:10]}" if red[0].pipeline.commit else ""
    if since and len(red) == sum(sample.is_judged for sample in runs):
        since += " or earlier"
    return f"{where}{since} ({counted(len(red), 'run')})"


def _fail_alike(first: Sample, second: Sample) -> bool:
    if (first.status, first.cause) != (second.status, second.cause):
        return False
    return first.failure is None or second.failure is None or first.failure.is_like(second.failure)


def _changed_on(root: Path, branch: str, commit: str | None) -> list[str]:
    """Return the files that the branch has changed since the commit, as far as this clone knows."""
    if not (commit and git.find_repository(root)):
        return []
    changed: set[str] = set()
    for tip in (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"):
        if git.is_ancestor(root, commit, tip):
            changed.update(git.output(root, "diff", "--name-only", "-z", commit, tip, "--").split("\0"))
    top = git.top_level(root)
    return [os.path.relpath(top / name, root.resolve()) for name in sorted(changed) if name]


def _history(
    root: Path, setting: Setting, ids: Collection[str], note: Note, may_be_stale: bool = False
) -> History:
    try:
        if ids and setting:
            store = open_store(root, setting)
            names = store.names(may_be_stale=may_be_stale)[-RECENT_RECORDS:]
            return arrange(root, read_samples(store, names, note, set(ids).__contains__))
    except CiGenError as error:
        note(f"note: going on without the history: {error}")
    return History((), (), 0)
