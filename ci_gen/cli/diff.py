"""`ci-gen diff`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import click

from ci_gen.base.errors import Problem
from ci_gen.base.records import to_json
from ci_gen.changes.checks_less import checks_less
from ci_gen.changes.jobs import JobChange, Revision, branch_point, job_changes
from ci_gen.cli.options import selection_options
from ci_gen.cli.output import emit, emit_json, format_option, warn
from ci_gen.cli.selection import open_project
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection, select
from ci_gen.reports.remarks import grouped, remark_lines
from ci_gen.reports.settings import value_change

_MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


@click.command("diff")
@click.argument("revision", metavar="REV")
@selection_options
@format_option("terminal", "json")
def command(revision: str, selection: Selection, output_format: str) -> None:
    """List the jobs that the working tree adds, removes or alters since REV, and what that costs.

    For the golden values, see 'ci-gen golden diff'.

    \b
    Example:
      ci-gen diff origin/main --scope mr
    """
    project = open_project()
    faults: list[Problem] = []
    with project_at(project.config, branch_point(project.config.root, revision), faults) as old:
        warn(replace(fault, remedy="That part of the old revision is left out.") for fault in faults)
        # A name needs to be known at only one of the two revisions.
        then = Revision(old, select(old, selection, also_known=project)) if old else None
        now = Revision(project, select(project, selection, also_known=old))
        changes = job_changes(then, now, RunOptions())
        weaker = grouped(checks_less(then, now, changes) if then else ())
    hours = sum(change.gpu_hours for change in changes)
    if output_format == "json":
        jobs = [_record(change) for change in changes]
        emit_json({"jobs": jobs, "gpu_hours_change": round(hours, 4), "checks_less": to_json(weaker)})
        return
    for change in changes:
        mark, colour = _MARKS[change.kind]
        cost = f", {change.gpu_hours:+,.1f} GPU-hours" if change.gpu_hours else ""
        emit(f"{click.style(f'{mark} {change.job.id}', fg=colour)} ({change.job.scope}{cost})")
        for name, (before, after) in change.settings.items():
            emit(f"    {value_change(name, before, after)}")
    counts = Counter(change.kind for change in changes)
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in _MARKS)
    emit(
        f"\n{totals}; {hours:+,.1f} GPU-hours"
        if changes
        else f"No job's settings have changed since {revision}."
    )
    if weaker:
        emit("\n".join([click.style("\nIt checks less:", fg="red"), *remark_lines(weaker)]))


def _record(change: JobChange) -> dict[str, Any]:
    return {
        "id": change.job.id,
        "scope": change.job.scope,
        "change": change.kind,
        "gpu_hours_change": round(change.gpu_hours, 4),
        "settings": {name: {"before": old, "after": new} for name, (old, new) in change.settings.items()},
    }
