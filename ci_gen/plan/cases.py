"""A job's test case: what it runs, and what it is compared with."""

from __future__ import annotations

import enum
import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.checks import Checks, read_checks
from ci_gen.base.errors import InputError, Position, bad_input, closest, shown
from ci_gen.base.scalars import INTEGER, is_true
from ci_gen.base.yamlfile import Map, key_of, parse_yaml, position_of
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.layers import merge, without_removals
from ci_gen.plan.model_config import ModelConfig, load_model_config
from ci_gen.plan.steps import Step, read_steps

MODEL_CONFIG_NAMES = ("model_config.yaml", "model_config.yml")


class Kind(enum.Enum):
    """TEST_TYPE."""

    REGULAR = "regular"
    CKPT_RESUME = "ckpt-resume"
    FROZEN_START = "frozen-start"
    FROZEN_RESUME = "frozen-resume"
    RELEASE = "release"
    SMOKE = "smoke"
    CHECKPOINT_CONSISTENCY = "checkpoint-consistency"

    @property
    def resumes(self) -> bool:
        return self in (Kind.CKPT_RESUME, Kind.FROZEN_RESUME)


@dataclass(frozen=True)
class ExpectedFailure:
    exit_code: int | None = None
    log: str | None = None


@dataclass(frozen=True)
class Case:
    folder: Path | None
    model_config: ModelConfig | None
    settings: Map  # all layers merged, without the steps' own
    kind: Kind
    steps: tuple[Step, ...]
    checks: Checks
    not_compared: str | None  # why the test compares nothing
    lightweight: bool
    own_repeats: int | None  # N_REPEAT, which Megatron-LM's runner puts above the count that it is given
    train_steps: int | None
    resume_step: int | None
    frozen_checkpoint: str | None
    expected_failure: ExpectedFailure | None
    before_script: str | None
    after_script: str | None
    rewind_script: str | None
    cluster_options: Mapping[str, Any]

    @property
    def judged_step(self) -> Step:
        return self.steps[-1]

    def check_metrics(self) -> None:
        if not self.checks.metrics and not self.not_compared:
            remedy = "List a metric. A test that is to compare nothing says 'TEST_TYPE: smoke'."
            raise bad_input("METRICS is empty", remedy, position_of(key_of(self.settings, "METRICS")))

    @property
    def has_only_bounds(self) -> bool:
        return not any(self.checks.rule(metric).golden for metric in self.checks.metrics)

    @property
    def needs_golden(self) -> bool:
        """Without one, a resume test is still held against its own uninterrupted run."""
        return not (self.not_compared or self.kind.resumes or self.has_only_bounds)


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
        return _read_case(job, self.config, model_config, listed, lightweight)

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


def _read_case(job: Job, config: Config, model_config: ModelConfig | None, listed: bool, light: bool) -> Case:
    facts = job.facts()
    layered = model_config.settings(facts) if model_config else Map()
    if model_config:
        model_config.check_expressions(facts)
    env = layered.get("ENV_VARS") or {}
    kind = Kind(layered["TEST_TYPE"]) if isinstance(layered.get("TEST_TYPE"), str) else Kind.REGULAR
    lightweight = (light or is_true(env.get("ENABLE_LIGHTWEIGHT_MODE"))) and kind is not Kind.RELEASE
    if lightweight:
        layered = merge(layered, layered.get("LIGHTWEIGHT") or _default_lightweight(layered, kind))
    steps = read_steps(layered, facts)
    settings = steps[-1].settings
    train_steps = _train_steps(settings)
    expected_failure = _expected_failure(settings)
    reasons = {
        "listed under exit_code_only": listed,
        "smoke test": kind is Kind.SMOKE,
        "lightweight mode": lightweight,
        "SKIP_PYTEST is set": is_true(env.get("SKIP_PYTEST")),
        "expected failure": expected_failure is not None,
        "its script checks checkpoint consistency": kind is Kind.CHECKPOINT_CONSISTENCY,
    }
    case = Case(
        folder=model_config.path.parent if model_config else None,
        model_config=model_config,
        settings=without_removals(layered),
        kind=kind,
        steps=steps,
        checks=read_checks(settings, [config.checks, job.recipe.checks]),
        not_compared=next((reason for reason, holds in reasons.items() if holds), None),
        lightweight=lightweight,
        own_repeats=_count(env.get("N_REPEAT")),
        train_steps=train_steps,
        resume_step=int(settings.get("RESUME_STEP", (train_steps or 0) // 2)) or None,
        frozen_checkpoint=settings.get("FROZEN_CHECKPOINT"),
        expected_failure=expected_failure,
        before_script=settings.get("BEFORE_SCRIPT"),
        after_script=settings.get("AFTER_SCRIPT"),
        rewind_script=settings.get("REWIND_SCRIPT"),
        cluster_options={**(settings.get("CLUSTER_OPTIONS") or {}), **steps[-1].cluster_options},
    )
    if model_config:
        _check_runnable(job, case, Position.of(model_config.path))
    return case


def _default_lightweight(settings: Map, kind: Kind) -> Map:
    """Megatron-LM's: four steps, with a checkpoint after two where the test resumes."""
    if "--train-iters" not in (settings.get("MODEL_ARGS") or {}):
        return Map()
    arguments = "{--exit-interval: 4, --save-interval: 2}" if kind.resumes else "{--exit-interval: 4}"
    blocks = [f"{key}: {arguments}" for key in ("MODEL_ARGS", "MODEL_ARGS_2") if key in settings]
    return parse_yaml("\n".join([*blocks, "TRAIN_STEPS: 4", "RESUME_STEP: 2"]), "lightweight mode")


def _train_steps(settings: Map) -> int | None:
    arguments = settings.get("MODEL_ARGS") or {}
    if "TRAIN_STEPS" in settings:
        return int(settings["TRAIN_STEPS"])
    given = (_count(arguments.get(key)) for key in ("--exit-interval", "--train-iters"))
    return min(filter(None, given), default=None)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, str) and INTEGER.fullmatch(value) and int(value) > 0 else None


def _expected_failure(settings: Map) -> ExpectedFailure | None:
    stated = settings.get("EXPECT_FAILURE")
    if not stated:
        return ExpectedFailure() if settings.get("TEST_EVALUATION") == "xpass" else None
    try:
        re.compile(stated.get("log", ""))
    except (re.error, RecursionError, OverflowError) as error:
        remedy = "Escape brackets and other special characters with a backslash."
        raise bad_input(f"invalid regular expression: {error}", remedy, position_of(stated["log"])) from None
    return ExpectedFailure(int(stated["exit_code"]) if "exit_code" in stated else None, stated.get("log"))


def _check_runnable(job: Job, case: Case, file: Position) -> None:
    at_type = position_of(case.settings.get("TEST_TYPE")) or file
    steps_hint = "Set TRAIN_STEPS, or --train-iters in MODEL_ARGS."
    if case.kind is Kind.RELEASE and not case.train_steps:
        raise bad_input("a release test needs its target step", steps_hint, at_type)
    if case.kind.resumes and not case.resume_step and not (case.not_compared and job.recipe.script):
        raise bad_input("a resume test needs the step of its checkpoint", steps_hint, at_type)
    if (
        case.kind.resumes
        and case.resume_step
        and case.resume_step >= (case.train_steps or case.resume_step + 1)
    ):
        raise bad_input("RESUME_STEP leaves no step to run", "Choose one before the last step.", at_type)
    if job.recipe.script:
        return
    if case.kind is Kind.CHECKPOINT_CONSISTENCY:
        remedy = "Use a 'script' recipe whose script compares the checkpoints."
        raise bad_input("ci-gen does not compare checkpoints for a 'command' recipe", remedy, at_type)
    if case.kind in (Kind.FROZEN_START, Kind.FROZEN_RESUME) and not case.frozen_checkpoint:
        raise bad_input("a frozen test needs a stored checkpoint", "Set FROZEN_CHECKPOINT.", at_type)
    if case.expected_failure == ExpectedFailure() and not case.after_script:
        remedy = "Give EXPECT_FAILURE an exit_code or a log pattern, or check it in AFTER_SCRIPT."
        position = position_of(case.settings.get("TEST_EVALUATION"))
        raise bad_input("the test does not say how it must fail", remedy, position)
    if case.expected_failure and (case.kind.resumes or case.kind is Kind.RELEASE):
        raise bad_input(
            f"a {case.kind.value} test cannot expect a failure", "Use TEST_TYPE: regular.", at_type
        )
