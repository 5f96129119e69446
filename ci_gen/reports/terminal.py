"""Results as text for a terminal or a CI job's log."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence

import click

from ci_gen.base.text import more
from ci_gen.reports import job_summary, review
from ci_gen.reports.alike import Alike, Explanation, explain
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, blocks, is_red, totals_text
from ci_gen.reports.remarks import Remark, grouped, remark_lines
from ci_gen.reports.report import Report
from ci_gen.results.result import Result

_WIDTH = 80
_LOG_LINES = 15
_NOTES = 8
_COLOURS = {
    Outcome.PASSED: "green",
    Outcome.NOT_COMPARED: "cyan",
    Outcome.SKIPPED: "cyan",
    Outcome.CLUSTER_FAULT: "yellow",
    Outcome.CANCELLED: "yellow",
}


def result_text(result: Result, with_rules: bool = False) -> str:
    """One job in full."""
    return "\n".join([*_head(result), *(f"  {line}" for line in detail_lines(result, with_rules=with_rules))])


def summary_text(results: Sequence[Result]) -> str:
    """For the end of a run: what is worth knowing of the green jobs, the failures, and the totals."""
    noted = green_notes(results)
    notes = [
        "Notes on jobs that did not fail:",
        *(f"  {line}" for text in remark_lines(noted[:_NOTES]) for line in _wrapped(text.strip(), "  ")),
        *[f" {more(noted, _NOTES)}; 'ci-gen report' has all"] * (len(noted) > _NOTES),
    ]
    reused = (
        f"{_label(one)} {one_line(one.id)} {mark}"
        for one in results
        if not is_red(one) and (mark := job_summary.reuse_mark(one))
    )
    parts = [
        "\n".join(reused),
        "\n".join(notes) * bool(noted),
        *_failures(explain(results)),
        _totals(results),
    ]
    return "\n\n".join(filter(None, parts))


def render(report: Report) -> str:
    """Every job. The failures come last, where a reader of a CI log begins."""
    title = click.style(report.name, bold=True) if report.title else ""
    green = "\n".join(result_text(result, True) for result in report.results if not is_red(result))
    changed = review.terminal(report.review) if report.review else ""
    failures = _failures(explain(report.results, report.accept_all), with_rules=True)
    accept = f"All intended? {report.accept_all}" if report.accept_all else ""
    if report.code:
        title = f"{title}\nThis report is on commit {report.code.short}{report.code.remark}.".lstrip("\n")
    return "\n\n".join(
        filter(
            None,
            [
                title,
                green,
                changed,
                *failures,
                _totals(report.results),
                accept,
                _refresh_hint(report.results),
            ],
        )
    )


def _refresh_hint(results: Sequence[Result]) -> str:
    """Name one command for all the jobs that are out of date, if they ran in the same way."""
    stale = [result for result in results if Outcome.of(result) is Outcome.OUT_OF_DATE]
    ways = {shlex.join(["--scope", result.scope, *result.options]) for result in stale}
    if len(stale) < 2 or len(ways) > 1:
        return ""
    return one_line(f"To bring them up to date: ci-gen run {ways.pop()}")


def green_notes(results: Sequence[Result]) -> tuple[Remark, ...]:
    """Wide bands first, then the rarest: a note that every job has says least."""
    green = [result for result in results if not is_red(result)]
    wide = {result.id for result in green if job_summary.has_wide_band(result)}
    found = grouped((result.id, note) for result in green for note in job_summary.notes(result))
    return tuple(
        sorted(found, key=lambda remark: (not wide.issuperset(remark.subjects), len(remark.subjects)))
    )


def _failures(explanation: Explanation, with_rules: bool = False) -> list[str]:
    texts = [_group_text(group, with_rules) for group in explanation.groups]
    return texts + [click.style("\n".join(_wrapped(explanation.shared, "")), bold=True)] * bool(
        explanation.shared
    )


def _group_text(group: Alike, with_rules: bool) -> str:
    example = result_text(group.example, with_rules)
    if not group.is_many:
        return example
    lines = [click.style(f"{group.title}; the last is shown", bold=True)]
    lines += _wrapped(group.shared, "  ")
    notes = group.other_notes
    lines += (
        line for text in remark_lines(notes[:_NOTES]) for line in _wrapped(f"note, {text.strip()}", "  ")
    )
    lines += [f"{more(notes, _NOTES).strip()} notes, in the HTML page"] * (len(notes) > _NOTES)
    lines += (
        f"{_label(one)} {one_line(one.id)} {job_summary.reuse_mark(one)}".rstrip()
        for one in group.results[1:]
    )
    return "\n".join([*lines, example])


def detail_lines(result: Result, log_lines: int = _LOG_LINES, with_rules: bool = True) -> list[str]:
    """All that follows a job's first line, without colour."""
    lines = job_summary.evidence(result)
    rules = job_summary.rules(result) if with_rules else ""
    # The bar keeps a CI runner from taking a line of the log for a command of its own.
    lines += [f"| {line}".rstrip() for line in job_summary.log_lines(result, log_lines)]
    for sentence in [
        *job_summary.provenance(result),
        *[f"rules: {rules}"] * bool(rules),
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
    label = _label(result)
    if len(f"{outcome.label} {job_id}   {reason}") <= _WIDTH:
        return [f"{label} {job_id}   {reason}".rstrip()]
    return [f"{label} {job_id}", *(f"  {line}" for line in _wrapped(reason, ""))]


def _label(result: Result) -> str:
    outcome = Outcome.of(result)
    return click.style(outcome.label, fg=_COLOURS.get(outcome, "red"), bold=True)


def _totals(results: Sequence[Result]) -> str:
    colour = "red" if any(map(blocks, results)) else "yellow" if any(map(is_red, results)) else "green"
    return click.style(totals_text(results), fg=colour, bold=True)


def _wrapped(text: str, hanging: str) -> list[str]:
    # Ids, paths and commands must stay whole, to be copied.
    return textwrap.wrap(
        text, _WIDTH - 2, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
