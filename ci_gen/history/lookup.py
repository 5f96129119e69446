"""What other commands ask of the history. An unreachable store gives a note, and never an error."""

from __future__ import annotations

import functools
import os
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import CiGenError
from ci_gen.base.scalars import counted
from ci_gen.history.flaky import failing_streak, find_flakiness
from ci_gen.history.read import (
    RECENT_RECORDS,
    CurrentTest,
    History,
    JobHistory,
    Note,
    build_history,
    read_samples,
)
from ci_gen.history.record import RecordedPipeline, Sample, sample_of
from ci_gen.history.shifts import trends_of
from ci_gen.history.store import Setting, open_store
from ci_gen.results.result import Result, Status

_RUNS_FOR_ESTIMATE = 10


@dataclass(frozen=True)
class GoodCommit:
    """A commit at which a bisection could begin, and a phrase that says why."""

    commit: str
    reason: str


def notes_from_history(
    root: Path,
    setting: Setting,
    results: Iterable[Result],
    note: Note,
    is_untested: Callable[[str], bool] = lambda _: False,
) -> dict[str, tuple[str, ...]]:
    """Return, by id, notes on the red results: whether they fail on the default branch too, or are flaky.

    `is_untested` says whether a file is one that no test depends on.
    """
    red = {result.id: result for result in results if result.status in (Status.FAILED, Status.CRASHED)}
    history = _read_recent(root, setting, red, note)

    @functools.cache
    def tested_files_changed_since(commit: str | None) -> list[str]:
        changed = _files_changed_on_branch(root, history.branch, commit)
        return [name for name in changed if not is_untested(name)]

    notes_by_id = {}
    for job in history.jobs:
        result = red[job.id]
        notes = [
            _default_branch_note(job, result, history.branch, tested_files_changed_since),
            _flakiness_note(job, result),
        ]
        if any(notes):
            notes_by_id[job.id] = tuple(text for text in notes if text)
    return notes_by_id


def expected_seconds(
    root: Path, setting: Setting, repeats: Mapping[str, int], note: Note
) -> dict[str, float]:
    """Estimate how long each job runs with that many repeats. One that never ran to its end is left out."""
    estimates = {}
    for job in _read_recent(root, setting, repeats, note, may_be_stale=True).jobs:
        complete_runs = [sample for sample in job.samples if _ran_to_its_end(sample)]
        recent = complete_runs[-_RUNS_FOR_ESTIMATE:]
        seconds_per_repeat = [sample.seconds / max(sample.repeats, 1) for sample in recent]
        if seconds_per_repeat:
            estimates[job.id] = statistics.median(seconds_per_repeat) * repeats[job.id]
    return estimates


def good_commits(root: Path, setting: Setting, job_id: str, metric: str, note: Note) -> Iterator[GoodCommit]:
    """Yield the commits at which a bisection of the job could begin, the most suitable first.

    `metric` is empty if the user named none. Then a job that is red now starts from its last pass.
    """
    for job in _read_recent(root, setting, [job_id], note).jobs:
        runs = [sample for sample in job.on_default if sample.is_judged and sample.pipeline.commit]
        is_red_now = bool(runs) and (runs[-1].is_red or job.samples[-1].is_red)
        passing = []
        for sample in reversed(runs):
            if not sample.is_red:
                passing.append(GoodCommit(str(sample.pipeline.commit), "where it last passed"))

        before_shifts = _commits_before_shifts(job, metric)
        if is_red_now and not metric:
            yield from passing + before_shifts
        else:
            yield from before_shifts + passing


def _ran_to_its_end(sample: Sample) -> bool:
    if sample.is_reused:
        return False
    return sample.status is Status.PASSED or (bool(sample.values) and sample.is_judged)


def _commits_before_shifts(job: JobHistory, metric: str) -> list[GoodCommit]:
    """Return the commit before each shift of the metric or, with no metric, each shift for the worse.

    The newest shift that still holds comes first, and those that were undone come last.
    """
    shifts = []
    for trend in trends_of(job):
        for shift in trend.shifts:
            is_wanted = trend.metric.name == metric or (not metric and shift.is_worse)
            if is_wanted and shift.good.commit:
                shifts.append(shift)
    shifts.sort(key=lambda shift: (not shift.is_undone, shift.first.pipeline.committed_at, shift.point.at))
    return [
        GoodCommit(str(shift.good.commit), f"from before {shift.trend.metric.name} shifted")
        for shift in reversed(shifts)
    ]


def _default_branch_note(
    job: JobHistory, result: Result, branch: str, changed_since: Callable[[str | None], list[str]]
) -> str | None:
    """Return a note if the job's last run on the default branch failed too, and that is still relevant."""
    this_run = sample_of(result, RecordedPipeline(result.run))
    # Only the same cluster counts: a run on this machine says nothing of the platform's cluster.
    same_cluster = [sample for sample in job.on_default if sample.cluster == this_run.cluster]
    other_runs = [sample for sample in same_cluster if sample.key != this_run.key]
    streak = failing_streak(other_runs)
    if not streak:
        return None

    last = streak[-1]
    changed_files = changed_since(last.pipeline.commit)
    if not changed_files:
        return _describe_streak(streak, other_runs, this_run, branch)
    if _failed_alike(last, this_run) and result.golden not in changed_files:
        commit = str(last.pipeline.commit)[:10]
        return f"the last run on {branch}, at {commit}, failed in the same way; {branch} has changed since"
    return None


def _flakiness_note(job: JobHistory, result: Result) -> str | None:
    """Return a note if the test, as this result defines it, is known to fail at random with this cause."""
    this_run = sample_of(result, RecordedPipeline(result.run))
    if this_run.test:
        job = replace(job, current=CurrentTest(frozenset({(this_run.test, this_run.rules)})))
    flaky = find_flakiness(job)
    # A test that sometimes crashes gives no reason to doubt its wrong numbers.
    if flaky and any(sample.cause is result.cause for sample in flaky.failed):
        return f"known to be flaky: {flaky.description}"
    return None


def _describe_streak(streak: list[Sample], runs: list[Sample], this_run: Sample, branch: str) -> str:
    """Say since when the default branch has been failing, and whether in the same way as this run."""
    alike: list[Sample] = []
    for sample in reversed(streak):
        if not _failed_alike(sample, this_run):
            break
        alike.insert(0, sample)

    if alike:
        text = f"also failing on {branch}"
        streak = alike
    else:
        text = f"failing in another way on {branch}"

    first_commit = streak[0].pipeline.commit
    if first_commit:
        text += f", since {first_commit[:10]}"
        covers_all_runs = len(streak) == sum(sample.is_judged for sample in runs)
        if covers_all_runs:
            text += " or earlier"
    return f"{text} ({counted(len(streak), 'run')})"


def _failed_alike(first: Sample, second: Sample) -> bool:
    """Return whether two runs failed in the same way, as far as their records tell."""
    if first.status != second.status or first.cause != second.cause:
        return False
    if first.failure is None or second.failure is None:
        return True  # Earlier releases recorded only the cause.
    return first.failure.is_like(second.failure)


def _files_changed_on_branch(root: Path, branch: str, commit: str | None) -> list[str]:
    """Return the files that the branch has changed since the commit, as far as this clone knows."""
    if not commit or not git.find_repository(root):
        return []
    changed: set[str] = set()
    for tip in (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"):
        if git.is_ancestor(root, commit, tip):
            names = git.output(root, "diff", "--name-only", "-z", commit, tip, "--")
            changed.update(names.split("\0"))
    top = git.top_level(root)
    return [os.path.relpath(top / name, root.resolve()) for name in sorted(changed) if name]


def _read_recent(
    root: Path, setting: Setting, ids: Collection[str], note: Note, may_be_stale: bool = False
) -> History:
    """Read these jobs from the newest records. The history is empty if there is no usable store."""
    if not ids or not setting:
        return History()
    try:
        store = open_store(root, setting)
        names = store.names(may_be_stale=may_be_stale)[-RECENT_RECORDS:]
        samples = read_samples(store, names, note, is_wanted=set(ids).__contains__)
        return build_history(root, samples)
    except CiGenError as error:
        note(f"note: going on without the history: {error}")
        return History()
