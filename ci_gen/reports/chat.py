"""Results as one short message in Slack's markup."""

from __future__ import annotations

import html

from ci_gen.reports import job_summary
from ci_gen.reports.alike import explain
from ci_gen.reports.escaping import inert, one_line, shortened, web_address
from ci_gen.reports.outcome import Outcome, is_red, totals_text, worst_first
from ci_gen.reports.report import Report

_LIST_LENGTH = 2500  # Slack splits a message at 4,000 characters, which would break the code block


def render(report: Report) -> str:
    mark = ":x:" if report.is_red else ":white_check_mark:"
    links = (("curves", web_address(report.page_url)), ("pipeline", web_address(report.run_url)))
    facts = [
        _escaped(inert(totals_text(report.results))),
        *([f"commit {_escaped(report.code.short)}"] if report.code else []),
        *(f"<{_escaped(url)}|{label}>" for label, url in links if url),
    ]
    lines = [f"{mark} {_escaped(inert(shortened(report.name, 100)))}: {report.headline}", " · ".join(facts)]

    explanation = explain(report.results)
    shared = [explanation.shared, *(f"{one.title}: {one.shared}" for one in explanation.groups if one.shared)]
    lines += [_escaped(inert(shortened(text, 250))) for text in filter(None, shared)][:2]
    failures = [result for result in worst_first(report.results) if is_red(result)]
    listed, room = [], _LIST_LENGTH
    for result in failures:
        label = Outcome.of(result).label + ("" if result.blocking else " (not blocking)")
        entry = _escaped(f"{label} {one_line(result.id)}\n  {shortened(job_summary.reason(result), 160)}")
        room -= len(entry) + 1
        if room < 0:
            break
        listed.append(entry)
    if listed:
        lines += ["```", *listed, "```"]
    if len(listed) < len(failures):
        lines.append(f"and {len(failures) - len(listed)} more")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    # Slack has no escape for a backtick, and three of them would end the code block.
    return html.escape(text, quote=False).replace("`", "'")
