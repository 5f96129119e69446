"""Finds out whether a change was intended, by checking whether the job's golden was updated to its values."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position
from ci_gen.base.files import decode
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.question import BisectQuestion
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.rules import Rule
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.series import Measurements
from ci_gen.plan.spec import JobSpec


def read_golden_at(spec: JobSpec, root: Path, commit: Commit) -> Golden | None:
    """Return the job's golden as the commit has it, or None if it has none that can be read."""
    if spec.golden_path is None:
        return None
    repository = git.top_level(root)
    path = Path(os.path.realpath(spec.golden_path))
    if not path.is_relative_to(repository):
        return None
    try:
        text = decode(git.real_file_at(commit.hash, path, repository), path)
        return parse_golden(text, Position.of(path), spec.job.platform.name, spec.case.checks.wanted)
    except InputError:
        return None


def find_accepting_commit(
    question: BisectQuestion,
    good: int,
    later_commits: Iterable[int],
    metrics: Sequence[str],
    runs: Sequence[Measurements],
) -> int | None:
    """Return the first of `later_commits` whose golden was updated to pass these runs, or None.

    `good` is the commit before the change, and `metrics` are those that changed. A test's first golden does
    not count as an update: it only records whatever the values were by then.
    """
    old = question.golden_at(question.commits[good])
    if old is None or not metrics:
        return None
    for index in later_commits:
        new = question.golden_at(question.commits[index])
        if new is None:
            continue
        if all(_was_updated(metric, question.checks.rule(metric), old, new, runs) for metric in metrics):
            return index
    return None


def _was_updated(metric: str, rule: Rule, old: Golden, new: Golden, runs: Sequence[Measurements]) -> bool:
    """Return whether the new golden has other values for the metric, and one of the runs passes them."""
    if metric not in old.metric_names or metric not in new.metric_names:
        return False  # Like a test's first golden, a metric's first values are not an update.
    try:
        before = old.reference([metric])
        after = new.reference([metric])
    except InputError:
        return False
    if before.series[metric] == after.series[metric]:
        return False
    return any(judge_metric(metric, run, rule, after).passed for run in runs)
