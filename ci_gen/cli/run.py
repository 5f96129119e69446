"""`ci-gen run`: runs a selection of jobs, several at once."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import click

from ci_gen.base.errors import CiGenError, InputError
from ci_gen.cli.dry_run import print_dry_run
from ci_gen.cli.options import judge_again_option, like_option, run_options, selection_options
from ci_gen.cli.output import emit, note
from ci_gen.cli.progress import ProgressDisplay
from ci_gen.cli.report import add_notes_from_history
from ci_gen.cli.selection import choose_rows, narrow_to_failures_like, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.launch import run_jobs
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection, check_jobs_can_run, one_row_per_id
from ci_gen.reports.terminal import summary_text
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import records_of
from ci_gen.results.result import Result, Status, worst_exit_code

logger = logging.getLogger(__name__)

_EXIT_BAD_INPUT = 2


@click.command("run")
@selection_options
@run_options
@click.option("--failed", is_flag=True, help="Select only the jobs whose last run did not pass.")
@like_option
@click.option(
    "--parallel",
    "-j",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run this many jobs at once. The default is 100 on a scheduler, and one for each core on this "
    "machine.",
)
@click.option("--dry-run", is_flag=True, help="Print what each job would submit, and submit nothing.")
@judge_again_option
def command(
    selection: Selection,
    options: RunOptions,
    failed: bool,
    like: str | None,
    parallel: int | None,
    dry_run: bool,
    judge_again: bool,
) -> int:
    """Run the selected jobs, several at once, and judge their metrics.

    It exits with the code that 'ci-gen launch' would give for the worst job. Jobs that are allowed to fail do
    not count.

    \b
    Example:
      ci-gen run --scope mr --cluster local
    """
    project = open_project()
    if like:
        selection = narrow_to_failures_like(like, selection)
    rows = choose_rows(project, selection, options)
    if failed or like:
        rows = _rows_that_last_failed(rows, project.config.results, options)
    check_jobs_can_run(rows)
    jobs = one_row_per_id(rows, selection.scope)
    if not jobs:
        emit("No job of this selection has a red result." if failed else "No job matches this selection.")
        return 0
    if dry_run:
        print_dry_run(jobs, project, options, with_headings=True)
        return 0

    jobs = _longest_first(jobs, project)
    with stop_on_signals() as stop, contextlib.closing(ProgressDisplay(len(jobs))) as progress:
        outcomes = run_jobs.run_jobs(
            jobs, project, options, stop.event, progress, parallel, again=judge_again
        )
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    errors = [outcome for outcome in outcomes if isinstance(outcome, CiGenError)]
    _print_summary(jobs, results, errors, options)

    history_setting = project.config.document.get("history")
    if history_setting and not judge_again:
        from ci_gen.history.add import add_to_history

        add_to_history(project.config.root, history_setting, results, os.environ, note)
    return stop.exit_code or _exit_code(results, errors)


def _rows_that_last_failed(rows: Sequence[Job], results_folder: Path, options: RunOptions) -> list[Job]:
    """Return the rows of the jobs whose last run did not pass.

    If a job has a row of the scope that it failed in, its other rows are left out.
    """
    failed_scope_by_id: dict[str, str] = {}
    for job_id in dict.fromkeys(row.id for row in rows):
        folder = JobFolder.of(results_folder, job_id)
        if not _last_run_failed(folder, options):
            continue
        try:
            failed_scope_by_id[job_id] = folder.read_result().scope
        except InputError:
            failed_scope_by_id[job_id] = ""
    logger.debug("the last run of %d jobs did not pass", len(failed_scope_by_id))

    failed_rows = [row for row in rows if row.id in failed_scope_by_id]
    ids_with_failed_scope = {row.id for row in failed_rows if row.scope == failed_scope_by_id[row.id]}
    chosen = []
    for row in failed_rows:
        if row.scope == failed_scope_by_id[row.id] or row.id not in ids_with_failed_scope:
            chosen.append(row)
    return chosen


def _last_run_failed(folder: JobFolder, options: RunOptions) -> bool:
    """Say whether a job's last run did not pass.

    A lightweight pass compared nothing, so it does not hide the failure of an earlier full run, unless the
    new run is lightweight too.
    """
    if folder.is_red():
        return True
    if options.enable_lightweight_mode:
        return False
    for record in records_of(folder):  # newest first
        if not record.result.is_lightweight:
            return record.result.status.exit_code != 0
    return False


def _longest_first(jobs: list[Job], project: Project) -> list[Job]:
    """Sort the jobs by their duration in the history, so that no long job runs alone at the end.

    A job that the history lacks counts with its time limit. Without a history, the order stays.
    """
    history_setting = project.config.document.get("history")
    if not history_setting:
        return jobs
    from ci_gen.history.lookup import expected_seconds

    repeats_by_id = {job.id: job.n_repeat for job in jobs}
    seconds_by_id = expected_seconds(project.config.root, history_setting, repeats_by_id, note)
    logger.debug("starting the longest jobs first; the history has %d of %d", len(seconds_by_id), len(jobs))
    return sorted(jobs, key=lambda job: -seconds_by_id.get(job.id, job.time_limit))


def _print_summary(
    jobs: Sequence[Job], results: list[Result], errors: Sequence[CiGenError], options: RunOptions
) -> None:
    """Print the summary of the results, and then what it does not cover, such as errors."""
    if results:
        emit(f"\n{summary_text(add_notes_from_history(results))}")
    for reason in _unplanned_skip_reasons(jobs, results):
        emit(f"{reason[0].upper()}{reason[1:]}.")
    if options.record_checkpoints:
        emit("Checkpoints are kept in .scratch/ in the results folder, or in the cluster's workdir.")
    not_begun = len(jobs) - len(results) - len(errors)
    if not_begun:
        emit(f"{not_begun} of the jobs did not begin.")
    distinct_messages = dict.fromkeys(str(error) for error in errors)
    for message in distinct_messages:
        note(message)


def _unplanned_skip_reasons(jobs: Sequence[Job], results: Sequence[Result]) -> list[str]:
    """Return the distinct reasons for which jobs were skipped, other than those that their recipes give.

    For example, `--against` skips every job if the working tree has the same files as the base.
    """
    all_reasons = {result.reason for result in results if result.status is Status.SKIPPED}
    planned_reasons = {job.skip for job in jobs}
    return sorted(all_reasons - planned_reasons)


def _exit_code(results: Sequence[Result], errors: Sequence[CiGenError]) -> int:
    """Return the code for bad input if a job had any, else that of the worst result, else of an error."""
    error_codes = [error.exit_code for error in errors]
    if _EXIT_BAD_INPUT in error_codes:
        return _EXIT_BAD_INPUT
    return worst_exit_code(results) or max(error_codes, default=0)
