"""Finds the golden file that a job reads, and the files that its run may be written to.

A golden's name is either for any platform or for one. A run stands for its platform only if it really had
that platform's hardware. A job's siblings are the jobs of the same test and environment on other platforms.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import Problem, Refusal, shown
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.plan import megatron
from ci_gen.plan.case_files import find_golden, golden_name, is_for_any_platform
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.result import Hardware


def current_golden(
    job: Job, folder: Path, cluster: Cluster, hardware: Hardware, has_siblings: bool, force: bool
) -> Path:
    """Return the golden that the job reads, or the one that it will get if it has none.

    Raises a Refusal if that file is for one platform and the run had other hardware, unless forced.
    """
    path = find_golden(job, folder, cluster)
    runner_name = megatron.golden_name(job, cluster)
    if runner_name and path != folder / runner_name:
        return folder / runner_name  # Megatron-LM's runner reads only this file.
    if path is None:
        return folder / _name_for_new_golden(job, hardware, has_siblings)

    if not (is_for_any_platform(job, path) or hardware.is_platform or force):
        gpus = ", ".join(hardware.detected) or "no GPU that nvidia-smi saw"
        message = f"{shown(path)} is for {job.platform.name}, but the run had {gpus} (on {hardware.cluster})"
        hint = "Run it on that platform. If the hardware is equivalent, use --force."
        raise Refusal(Problem(message, hint))
    return path


def own_golden(job: Job, current: Path, hardware: Hardware, has_siblings: bool) -> Path:
    """Return the most specific golden that this run can stand for. `current` is the one that it read."""
    if current.name == BASELINES_FILE or megatron.compares_for_itself(job):
        return current
    if is_for_any_platform(job, current):
        return current.with_name(_name_for_new_golden(job, hardware, has_siblings))
    return current.with_name(golden_name(job, of_platform=True))


def platform_golden(job: Job, target: Path) -> Path:
    """Return the file that only the job's platform reads, in place of a target that all platforms read."""
    if megatron.compares_for_itself(job) or not is_for_any_platform(job, target):
        return target
    return target.with_name(golden_name(job, of_platform=True))


def _name_for_new_golden(job: Job, hardware: Hardware, has_siblings: bool) -> str:
    """Return a name for the job's platform if it needs its own golden and the run can stand for it."""
    needs_own_file = has_siblings or job.platform.accelerator is not None
    return golden_name(job, of_platform=hardware.is_platform and needs_own_file)


def has_other_platforms(job: Job, rows_by_test: Mapping[tuple[str | None, ...], Sequence[Job]]) -> bool:
    """Return whether the job's test also runs on another platform, in the same environment."""
    rows = rows_by_test.get((job.model, job.test_case), ())
    return any(row.environment == job.environment and row.platform.name != job.platform.name for row in rows)


def golden_readers(project: Project, cases: CaseLoader) -> Iterator[tuple[Job, Path]]:
    """Yield each row of the project that has a golden, with that file."""
    for job in project.jobs:
        if job.skip:
            continue
        model_config = cases.model_config_path(job)
        if model_config is None:
            continue
        cluster = project.config.clusters[job.platform.cluster]
        path = find_golden(job, model_config.parent, cluster)
        if path is not None:
            yield job, Path(os.path.normpath(path))
