"""`ci-gen report`: reports on the results folder in one or more formats, and posts the report in CI.

Most imports are inside the functions, since a report needs only some of them, and `ci-gen run` imports this.
"""

from __future__ import annotations

import datetime
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from ci_gen.base.errors import CiGenError, InputError, Position, Problem, bad_input, suggest
from ci_gen.base.files import decode, read_text
from ci_gen.base.scalars import as_texts
from ci_gen.cli.output import emit, format_option, is_standard_output, note, output_path_option, warn
from ci_gen.reports.formats import FORMATS, render
from ci_gen.results.names import run_id

if TYPE_CHECKING:
    from ci_gen.plan.config import Config
    from ci_gen.reports.report import Report, ReportedCode
    from ci_gen.reports.review import Review
    from ci_gen.results.result import Result

logger = logging.getLogger(__name__)

_FORMAT_BY_SUFFIX = {".html": "html", ".xml": "junit", ".md": "markdown", ".json": "json"}


@dataclass(frozen=True)
class _Output:
    """A format of the report, and where it goes."""

    format: str
    path: Path | None  # None for standard output


@click.command("report")
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Read the results from this folder. The default is the project's results folder.",
)
@click.option(
    "--planned",
    metavar="FILE",
    help="Read the ids of the jobs that this CI run planned from this file, one on each line, or from "
    "standard input for '-'. A job with no result from this run counts as missing, and fails the report.",
)
@click.option(
    "--title", default="", help="Give the report this title. With --post, each title gets its own comment."
)
@click.option(
    "--base",
    metavar="REV",
    help="Also show what the change since REV does to its own tests. In a merge request, the default is "
    "its base.",
)
@format_option(*FORMATS)
@output_path_option
@click.option(
    "--write",
    "writes",
    metavar="FORMAT=PATH",
    multiple=True,
    help="Also write the report in this format to this file. Repeat the option to write several.",
)
@click.option("--post", is_flag=True, help="In CI, post the comment, the step summary and the chat message.")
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
    """Report on the jobs in the results folder: which did not pass, why, and what to do next.

    Without --format, the suffix of --output-path chooses the format. The exit code is that of the worst job
    that is not allowed to fail: 1 for wrong numbers or a missing result, otherwise 3 for a crash, and
    otherwise 75 for a fault of the cluster.

    \b
    Examples:
      ci-gen report
      ci-gen report --format html --output-path report.html
      ci-gen report --planned ids.txt --post --write junit=junit.xml
    """
    from ci_gen.plan.config import load_config
    from ci_gen.reports import publish
    from ci_gen.reports.outcome import totals_text
    from ci_gen.results import collect
    from ci_gen.results.result import worst_exit_code

    outputs = [_parse_write_option(text) for text in writes]
    outputs.append(_Output(_main_format(output_format, output_path), output_path))
    if folder is None:
        folder = load_config(Path.cwd()).results

    # The command's own inputs and outputs must not count as edits to the code.
    own_files = [folder]
    own_files += [output.path for output in outputs if output.path]
    blocking_by_id: dict[str, bool] = {}
    if planned is None:
        results = collect.all_results(folder)
    else:
        blocking_by_id = _read_plan(planned)
        results = collect.planned_results(folder, blocking_by_id, run_id(os.environ))
        if planned != "-":
            own_files.append(Path(planned))

    results, reported_code = _mark_out_of_date(results, folder, own_files)
    results = _apply_allowed_failures(results, blocking_by_id)
    results = add_notes_from_history(results)
    report = publish.make_report(results, title, _html_path(outputs), os.environ)
    report = replace(report, review=_review_changes(base), folder=folder, code=reported_code)

    write_exit_code = _write_outputs(report, outputs)
    if not is_standard_output(output_path):
        note(totals_text(results))
    if post:
        publish.post(report, os.environ, note)
    # A file that cannot be written must not hide a job that did not pass.
    return worst_exit_code(results) or write_exit_code


def add_notes_from_history(results: list[Result]) -> list[Result]:
    """Return the results with what the project's history knows of each failure put before its notes."""
    from ci_gen.plan.config import load_config

    has_failure = any(result.status.exit_code for result in results)
    if not has_failure:
        return results
    try:
        config = load_config(Path.cwd())
    except InputError:
        return results  # A report needs no project.
    history_setting = config.document.get("history")
    if not history_setting:
        return results

    from ci_gen.history.lookup import notes_from_history
    from ci_gen.plan.change_impact import untested_filter

    notes_by_id = notes_from_history(config.root, history_setting, results, note, untested_filter(config))
    annotated = []
    for result in results:
        history_notes = notes_by_id.get(result.id, ())
        annotated.append(replace(result, notes=(*history_notes, *result.notes)))
    return annotated


def _main_format(output_format: str, output_path: Path | None) -> str:
    """Return the format that `--format` names or, if that was not given, that the path's suffix implies."""
    source = click.get_current_context().get_parameter_source("output_format")
    if source is ParameterSource.DEFAULT and output_path:
        return _FORMAT_BY_SUFFIX.get(output_path.suffix, output_format)
    return output_format


def _parse_write_option(text: str) -> _Output:
    """Parse a value of `--write`, such as "html=report.html"."""
    output_format, _, path = text.partition("=")
    if not path:
        raise bad_input(f"--write {text} names no file", "Write it as FORMAT=PATH, such as html=report.html.")
    if output_format not in FORMATS:
        raise bad_input(f"--write {text}: unknown format '{output_format}'", suggest(output_format, FORMATS))
    return _Output(output_format, Path(path))


def _html_path(outputs: Sequence[_Output]) -> Path | None:
    """Return the file that the first HTML output goes to, if there is one."""
    for output in outputs:
        if output.format == "html":
            return output.path
    return None


def _read_plan(file_name: str) -> dict[str, bool]:
    """Read the file of `--planned`, and return for each id whether its failure fails the report."""
    from ci_gen.results.collect import parse_plan

    if file_name == "-":
        text = decode(sys.stdin.buffer.read(), Path("standard input"))
        return parse_plan(text, "standard input")
    path = Path(file_name)
    return parse_plan(read_text(path), Position.of(path).file)


def _apply_allowed_failures(results: Sequence[Result], blocking_by_id: Mapping[str, bool]) -> list[Result]:
    """Mark each job that the plan allows to fail as not blocking, whatever its recipe says."""
    updated = []
    for result in results:
        is_blocking = result.blocking and blocking_by_id.get(result.id, True)
        updated.append(replace(result, blocking=is_blocking))
    return updated


def _mark_out_of_date(
    results: list[Result], folder: Path, own_files: list[Path]
) -> tuple[list[Result], ReportedCode | None]:
    """Return the results with passes on other code marked as out of date, and the code that is reported on.

    That code is the working tree or, where there is no project, that of the newest result.
    """
    from ci_gen.launch.checkout import take_snapshot
    from ci_gen.launch.inputs import InputPlanner
    from ci_gen.launch.up_to_date import results_for_newest_code, results_for_working_tree
    from ci_gen.plan.project import read_project
    from ci_gen.plan.resolver import Resolver
    from ci_gen.reports.report import ReportedCode

    config = _config_to_check_against(results)
    if config is None:
        logger.debug("no project can be read, so the report is on the code of the newest result")
        return results_for_newest_code(results), _code_of_newest(results)

    faults: list[Problem] = []
    project = read_project(config, faults)
    warn(faults)
    snapshot = take_snapshot(config, own_files)
    planner = InputPlanner(Resolver(project), snapshot, os.environ)
    reported_code = None
    if snapshot.commit:
        reported_code = ReportedCode(snapshot.commit, planner.is_dirty)
    return results_for_working_tree(results, folder, planner, bool(faults)), reported_code


def _config_to_check_against(results: Sequence[Result]) -> Config | None:
    """Return the config of the project in the current folder, or None if the report can do without it.

    A report needs no project. But where there is one, a pass must be checked against it, so a project
    that cannot be read raises if any job passed.
    """
    from ci_gen.plan.config import load_config
    from ci_gen.plan.project import recipe_files

    has_pass_to_check = any(result.snapshot and not result.status.exit_code for result in results)
    try:
        config = load_config(Path.cwd())
    except InputError:
        if has_pass_to_check:
            raise
        return None
    try:
        recipe_files(config)
    except InputError:
        # A folder with neither recipes nor a ci-gen.yaml is no project at all.
        if has_pass_to_check and config.file is not None:
            raise
        return None
    return config


def _code_of_newest(results: Sequence[Result]) -> ReportedCode | None:
    """Return the commit that the last job to finish ran, if it is known."""
    from ci_gen.reports.report import ReportedCode

    if not results:
        return None
    newest = max(results, key=lambda result: result.finished_at)
    if not newest.commit:
        return None
    return ReportedCode(newest.commit, newest.dirty)


def _review_changes(base: str | None) -> Review | None:
    """Review the change since `--base` or a merge request's base. Return None if there is neither."""
    from ci_gen.changes.review import base_in_ci, review_changes

    revision = base or base_in_ci(Path.cwd(), os.environ)
    if revision is None:
        return None
    return review_changes(Path.cwd(), revision, _lint_problems)


def _lint_problems(config: Config) -> list[Problem]:
    """Return what `ci-gen lint` finds in a project, without the codes that its config ignores."""
    from ci_gen.lint.project import lint

    lint_settings = config.document.get("lint") or {}
    ignored = as_texts(lint_settings.get("ignore"))
    findings = lint(config, datetime.date.today())
    return [finding.problem for finding in findings if finding.code.value not in ignored]


def _write_outputs(report: Report, outputs: Sequence[_Output]) -> int:
    """Write each output, even if an earlier one fails. Return the exit code of the first failure, or 0."""
    exit_code = 0
    for output in outputs:
        try:
            emit(render(output.format, report), output.path)
        except CiGenError as error:
            note(str(error))
            exit_code = exit_code or error.exit_code
    return exit_code
