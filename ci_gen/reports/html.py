"""Results as one HTML page. All its text is here; its script filters and draws."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from pathlib import Path
from string import Template
from urllib.parse import quote

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted
from ci_gen.compare.verdict import Finding
from ci_gen.reports import job_text, review
from ci_gen.reports.escaping import duration, one_line, table_line, tail, with_code
from ci_gen.reports.job_text import MetricOverRepeats
from ci_gen.reports.next_steps import next_steps
from ci_gen.reports.outcome import Outcome, is_red, reuse_text, totals, worst_first
from ci_gen.reports.page import asset, commands, link, script_hash, text
from ci_gen.reports.plots import can_plot, packed, with_candidates
from ci_gen.reports.remarks import html_list, html_names
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup, Summary
from ci_gen.reports.verdict_text import failure_lines
from ci_gen.results.collect import folder_of
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result

_LOG_LINES = 60
_NOTES = 8
_VALUES = 8


def render(report: Report) -> str:
    script = asset("plots.js") + asset("copy.js") + asset("page.js")
    explanation = report.summary
    red = [result for group in explanation.groups for result in group.results]
    green = worst_first(result for result in report.results if not is_red(result))
    return Template(asset("page.html")).substitute(
        script=script,
        script_hash=script_hash(script),
        style=asset("page.css"),
        name=text(report.name),
        headline=report.headline.capitalize(),
        state="red" if report.is_red else "amber" if report.needs_review else "green",
        facts=" · ".join(_run_facts(report)),
        review=review.page(report.review) if report.review else "",
        explanation=_explanation(explanation),
        accept_all=commands([("all intended?", explanation.accept_all)] if explanation.accept_all else []),
        filters="".join(_filter(outcome, count) for outcome, count in totals(report.results).items()),
        jobs="\n".join(_job(result, report.folder) for result in (*red, *green)),
    )


def _run_facts(report: Report) -> Iterator[str]:
    yield counted(len(report.results), "job")
    if report.code:
        yield f"commit {_code(report.code.short)}{report.code.remark}"
    elif commits := report.commits:
        named = ", ".join(map(_code, commits[:3]))
        yield f"commit {named}" if len(commits) == 1 else f"{len(commits)} commits, such as {named}"
    if finished := max((result.finished_at for result in report.results), default=""):
        yield text(f"{finished[:16].replace('T', ' ')} UTC")
    if reused := reuse_text(report.results):
        yield text(reused)
    yield from link("pipeline", report.run_url)


def _explanation(explanation: Summary) -> str:
    shared = (
        f"<p>{with_code(explanation.shared_setting, text, _code)}</p>" if explanation.shared_setting else ""
    )
    body = shared + "".join(_group(group) for group in explanation.groups if group.is_many)
    return body and f'<section class="panel failed"><h2>What the failures have in common</h2>{body}</section>'


def _group(group: JobGroup) -> str:
    example, outcome = group.results[0], Outcome.of(group.results[0])
    names = [f'<a href="#{quote(one_line(one.id))}">{_code(one.id)}</a>' for one in group.results]
    shared = f": {with_code(group.shared_setting, text, _code)}" if group.shared_setting else ""
    return (
        f'<div class="alike {outcome.key}"><p>{_badge(outcome)} <b>{group.title}</b>{shared}</p>'
        f"<p>For example: {text(job_text.reason(example))}</p><div>{html_names(names)}</div>"
        + html_list(group.notes[:_NOTES]) * bool(group.notes)
        + commands((step.label, step.command) for step in group.next_steps)
        + "</div>"
    )


def _filter(outcome: Outcome, count: int) -> str:
    attributes = f'class="chip {outcome.key}" data-outcome="{outcome.key}" aria-pressed="false"'
    return f"<button {attributes}><b>{count}</b> {outcome.words}</button>"


def _job(result: Result, results: Path | None) -> str:
    outcome, job_id, folder = Outcome.of(result), text(result.id), _folder_of(result, results)
    breakable = job_id.replace("/", "/<wbr>").replace("_", "_<wbr>")
    found = job_text.comparisons(with_candidates(result, folder) if folder else result)
    plotted = [comparison for comparison in found if can_plot(comparison)]
    plots = f' data-plots="{packed(plotted)}"' if plotted else ""
    notes = job_text.notes(result)
    tags = [
        job_text.why_not_blocking(result),
        "reused" * (result.reused_from is not None),
        "wide band" * job_text.has_wide_band(result),
        counted(len(notes), "note") * bool(notes),
    ]
    remarks = "".join(f' <span class="tag">{text(tag)}</span>' for tag in tags if tag)
    lines = [*job_text.provenance(result), *job_text.attempt_lines(result), *notes]
    details = [
        commands((step.label, step.command) for step in next_steps(result)),
        f"<ul>{''.join(f'<li>{text(line)}</li>' for line in lines)}</ul>" * bool(lines),
        *(_metric(comparison, result) for comparison in found),
        _log(result),
        f'<p class="facts">{" · ".join(_job_facts(result, folder))}</p>',
    ]
    return (
        f'<tbody class="job {outcome.key}{" red" * is_red(result)}" data-id="{job_id}" '
        f'data-outcome="{outcome.key}"{plots}>'
        f'<tr class="summary"><td>{_badge(outcome)}</td>'
        f'<th scope="row"><button aria-expanded="false">{breakable}</button></th>'
        f'<td class="reason">{text(job_text.reason(result))}{remarks}</td>'
        f'<td class="time">{duration(result.seconds) if result.seconds else ""}</td></tr>'
        f'<tr class="details"><td colspan="4">{"".join(details)}</td></tr></tbody>'
    )


def _folder_of(result: Result, results: Path | None) -> Path | None:
    folder = folder_of(results, result.id) if results else None
    return folder.path if folder else None


def _metric(comparison: MetricOverRepeats, result: Result) -> str:
    telling = comparison.representative
    is_new = telling.finding is Finding.NO_GOLDEN
    about = " · ".join(filter(None, [telling.kind_and_rule, "" if is_new else comparison.where]))
    lines = failure_lines(telling, comparison.against)
    if is_new and not can_plot(comparison):
        lines = [f"{point.key}: {point.actual}" for point in telling.points[:_VALUES]]
    table = "\n".join(map(_table_row, lines))
    reference = text(job_text.reference_name(result, comparison.against))
    plots = f'<div class="plots" data-reference="{reference}"></div>'
    return (
        f'<details class="metric {"passed" if telling.passed else "failed"}">'
        f"<summary><b>{text(comparison.metric)}</b> {text(telling.summary)} <small>{text(about)}</small>"
        f"</summary>{plots * can_plot(comparison)}{table and f'<pre>{table}</pre>'}</details>"
    )


def _table_row(line: str) -> str:
    row = html.escape(table_line(line))
    return re.sub(r"^(.*)(&lt;-( first of [\d,]+)?)$", r"<mark>\1<span>\2</span></mark>", row)


def _log(result: Result) -> str:
    end = html.escape("\n".join(tail(result.log_tail, _LOG_LINES)))
    state = " open" if job_text.log_lines(result, 1) else ""
    return end and f'<details class="log"{state}><summary>End of the log</summary><pre>{end}</pre></details>'


def _job_facts(result: Result, folder: Path | None) -> Iterator[str]:
    hardware, last = result.hardware, result.attempts[-1] if result.attempts else None
    nodes = last.nodes if last else ()
    if last and last.log:
        # The CI job uploads its folder under its own name, whatever the report's job calls it.
        place = JobFolder.of(Path(), result.id).path if result.job_url or not folder else Path(shown(folder))
        yield f"the whole log is {_code(str(place / last.log))}" + " in the CI job's artifacts" * bool(
            result.job_url
        )
    yield from link("CI job", result.job_url)
    facts = {
        "scope": result.scope,
        "cluster": hardware.cluster,
        "GPU": ", ".join(dict.fromkeys(hardware.detected)),
        "driver": hardware.driver,
        "image": result.image,
        "nodes": ", ".join(nodes) if len(nodes) <= 8 else str(len(nodes)),
        "golden": None if result.against else result.golden,
        "commit": (result.commit or "")[:10],
    }
    yield from (f"{name} {_code(value)}" for name, value in facts.items() if value)


def _badge(outcome: Outcome) -> str:
    return f'<span class="badge">{outcome.label.lower()}</span>'


def _code(words: str) -> str:
    return f"<code>{text(words)}</code>"
