"""The selection and run options, which are the same for every command that has them."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import click

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import parse_duration, stray_commas
from ci_gen.cli.output import warn
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection

_MOST_REPEATS = 1000
Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
_Option = Callable[..., Decorator]  # takes further settings of the option, such as `hidden`


def _repeats(_: click.Context, __: click.Parameter, text: str) -> int | None:
    if not text.strip():
        return None
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or not 1 <= int(text) <= _MOST_REPEATS:
        raise click.BadParameter(f"'{text}' is not a whole number from 1 to {_MOST_REPEATS}.")
    return int(text)


def _duration(_: click.Context, __: click.Parameter, text: str) -> int | None:
    try:
        seconds = parse_duration(text) if text.strip() else None
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    warn(stray_commas([text]))
    return seconds


def _shard(_: click.Context, __: click.Parameter, text: str) -> tuple[int, int] | None:
    if not text.strip():
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"'{text}' is not K/N with K from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


def _text(*names: str, metavar: str = "NAME", **settings: Any) -> _Option:
    """Return an option that takes a text, and is empty by default."""
    return functools.partial(click.option, *names, default="", metavar=metavar, **settings)


def _flag(name: str, **settings: Any) -> _Option:
    """Return an option that takes no value."""
    return functools.partial(click.option, name, is_flag=True, **settings)


_SELECTION = (
    _text("--scope", help="Only this scope. Like the next seven, takes a comma-separated list or globs."),
    _text("--environment", help="Only this environment."),
    _text("--platform", help="Only this platform."),
    _text("--model", help="Only this model."),
    _text("--test-case", help="Only this test case."),
    _text("--test-cases", metavar="NAMES", help="Only these test cases, or 'all'."),
    _text("--tag", help="Only rows with this tag."),
    _text("--cadence", help="Only rows with this cadence."),
    _text("--suite", help="Only these suites, even if ci-gen.yaml switches them off."),
    _text("--skip-suite", help="Switch these suites off."),
    _text("--changed-since", metavar="REV", help="Only jobs that a change since REV can affect."),
    _text("--shard", metavar="K/N", callback=_shard, help="Only the Kth of N even parts."),
)
# By the name of the field of RunOptions that each one sets.
_RUN = {
    "n_repeat": _text("--n-repeat", metavar="N", callback=_repeats, help="Run every test this many times."),
    "time_limit": _text(
        "--time-limit", metavar="DURATION", callback=_duration, help="For all repeats: 1800, 30m, 1h30m."
    ),
    "cluster": _text("--cluster", help="Run every job on this cluster; 'local' is this machine."),
    "a100_cluster": _text("--a100-cluster", help="The cluster for A100 platforms."),
    "h100_cluster": _text("--h100-cluster", help="The cluster for H100 platforms."),
    "partition": _text("--partition", help="The Slurm partition."),
    "account": _text("--account", "--slurm-account", "account", help="The Slurm account."),
    "container_image": _text("--container-image", metavar="IMAGE", help="The workloads' image."),
    "container_tag": _text(
        "--container-tag", metavar="TAG", help="Replaces the tag of the workloads' image."
    ),
    "run_name": _text("--run-name", help="Names a release run; the workload gets RUN_NAME."),
    "wandb_experiment": _text("--wandb-experiment", help="The workload gets WANDB_EXPERIMENT."),
    "enable_lightweight_mode": _flag(
        "--enable-lightweight-mode", help="Run a few steps once, and compare nothing."
    ),
    "record_checkpoints": _flag("--record-checkpoints", help="Keep the checkpoints after the run."),
    "against": _text(
        "--against", metavar="REV", help="Compare with the commit where the branch left REV, not a golden."
    ),
    "fail_fast": _flag("--fail-fast", help="End a job at its first wrong value; it cannot be accepted."),
    "no_reuse": _flag("--no-reuse", help="Run every job, even one whose inputs are unchanged."),
}


def _bundled(name: str, kind: type[Any], parameters: tuple[Any, ...]) -> Decorator:
    """A decorator that adds the parameters, and hands them to the command as one dataclass."""
    fields = [field.name for field in dataclasses.fields(kind)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**values: Any) -> Any:
            bundle = kind(**{field: values.pop(field) for field in fields if field in values})
            return command(**values, **{name: bundle})

        return functools.reduce(lambda wrapped, parameter: parameter(wrapped), reversed(parameters), call)

    return decorate


selection_options: Decorator = _bundled(
    "selection",
    Selection,
    (click.argument("ids", nargs=-1, metavar="[ID]..."), *(option() for option in _SELECTION)),
)
judge_again_option: Decorator = click.option(
    "--judge-again", is_flag=True, help="Run nothing: judge the files of the last run under today's settings."
)
like_option: Decorator = click.option(
    "--like",
    metavar="ID",
    help="Only the jobs that failed in the same way as this one, as a report groups them.",
)


def run_options_hiding(*hidden_fields: str) -> Decorator:
    """Return a decorator that adds the run options, and leaves those that do not apply out of the help.

    They are still accepted, so that the options of a `launch` can be copied to the command as they are.
    """
    options = tuple(option(hidden=field in hidden_fields) for field, option in _RUN.items())
    return _bundled("options", RunOptions, options)


run_options: Decorator = run_options_hiding()
