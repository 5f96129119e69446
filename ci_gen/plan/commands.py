"""Checks that a test's arguments reach its trainer, and that the trainer's exit code reaches ci-gen."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ci_gen.base.errors import Problem, bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job
from ci_gen.plan.shell_syntax import after_background, hides_failure, places_arguments, unfit_ending
from ci_gen.plan.steps import StepRole

_UNSEEN_BACKGROUND = re.compile(
    r"""\bsetsid +(-f|--fork)\b|\bcoproc |\b(ba)?sh +-c +["'][^"']* &( *wait)? *["']"""
)


def check_commands(job: Job, case: Case) -> None:
    for step in case.steps:
        is_script = job.recipe.script is not None and step is case.judged_step
        if is_script and step.command:
            message = f"the last step, '{step.name}', stands for the recipe's script, but has a COMMAND"
            raise bad_input(
                message, "Give it a ROLE, and add 'train: {}' after it.", position_of(step.command)
            )
        command = step.command or job.recipe.command
        if command is None and not is_script:
            message = f"the step '{step.name}' has no COMMAND, and the recipe has a script"
            raise bad_input(message, "Give the step a COMMAND.", position_of(step.name))
        has_arguments = step.arguments or step.second_arguments
        if command and has_arguments and not places_arguments(command) and (ending := unfit_ending(command)):
            message = f"the command ends in {ending}, so its arguments cannot go at its end"
            raise bad_input(message, 'Put "$@" where they belong.', position_of(command))


def command_warnings(job: Job, case: Case) -> Iterator[Problem]:
    for step in (step for step in case.steps if step.role is StepRole.RUN):
        yield from _exit_code_warnings(step.command or job.recipe.command or job.recipe.script or "")
    for key in case.settings if job.recipe.command else ():
        if re.fullmatch(r"MODEL_ARGS_(?!2$)[0-9]+", key):
            hint = "A recipe with a command reads MODEL_ARGS, and for a resumed run MODEL_ARGS_2."
            yield Problem(f"no run gets {key}", hint, position_of(key))


def _exit_code_warnings(command: str) -> Iterator[Problem]:
    position = position_of(command)
    if (rest := after_background(command)) is not None:
        hint = "Run it in the foreground, or follow it with 'wait $!'."
        if re.match(r"\s*\)", rest) or re.search(r"\bdisown\b", rest):
            raise bad_input("the command detaches its trainer, whose exit code is lost", hint, position)
        message = "the command puts its trainer in the background, so ci-gen waits for all that runs there"
        yield Problem(message, hint, position)
    elif _UNSEEN_BACKGROUND.search(command):
        message = "the command seems to start its trainer in the background, where its exit code is lost"
        yield Problem(message, "Run it in the foreground.", position)
    elif operator := hides_failure(command):
        message = f"with '{operator}' after it, a trainer that fails does not fail the command"
        yield Problem(message, "Give the trainer a line of its own.", position)
