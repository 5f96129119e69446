"""Finds the jobs that need longer than their row says: release tests, and tests that run a reference."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.files import read_text
from ci_gen.plan.case_files import model_config_path
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options
from ci_gen.plan.project import Project

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LongJobs:
    """The jobs whose CI job needs more time than their own time limit implies."""

    releases: set[str] = field(default_factory=set)  # the ids of the release tests
    references: dict[str, Job] = field(default_factory=dict)  # the job that SAME_AS names, by the test's id


def find_long_jobs(jobs: Sequence[Job], project: Project, options: RunOptions) -> LongJobs:
    """Return which of the jobs are release tests, and which also run a SAME_AS reference."""
    result = LongJobs()
    candidates = _candidates(jobs, project.config, options)
    if not candidates:
        return result

    # These are slow to import, and most pipelines do not need them.
    from ci_gen.plan.case import TestType
    from ci_gen.plan.case_loader import CaseLoader
    from ci_gen.plan.same_as import reference_of

    cases = CaseLoader(project.config)
    for job in candidates:
        try:
            if cases.of(job).kind is TestType.RELEASE:
                result.releases.add(job.id)
            reference = reference_of(job, project, cases)
            if reference:
                result.references[job.id] = apply_options(reference, options)
        except InputError:
            # The job's own CI job will fail at once with this error, and the others can still run.
            logger.debug("%s gets no extra time, since its test case cannot be read", job.id)
    return result


def _candidates(jobs: Sequence[Job], config: Config, options: RunOptions) -> list[Job]:
    """Return the jobs that may be long, without parsing any model config.

    Parsing them all would take longer than everything else that `generate` does. But the launcher
    starts no release test without --run-name, and a file's text can be searched for SAME_AS.
    """
    running_jobs = [job for job in jobs if not job.skip]
    if options.run_name:
        return running_jobs

    mentions_same_as = functools.cache(_mentions_same_as)
    if any(mentions_same_as(template) for template in config.templates.files.values()):
        return running_jobs  # Any model config may extend that template.
    return [job for job in running_jobs if mentions_same_as(model_config_path(job, config))]


def _mentions_same_as(file: Path | None) -> bool:
    if file is None:
        return False
    try:
        return "SAME_AS" in read_text(file)
    except InputError:
        return False
