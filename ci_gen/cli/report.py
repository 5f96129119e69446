"""`ci-gen report`."""

from __future__ import annotations

import datetime
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from ci_gen.base.errors import CiGenError, InputError, Position, Problem, bad_input, suggest
from ci_gen.base.files import decode, read_text
from ci_gen.base.scalars import as_texts
from ci_gen.cli.output import emit, format_option, note, output_path_option, warn
from ci_gen.reports.formats import FORMATS, render
from ci_gen.results.names import run_id

if TYPE_CHECKING:
    from ci_gen.plan.config import Config
    from ci_gen.reports.report import ReportedCode
    from ci_gen.reports.review import Review
    from ci_gen.results.result import Result

_BY_SUFFIX = {".html": "html", ".xml": "junit", ".md": "markdown", ".json": "json"}


@click.command("report")
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder.  [default: the project's]",
)
@click.option(
    "--planned",
    metavar="FILE",
    help="The ids that this run planned, one a line ('-' for standard input). "
    "One with no result of this run is missing, and fails the report.",
)
@click.option("--title", default="", help="Names the report. Each title has a comment of its own.")
@click.option(
    "--base",
    metavar="REV",
    help="Also show what the change since REV does to its own tests.  [default: a merge request's base]",
)
@format_option(*FORMATS)
@output_path_option
@click.option("--write", "writes", metavar="FORMAT=PATH", multiple=True, help="Also write this. Repeatable.")
@click.option("--post", is_flag=True, help="In CI: post the comment, the step summary and the chat message.")
def command(
    folder: Path | None,
    planned: str | None,
    title: str,
    base: str | None,
    output_format: str,
    output_path: Path | None,
    writes: tuple[str, ...],
    post: bool,
) -> int:
    """Report on the results folder.

    Exits as the worst blocking job did: 1 for wrong numbers or a missing result, else 3 for a crash,
    else 75 for a fault of the cluster.

    \b
    Examples:
      ci-gen report
      ci-gen report --format html --output-path report.html
      ci-gen report --planned ids.txt --post --write junit=junit.xml
    """
    from ci_gen.reports.outcome import totals_text
    from ci_gen.reports.publish import make_report
    from ci_gen.results import collect
    from ci_gen.results.result import worst_exit_code

    if click.get_current_context().get_parameter_source("output_format") is ParameterSource.DEFAULT:
        output_format = _BY_SUFFIX.get(output_path.suffix, output_format) if output_path else output_format
    outputs = [*map(_parse_write, writes), (output_format, output_path)]
    folder = folder or _project_results()
    plan: dict[str, bool] = {}
    if planned is None:
        results = collect.all_results(folder)
    else:
        plan = collect.parse_plan(*_read(planned))
        results = collect.planned_results(folder, plan, run_id(os.environ))
    own_files = [folder, *(path for _, path in outputs if path)]
    if planned not in (None, "-"):
        own_files.append(Path(str(planned)))
    results, reported_code = _as_of_now(results, folder, own_files)
    # What the plan allows to fail does not block, whatever its recipe says.
    results = [replace(result, blocking=result.blocking and plan.get(result.id, True)) for result in results]
    results = with_background(results)
    page = next((path for kind, path in outputs if kind == "html"), None)
    report = replace(
        make_report(results, title, page, os.environ), review=_review(base), folder=folder, code=reported_code
    )

    # A file that cannot be written must not cost the other outputs, or hide a red verdict.
    code = worst_exit_code(results)
    for kind, path in outputs:
        try:
            emit(render(kind, report), path)
        except CiGenError as error:
            note(str(error))
            code = code or error.exit_code
    if output_path and str(output_path) != "-":
        note(totals_text(results))
    if post:
        from ci_gen.reports import publish

        publish.post(report, os.environ, note)
    return code


def _as_of_now(
    results: list[Result], folder: Path, own_files: list[Path]
) -> tuple[list[Result], ReportedCode | None]:
    """Mark the passes that are out of date, and say which code the report is on."""
    from ci_gen.launch.checkout import take_snapshot
    from ci_gen.launch.inputs import InputPlanner
    from ci_gen.launch.up_to_date import as_of_newest, as_of_now
    from ci_gen.plan.config import load_config
    from ci_gen.plan.project import read_project, recipe_files
    from ci_gen.plan.spec import Resolver
    from ci_gen.reports.report import ReportedCode

    config = None
    try:
        config = load_config(Path.cwd())
        recipe_files(config)
    except InputError:
        # A report needs no project. But where there is one, a pass must be checked against it.
        has_project = config is None or config.file is not None
        if has_project and any(result.snapshot and not result.status.exit_code for result in results):
            raise
        newest = max(results, key=lambda result: result.finished_at, default=None)
        code = ReportedCode(newest.commit, newest.dirty) if newest and newest.commit else None
        return as_of_newest(results), code
    faults: list[Problem] = []
    project = read_project(config, faults)
    warn(faults)
    snapshot = take_snapshot(config, own_files)
    planner = InputPlanner(Resolver(project), snapshot, os.environ)
    code = ReportedCode(snapshot.commit, planner.is_dirty) if snapshot.commit else None
    return as_of_now(results, folder, planner, bool(faults)), code


def with_background(results: list[Result]) -> list[Result]:
    """Adds what the project's history knows of each failure to its notes."""
    from ci_gen.plan.config import load_config

    try:
        config = load_config(Path.cwd()) if any(result.status.exit_code for result in results) else None
    except InputError:
        return results  # a report needs no project
    if config is None or not (setting := config.document.get("history")):
        return results
    from ci_gen.history.lookup import background
    from ci_gen.plan.change_impact import untested_filter

    known = background(config.root, setting, results, note, untested_filter(config))
    return [replace(result, notes=(*known.get(result.id, ()), *result.notes)) for result in results]


def _review(base: str | None) -> Review | None:
    from ci_gen.changes.review import base_in_ci, review

    revision = base or base_in_ci(Path.cwd(), os.environ)
    return None if revision is None else review(Path.cwd(), revision, _lint)


def _lint(config: Config) -> list[Problem]:
    from ci_gen.lint.project import lint

    ignored = as_texts((config.document.get("lint") or {}).get("ignore"))
    return [one.problem for one in lint(config, datetime.date.today()) if one.code.value not in ignored]


def _project_results() -> Path:
    from ci_gen.plan.config import load_config

    return load_config(Path.cwd()).results


def _parse_write(text: str) -> tuple[str, Path]:
    kind, _, path = text.partition("=")
    if not path:
        raise bad_input(f"--write {text} names no file", "Write it as FORMAT=PATH, such as html=report.html.")
    if kind not in FORMATS:
        raise bad_input(f"--write {text}: unknown format '{kind}'", suggest(kind, FORMATS))
    return kind, Path(path)


def _read(name: str) -> tuple[str, str]:
    """The text, and what a message calls its source."""
    if name == "-":
        return decode(sys.stdin.buffer.read(), Path("standard input")), "standard input"
    return read_text(Path(name)), Position.of(Path(name)).file
