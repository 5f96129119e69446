"""Loads the values that a job's result offers, together with all that is needed to make a golden of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ci_gen.accept.offers import Offer
from ci_gen.accept.refusals import check_has_metrics, check_result, check_up_to_date
from ci_gen.accept.targets import current_golden, has_other_platforms, own_golden
from ci_gen.base.errors import Problem, Refusal
from ci_gen.base.text import matching
from ci_gen.golden.refresh import RefreshedGolden, refresh
from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import Case
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.project import Project
from ci_gen.results.result import Result


@dataclass(frozen=True)
class JobCandidates:
    """The values that one job offers for its golden."""

    offer: Offer
    case: Case
    runs: tuple[Measurements, ...]  # One for each repeat.
    golden: Path  # The file that the job reads now, or will get if it has none.
    own_golden: Path  # The most specific file that its run can stand for.
    only: tuple[str, ...]  # The metrics that the user named. Empty for all.
    origin: Mapping[str, Any]  # Where the values came from, as it is stored with them.


def load_candidates(
    offer: Offer, project: Project, cases: CaseLoader, force: bool, patterns: Sequence[str], reason: str
) -> JobCandidates:
    """Read an offer's candidate files and find its golden. Raise a Refusal if its result is unfit for one.

    `patterns` and `reason` are the values of --metric and --reason.
    """
    job = offer.job
    result = offer.result
    case = cases.of(job)
    only = matching_metrics(patterns, case)
    metrics = only or case.checks.metrics
    check_up_to_date(offer, force)
    check_result(result, replace(case.checks, metrics=metrics), force)
    if case.folder is None:
        raise Refusal(Problem("the test has no folder for a golden", "Give it a model config."))

    runs = []
    for repeat in range(1, len(result.candidates) + 1):
        runs.append(read_measurements(offer.record.folder.candidate(repeat), case.checks.wanted))
    check_has_metrics(result, runs[0], metrics)

    clusters = cases.config.clusters
    cluster = clusters.get(result.hardware.cluster) or clusters[job.platform.cluster]
    has_siblings = has_other_platforms(job, cases.rows(project))
    golden = current_golden(job, case.folder, cluster, result.hardware, has_siblings, force)
    own = own_golden(job, golden, result.hardware, has_siblings)

    # A result without `job_inputs` is from an earlier release, and may name an image that was not used.
    image = None
    if result.job_inputs or cluster.container(result.image):
        image = result.image
    return JobCandidates(offer, case, tuple(runs), golden, own, only, _origin(result, image, reason))


def matching_metrics(patterns: Sequence[str], case: Case) -> tuple[str, ...]:
    """Return the test's judged metrics that match any of these names or globs, each once."""
    metrics: list[str] = []
    for pattern in patterns:
        metrics.extend(matching(pattern, case.checks.metrics))
    return tuple(dict.fromkeys(metrics))


def _origin(result: Result, image: str | None, reason: str) -> dict[str, Any]:
    """Return the provenance that is stored with the values. What is unknown is left out."""
    hardware = result.hardware
    if hardware.detected:
        hardware_name = ", ".join(hardware.detected)
    elif hardware.is_platform and hardware.accelerator:
        hardware_name = hardware.accelerator
    else:
        hardware_name = "no GPU"

    origin = {
        "commit": result.commit,
        "dirty": result.dirty,
        "job": result.job_url or result.id,
        "image": image,
        "environment": result.environment.provenance(),
        "reason": reason,
        "driver": hardware.driver,
        "hardware": hardware_name,
    }
    return {key: value for key, value in origin.items() if value}


def refresh_from(jobs: Sequence[JobCandidates], force: bool) -> RefreshedGolden:
    """Return the golden that all runs of these jobs give together, under the first job's rules and origin."""
    runs = []
    names = []
    for job in jobs:
        for repeat, run in enumerate(job.runs, 1):
            name = f"repeat {repeat}"
            if len(jobs) > 1:
                name += f" of {job.offer.job.id}"
            runs.append(run)
            names.append(name)

    first = jobs[0]
    return refresh(
        first.golden,
        runs,
        first.case.checks,
        first.origin,
        first.offer.job.platform.name,
        force=force,
        names=names,
        accepting=True,
        only=first.only,
    )
