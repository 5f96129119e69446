"""Checks that each pass in a report still stands for the code, the environment and the golden of today."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, shown
from ci_gen.base.text import list_some
from ci_gen.compare.runs import compare
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.resolve import read_golden_of
from ci_gen.metrics.read import read_measurements
from ci_gen.plan.spec import JobSpec
from ci_gen.results.collect import folder_of
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import Record, records_of
from ci_gen.results.result import Cause, Result, Status

logger = logging.getLogger(__name__)


def results_for_working_tree(
    results: Sequence[Result], results_folder: Path, planner: InputPlanner, has_faults: bool
) -> list[Result]:
    """Return, for each job's latest result, the result that stands for the working tree.

    That is the result itself, the same marked as out of date, or an earlier one that had today's inputs.
    `has_faults` says that some recipes could not be read, so that a job may only seem to be gone.
    """
    checked = []
    for result in results:
        folder = folder_of(results_folder, result.id) or JobFolder.of(results_folder, result.id)
        current = _current_result(Record(result, folder), planner, has_faults)
        checked.append(_with_todays_quarantine(current, planner))
    if planner.is_in_ci and planner.snapshot.commit is None:
        # Without git, the results could not be compared with this checkout.
        return results_for_newest_code(checked)
    return checked


def results_for_newest_code(results: Sequence[Result]) -> list[Result]:
    """Mark the passes that ran other code than the newest result, for a report with no project at hand."""
    results_with_inputs = [result for result in results if result.job_inputs]
    if not results_with_inputs:
        return list(results)
    newest = max(results_with_inputs, key=lambda result: (result.finished_at, result.finished_ms))

    checked = []
    for result in results:
        is_checked_pass = result.status is Status.PASSED and result.job_inputs
        if is_checked_pass and _code_version(result) != _code_version(newest):
            result = _out_of_date(result, f"it ran other code than {newest.id}, which finished last")
        checked.append(result)
    return checked


def matches_todays_golden(record: Record, spec: JobSpec) -> bool:
    """Return whether the record's values pass against the job's golden as it is now."""
    checks = spec.case.checks
    try:
        golden = read_golden_of(spec)
        if golden is None or not record.result.candidates:
            return False
        reference = golden.reference(checks.metrics)
        for name in record.result.candidates:
            run = read_measurements(record.folder.path / Path(name).name, checks.wanted)
            verdict = compare(reference, run, checks, length=spec.case.train_steps)
            if not verdict.passed:
                return False
    except InputError:
        return False
    return True


def _current_result(latest: Record, planner: InputPlanner, has_faults: bool) -> Result:
    """Return the result that stands for one job now, given its latest record."""
    result = latest.result
    if result.status is Status.MISSING:
        return result
    if _ran_this_checkout_in_ci(result, planner):
        logger.debug("%s is up to date: a CI job ran this very checkout", result.id)
        return result

    rows = planner.rows_of(result.id)
    if result.status is Status.SKIPPED:
        if rows and not any(row.skip for row in rows):
            return _out_of_date(result, "it was skipped, and no longer would be")
        return result
    if result.status is not Status.PASSED:
        return _check_failure(latest, planner)

    if result.snapshot and not rows:
        if has_faults:
            return _out_of_date(result, "its recipe cannot be read now")
        removed = _out_of_date(result, "no recipe has this job now")
        return replace(removed, status=Status.SKIPPED)
    return _check_pass(latest, planner)


def _check_failure(latest: Record, planner: InputPlanner) -> Result:
    """Return the failure, with a note if its inputs have changed, or else an earlier pass with today's."""
    result = latest.result
    changes = planner.differences_from_now(result)
    if not changes and _has_been_accepted(latest, planner):
        note = "its values match the golden as it is now; add --judge-again to apply that without a new run"
        return replace(_with_note(result, note), accept=None)
    if not changes:
        return result
    logger.debug("%s did not pass, but had other inputs: %s", result.id, changes)
    earlier_pass = _earlier_pass(latest, planner)
    if earlier_pass:
        return earlier_pass

    result = _with_note(result, f"it ran with other inputs than today's; what changed: {changes}")
    if changes.in_working_tree and not planner.is_in_ci:
        result = replace(result, accept=None)
    return result


def _has_been_accepted(record: Record, planner: InputPlanner) -> bool:
    """Return whether values that could be accepted match a golden that has changed since."""
    result = record.result
    if not result.can_be_accepted or result.judged_by is None:
        return False
    spec = planner.spec_of(result)
    if spec is None or planner.criteria(spec).golden == result.judged_by.golden:
        return False
    return matches_todays_golden(record, spec)


def _check_pass(latest: Record, planner: InputPlanner) -> Result:
    """Return the pass if it still stands, and otherwise what takes its place."""
    result = latest.result
    reason = _why_out_of_date(latest, planner)
    if reason:
        return _earlier_pass(latest, planner) or _out_of_date(result, reason)

    logger.debug("%s is up to date: no change was found in its inputs, rules or golden", result.id)
    earlier = _earlier_run_with_todays_inputs(latest, planner)
    if earlier is None or earlier.result.status is Status.PASSED:
        return result
    return _pass_after_failure(latest, earlier, planner)


def _pass_after_failure(latest: Record, failed: Record, planner: InputPlanner) -> Result:
    """Return the result of a job that has passed, after a full run with the same inputs had failed."""
    failure = failed.result
    spec = planner.spec_of(failure)
    has_same_criteria = spec is None or planner.criteria(spec) == failure.judged_by

    if latest.result.is_lightweight:
        if has_same_criteria:
            return _in_place_of(latest, failed, "its latest run was lightweight, and compared nothing")
        reason = "it failed, and has had only a lightweight run since its golden or rules changed"
        return _out_of_date(failure, reason)

    if has_same_criteria and failure.cause is not Cause.MISSING_GOLDEN:
        note = f"the run before it failed on the same code: {failure.reason} ({failure.reproduce})"
        return _with_note(latest.result, note)
    return latest.result


def _why_out_of_date(record: Record, planner: InputPlanner) -> str | None:
    """Return why a pass no longer stands, or None if it does."""
    result = record.result
    if result.was_edited_meanwhile:
        return f"{list_some(result.changed_while_running, 3)} changed while it ran"

    changes = planner.differences_from_now(result)
    if changes:
        passed = "it passed"
        if result.commit:
            passed += f" at {result.commit[:10]}"
            if result.dirty:
                passed += " with edits"
        return f"{passed}, but with other inputs; what changed: {changes}"

    if result.judged_by is None:
        return None
    spec = planner.spec_of(result)
    if spec is None:
        return None
    criteria = planner.criteria(spec)
    if criteria.rules != result.judged_by.rules:
        return "it passed under other rules; add --judge-again to apply today's without a new run"
    depends_on_golden = result.golden is not None or result.against is None
    has_other_golden = criteria.golden != result.judged_by.golden
    if depends_on_golden and has_other_golden and not matches_todays_golden(record, spec):
        return "it passed against another golden; add --judge-again to apply today's without a new run"
    return None


def _earlier_pass(latest: Record, planner: InputPlanner) -> Result | None:
    """Return the newest run with today's inputs if that passed, as after a switch back to a branch."""
    earlier = _earlier_run_with_todays_inputs(latest, planner)
    if earlier is None or earlier.result.status is not Status.PASSED:
        return None
    if _why_out_of_date(earlier, planner):
        return None
    return _in_place_of(latest, earlier, "its latest run had other inputs")


def _earlier_run_with_todays_inputs(latest: Record, planner: InputPlanner) -> Record | None:
    """Return the newest full run before the latest that is of the same pipeline and had today's inputs."""
    earlier_records = itertools.islice(records_of(latest.folder), 1, None)
    for record in earlier_records:
        result = record.result
        if result.status not in (Status.PASSED, Status.FAILED, Status.CRASHED):
            continue
        if result.is_lightweight or result.was_edited_meanwhile:
            continue
        if result.job_inputs is None or result.run != latest.result.run:
            continue
        if not planner.differences_from_now(result):
            return record
    return None


def _ran_this_checkout_in_ci(result: Result, planner: InputPlanner) -> bool:
    """Return whether a CI job had the same commit and edits as this checkout.

    Such a result is not checked further, since the report's runner may be unable to resolve the job.
    """
    if result.job_inputs is None:
        return False
    code = result.job_inputs.code
    if not code.is_ci_checkout or not code.commit:
        return False
    return code.commit == planner.snapshot.commit and code.edits == planner.snapshot.edits


def _code_version(result: Result) -> object:
    """Return a value that is equal for results of the same code. In CI, untracked files do not count."""
    if result.job_inputs and result.is_from_ci:
        return result.commit, result.job_inputs.code.edits
    return result.snapshot


def _with_todays_quarantine(result: Result, planner: InputPlanner) -> Result:
    """Return the result as blocking or quarantined according to today's recipe."""
    if result.job_inputs is None:
        return result
    for row in planner.rows_of(result.id):
        if row.scope == result.scope:
            quarantine = str(row.block.quarantine) if row.block.quarantine else None
            return replace(result, blocking=row.blocking, quarantine=quarantine)
    return result


def _in_place_of(latest: Record, earlier: Record, reason: str) -> Result:
    """Return the earlier record's result, with paths that lead to its files from the latest one's folder."""
    result = earlier.result
    logger.debug("%s: the run of %s is reported, since %s", result.id, result.finished_at, reason)
    relative_folder = os.path.relpath(earlier.folder.path, latest.folder.path)
    attempts = tuple(replace(attempt, log=f"{relative_folder}/{attempt.log}") for attempt in result.attempts)
    # The report would look for candidates in the latest run's folder.
    result = replace(result, attempts=attempts, candidates=())
    note = f"{reason}, so this is the run of {result.finished_at}, in {shown(earlier.folder.path)}"
    return _with_note(result, note)


def _with_note(result: Result, note: str) -> Result:
    """Return the result with this note before its others."""
    return replace(result, notes=(note, *result.notes))


def _out_of_date(result: Result, reason: str) -> Result:
    """Return the result marked as out of date, without verdicts and notes that would read as today's."""
    logger.debug("%s is out of date: %s", result.id, reason)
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
