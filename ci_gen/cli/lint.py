"""`ci-gen lint`: checks all of the project's files, and prints the findings by their code."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ci_gen.base.errors import InputError, Problem, bad_input, suggest
from ci_gen.base.scalars import as_texts, counted
from ci_gen.base.yamlfile import position_of
from ci_gen.cli.output import emit, emit_json, format_option
from ci_gen.lint.codes import LintCode, LintFinding
from ci_gen.lint.project import lint
from ci_gen.plan.config import load_config

# For each code, unless --all is given.
_MAX_ERRORS_SHOWN = 12
_MAX_WARNINGS_SHOWN = 3


@click.command("lint")
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE",
    help="Leave out the findings with this code. Repeat the option to name several.",
)
@click.option(
    "--all", "show_all", is_flag=True, help="List every finding, not only the first few of each code."
)
@format_option("terminal", "json")
def command(ignore: tuple[str, ...], show_all: bool, output_format: str) -> int:
    """Check the config, the recipes, the test cases and the goldens. It exits with 1 if it finds errors.

    \b
    Example:
      ci-gen lint --ignore unused-golden
    """
    findings = _lint_project(ignored=_parse_codes(_split_at_commas(ignore)))
    errors = [finding for finding in findings if finding.code.is_error]
    warnings = [finding for finding in findings if not finding.code.is_error]

    if output_format == "json":
        data = {
            "errors": [_finding_json(finding) for finding in errors],
            "warnings": [_finding_json(finding) for finding in warnings],
        }
        emit_json(data)
    elif findings:
        lines = []
        for code, group in itertools.groupby(findings, lambda finding: finding.code):
            problems = [finding.problem for finding in group]
            lines += [*_lines_for_code(code, problems, show_all), ""]
        totals = f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}"
        emit("\n".join([*lines, click.style(totals, bold=True)]))
    else:
        emit("No problems found.")
    return 1 if errors else 0


def _lint_project(ignored: set[LintCode]) -> list[LintFinding]:
    """Return the findings, sorted by code, without those that `ignored` or ci-gen.yaml leaves out."""
    try:
        config = load_config(Path.cwd())
    except InputError as error:
        findings = [LintFinding(LintCode.INVALID_FILE, problem) for problem in error.problems]
    else:
        lint_settings = config.document.get("lint") or {}
        ignored = ignored | _parse_codes(as_texts(lint_settings.get("ignore")))
        findings = lint(config, datetime.date.today())
    return [finding for finding in findings if finding.code not in ignored]


def _split_at_commas(values: Sequence[str]) -> list[str]:
    names = []
    for value in values:
        names += [name.strip() for name in value.split(",") if name.strip()]
    return names


def _parse_codes(names: Sequence[str]) -> set[LintCode]:
    """Return the lint codes of these names. Raise if one is unknown."""
    known_names = [code.value for code in LintCode]
    for name in names:
        if name not in known_names:
            raise bad_input(f"unknown lint code '{name}'", suggest(name, known_names), position_of(name))
    return {LintCode(name) for name in names}


def _lines_for_code(code: LintCode, problems: Sequence[Problem], show_all: bool) -> list[str]:
    """Return a heading for a lint code, followed by the first few of its problems, or all of them."""
    if code.is_error:
        level = click.style("error", fg="red")
        limit = _MAX_ERRORS_SHOWN
    else:
        level = click.style("warning", fg="yellow")
        limit = _MAX_WARNINGS_SHOWN
    if show_all:
        limit = len(problems)

    lines = [f"{level} {click.style(code.value, bold=True)} ({len(problems)})"]
    # A hint that several problems in a row share is printed once, after the last of them.
    for hint, group in itertools.groupby(problems[:limit], lambda problem: problem.hint):
        for problem in group:
            if problem.position:
                lines.append(f"  {problem.position}: {problem.message}")
            else:
                lines.append(f"  {problem.message}")
        for hint_line in hint.splitlines():
            lines.append(click.style(f"    {hint_line}", dim=True))
    if len(problems) > limit:
        lines.append(f"  and {len(problems) - limit} more; --all lists them")
    return lines


def _finding_json(finding: LintFinding) -> dict[str, Any]:
    problem = finding.problem
    file = None
    line = None
    if problem.position:
        file = problem.position.file
        line = problem.position.line or None
    return {
        "code": finding.code.value,
        "file": file,
        "line": line,
        "message": problem.message,
        "remedy": problem.hint,
    }
