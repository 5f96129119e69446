"""The input and the output of the GitLab and GitHub generators."""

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

# In a title, the values of these fields of a selection are clear without the field's name.
_UNLABELLED_FIELDS = ("scope", "environment", "platform", "model")


@dataclass(frozen=True)
class PipelineRequest:
    """Everything that a pipeline is generated from."""

    project: Project
    paths: ProjectPaths
    jobs: Sequence[Job]
    long_jobs: LongJobs
    options: RunOptions  # passed on to each `ci-gen launch`
    title: str  # of the report and its comment


@dataclass(frozen=True)
class GeneratedPipeline:
    """A GitLab pipeline or a GitHub matrix, ready to be written."""

    text: str
    warnings: Sequence[Problem] = ()
    step_outputs: str = ""  # for $GITHUB_OUTPUT


def default_title(selection: Selection) -> str:
    """Return the default title of a report, such as "mr, dev, shard 1/2".

    The title also identifies the report's comment on a merge request. So it must stay the same
    from push to push, and differ between selections.
    """
    parts = []
    for name, value in dataclasses.asdict(selection).items():
        if not value or name == "changed_since":
            continue
        if name in _UNLABELLED_FIELDS:
            parts.append(value)
        elif name == "ids":
            parts.extend(value)
        elif name == "shard":
            index, count = value
            parts.append(f"shard {index}/{count}")
        elif value != "all":
            label = name.replace("_", " ")
            parts.append(f"{label} {value}")
    return ", ".join(parts) or "all tests"
