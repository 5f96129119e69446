"""A job's test case: what it runs, and what it is compared with."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Problem, bad_input
from ci_gen.base.yamlfile import Map, key_of, position_of
from ci_gen.compare.checks import Checks
from ci_gen.plan.job import Job
from ci_gen.plan.model_config import ModelConfig
from ci_gen.plan.placeholders import fill
from ci_gen.plan.steps import Step


class TestType(enum.Enum):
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
        return self in (TestType.CKPT_RESUME, TestType.FROZEN_RESUME)


@dataclass(frozen=True)
class ExpectedFailure:
    exit_code: int | None = None
    log: str | None = None


@dataclass(frozen=True)
class Case:
    folder: Path | None
    model_config: ModelConfig | None
    settings: Map  # all layers merged, without the steps' own
    kind: TestType
    steps: tuple[Step, ...]
    checks: Checks
    not_compared: str | None  # why the test compares nothing
    lightweight: bool
    own_repeats: int | None  # how many repeats the model config tells a script to make
    train_steps: int | None
    resume_step: int | None
    frozen_checkpoint: str | None
    expected_failure: ExpectedFailure | None
    before_script: str | None
    after_script: str | None
    rewind_script: str | None
    cluster_options: Mapping[str, Any]
    same_as: Map  # the axes by which its reference differs; empty where that is no other job
    checkpoint_pattern: str | None = None
    warnings: tuple[Problem, ...] = ()

    @property
    def judged_step(self) -> Step:
        return self.steps[-1]

    def check_metrics(self) -> None:
        if not self.checks.metrics and not self.not_compared:
            hint = "List a metric. A test that is to compare nothing says 'TEST_TYPE: smoke'."
            raise bad_input("METRICS is empty", hint, position_of(key_of(self.settings, "METRICS")))

    @property
    def has_only_bounds(self) -> bool:
        return not any(self.checks.rule(metric).golden for metric in self.checks.metrics)

    @property
    def needs_golden(self) -> bool:
        """Without one, a resume test is still held against its own uninterrupted run."""
        return not (self.not_compared or self.same_as or self.kind.resumes or self.has_only_bounds)


def shell_commands(job: Job, case: Case | None) -> list[str]:
    """Return the user's own shell text that the job runs, with its placeholders filled."""
    recipe = job.recipe
    values = dict.fromkeys(recipe.placeholders, "") | job.placeholders()
    texts = [fill(text, values) for text in (recipe.command, recipe.script, recipe.script_setup) if text]
    if case:
        texts += filter(None, (case.before_script, case.after_script, case.rewind_script))
        for step in case.steps:
            texts += filter(None, (step.command, step.first_task_wrapper))
    return texts


def job_texts(job: Job, case: Case | None) -> list[str]:
    """Return the job's commands, its arguments and the values of its variables."""
    texts = shell_commands(job, case)
    for step in case.steps if case else ():
        texts += filter(None, step.env.values())
        texts += (*step.arguments, *step.second_arguments)
    return list(map(str, texts))
