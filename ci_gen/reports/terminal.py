"""Renders results as text for a terminal or a CI job's log."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import click

from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.reports import job_text, review
from ci_gen.reports.escaping import one_line
from ci_gen.reports.next_steps import NextStep, next_steps
from ci_gen.reports.outcome import Outcome, fails_pipeline, is_red, totals_text
from ci_gen.reports.remarks import Remark, remark_lines
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup, Summary, summarize
from ci_gen.results.result import Result

_WIDTH = 80
_COLOURS = {
    Outcome.PASSED: "green",
    Outcome.NOT_COMPARED: "cyan",
    Outcome.SKIPPED: "cyan",
    Outcome.CLUSTER_FAULT: "yellow",
    Outcome.CANCELLED: "yellow",
}


@dataclass(frozen=True)
class Detail:
    """How much to say about each job and group."""

    log_lines: int = 15
    log_width: int = 400
    with_rules: bool = True
    max_names: int | None = None  # of the other jobs in a group; None names them all
    max_notes: int = 8


_FULL = Detail()
_ONE_JOB = Detail(with_rules=False)
_END_OF_RUN = Detail(log_lines=6, log_width=116, with_rules=False, max_names=2, max_notes=3)


def result_text(result: Result) -> str:
    """Return the verdict on one job, as `launch` prints it."""
    return "\n".join(_job_lines(result, next_steps(result), _ONE_JOB))


def summary_text(results: Sequence[Result]) -> str:
    """Return the short summary at the end of `run`: notes on green jobs, the failures, and the totals."""
    summary = summarize(results)
    sections = [
        _reused_jobs(summary.green),
        _green_notes(summary),
        *_failure_sections(summary, _END_OF_RUN),
        _totals(results, summary),
    ]
    return _join_sections(sections)


def render(report: Report) -> str:
    """Return the report on every job. The failures come last, where a reader of a CI log begins."""
    heading = []
    if report.title:
        heading.append(click.style(report.name, bold=True))
    if report.code:
        heading.append(f"This report is on commit {report.code.short}{report.code.remark}.")

    green_jobs = []
    for result in report.summary.green:
        green_jobs += _job_lines(result, next_steps(result), _FULL)

    sections = ["\n".join(heading), "\n".join(green_jobs)]
    if report.review:
        sections.append(review.terminal(report.review))
    sections += _failure_sections(report.summary, _FULL)
    sections.append(_totals(report.results, report.summary))
    return _join_sections(sections)


def detail_lines(result: Result, steps: Sequence[NextStep], detail: Detail = _FULL) -> list[str]:
    """Return all that follows a job's first line, without colour. Markdown and JUnit show these lines too."""
    lines = job_text.evidence(result)
    for line in job_text.log_lines(result, detail.log_lines):
        # The bar keeps a CI runner from taking a line of the log for a command of its own.
        lines.append(f"| {_without_middle(line, detail.log_width)}".rstrip())

    sentences = job_text.provenance(result)
    rules = job_text.rules(result) if detail.with_rules else ""
    if rules:
        sentences.append(f"rules: {rules}")
    sentences += job_text.attempt_lines(result)
    sentences += [f"note: {note}" for note in job_text.notes(result)]
    why_not_blocking = job_text.why_not_blocking(result)
    if why_not_blocking:
        sentences.append(f"not blocking, {why_not_blocking}")
    for sentence in sentences:
        lines += _wrap(sentence, "  ")

    if result.job_url and is_red(result):
        lines.append(f"{'job:':<10} {one_line(result.job_url)}")
    for step in steps:
        lines.append(f"{step.label:<10} {step.command}")
    return lines


def _reused_jobs(green: Sequence[Result]) -> str:
    """Name the green jobs that did not run because their values were reused."""
    ids_by_origin: dict[str, list[str]] = {}
    for result in green:
        mark = job_text.reuse_mark(result)
        if mark:
            ids_by_origin.setdefault(mark, []).append(one_line(result.id))
    lines = []
    for mark, ids in ids_by_origin.items():
        lines += _wrap(f"{list_some(ids, 3)} {mark}", "  ")
    return "\n".join(lines)


def _green_notes(summary: Summary) -> str:
    notes = summary.green_notes
    if not notes:
        return ""
    # Failures need the space more.
    limit = _END_OF_RUN.max_notes if summary.groups else _FULL.max_notes
    lines = ["Notes on jobs that did not fail:"]
    lines += [f"  {line}" for line in _remark_lines(notes[:limit])]
    if len(notes) > limit:
        lines.append(f"  and {len(notes) - limit:,} more; 'ci-gen report' has all")
    return "\n".join(lines)


def _failure_sections(summary: Summary, detail: Detail) -> list[str]:
    sections = ["\n".join(_group_lines(group, detail)) for group in summary.groups]
    if summary.shared_setting:
        sections.append(click.style("\n".join(_wrap(summary.shared_setting.sentence())), bold=True))
    return sections


def _group_lines(group: JobGroup, detail: Detail) -> list[str]:
    """Return a group's entry: what its jobs share, their names, and one of them in full."""
    example = _job_lines(group.example, group.next_steps, detail)
    if not group.is_many:
        return example

    lines = [click.style(f"{group.title}. One of them is shown below.", bold=True)]
    if group.shared_setting:
        lines += [f"  {line}" for line in _wrap(group.shared_setting.describe(), "  ")]

    others = [f"{one_line(result.id)} {job_text.reuse_mark(result)}".rstrip() for result in group.results[1:]]
    if detail.max_names is None:
        lines += [f"  {name}" for name in others]
    else:
        lines += [f"  {line}" for line in _wrap(f"the others: {list_some(others, detail.max_names)}", "  ")]

    notes = group.other_notes
    lines += [f"  {line}" for line in _remark_lines(notes[: detail.max_notes], "note on ")]
    if len(notes) > detail.max_notes:
        lines.append(f"  and {counted(len(notes) - detail.max_notes, 'more note')}, in the HTML report")
    return lines + example


def _job_lines(result: Result, steps: Sequence[NextStep], detail: Detail) -> list[str]:
    """Return a job's entry: its outcome, id and reason, and then its details, indented."""
    outcome = Outcome.of(result)
    label = click.style(outcome.label, fg=_COLOURS.get(outcome, "red"), bold=True)
    job_id = one_line(result.id)
    reason = job_text.reason(result)
    details = detail_lines(result, steps, detail)

    if len(f"{outcome.label} {job_id}   {reason}") <= _WIDTH:
        first_line = f"{label} {job_id}   {reason}".rstrip()
    else:
        first_line = f"{label} {job_id}"
        details = _wrap(reason) + details
    return [first_line, *(f"  {line}" for line in details)]


def _remark_lines(remarks: Sequence[Remark], prefix: str = "") -> list[str]:
    lines = []
    for text in remark_lines(remarks):
        lines += _wrap(prefix + text.strip(), "  ")
    return lines


def _totals(results: Sequence[Result], summary: Summary) -> str:
    if any(map(fails_pipeline, results)):
        colour = "red"
    elif summary.groups:
        colour = "yellow"
    else:
        colour = "green"
    text = click.style(totals_text(results), fg=colour, bold=True)
    if summary.accept_all:
        text += f"\nAll intended? {summary.accept_all}"
    return text


def _without_middle(line: str, width: int) -> str:
    """Shorten a line of a log. Keep its end, which in a traceback has the file and the line number."""
    if len(line) <= width:
        return line
    start = width // 3
    end = width - start - len("...")
    return f"{line[:start]}...{line[-end:]}"


def _join_sections(sections: Sequence[str]) -> str:
    return "\n\n".join(section for section in sections if section)


def _wrap(text: str, hanging_indent: str = "") -> list[str]:
    # Ids, paths and commands must stay in one piece, so that they can be copied.
    return textwrap.wrap(
        text, _WIDTH - 2, subsequent_indent=hanging_indent, break_long_words=False, break_on_hyphens=False
    )
