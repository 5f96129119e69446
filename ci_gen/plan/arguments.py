"""Holds a trainer's arguments against the test's length and its rewind, before anything runs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ci_gen.base.errors import Problem, bad_input
from ci_gen.base.scalars import FALSE_WORDS, INTEGER
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.layers import section

# The last part of an argument's name, as Megatron-LM, Hugging Face and Lightning have it.
_INTERVALS = ("save_interval", "save_steps", "every_n_train_steps")
_KEPT = ("save_total_limit", "save_top_k")
_SWITCHES = ("save_strategy", "enable_checkpointing")
_LOADS = re.compile("CHECKPOINT_LOAD_PATH|RESUME_CHECKPOINT")


def check_rewind(case: Case) -> None:
    """For a recipe with a command."""
    for key, value in section(case.judged_step.settings, "MODEL_ARGS").items():
        if re.search(r"\$\{?RESUME_CHECKPOINT\b(?!:-)", str(value)):
            message = "only the resumed run has a $RESUME_CHECKPOINT"
            raise bad_input(message, f"Move {key} to RESUME_ARGS.", position_of(key))
    if case.kind is not TestType.CKPT_RESUME or case.rewind_script or not (step := case.resume_step):
        return
    for key, value in _arguments(case, _SWITCHES):
        if value.lower() in FALSE_WORDS:
            message = f"with {key} {value}, the first run saves no checkpoint to resume from"
            raise bad_input(message, f"Have it save at step {step}.", position_of(key))
    intervals = _counts(case, _INTERVALS)
    if intervals and all(step % interval for _, interval in intervals):
        key, interval = intervals[0]
        message = f"with {key} {interval}, the first run saves no checkpoint at step {step}"
        raise bad_input(message, f"Set it to {step}, or set RESUME_STEP to a multiple.", position_of(key))
    longest = max((interval for _, interval in intervals), default=step)
    needed = (case.train_steps or step) // longest - step // longest + 1
    for key, kept in _counts(case, _KEPT):
        if kept < needed and not any(_arguments(case, ("monitor", "load_best_model_at_end"))):
            message = f"with {key} {kept}, the first run deletes the checkpoint of step {step}"
            raise bad_input(message, f"Keep at least {needed}.", position_of(key))


def argument_warnings(case: Case, command: str) -> Iterator[Problem]:
    """No errors, since a trainer may read the variables by itself, or mean something else by a name."""
    for key, steps in _counts(case, ("max_steps",)):
        if steps < (case.train_steps or 0):
            message = f"with {key} {steps}, the run ends before the test's {case.train_steps} steps"
            yield Problem(message, f"Set 'TRAIN_STEPS: {steps}'.", position_of(key))
    for key, window in _counts(case, ("logging_steps",)) if case.kind.resumes else ():
        if (case.resume_step or 0) % window:
            message = (
                f"with {key} {window}, the checkpoint at step {case.resume_step} cuts a logged mean in two"
            )
            yield Problem(message, "Set RESUME_STEP to a multiple of it.", position_of(key))
    for key, batches in _counts(case, ("accumulate_grad_batches",)) if case.kind.resumes else ():
        for limit, value in _arguments(case, ("limit_train_batches",)):
            if batches > 1 and "RESUME_STEP" in value:
                message = f"with {key} {batches}, an epoch does not end at the checkpoint's step"
                yield Problem(
                    message, f"Set {limit} to {batches * (case.resume_step or 0)}.", position_of(key)
                )
    step = case.judged_step
    told = (command, case.before_script, case.rewind_script, *step.env.values(), *step.second_arguments)
    gets_paths = any(re.search("CHECKPOINT_SAVE_PATH|OUTPUT_PATH", word) for word in step.arguments)
    if case.kind.resumes and gets_paths and not any(_LOADS.search(text or "") for text in told):
        yield Problem(
            "no argument tells the resumed run where its checkpoint is",
            "Add one, such as 'RESUME_ARGS: {--resume: $RESUME_CHECKPOINT}'.",
            position_of(case.settings.get("TEST_TYPE")),
        )


def _arguments(case: Case, names: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for key, value in section(case.judged_step.settings, "MODEL_ARGS").items():
        if key.lstrip("-+").rpartition(".")[2].replace("-", "_") in names and isinstance(value, str):
            yield key, value


def _counts(case: Case, names: tuple[str, ...]) -> list[tuple[str, int]]:
    numbers = ((key, int(value)) for key, value in _arguments(case, names) if INTEGER.fullmatch(value))
    return [(key, number) for key, number in numbers if number > 0]
