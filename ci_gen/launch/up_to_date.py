"""Checks that each pass in a report still stands for the code, the environment and the golden of today."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, shown
from ci_gen.base.text import some
from ci_gen.compare.runs import compare
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.resolve import golden_of
from ci_gen.metrics.read import read_measurements
from ci_gen.plan.spec import JobSpec
from ci_gen.results.collect import folder_of
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import Record, records_of
from ci_gen.results.result import Cause, Result, Status


def as_of_now(
    results: Sequence[Result], results_folder: Path, planner: InputPlanner, has_faults: bool
) -> list[Result]:
    """Return what the records say of each job for the working tree.

    `has_faults` says that some recipes could not be read, so that a job may only seem to be gone.
    """
    checked = []
    for result in results:
        folder = folder_of(results_folder, result.id) or JobFolder.of(results_folder, result.id)
        is_gone = result.snapshot and result.status is Status.PASSED and not planner.rows_of(result.id)
        if not is_gone or _ran_this_very_commit(result, planner):
            checked.append(_as_of_now(Record(result, folder), planner))
        elif has_faults:
            checked.append(_out_of_date(result, "its recipe cannot be read now"))
        else:
            checked.append(replace(_out_of_date(result, "no recipe has this job now"), status=Status.SKIPPED))
    checked = [_with_todays_quarantine(result, planner) for result in checked]
    if planner.snapshot.commit is None and planner.is_in_ci:
        return as_of_newest(checked)
    return checked


def as_of_newest(results: Sequence[Result]) -> list[Result]:
    """Mark the passes that ran other code than the newest result, for a report with no project at hand."""
    known = [result for result in results if result.job_inputs]
    if not known:
        return list(results)
    newest = max(known, key=lambda result: (result.finished_at, result.finished_ms))
    reason = f"it ran other code than {newest.id}, which finished last"
    return [
        _out_of_date(result, reason)
        if result.status is Status.PASSED and result.job_inputs and _version(result) != _version(newest)
        else result
        for result in results
    ]


def matches_todays_golden(record: Record, spec: JobSpec) -> bool:
    """Say whether the record's values pass against the job's golden as it is now."""
    checks = spec.case.checks
    try:
        golden = golden_of(spec)
        runs = [
            read_measurements(record.folder.path / Path(name).name, checks.wanted)
            for name in record.result.candidates
        ]
        if golden is None or not runs:
            return False
        reference = golden.reference(checks.metrics)
        return all(compare(reference, run, checks, length=spec.case.train_steps).passed for run in runs)
    except InputError:
        return False


def _as_of_now(latest: Record, planner: InputPlanner) -> Result:
    result = latest.result
    if result.status is Status.MISSING or _ran_this_very_commit(result, planner):
        return result
    if result.status is Status.SKIPPED:
        rows = planner.rows_of(result.id)
        is_still_skipped = not rows or any(row.skip for row in rows)
        return result if is_still_skipped else _out_of_date(result, "it was skipped, and no longer would be")
    if result.status is Status.PASSED:
        return _checked_pass(latest, planner)
    changes = planner.differences_from_now(result)
    if not changes:
        return result
    if earlier := _earlier_pass(latest, planner):
        return earlier
    note = f"it ran with other inputs than today's; what changed: {changes}"
    can_be_accepted = planner.is_in_ci or not changes.in_working_tree
    return replace(result, notes=(note, *result.notes), accept=result.accept if can_be_accepted else None)


def _checked_pass(latest: Record, planner: InputPlanner) -> Result:
    result = latest.result
    if reason := _why_out_of_date(latest, planner):
        return _earlier_pass(latest, planner) or _out_of_date(result, reason)
    earlier = next(_earlier_runs(latest, planner), None)
    if earlier is None or earlier.result.status is Status.PASSED:
        return result
    has_same_criteria = not _has_other_criteria(earlier.result, planner)
    if result.is_lightweight and has_same_criteria:
        return _in_place_of(latest, earlier, "its latest run was lightweight, and compared nothing")
    if result.is_lightweight:
        return _out_of_date(
            earlier.result, "it failed, and has had only a lightweight run since its golden or rules changed"
        )
    if has_same_criteria and earlier.result.cause is not Cause.MISSING_GOLDEN:
        note = (
            f"the run before it failed on the same code: {earlier.result.reason} ({earlier.result.reproduce})"
        )
        return replace(result, notes=(note, *result.notes))
    return result


def _earlier_pass(latest: Record, planner: InputPlanner) -> Result | None:
    """Return the newest run with today's inputs if that passed, as after a switch back to a branch."""
    earlier = next(_earlier_runs(latest, planner), None)
    if earlier is None or earlier.result.status is not Status.PASSED or _why_out_of_date(earlier, planner):
        return None
    return _in_place_of(latest, earlier, "its latest run had other inputs")


def _with_todays_quarantine(result: Result, planner: InputPlanner) -> Result:
    rows = [row for row in planner.rows_of(result.id) if row.scope == result.scope]
    if not (rows and result.job_inputs):
        return result
    quarantine = rows[0].block.quarantine
    return replace(result, blocking=rows[0].blocking, quarantine=str(quarantine) if quarantine else None)


def _ran_this_very_commit(result: Result, planner: InputPlanner) -> bool:
    """Say whether a CI job had this very checkout. The report's runner may be unable to resolve the job."""
    code = result.job_inputs.code if result.job_inputs else None
    snapshot = planner.snapshot
    if code is None or not (code.is_ci_checkout and code.commit):
        return False
    return code.commit == snapshot.commit and code.edits == snapshot.edits


def _why_out_of_date(record: Record, planner: InputPlanner) -> str:
    result = record.result
    if result.was_edited_meanwhile:
        return f"{some(result.changed_while_running, 3)} changed while it ran"
    if changes := planner.differences_from_now(result):
        where = f" at {result.commit[:10]}{' with edits' if result.dirty else ''}" if result.commit else ""
        return f"it passed{where}, but with other inputs; what changed: {changes}"
    spec = planner.spec_of(result) if result.judged_by else None
    if spec is None or result.judged_by is None:
        return ""
    now = planner.criteria(spec)
    if now.rules != result.judged_by.rules:
        return "it passed under other rules; add --judge-again to apply today's without a new run"
    reads_golden = result.golden is not None or result.against is None
    if reads_golden and now.golden != result.judged_by.golden and not matches_todays_golden(record, spec):
        return "it passed against another golden; add --judge-again to apply today's without a new run"
    return ""


def _has_other_criteria(result: Result, planner: InputPlanner) -> bool:
    spec = planner.spec_of(result)
    return spec is not None and planner.criteria(spec) != result.judged_by


def _earlier_runs(latest: Record, planner: InputPlanner) -> Iterator[Record]:
    """Yield the earlier full runs of the same pipeline that had today's inputs, the newest first."""
    for record in itertools.islice(records_of(latest.folder), 1, None):
        result = record.result
        is_judged = result.status in (Status.PASSED, Status.FAILED, Status.CRASHED)
        is_full_run = is_judged and not result.is_lightweight and not result.was_edited_meanwhile
        if not (is_full_run and result.job_inputs and result.run == latest.result.run):
            continue
        if not planner.differences_from_now(result):
            yield record


def _in_place_of(latest: Record, earlier: Record, why: str) -> Result:
    result = earlier.result
    way = os.path.relpath(earlier.folder.path, latest.folder.path)
    return replace(
        result,
        attempts=tuple(replace(attempt, log=f"{way}/{attempt.log}") for attempt in result.attempts),
        candidates=(),  # the report would look for them in the latest run's folder
        notes=(
            f"{why}, so this is the run of {result.finished_at}, in {shown(earlier.folder.path)}",
            *result.notes,
        ),
    )


def _out_of_date(result: Result, reason: str) -> Result:
    """Its verdicts and notes are left out, since they would read as today's."""
    return replace(
        result,
        status=Status.OUT_OF_DATE,
        cause=None,
        reason=reason,
        compared=False,
        verdicts=(),
        notes=(),
        accept=None,
    )


def _version(result: Result) -> object:
    if result.job_inputs and result.is_from_ci:
        return result.commit, result.job_inputs.code.edits
    return result.snapshot
