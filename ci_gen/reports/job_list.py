"""The preview of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import click

from ci_gen.base.scalars import counted, format_duration
from ci_gen.plan.config import Config
from ci_gen.plan.job import NAME_AXES, NUMBER_AXES, Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.reports.escaping import gpu_hours

_WIDTH = 80
_STANDARD_AXES = frozenset((*NAME_AXES, *NUMBER_AXES))


@dataclass(frozen=True)
class Cost:
    """In GPU-hours."""

    most: float = 0.0
    expected: float | None = None  # None where no history has the job
    remark: str = ""

    @property
    def likely(self) -> float:
        return self.most if self.expected is None else self.expected


def job_record(job: Job, cost: Cost, config: Config, options: RunOptions) -> dict[str, Any]:
    quarantine = job.block.quarantine
    return {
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
        **({} if cost.expected is None else {"expected_gpu_hours": round(cost.expected, 4)}),
        "cluster": None if job.fault else cluster_of(job, config, options).name,
        "allow_failure": not job.blocking,
        "quarantine": quarantine and str(quarantine),
        "skip": job.skip,
        "source": str(job.source),
    }


def preview_text(jobs: Sequence[Job], costs: Sequence[Cost], options: RunOptions) -> str:
    if not jobs:
        return "No job matches this selection."
    has_history = any(cost.expected is not None for cost in costs)
    header = ("SCOPE", "REPEATS", "LIMIT", "GPUS", "GPU-H", *["EXPECTED"] * has_history)
    rows = [_cells(job, cost)[: len(header)] for job, cost in zip(jobs, costs, strict=True)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    id_width = min(max(len(job.id) for job in jobs), _WIDTH - sum(widths) - 2 * len(widths))

    def line(name: str, cells: Sequence[str]) -> str:
        scope, *numbers = cells
        right = "  ".join([scope.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        # An id is never cut: one that is too long for its column gets a line of its own.
        left = name.ljust(id_width) if len(name) <= id_width else f"{name}\n{'':{id_width}}"
        return f"{left}  {right}"

    lines = [click.style(line("JOB", header), bold=True)]
    for job, cost, cells in zip(jobs, costs, rows, strict=True):
        lines.append(line(job.id, cells))
        lines += (click.style(f"    {remark}", fg="yellow") for remark in _remarks(job, cost))
    both = [f"The GPU-hours count both sides of --against {options.against}."] * bool(options.against)
    return "\n".join([*lines, "", *_totals(jobs, costs), *both])


def total_text(jobs: Sequence[Job], costs: Sequence[Cost]) -> str:
    """Say what the jobs cost at most and, with a history, what to expect. Without GPUs, it is wall time."""
    most = sum(cost.most for cost in costs)
    if not most:
        seconds = sum(job.time_limit for job in jobs if not job.skip)
        return f"at most {format_duration(seconds)} in all, with no GPUs"
    text = f"at most {gpu_hours(most)}"
    unknown = sum(cost.expected is None for cost in costs)
    if unknown == len(costs):
        return text
    text += f", {gpu_hours(sum(cost.likely for cost in costs))} expected"
    if unknown:
        text += f" ({unknown:,} with no history counted in full)"
    return text


def _cells(job: Job, cost: Cost) -> tuple[str, ...]:
    hours = (_hours_cell(cost.most), _hours_cell(cost.expected))
    return job.scope, str(job.n_repeat), format_duration(job.time_limit), f"{job.nodes}x{job.gpus}", *hours


def _hours_cell(hours: float | None) -> str:
    if hours is None:
        return "?"
    if not hours:
        return "-"
    if hours < 0.05:
        return "<0.1"
    return f"{hours:,.1f}"


def _remarks(job: Job, cost: Cost) -> Iterator[str]:
    if cost.remark:
        yield cost.remark
    if job.skip:
        yield f"skipped: {job.skip}"
    if job.block.quarantine:
        yield f"in quarantine: {job.block.quarantine}"
    elif not job.blocking:
        yield "allowed to fail"


def _totals(jobs: Sequence[Job], costs: Sequence[Cost]) -> Iterator[str]:
    skipped = sum(1 for job in jobs if job.skip)
    total = f"{counted(len(jobs), 'job')}{f' ({skipped} skipped)' if skipped else ''}"
    yield click.style(f"{total}, {total_text(jobs, costs)}", bold=True)
    counts = Counter(job.platform.name for job in jobs)
    for name, count in sorted(counts.items()) if len(counts) > 1 else ():
        hours = sum(cost.most for job, cost in zip(jobs, costs, strict=True) if job.platform.name == name)
        yield f"  {name}: {counted(count, 'job')}, {gpu_hours(hours)}"
