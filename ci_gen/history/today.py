"""Fits the history to the tests as they are defined today."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.history.read import CurrentTest, History, JobHistory
from ci_gen.results.result import Status


def with_todays_tests(history: History, root: Path, tests: Mapping[str, CurrentTest | None]) -> History:
    """Tell each job how it is defined now. One that `tests` lacks is gone, and gives no finding.

    The records of earlier releases do not say which definition ran, and are taken as they are.
    """
    jobs = []
    for job in history.jobs:
        if job.samples[-1].test:
            today = tests.get(job.id, CurrentTest())
            job = replace(job, today=today, is_accepted=today is not None and _is_accepted(job, today, root))
        jobs.append(job)
    return replace(history, jobs=jobs)


def _is_accepted(job: JobHistory, today: CurrentTest, root: Path) -> bool:
    """Say whether the job last failed on the default branch against a golden that has been replaced since."""
    last = job.on_default[-1] if job.on_default else None
    if last is None or last.status is not Status.FAILED or not (last.pipeline.commit and today.golden):
        return False
    if not (git.head_commit(root) and git.is_ancestor(root, last.pipeline.commit, "HEAD")):
        return False
    since = ("diff", "--name-only", last.pipeline.commit, "HEAD", "--", str(today.golden))
    return bool(git.output(root, "--literal-pathspecs", *since, check=False))
