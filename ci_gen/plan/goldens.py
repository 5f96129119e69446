"""Which file is a job's golden."""

from __future__ import annotations

import os
from pathlib import Path

from ci_gen.base.forms import BASELINES_FILE
from ci_gen.base.names import folder_name
from ci_gen.plan.job import Job


def golden_name(job: Job, *, of_platform: bool, of_variant: bool = True) -> str:
    platform = f"_{job.platform.name}" if of_platform else ""
    variant = f"_{folder_name(job.variant)}" if of_variant and job.variant else ""
    return f"golden_values_{job.environment}{platform}{variant}.json"


def find_golden(job: Job, folder: Path | None) -> Path | None:
    """The most specific one that exists."""
    names = [
        golden_name(job, of_platform=of_platform, of_variant=of_variant)
        for of_variant in ((True, False) if job.variant else (False,))
        for of_platform in (True, False)
    ]
    paths = (folder / name for name in (*names, BASELINES_FILE)) if folder else ()
    return next((path for path in paths if os.path.isfile(path)), None)


def is_for_any_platform(job: Job, path: Path) -> bool:
    return path.name in (golden_name(job, of_platform=False, of_variant=one) for one in (True, False))


def is_golden_name(name: str) -> bool:
    return name == BASELINES_FILE or (name.startswith("golden_values") and name.endswith(".json"))
