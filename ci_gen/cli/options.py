"""The selection and run options, which are the same for every command that has them.

Any of them may be given an empty value, which means that it was not given.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import parse_duration, stray_commas
from ci_gen.cli.output import warn
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
# Takes further settings of an option, such as `hidden`, and returns the decorator that adds the option.
_OptionFactory = Callable[..., Decorator]

_MAX_REPEATS = 1000


def _parse_repeats(_: click.Context, __: click.Parameter, text: str) -> int | None:
    if not text.strip():
        return None
    is_number = re.fullmatch("[0-9]{1,9}", text.strip())
    if not is_number or not 1 <= int(text) <= _MAX_REPEATS:
        raise click.BadParameter(f"'{text}' is not a whole number from 1 to {_MAX_REPEATS}.")
    return int(text)


def _parse_time_limit(_: click.Context, __: click.Parameter, text: str) -> int | None:
    """Return a duration such as "1h30m" in seconds."""
    if not text.strip():
        return None
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    warn(stray_commas([text]))
    return seconds


def _parse_shard(_: click.Context, __: click.Parameter, text: str) -> tuple[int, int] | None:
    """Return the two numbers of a text such as "2/4"."""
    if not text.strip():
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if match:
        number = int(match[1])
        count = int(match[2])
        if 1 <= number <= count:
            return number, count
    raise click.BadParameter(f"'{text}' is not K/N with K from 1 to N, such as 2/4.")


def _text_option(*names: str, metavar: str = "NAME", **settings: Any) -> _OptionFactory:
    """Return an option that takes a text, and is empty by default."""
    return functools.partial(click.option, *names, default="", metavar=metavar, **settings)


def _flag_option(name: str, **settings: Any) -> _OptionFactory:
    """Return an option that takes no value."""
    return functools.partial(click.option, name, is_flag=True, **settings)


_SELECTION_OPTIONS = (
    _text_option(
        "--scope",
        help="Select only the jobs of this scope. A name to select by may also be a comma-separated list "
        "or a glob.",
    ),
    _text_option("--environment", help="Select only the jobs of this environment."),
    _text_option("--platform", help="Select only the jobs of this platform."),
    _text_option("--model", help="Select only the jobs of this model."),
    _text_option("--test-case", help="Select only the jobs of this test case."),
    _text_option(
        "--test-cases",
        metavar="NAMES",
        help="Select only the jobs of these test cases. The value 'all' selects every test case.",
    ),
    _text_option("--tag", help="Select only the jobs with this tag."),
    _text_option("--cadence", help="Select only the jobs with this cadence."),
    _text_option("--suite", help="Select only the jobs of this suite, even if ci-gen.yaml switches it off."),
    _text_option("--skip-suite", help="Leave out the jobs of this suite."),
    _text_option(
        "--changed-since", metavar="REV", help="Select only the jobs that the changes since REV can affect."
    ),
    _text_option(
        "--shard",
        metavar="K/N",
        callback=_parse_shard,
        help="Split the selected jobs into N even parts, and take only part K.",
    ),
)

# By the name of the field of RunOptions that each one sets.
_RUN_OPTIONS = {
    "n_repeat": _text_option(
        "--n-repeat", metavar="N", callback=_parse_repeats, help="Run every test this many times."
    ),
    "time_limit": _text_option(
        "--time-limit",
        metavar="DURATION",
        callback=_parse_time_limit,
        help="Give each job this much time for all of its repeats, such as 1800, 30m or 1h30m.",
    ),
    "cluster": _text_option(
        "--cluster", help="Run every job on this cluster. The name 'local' means this machine."
    ),
    "a100_cluster": _text_option("--a100-cluster", help="Run the jobs of A100 platforms on this cluster."),
    "h100_cluster": _text_option("--h100-cluster", help="Run the jobs of H100 platforms on this cluster."),
    "partition": _text_option("--partition", help="Submit the jobs to this Slurm partition."),
    "account": _text_option(
        "--account", "--slurm-account", "account", help="Submit the jobs under this Slurm account."
    ),
    "container_image": _text_option(
        "--container-image", metavar="IMAGE", help="Run the jobs in this container image."
    ),
    "container_tag": _text_option(
        "--container-tag", metavar="TAG", help="Replace the tag of the jobs' container image with this one."
    ),
    "run_name": _text_option(
        "--run-name", help="Give a release run this name. Each job gets it in the variable RUN_NAME."
    ),
    "wandb_experiment": _text_option(
        "--wandb-experiment", help="Give each job this name in the variable WANDB_EXPERIMENT."
    ),
    "enable_lightweight_mode": _flag_option(
        "--enable-lightweight-mode", help="Run each test once for a few steps, and compare nothing."
    ),
    "record_checkpoints": _flag_option("--record-checkpoints", help="Keep the checkpoints after the run."),
    "against": _text_option(
        "--against",
        metavar="REV",
        help="Compare with a run of the commit where this branch left REV, instead of with the golden.",
    ),
    "fail_fast": _flag_option(
        "--fail-fast", help="Stop a job at its first wrong value. Such a run cannot be accepted as a golden."
    ),
    "no_reuse": _flag_option("--no-reuse", help="Run every job, even one whose inputs are unchanged."),
}


def _bundle_parameters(keyword: str, bundle_type: type[Any], parameters: Sequence[Decorator]) -> Decorator:
    """Return a decorator that adds the parameters to a command, and passes it their values as one object.

    The object is of the dataclass `bundle_type`, and the command receives it as the argument `keyword`.
    """
    field_names = [field.name for field in dataclasses.fields(bundle_type)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_bundle(**values: Any) -> Any:
            bundled_values = {}
            for name in field_names:
                if name in values:
                    bundled_values[name] = values.pop(name)
            values[keyword] = bundle_type(**bundled_values)
            return command(**values)

        decorated: Command = call_with_bundle
        # Click lists parameters in the reverse of the order in which they are added.
        for add_parameter in reversed(parameters):
            decorated = add_parameter(decorated)
        return decorated

    return decorate


def selection_options(command: Command) -> Command:
    """Add the ids and the selection options to a command, which receives them as `selection`."""
    parameters: list[Decorator] = [click.argument("ids", nargs=-1, metavar="[ID]...")]
    parameters += [option() for option in _SELECTION_OPTIONS]
    return _bundle_parameters("selection", Selection, parameters)(command)


def run_options(command: Command) -> Command:
    """Add the run options to a command, which receives them as `options`."""
    return run_options_hiding()(command)


def run_options_hiding(*hidden_fields: str) -> Decorator:
    """Return a decorator that adds the run options, and leaves those that do not apply out of the help.

    They are still accepted, so that the options of a `launch` can be copied to the command as they are.
    """
    parameters = [option(hidden=field in hidden_fields) for field, option in _RUN_OPTIONS.items()]
    return _bundle_parameters("options", RunOptions, parameters)


judge_again_option: Decorator = click.option(
    "--judge-again",
    is_flag=True,
    help="Run nothing, and judge the output of the last run again under the current settings.",
)
like_option: Decorator = click.option(
    "--like",
    metavar="ID",
    help="Select only the jobs that failed in the same way as this job, as a report groups them.",
)
