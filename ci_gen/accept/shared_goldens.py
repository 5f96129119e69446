"""Decides which file each job's values go to, when several jobs read the same golden.

The shared file is updated only if that keeps it right for all of them. Otherwise a job gets its own file.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ci_gen.accept.candidates import JobCandidates, refresh_from
from ci_gen.accept.offers import Offer
from ci_gen.accept.targets import platform_golden
from ci_gen.base.errors import CiGenError, Refusal
from ci_gen.compare.runs import compare_repeats
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.metrics.read import read_measurements
from ci_gen.plan.job import Job

logger = logging.getLogger(__name__)

Targets = dict[Path, list[JobCandidates]]  # For each file to write, the jobs whose values it takes.


def group_by_golden(jobs: Sequence[JobCandidates]) -> list[list[JobCandidates]]:
    """Group the jobs that read the same golden. Each platform's part of a baselines file counts as one."""
    groups: dict[tuple[Path, str], list[JobCandidates]] = {}
    for job in jobs:
        part = ""
        if job.golden.name == BASELINES_FILE:
            part = job.offer.job.platform.name
        groups.setdefault((job.golden, part), []).append(job)
    return list(groups.values())


def assign_targets(
    group: list[JobCandidates], readers: Sequence[tuple[Job, Path]], bystanders: Sequence[Offer], force: bool
) -> Targets:
    """Return the files to write for a group of jobs that read the same golden.

    `readers` has every job of the project with its golden. `bystanders` are records of jobs that are not
    being accepted.
    """
    shared = group[0].golden
    other_reader_ids = {reader.id for reader, path in readers if path == shared}
    other_reader_ids -= {job.offer.job.id for job in group}

    targets: Targets = {}
    for job in group:
        targets.setdefault(job.own_golden, []).append(job)
    if not other_reader_ids and _can_share(group, has_own_files=len(targets) > 1, force=force):
        targets = {shared: group}

    other_readers = [offer for offer in bystanders if offer.job.id in other_reader_ids]
    return _separate_platforms(targets, other_readers)


def _can_share(group: Sequence[JobCandidates], has_own_files: bool, force: bool) -> bool:
    """Return whether the jobs' runs are to be combined in one golden.

    They must be judged by the same rules. If the jobs could have separate files, their runs must also agree.
    """
    if len({job.case.checks for job in group}) > 1:
        return False
    if not has_own_files:
        return True
    try:
        return refresh_from(group, force).runs_agree
    except Refusal:
        return False


def _separate_platforms(targets: Targets, other_readers: Sequence[Offer]) -> Targets:
    """Give a job its platform's own file, if another platform measured other values for the same golden.

    This matters for runs on substitute hardware, such as this machine. Otherwise they keep to the file that
    all platforms read.
    """
    separated: Targets = {}
    for target, jobs in targets.items():
        others = [*other_readers, *(job.offer for job in jobs)]
        for job in jobs:
            path = target
            if any(_differs_on_other_platform(job, other) for other in others):
                logger.debug("another platform has other values than %s", job.offer.job.id)
                path = platform_golden(job.offer.job, target)
            separated.setdefault(path, []).append(job)
    return separated


def _differs_on_other_platform(job: JobCandidates, other: Offer) -> bool:
    """Return whether `other` ran the same code on another platform, and differs where it should be equal."""
    if other.job.platform == job.offer.job.platform:
        return False
    if other.out_of_date or not other.result.has_values:
        return False
    checks = job.case.checks
    try:
        other_run = read_measurements(other.record.folder.candidate(1), checks.wanted)
    except CiGenError:
        return False
    verdict = compare_repeats(job.runs[0], other_run, checks, repeat=2)
    return verdict is not None and not verdict.passed
