"""Which golden file a job reads, and which one its run may stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base.errors import Problem, Refusal, shown
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.plan.case_files import find_golden, golden_name, is_for_any_platform, script_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.result import Hardware


def current_golden(job: Job, folder: Path, cluster: Cluster, hardware: Hardware, force: bool) -> Path:
    """The file that the job reads, or else the one that it is to get."""
    path = find_golden(job, folder, cluster)
    if (named := script_golden(job, cluster)) and path != folder / named:
        return folder / named
    if path and not (is_for_any_platform(job, path) or hardware.is_platform or force):
        found = ", ".join(hardware.detected) or "no GPU that nvidia-smi saw"
        message = f"{shown(path)} is for {job.platform.name}, but the run had {found} (on {hardware.cluster})"
        raise Refusal(
            Problem(message, "Run it on that platform. If the hardware is equivalent, use --force.")
        )
    return path or folder / _own_name(job, hardware)


def own_golden(job: Job, current: Path, hardware: Hardware) -> Path:
    """The most specific file that this run can stand for."""
    if current.name == BASELINES_FILE or script_golden(job, None):
        return current
    is_of_platform = not is_for_any_platform(job, current)
    return current.with_name(
        golden_name(job, of_platform=True) if is_of_platform else _own_name(job, hardware)
    )


def readers(project: Project, cases: Cases) -> Iterator[tuple[Job, Path]]:
    """Each row that has a golden, with that file."""
    for job in project.jobs:
        config_file = None if job.skip else cases.model_config_path(job)
        cluster = project.config.clusters[job.platform.cluster]
        if path := config_file and find_golden(job, config_file.parent, cluster):
            yield job, Path(os.path.normpath(path))


def _own_name(job: Job, hardware: Hardware) -> str:
    return golden_name(job, of_platform=hardware.is_platform and job.platform.accelerator is not None)
