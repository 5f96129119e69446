"""`ci-gen list`."""

from __future__ import annotations

import json

import click

from ci_gen.base.errors import bad_input
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, format_option, note, warn
from ci_gen.cli.selection import choose_rows, open_project
from ci_gen.launch.costs import estimate_costs, past_durations
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.selection import Selection
from ci_gen.reports.job_list import job_record, preview_text


@click.command("list")
@selection_options
@run_options
@click.option("--why", is_flag=True, help="With --changed-since: say why each job is kept or dropped.")
@format_option("terminal", "json")
def command(selection: Selection, options: RunOptions, why: bool, output_format: str) -> None:
    """Preview the jobs, with the most GPU-hours that they can cost and, with a history, those to expect.

    \b
    Example:
      ci-gen list --scope mr --platform dgx_h100
    """
    if why:
        _explain(selection, options, output_format)
        return
    project = open_project()
    rows = choose_rows(project, selection, options)
    warn(row.fault for row in rows if row.fault)
    hours = estimate_costs(rows, project, options, past_durations(project, rows, note))
    if output_format == "json":
        records = (job_record(*pair, project.config, options) for pair in zip(rows, hours, strict=True))
        # One job a line: as readable as indenting, and many times faster.
        lines = ",\n".join(map(json.dumps, records))
        emit(f"[\n{lines}\n]" if rows else "[]")
    else:
        emit(preview_text(rows, hours, options))


def _explain(selection: Selection, options: RunOptions, output_format: str) -> None:
    from ci_gen.changes.affected import decide
    from ci_gen.cli.output import emit_json

    if not selection.changed_since:
        raise bad_input("--why explains --changed-since", "Give --changed-since REV too.")
    project = open_project()
    check_clusters(project.config, options)
    decisions = decide(project, selection, options)
    if output_format == "json":
        emit_json(
            [{"id": d.job.id, "scope": d.job.scope, "kept": d.keep, "reason": d.reason} for d in decisions]
        )
        return
    for decision in decisions:
        word = "kept   " if decision.keep else "dropped"
        emit(f"{word} {decision.job.id} ({decision.job.scope})\n          {decision.reason}")
