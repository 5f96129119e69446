"""Builds a test's steps, and renders each one's MODEL_ARGS and FLAG_SETS as command-line words."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.scalars import as_texts, is_true
from ci_gen.base.yamlfile import Map, key_of, position_of
from ci_gen.plan.expressions import Value
from ci_gen.plan.extends import is_removal, merge, section, unused_removals, without_removals
from ci_gen.plan.model_config import with_computed_values

# A style such as `--key value` or `--fdl.KEY=value`. The groups are the prefix and the separator.
_STYLE = re.compile(r"(.*)key([ =])value", re.IGNORECASE)
# "[a b]" is Megatron-LM's way to write several values.
_SEVERAL_VALUES = re.compile(r"\[[^][,]*\]")
_CLUSTER_OPTION_PREFIX = "CLUSTER_OPTIONS."


class StepRole(enum.Enum):
    """A step's ROLE. Gates and set-ups come once, and runs come in every repeat."""

    GATE = "gate"
    SETUP = "setup"
    RUN = "run"


@dataclass(frozen=True)
class Step:
    """One command of a test, with its own arguments and variables."""

    name: str
    role: StepRole
    command: str | None  # None: the recipe's
    arguments: tuple[str, ...]  # may hold ${VARIABLES}
    resumed_run_arguments: tuple[str, ...]  # for the resumed run
    env: Mapping[str, str | None]  # None: unset it
    cluster_options: Mapping[str, str]
    first_task_only: bool
    first_task_wrapper: str | None
    expect_log: tuple[str, ...]
    settings: Map  # all layers merged, for `show`


@dataclass(frozen=True)
class _RenderedFlagSets:
    """The FLAG_SETS of a step, grouped by where they go."""

    arguments: tuple[str, ...]
    variables: Mapping[str, str]
    cluster_options: Mapping[str, str]


def read_steps(settings: Map, facts: Mapping[str, Value]) -> tuple[Step, ...]:
    """Return the test's steps: gates and set-ups first, then the runs.

    A test that names no steps has one, called 'train'.
    """
    declared = section(settings, "STEPS")
    overlays = {name: section(declared, name) for name in declared if not is_removal(declared[name])}
    if not overlays:
        overlays = {"train": Map()}
    common = merge(Map(), settings)
    for key in ("STEPS", "LIGHTWEIGHT"):
        common.pop(key, None)

    steps = [_read_step(name, common, overlay, facts) for name, overlay in overlays.items()]
    preparations = [step for step in steps if step.role is not StepRole.RUN]
    runs = [step for step in steps if step.role is StepRole.RUN]
    if not runs:
        hint = "Add a step without ROLE, such as 'train: {}', which runs the recipe's command."
        raise bad_input("no step has the role 'run'", hint, position_of(key_of(settings, "STEPS")))
    return (*preparations, *runs)


def _read_step(name: str, common: Map, overlay: Map, facts: Mapping[str, Value]) -> Step:
    """Build a step from its own settings, `overlay`, merged over the test's, `common`."""
    merged = merge(common, overlay)
    # Removing a variable that no layer sets is meaningful: it may come from the image or the cluster.
    # RESUME_ARGS removes keys of MODEL_ARGS, so it is checked after it has been merged over those.
    _check_removals({key: value for key, value in merged.items() if key not in ("ENV_VARS", "RESUME_ARGS")})
    merged = with_computed_values(merged, facts)
    settings = without_removals(merged)
    flag_sets = _render_flag_sets(settings.get("FLAG_SETS") or {})
    resume_overlay = section(merged, "RESUME_ARGS")

    if "COMMAND" in settings:
        # The trainer's arguments, wrapper and expected log say nothing about another command.
        command_settings = _own_settings(overlay, merged, facts)
        arguments = _render_model_args(command_settings.get("MODEL_ARGS"), command_settings)
        resumed = _resumed_args(command_settings, "MODEL_ARGS", resume_overlay)
        resumed_run_arguments = _render_model_args(resumed, command_settings)
    else:
        command_settings = settings
        arguments = _render_model_args(settings.get("MODEL_ARGS"), settings) + flag_sets.arguments
        resumed_key = "MODEL_ARGS_2" if "MODEL_ARGS_2" in settings else "MODEL_ARGS"
        if resumed_key == "MODEL_ARGS" and not resume_overlay:
            resumed_run_arguments = arguments
        else:
            resumed = _resumed_args(settings, resumed_key, resume_overlay)
            resumed_run_arguments = _render_model_args(resumed, settings) + flag_sets.arguments

    env = {variable: _variable_text(value) for variable, value in section(merged, "ENV_VARS").items()}
    env.update(flag_sets.variables)
    return Step(
        name=name,
        role=StepRole(settings.get("ROLE", "run")),
        command=settings.get("COMMAND"),
        arguments=arguments,
        resumed_run_arguments=resumed_run_arguments,
        env=env,
        cluster_options=flag_sets.cluster_options,
        first_task_only=is_true(settings.get("FIRST_TASK_ONLY")),
        first_task_wrapper=command_settings.get("FIRST_TASK_WRAPPER"),
        expect_log=_expected_lines(command_settings),
        settings=settings,
    )


def _check_removals(settings: Mapping[str, Any]) -> None:
    """Raise if the settings remove a key that no parent sets."""
    problems = list(unused_removals(settings))
    if problems:
        raise InputError(*problems)


def _own_settings(overlay: Map, merged: Map, facts: Mapping[str, Value]) -> Map:
    """Return only the step's own settings, with all the test's variables, which expressions may use."""
    variables = Map()
    variables["ENV_VARS"] = merged.get("ENV_VARS")
    computed = with_computed_values(merge(variables, overlay), facts)
    settings: Map = without_removals(computed)
    return settings


def _resumed_args(settings: Map, key: str, resume_overlay: Map) -> Map:
    """Return the arguments under the key, with RESUME_ARGS merged over them."""
    merged = merge(section(settings, key), resume_overlay)
    # A step with its own COMMAND also inherits RESUME_ARGS, whose removals are meant for the trainer.
    if "COMMAND" not in settings:
        _check_removals(merged)
    arguments: Map = without_removals(merged)
    return arguments


def _expected_lines(settings: Map) -> tuple[str, ...]:
    """Return each line of EXPECT_LOG on its own, without blank ones.

    grep would be content with any one line of a longer text, and an empty line is in every log.
    """
    lines: list[str] = []
    for text in as_texts(settings.get("EXPECT_LOG")):
        lines += [line for line in text.splitlines() if line.strip()]
    return tuple(lines)


def _variable_text(value: object) -> str | None:
    """Return the text of a value under ENV_VARS, or None if the variable is to be unset."""
    if is_removal(value):
        return None
    if isinstance(value, list):
        return " ".join(value)
    return str(value or "")


def _render_model_args(arguments: Mapping[str, Any] | None, settings: Map) -> tuple[str, ...]:
    """Return the words for a map of arguments, in the ARGS_STYLE of the settings.

    With no style, a key with a dash gives `--key value`, as for Megatron-LM, and any other `key=value`.
    """
    if not arguments:
        return ()
    style = settings.get("ARGS_STYLE")
    if style:
        return tuple(_render_flags(arguments, style))

    words = []
    for key, value in arguments.items():
        if key.startswith("-"):
            words += _flag_words(key, " ", value)
        elif value is None:
            words.append(f"{key}=null")
        else:
            words += _flag_words(key, "=", value)
    return tuple(words)


def _render_flag_sets(flag_sets: Mapping[str, Any]) -> _RenderedFlagSets:
    """Render each flag set for its `into`: the command line, a variable or a cluster option."""
    words_by_destination: dict[str, list[str]] = {"argv": []}
    for flag_set in flag_sets.values():
        if not flag_set:
            continue
        flags = flag_set.get("flags") or {}
        if is_true(flag_set.get("sort")):
            flags = {key: flags[key] for key in sorted(flags)}
        words = _render_flags(flags, flag_set.get("style", "--key value"))
        words_by_destination.setdefault(flag_set.get("into", "argv"), []).extend(words)

    arguments = tuple(words_by_destination.pop("argv"))
    variables = {}
    cluster_options = {}
    for destination, words in words_by_destination.items():
        if destination.startswith(_CLUSTER_OPTION_PREFIX):
            cluster_options[destination.removeprefix(_CLUSTER_OPTION_PREFIX)] = " ".join(words)
        else:
            variables[destination] = " ".join(words)
    return _RenderedFlagSets(arguments, variables, cluster_options)


def _render_flags(flags: Mapping[str, Any], style: str) -> list[str]:
    """Return the words for the flags in a style such as `--key=value`. A key with a dash gets no prefix."""
    match = _STYLE.fullmatch(style)
    assert match, "the schema has checked it"
    prefix, separator = match.groups()
    words = []
    for key, value in flags.items():
        flag = key if key.startswith("-") else prefix + key
        words += _flag_words(flag, separator, value)
    return words


def _flag_words(flag: str, separator: str, value: Any) -> list[str]:
    """Return the words for one flag and its value. The separator is a space or '='."""
    if value is None:
        return [flag]
    if separator == "=":
        if isinstance(value, list):
            return [f"{flag}=[{', '.join(value)}]"]
        return [f"{flag}={value}"]

    if isinstance(value, list):
        return [flag, *value]
    if value in ("true", ""):
        return [flag]
    if _SEVERAL_VALUES.fullmatch(value):
        return [flag, *value[1:-1].split()]
    return [flag, value]
