"""Tells the history how each test is defined now, so that findings are about the current tests."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.history.read import CurrentTest, History, JobHistory
from ci_gen.results.result import Status


def with_current_tests(
    history: History, root: Path, job_ids: Collection[str], tests: Mapping[str, CurrentTest]
) -> History:
    """Return the history with each job's current definition attached.

    A job that is not among `job_ids` was removed from the recipes, and gives no finding.
    One that is, but has no entry in `tests`, is taken as it was recorded.
    """
    jobs = []
    for job in history.jobs:
        if job.id not in job_ids:
            jobs.append(replace(job, current=CurrentTest()))
        elif job.id in tests:
            current = tests[job.id]
            is_accepted = _golden_replaced_since_failure(job, current.golden, root)
            jobs.append(replace(job, current=current, is_accepted=is_accepted))
        else:
            jobs.append(job)
    return replace(history, jobs=jobs)


def _golden_replaced_since_failure(job: JobHistory, golden: Path | None, root: Path) -> bool:
    """Return whether the job's last run on the default branch failed, and its golden has changed since."""
    if not golden or not job.on_default:
        return False
    last = job.on_default[-1]
    commit = last.pipeline.commit
    if last.status is not Status.FAILED or not commit:
        return False
    if not git.head_commit(root) or not git.is_ancestor(root, commit, "HEAD"):
        return False
    diff = ("diff", "--name-only", commit, "HEAD", "--", str(golden))
    return bool(git.output(root, "--literal-pathspecs", *diff, check=False))
