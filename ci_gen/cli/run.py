"""`ci-gen run`."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import click

from ci_gen.base.errors import CiGenError, InputError, Problem
from ci_gen.cli.options import judge_again_option, like_option, run_options, selection_options
from ci_gen.cli.output import emit, note, warn
from ci_gen.cli.progress import ProgressDisplay
from ci_gen.cli.report import with_background
from ci_gen.cli.selection import choose_rows, narrowed_to_failures_like, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.launch import resolve, run_jobs
from ci_gen.launch.notes import before_running
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection, distinct, refuse_faulty
from ci_gen.reports.terminal import summary_text
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import records_of
from ci_gen.results.result import Result, Status, worst_exit_code


@click.command("run")
@selection_options
@run_options
@click.option("--failed", is_flag=True, help="Only the jobs whose last result was red.")
@like_option
@click.option(
    "--parallel",
    "-j",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many jobs at once. Default: 100 on a scheduler, one a core on this machine.",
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
    """Run a selection of jobs, several at once. Exits as the worst blocking job did.

    \b
    Example:
      ci-gen run --scope mr --cluster local
    """
    project = open_project()
    if like:
        selection = narrowed_to_failures_like(like, selection)
    rows = choose_rows(project, selection, options)
    if failed or like:
        rows = _last_red(rows, project.config.results, options)
    refuse_faulty(rows)
    jobs = distinct(rows, selection.scope)
    if not jobs:
        emit("No job of this selection has a red result." if failed else "No job matches this selection.")
        return 0
    if dry_run:
        return print_dry_run(jobs, project, options, headed=True)
    jobs = _longest_first(jobs, project)
    with stop_on_signals() as stop, contextlib.closing(ProgressDisplay(len(jobs))) as progress:
        outcomes = run_jobs.run_jobs(
            jobs, project, options, stop.event, progress, parallel, again=judge_again
        )
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    errors = [outcome for outcome in outcomes if isinstance(outcome, CiGenError)]
    if results:
        emit(f"\n{summary_text(with_background(results))}")
    skipped = [result for result in results if result.status is Status.SKIPPED]
    for reason in {result.reason for result in skipped} - {job.skip for job in jobs}:
        emit(f"{reason[0].upper()}{reason[1:]}.")
    if options.record_checkpoints:
        emit("Checkpoints are kept in .scratch/ in the results folder, or in the cluster's workdir.")
    if not_begun := len(jobs) - len(outcomes):
        emit(f"{not_begun} of the jobs did not begin.")
    for message in dict.fromkeys(map(str, errors)):
        note(message)
    if (setting := project.config.document.get("history")) and not judge_again:
        from ci_gen.history.add import keep

        keep(project.config.root, setting, results, os.environ, note)
    codes = [error.exit_code for error in errors]
    return stop.exit_code or (2 if 2 in codes else worst_exit_code(results) or max(codes, default=0))


def _longest_first(jobs: list[Job], project: Project) -> list[Job]:
    """So that no long job runs alone at the end. One that history lacks may take its whole limit."""
    if not (setting := project.config.document.get("history")):
        return jobs
    from ci_gen.history.lookup import expected_seconds

    seconds = expected_seconds(project.config.root, setting, {job.id: job.n_repeat for job in jobs}, note)
    return sorted(jobs, key=lambda job: -seconds.get(job.id, job.time_limit))


def _last_red(rows: list[Job], results: Path, options: RunOptions) -> list[Job]:
    """Each in the scope that it ran in, if the selection has that."""
    folders = {row.id: JobFolder.of(results, row.id) for row in rows}
    red = {job_id: "" for job_id, folder in folders.items() if _is_red(folder, options)}
    for job_id in red:
        with contextlib.suppress(InputError):
            red[job_id] = folders[job_id].read_result().scope
    same_scope = {row.id for row in rows if red.get(row.id) == row.scope}
    return [row for row in rows if row.id in red and (row.scope == red[row.id] or row.id not in same_scope)]


def _is_red(folder: JobFolder, options: RunOptions) -> bool:
    """A lightweight pass compared nothing, so for a full run the last full result counts."""
    if folder.is_red():
        return True
    if options.enable_lightweight_mode:
        return False
    full_runs = (record.result for record in records_of(folder) if not record.result.is_lightweight)
    last = next(full_runs, None)
    return last is not None and last.status.exit_code != 0


def print_dry_run(jobs: list[Job], project: Project, options: RunOptions, headed: bool) -> int:
    resolved = resolve.dry_run(jobs, project, options)
    problems: list[Problem] = []
    for one in resolved:
        try:
            resolve.golden_of(one.spec)
        except InputError as error:
            problems += error.problems
    warn(problems)
    warn(warning for one in resolved for warning in before_running(one.spec))
    for one in resolved:
        head = click.style(f"===== {one.spec.job.id} on {one.spec.cluster.name}\n", bold=True)
        emit(head + one.request if headed else one.request)
    for job in (job for job in jobs if job.skip):
        emit(click.style(f"{'===== ' * headed}{job.id} would be skipped: {job.skip}", bold=headed))
    return 0
