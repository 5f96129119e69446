"""The steps of a `command` test, each with its own arguments and variables."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.scalars import as_texts, is_true
from ci_gen.base.yamlfile import Map, key_of, position_of
from ci_gen.plan.expressions import Value
from ci_gen.plan.flags import model_arguments, render_flag_sets
from ci_gen.plan.layers import idle_removals, is_removal, merge, section, without_removals
from ci_gen.plan.model_config import computed


class StepRole(enum.Enum):
    GATE = "gate"
    SETUP = "setup"
    RUN = "run"


@dataclass(frozen=True)
class Step:
    name: str
    role: StepRole
    command: str | None  # None: the recipe's
    arguments: tuple[str, ...]  # may hold ${VARIABLES}
    second_arguments: tuple[str, ...]  # for the resumed run
    env: Mapping[str, str | None]  # None: unset it
    cluster_options: Mapping[str, str]
    first_task_only: bool
    first_task_wrapper: str | None
    expect_log: tuple[str, ...]
    settings: Map  # all layers merged, for `show`


def read_steps(settings: Map, facts: Mapping[str, Value]) -> tuple[Step, ...]:
    """Gates and set-ups, then the runs. A test that names no steps has one, 'train'."""
    named = section(settings, "STEPS")
    overlays = {name: section(named, name) for name, overlay in named.items() if not is_removal(overlay)}
    common = merge(Map(), settings)
    for key in ("STEPS", "LIGHTWEIGHT"):
        common.pop(key, None)
    steps = [_step(name, common, overlay, facts) for name, overlay in (overlays or {"train": Map()}).items()]
    roles = [step.role for step in steps]
    if StepRole.RUN not in roles:
        hint = "Add a step without ROLE, such as 'train: {}', which runs the recipe's command."
        raise bad_input("no step has the role 'run'", hint, position_of(key_of(settings, "STEPS")))
    return tuple(sorted(steps, key=lambda step: step.role is StepRole.RUN))


def _step(name: str, common: Map, overlay: Map, facts: Mapping[str, Value]) -> Step:
    merged = merge(common, overlay)
    # Removing a variable that no layer sets is meaningful: it may come from the image or the cluster.
    checked = {key: value for key, value in merged.items() if key not in ("ENV_VARS", "RESUME_ARGS")}
    if problems := list(idle_removals(checked)):
        raise InputError(*problems)
    merged = computed(merged, facts)
    settings = without_removals(merged)
    flags = render_flag_sets(settings.get("FLAG_SETS"))
    env = {name: _variable(value) for name, value in section(merged, "ENV_VARS").items()}
    if "COMMAND" in settings:
        own = without_removals(computed(merge(_only(merged, "ENV_VARS"), overlay), facts))
        first = model_arguments(own.get("MODEL_ARGS"), own.get("ARGS_STYLE"))
        second = model_arguments(_resumed(own, "MODEL_ARGS", merged), own.get("ARGS_STYLE"))
    else:
        style = settings.get("ARGS_STYLE")
        base = "MODEL_ARGS_2" if "MODEL_ARGS_2" in settings else "MODEL_ARGS"
        first = model_arguments(settings.get("MODEL_ARGS"), style) + flags.arguments
        second = model_arguments(_resumed(settings, base, merged), style) + flags.arguments
    # What is expected of the trainer, or wraps it, says nothing about another command.
    about_command = overlay if "COMMAND" in settings else settings
    expected = as_texts(without_removals(about_command).get("EXPECT_LOG"))
    return Step(
        name=name,
        role=StepRole(settings.get("ROLE", "run")),
        command=settings.get("COMMAND"),
        arguments=first,
        second_arguments=second,
        env=env | dict(flags.variables),
        cluster_options=flags.cluster_options,
        first_task_only=is_true(settings.get("FIRST_TASK_ONLY")),
        first_task_wrapper=without_removals(about_command).get("FIRST_TASK_WRAPPER"),
        # grep would be content with any one line of a text, and an empty one is in every log.
        expect_log=tuple(line for text in expected for line in text.splitlines() if line.strip()),
        settings=settings,
    )


def _resumed(settings: Map, key: str, merged: Map) -> Map:
    """The arguments under the key, with RESUME_ARGS laid over them."""
    arguments = merge(section(settings, key), section(merged, "RESUME_ARGS"))
    if "COMMAND" not in settings and (problems := list(idle_removals(arguments))):
        raise InputError(*problems)
    resumed: Map = without_removals(arguments)
    return resumed


def _only(settings: Map, key: str) -> Map:
    part = Map()
    part[key] = settings.get(key)
    return part


def _variable(value: object) -> str | None:
    if is_removal(value):
        return None
    return " ".join(value) if isinstance(value, list) else str(value or "")
