"""Renders planned jobs and their cost for `ci-gen list`, as a table or as JSON records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from ci_gen.base.scalars import counted, format_duration
from ci_gen.plan.config import Config
from ci_gen.plan.job import NAME_AXES, NUMBER_AXES, Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.reports.escaping import format_gpu_hours

_TABLE_WIDTH = 80
_COLUMN_GAP = "  "
_STANDARD_AXES = frozenset((*NAME_AXES, *NUMBER_AXES))


@dataclass(frozen=True, slots=True)
class Cost:
    """What a job costs, in GPU-hours."""

    most: float = 0.0
    expected: float | None = None  # None where no history has the job
    remark: str = ""

    @property
    def likely(self) -> float:
        """The expected cost, or the most that it can be if there is no history."""
        if self.expected is None:
            return self.most
        return self.expected


def job_record(job: Job, cost: Cost, config: Config, options: RunOptions) -> dict[str, Any]:
    """Return a job as `ci-gen list --format json` shows it."""
    record: dict[str, Any] = {
        "id": job.id,
        "model": job.model,
        "test_case": job.test_case,
        "environment": job.environment,
        "scope": job.scope,
        "platform": job.platform.name,
        "tag": job.tag,
        "axes": {axis: value for axis, value in job.row.items() if axis not in _STANDARD_AXES},
        "cadence": job.cadence,
        "suites": job.block.suites,
        "n_repeat": job.n_repeat,
        "time_limit": job.time_limit,
        "nodes": job.nodes,
        "gpus": job.gpus,
        "gpu_hours": round(cost.most, 4),
    }
    if cost.expected is not None:
        record["expected_gpu_hours"] = round(cost.expected, 4)

    cluster = None
    if not job.fault:
        cluster = cluster_of(job, config, options).name
    quarantine = None
    if job.block.quarantine:
        quarantine = str(job.block.quarantine)
    record.update(
        cluster=cluster,
        allow_failure=not job.blocking,
        quarantine=quarantine,
        skip=job.skip,
        source=str(job.source),
    )
    return record


def preview_text(jobs: Sequence[Job], costs: Sequence[Cost], options: RunOptions) -> str:
    """Return a table of the jobs and their costs, followed by the totals."""
    if not jobs:
        return "No job matches this selection."
    lines = [*_table(jobs, costs), "", *_total_lines(jobs, costs)]
    if options.against:
        lines.append(f"The GPU-hours count both sides of --against {options.against}.")
    return "\n".join(lines)


def total_text(jobs: Sequence[Job], costs: Sequence[Cost]) -> str:
    """Say what the jobs cost at most and, with a history, what to expect. Without GPUs, it is wall time."""
    most = sum(cost.most for cost in costs)
    if not most:
        seconds = sum(job.time_limit for job in jobs if not job.skip)
        return f"at most {format_duration(seconds)} in all, with no GPUs"

    text = f"at most {format_gpu_hours(most)}"
    without_history = sum(cost.expected is None for cost in costs)
    if without_history == len(costs):
        return text
    likely = sum(cost.likely for cost in costs)
    text += f", {format_gpu_hours(likely)} expected"
    if without_history:
        text += f" ({without_history:,} with no history counted in full)"
    return text


def _table(jobs: Sequence[Job], costs: Sequence[Cost]) -> list[str]:
    """Return the titles and a line for each job, with any remarks below it."""
    has_history = any(cost.expected is not None for cost in costs)
    titles = ["SCOPE", "REPEATS", "LIMIT", "GPUS", "GPU-H"]
    if has_history:
        titles.append("EXPECTED")
    rows = [_cells(job, cost, has_history) for job, cost in zip(jobs, costs, strict=True)]

    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    free_width = _TABLE_WIDTH - sum(widths) - len(_COLUMN_GAP) * len(widths)
    longest_id = max(len(job.id) for job in jobs)
    id_width = min(longest_id, free_width)

    lines = [click.style(_format_row("JOB", id_width, titles, widths), bold=True)]
    for job, cost, cells in zip(jobs, costs, rows, strict=True):
        lines.append(_format_row(job.id, id_width, cells, widths))
        for remark in _remarks(job, cost):
            lines.append(click.style(f"    {remark}", fg="yellow"))
    return lines


def _format_row(job_id: str, id_width: int, cells: Sequence[str], widths: Sequence[int]) -> str:
    """Return a row of the table, with the id and the scope aligned left, and the numbers right."""
    if len(job_id) <= id_width:
        id_cell = job_id.ljust(id_width)
    else:
        # An id is never truncated. One that is too long for its column gets a line of its own.
        id_cell = job_id + "\n" + " " * id_width
    scope_cell = cells[0].ljust(widths[0])
    number_cells = map(str.rjust, cells[1:], widths[1:])
    return _COLUMN_GAP.join([id_cell, scope_cell, *number_cells])


def _cells(job: Job, cost: Cost, has_history: bool) -> list[str]:
    """Return the cells that follow a job's id."""
    cells = [
        job.scope,
        str(job.n_repeat),
        format_duration(job.time_limit),
        f"{job.nodes}x{job.gpus}",
        _hours_cell(cost.most),
    ]
    if has_history:
        cells.append(_hours_cell(cost.expected))
    return cells


def _hours_cell(hours: float | None) -> str:
    if hours is None:
        return "?"
    if not hours:
        return "-"
    if hours < 0.05:
        return "<0.1"
    return f"{hours:,.1f}"


def _remarks(job: Job, cost: Cost) -> list[str]:
    """Return what is unusual about a job, such as that it is skipped or allowed to fail."""
    remarks = []
    if cost.remark:
        remarks.append(cost.remark)
    if job.skip:
        remarks.append(f"skipped: {job.skip}")
    if job.block.quarantine:
        remarks.append(f"in quarantine: {job.block.quarantine}")
    elif not job.blocking:
        remarks.append("allowed to fail")
    return remarks


def _total_lines(jobs: Sequence[Job], costs: Sequence[Cost]) -> list[str]:
    """Return the total of all jobs and, if they are for several platforms, that of each platform."""
    job_count = counted(len(jobs), "job")
    skipped = sum(1 for job in jobs if job.skip)
    if skipped:
        job_count += f" ({skipped} skipped)"
    lines = [click.style(f"{job_count}, {total_text(jobs, costs)}", bold=True)]

    hours_by_platform: dict[str, list[float]] = {}
    for job, cost in zip(jobs, costs, strict=True):
        hours_by_platform.setdefault(job.platform.name, []).append(cost.most)
    if len(hours_by_platform) > 1:
        for platform, hours in sorted(hours_by_platform.items()):
            lines.append(f"  {platform}: {counted(len(hours), 'job')}, {format_gpu_hours(sum(hours))}")
    return lines
