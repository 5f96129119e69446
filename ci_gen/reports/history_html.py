"""Renders the history as one HTML page: the findings, with links to their evidence, and then every job."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Sequence

from ci_gen.base.scalars import counted, percent
from ci_gen.history.flaky import Flaky
from ci_gen.history.golden_log import LevelChange
from ci_gen.history.nodes import BadNode, node_faults
from ci_gen.history.read import RECENT_RUNS, JobHistory
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.shifts import SharedShift, Shift, Trend
from ci_gen.reports.escaping import format_seconds
from ci_gen.reports.history_findings import HistoryAlert, HistoryReport, describe_commit
from ci_gen.reports.history_plots import (
    MAX_PLOTTED_RUNS,
    HistoryPlots,
    commit_url,
    describe_outcome,
    golden_reason,
    plotted_runs,
)
from ci_gen.reports.history_text import golden_lines, sparkline_heights, trend_name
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

_MAX_UNFOLDED_FINDINGS = 10
_MAX_NODE_RUNS = 100
_MAX_LISTED_NODES = 4
_SPARKLINE_POINTS = 40
# A finding takes the colour of one of the report's outcomes. Those not listed take that of "failed".
_TONES = {"flaky": "crashed", "bad node": "cluster_fault", "healthy": "passed"}


def render(report: HistoryReport) -> str:
    """Return the page. Jobs with a finding that needs attention come first."""
    plots = HistoryPlots(report)
    labels_by_job = _labels_by_job(report.findings)
    jobs = []
    for job_id in dict.fromkeys([*labels_by_job, *report.requested_ids, *report.history.jobs_by_id]):
        never_run = JobHistory(job_id, samples=(), on_default=())
        jobs.append(report.history.jobs_by_id.get(job_id, never_run))

    needs_attention = any(finding.needs_attention for finding in report.findings)
    page = HtmlPage(
        kind="history",
        name="ci-gen history",
        headline=report.headline,
        state="red" if needs_attention else "green",
        facts=_page_facts(report),
        overview=_findings(report.findings, plots),
        list_heading=f"Jobs on {escape(report.history.branch)}",
        chips=_chips(labels_by_job),
        filter_hint="Filter by job, metric, commit or node",
        jobs=[_job(report, plots, job, labels_by_job.get(job.id, [])) for job in jobs],
        data=plots.page_data(jobs),
    )
    return page.render()


def _page_facts(report: HistoryReport) -> str:
    """Return what the history covers, and the limits of what the page says about it."""
    facts = [report.extent]
    if any(len(job.samples) > RECENT_RUNS for job in report.history.jobs):
        facts.append(f"flaky tests and bad nodes are judged by each job's last {RECENT_RUNS} runs")
    if report.is_shallow:
        facts.append("the clone is shallow, so older golden updates are not marked")
    return escape(" · ".join(facts))


def _labels_by_job(findings: Sequence[HistoryAlert]) -> dict[str, list[str]]:
    """Return the distinct labels of each job's findings that need attention."""
    labels_by_job: dict[str, list[str]] = {}
    for finding in findings:
        if not finding.needs_attention:
            continue
        for job_id in finding.ids:
            labels = labels_by_job.setdefault(job_id, [])
            if finding.label not in labels:
                labels.append(finding.label)
    return labels_by_job


def _chips(labels_by_job: dict[str, list[str]]) -> list[str]:
    counts: Counter[str] = Counter()
    for labels in labels_by_job.values():
        counts.update(labels)
    return [filter_chip(_outcome_key(label), _tone(label), count, label) for label, count in counts.items()]


def _outcome_key(label: str) -> str:
    """Return what `outcomes=` in an address calls a finding's label."""
    return label.replace(" ", "_")


def _tone(label: str) -> str:
    return _TONES.get(label, "failed")


# Findings


def _findings(findings: Sequence[HistoryAlert], plots: HistoryPlots) -> str:
    """Return the first findings that need attention, and all others behind a fold."""
    urgent_count = sum(finding.needs_attention for finding in findings)
    unfolded_count = min(urgent_count, _MAX_UNFOLDED_FINDINGS)
    articles = [_finding(finding, plots) for finding in findings]
    unfolded = "\n".join(articles[:unfolded_count])
    folded = "\n".join(articles[unfolded_count:])
    if not folded:
        return unfolded

    counts = []
    if urgent_count > unfolded_count:
        counts.append(f"{urgent_count - unfolded_count:,} more")
    if len(findings) > urgent_count:
        counts.append(f"{counted(len(findings) - urgent_count, 'finding')} with nothing to do")
    summary = ", and ".join(counts)
    return f'{unfolded}<details class="more-findings"><summary>{summary}</summary>{folded}</details>'


def _linked_commit(pipeline: RecordedPipeline) -> str:
    """Describe a pipeline's commit, with a link to it if its address is known."""
    if pipeline.commit:
        link = external_link(pipeline.commit[:10], commit_url(pipeline))
        if link:
            return f"{link} {escape(pipeline.subject)}"
    return escape(describe_commit(pipeline))


def _finding(finding: HistoryAlert, plots: HistoryPlots) -> str:
    lines = [escape(line) for line in finding.details]
    if finding.pipeline:
        lines.insert(0, f"{escape(finding.since)}, at {_linked_commit(finding.pipeline)}")

    tone = _tone(finding.label) if finding.needs_attention else "skipped"
    heading = f'<h3><span class="badge">{finding.label}</span> {escape(finding.title)}</h3>'
    paragraphs = "".join(f"<p>{line}</p>" for line in lines)
    body = heading + paragraphs + command_rows(finding.commands) + _evidence_links(finding, plots)
    return f'<article class="finding {tone}">{body}</article>'


def _evidence_links(finding: HistoryAlert, plots: HistoryPlots) -> str:
    """Return the link to what a finding is based on and, if it has several jobs, a fold with one for each."""
    evidence = finding.evidence
    if isinstance(evidence, BadNode):
        return _node_runs(evidence, plots)

    addresses: dict[str, str] = {}  # by job id
    if isinstance(evidence, SharedShift):
        label = f"Show the plot of {evidence.example.trend.metric.name}"
        for shift in evidence.shifts:
            addresses.setdefault(shift.trend.id, _shift_address(shift, plots))
    elif isinstance(evidence, Flaky):
        label = "Show the runs that disagree"
        addresses[evidence.id] = address(evidence.id, show="flaky")
    elif evidence:
        label = "Show the first red run"
        for sample in evidence:
            addresses[sample.id] = address(sample.id, run=plots.run_name(sample))
    else:
        label = "Show its runs"
        addresses = {job_id: address(job_id) for job_id in finding.ids}

    first_address = next(iter(addresses.values()))
    links = link_row([internal_link(label, first_address, "next-step")])
    if len(addresses) > 1:
        job_links = link_row(internal_link(job_id, addresses[job_id], "id") for job_id in sorted(addresses))
        links += f"<details><summary>Each of the {len(addresses):,} jobs</summary>{job_links}</details>"
    return links


def _shift_address(shift: Shift, plots: HistoryPlots) -> str:
    """Return the address of a shift's plot, with the first run at the new level chosen."""
    trend = shift.trend
    metric = trend_name(trend, plots.report.trends[trend.id])
    return address(trend.id, metric=metric, run=plots.run_name(plots.marked_runs[shift]))


# Lists of runs


def _node_runs(bad: BadNode, plots: HistoryPlots) -> str:
    """Return a fold with the recent runs on a node: those in which it had a fault, and then the others."""
    node = bad.node
    with_fault = []
    others = []
    for job in plots.report.history.jobs:
        for sample in job.samples[-RECENT_RUNS:]:
            if sample.cluster != bad.cluster:
                continue
            if sample.faults and _faults_on(node, sample):
                with_fault.append(sample)
            elif node in sample.nodes:
                others.append(sample)
    runs = _newest_first(with_fault) + _newest_first(others)

    rows = [_node_run_row(node, sample, plots) for sample in runs[:_MAX_NODE_RUNS]]
    table = _runs_table(["Finished", "Job", "Outcome", "Time", "Commit", ""], [rows])
    summary = f"Show the {counted(len(runs), 'run')} on {escape(node)}"
    if with_fault:
        summary += f", {len(with_fault):,} with a fault"
    order = "Faults come first, and then the newest runs" if with_fault else "The newest come first"
    if len(runs) > _MAX_NODE_RUNS:
        order += f"; {_MAX_NODE_RUNS} are listed"
    body = f'<summary>{summary}</summary><p class="facts">{order}.</p>{table}'
    return f'<details class="node-runs" data-node="{escape(node)}">{body}</details>'


def _node_run_row(node: str, sample: Sample, plots: HistoryPlots) -> list[str]:
    """Return the cells for one run on a node. Its link opens the job with that node's runs marked."""
    outcome = _outcome_cell(sample)
    causes = ", ".join(_faults_on(node, sample))
    if causes and sample.is_judged:
        outcome = f'<span class="outcome cluster_fault">{causes}</span>, then {outcome} on a retry'
    job_address = address(sample.id, run=plots.run_name(sample), node=node)
    return [
        _time_cell(sample),
        internal_link(sample.id, job_address),
        outcome,
        format_seconds(sample.seconds),
        _commit_cell(sample),
        external_link("CI job", sample.url),
    ]


def _faults_on(node: str, sample: Sample) -> list[str]:
    """Return the cause of each fault that the run had on this node."""
    return [fault.cause.words for fault in node_faults(sample) if node in fault.nodes]


def _flaky_runs(flaky: Flaky, plots: HistoryPlots) -> str:
    """Return a table of a flaky job's failures, each beside the other runs that had the same inputs."""
    groups = []
    for samples in flaky.disagreeing_runs():
        groups.append([_flaky_run_row(sample, plots) for sample in samples])
    table = _runs_table(["Finished", "Outcome", "Commit", "Branch", "Nodes", "", ""], groups)
    explanation = f"{code_span(flaky.id)} {flaky.description}. Each group of rows shares its inputs."
    body = f'<h3>Runs that disagree</h3><p class="facts">{explanation}</p>{table}'
    return f'<section class="flaky-runs">{body}</section>'


def _flaky_run_row(sample: Sample, plots: HistoryPlots) -> list[str]:
    outcome = _outcome_cell(sample)
    if sample.hid_a_hang:
        outcome = f'<span class="outcome crashed">hung</span>, then {outcome} on a retry'
    nodes = ", ".join(sample.nodes)
    if len(sample.nodes) > _MAX_LISTED_NODES:
        nodes = counted(len(sample.nodes), "node")
    plot_link = ""
    run_name = plots.run_name(sample)
    if run_name:
        plot_link = internal_link("plot", address(sample.id, run=run_name))
    return [
        _time_cell(sample),
        outcome,
        _commit_cell(sample),
        escape(sample.pipeline.branch),
        escape(nodes),
        external_link("CI job", sample.url),
        plot_link,
    ]


def _runs_table(headings: Sequence[str], groups: Sequence[Sequence[Sequence[str]]]) -> str:
    """Return a table with a line between the groups. Each group is a list of rows, and each row of cells."""
    header = "".join(f"<th>{heading}</th>" for heading in headings)
    parts = [f'<table class="runs"><thead><tr>{header}</tr></thead>']
    for rows in groups:
        parts.append("<tbody>")
        for row in rows:
            cells = "".join(f"<td>{cell}</td>" for cell in row)
            parts.append(f"<tr>{cells}</tr>")
        parts.append("</tbody>")
    parts.append("</table>")
    return "".join(parts)


def _newest_first(samples: Sequence[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: sample.finished_at, reverse=True)


def _time_cell(sample: Sample) -> str:
    return f"<time>{escape(sample.finished_at[:16].replace('T', ' '))}</time>"


def _outcome_cell(sample: Sample) -> str:
    return f'<span class="outcome {sample.status.value}">{describe_outcome(sample)}</span>'


def _commit_cell(sample: Sample) -> str:
    if not sample.pipeline.commit:
        return ""
    commit = sample.pipeline.commit[:10]
    content = external_link(commit, commit_url(sample.pipeline)) or escape(commit)
    return f'<code class="commit">{content}</code>'


# Jobs


def _job(report: HistoryReport, plots: HistoryPlots, job: JobHistory, labels: Sequence[str]) -> str:
    return job_section(
        job.id,
        outcomes=[_outcome_key(label) for label in labels],
        css_class=_tone(labels[0]) if labels else "",
        summary=_job_summary(job, report.trends.get(job.id, []), labels),
        details=_job_details(report, plots, job),
        plot_data=plots.job_data(job),
    )


def _job_summary(job: JobHistory, trends: Sequence[Trend], labels: Sequence[str]) -> str:
    """Return a job's row: its id and findings, a sparkline, and how many of its runs were red."""
    title = [job_name_button(job.id)]
    title += [f'<span class="badge {_tone(label)}">{label}</span>' for label in labels]
    if job.is_removed:
        title.append('<span class="tag">removed from the recipes</span>')

    counts = counted(len(job.on_default), "run")
    red_count = sum(sample.is_red for sample in job.on_default)
    if red_count:
        counts += f", {red_count:,} red"
    return (
        f'<span class="title">{" ".join(title)}</span>'
        f'<span class="sparkline">{_sparkline(trends)}</span>'
        f'<span class="facts">{counts}</span>'
    )


def _sparkline(trends: Sequence[Trend]) -> str:
    """Return a small picture of the trend with the most shifts, which is of speed or memory if any is."""
    if not trends:
        return ""
    candidates = [trend for trend in trends if not trend.metric.kind.is_numerics] or trends
    trend = max(candidates, key=lambda trend: len(trend.shifts))

    heights = sparkline_heights(trend.values[-MAX_PLOTTED_RUNS:], _SPARKLINE_POINTS)
    points = " ".join(f"{x},{19 - 18 * height:.0f}" for x, height in enumerate(heights))
    width = max(len(heights) - 1, 1)
    picture = (
        f'<svg viewBox="0 0 {width} 20" preserveAspectRatio="none" aria-hidden="true">'
        f'<polyline points="{points}"/></svg>'
    )
    caption = escape(trend.metric.name)
    if trend.shifts:
        change = LevelChange(trend.metric.name, *trend.first_and_last_level).change
        if change:
            caption += f" <b>{percent(change, '+')}</b>"
    return picture + caption


def _job_details(report: HistoryReport, plots: HistoryPlots, job: JobHistory) -> str:
    """Return what an opened job shows: a place for its plots, its golden's updates and its flaky runs."""
    parts = ['<div class="plots"></div>']
    if not job.on_default:
        parts.append(f'<p class="facts">It has not run on {escape(report.history.branch)}.</p>')
    elif len(job.on_default) > len(plotted_runs(job)):
        parts.append(f'<p class="facts">The newest {MAX_PLOTTED_RUNS:,} runs are drawn.</p>')

    updates = []
    for update in reversed(report.golden_updates.get(job.id, ())):
        updates.append(
            f"<li>{update.date} {code_span(update.commit[:10])} {escape(golden_reason(update))}</li>"
        )
    if updates:
        parts.append(f'<h3>Golden updates</h3><ul class="golden-updates">{"".join(updates)}</ul>')
    if job.id in report.golden_logs:
        log = "\n".join(golden_lines(report.golden_logs[job.id]))
        parts.append(f"<pre>{html.escape(log)}</pre>")

    parts += [_flaky_runs(flaky, plots) for flaky in report.flaky if flaky.id == job.id]
    return "".join(parts)
