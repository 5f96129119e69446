"""`--dry-run` of `ci-gen launch` and `ci-gen run`: prints what would be submitted."""

from __future__ import annotations

from collections.abc import Sequence

import click

from ci_gen.base.errors import InputError, Problem
from ci_gen.cli.output import emit, warn
from ci_gen.launch import resolve
from ci_gen.launch.notes import settings_warnings
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.spec import JobSpec


def print_dry_run(jobs: Sequence[Job], project: Project, options: RunOptions, *, with_headings: bool) -> None:
    """Print what each job would submit, or why it would be skipped, after the warnings of a real run."""
    resolved_jobs = resolve.dry_run(jobs, project, options)
    _print_warnings([resolved.spec for resolved in resolved_jobs])

    for resolved in resolved_jobs:
        heading = ""
        if with_headings:
            spec = resolved.spec
            heading = click.style(f"===== {spec.job.id} on {spec.cluster.name}\n", bold=True)
        emit(heading + resolved.describe_request())

    for job in jobs:
        if not job.skip:
            continue
        line = f"{job.id} would be skipped: {job.skip}"
        if with_headings:
            line = click.style(f"===== {line}", bold=True)
        emit(line)


def _print_warnings(specs: Sequence[JobSpec]) -> None:
    """Warn of each golden that cannot be read, and then of whatever a run would warn of at its start."""
    golden_problems: list[Problem] = []
    for spec in specs:
        try:
            resolve.read_golden_of(spec)
        except InputError as error:
            golden_problems += error.problems
    warn(golden_problems)

    warnings: list[Problem | str] = []
    for spec in specs:
        warnings += settings_warnings(spec)
    warn(warnings)
