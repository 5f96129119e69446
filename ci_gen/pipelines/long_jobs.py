"""The jobs that need longer than their row says: release tests, and those that also run a reference."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.files import read_text
from ci_gen.plan.case_files import model_config_path
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class LongJobs:
    releases: set[str] = field(default_factory=set)  # ids
    references: dict[str, Job] = field(default_factory=dict)  # under SAME_AS, by the id of the test


def long_jobs(jobs: Sequence[Job], project: Project, options: RunOptions) -> LongJobs:
    """Only a model config tells, and parsing them all would take longer than all else that `generate` does.

    But the launcher starts no release test without --run-name, and SAME_AS can be searched for.
    """
    config, found = project.config, LongJobs()
    has_link = functools.cache(_has_link)
    is_any = options.run_name or any(map(has_link, config.templates.files.values()))
    unsure = [job for job in jobs if not job.skip and (is_any or has_link(model_config_path(job, config)))]
    if not unsure:
        return found
    from ci_gen.plan.case import TestType
    from ci_gen.plan.case_loader import Cases
    from ci_gen.plan.same_as import reference_of

    cases = Cases(config)
    for job in unsure:
        with contextlib.suppress(InputError):  # its own CI job fails at once with this, and the others run
            if cases.of(job).kind is TestType.RELEASE:
                found.releases.add(job.id)
            if reference := reference_of(job, project, cases):
                found.references[job.id] = apply_options(reference, options)
    return found


def _has_link(file: Path | None) -> bool:
    with contextlib.suppress(InputError):
        return file is not None and "SAME_AS" in read_text(file)
    return False
