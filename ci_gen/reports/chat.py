"""Renders results as one short message in Slack's markup."""

from __future__ import annotations

import html
from collections.abc import Sequence

from ci_gen.base.text import and_n_more
from ci_gen.reports import job_text
from ci_gen.reports.escaping import one_line, shortened, web_address, without_mentions
from ci_gen.reports.outcome import totals_text
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup

_MAX_LIST_LENGTH = 2500  # Slack splits a message at 4,000 characters, which would break the code block
_MAX_SHARED_SETTINGS = 2


def render(report: Report) -> str:
    """Return the message: the headline, the totals, and as many groups of failures as fit."""
    mark = ":x:" if report.is_red else ":white_check_mark:"
    lines = [f"{mark} {_escape(without_mentions(shortened(report.name, 100)))}: {report.headline}"]

    facts = [_escape(without_mentions(totals_text(report.results)))]
    if report.code:
        facts.append(f"commit {_escape(report.code.short)}")
    for label, url in (("curves", report.page_url), ("pipeline", report.run_url)):
        address = web_address(url)
        if address:
            facts.append(f"<{_escape(address)}|{label}>")
    lines.append(" · ".join(facts))

    summary = report.summary
    shared = []
    if summary.shared_setting:
        shared.append(summary.shared_setting.sentence())
    for group in summary.groups:
        if group.shared_setting:
            shared.append(f"{group.title}: {group.shared_setting.describe()}")
    for sentence in shared[:_MAX_SHARED_SETTINGS]:
        lines.append(_escape(without_mentions(shortened(sentence, 250))))
    return "\n".join(lines + _failure_list(summary.groups))


def _failure_list(groups: Sequence[JobGroup]) -> list[str]:
    """Return a code block with an entry for each group that fits, and a count of the jobs left out."""
    entries = []
    free_characters = _MAX_LIST_LENGTH
    for group in groups:
        entry = _escape(_entry(group))
        free_characters -= len(entry) + 1
        if free_characters < 0:
            break
        entries.append(entry)

    lines = []
    if entries:
        lines += ["```", *entries, "```"]
    left_out = sum(len(group.results) for group in groups[len(entries) :])
    if left_out:
        lines.append(f"and {left_out} more")
    return lines


def _entry(group: JobGroup) -> str:
    label = group.outcome.label
    if not group.example.blocking:
        label += " (not blocking)"
    name = one_line(group.example.id)
    if group.is_many:
        name += f"{and_n_more(group.results, 1)} alike"
    return f"{label} {name}\n  {shortened(job_text.reason(group.example), 160)}"


def _escape(text: str) -> str:
    # Slack has no escape for a backtick, and three of them would end the code block.
    return html.escape(text, quote=False).replace("`", "'")
