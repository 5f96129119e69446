"""From a command's options to its jobs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.scalars import counted
from ci_gen.cli.output import note, warn
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, check_clusters
from ci_gen.plan.project import Project, load_project
from ci_gen.plan.selection import Selection, distinct, refuse_faulty, select, take_shard


def open_project() -> Project:
    project = load_project(Path.cwd())
    warn(project.warnings)
    return project


def choose_rows(project: Project, selection: Selection, options: RunOptions) -> list[Job]:
    """A row for each scope, faulty ones included."""
    check_clusters(project.config, options)
    if selection.changed_since:
        from ci_gen.changes.affected import decide

        decisions = decide(project, selection, options)
        rows = [decision.job for decision in decisions if decision.keep]
        share = f"{len(rows):,} of {counted(len(decisions), 'job')}"
        note(f"Changes since {selection.changed_since} affect {share}.")
    else:
        rows = select(project, selection)
    return [apply_options(row, options) for row in take_shard(rows, selection.shard)]


def choose_jobs(project: Project, selection: Selection, options: RunOptions) -> list[Job]:
    """What is to be generated or run: each id once."""
    rows = choose_rows(project, selection, options)
    refuse_faulty(rows)
    return distinct(rows, selection.scope)


def only_job(jobs: list[Job], otherwise: str) -> Job:
    if not jobs:
        raise bad_input("the selection holds no job", "See what there is with 'ci-gen list'.")
    if len(jobs) > 1:
        listed = [job.id for job in jobs[:8]] + ["..."] * (len(jobs) > 8)
        raise bad_input(f"the selection holds {len(jobs)} jobs, not one", "\n".join([*listed, otherwise]))
    return jobs[0]


def narrowed_to_failures_like(job_id: str, selection: Selection) -> Selection:
    """Return the selection narrowed to the jobs that last failed in the same way as this job."""
    from ci_gen.plan.config import load_config
    from ci_gen.reports.alike import failed_like
    from ci_gen.results.collect import all_results

    if selection.ids:
        raise bad_input("--like chooses the jobs, so it takes no further ids", "Give either ids or --like.")
    results = all_results(load_config(Path.cwd()).results)
    return replace(selection, ids=tuple(result.id for result in failed_like(job_id, results)))
