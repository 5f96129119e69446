"""Finds every change to a project's tests: pairs the rows of two revisions, and compares each pair."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ci_gen.base.scalars import counted
from ci_gen.changes.case_edits import case_findings
from ci_gen.changes.config_edits import config_findings
from ci_gen.changes.findings import Effect, ReviewFinding
from ci_gen.changes.jobs import JobVersion, Revision
from ci_gen.changes.row_edits import row_findings
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.resolved import comparable_settings
from ci_gen.plan.selection import Selection, select

RowKey = tuple[str, str]  # id and scope

_ALIKE = 0.6  # the share of its settings that a job keeps under another name


def project_findings(old: Revision | None, new: Revision, selection: Selection) -> Iterator[ReviewFinding]:
    """Yield a finding for each change to ci-gen.yaml and to the selected rows."""
    if old is None:
        yield from map(_added, new.rows)
        return
    yield from config_findings(old.project.config, new.project.config)

    keys = {**_selected(old, new, selection), **_selected(new, old, selection)}
    old_rows, new_rows = _rows(old, keys), _rows(new, keys)
    removed = [row for key, row in old_rows.items() if key not in new_rows]
    added = [row for key, row in new_rows.items() if key not in old_rows]
    yield from _removals(removed, added)
    yield from (_added(row.job) for row in added)
    for key, row in old_rows.items():
        if key in new_rows:
            yield from _pair_findings(row, new_rows[key])
    for before, after in _successors(removed, added):
        yield from _successor_findings(before, after)
    yield from _new_claims(old, new, list(new_rows.values()))


def _selected(revision: Revision, other: Revision, selection: Selection) -> dict[RowKey, None]:
    """Return the selected rows, with those that they are compared with."""
    # A suite that is switched off still runs where a pipeline names it.
    with_all_suites = replace(selection, suite=selection.suite or "all")
    jobs = select(revision.project, with_all_suites, also_known=other.project)
    references = filter(None, map(revision.reference, jobs))
    return dict.fromkeys((job.id, job.scope) for job in (*jobs, *references))


def _rows(revision: Revision, keys: Mapping[RowKey, None]) -> dict[RowKey, JobVersion]:
    jobs = {(job.id, job.scope): job for job in revision.project.jobs}
    return {key: JobVersion(job, revision) for key, job in jobs.items() if key in keys}


def _added(job: Job) -> ReviewFinding:
    return ReviewFinding(job.id, f"added to scope {job.scope}", Effect.NOT_WEAKER)


def _removals(removed: Sequence[JobVersion], added: Sequence[JobVersion]) -> Iterator[ReviewFinding]:
    new_scopes: dict[str, list[str]] = {}
    for row in added:
        new_scopes.setdefault(row.job.id, []).append(row.job.scope)
    for row in removed:
        job = row.job
        text = f"removed from scope {job.scope}"
        if job.id in new_scopes:
            text = f"moved from scope {job.scope} to {', '.join(new_scopes[job.id])}"
        yield ReviewFinding(job.id, text, Effect.WEAKER)


def _pair_findings(before: JobVersion, after: JobVersion) -> Iterator[ReviewFinding]:
    job = after.job
    if _is_switched_off(after) and not _is_switched_off(before):
        yield ReviewFinding(job.id, f"switched off in scope {job.scope}", Effect.WEAKER)
    elif _is_switched_off(before) and not _is_switched_off(after):
        yield ReviewFinding(job.id, f"switched on in scope {job.scope}", Effect.NOT_WEAKER)
    yield from row_findings(before, after)
    yield from case_findings(before, after)


def _is_switched_off(row: JobVersion) -> bool:
    switches = row.revision.project.config.suites
    return not all(switches.get(suite, True) for suite in row.job.block.suites)


def _successor_findings(before: JobVersion, after: JobVersion) -> Iterator[ReviewFinding]:
    for finding in _pair_findings(before, after):
        if before.job.id == after.job.id:
            yield finding
        elif finding.effect is Effect.WEAKER:
            note = f"compared with {before.job.id}, which it seems to replace"
            yield replace(finding, text=f"{finding.text} ({note})")
        elif finding.effect is Effect.UNKNOWN:
            # Without the old id, an edit that many renamed rows share is listed once.
            yield replace(finding, text=f"{finding.text} (compared with the row that it seems to replace)")


def _successors(
    removed: Sequence[JobVersion], added: Sequence[JobVersion]
) -> Iterator[tuple[JobVersion, JobVersion]]:
    """Pair each removed row with the added ones that are most like it, so that a new name hides nothing."""
    if not removed or not added:
        return
    settings = {(row.job.id, row.job.scope): _settings(row) for row in added}
    for before in removed:
        old_settings = _settings(before)
        candidates = _candidates(before.job, added)
        scores = []
        for row in candidates:
            new_settings = settings[row.job.id, row.job.scope]
            kept_share = len(old_settings & new_settings) / len(old_settings)
            scores.append((kept_share, -len(new_settings)))
        best = max(scores, default=(0, 0))
        for after, score in zip(candidates, scores, strict=True):
            if score == best and (best[0] >= _ALIKE or after.job.id == before.job.id):
                yield before, after


def _candidates(old: Job, added: Sequence[JobVersion]) -> list[JobVersion]:
    """Return the added rows with the same id, or else the same place, or else the same test case."""
    place, test = (old.environment, old.platform.name), (old.model, old.test_case)
    return (
        [row for row in added if row.job.id == old.id]
        or [row for row in added if (row.job.environment, row.job.platform.name) == place]
        or [row for row in added if (row.job.model, row.job.test_case) == test]
    )


def _settings(row: JobVersion) -> set[tuple[str, str]]:
    revision = row.revision
    return set(comparable_settings(row.job, revision.project, revision.cases, RunOptions()).items())


def _new_claims(old: Revision, new: Revision, rows: Sequence[JobVersion]) -> Iterator[ReviewFinding]:
    """Find the globs that `paths` newly claims. Until then, a change to their files ran every job."""
    claimed = {glob for block in old.project.blocks for glob in block.paths}
    old_ids = {job.id for job in old.project.jobs}
    with_paths = [row.job for row in rows if row.job.block.paths and row.job.id in old_ids]
    for block in new.project.blocks:
        for glob in block.paths:
            if glob in claimed:
                continue
            claimed.add(glob)
            if losers := {job.id for job in with_paths if glob not in job.block.paths}:
                others = counted(len(losers), "other job")
                text = (
                    f"'paths' now claims {glob}, so --changed-since may leave out {others} when that changes"
                )
                yield ReviewFinding(block.position.file, text, Effect.UNKNOWN)
