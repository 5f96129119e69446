"""Finds a job's model config without reading it."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base.errors import Problem, closest, shown
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job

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
    return any(job.id == glob or fnmatch.fnmatchcase(job.id, glob) for glob in config.exit_code_only)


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
