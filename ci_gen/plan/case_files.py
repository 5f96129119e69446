"""Finds a job's model config and its golden, without reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base.errors import Problem, closest, shown
from ci_gen.base.text import matches
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.settings import Cluster
from ci_gen.metrics.json_forms import BASELINES_FILE
from ci_gen.plan import megatron
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.results.names import file_name

MODEL_CONFIG_NAMES = ("model_config.yaml", "model_config.yml")


def model_config_path(job: Job, config: Config) -> Path | None:
    path = _find(job, config)
    return Path(path) if path else None


def _find(job: Job, config: Config) -> str | None:
    """As text, which for a thousand jobs is much faster."""
    folders = (f"{root}/{job.model}/{job.test_case}" for root in config.test_cases)
    return next(
        filter(os.path.isfile, (f"{folder}/{name}" for folder in folders for name in MODEL_CONFIG_NAMES)),
        None,
    )


def is_exit_code_only(job: Job, config: Config) -> bool:
    return any(matches(job.id, glob) for glob in config.exit_code_only)


def absent_model_configs(jobs: Iterable[Job], config: Config) -> Iterator[Problem]:
    for job in jobs:
        if not (job.skip or _find(job, config) or is_exit_code_only(job, config)):
            yield no_model_config(job, config)


def no_model_config(job: Job, config: Config) -> Problem:
    expected = config.test_cases[0] / job.model / job.test_case / MODEL_CONFIG_NAMES[0]
    models = (root / job.model for root in config.test_cases)
    names = (path.name for model in models if os.path.isdir(model) for path in model.iterdir())
    nearest = closest(job.test_case, names, cutoff=0.8)
    hint = f"Did you mean '{nearest}'? " if nearest and nearest != job.test_case else ""
    return Problem(
        f"there is no {shown(expected)}",
        f"{hint}Add it, or list the test under 'exit_code_only' in ci-gen.yaml.",
        position_of(job.test_case),
    )


def golden_name(job: Job, *, of_platform: bool, of_variant: bool = True) -> str:
    platform = f"_{job.platform.name}" if of_platform else ""
    variant = f"_{file_name(job.variant)}" if of_variant and job.variant else ""
    return f"golden_values_{job.environment}{platform}{variant}.json"


def find_golden(job: Job, folder: Path | None, cluster: Cluster) -> Path | None:
    """The most specific one that exists."""
    names = [
        golden_name(job, of_platform=of_platform, of_variant=of_variant)
        for of_variant in ((True, False) if job.variant else (False,))
        for of_platform in (True, False)
    ]
    candidates = filter(None, (megatron.golden_name(job, cluster), *names, BASELINES_FILE))
    paths = (folder / name for name in candidates) if folder else ()
    return next((path for path in paths if os.path.isfile(path)), None)


def is_for_any_platform(job: Job, path: Path) -> bool:
    return path.name in (golden_name(job, of_platform=False, of_variant=one) for one in (True, False))


def is_golden_name(name: str) -> bool:
    return name == BASELINES_FILE or (name.startswith("golden_values") and name.endswith(".json"))
