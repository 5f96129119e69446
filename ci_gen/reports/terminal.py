"""Results as text for a terminal or a CI job's log."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import click

from ci_gen.reports import job_summary, review
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, blocks, is_red, totals_text, worst_first
from ci_gen.reports.report import Report
from ci_gen.results.result import Result

_WIDTH = 80
_LOG_LINES = 15
_COLOURS = {
    Outcome.PASSED: "green",
    Outcome.NOT_COMPARED: "cyan",
    Outcome.SKIPPED: "cyan",
    Outcome.CLUSTER_FAULT: "yellow",
    Outcome.CANCELLED: "yellow",
}


def result_text(result: Result) -> str:
    """One job in full."""
    return "\n".join([*_head(result), *(f"  {line}" for line in detail_lines(result))])


def summary_text(results: Sequence[Result]) -> str:
    """The failures in full, then the totals."""
    failures = [result_text(result) for result in worst_first(results) if is_red(result)]
    return "\n\n".join([*failures, _totals(results)])


def render(report: Report) -> str:
    """Every job. The failures come last, where a reader of a CI log begins."""
    title = click.style(report.name, bold=True) if report.title else ""
    green = "\n".join(result_text(result) for result in report.results if not is_red(result))
    changed = review.terminal(report.review) if report.review else ""
    accept = f"All intended? {report.accept_all}" if report.accept_all else ""
    return "\n\n".join(filter(None, [title, green, changed, summary_text(report.results), accept]))


def detail_lines(result: Result, log_lines: int = _LOG_LINES) -> list[str]:
    """All that follows a job's first line, without colour."""
    lines = job_summary.evidence(result)
    # The bar keeps a CI runner from taking a line of the log for a command of its own.
    lines += [f"| {line}".rstrip() for line in job_summary.log_lines(result, log_lines)]
    for sentence in [
        *job_summary.attempt_lines(result),
        *(f"note: {note}" for note in job_summary.notes(result)),
    ]:
        lines += _wrapped(sentence, "  ")
    if excuse := job_summary.excuse(result):
        lines += _wrapped(f"not blocking, {excuse}", "  ")
    if result.job_url and is_red(result):
        lines.append(f"{'job:':<10} {one_line(result.job_url)}")
    return lines + [f"{label:<10} {command}" for label, command in job_summary.commands(result)]


def _head(result: Result) -> list[str]:
    outcome, job_id, reason = Outcome.of(result), one_line(result.id), job_summary.reason(result)
    label = click.style(outcome.label, fg=_COLOURS.get(outcome, "red"), bold=True)
    if len(f"{outcome.label} {job_id}   {reason}") <= _WIDTH:
        return [f"{label} {job_id}   {reason}".rstrip()]
    return [f"{label} {job_id}", *(f"  {line}" for line in _wrapped(reason, ""))]


def _totals(results: Sequence[Result]) -> str:
    colour = "red" if any(map(blocks, results)) else "yellow" if any(map(is_red, results)) else "green"
    return click.style(totals_text(results), fg=colour, bold=True)


def _wrapped(text: str, hanging: str) -> list[str]:
    # Ids, paths and commands must stay whole, to be copied.
    return textwrap.wrap(
        text, _WIDTH - 2, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
