"""Turns the candidates in the results folder into goldens, without running the jobs again."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ci_gen.accept.candidates import JobCandidates, load_candidates, matching_metrics, refresh_from
from ci_gen.accept.metric_lines import metric_lines
from ci_gen.accept.offers import Offer
from ci_gen.accept.refusals import check_length
from ci_gen.accept.shared_goldens import assign_targets, group_by_golden
from ci_gen.accept.targets import golden_readers
from ci_gen.base.errors import CiGenError, bad_input, suggest
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.git import head_commit
from ci_gen.base.text import matching
from ci_gen.golden.diff import metric_changes
from ci_gen.golden.previous import lock_folder
from ci_gen.golden.refresh import RefreshedGolden
from ci_gen.golden.write import link_warnings
from ci_gen.metrics.series import Series
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.project import Project

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GoldenUpdate:
    """What was done to one golden file, or would be done without --dry-run."""

    path: Path
    ids: tuple[str, ...]  # Of the jobs whose values it takes.
    is_new: bool
    is_same: bool  # It has these values already, so it is not written.
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    replaced: bool = False  # Some of its old values have changed.
    # The old values of the metrics that changed, except speed and memory, which depend on the machine.
    old_numerics: dict[str, Series] = field(default_factory=dict)


class RefusedJobs(NamedTuple):
    """Jobs whose values were not accepted, and why."""

    ids: tuple[str, ...]
    error: CiGenError


@dataclass(frozen=True)
class Acceptance:
    """The result of `golden accept`."""

    changes: tuple[GoldenUpdate, ...]
    refusals: tuple[RefusedJobs, ...]


def accept(
    project: Project,
    offered: Sequence[Offer],
    *,
    force: bool,
    dry_run: bool,
    metrics: Sequence[str] = (),
    reason: str = "",
    bystanders: Sequence[Offer] = (),
) -> Acceptance:
    """Write the offered values to their golden files. If one job is refused, the others are still accepted.

    `metrics` are names or globs. If there are any, only those metrics change, and jobs that judge none of
    them are skipped. `bystanders` are the records of the other jobs of the same test cases, whose goldens
    must stay right.
    """
    cases = CaseLoader(project.config)
    if metrics:
        offered = _offers_that_judge(metrics, offered, cases)

    loaded = []
    refusals = []
    for offer in offered:
        try:
            loaded.append(load_candidates(offer, project, cases, force, metrics, reason))
        except CiGenError as error:
            refusals.append(RefusedJobs((offer.job.id,), error))

    readers = list(golden_readers(project, cases))
    updates = []
    for group in group_by_golden(loaded):
        try:
            targets = assign_targets(group, readers, bystanders, force)
        except CiGenError as error:
            refusals.append(RefusedJobs(_job_ids(group), error))
            continue
        for target, jobs in targets.items():
            logger.debug("the values of %s go to %s", ", ".join(_job_ids(jobs)), target)
            try:
                with lock_folder(target.parent):
                    updates.append(_update_golden(target, jobs, force, dry_run))
            except CiGenError as error:
                refusals.append(RefusedJobs(_job_ids(jobs), error))
    return Acceptance(tuple(updates), tuple(refusals))


def _job_ids(jobs: Sequence[JobCandidates]) -> tuple[str, ...]:
    return tuple(job.offer.job.id for job in jobs)


def _offers_that_judge(patterns: Sequence[str], offered: Sequence[Offer], cases: CaseLoader) -> list[Offer]:
    """Return the offers whose job judges a metric that matches a pattern. Raise if a pattern matches none."""
    judged: set[str] = set()
    for offer in offered:
        judged.update(cases.of(offer.job).checks.metrics)
    for pattern in patterns:
        if not matching(pattern, judged):
            raise bad_input(f"none of these jobs judges '{pattern}'", suggest(pattern, judged))
    return [offer for offer in offered if matching_metrics(patterns, cases.of(offer.job))]


def _update_golden(target: Path, jobs: Sequence[JobCandidates], force: bool, dry_run: bool) -> GoldenUpdate:
    """Write the jobs' values to `target`, unless the golden that they read has those values already.

    `target` is that golden, or a more specific file that will take its place for these jobs.
    """
    current = jobs[0].golden
    checks = jobs[0].case.checks
    refreshed = refresh_from(jobs, force)
    changes = metric_changes(refreshed.old, refreshed.new, checks)
    notes = [*metric_lines(refreshed, changes, checks, jobs[0].only), *refreshed.notes]
    warnings = _collect_warnings(jobs, refreshed, force)
    if _has_same_values(current, refreshed.text):
        return GoldenUpdate(
            current, _job_ids(jobs), is_new=False, is_same=True, notes=tuple(notes), warnings=warnings
        )

    if target != current and current.exists():
        notes.append(f"{current.name} stays as it is, for the other jobs that read it.")
    notes += _other_commit_notes(jobs, head_commit(current.parent))

    changed_metrics = [change.metric for change in changes if change.changed]
    old_numerics = {}
    for name in changed_metrics:
        if refreshed.old and checks.rule(name).kind.is_numerics:
            old_numerics[name] = refreshed.old.series(name)

    update = GoldenUpdate(
        target,
        _job_ids(jobs),
        is_new=not target.exists(),
        is_same=False,
        notes=tuple(notes),
        warnings=warnings + link_warnings(target),
        replaced=bool(changed_metrics),
        old_numerics=old_numerics,
    )
    if not dry_run:
        write_atomic(target, refreshed.text)
    return update


def _collect_warnings(
    jobs: Sequence[JobCandidates], refreshed: RefreshedGolden, force: bool
) -> tuple[str, ...]:
    """Return all that casts doubt on the new values, each warning once. Raise if a run ended too early."""
    warnings = []
    for job in jobs:
        if job.offer.out_of_date:
            warnings.append(job.offer.out_of_date)
        warnings += job.offer.warnings
    warnings += refreshed.warnings
    for job in jobs:
        warnings += check_length(job.offer.result, job.runs, job.case.train_steps, force)

    # What the metric readers dropped or doubted is in the result, and not in the candidates.
    for job in jobs:
        for verdict in job.offer.result.verdicts:
            warnings += verdict.notes
    for job in jobs:
        warnings += job.offer.result.notes
    return tuple(dict.fromkeys(warnings))


def _other_commit_notes(jobs: Sequence[JobCandidates], head: str | None) -> list[str]:
    """Return a note for each commit other than HEAD that one of the jobs ran at."""
    if not head:
        return []
    notes = []
    for commit in dict.fromkeys(job.offer.result.commit for job in jobs):
        if commit and commit != head:
            notes.append(f"Measured at commit {commit[:10]}, not at HEAD.")
    return notes


def _has_same_values(path: Path, text: str) -> bool:
    """Return whether the file holds the same JSON as the text, apart from where the values came from."""

    def without_origin(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if key != "origin"}

    try:
        old = json.loads(read_text(path), object_pairs_hook=without_origin)
        new = json.loads(text, object_pairs_hook=without_origin)
    except (CiGenError, ValueError, RecursionError):
        return False
    return bool(old == new)
