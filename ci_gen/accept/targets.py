"""Which golden file a job reads, and which one its run may stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import Problem, Refusal, shown
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.plan import megatron
from ci_gen.plan.case_files import find_golden, golden_name, is_for_any_platform
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.project import Project
from ci_gen.results.result import Hardware


def current_golden(
    job: Job, folder: Path, cluster: Cluster, hardware: Hardware, has_siblings: bool, force: bool
) -> Path:
    """The file that the job reads, or else the one that it is to get."""
    path = find_golden(job, folder, cluster)
    if (named := megatron.golden_name(job, cluster)) and path != folder / named:
        return folder / named
    if path and not (is_for_any_platform(job, path) or hardware.is_platform or force):
        found = ", ".join(hardware.detected) or "no GPU that nvidia-smi saw"
        message = f"{shown(path)} is for {job.platform.name}, but the run had {found} (on {hardware.cluster})"
        raise Refusal(
            Problem(message, "Run it on that platform. If the hardware is equivalent, use --force.")
        )
    return path or folder / _own_name(job, hardware, has_siblings)


def own_golden(job: Job, current: Path, hardware: Hardware, has_siblings: bool) -> Path:
    """The most specific file that this run can stand for."""
    if current.name == BASELINES_FILE or megatron.compares_for_itself(job):
        return current
    is_of_platform = not is_for_any_platform(job, current)
    return current.with_name(
        golden_name(job, of_platform=True) if is_of_platform else _own_name(job, hardware, has_siblings)
    )


def platform_golden(job: Job, target: Path) -> Path:
    """Return the file that only the job's platform reads, in place of one that all platforms do."""
    if megatron.compares_for_itself(job) or not is_for_any_platform(job, target):
        return target
    return target.with_name(golden_name(job, of_platform=True))


def has_other_platforms(job: Job, rows_by_test: Mapping[tuple[str | None, ...], Sequence[Job]]) -> bool:
    """Say whether the job's test also runs on another platform, in the same environment."""
    rows = rows_by_test.get((job.model, job.test_case), ())
    return any(row.environment == job.environment and row.platform.name != job.platform.name for row in rows)


def readers(project: Project, cases: Cases) -> Iterator[tuple[Job, Path]]:
    """Each row that has a golden, with that file."""
    for job in project.jobs:
        config_file = None if job.skip else cases.model_config_path(job)
        cluster = project.config.clusters[job.platform.cluster]
        if path := config_file and find_golden(job, config_file.parent, cluster):
            yield job, Path(os.path.normpath(path))


def _own_name(job: Job, hardware: Hardware, has_siblings: bool) -> str:
    needs_own_file = has_siblings or job.platform.accelerator is not None
    return golden_name(job, of_platform=hardware.is_platform and needs_own_file)
