"""Renders the history as text for a terminal, as Markdown and as JSON."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import list_some
from ci_gen.history.flaky import Flaky
from ci_gen.history.golden_log import GoldenLog, LevelChange
from ci_gen.history.read import JobHistory
from ci_gen.history.record import Sample
from ci_gen.history.shifts import Shift, Trend
from ci_gen.reports.escaping import (
    escape_markdown,
    format_seconds,
    markdown_code_block,
    markdown_code_span,
    one_line,
    shortened,
)
from ci_gen.reports.history_findings import HistoryAlert, HistoryReport, format_value, quarantine_line

_MAX_FULL_FINDINGS = 10  # of each label
_MAX_BRIEF_FINDINGS = 5
_MAX_TABLE_ROWS = 10
_MAX_TABLE_METRICS = 4
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 50


def render_terminal(report: HistoryReport) -> str:
    """Return the requested jobs, the findings and a last line that sums them up, with colours."""
    paragraphs = []
    for job_id in report.requested_ids:
        paragraphs.append([click.style(job_id, bold=True), *_job_lines(report, job_id)])

    full_findings, brief_lines = _select_findings(report)
    for finding in full_findings:
        colour = "green" if finding.label == "healthy" else "red"
        label = click.style(finding.label.upper(), fg=colour, bold=True)
        details = _detail_lines(finding)
        details += [f"{name}: {command}" for name, command in finding.commands]
        indented = [f"  {one_line(line)}" for line in details]
        paragraphs.append([f"{label} {one_line(finding.title)}", *indented])
    if brief_lines:
        paragraphs.append(brief_lines)

    if report.extent:
        paragraphs.append([f"{click.style(report.headline, bold=True)}: {one_line(report.extent)}."])
    elif not report.requested_ids:
        paragraphs.append([f"{report.headline}."])
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def render_markdown(report: HistoryReport) -> str:
    """Return a heading, the findings as a list, and then the requested jobs."""
    full_findings, brief_lines = _select_findings(report)
    items = []
    for finding in full_findings:
        items.append(f"- **{finding.label}** {escape_markdown(finding.title)}")
        items += [f"  - {escape_markdown(line)}" for line in _detail_lines(finding)]
        items += [f"  - {name}: {markdown_code_span(command)}" for name, command in finding.commands]
    items += [f"- {escape_markdown(line)}" for line in brief_lines]

    paragraphs = [f"## {report.headline}"]
    if report.extent:
        paragraphs.append(escape_markdown(report.extent))
    if items:
        paragraphs.append("\n".join(items))
    for job_id in report.requested_ids:
        paragraphs += [f"### {markdown_code_span(job_id)}", markdown_code_block(_job_lines(report, job_id))]
    return "\n\n".join(paragraphs)


def _select_findings(report: HistoryReport) -> tuple[list[HistoryAlert], list[str]]:
    """Return the findings to show in full, and short lines that stand for the others."""
    full = []
    count_by_label: Counter[str] = Counter()
    for finding in report.findings:
        if finding.needs_attention and count_by_label[finding.label] < _MAX_FULL_FINDINGS:
            count_by_label[finding.label] += 1
            full.append(finding)

    minor = [finding for finding in report.findings if not finding.needs_attention]
    brief_lines = []
    for finding in minor[:_MAX_BRIEF_FINDINGS]:
        line = one_line(f"{finding.label}: {finding.title}")
        if finding.pipeline and finding.pipeline.commit:
            line += f", at {finding.pipeline.commit[:10]}"
        brief_lines.append(line)

    left_out = len(report.findings) - len(full) - len(brief_lines)
    if left_out:
        brief_lines.append(f"{left_out:,} more are in --format html and json.")
    return full, brief_lines


def _detail_lines(finding: HistoryAlert) -> list[str]:
    """Return a finding's lines, and one that names its jobs if its title only counts them."""
    lines = finding.lines
    if len(finding.ids) > 1:
        lines.append(f"jobs: {list_some(finding.ids, 3)}")
    return lines


# One job over time


def _job_lines(report: HistoryReport, job_id: str) -> list[str]:
    """Return indented lines on a job's trends, its newest runs and its golden."""
    lines = []
    job = report.history.jobs_by_id.get(job_id)
    if job:
        lines.append(_outcome_counts(job, report.history.branch))
        lines += _trend_table(report.trends[job_id])
        lines.append("")
        lines += _run_table(job.samples[-_MAX_TABLE_ROWS:])
        lines.append("")
    if job_id in report.golden_logs:
        lines += golden_lines(report.golden_logs[job_id])
    else:
        lines.append("It has no golden.")
    return [f"  {line}".rstrip() for line in lines]


def _outcome_counts(job: JobHistory, branch: str) -> str:
    """Return a sentence such as "On main: 18 passed, 2 failed."."""
    outcomes = Counter(describe_status(sample) for sample in job.on_default)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    return f"On {one_line(branch)}: {counts or 'no runs'}."


def _trend_table(trends: Sequence[Trend]) -> list[str]:
    """Return a line for each trend, with a sparkline and its change from first to last."""
    rows = []
    for trend in trends:
        heights = sparkline_heights(trend.values, _SPARKLINE_WIDTH)
        bars = [_SPARKLINE_BARS[int(height * (len(_SPARKLINE_BARS) - 1))] for height in heights]
        change = LevelChange(trend.metric.name, *trend.first_and_last_level)
        rows.append([trend_name(trend, trends), "".join(bars), _describe_change(change)])
    return _table(rows)


def _run_table(samples: Sequence[Sample]) -> list[str]:
    """Return a table with a row for each run, and a column for each of the first few metrics."""
    names = []
    for sample in samples:
        names += [metric.name for metric in sample.metrics]
    metrics = list(dict.fromkeys(names))[:_MAX_TABLE_METRICS]

    rows = [["finished", "commit", "branch", "outcome", "time", *metrics]]
    for sample in samples:
        finished = sample.finished_at[:16].replace("T", " ")
        commit = (sample.pipeline.commit or "")[:10]
        if sample.pipeline.dirty:
            commit += " edited"
        branch = shortened(sample.pipeline.branch, 20)
        values = {name: format_value(value) for name, value in _values_by_name(sample).items()}
        row = [finished, commit, branch, describe_status(sample), format_seconds(sample.seconds)]
        row += [values.get(name, "") for name in metrics]
        rows.append(row)
    return _table(rows)


def trend_name(trend: Trend, trends_of_job: Sequence[Trend]) -> str:
    """Return the name of a trend's metric, with its cluster if the job has run on several."""
    if any(other.cluster != trend.cluster for other in trends_of_job):
        return f"{trend.metric.name} on {trend.cluster}"
    return trend.metric.name


def describe_status(sample: Sample) -> str:
    """Return a run's status in words, such as "cluster fault"."""
    return sample.status.value.replace("_", " ")


def sparkline_heights(values: Sequence[float], max_count: int) -> list[float]:
    """Downsample the values to heights from 0 to 1. A range under 5% of the level does not fill that."""
    size = len(values)
    count = min(size, max_count)
    medians = []
    for part in range(count):
        medians.append(statistics.median(values[size * part // count : size * (part + 1) // count]))

    low = min(medians)
    high = max(medians)
    middle = (low + high) / 2
    span = max(high - low, abs(high) * 0.05) or 1
    heights = [0.5 + (median - middle) / span for median in medians]
    return [min(max(height, 0), 1) for height in heights]  # Rounding can put one just outside.


def golden_lines(log: GoldenLog) -> list[str]:
    """Return lines that say how far a golden has moved in all, and with each of its newest versions."""
    versions = counted(len(log.versions), "version")
    if log.versions[0].date:
        versions += f" since {log.versions[0].date}"
    lines = [f"The golden {shown(log.path)} has had {versions}. In all:"]
    lines += _table([[change.metric, _describe_change(change)] for change in log.total_changes()])

    # The first version changed nothing, so it only gets a row if it has a reason to show.
    first_index = 0 if log.versions[0].reasons else 1
    first_index = max(first_index, len(log.versions) - _MAX_TABLE_ROWS)
    rows = [_version_row(log, index) for index in range(first_index, len(log.versions))]
    if rows:
        lines += ["", *_table(rows)]

    if log.unfetched:
        unfetched = counted(log.unfetched, "more version")
        lines.append(f"Git LFS could not fetch {unfetched}: 'git lfs fetch --all'.")
    if log.is_shallow:
        lines.append("The clone is shallow, so it may have had more: 'git fetch --unshallow'.")
    return lines


def _version_row(log: GoldenLog, index: int) -> list[str]:
    """Return the date, commit and subject of a golden's version, and what it changed."""
    version = log.versions[index]
    sizes = []
    for change in log.changes_in(index):
        size = percent(change.change, "+") if change.change else "changed"
        sizes.append(f"{change.metric} {size}")

    if index == 0:
        description = "the first version"
    elif sizes:
        description = list_some(sizes, 3)
    elif version.series:
        description = "the same level"
    else:
        description = "unreadable"
    for reason in version.reasons:
        description += f"; reason: {shortened(reason, 200)}"
    return [version.date, (version.commit or "")[:10], shortened(version.subject, 40), description]


def _describe_change(change: LevelChange) -> str:
    """Return a text such as "90 to 99 (+10%)"."""
    if change.before == change.after:
        return f"{format_value(change.after)}, unchanged"
    text = f"{format_value(change.before)} to {format_value(change.after)}"
    if change.change:
        text += f" ({percent(change.change, '+')})"
    return text


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as indented lines with aligned columns."""
    clean_rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*clean_rows, strict=True)]
    lines = []
    for row in clean_rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "  ".join(cells).rstrip())
    return lines


def _values_by_name(sample: Sample) -> dict[str, float]:
    return {metric.name: value for metric, value in zip(sample.metrics, sample.values, strict=True)}


# JSON


def render_json(report: HistoryReport) -> str:
    """Return all findings, and the runs and golden of each requested job. See docs/methods/history.md."""
    shifts = []
    for number, shared in enumerate(report.shifts, 1):
        shifts += [_shift_json(report, shift, number) for shift in shared.shifts]

    data: dict[str, Any] = {
        "runs": report.history.runs,
        "shifts": shifts,
        "flaky": [_flaky_json(report, flaky) for flaky in report.flaky],
        "failing": [{"id": run.id, "commit": run.pipeline.commit} for run in report.failing.values()],
        "healthy": [{"id": job_id, "runs": runs} for job_id, runs in report.healthy.items()],
        "nodes": [asdict(bad) for bad in report.bad_nodes],
    }
    if report.requested_ids:
        data["jobs"] = [_job_json(report, job_id) for job_id in report.requested_ids]
    return json.dumps(data, indent=2)


def _shift_json(report: HistoryReport, shift: Shift, finding_number: int) -> dict[str, Any]:
    return {
        "id": shift.trend.id,
        "metric": shift.trend.metric.name,
        "commit": shift.first.pipeline.commit,
        "change": shift.point.change,
        "before": shift.point.before,
        "after": shift.point.after,
        "good": shift.good.commit,
        "bad": shift.bad.commit,
        "cluster": shift.trend.cluster,
        "worse": shift.is_worse,
        "certain": shift.point.is_certain,
        "gradual": shift.point.is_gradual,
        "undone": shift.is_undone,
        "finding": finding_number,
        "bisect": report.bisect_command(shift),
    }


def _flaky_json(report: HistoryReport, flaky: Flaky) -> dict[str, Any]:
    return {
        "id": flaky.id,
        "runs": len(flaky.runs),
        "failures": len(flaky.failed),
        "wasted_gpu_hours": report.wasted_gpu_hours(flaky),
        "quarantined": flaky.id in report.quarantined_ids,
        "quarantine": quarantine_line(flaky),
    }


def _job_json(report: HistoryReport, job_id: str) -> dict[str, Any]:
    runs = []
    if job_id in report.history.jobs_by_id:
        runs = [_run_json(sample) for sample in report.history.jobs_by_id[job_id].samples]
    golden = None
    if job_id in report.golden_logs:
        golden = _golden_json(report.golden_logs[job_id])
    return {"id": job_id, "runs": runs, "golden": golden}


def _run_json(sample: Sample) -> dict[str, Any]:
    return {
        "run": sample.pipeline.run,
        "commit": sample.pipeline.commit,
        "branch": sample.pipeline.branch,
        "dirty": sample.pipeline.dirty,
        "is_default": sample.pipeline.is_default,
        "finished_at": sample.finished_at,
        "seconds": sample.seconds,
        "cluster": sample.cluster,
        "nodes": sample.nodes,
        "url": sample.url,
        "status": sample.status.value,
        "cause": sample.cause.value if sample.cause else None,
        "values": _values_by_name(sample),
    }


def _golden_json(log: GoldenLog) -> dict[str, Any]:
    reasons = []
    for version in log.versions:
        reasons += [{"commit": version.commit, "reason": reason} for reason in version.reasons]
    return {
        "path": shown(log.path),
        "commits": [version.commit for version in log.versions],
        "total": [{**asdict(change), "change": change.change} for change in log.total_changes()],
        "reasons": reasons,
    }
