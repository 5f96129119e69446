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


def _text(*names: str, metavar: str = "NAME", **settings: Any) -> Decorator:
    return click.option(*names, default="", metavar=metavar, **settings)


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
_RUN = (
    _text("--n-repeat", metavar="N", callback=_repeats, help="Run every test this many times."),
    _text("--time-limit", metavar="DURATION", callback=_duration, help="For all repeats: 1800, 30m, 1h30m."),
    _text("--cluster", help="Run every job on this cluster; 'local' is this machine."),
    _text("--a100-cluster", help="The cluster for A100 platforms."),
    _text("--h100-cluster", help="The cluster for H100 platforms."),
    _text("--partition", help="The Slurm partition."),
    _text("--account", "--slurm-account", "account", help="The Slurm account."),
    _text("--container-image", metavar="IMAGE", help="The workloads' image."),
    _text("--container-tag", metavar="TAG", help="Replaces the tag of the workloads' image."),
    _text("--run-name", help="Names a release run; the workload gets RUN_NAME."),
    _text("--wandb-experiment", help="The workload gets WANDB_EXPERIMENT."),
    click.option(
        "--enable-lightweight-mode", is_flag=True, help="Run a few steps once, and compare nothing."
    ),
    click.option("--record-checkpoints", is_flag=True, help="Keep the checkpoints after the run."),
    _text(
        "--against", metavar="REV", help="Compare with the commit where the branch left REV, not a golden."
    ),
    click.option(
        "--fail-fast", is_flag=True, help="End a job at its first wrong value; it cannot be accepted."
    ),
    click.option("--no-reuse", is_flag=True, help="Run every job, even one whose inputs are unchanged."),
)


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
    "selection", Selection, (click.argument("ids", nargs=-1, metavar="[ID]..."), *_SELECTION)
)
judge_again_option: Decorator = click.option(
    "--judge-again", is_flag=True, help="Run nothing: judge the files of the last run under today's settings."
)
run_options: Decorator = _bundled("options", RunOptions, _RUN)
