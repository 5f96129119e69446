"""Turns a command's ids and selection options into the jobs that it works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.scalars import counted
from ci_gen.cli.output import note, warn
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, check_clusters
from ci_gen.plan.project import Project, load_project
from ci_gen.plan.selection import Selection, check_jobs_can_run, one_row_per_id, select, take_shard

_MAX_IDS_SHOWN = 8


def open_project() -> Project:
    """Load the project of the current folder, and print its warnings."""
    project = load_project(Path.cwd())
    warn(project.warnings)
    return project


def choose_rows(project: Project, selection: Selection, options: RunOptions) -> list[Job]:
    """Return the selected rows, with the run options applied.

    A job has one row for each of its scopes. Rows that cannot run because of a fault are included.
    """
    check_clusters(project.config, options)
    if selection.changed_since:
        rows = _rows_affected_by_changes(project, selection, options)
    else:
        rows = select(project, selection)
    rows_of_shard = take_shard(rows, selection.shard)
    return [apply_options(row, options) for row in rows_of_shard]


def _rows_affected_by_changes(project: Project, selection: Selection, options: RunOptions) -> list[Job]:
    """Return the rows that `--changed-since` keeps, and print how many they are."""
    from ci_gen.changes.changed_since import decide_jobs

    decisions = decide_jobs(project, selection, options)
    rows = [decision.job for decision in decisions if decision.keep]
    total = counted(len(decisions), "job")
    note(f"Changes since {selection.changed_since} affect {len(rows):,} of {total}.")
    return rows


def choose_jobs(project: Project, selection: Selection, options: RunOptions) -> list[Job]:
    """Return the jobs to generate or run, each id once. Raise if one of them has a fault."""
    rows = choose_rows(project, selection, options)
    check_jobs_can_run(rows)
    return one_row_per_id(rows, selection.scope)


def choose_runnable_job(project: Project, job_id: str, scope: str, options: RunOptions) -> Job:
    """Return the one job that an id names. Raise if it has a fault or is skipped."""
    rows = choose_rows(project, Selection(ids=(job_id,), scope=scope), options)
    job = first_row_of_only_job(rows)
    check_jobs_can_run([job])
    if job.skip:
        raise bad_input(f"{job.id} cannot run: {job.skip}", position=job.source)
    return job


def first_row_of_only_job(rows: Sequence[Job]) -> Job:
    """Return the first of the rows. Raise unless they all belong to one job."""
    first_rows: dict[str, Job] = {}
    for row in rows:
        first_rows.setdefault(row.id, row)
    return only_job(list(first_rows.values()), "Name one by its id.")


def only_job(jobs: Sequence[Job], hint_if_several: str) -> Job:
    """Return the one job of a selection. Raise if it has none or several."""
    if not jobs:
        raise bad_input("the selection holds no job", "See what there is with 'ci-gen list'.")
    if len(jobs) == 1:
        return jobs[0]

    hint_lines = [job.id for job in jobs[:_MAX_IDS_SHOWN]]
    if len(jobs) > _MAX_IDS_SHOWN:
        hint_lines.append("...")
    hint_lines.append(hint_if_several)
    raise bad_input(f"the selection holds {len(jobs)} jobs, not one", "\n".join(hint_lines))


def narrow_to_failures_like(job_id: str, selection: Selection) -> Selection:
    """Return the selection narrowed to the jobs that last failed in the same way as this job."""
    from ci_gen.plan.config import load_config
    from ci_gen.reports.alike import failed_like
    from ci_gen.results.collect import all_results

    if selection.ids:
        raise bad_input("--like chooses the jobs, so it takes no further ids", "Give either ids or --like.")
    results = all_results(load_config(Path.cwd()).results)
    ids = tuple(result.id for result in failed_like(job_id, results))
    return replace(selection, ids=ids)
