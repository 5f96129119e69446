"""`ci-gen list`: previews the selected jobs and their cost. It is the default command."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import click

from ci_gen.base.errors import bad_input
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, emit_json, format_option, note, warn
from ci_gen.cli.selection import choose_rows, open_project
from ci_gen.launch.costs import estimate_costs, past_durations
from ci_gen.plan.options import RunOptions, check_clusters
from ci_gen.plan.selection import Selection
from ci_gen.reports.job_list import job_record, preview_text


@click.command("list")
@selection_options
@run_options
@click.option("--why", is_flag=True, help="With --changed-since, say why each job is kept or dropped.")
@format_option("terminal", "json")
def command(selection: Selection, options: RunOptions, why: bool, output_format: str) -> None:
    """Preview the selected jobs and the most GPU-hours that they can cost, without running them.

    If the project keeps a history, it also shows the GPU-hours to expect.

    \b
    Example:
      ci-gen list --scope mr --platform dgx_h100
    """
    if why:
        _print_reasons(selection, options, output_format)
        return
    project = open_project()
    rows = choose_rows(project, selection, options)
    warn(row.fault for row in rows if row.fault)
    durations = past_durations(project, rows, note)
    costs = estimate_costs(rows, project, options, durations)

    if output_format == "json":
        # This is a generator, since the records of many jobs take more memory than their text.
        records = (
            job_record(row, cost, project.config, options) for row, cost in zip(rows, costs, strict=True)
        )
        emit(_json_with_one_record_a_line(records))
    else:
        emit(preview_text(rows, costs, options))


def _json_with_one_record_a_line(records: Iterable[dict[str, Any]]) -> str:
    """Return the records as a JSON array. This is as readable as indenting, and many times faster."""
    lines = ",\n".join(map(json.dumps, records))
    if not lines:
        return "[]"
    return f"[\n{lines}\n]"


def _print_reasons(selection: Selection, options: RunOptions, output_format: str) -> None:
    """Print why `--changed-since` keeps or drops each job."""
    from ci_gen.changes.changed_since import decide_jobs

    if not selection.changed_since:
        raise bad_input("--why explains --changed-since", "Give --changed-since REV too.")
    project = open_project()
    check_clusters(project.config, options)
    decisions = decide_jobs(project, selection, options)

    if output_format == "json":
        records = []
        for decision in decisions:
            job = decision.job
            records.append(
                {"id": job.id, "scope": job.scope, "kept": decision.keep, "reason": decision.reason}
            )
        emit_json(records)
        return
    for decision in decisions:
        verb = "kept" if decision.keep else "dropped"
        emit(f"{verb:<7} {decision.job.id} ({decision.job.scope})")
        emit(f"          {decision.reason}")
