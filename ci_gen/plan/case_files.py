"""Finds a job's model config and its golden, without reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base.errors import Position, Problem, ProblemCode, closest
from ci_gen.base.message import Message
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
    """Return the job's model config, or None if it has none."""
    path = _find_model_config(job, config)
    if path is None:
        return None
    return Path(path)


def _find_model_config(job: Job, config: Config) -> str | None:
    """Return the model config's path as text, which for a thousand jobs is much faster than a Path."""
    for root in config.test_cases:
        for name in MODEL_CONFIG_NAMES:
            path = f"{root}/{job.model}/{job.test_case}/{name}"
            if os.path.isfile(path):
                return path
    return None


def is_exit_code_only(job: Job, config: Config) -> bool:
    """Return whether ci-gen.yaml lists the job under `exit_code_only`."""
    return any(matches(job.id, glob) for glob in config.exit_code_only)


def missing_model_config_problems(jobs: Iterable[Job], config: Config) -> Iterator[Problem]:
    """Yield a problem for each job that needs a model config and has none."""
    for job in jobs:
        if job.skip or _find_model_config(job, config) or is_exit_code_only(job, config):
            continue
        yield missing_model_config_problem(job, config)


def missing_model_config_problem(job: Job, config: Config) -> Problem:
    """Return the problem to report for a job that has no model config."""
    test_case_names: list[str] = []
    for root in config.test_cases:
        model_folder = root / job.model
        if os.path.isdir(model_folder):
            test_case_names += os.listdir(model_folder)

    hint = "Add it, or list the test under 'exit_code_only' in ci-gen.yaml."
    nearest = closest(job.test_case, test_case_names, cutoff=0.8)
    if nearest and nearest != job.test_case:
        hint = f"Did you mean '{nearest}'? {hint}"
    expected = config.test_cases[0] / job.model / job.test_case / MODEL_CONFIG_NAMES[0]
    message = Message.of(ProblemCode.NO_MODEL_CONFIG, "there is no {file}", file=Position.of(expected))
    return Problem(message, hint, position_of(job.test_case))


def golden_name(job: Job, *, of_platform: bool, of_variant: bool = True) -> str:
    """Return a file name for the job's golden, with or without its platform and its variant."""
    name = f"golden_values_{job.environment}"
    if of_platform:
        name += f"_{job.platform.name}"
    if of_variant and job.variant:
        name += f"_{file_name(job.variant)}"
    return f"{name}.json"


def find_golden(job: Job, folder: Path | None, cluster: Cluster) -> Path | None:
    """Return the most specific golden for the job that exists in the test case's folder."""
    if folder is None:
        return None
    for name in _golden_candidates(job, cluster):
        path = folder / name
        if os.path.isfile(path):
            return path
    return None


def _golden_candidates(job: Job, cluster: Cluster) -> Iterator[str]:
    """Yield the names that the job's golden may have, the most specific first."""
    named_by_script = megatron.golden_name(job, cluster)
    if named_by_script:
        yield named_by_script
    if job.variant:
        yield golden_name(job, of_platform=True, of_variant=True)
        yield golden_name(job, of_platform=False, of_variant=True)
    yield golden_name(job, of_platform=True, of_variant=False)
    yield golden_name(job, of_platform=False, of_variant=False)
    yield BASELINES_FILE


def is_for_any_platform(job: Job, path: Path) -> bool:
    """Return whether the path is a golden of the job whose name has no platform in it."""
    with_variant = golden_name(job, of_platform=False, of_variant=True)
    without_variant = golden_name(job, of_platform=False, of_variant=False)
    return path.name in (with_variant, without_variant)


def is_golden_name(name: str) -> bool:
    """Return whether a file of this name is a golden."""
    if name == BASELINES_FILE:
        return True
    return name.startswith("golden_values") and name.endswith(".json")
