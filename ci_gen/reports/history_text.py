"""The history as text for a terminal, as Markdown and as JSON."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import some
from ci_gen.history.golden_log import GoldenLog, Move
from ci_gen.history.read import JobHistory
from ci_gen.history.record import Sample
from ci_gen.history.shifts import Trend
from ci_gen.reports.escaping import code, duration, fenced, one_line, prose, shortened
from ci_gen.reports.history_findings import HistoryAlert, HistoryReport, quarantine_line, value_words

_IN_FULL = 10  # findings of each label
_IN_BRIEF = 5
_ROWS = 10
_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 50


def terminal(report: HistoryReport) -> str:
    def full(finding: HistoryAlert) -> str:
        label = click.style(
            finding.label.upper(), fg="green" if finding.label == "healthy" else "red", bold=True
        )
        lines = [*_lines(finding), *(f"{name}: {command}" for name, command in finding.commands)]
        return "\n".join([f"{label} {one_line(finding.title)}", *(f"  {one_line(line)}" for line in lines)])

    shown_in_full, brief = _chosen(report)
    jobs = ["\n".join([click.style(one, bold=True), *job_lines(report, one)]) for one in report.asked]
    return "\n\n".join(filter(None, [*jobs, *map(full, shown_in_full), "\n".join(brief), _last_line(report)]))


def markdown(report: HistoryReport) -> str:
    def full(finding: HistoryAlert) -> str:
        lines = [*map(prose, _lines(finding)), *(f"{name}: {code(one)}" for name, one in finding.commands)]
        return "\n".join(
            [f"- **{finding.label}** {prose(finding.title)}", *(f"  - {line}" for line in lines)]
        )

    shown_in_full, brief = _chosen(report)
    jobs = [f"### {code(one)}\n\n{fenced(job_lines(report, one))}" for one in report.asked]
    findings = "\n".join([*map(full, shown_in_full), *(f"- {prose(line)}" for line in brief)])
    return "\n\n".join(filter(None, [f"## {report.headline}", prose(report.extent), findings, *jobs]))


def _last_line(report: HistoryReport) -> str:
    if not report.extent:
        return "" if report.asked else f"{report.headline}."
    return f"{click.style(report.headline, bold=True)}: {one_line(report.extent)}."


def _chosen(report: HistoryReport) -> tuple[list[HistoryAlert], list[str]]:
    """The findings to show in full, and lines for the others."""
    full, seen = [], Counter[str]()
    for finding in report.findings:
        seen[finding.label] += finding.needs_attention
        if finding.needs_attention and seen[finding.label] <= _IN_FULL:
            full.append(finding)
    others = [finding for finding in report.findings if not finding.needs_attention][:_IN_BRIEF]
    brief = [
        one_line(f"{one.label}: {one.title}")
        + (f", at {one.pipeline.commit[:10]}" if one.pipeline and one.pipeline.commit else "")
        for one in others
    ]
    if rest := len(report.findings) - len(full) - len(others):
        brief.append(f"{rest:,} more are in --format html and json.")
    return full, brief


def _lines(finding: HistoryAlert) -> list[str]:
    return [*finding.lines, *([f"jobs: {some(finding.ids, 3)}"] if len(finding.ids) > 1 else [])]


def job_lines(report: HistoryReport, job_id: str) -> list[str]:
    job = next((job for job in report.history.jobs if job.id == job_id), None)
    lines = [*_run_lines(report, job), ""] if job else []
    lines += golden_lines(report.goldens[job_id]) if job_id in report.goldens else ["It has no golden."]
    return [f"  {line}".rstrip() for line in lines]


def _run_lines(report: HistoryReport, job: JobHistory) -> Iterator[str]:
    outcomes = Counter(outcome_words(sample) for sample in job.on_default)
    counts = ", ".join(f"{count:,} {words}" for words, count in outcomes.most_common()) or "no runs"
    yield f"On {one_line(report.history.branch)}: {counts}."
    trends = report.trends[job.id]
    has_several = len({trend.cluster for trend in trends}) > 1
    yield from _table(
        [[one.metric.name + f" on {one.cluster}" * has_several, *_course(one)] for one in trends]
    )
    yield ""
    metrics = list(dict.fromkeys(metric.name for one in job.samples[-_ROWS:] for metric in one.metrics))[:4]
    rows = [["finished", "commit", "branch", "outcome", "time", *metrics]]
    for sample in job.samples[-_ROWS:]:
        pipeline, values = sample.pipeline, _values(sample)
        commit = (pipeline.commit or "")[:10] + " edited" * pipeline.dirty
        rows.append([sample.finished_at[:16].replace("T", " "), commit, shortened(pipeline.branch, 20)])
        rows[-1] += [outcome_words(sample), duration(sample.seconds)]
        rows[-1] += [value_words(values[name]) if name in values else "" for name in metrics]
    yield from _table(rows)


def outcome_words(sample: Sample) -> str:
    return sample.status.value.replace("_", " ")


def _course(trend: Trend) -> list[str]:
    bars = "".join(_BARS[int(height * (len(_BARS) - 1))] for height in smoothed(trend.values, _WIDTH))
    return [bars, move_words(Move(trend.metric.name, *trend.ends))]


def smoothed(values: Sequence[float], most: int) -> list[float]:
    """At most that many heights from 0 to 1, for a small picture. A range under 5% does not fill it."""
    size, count = len(values), min(len(values), most)
    parts = [
        statistics.median(values[size * part // count : size * (part + 1) // count]) for part in range(count)
    ]
    low, high = min(parts), max(parts)
    span = max(high - low, abs(high) * 0.05) or 1
    return [min(max(0.5 + (part - (low + high) / 2) / span, 0), 1) for part in parts]


def move_words(move: Move) -> str:
    if move.before == move.after:
        return f"{value_words(move.after)}, unchanged"
    change = f" ({percent(move.change, '+')})" if move.change else ""
    return f"{value_words(move.before)} to {value_words(move.after)}{change}"


def golden_lines(log: GoldenLog) -> list[str]:
    since = f" since {log.versions[0].date}" if log.versions[0].date else ""
    lines = [f"The golden {shown(log.path)} has had {counted(len(log.versions), 'version')}{since}. In all:"]
    lines += _table([[move.metric, move_words(move)] for move in log.total()])
    rows = []
    first_shown = 0 if log.versions[0].reasons else 1
    for number in range(max(len(log.versions) - _ROWS, first_shown), len(log.versions)):
        version, moves = log.versions[number], log.moves(number)
        sizes = [f"{move.metric} {percent(move.change, '+') if move.change else 'changed'}" for move in moves]
        what = some(sizes, 3) or ("the same level" if version.numbers else "unreadable")
        if number == 0:
            what = "the first version"
        what += "".join(f"; reason: {shortened(reason, 200)}" for reason in version.reasons)
        rows.append([version.date, (version.commit or "")[:10], shortened(version.subject, 40), what])
    lines += ["", *_table(rows)] if rows else []
    if log.unfetched:
        versions = counted(log.unfetched, "more version")
        lines.append(f"Git LFS could not fetch {versions}: 'git lfs fetch --all'.")
    return (
        lines + ["The clone is shallow, so it may have had more: 'git fetch --unshallow'."] * log.is_shallow
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _values(sample: Sample) -> dict[str, float]:
    return {metric.name: value for metric, value in zip(sample.metrics, sample.values, strict=True)}


def as_json(report: HistoryReport) -> str:
    data: dict[str, Any] = {
        "runs": report.history.runs,
        "shifts": [
            {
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
                "finding": number,
                "bisect": report.bisect_command(shift),
            }
            for number, shared in enumerate(report.shifts, 1)
            for shift in shared.shifts
        ],
        "flaky": [
            {
                "id": flaky.id,
                "runs": flaky.runs,
                "failures": len(flaky.failed),
                "wasted_gpu_hours": report.wasted(flaky),
                "quarantined": report.is_quarantined(flaky.id),
                "quarantine": quarantine_line(flaky),
            }
            for flaky in report.flaky
        ],
        "failing": [{"id": one.id, "commit": one.pipeline.commit} for one in report.failing.values()],
        "healthy": [{"id": job_id, "runs": runs} for job_id, runs in report.healthy.items()],
        "nodes": list(map(vars, report.nodes)),
    }
    if report.asked:
        data["jobs"] = [_job_json(report, job_id) for job_id in report.asked]
    return json.dumps(data, indent=2)


def _job_json(report: HistoryReport, job_id: str) -> dict[str, Any]:
    samples = [sample for job in report.history.jobs if job.id == job_id for sample in job.samples]
    runs = [
        {name: getattr(sample.pipeline, name) for name in ("run", "commit", "branch", "dirty", "is_default")}
        | {name: getattr(sample, name) for name in ("finished_at", "seconds", "cluster", "nodes", "url")}
        | {"status": sample.status.value, "cause": sample.cause and sample.cause.value}
        | {"values": _values(sample)}
        for sample in samples
    ]
    golden: dict[str, Any] | None = None
    if log := report.goldens.get(job_id):
        total = [{**vars(move), "change": move.change} for move in log.total()]
        golden = {"path": shown(log.path), "commits": [one.commit for one in log.versions], "total": total}
        golden["reasons"] = [
            {"commit": one.commit, "reason": text} for one in log.versions for text in one.reasons
        ]
    return {"id": job_id, "runs": runs, "golden": golden}
