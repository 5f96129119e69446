"""Builds a job's test case from its model config."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.scalars import INTEGER, is_true
from ci_gen.base.yamlfile import Map, position_of
from ci_gen.compare.checks import read_checks
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, ExpectedFailure, TestType
from ci_gen.plan.case_files import is_exit_code_only, missing_model_config_problem, model_config_path
from ci_gen.plan.case_validation import validate_case
from ci_gen.plan.config import Config
from ci_gen.plan.extends import merge, section, without_removals
from ci_gen.plan.job import Job
from ci_gen.plan.model_config import ModelConfig, load_model_config
from ci_gen.plan.project import Project
from ci_gen.plan.steps import read_steps


class _LoadedCase(NamedTuple):
    job: Job
    lightweight: bool
    case: Case


class CaseLoader:
    """Loads test cases, reading each model config once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        # The key is the path, and whether a script reads the file.
        self._model_configs: dict[tuple[Path, bool], ModelConfig | InputError] = {}
        self._rows: dict[tuple[str | None, ...], list[Job]] = {}
        # Callers ask for the same job several times in a row. Keeping every case would take much memory.
        self._latest: _LoadedCase | None = None

    def of(self, job: Job, *, lightweight: bool = False) -> Case:
        """Return the job's test case. Raise if its model config is missing or invalid, or cannot run."""
        latest = self._latest
        if latest and latest.job is job and latest.lightweight == lightweight:
            return latest.case

        path = self.model_config_path(job)
        model_config = None
        if path:
            model_config = self.model_config(path, read_by_script=job.recipe.script is not None)
        elif not is_exit_code_only(job, self.config):
            raise InputError(missing_model_config_problem(job, self.config))

        case = _read_case(job, self.config, model_config, lightweight)
        warnings = validate_case(job, case)
        if warnings:
            case = replace(case, warnings=tuple(warnings))
        self._latest = _LoadedCase(job, lightweight, case)
        return case

    def model_config_path(self, job: Job) -> Path | None:
        """Return the job's model config, or None if it has none."""
        return model_config_path(job, self.config)

    def model_config(self, path: Path, read_by_script: bool) -> ModelConfig:
        """Return the model config at the path. An invalid one is also read once, and raises every time."""
        key = (path, read_by_script)
        if key not in self._model_configs:
            try:
                model_config = load_model_config(path, self.config.templates, read_by_script=read_by_script)
                self._model_configs[key] = model_config
            except InputError as error:
                self._model_configs[key] = error
        cached = self._model_configs[key]
        if isinstance(cached, InputError):
            raise cached
        return cached

    def loaded_model_configs(self) -> list[ModelConfig]:
        """Return the valid model configs that have been read so far."""
        return [cached for cached in self._model_configs.values() if isinstance(cached, ModelConfig)]

    def rows(self, project: Project) -> Mapping[tuple[str | None, ...], list[Job]]:
        """Return the project's rows by model and test case. It must be the project that has this config."""
        if not self._rows:
            for job in project.jobs:
                self._rows.setdefault((job.model, job.test_case), []).append(job)
        return self._rows


def _read_case(job: Job, config: Config, model_config: ModelConfig | None, wants_lightweight: bool) -> Case:
    """Resolve the model config's conditions, steps and checks for the job."""
    facts = job.facts()
    folder = None
    layered = Map()
    if model_config:
        folder = model_config.path.parent
        layered = model_config.settings(facts)
        model_config.check_expressions(facts)

    env_vars = section(layered, "ENV_VARS")
    kind = _read_test_type(layered)
    lightweight = wants_lightweight or is_true(env_vars.get("ENABLE_LIGHTWEIGHT_MODE"))
    if kind is TestType.RELEASE:
        lightweight = False
    if lightweight:
        layered = merge(layered, _lightweight_overlay(layered, kind))

    steps = read_steps(layered, facts)
    judged_step = steps[-1]
    settings = judged_step.settings
    train_steps = _read_train_steps(settings)
    expected_failure = _read_expected_failure(settings, is_script=job.recipe.script is not None)
    not_compared = _why_not_compared(job, config, kind, lightweight, env_vars, expected_failure)
    same_as = Map()
    if not not_compared:
        same_as = _read_same_as(settings, job)
    cluster_options = settings.get("CLUSTER_OPTIONS") or {}

    return Case(
        folder=folder,
        model_config=model_config,
        settings=without_removals(layered),
        kind=kind,
        steps=steps,
        checks=read_checks(settings, [megatron.default_checks(job), config.checks, job.recipe.checks]),
        not_compared=not_compared,
        lightweight=lightweight,
        own_repeats=megatron.own_repeats(env_vars),
        train_steps=train_steps,
        resume_step=_read_resume_step(settings, train_steps),
        frozen_checkpoint=settings.get("FROZEN_CHECKPOINT"),
        expected_failure=expected_failure,
        before_script=settings.get("BEFORE_SCRIPT"),
        after_script=settings.get("AFTER_SCRIPT"),
        checkpoint_pattern=_read_checkpoint_pattern(settings),
        rewind_script=settings.get("REWIND_SCRIPT"),
        cluster_options={**cluster_options, **judged_step.cluster_options},
        same_as=same_as,
    )


def _read_test_type(settings: Map) -> TestType:
    value = settings.get("TEST_TYPE")
    if isinstance(value, str):
        return TestType(value)
    return TestType.REGULAR


def _lightweight_overlay(settings: Map, kind: TestType) -> Map:
    """Return what lightweight mode changes: the LIGHTWEIGHT section, or else Megatron-LM's defaults."""
    own_overlay = section(settings, "LIGHTWEIGHT")
    if own_overlay:
        return own_overlay
    arguments = without_removals(section(settings, "MODEL_ARGS"))
    if "--train-iters" in arguments:
        return megatron.lightweight_settings(settings, kind.resumes)
    return Map()


def _why_not_compared(
    job: Job,
    config: Config,
    kind: TestType,
    lightweight: bool,
    env_vars: Map,
    expected_failure: ExpectedFailure | None,
) -> str | None:
    """Return why the test compares no metrics, or None if it does."""
    if is_exit_code_only(job, config):
        return "listed under exit_code_only"
    if kind is TestType.SMOKE:
        return "smoke test"
    if lightweight:
        return "lightweight mode"
    if megatron.skips_comparison(env_vars):
        return f"{megatron.SKIP_VARIABLE} is set"
    if expected_failure is not None:
        return "expected failure"
    if kind is TestType.CHECKPOINT_CONSISTENCY:
        return "its script checks checkpoint consistency"
    return None


def _read_same_as(settings: Map, job: Job) -> Map:
    """Return the axes that SAME_AS gives. They are empty for the reference, which may share the setting."""
    axes = merge(Map(), section(settings, "SAME_AS"))
    if job.has_axes(axes):
        return Map()
    return axes


def _read_checkpoint_pattern(settings: Map) -> str | None:
    """Return CHECKPOINT_PATTERN. Raise unless it has one {step} and stays in the checkpoints' folder."""
    pattern: str | None = settings.get("CHECKPOINT_PATTERN")
    if not pattern:
        return pattern
    leaves_folder = pattern.startswith(("/", "$")) or ".." in pattern.split("/")
    if pattern.count("{step}") != 1 or leaves_folder:
        message = "CHECKPOINT_PATTERN needs one {step}, and a path from the checkpoints' folder"
        raise bad_input(message, "Write it as in 'checkpoint-{step}.pt'.", position_of(pattern))
    return pattern


def _read_train_steps(settings: Map) -> int | None:
    """Return TRAIN_STEPS, or else the first step at which Megatron-LM's arguments end the run."""
    if "TRAIN_STEPS" in settings:
        return int(settings["TRAIN_STEPS"])
    arguments = settings.get("MODEL_ARGS") or {}
    limits = []
    for key in ("--exit-interval", "--train-iters"):
        value = arguments.get(key)
        if isinstance(value, str) and INTEGER.fullmatch(value) and int(value) > 0:
            limits.append(int(value))
    return min(limits, default=None)


def _read_resume_step(settings: Map, train_steps: int | None) -> int | None:
    """Return RESUME_STEP, or else half of the test's steps. Return None where that would be 0."""
    halfway = (train_steps or 0) // 2
    return int(settings.get("RESUME_STEP", halfway)) or None


def _read_expected_failure(settings: Map, is_script: bool) -> ExpectedFailure | None:
    """Return the failure that EXPECT_FAILURE or `TEST_EVALUATION: xpass` asks for, if any."""
    stated = settings.get("EXPECT_FAILURE")
    if not stated:
        # A script that reads TEST_EVALUATION handles the trainer's failure, and itself succeeds.
        if settings.get("TEST_EVALUATION") == "xpass" and not is_script:
            return ExpectedFailure()
        return None

    try:
        re.compile(stated.get("log", ""))
    except (re.error, RecursionError, OverflowError) as error:
        hint = "Escape brackets and other special characters with a backslash."
        raise bad_input(f"invalid regular expression: {error}", hint, position_of(stated["log"])) from None
    exit_code = None
    if "exit_code" in stated:
        exit_code = int(stated["exit_code"])
    return ExpectedFailure(exit_code, stated.get("log"))
