"""`ci-gen lint`."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ci_gen.base.errors import InputError, bad_input, suggest
from ci_gen.base.scalars import as_texts, counted
from ci_gen.base.yamlfile import position_of
from ci_gen.cli.output import emit, emit_json, format_option
from ci_gen.lint.codes import LintCode, LintFinding
from ci_gen.lint.project import lint
from ci_gen.plan.config import load_config

_SHOWN_ERRORS = 12
_SHOWN_WARNINGS = 3


@click.command("lint")
@click.option("--ignore", multiple=True, metavar="CODE", help="Leave out this code. Repeatable.")
@click.option("--all", "show_all", is_flag=True, help="List every finding, not only the first of each code.")
@format_option("terminal", "json")
def command(ignore: tuple[str, ...], show_all: bool, output_format: str) -> int:
    """Check the config, the recipes, the test cases and the goldens. Exits 1 if it finds errors.

    \b
    Example:
      ci-gen lint --ignore unused-golden
    """
    ignored = _codes([name.strip() for given in ignore for name in given.split(",") if name.strip()])
    try:
        config = load_config(Path.cwd())
    except InputError as error:
        findings = [LintFinding(LintCode.INVALID_FILE, problem) for problem in error.problems]
    else:
        ignored |= _codes(as_texts((config.document.get("lint") or {}).get("ignore")))
        findings = lint(config, datetime.date.today())
    findings = [finding for finding in findings if finding.code not in ignored]
    errors = [finding for finding in findings if finding.code.is_error]
    warnings = findings[len(errors) :]
    if output_format == "json":
        emit_json({"errors": list(map(_record, errors)), "warnings": list(map(_record, warnings))})
    elif findings:
        totals = f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}"
        emit("\n".join([*_groups(findings, show_all), click.style(totals, bold=True)]))
    else:
        emit("No problems found.")
    return 1 if errors else 0


def _codes(names: Sequence[str]) -> set[LintCode]:
    known = [code.value for code in LintCode]
    for name in names:
        if name not in known:
            raise bad_input(f"unknown lint code '{name}'", suggest(name, known), position_of(name))
    return set(map(LintCode, names))


def _groups(findings: Sequence[LintFinding], show_all: bool) -> Iterator[str]:
    for code, group in itertools.groupby(findings, lambda finding: finding.code):
        problems = [finding.problem for finding in group]
        level = click.style("error", fg="red") if code.is_error else click.style("warning", fg="yellow")
        yield f"{level} {click.style(code.value, bold=True)} ({len(problems)})"
        listed = problems if show_all else problems[: _SHOWN_ERRORS if code.is_error else _SHOWN_WARNINGS]
        # A remedy that several share stands once, after the last of them.
        for hint, alike in itertools.groupby(listed, lambda problem: problem.hint):
            yield from (
                f"  {one.position}: {one.message}" if one.position else f"  {one.message}" for one in alike
            )
            yield from (click.style(f"    {line}", dim=True) for line in hint.splitlines())
        if len(listed) < len(problems):
            yield f"  and {len(problems) - len(listed)} more; --all lists them"
        yield ""


def _record(finding: LintFinding) -> dict[str, Any]:
    problem, position = finding.problem, finding.problem.position
    return {
        "code": finding.code.value,
        "file": position.file if position else None,
        "line": position.line or None if position else None,
        "message": problem.message,
        "remedy": problem.hint,
    }
