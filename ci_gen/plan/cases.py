"""Loads the test case of a job."""

from __future__ import annotations

from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import is_exit_code_only, model_config_path, no_model_config
from ci_gen.plan.case_reading import read_case
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.model_config import ModelConfig, load_model_config


class Cases:
    """Loads test cases, reading each model config once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.loaded: dict[tuple[Path, bool], ModelConfig | InputError] = {}

    def of(self, job: Job, *, lightweight: bool = False) -> Case:
        path = self.model_config_path(job)
        listed = is_exit_code_only(job, self.config)
        if path is None and not listed:
            raise InputError(no_model_config(job, self.config))
        model_config = self.model_config(path, job.recipe.script is not None) if path else None
        return read_case(job, self.config, model_config, listed, lightweight)

    def model_config_path(self, job: Job) -> Path | None:
        return model_config_path(job, self.config)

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
