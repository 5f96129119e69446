"""`ci-gen golden diff`: shows how the goldens changed since a revision."""

from __future__ import annotations

from pathlib import Path

import click

from ci_gen.base.records import to_json
from ci_gen.changes.goldens import changed_goldens
from ci_gen.cli.output import emit, emit_json, format_option, output_path_option
from ci_gen.plan.config import load_config
from ci_gen.reports import golden_diff


@click.command("diff")
@click.argument("revision", metavar="[REV]", default="HEAD")
@click.option(
    "--all",
    "show_all",
    is_flag=True,
    help="Show a table for every file, even if so many changed that they would get an overview.",
)
@format_option("terminal", "markdown", "json")
@output_path_option
def command(revision: str, show_all: bool, output_format: str, output_path: Path | None) -> int:
    """Show how the goldens changed since REV, with the largest change first. REV is HEAD by default.

    \b
    Example:
      ci-gen golden diff origin/main --format markdown
    """
    changes = changed_goldens(load_config(Path.cwd()), revision)
    if output_format == "json":
        emit_json(to_json(changes), output_path)
    elif output_format == "markdown":
        emit(golden_diff.markdown(changes, revision, show_all), output_path)
    else:
        emit(golden_diff.terminal(changes, revision, show_all), output_path)
    return 0
