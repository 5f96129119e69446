"""`ci-gen launch`: runs one job and judges its metrics."""

from __future__ import annotations

import click

from ci_gen.cli.dry_run import print_dry_run
from ci_gen.cli.options import judge_again_option, run_options, selection_options
from ci_gen.cli.output import emit
from ci_gen.cli.progress import LogDisplay
from ci_gen.cli.selection import choose_jobs, only_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.launch.run_jobs import run_jobs
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection
from ci_gen.reports.terminal import result_text
from ci_gen.results.result import Result


@click.command("launch")
@selection_options
@run_options
@click.option("--dry-run", is_flag=True, help="Print what would be submitted, and submit nothing.")
@judge_again_option
def command(selection: Selection, options: RunOptions, dry_run: bool, judge_again: bool) -> int:
    """Run one job, show its log, and judge its metrics. This is the command that CI jobs call.

    \b
    Exit codes: 0 passed or skipped, 1 wrong numbers or no golden, 2 bad input,
    3 crashed, 75 cluster fault, 130 or 143 cancelled.

    \b
    Example:
      ci-gen launch gpt/tiny/dev/dgx_h100 --scope mr --cluster local
    """
    project = open_project()
    jobs = choose_jobs(project, selection, options)
    job = only_job(jobs, "Name one by its id, or use 'ci-gen run'.")
    if dry_run:
        print_dry_run([job], project, options, with_headings=False)
        return 0

    with stop_on_signals() as stop:
        outcomes = run_jobs([job], project, options, stop.event, LogDisplay(), again=judge_again)
    if not outcomes:
        return stop.exit_code or 0  # A signal came before the job began.
    outcome = outcomes[0]
    if not isinstance(outcome, Result):
        raise outcome

    text = result_text(outcome)
    if outcome.attempts:
        text = f"\n{text}"  # A blank line sets it off from the job's log.
    emit(text)
    return stop.exit_code or outcome.status.exit_code
