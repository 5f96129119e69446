"""Chooses the record of each job whose values `golden accept` would take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.base.errors import InputError
from ci_gen.base.text import some
from ci_gen.compare.verdict import Finding
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.up_to_date import matches_todays_golden
from ci_gen.plan.job import Job
from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import Differences
from ci_gen.results.records import Record, records_of
from ci_gen.results.result import Result, Status

_LISTED = 10
_Compared = tuple[Record, Differences | None]  # with how its inputs differ from today's


@dataclass(frozen=True)
class Offer:
    """A record, as a source of new golden values."""

    job: Job  # the row of the scope that it ran in
    record: Record
    out_of_date: str = ""  # why its values are not those of the working tree
    warnings: tuple[str, ...] = ()
    fails_now: bool = False  # it passed, but against another golden than today's

    @property
    def result(self) -> Result:
        return self.record.result


def offers(rows: Sequence[Job], planner: InputPlanner, *, only_latest: bool = False) -> list[Offer]:
    """Return an offer for each of the jobs that has a record.

    It is the newest record that matches the working tree, if there is one. With `only_latest`, it is
    what the job's folder shows, whichever code that ran.
    """
    results = planner.resolver.project.config.results
    rows_by_id: dict[str, list[Job]] = {}
    for row in rows:
        rows_by_id.setdefault(row.id, []).append(row)
    found = []
    for job_id, own_rows in rows_by_id.items():
        records = list(records_of(JobFolder.of(results, job_id)))
        if not records:
            continue
        offer = Offer(own_rows[0], records[0]) if only_latest else _choose(own_rows[0], records, planner)
        row = next((row for row in own_rows if row.scope == offer.result.scope), own_rows[0])
        found.append(replace(offer, job=row))
    return found


def _choose(job: Job, records: Sequence[Record], planner: InputPlanner) -> Offer:
    full_runs = [record for record in records if _tells_the_values(record.result)]
    compared = [(record, planner.differences_from_now(record.result)) for record in full_runs]
    # A result that does not say which code ran would match any, so it counts only as the newest.
    compared = compared[:1] + [(record, changes) for record, changes in compared[1:] if changes is not None]
    matching = [(record, changes) for record, changes in compared if not _why_not(record.result, changes)]
    if matching:
        # Values from today's packages will still pass tomorrow, so they come before newer ones.
        same_environment = [pair for pair in matching if not pair[1]]
        return _best(job, _todays_variables_first(same_environment or matching, planner), planner)
    # Nothing matches. The newest run is named, unless an earlier one has values that --force could take.
    newest = records[0].result
    if not compared or not (_tells_the_values(newest) or compared[0][0].result.candidates):
        return Offer(job, records[0])
    record, changes = compared[0]
    return Offer(job, record, out_of_date=_why_not(record.result, changes))


def _todays_variables_first(matching: Sequence[_Compared], planner: InputPlanner) -> Sequence[_Compared]:
    """Of several failures against one golden, prefer one with today's variables. The rest were trials."""
    newest = matching[0][0].result
    if newest.status is not Status.FAILED or planner.has_todays_variables(newest):
        return matching
    for pair in matching[1:]:
        result = pair[0].result
        is_alternative = (
            result.status is Status.FAILED and result.has_values and result.judged_by == newest.judged_by
        )
        if is_alternative and planner.has_todays_variables(result):
            return [pair]
    return matching


def _best(job: Job, matching: Sequence[_Compared], planner: InputPlanner) -> Offer:
    (record, changes), warnings = matching[0], []
    if record.result.status is Status.CRASHED and not record.result.candidates:
        finished = next((pair for pair in matching if pair[0].result.status is not Status.CRASHED), None)
        if finished and finished[0].result.status is Status.FAILED and finished[0].result.has_values:
            warnings.append(f"a later run of the same code crashed: {record.result.reason}")
            record, changes = finished
    if changes:
        warnings.append(f"the environment has changed since it ran: {some(changes.environment, _LISTED)}")
    if changes is None:
        warnings.append("its result does not say exactly which code ran. Check that it was this code.")
    return Offer(job, record, warnings=tuple(warnings), fails_now=_fails_now(record, planner))


def _tells_the_values(result: Result) -> bool:
    """Say whether the run was meant to measure the job's values, and was allowed to."""
    if result.status not in (Status.PASSED, Status.FAILED, Status.CRASHED):
        return False
    if result.is_lightweight or "--against" in result.options:
        return False
    findings = {metric.finding for verdict in result.verdicts for metric in verdict.failures}
    was_cut_short = result.stopped and "--fail-fast" in result.options and Finding.NOT_FINITE not in findings
    return not was_cut_short


def _why_not(result: Result, changes: Differences | None) -> str:
    """Say why the result's values are not those of the working tree."""
    if result.was_edited_meanwhile:
        return f"{some(result.changed_while_running, _LISTED)} changed while it ran"
    if changes is None or not changes.in_working_tree:
        return ""
    listed = some([*changes.files, *changes.settings], _LISTED)
    return f"no run matches the working tree. The newest one differs in: {listed}"


def _fails_now(record: Record, planner: InputPlanner) -> bool:
    result = record.result
    if result.status is not Status.PASSED or not (result.candidates and result.judged_by):
        return False
    try:
        spec = planner.spec_of(result)
    except InputError:
        return False
    if spec is None or planner.criteria(spec).golden == result.judged_by.golden:
        return False
    return not matches_todays_golden(record, spec)
