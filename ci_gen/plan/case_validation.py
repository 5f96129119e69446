"""Checks a test case before anything runs.

Its settings must suit its TEST_TYPE, its arguments must reach the trainer and agree with the test's length,
and the trainer's exit code must reach ci-gen.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ci_gen.base.errors import Position, Problem, bad_input
from ci_gen.base.scalars import FALSE_WORDS, INTEGER
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.case import Case, ExpectedFailure, TestType
from ci_gen.plan.extends import section
from ci_gen.plan.job import Job
from ci_gen.plan.shell_syntax import (
    failure_hiding_operator,
    places_arguments,
    text_after_background,
    unsuitable_ending,
)
from ci_gen.plan.steps import Step, StepRole

# The last part of an argument's name, as Megatron-LM, Hugging Face and Lightning spell it.
_SAVE_INTERVAL_NAMES = ("save_interval", "save_steps", "every_n_train_steps")
_SAVE_LIMIT_NAMES = ("save_total_limit", "save_top_k")
_SAVE_SWITCH_NAMES = ("save_strategy", "enable_checkpointing")
_KEEP_BEST_NAMES = ("monitor", "load_best_model_at_end")

_SAVE_PATH_VARIABLE = re.compile("CHECKPOINT_SAVE_PATH|OUTPUT_PATH")
_LOAD_PATH_VARIABLE = re.compile("CHECKPOINT_LOAD_PATH|RESUME_CHECKPOINT")
_RESUME_CHECKPOINT_WITHOUT_DEFAULT = re.compile(r"\$\{?RESUME_CHECKPOINT\b(?!:-)")
# Ways into the background that the run script cannot wait for.
_UNTRACKED_BACKGROUND = re.compile(
    r"""\bsetsid +(-f|--fork)\b|\bcoproc |\b(ba)?sh +-c +["'][^"']* &( *wait)? *["']"""
)


class _CountArgument(NamedTuple):
    """An entry of MODEL_ARGS whose value is a positive integer."""

    key: str
    number: int


def validate_case(job: Job, case: Case) -> list[Problem]:
    """Raise if the test case cannot work as written. Otherwise return warnings about what looks wrong."""
    if case.model_config:
        type_position = position_of(case.settings.get("TEST_TYPE")) or Position.of(case.model_config.path)
        _check_test_type(job, case, type_position)
        for step in case.steps:
            _check_step_command(job, step, is_judged=step is case.judged_step)
        if not job.recipe.script:
            _check_works_without_script(case, type_position)

    warnings = list(_command_warnings(job, case))
    if case.model_config:
        warnings += case.model_config.warnings
    if job.recipe.command:
        _check_resume_checkpoint_variable(case)
        _check_checkpoint_is_saved(case)
        warnings += _argument_warnings(case, case.judged_step.command or job.recipe.command)
    return warnings


def _check_test_type(job: Job, case: Case, position: Position) -> None:
    """Raise if the test lacks the step numbers that its TEST_TYPE needs, or may not expect a failure."""
    steps_hint = "Set TRAIN_STEPS, or --train-iters in MODEL_ARGS."
    is_release = case.kind is TestType.RELEASE
    if is_release and not case.train_steps:
        raise bad_input("a release test needs its target step", steps_hint, position)

    if case.kind.resumes:
        is_left_to_script = case.not_compared and job.recipe.script
        if not case.resume_step and not is_left_to_script:
            hint = f"{steps_hint} The checkpoint is then taken halfway. Or set RESUME_STEP."
            raise bad_input("a resume test needs the step of its checkpoint", hint, position)
        if case.resume_step and case.train_steps and case.resume_step >= case.train_steps:
            raise bad_input("RESUME_STEP leaves no step to run", "Choose one before the last step.", position)

    if case.expected_failure and (case.kind.resumes or is_release):
        message = f"a {case.kind.value} test cannot expect a failure"
        raise bad_input(message, "Use TEST_TYPE: regular.", position)


def _check_works_without_script(case: Case, type_position: Position) -> None:
    """Raise if a test of a `command` recipe leaves something open that only a script could supply."""
    if case.kind is TestType.CHECKPOINT_CONSISTENCY:
        hint = "Use a 'script' recipe whose script compares the checkpoints."
        raise bad_input("ci-gen does not compare checkpoints for a 'command' recipe", hint, type_position)

    is_frozen = case.kind in (TestType.FROZEN_START, TestType.FROZEN_RESUME)
    if is_frozen and not case.frozen_checkpoint:
        raise bad_input("a frozen test needs a stored checkpoint", "Set FROZEN_CHECKPOINT.", type_position)

    accepts_any_failure = case.expected_failure == ExpectedFailure()
    if accepts_any_failure and not case.after_script:
        hint = "Give EXPECT_FAILURE an exit_code or a log pattern, or check it in AFTER_SCRIPT."
        position = position_of(case.settings.get("TEST_EVALUATION"))
        raise bad_input("the test does not say how it must fail", hint, position)


def _check_step_command(job: Job, step: Step, is_judged: bool) -> None:
    """Raise unless the step has exactly one thing to run, and its arguments can reach it."""
    runs_script = job.recipe.script is not None and is_judged
    if runs_script and step.command:
        message = f"the last step, '{step.name}', stands for the recipe's script, but has a COMMAND"
        raise bad_input(message, "Give it a ROLE, and add 'train: {}' after it.", position_of(step.command))

    command = step.command or job.recipe.command
    if command is None and not runs_script:
        message = f"the step '{step.name}' has no COMMAND, and the recipe has a script"
        raise bad_input(message, "Give the step a COMMAND.", position_of(step.name))

    has_arguments = step.arguments or step.resumed_run_arguments
    if command and has_arguments and not places_arguments(command):
        ending = unsuitable_ending(command)
        if ending:
            message = f"the command ends in {ending}, so its arguments cannot go at its end"
            raise bad_input(message, 'Put "$@" where they belong.', position_of(command))


def _command_warnings(job: Job, case: Case) -> Iterator[Problem]:
    """Yield a warning for each run whose exit code may be lost, and each MODEL_ARGS_N that nothing reads."""
    for step in case.steps:
        if step.role is StepRole.RUN:
            command = step.command or job.recipe.command or job.recipe.script or ""
            warning = _check_exit_code(command)
            if warning:
                yield warning

    if not job.recipe.command:
        return
    for key in case.settings:
        if re.fullmatch(r"MODEL_ARGS_[0-9]+", key) and key != "MODEL_ARGS_2":
            hint = "A recipe with a command reads MODEL_ARGS, and for a resumed run MODEL_ARGS_2."
            yield Problem(f"no run gets {key}", hint, position_of(key))


def _check_exit_code(command: str) -> Problem | None:
    """Return a warning if the command may lose its trainer's exit code. Raise if it detaches the trainer."""
    position = position_of(command)
    rest = text_after_background(command)
    if rest is not None:
        hint = "Run it in the foreground, or follow it with 'wait $!'."
        ends_subshell = re.match(r"\s*\)", rest)
        if ends_subshell or re.search(r"\bdisown\b", rest):
            raise bad_input("the command detaches its trainer, whose exit code is lost", hint, position)
        message = "the command puts its trainer in the background, so ci-gen waits for all that runs there"
        return Problem(message, hint, position)

    if _UNTRACKED_BACKGROUND.search(command):
        message = "the command seems to start its trainer in the background, where its exit code is lost"
        return Problem(message, "Run it in the foreground.", position)

    operator = failure_hiding_operator(command)
    if operator:
        message = f"with '{operator}' after it, a trainer that fails does not fail the command"
        return Problem(message, "Give the trainer a line of its own.", position)
    return None


def _check_resume_checkpoint_variable(case: Case) -> None:
    """Raise if the first run's arguments need $RESUME_CHECKPOINT, which only the resumed run has."""
    for key, value in section(case.judged_step.settings, "MODEL_ARGS").items():
        if _RESUME_CHECKPOINT_WITHOUT_DEFAULT.search(str(value)):
            message = "only the resumed run has a $RESUME_CHECKPOINT"
            raise bad_input(message, f"Move {key} to RESUME_ARGS.", position_of(key))


def _check_checkpoint_is_saved(case: Case) -> None:
    """Raise if the arguments show that a resume test's first run leaves no checkpoint at RESUME_STEP."""
    resume_step = case.resume_step
    if case.kind is not TestType.CKPT_RESUME or case.rewind_script or not resume_step:
        return

    for key, value in _find_arguments(case, _SAVE_SWITCH_NAMES).items():
        if value.lower() in FALSE_WORDS:
            message = f"with {key} {value}, the first run saves no checkpoint to resume from"
            raise bad_input(message, f"Have it save at step {resume_step}.", position_of(key))

    intervals = _find_counts(case, _SAVE_INTERVAL_NAMES)
    if intervals and not any(resume_step % interval.number == 0 for interval in intervals):
        first = intervals[0]
        message = f"with {first.key} {first.number}, the first run saves no checkpoint at step {resume_step}"
        hint = f"Set it to {resume_step}, or set RESUME_STEP to a multiple."
        raise bad_input(message, hint, position_of(first.key))

    if _find_arguments(case, _KEEP_BEST_NAMES):
        return  # The trainer keeps its best checkpoints, and nobody knows yet which those are.
    longest_interval = max((interval.number for interval in intervals), default=resume_step)
    last_step = case.train_steps or resume_step
    later_checkpoints = last_step // longest_interval - resume_step // longest_interval
    needed = later_checkpoints + 1
    for key, limit in _find_counts(case, _SAVE_LIMIT_NAMES):
        if limit < needed:
            message = f"with {key} {limit}, the first run deletes the checkpoint of step {resume_step}"
            raise bad_input(message, f"Keep at least {needed}.", position_of(key))


def _argument_warnings(case: Case, command: str) -> Iterator[Problem]:
    """Yield a warning for each argument that seems to disagree with the test's length or its resumed run.

    These are not errors, since a trainer may read the variables by itself, or mean something else by a name.
    """
    for key, max_steps in _find_counts(case, ("max_steps",)):
        if case.train_steps and max_steps < case.train_steps:
            message = f"with {key} {max_steps}, the run ends before the test's {case.train_steps} steps"
            yield Problem(message, f"Set 'TRAIN_STEPS: {max_steps}'.", position_of(key))
    if not case.kind.resumes:
        return

    yield from _resume_step_warnings(case)
    if _saves_but_never_loads(case, command):
        yield Problem(
            "no argument tells the resumed run where its checkpoint is",
            "Add one, such as 'RESUME_ARGS: {--resume: $RESUME_CHECKPOINT}'.",
            position_of(case.settings.get("TEST_TYPE")),
        )


def _resume_step_warnings(case: Case) -> Iterator[Problem]:
    """Yield a warning if RESUME_STEP falls in the middle of a logging interval or of an epoch."""
    resume_step = case.resume_step or 0
    for key, interval in _find_counts(case, ("logging_steps",)):
        if resume_step % interval != 0:
            message = f"with {key} {interval}, the checkpoint at step {resume_step} cuts a logged mean in two"
            yield Problem(message, "Set RESUME_STEP to a multiple of it.", position_of(key))

    # Lightning counts an epoch's length in batches, and with accumulation a step has several.
    for key, batches_per_step in _find_counts(case, ("accumulate_grad_batches",)):
        for limit_key, limit in _find_arguments(case, ("limit_train_batches",)).items():
            if batches_per_step > 1 and "RESUME_STEP" in limit:
                message = f"with {key} {batches_per_step}, an epoch does not end at the checkpoint's step"
                hint = f"Set {limit_key} to {batches_per_step * resume_step}."
                yield Problem(message, hint, position_of(key))


def _saves_but_never_loads(case: Case, command: str) -> bool:
    """Return whether the trainer's arguments say where to save, while nothing says where to resume from."""
    step = case.judged_step
    if not any(_SAVE_PATH_VARIABLE.search(word) for word in step.arguments):
        return False
    texts = (command, case.before_script, case.rewind_script, *step.env.values(), *step.resumed_run_arguments)
    return not any(_LOAD_PATH_VARIABLE.search(text) for text in texts if text)


def _find_arguments(case: Case, names: tuple[str, ...]) -> dict[str, str]:
    """Return the trainer's arguments that have one of these names, however their keys are spelled.

    For example, `max_steps` finds both `--max-steps` and `+trainer.max_steps`.
    """
    arguments = {}
    for key, value in section(case.judged_step.settings, "MODEL_ARGS").items():
        last_part = key.lstrip("-+").rpartition(".")[2]
        if last_part.replace("-", "_") in names and isinstance(value, str):
            arguments[key] = value
    return arguments


def _find_counts(case: Case, names: tuple[str, ...]) -> list[_CountArgument]:
    """Return the trainer's arguments that have one of these names, and a positive integer as their value."""
    counts = []
    for key, value in _find_arguments(case, names).items():
        if INTEGER.fullmatch(value) and int(value) > 0:
            counts.append(_CountArgument(key, int(value)))
    return counts
