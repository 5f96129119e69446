"""Printing that all commands share. Results go to standard output or a file, and notes to standard error."""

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

output_path_option = click.option(
    "--output-path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file instead of standard output.",
)


def format_option(*formats: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the `--format` option with these choices, of which the first is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="Write the output in this format.",
    )


def is_standard_output(output_path: Path | None) -> bool:
    """Say whether a value of `--output-path` stands for standard output."""
    return output_path is None or str(output_path) == "-"


def emit(text: str, output_path: Path | None = None) -> None:
    """Print the text, or write it to a file atomically. Only a terminal gets colours."""
    if not text.endswith("\n"):
        text += "\n"
    if output_path is None or is_standard_output(output_path):
        click.echo(text, nl=False, color=_wants_color())
    elif output_path.exists() and not output_path.is_file():
        # A device or a pipe cannot be replaced atomically.
        output_path.write_text(click.unstyle(text), encoding="utf-8")
    else:
        write_atomic(output_path, click.unstyle(text))
        mark_as_output([output_path])


def emit_json(data: Any, output_path: Path | None = None) -> None:
    """Print the data as indented JSON, or write it to a file."""
    emit(json.dumps(data, indent=2, allow_nan=False), output_path)


def note(text: str) -> None:
    """Print the text to standard error."""
    if os.environ.get("NO_COLOR"):
        click.echo(text, err=True, color=False)
    else:
        click.echo(text, err=True)  # Click keeps the colours only for a terminal.


def warn(problems: Iterable[Problem | str]) -> None:
    """Print each distinct problem to standard error, as a warning."""
    for problem in dict.fromkeys(problems):
        note(f"warning: {problem}")


def mark_as_output(paths: Iterable[Path]) -> None:
    """Record files that ci-gen wrote into the checkout, so that no later command takes them for new code."""
    from ci_gen.base.job_outputs import JobOutputs
    from ci_gen.plan.config import load_config
    from ci_gen.results.names import JOB_OUTPUTS_FILE

    with contextlib.suppress(InputError):  # There may be no project.
        config = load_config(Path.cwd())
        outputs = JobOutputs(config.root, config.results / JOB_OUTPUTS_FILE)
        for path in paths:
            relative_path = os.path.relpath(path.resolve(), config.root.resolve())
            outputs.add(relative_path)
        outputs.save()


def is_interactive_terminal() -> bool:
    """Say whether standard output is a terminal that understands escape sequences."""
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _wants_color() -> bool:
    return is_interactive_terminal() and not os.environ.get("NO_COLOR")
