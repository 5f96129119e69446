"""Lists a project's jobs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ci_gen.api.arguments import as_names, as_path
from ci_gen.base.errors import Position, bad_input


@dataclass(frozen=True)
class JobInfo(Mapping[str, Any]):
    """One job in one scope, with the fields of `ci-gen list --format json`. `job["id"]` works too."""

    id: str
    model: str
    test_case: str
    environment: str
    scope: str
    platform: str
    tag: str | None
    axes: Mapping[str, Any]
    cadence: Sequence[str]
    suites: Sequence[str]
    n_repeat: int
    time_limit: int  # in seconds
    nodes: int
    gpus: int  # on each node
    gpu_hours: float  # at most
    cluster: str | None
    allow_failure: bool
    quarantine: str | None
    skip: str | None
    source: str  # the recipe's file and line
    expected_gpu_hours: float | None = None  # from the project's history

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        for field in fields(self):
            # As in the JSON, this key is there only if a history knows the job.
            if field.name != "expected_gpu_hours" or self.expected_gpu_hours is not None:
                yield field.name

    def __len__(self) -> int:
        return sum(1 for _ in self)


def list_jobs(root: str | os.PathLike[str], *, scope: str | None = None) -> list[JobInfo]:
    """Return the jobs of the project in a folder. `scope` is a name, a glob or a comma-separated list."""
    # Plug-ins import this package too, and should not pay for these.
    from ci_gen.launch.costs import estimate_costs, past_durations
    from ci_gen.plan.options import RunOptions, apply_options, check_clusters
    from ci_gen.plan.project import load_project
    from ci_gen.plan.selection import Selection, select
    from ci_gen.reports.job_list import job_record

    folder = as_path(root, "root").absolute()
    if not folder.is_dir():
        raise bad_input("no such folder", "Name the folder that holds the recipes.", Position.of(folder))
    project = load_project(folder)
    options = RunOptions()
    check_clusters(project.config, options)
    selection = Selection(scope=",".join(as_names(scope or [], "scope")))
    jobs = [apply_options(row, options) for row in select(project, selection)]

    durations = past_durations(project, jobs, on_note=lambda _: None)
    costs = estimate_costs(jobs, project, options, durations)
    infos = []
    for job, cost in zip(jobs, costs, strict=True):
        record = job_record(job, cost, project.config, options)
        for name, value in record.items():
            if isinstance(value, tuple):
                record[name] = list(value)
        infos.append(JobInfo(**record))
    return infos
