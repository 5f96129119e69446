"""Chooses, among the stored records of each job, the one whose values `golden accept` would take."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.base.errors import InputError
from ci_gen.base.text import list_some
from ci_gen.compare.verdict import Finding
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.up_to_date import matches_todays_golden
from ci_gen.plan.job import Job
from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import Differences
from ci_gen.results.records import Record, records_of
from ci_gen.results.result import Result, Status

logger = logging.getLogger(__name__)

_MAX_LISTED = 10  # Files, settings or packages in one message.


@dataclass(frozen=True)
class Offer:
    """A job's record, as a source of new golden values."""

    job: Job  # The row of the scope that it ran in.
    record: Record
    out_of_date: str = ""  # Why its values are not those of the working tree, if they are not.
    warnings: tuple[str, ...] = ()
    fails_now: bool = False  # It passed against an earlier golden, but fails against today's.

    @property
    def result(self) -> Result:
        return self.record.result


@dataclass(frozen=True)
class _ComparedRecord:
    """A record, and how its inputs differ from those that the job would get now."""

    record: Record
    differences: Differences | None  # None if the result does not say which code ran.

    @property
    def result(self) -> Result:
        return self.record.result

    @property
    def out_of_date(self) -> str:
        """Why its values are not those of the working tree, or an empty string if they are."""
        if self.result.was_edited_meanwhile:
            return f"{list_some(self.result.changed_while_running, _MAX_LISTED)} changed while it ran"
        if self.differences is None or not self.differences.in_working_tree:
            return ""
        listed = list_some([*self.differences.files, *self.differences.settings], _MAX_LISTED)
        return f"no run matches the working tree. The newest one differs in: {listed}"


def offers(rows: Sequence[Job], planner: InputPlanner, *, only_latest: bool = False) -> list[Offer]:
    """Return an offer for each of the jobs that has a record.

    It is the newest record that matches the working tree, if there is one. With `only_latest`, it is
    what the job's folder shows, whichever code that ran.
    """
    results = planner.resolver.project.config.results
    rows_by_id: dict[str, list[Job]] = {}
    for row in rows:
        rows_by_id.setdefault(row.id, []).append(row)

    chosen = []
    for job_id, job_rows in rows_by_id.items():
        records = list(records_of(JobFolder.of(results, job_id)))
        if not records:
            continue
        offer = Offer(job_rows[0], records[0])
        if not only_latest:
            offer = _choose_record(job_rows[0], records, planner)
        logger.debug("%s offers its run that ended at %s", job_id, offer.result.finished_at)
        chosen.append(replace(offer, job=_row_of_scope(job_rows, offer.result.scope)))
    return chosen


def _row_of_scope(rows: Sequence[Job], scope: str) -> Job:
    """Return a job's row in this scope, or its first row if it has none there."""
    for row in rows:
        if row.scope == scope:
            return row
    return rows[0]


def _choose_record(job: Job, records: Sequence[Record], planner: InputPlanner) -> Offer:
    """Return the best offer among a job's records, which are listed newest first."""
    compared: list[_ComparedRecord] = []
    for record in records:
        if not _is_full_run(record.result):
            continue
        differences = planner.differences_from_now(record.result)
        # A result that does not say which code ran would match any, so it counts only if it is the newest.
        if differences is not None or not compared:
            compared.append(_ComparedRecord(record, differences))

    matching = [entry for entry in compared if not entry.out_of_date]
    if matching:
        # Values from today's packages will still pass tomorrow, so they come before newer ones.
        same_environment = [entry for entry in matching if not entry.differences]
        preferred = _prefer_todays_variables(same_environment or matching, planner)
        return _offer_newest(job, preferred, planner)

    # Nothing matches. The newest run is named, unless an earlier one has values that --force could take.
    newest = records[0]
    if compared and (_is_full_run(newest.result) or compared[0].result.candidates):
        return Offer(job, compared[0].record, out_of_date=compared[0].out_of_date)
    return Offer(job, newest)


def _is_full_run(result: Result) -> bool:
    """Return whether the run was meant to measure the job's values, and was allowed to."""
    if result.status not in (Status.PASSED, Status.FAILED, Status.CRASHED):
        return False
    if result.is_lightweight or "--against" in result.options:
        return False
    if not result.stopped or "--fail-fast" not in result.options:
        return True

    # A NaN would have stopped it without --fail-fast too.
    for verdict in result.verdicts:
        if any(failure.finding is Finding.NOT_FINITE for failure in verdict.failures):
            return True
    return False


def _prefer_todays_variables(
    matching: Sequence[_ComparedRecord], planner: InputPlanner
) -> Sequence[_ComparedRecord]:
    """Narrow several failures against one golden to one that ran with today's environment variables.

    The others were experiments. If the newest record is not such an experiment, all records are returned.
    """
    newest = matching[0].result
    if newest.status is not Status.FAILED or planner.has_todays_variables(newest):
        return matching
    for entry in matching[1:]:
        result = entry.result
        if result.status is not Status.FAILED or not result.has_values:
            continue
        if result.judged_by == newest.judged_by and planner.has_todays_variables(result):
            return [entry]
    return matching


def _offer_newest(job: Job, matching: Sequence[_ComparedRecord], planner: InputPlanner) -> Offer:
    """Offer the newest matching record, or the failure before it if the newer runs crashed without values."""
    chosen = matching[0]
    warnings = []
    if chosen.result.status is Status.CRASHED and not chosen.result.candidates:
        finished = [entry for entry in matching if entry.result.status is not Status.CRASHED]
        if finished and finished[0].result.status is Status.FAILED and finished[0].result.has_values:
            warnings.append(f"a later run of the same code crashed: {chosen.result.reason}")
            chosen = finished[0]

    if chosen.differences is None:
        warnings.append("its result does not say exactly which code ran. Check that it was this code.")
    elif chosen.differences:
        listed = list_some(chosen.differences.environment, _MAX_LISTED)
        warnings.append(f"the environment has changed since it ran: {listed}")
    return Offer(job, chosen.record, warnings=tuple(warnings), fails_now=_fails_now(chosen.record, planner))


def _fails_now(record: Record, planner: InputPlanner) -> bool:
    """Return whether the record passed against an earlier golden, but its values fail against today's."""
    result = record.result
    if result.status is not Status.PASSED or not result.candidates or not result.judged_by:
        return False
    try:
        spec = planner.spec_of(result)
    except InputError:
        return False
    if spec is None or planner.criteria(spec).golden == result.judged_by.golden:
        return False
    return not matches_todays_golden(record, spec)
