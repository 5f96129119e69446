"""Finds and loads the test case of a job."""

from __future__ import annotations

import fnmatch
import os
from pathlib import Path

from ci_gen.base.errors import InputError, bad_input, closest, shown
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.case import Case
from ci_gen.plan.case_reading import read_case
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.model_config import ModelConfig, load_model_config

MODEL_CONFIG_NAMES = ("model_config.yaml", "model_config.yml")


class Cases:
    """Loads test cases, reading each model config once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.loaded: dict[tuple[Path, bool], ModelConfig | InputError] = {}

    def of(self, job: Job, *, lightweight: bool = False) -> Case:
        path = self.model_config_path(job)
        listed = any(job.id == p or fnmatch.fnmatchcase(job.id, p) for p in self.config.exit_code_only)
        if path is None and not listed:
            raise self._no_model_config(job)
        model_config = self.model_config(path, job.recipe.script is not None) if path else None
        return read_case(job, self.config, model_config, listed, lightweight)

    def model_config_path(self, job: Job) -> Path | None:
        folders = (root / job.model / job.test_case for root in self.config.test_cases)
        files = (folder / name for folder in folders for name in MODEL_CONFIG_NAMES)
        return next((path for path in files if os.path.isfile(path)), None)

    def model_config(self, path: Path, read_by_script: bool) -> ModelConfig:
        key = (path, read_by_script)
        if key not in self.loaded:
            try:
                self.loaded[key] = load_model_config(
                    path, self.config.templates, read_by_script=read_by_script
                )
            except InputError as error:
                self.loaded[key] = error
        loaded = self.loaded[key]
        if isinstance(loaded, InputError):
            raise loaded
        return loaded

    def _no_model_config(self, job: Job) -> InputError:
        expected = self.config.test_cases[0] / job.model / job.test_case / MODEL_CONFIG_NAMES[0]
        models = [root / job.model for root in self.config.test_cases]
        nearest = closest(
            job.test_case, (p.name for m in models if os.path.isdir(m) for p in m.iterdir()), 0.8
        )
        hint = f"Did you mean '{nearest}'? " if nearest and nearest != job.test_case else ""
        return bad_input(
            f"there is no {shown(expected)}",
            f"{hint}Add it, or list the test under 'exit_code_only' in ci-gen.yaml.",
            position_of(job.test_case),
        )
