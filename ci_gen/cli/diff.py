"""`ci-gen diff`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from ci_gen.base import git
from ci_gen.base.errors import Problem
from ci_gen.base.records import to_json
from ci_gen.changes.findings import concerns
from ci_gen.changes.jobs import JobChange, Revision, job_changes
from ci_gen.changes.pipeline_files import pipeline_findings
from ci_gen.changes.project_edits import project_findings
from ci_gen.cli.options import selection_options
from ci_gen.cli.output import emit, emit_json, format_option, note, warn
from ci_gen.cli.selection import open_project
from ci_gen.launch.costs import estimate_costs, past_durations
from ci_gen.plan.at_commit import project_at
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection, select
from ci_gen.reports.escaping import gpu_hours
from ci_gen.reports.job_list import Cost
from ci_gen.reports.remarks import remark_lines
from ci_gen.reports.review import Concern, unproven_heading
from ci_gen.reports.settings import value_change

_MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


@click.command("diff")
@click.argument("revision", metavar="REV")
@selection_options
@format_option("terminal", "json")
def command(revision: str, selection: Selection, output_format: str) -> None:
    """List the jobs that the working tree adds, removes or alters since REV, and what that costs.

    Then list each change to a test or a pipeline that is not provably equal or stricter.
    For the golden values, see 'ci-gen golden diff'.

    \b
    Example:
      ci-gen diff origin/main --scope mr
    """
    project = open_project()
    faults: list[Problem] = []
    commit = git.require_commit(project.config.root, revision)
    # As in a merge request, what only the revision's own branch has changed does not count.
    base = git.merge_base(project.config.root, commit) or commit
    with project_at(project.config, base, faults) as old:
        warn(replace(fault, hint="That part of the old revision is left out.") for fault in faults)
        # A name needs to be known at only one of the two revisions.
        then = Revision(old, select(old, selection, also_known=project)) if old else None
        now = Revision(project, select(project, selection, also_known=old))
        changes = job_changes(then, now, RunOptions())
        findings = list(project_findings(then, now, selection))
        hours = _cost_changes(changes, old, project)
    listed = concerns([*findings, *pipeline_findings(project.config, base)])
    is_known = any(cost.expected is not None for cost in hours)
    total = Cost(sum(cost.most for cost in hours), sum(cost.likely for cost in hours) if is_known else None)
    if output_format == "json":
        jobs = list(map(_record, changes, hours))
        emit_json({"jobs": jobs, **_cost_record(total), "checks_less": to_json(listed)})
        return
    for change, cost in zip(changes, hours, strict=True):
        mark, colour = _MARKS[change.kind]
        costly = f", {_cost_text(cost)}" if cost.most or cost.expected else ""
        emit(f"{click.style(f'{mark} {change.job.id}', fg=colour)} ({change.job.scope}{costly})")
        for name, (before, after) in change.settings.items():
            emit(f"    {value_change(name, before, after)}")
    counts = Counter(change.kind for change in changes)
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in _MARKS)
    emit(
        f"\n{totals}; {_cost_text(total)}" if changes else f"No job's settings have changed since {revision}."
    )
    _emit_concerns(listed)


def _emit_concerns(listed: Sequence[Concern]) -> None:
    weaker = [concern for concern in listed if concern.certain]
    unproven = [concern for concern in listed if not concern.certain]
    if weaker:
        emit("\n".join([click.style("\nIt checks less:", fg="red"), *remark_lines(weaker)]))
    if unproven:
        heading = click.style(f"\n{unproven_heading(len(unproven))}:", fg="yellow")
        emit("\n".join([heading, *remark_lines(unproven)]))


def _cost_changes(changes: list[JobChange], old: Project | None, new: Project) -> list[Cost]:
    seconds = past_durations(new, [change.job for change in changes], note)

    def of(jobs: list[Job | None], project: Project) -> list[Cost]:
        found = iter(estimate_costs(list(filter(None, jobs)), project, RunOptions(), seconds))
        return [next(found) if job else Cost(0, None if seconds is None else 0) for job in jobs]

    before, after = of([one.before for one in changes], old or new), of([one.after for one in changes], new)
    return [
        Cost(
            now.most - then.most, None if None in (then.expected, now.expected) else now.likely - then.likely
        )
        for then, now in zip(before, after, strict=True)
    ]


def _cost_text(cost: Cost) -> str:
    if cost.expected is None:
        return gpu_hours(cost.most, "+")
    return f"{gpu_hours(cost.most, '+')} at most, {gpu_hours(cost.expected, '+')} expected"


def _cost_record(cost: Cost) -> dict[str, float]:
    expected = {} if cost.expected is None else {"expected_gpu_hours_change": round(cost.expected, 4)}
    return {"gpu_hours_change": round(cost.most, 4), **expected}


def _record(change: JobChange, cost: Cost) -> dict[str, Any]:
    return {
        "id": change.job.id,
        "scope": change.job.scope,
        "change": change.kind,
        **_cost_record(cost),
        "settings": {name: {"before": old, "after": new} for name, (old, new) in change.settings.items()},
    }
