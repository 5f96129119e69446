"""What a pipeline is made from, and what comes of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.errors import Problem
from ci_gen.pipelines.long_jobs import LongJobs
from ci_gen.pipelines.project_paths import ProjectPaths
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection


@dataclass(frozen=True)
class Request:
    project: Project
    layout: ProjectPaths
    jobs: Sequence[Job]
    long_jobs: LongJobs
    options: RunOptions
    title: str


@dataclass(frozen=True)
class GeneratedPipeline:
    text: str
    warnings: Sequence[Problem] = ()
    step_outputs: str = ""  # for $GITHUB_OUTPUT


def title_of(selection: Selection) -> str:
    """Names the report and its comment: the same from push to push, and another for another selection."""
    parts = []
    for name, value in dataclasses.asdict(selection).items():
        if value and name in ("scope", "environment", "platform", "model"):
            parts.append(value)
        elif value and name == "ids":
            parts += value
        elif value and name == "shard":
            parts.append("shard {}/{}".format(*value))
        elif value and value != "all" and name != "changed_since":
            parts.append(f"{name.replace('_', ' ')} {value}")
    return ", ".join(parts) or "all tests"
