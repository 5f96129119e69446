"""`ci-gen launch`."""

from __future__ import annotations

import os

import click

from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, warn
from ci_gen.cli.selection import choose_jobs, only_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.launch import job as advice
from ci_gen.launch import job as launcher
from ci_gen.launch.definitions import restore_definitions
from ci_gen.launch.prepare import prepare
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection
from ci_gen.reports.terminal import result_text
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import run_id
from ci_gen.submit.interface import Context


@click.command("launch")
@selection_options
@run_options
@click.option("--dry-run", is_flag=True, help="Print what would be submitted, and submit nothing.")
def command(selection: Selection, options: RunOptions, dry_run: bool) -> int:
    """Run one job to its verdict, showing its log. This is what CI jobs call.

    \b
    Exit codes: 0 passed or skipped, 1 wrong numbers or no golden, 2 bad input,
    3 crashed, 75 cluster fault, 130 or 143 cancelled.

    \b
    Example:
      ci-gen launch gpt/tiny/dev/dgx_h100 --scope mr --cluster local
    """
    project = open_project()
    job = only_job(choose_jobs(project, selection, options), "Name one by its id, or use 'ci-gen run'.")
    config = project.config
    if not dry_run:
        restore_definitions(config.results)
        JobFolder.of(config.results, job.id).forget_pass()
    with stop_on_signals() as stop:
        context = Context(
            root=config.root,
            run=run_id(os.environ),
            env=os.environ,
            stop=stop.event,
            on_status=lambda text: emit(f"ci-gen: {text}"),
            on_log=lambda text: click.echo(text, nl=False, color=True),
            keep_checkpoints=options.record_checkpoints,
        )
        if job.skip and dry_run:
            emit(f"{job.id} would be skipped: {job.skip}")
            return 0
        if job.skip:
            result = launcher.skip(job, options, config.results, context)
        else:
            prepared = prepare(job, project, Cases(config), options)
            if dry_run:
                warn([*prepared.verdict_problems(), *advice.before_running(prepared)])
                emit(launcher.dry_run(prepared, config.results, context))
                return 0
            result = launcher.launch(prepared, config.results, context)
    emit(f"\n{result_text(result)}" if result.attempts else result_text(result))
    return stop.exit_code or result.status.exit_code
