"""Loads a job's test case from its model config, and checks that it can run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.scalars import INTEGER, is_true
from ci_gen.base.yamlfile import Map, position_of
from ci_gen.compare.checks import read_checks
from ci_gen.plan import megatron
from ci_gen.plan.arguments import argument_warnings, check_rewind
from ci_gen.plan.case import Case, ExpectedFailure, TestType
from ci_gen.plan.case_files import is_exit_code_only, model_config_path, no_model_config
from ci_gen.plan.commands import check_commands, command_warnings
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.layers import merge, section, without_removals
from ci_gen.plan.model_config import ModelConfig, load_model_config
from ci_gen.plan.project import Project
from ci_gen.plan.steps import read_steps


class Cases:
    """Loads test cases, reading each model config once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.loaded: dict[tuple[Path, bool], ModelConfig | InputError] = {}
        self._rows: dict[tuple[str | None, ...], list[Job]] = {}

    def rows(self, project: Project) -> Mapping[tuple[str | None, ...], list[Job]]:
        """Those of the project that has this config, by model and test case."""
        for job in () if self._rows else project.jobs:
            self._rows.setdefault((job.model, job.test_case), []).append(job)
        return self._rows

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


def read_case(job: Job, config: Config, model_config: ModelConfig | None, listed: bool, light: bool) -> Case:
    facts = job.facts()
    layered = model_config.settings(facts) if model_config else Map()
    if model_config:
        model_config.check_expressions(facts)
    env = section(layered, "ENV_VARS")
    kind = TestType(layered["TEST_TYPE"]) if isinstance(layered.get("TEST_TYPE"), str) else TestType.REGULAR
    lightweight = (light or is_true(env.get("ENABLE_LIGHTWEIGHT_MODE"))) and kind is not TestType.RELEASE
    if lightweight:
        layered = merge(layered, section(layered, "LIGHTWEIGHT") or _default_lightweight(layered, kind))
    steps = read_steps(layered, facts)
    settings = steps[-1].settings
    train_steps = _train_steps(settings)
    expected_failure = _expected_failure(settings, is_script=job.recipe.script is not None)
    reasons = {
        "listed under exit_code_only": listed,
        "smoke test": kind is TestType.SMOKE,
        "lightweight mode": lightweight,
        f"{megatron.SKIP_VARIABLE} is set": megatron.skips_comparison(env),
        "expected failure": expected_failure is not None,
        "its script checks checkpoint consistency": kind is TestType.CHECKPOINT_CONSISTENCY,
    }
    case = Case(
        folder=model_config.path.parent if model_config else None,
        model_config=model_config,
        settings=without_removals(layered),
        kind=kind,
        steps=steps,
        checks=read_checks(settings, [megatron.default_checks(job), config.checks, job.recipe.checks]),
        not_compared=next((reason for reason, holds in reasons.items() if holds), None),
        lightweight=lightweight,
        own_repeats=megatron.own_repeats(env),
        train_steps=train_steps,
        resume_step=int(settings.get("RESUME_STEP", (train_steps or 0) // 2)) or None,
        frozen_checkpoint=settings.get("FROZEN_CHECKPOINT"),
        expected_failure=expected_failure,
        before_script=settings.get("BEFORE_SCRIPT"),
        after_script=settings.get("AFTER_SCRIPT"),
        checkpoint_pattern=_checkpoint_pattern(settings),
        rewind_script=settings.get("REWIND_SCRIPT"),
        cluster_options={**(settings.get("CLUSTER_OPTIONS") or {}), **steps[-1].cluster_options},
        same_as=Map() if any(reasons.values()) else _same_as(settings, job),
    )
    if model_config:
        _check_runnable(job, case, Position.of(model_config.path))
    warnings = [*command_warnings(job, case), *(model_config.warnings if model_config else ())]
    if job.recipe.command:
        check_rewind(case)
        warnings += argument_warnings(case, case.judged_step.command or job.recipe.command)
    return replace(case, warnings=tuple(warnings)) if warnings else case


def _same_as(settings: Map, job: Job) -> Map:
    """Return the axes that SAME_AS gives. They are empty for the reference, which may share the setting."""
    axes = merge(Map(), section(settings, "SAME_AS"))
    return Map() if job.has_axes(axes) else axes


def _checkpoint_pattern(settings: Map) -> str | None:
    pattern: str | None = settings.get("CHECKPOINT_PATTERN")
    if pattern and (
        pattern.count("{step}") != 1 or pattern.startswith(("/", "$")) or ".." in pattern.split("/")
    ):
        message = "CHECKPOINT_PATTERN needs one {step}, and a path from the checkpoints' folder"
        raise bad_input(message, "Write it as in 'checkpoint-{step}.pt'.", position_of(pattern))
    return pattern


def _default_lightweight(settings: Map, kind: TestType) -> Map:
    if "--train-iters" not in without_removals(section(settings, "MODEL_ARGS")):
        return Map()
    return megatron.lightweight_settings(settings, kind.resumes)


def _train_steps(settings: Map) -> int | None:
    arguments = settings.get("MODEL_ARGS") or {}
    if "TRAIN_STEPS" in settings:
        return int(settings["TRAIN_STEPS"])
    given = (_count(arguments.get(key)) for key in ("--exit-interval", "--train-iters"))
    return min(filter(None, given), default=None)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, str) and INTEGER.fullmatch(value) and int(value) > 0 else None


def _expected_failure(settings: Map, is_script: bool) -> ExpectedFailure | None:
    stated = settings.get("EXPECT_FAILURE")
    if not stated:
        # A script that reads this setting takes in the trainer's failure, and itself succeeds.
        return ExpectedFailure() if settings.get("TEST_EVALUATION") == "xpass" and not is_script else None
    try:
        re.compile(stated.get("log", ""))
    except (re.error, RecursionError, OverflowError) as error:
        hint = "Escape brackets and other special characters with a backslash."
        raise bad_input(f"invalid regular expression: {error}", hint, position_of(stated["log"])) from None
    return ExpectedFailure(int(stated["exit_code"]) if "exit_code" in stated else None, stated.get("log"))


def _check_runnable(job: Job, case: Case, file: Position) -> None:
    at_type = position_of(case.settings.get("TEST_TYPE")) or file
    steps_hint = "Set TRAIN_STEPS, or --train-iters in MODEL_ARGS."
    if case.kind is TestType.RELEASE and not case.train_steps:
        raise bad_input("a release test needs its target step", steps_hint, at_type)
    if case.kind.resumes and not case.resume_step and not (case.not_compared and job.recipe.script):
        raise bad_input("a resume test needs the step of its checkpoint", steps_hint, at_type)
    if (
        case.kind.resumes
        and case.resume_step
        and case.resume_step >= (case.train_steps or case.resume_step + 1)
    ):
        raise bad_input("RESUME_STEP leaves no step to run", "Choose one before the last step.", at_type)
    if case.expected_failure and (case.kind.resumes or case.kind is TestType.RELEASE):
        raise bad_input(
            f"a {case.kind.value} test cannot expect a failure", "Use TEST_TYPE: regular.", at_type
        )
    check_commands(job, case)
    if job.recipe.script:
        return
    if case.kind is TestType.CHECKPOINT_CONSISTENCY:
        hint = "Use a 'script' recipe whose script compares the checkpoints."
        raise bad_input("ci-gen does not compare checkpoints for a 'command' recipe", hint, at_type)
    if case.kind in (TestType.FROZEN_START, TestType.FROZEN_RESUME) and not case.frozen_checkpoint:
        raise bad_input("a frozen test needs a stored checkpoint", "Set FROZEN_CHECKPOINT.", at_type)
    if case.expected_failure == ExpectedFailure() and not case.after_script:
        hint = "Give EXPECT_FAILURE an exit_code or a log pattern, or check it in AFTER_SCRIPT."
        position = position_of(case.settings.get("TEST_EVALUATION"))
        raise bad_input("the test does not say how it must fail", hint, position)
