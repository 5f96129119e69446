"""`ci-gen diff`: lists the jobs that changed since a revision, and what that does to their cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from ci_gen.base import git
from ci_gen.base.errors import Problem
from ci_gen.base.records import to_json
from ci_gen.changes.findings import group_concerns
from ci_gen.changes.pipeline_edits import pipeline_findings
from ci_gen.changes.project_edits import project_findings
from ci_gen.changes.revisions import JobChange, Revision, job_changes
from ci_gen.cli.options import selection_options
from ci_gen.cli.output import emit, emit_json, format_option, note, warn
from ci_gen.cli.selection import open_project
from ci_gen.launch.costs import estimate_costs, past_durations
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.project_at_commit import project_at
from ci_gen.plan.selection import Selection, select
from ci_gen.reports.escaping import format_gpu_hours
from ci_gen.reports.job_list import Cost
from ci_gen.reports.remarks import remark_lines
from ci_gen.reports.review import Concern, unproven_heading
from ci_gen.reports.settings_text import describe_value_change

_MARKS = {"added": "+", "removed": "-", "changed": "~"}
_COLORS = {"added": "green", "removed": "red", "changed": "yellow"}


@click.command("diff")
@click.argument("revision", metavar="REV")
@selection_options
@format_option("terminal", "json")
def command(revision: str, selection: Selection, output_format: str) -> None:
    """List the jobs that the working tree adds, removes or alters since REV, and what that costs.

    It then lists each change to a test or a pipeline that may check less than before, which is any change
    that ci-gen cannot prove equal or stricter. For changes to golden values, see 'ci-gen golden diff'.

    \b
    Example:
      ci-gen diff origin/main --scope mr
    """
    project = open_project()
    commit = git.require_commit(project.config.root, revision)
    # As in a merge request, what only the revision's own branch has changed does not count.
    base = git.merge_base(project.config.root, commit) or commit

    faults: list[Problem] = []
    with project_at(project.config, base, faults) as old_project:
        warn(replace(fault, hint="That part of the old revision is left out.") for fault in faults)
        # A name in the selection needs to be known at only one of the two revisions.
        before = None
        if old_project:
            before = Revision(old_project, select(old_project, selection, also_known=project))
        after = Revision(project, select(project, selection, also_known=old_project))
        changes = job_changes(before, after, RunOptions())
        findings = list(project_findings(before, after, selection))
        cost_changes = _cost_changes(changes, old_project, project)
    findings += pipeline_findings(project.config, base)
    all_concerns = group_concerns(findings)

    if output_format == "json":
        jobs = [_job_json(change, cost) for change, cost in zip(changes, cost_changes, strict=True)]
        emit_json({"jobs": jobs, **_cost_json(_total(cost_changes)), "checks_less": to_json(all_concerns)})
        return
    if changes:
        _print_changes(changes, cost_changes)
    else:
        emit(f"No job's settings have changed since {revision}.")
    _print_concerns(all_concerns)


def _cost_changes(changes: Sequence[JobChange], old_project: Project | None, project: Project) -> list[Cost]:
    """Return, for each change, the job's cost after it minus its cost before it."""
    durations = past_durations(project, [change.job for change in changes], note)
    costs_before = _estimate([change.before for change in changes], old_project or project, durations)
    costs_after = _estimate([change.after for change in changes], project, durations)

    differences = []
    for before, after in zip(costs_before, costs_after, strict=True):
        expected = None
        if before.expected is not None and after.expected is not None:
            expected = after.expected - before.expected
        differences.append(Cost(after.most - before.most, expected))
    return differences


def _estimate(jobs: Sequence[Job | None], project: Project, durations: dict[str, float] | None) -> list[Cost]:
    """Return the cost of each job. None stands for a job that the revision lacks, and costs nothing."""
    existing_jobs = [job for job in jobs if job]
    estimates = iter(estimate_costs(existing_jobs, project, RunOptions(), durations))
    costs = []
    for job in jobs:
        if job:
            costs.append(next(estimates))
        elif durations is None:
            costs.append(Cost(most=0, expected=None))  # Without a history, no cost has an expected value.
        else:
            costs.append(Cost(most=0, expected=0))
    return costs


def _total(costs: Sequence[Cost]) -> Cost:
    """Return the sum of the costs. It has an expected value if at least one of them has."""
    most = sum(cost.most for cost in costs)
    if all(cost.expected is None for cost in costs):
        return Cost(most)
    return Cost(most, expected=sum(cost.likely for cost in costs))


def _print_changes(changes: Sequence[JobChange], cost_changes: Sequence[Cost]) -> None:
    """Print each job with its changed settings, and then the totals."""
    for change, cost in zip(changes, cost_changes, strict=True):
        name = click.style(f"{_MARKS[change.kind]} {change.job.id}", fg=_COLORS[change.kind])
        details = change.job.scope
        if cost.most or cost.expected:
            details += f", {_cost_text(cost)}"
        emit(f"{name} ({details})")
        for setting, (before, after) in change.settings.items():
            emit(f"    {describe_value_change(setting, before, after)}")

    counts = Counter(change.kind for change in changes)
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in _MARKS)
    emit(f"\n{totals}; {_cost_text(_total(cost_changes))}")


def _print_concerns(all_concerns: Sequence[Concern]) -> None:
    """Print the changes that certainly check less, and then those that may."""
    weaker = [concern for concern in all_concerns if concern.certain]
    unproven = [concern for concern in all_concerns if not concern.certain]
    if weaker:
        heading = click.style("\nIt checks less:", fg="red")
        emit("\n".join([heading, *remark_lines(weaker)]))
    if unproven:
        heading = click.style(f"\n{unproven_heading(len(unproven))}:", fg="yellow")
        emit("\n".join([heading, *remark_lines(unproven)]))


def _cost_text(cost_change: Cost) -> str:
    most = format_gpu_hours(cost_change.most, "+")
    if cost_change.expected is None:
        return most
    return f"{most} at most, {format_gpu_hours(cost_change.expected, '+')} expected"


def _cost_json(cost_change: Cost) -> dict[str, float]:
    data = {"gpu_hours_change": round(cost_change.most, 4)}
    if cost_change.expected is not None:
        data["expected_gpu_hours_change"] = round(cost_change.expected, 4)
    return data


def _job_json(change: JobChange, cost_change: Cost) -> dict[str, Any]:
    settings = {}
    for name, (before, after) in change.settings.items():
        settings[name] = {"before": before, "after": after}
    return {
        "id": change.job.id,
        "scope": change.job.scope,
        "change": change.kind,
        **_cost_json(cost_change),
        "settings": settings,
    }
