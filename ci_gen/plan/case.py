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
from ci_gen.plan.placeholders import fill_placeholders
from ci_gen.plan.steps import Step


class TestType(enum.Enum):
    """The values of TEST_TYPE in a model config."""

    REGULAR = "regular"
    CKPT_RESUME = "ckpt-resume"
    FROZEN_START = "frozen-start"
    FROZEN_RESUME = "frozen-resume"
    RELEASE = "release"
    SMOKE = "smoke"
    CHECKPOINT_CONSISTENCY = "checkpoint-consistency"

    @property
    def resumes(self) -> bool:
        """Whether such a test has a second run, which starts from a checkpoint."""
        return self in (TestType.CKPT_RESUME, TestType.FROZEN_RESUME)


@dataclass(frozen=True)
class ExpectedFailure:
    """How the trainer must fail for the test to pass."""

    exit_code: int | None = None
    log: str | None = None  # a regular expression that the log must match


@dataclass(frozen=True)
class Case:
    """A model config, resolved for one job."""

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
    same_as: Map  # the axes in which its reference job differs; empty if it is compared with no other job
    checkpoint_pattern: str | None = None
    warnings: tuple[Problem, ...] = ()

    @property
    def judged_step(self) -> Step:
        """The step whose metrics are the test's, which is always the last."""
        return self.steps[-1]

    @property
    def has_only_bounds(self) -> bool:
        """Whether no metric's rule compares it with a golden."""
        return not any(self.checks.rule(metric).golden for metric in self.checks.metrics)

    @property
    def needs_golden(self) -> bool:
        """Whether the test fails if it has no golden."""
        if self.not_compared or self.same_as:
            return False
        if self.kind.resumes:
            return False  # It is still compared with its own uninterrupted run.
        return not self.has_only_bounds

    def check_metrics(self) -> None:
        """Raise if the test is meant to compare metrics, but lists none."""
        if not self.checks.metrics and not self.not_compared:
            hint = "List a metric. A test that is to compare nothing says 'TEST_TYPE: smoke'."
            raise bad_input("METRICS is empty", hint, position_of(key_of(self.settings, "METRICS")))


def shell_commands(job: Job, case: Case | None) -> list[str]:
    """Return all the user's shell text that the job runs, with the recipe's placeholders filled."""
    recipe = job.recipe
    values = _placeholder_values(job)
    commands = []
    for template in (recipe.command, recipe.script, recipe.script_setup):
        if template:
            commands.append(fill_placeholders(template, values))
    if case is None:
        return commands

    optional_commands = [case.before_script, case.after_script, case.rewind_script]
    for step in case.steps:
        optional_commands += [step.command, step.first_task_wrapper]
    return commands + [command for command in optional_commands if command]


def trainer_texts(job: Job, case: Case) -> list[str]:
    """Return the judged run's shell text: its own COMMAND, or the recipe's with its arguments."""
    step = case.judged_step
    if step.command:
        return [step.command]
    template = job.recipe.command or job.recipe.script or ""
    command = fill_placeholders(template, _placeholder_values(job))
    return [command, *step.arguments]


def job_texts(job: Job, case: Case | None) -> list[str]:
    """Return the job's commands, its arguments and the values of its variables."""
    texts = shell_commands(job, case)
    if case:
        for step in case.steps:
            texts += [value for value in step.env.values() if value]
            texts += step.arguments
            texts += step.resumed_run_arguments
    return [str(text) for text in texts]


def _placeholder_values(job: Job) -> dict[str, str]:
    """Return a value for every placeholder. The folders, which are known only at run time, are empty."""
    return dict.fromkeys(job.recipe.placeholders, "") | job.placeholders()
