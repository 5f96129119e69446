"""Finds every change to a project's tests: pairs the rows of two revisions, and compares each pair."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ci_gen.base.scalars import counted
from ci_gen.changes.case_edits import case_findings
from ci_gen.changes.config_edits import config_findings
from ci_gen.changes.findings import Effect, ReviewFinding
from ci_gen.changes.revisions import JobVersion, Revision, RowKey, resolved_settings, row_key
from ci_gen.changes.row_edits import row_findings
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection, select

logger = logging.getLogger(__name__)

_MIN_KEPT_SHARE = 0.6  # A row with a new id must keep this share of a removed row's settings to replace it.

_SettingSet = set[tuple[str, str]]  # the name and the value of each of a row's settings


class _Similarity(NamedTuple):
    """How much an added row is like a removed one. The greater of two is the closer match."""

    kept_share: float  # of the removed row's settings
    negated_size: int  # This breaks a tie in favour of the added row with fewer settings.


def project_findings(old: Revision | None, new: Revision, selection: Selection) -> Iterator[ReviewFinding]:
    """Yield a finding for each change to ci-gen.yaml and to the selected rows.

    `old` is None if the project is new.
    """
    if old is None:
        for job in new.rows:
            yield _addition_finding(job)
        return
    yield from config_findings(old.project.config, new.project.config)

    # A row counts if either revision selects it, so that an edit cannot hide it from the selection.
    keys = _selected_keys(old, new, selection) | _selected_keys(new, old, selection)
    old_rows = _rows_with_keys(old, keys)
    new_rows = _rows_with_keys(new, keys)
    removed = [row for key, row in old_rows.items() if key not in new_rows]
    added = [row for key, row in new_rows.items() if key not in old_rows]

    yield from _removal_findings(removed, added)
    for row in added:
        yield _addition_finding(row.job)
    for key, old_row in old_rows.items():
        if key in new_rows:
            yield from _pair_findings(old_row, new_rows[key])
    for old_row, new_row in _pair_with_successors(removed, added):
        yield from _successor_findings(old_row, new_row)
    yield from _newly_claimed_path_findings(old, new, new_rows.values())


def _selected_keys(revision: Revision, other: Revision, selection: Selection) -> set[RowKey]:
    """Return the rows that one revision selects, and their SAME_AS references.

    The selection may use names that only the `other` revision knows.
    """
    # A suite that is switched off still runs where a pipeline names it.
    with_all_suites = replace(selection, suite=selection.suite or "all")
    keys = set()
    for job in select(revision.project, with_all_suites, also_known=other.project):
        keys.add(row_key(job))
        reference = revision.reference(job)
        if reference:
            keys.add(row_key(reference))
    return keys


def _rows_with_keys(revision: Revision, keys: set[RowKey]) -> dict[RowKey, JobVersion]:
    """Return the revision's rows that have one of the keys, in the project's order."""
    rows = {}
    for job in revision.project.jobs:
        if row_key(job) in keys:
            rows[row_key(job)] = JobVersion(job, revision)
    return rows


def _addition_finding(job: Job) -> ReviewFinding:
    return ReviewFinding(job.id, f"added to scope {job.scope}", Effect.NOT_WEAKER)


def _removal_findings(removed: Sequence[JobVersion], added: Sequence[JobVersion]) -> Iterator[ReviewFinding]:
    """Yield a finding for each removed row. If its id was added to other scopes, it counts as moved."""
    new_scopes_by_id: dict[str, list[str]] = {}
    for row in added:
        new_scopes_by_id.setdefault(row.job.id, []).append(row.job.scope)

    for row in removed:
        job = row.job
        if job.id in new_scopes_by_id:
            new_scopes = ", ".join(new_scopes_by_id[job.id])
            text = f"moved from scope {job.scope} to {new_scopes}"
        else:
            text = f"removed from scope {job.scope}"
        yield ReviewFinding(job.id, text, Effect.WEAKER)


def _pair_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    """Compare two versions of a row: whether it is switched on, its settings, and its test case."""
    job = new.job
    was_on = _is_switched_on(old)
    is_on = _is_switched_on(new)
    if was_on and not is_on:
        yield ReviewFinding(job.id, f"switched off in scope {job.scope}", Effect.WEAKER)
    elif is_on and not was_on:
        yield ReviewFinding(job.id, f"switched on in scope {job.scope}", Effect.NOT_WEAKER)
    yield from row_findings(old, new)
    yield from case_findings(old, new)


def _is_switched_on(row: JobVersion) -> bool:
    """Return whether ci-gen.yaml switches off none of the row's suites."""
    suite_switches = row.revision.project.config.suites
    return all(suite_switches.get(suite, True) for suite in row.job.block.suites)


def _successor_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    """Compare a removed row with the added row that seems to replace it.

    If their ids differ, harmless findings are left out, and the others say what was compared.
    """
    for finding in _pair_findings(old, new):
        if old.job.id == new.job.id:
            yield finding
        elif finding.effect is Effect.WEAKER:
            note = f"compared with {old.job.id}, which it seems to replace"
            yield replace(finding, text=f"{finding.text} ({note})")
        elif finding.effect is Effect.UNKNOWN:
            # Without the old id, an edit that many renamed rows share is listed once.
            note = "compared with the row that it seems to replace"
            yield replace(finding, text=f"{finding.text} ({note})")


def _pair_with_successors(
    removed: Sequence[JobVersion], added: Sequence[JobVersion]
) -> Iterator[tuple[JobVersion, JobVersion]]:
    """Pair each removed row with the added rows that are most like it, so that a new name hides nothing."""
    if not removed or not added:
        return
    added_settings = {row_key(row.job): _setting_set(row) for row in added}
    for old_row in removed:
        candidates = _successor_candidates(old_row.job, added)
        if not candidates:
            continue
        old_settings = _setting_set(old_row)
        similarities = [_similarity(old_settings, added_settings[row_key(row.job)]) for row in candidates]
        best = max(similarities)

        for new_row, similarity in zip(candidates, similarities, strict=True):
            if similarity != best:
                continue
            if best.kept_share >= _MIN_KEPT_SHARE or new_row.job.id == old_row.job.id:
                logger.debug("%s (%s) seems to replace %s (%s)", *row_key(new_row.job), *row_key(old_row.job))
                yield old_row, new_row


def _successor_candidates(old: Job, added: Sequence[JobVersion]) -> list[JobVersion]:
    """Return the added rows with the same id, or else the same environment and platform, or else test."""
    same_id = [row for row in added if row.job.id == old.id]
    if same_id:
        return same_id
    same_environment = [row for row in added if row.job.environment == old.environment]
    same_place = [row for row in same_environment if row.job.platform.name == old.platform.name]
    if same_place:
        return same_place
    return [row for row in added if row.job.model == old.model and row.job.test_case == old.test_case]


def _setting_set(row: JobVersion) -> _SettingSet:
    return set(resolved_settings(row, RunOptions()).items())


def _similarity(old_settings: _SettingSet, new_settings: _SettingSet) -> _Similarity:
    kept_share = len(old_settings & new_settings) / len(old_settings)
    return _Similarity(kept_share, negated_size=-len(new_settings))


def _newly_claimed_path_findings(
    old: Revision, new: Revision, new_rows: Collection[JobVersion]
) -> Iterator[ReviewFinding]:
    """Yield a finding for each glob that is new in any recipe's `paths`, if other jobs may run less for it.

    A change to a file that no `paths` claims runs every job. Once the file is claimed, that change no
    longer runs the jobs that have `paths` of their own without it.
    """
    claimed_globs: set[str] = set()
    for block in old.project.blocks:
        claimed_globs.update(block.paths)
    old_ids = {job.id for job in old.project.jobs}
    jobs_with_paths = [row.job for row in new_rows if row.job.block.paths and row.job.id in old_ids]

    for block in new.project.blocks:
        for glob in block.paths:
            if glob in claimed_globs:
                continue
            claimed_globs.add(glob)
            left_out_ids = {job.id for job in jobs_with_paths if glob not in job.block.paths}
            if not left_out_ids:
                continue
            others = counted(len(left_out_ids), "other job")
            text = f"'paths' now claims {glob}, so --changed-since may leave out {others} when that changes"
            yield ReviewFinding(block.position.file, text, Effect.UNKNOWN)
