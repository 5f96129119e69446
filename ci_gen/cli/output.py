"""Printing that all commands share."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from ci_gen.base.errors import InputError, Problem
from ci_gen.base.files import write_atomic


def format_option(*formats: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--format", "output_format", type=click.Choice(formats), default=formats[0], show_default=True
    )


output_path_option = click.option(
    "--output-path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file instead of standard output.",
)


def emit(text: str, output_path: Path | None = None) -> None:
    """Prints the text, or writes it whole. Colours reach a terminal only, and not under NO_COLOR."""
    text = text if text.endswith("\n") else text + "\n"
    if output_path is None or str(output_path) == "-":
        click.echo(text, nl=False, color=use_color())
    elif output_path.exists() and not output_path.is_file():
        output_path.write_text(click.unstyle(text), encoding="utf-8")  # a device or a pipe cannot be replaced
    else:
        write_atomic(output_path, click.unstyle(text))
        mark_as_output([output_path])


def mark_as_output(paths: Iterable[Path]) -> None:
    """Note files that ci-gen wrote into the checkout, so that no later command takes them for new code."""
    from ci_gen.base.job_outputs import JobOutputs
    from ci_gen.plan.config import load_config
    from ci_gen.results.names import JOB_OUTPUTS_FILE

    with contextlib.suppress(InputError):  # there may be no project
        config = load_config(Path.cwd())
        outputs = JobOutputs(config.root, config.results / JOB_OUTPUTS_FILE)
        for path in paths:
            outputs.add(os.path.relpath(path.resolve(), config.root.resolve()))
        outputs.save()


def emit_json(data: Any, output_path: Path | None = None) -> None:
    emit(json.dumps(data, indent=2, allow_nan=False), output_path)


def note(text: str) -> None:
    click.echo(text, err=True, color=False if os.environ.get("NO_COLOR") else None)


def warn(problems: Iterable[Problem | str]) -> None:
    for problem in dict.fromkeys(problems):
        note(f"warning: {problem}")


def use_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
