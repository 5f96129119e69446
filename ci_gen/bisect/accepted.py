"""Tells whether a change was intended, by whether the job's golden was updated to its values."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position
from ci_gen.base.files import decode
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.question import BisectQuestion
from ci_gen.compare.metric import judge
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.series import Measurements
from ci_gen.plan.spec import JobSpec


def read_golden_at(spec: JobSpec, root: Path, commit: Commit) -> Golden | None:
    """Return the job's golden as the commit has it, or None if it has none that can be read."""
    if spec.golden_path is None:
        return None
    top, path = git.top_level(root), Path(os.path.realpath(spec.golden_path))
    if not path.is_relative_to(top):
        return None
    try:
        text = decode(git.real_file_at(commit.hash, path, top), path)
        return parse_golden(text, Position.of(path), spec.job.platform.name, spec.case.checks.wanted)
    except InputError:
        return None


def accepted_at(
    question: BisectQuestion,
    good: int,
    later: Iterable[int],
    metrics: Sequence[str],
    runs: Sequence[Measurements],
) -> int | None:
    """Return the first of the later commits whose golden was updated to pass these runs, if there is one.

    `good` is the commit before the change, and `metrics` are those that changed. A test's first golden is
    no update: it only records whatever the values were by then.
    """
    old = question.golden_at(question.commits[good])
    if old is None or not metrics:
        return None
    for index in later:
        new = question.golden_at(question.commits[index])
        if new and all(_is_updated(question, old, new, metric, runs) for metric in metrics):
            return index
    return None


def _is_updated(
    question: BisectQuestion, old: Golden, new: Golden, metric: str, runs: Sequence[Measurements]
) -> bool:
    try:
        before, after = old.reference([metric]), new.reference([metric])
    except InputError:
        return False
    if before.series[metric] == after.series[metric]:
        return False
    return any(judge(metric, run, question.checks.rule(metric), after).passed for run in runs)
