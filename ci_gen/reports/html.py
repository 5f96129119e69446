"""Renders results as one HTML page: the groups of failures with their next steps, and then every job.

All the page's text is written here, so it can be read with no script. assets/report.js adds the rest.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted
from ci_gen.compare.verdict import Finding
from ci_gen.reports import job_text, review
from ci_gen.reports.escaping import format_seconds, indented_line, log_tail
from ci_gen.reports.job_text import MetricOverRepeats
from ci_gen.reports.next_steps import NextStep, next_steps
from ci_gen.reports.outcome import Outcome, is_red, reuse_text, totals, worst_first
from ci_gen.reports.page import (
    HtmlPage,
    address,
    code_span,
    command_rows,
    escape,
    external_link,
    filter_chip,
    internal_link,
    job_name_button,
    job_section,
    link_row,
)
from ci_gen.reports.plots import can_plot, plot_data, with_candidates
from ci_gen.reports.remarks import html_list
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup, Summary
from ci_gen.reports.verdict_text import TableRow, failure_table
from ci_gen.results.collect import folder_of
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result

_MAX_UNFOLDED_GROUPS = 8
_MAX_GROUP_NOTES = 8
_MAX_OPEN_METRICS = 3
_MAX_TEXT_VALUES = 8
_MAX_NAMED_NODES = 8
_LOG_LINES = 60


def render(report: Report) -> str:
    """Return the page. Red jobs come first, in the order of their groups."""
    results: list[Result] = []
    for group in report.summary.groups:
        results += group.results
    results += worst_first(report.summary.green)

    overview = ""
    if report.review:
        overview += review.page(report.review)
    if len(results) > 1:  # A single job is shown open, and says it all itself.
        overview += _failures(report.summary)

    counts = totals(report.results)
    page = HtmlPage(
        kind="report",
        name=escape(report.name),
        headline=report.headline.capitalize(),
        state=_state(report),
        facts=" · ".join(_run_facts(report)),
        overview=overview,
        list_heading="All jobs",
        chips=[
            filter_chip(outcome.key, outcome.key, count, outcome.words) for outcome, count in counts.items()
        ],
        filter_hint="Filter by job, reason, flag or setting",
        jobs=[_job(result, report.folder) for result in results],
        data=[dict(result.settings) for result in results],
    )
    return page.render()


def _state(report: Report) -> str:
    """Return the colour of the page's header."""
    if report.is_red:
        return "red"
    if report.needs_review:
        return "amber"
    return "green"


def _run_facts(report: Report) -> list[str]:
    """Return the facts under the headline: the number of jobs, the commit, the time and the pipeline."""
    facts = [counted(len(report.results), "job")]
    commits = report.commits
    if report.code:
        facts.append(f"commit {code_span(report.code.short)}{report.code.remark}")
    elif len(commits) == 1:
        facts.append(f"commit {code_span(commits[0])}")
    elif commits:
        examples = ", ".join(code_span(commit) for commit in commits[:3])
        facts.append(f"{len(commits)} commits, such as {examples}")

    finished = max((result.finished_at for result in report.results), default="")
    if finished:
        facts.append(escape(f"{finished[:16].replace('T', ' ')} UTC"))
    facts.append(escape(reuse_text(report.results)))
    facts.append(external_link("pipeline", report.run_url))
    return [fact for fact in facts if fact]


# The groups of failures


def _failures(summary: Summary) -> str:
    """Return what failed, what the failures have in common, and what to do next."""
    if not summary.groups:
        return ""
    parts = []
    if summary.shared_setting:
        parts.append(f'<p class="shared">{summary.shared_setting.sentence(code_span)}</p>')

    entries = [_group(group) for group in summary.groups]
    parts += entries[:_MAX_UNFOLDED_GROUPS]
    folded = entries[_MAX_UNFOLDED_GROUPS:]
    if folded:
        label = f"{counted(len(folded), 'more kind')} of failure"
        parts.append(f"<details><summary>{label}</summary>{''.join(folded)}</details>")

    if summary.accept_all:
        parts.append(command_rows([("all intended?", summary.accept_all)]))
    return f'<section class="failures" aria-label="Failures">{"".join(parts)}</section>'


def _group(group: JobGroup) -> str:
    """Return one entry: what happened to the group's jobs, and beside that its commands."""
    example = group.example
    heading = _badge(group.outcome)
    if group.is_many:
        heading += f" <b>{escape(group.title)}</b>"
    else:
        heading += f" {_job_link(example)}"
    heading += _tags([job_text.why_not_blocking(example)])
    parts = [f'<p class="heading">{heading}</p>']

    if group.shared_setting:
        parts.append(f'<p class="shared">{group.shared_setting.describe(code_span)}</p>')
    reason = escape(job_text.reason(example))
    if group.is_many:
        parts.append(f"<p>For example {_job_link(example)}: {reason}</p>")
        parts.append(_group_members(group))
    else:
        parts.append(f"<p>{reason}</p>")
        parts.append(_bullets(job_text.notes(example)[:_MAX_GROUP_NOTES]))

    body = f"<div>{''.join(parts)}</div><div>{_commands(group.next_steps)}</div>"
    return f'<article class="finding {group.outcome.key}">{body}</article>'


def _group_members(group: JobGroup) -> str:
    """Return the notes on a group's jobs, and a fold with a link to each job."""
    notes = group.notes[:_MAX_GROUP_NOTES]
    links = link_row(_job_link(result) for result in group.results)
    fold = f"<details><summary>Each of the {len(group.results):,} jobs</summary>{links}</details>"
    if notes:
        return html_list(notes) + fold
    return fold


def _job_link(result: Result) -> str:
    return internal_link(result.id, address(result.id), "id")


# One job


def _job(result: Result, results_folder: Path | None) -> str:
    """Return a job's row and its details."""
    folder = _job_folder(result, results_folder)
    comparisons = _ordered_comparisons(result, folder)
    notes = job_text.notes(result)

    details = [
        _commands(next_steps(result)),
        _bullets([*job_text.provenance(result), *job_text.attempt_lines(result), *notes]),
    ]
    has_failed_metric = bool(comparisons) and not comparisons[0].representative.passed
    metrics = _metrics(comparisons, result)
    if is_red(result) and not has_failed_metric:
        details += [_log(result, is_open=True), metrics]  # Only the log can say what went wrong.
    else:
        details += [metrics, _log(result, is_open=bool(job_text.log_lines(result, 1)))]
    details.append(f'<p class="facts">{" · ".join(_job_facts(result, folder))}</p>')

    outcome = Outcome.of(result)
    return job_section(
        result.id,
        outcomes=[outcome.key],
        css_class=f"{outcome.key} red" if is_red(result) else outcome.key,
        summary=_job_summary(result, len(notes)),
        details="".join(details),
        plot_data=[plot_data(comparison, result) for comparison in comparisons if can_plot(comparison)],
    )


def _job_folder(result: Result, results_folder: Path | None) -> Path | None:
    if results_folder is None:
        return None
    folder = folder_of(results_folder, result.id)
    return folder.path if folder else None


def _ordered_comparisons(result: Result, folder: Path | None) -> list[MetricOverRepeats]:
    """Return the metrics to show: the one in the job's reason, other failed ones, and the rest."""
    if folder:
        result = with_candidates(result, folder)
    passed = [comparison for comparison in job_text.comparisons(result) if not comparison.failed_repeats]
    return job_text.failed_comparisons(result) + passed


def _job_summary(result: Result, note_count: int) -> str:
    """Return the cells of a job's row: its outcome, its id, the reason and its time."""
    tags = [job_text.why_not_blocking(result)]
    if result.reused_from is not None:
        tags.append("reused")
    if job_text.has_wide_band(result):
        tags.append("wide band")
    if note_count:
        tags.append(counted(note_count, "note"))
    time = format_seconds(result.seconds) if result.seconds else ""
    return (
        f"<span>{_badge(Outcome.of(result))}</span>"
        f"{job_name_button(result.id)}"
        f'<span class="reason">{escape(job_text.reason(result))}{_tags(tags)}</span>'
        f'<span class="time">{time}</span>'
    )


def _metrics(comparisons: Sequence[MetricOverRepeats], result: Result) -> str:
    """Return a fold for each metric. The first few that failed are open; in a green job, the first one is."""
    folds = []
    names_in_use = set()
    for index, comparison in enumerate(comparisons):
        if comparison.failed_repeats:
            is_open = index < _MAX_OPEN_METRICS
        else:
            is_open = index == 0 and not is_red(result)
        # A metric can be compared with several references, and each plot needs an address of its own.
        name = comparison.metric
        if name in names_in_use:
            name += f"@{comparison.against.value}"
        names_in_use.add(name)
        folds.append(_metric(comparison, name, is_open))
    return "".join(folds)


def _metric(comparison: MetricOverRepeats, address_name: str, is_open: bool) -> str:
    """Return one metric's verdict, a place for its plot, and its values around the first bad step."""
    verdict = comparison.representative
    has_no_golden = verdict.finding is Finding.NO_GOLDEN
    remarks = [verdict.kind_and_rule]
    if not has_no_golden:
        remarks.append(comparison.where)
    small_print = escape(" · ".join(remark for remark in remarks if remark))
    name = escape(comparison.metric)
    content = f"<summary><b>{name}</b> {escape(verdict.summary)} <small>{small_print}</small></summary>"

    rows = failure_table(verdict, comparison.against)
    if can_plot(comparison):
        content += '<div class="plots"></div>'
    elif has_no_golden:
        rows = [TableRow(f"{point.key}: {point.actual}") for point in verdict.points[:_MAX_TEXT_VALUES]]
    if rows:
        table = "\n".join(_table_row(row) for row in rows)
        content += f"<pre>{table}</pre>"

    tone = "passed" if verdict.passed else "failed"
    return _fold(f'class="metric {tone}" data-metric="{escape(address_name)}"', content, is_open)


def _table_row(row: TableRow) -> str:
    """Return a row of a table of values, highlighted if it is the first bad one."""
    cells = html.escape(indented_line(row.cells))
    if row.mark:
        return f"<mark>{cells}   <span>{html.escape(row.mark)}</span></mark>"
    return cells


def _log(result: Result, is_open: bool) -> str:
    """Return a fold with the end of the job's log, or "" if it has none."""
    text = html.escape("\n".join(log_tail(result.log_tail, _LOG_LINES)))
    if not text:
        return ""
    return _fold('class="log"', f"<summary>End of the log</summary><pre>{text}</pre>", is_open)


def _job_facts(result: Result, folder: Path | None) -> list[str]:
    """Return the small print: where the job's log is, and where and how the job ran."""
    nodes = result.attempts[-1].nodes if result.attempts else ()
    node_names = ", ".join(nodes)
    if len(nodes) > _MAX_NAMED_NODES:
        node_names = str(len(nodes))
    values = {
        "scope": result.scope,
        "cluster": result.hardware.cluster,
        "GPU": ", ".join(dict.fromkeys(result.hardware.detected)),
        "driver": result.hardware.driver,
        "image": result.image,
        "nodes": node_names,
        "golden": None if result.against else result.golden,
        "commit": (result.commit or "")[:10],
    }
    facts = [_log_location(result, folder), external_link("CI job", result.job_url)]
    facts += [f"{name} {code_span(value)}" for name, value in values.items() if value]
    return [fact for fact in facts if fact]


def _log_location(result: Result, folder: Path | None) -> str:
    """Say where the last attempt's complete log is, or return "" if there is none."""
    if not result.attempts or not result.attempts[-1].log:
        return ""
    if folder and not result.job_url:
        job_folder = Path(shown(folder))
    else:
        # In the CI job's artifacts the folder has its usual name, wherever it has been downloaded to.
        job_folder = JobFolder.of(Path(), result.id).path
    text = f"the whole log is {code_span(str(job_folder / result.attempts[-1].log))}"
    if result.job_url:
        text += " in the CI job's artifacts"
    return text


# Small elements


def _fold(attributes: str, content: str, is_open: bool) -> str:
    if is_open:
        attributes += " open"
    return f"<details {attributes}>{content}</details>"


def _commands(steps: Iterable[NextStep]) -> str:
    return command_rows((step.label, step.command) for step in steps)


def _bullets(lines: Sequence[str]) -> str:
    if not lines:
        return ""
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<ul>{items}</ul>"


def _badge(outcome: Outcome) -> str:
    return f'<span class="badge">{outcome.label.lower()}</span>'


def _tags(tags: Iterable[str]) -> str:
    """Return a small label, after a space, for each text that is not empty."""
    return "".join(f' <span class="tag">{escape(tag)}</span>' for tag in tags if tag)
