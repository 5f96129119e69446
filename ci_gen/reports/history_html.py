"""The history as one HTML page that needs no network. A job's runs are unpacked when it is opened."""

from __future__ import annotations

import base64
import html
import json
import math
import zlib
from array import array
from collections.abc import Iterator, Sequence
from string import Template
from typing import Any

from ci_gen.base.scalars import counted, percent
from ci_gen.history.golden_log import Move
from ci_gen.history.read import JobHistory
from ci_gen.history.record import RecordedPipeline
from ci_gen.history.shifts import Trend
from ci_gen.reports.escaping import one_line, web_address
from ci_gen.reports.history_findings import HistoryAlert, HistoryReport
from ci_gen.reports.history_text import golden_lines, outcome_words, smoothed
from ci_gen.reports.page import asset, commands, script_hash, text
from ci_gen.results.result import Status

_OPEN_FINDINGS = 10
_MOST_RUNS = 1000  # of a job, which keeps the page's size bounded


def render(report: HistoryReport) -> str:
    script = asset("copy.js") + asset("plots.js") + asset("history.js")
    history, findings = report.history, report.findings
    urgent = [finding for finding in findings if finding.needs_attention]
    labels: dict[str, dict[str, None]] = {}
    for finding in urgent:
        for job_id in finding.ids:
            labels.setdefault(job_id, {})[finding.label] = None
    jobs = {job_id: JobHistory(job_id, (), ()) for job_id in report.asked} | {
        job.id: job for job in history.jobs
    }
    places = {pipeline: place for place, pipeline in enumerate(history.pipelines)}
    return Template(asset("history.html")).substitute(
        script=script,
        script_hash=script_hash(script),
        style=asset("page.css") + asset("history.css"),
        headline=report.headline,
        state="red" if urgent else "green",
        facts=text(report.extent),
        findings="\n".join(_findings(findings, min(len(urgent), _OPEN_FINDINGS))),
        branch=text(history.branch),
        pipelines=_packed(
            [[one.commit, one_line(one.subject), _commit_url(one)] for one in history.pipelines]
        ),
        jobs="\n".join(
            _job(report, jobs[job_id], list(labels.get(job_id, ())), places) for job_id in {**labels, **jobs}
        ),
    )


def _findings(findings: Sequence[HistoryAlert], in_sight: int) -> Iterator[str]:
    yield from map(_finding, findings[:in_sight])
    if rest := findings[in_sight:]:
        calm = sum(not finding.needs_attention for finding in rest)
        parts = [f"{len(rest) - calm:,} more"] * (len(rest) > calm)
        parts += [f"{calm:,} that need no action"] * bool(calm)
        yield f'<details class="rest"><summary>{", and ".join(parts)}</summary>'
        yield from map(_finding, rest)
        yield "</details>"


def _finding(finding: HistoryAlert) -> str:
    lines = [text(line) for line in finding.lines]
    if finding.pipeline and (url := _commit_url(finding.pipeline)):
        short = text((finding.pipeline.commit or "")[:10])
        lines[0] = lines[0].replace(short, f'<a href="{html.escape(url)}" rel="noreferrer">{short}</a>', 1)
    links = [f'<a href="#{html.escape(job_id)}">{text(job_id)}</a>' for job_id in finding.ids]
    jobs = f'<p class="jobs">{" ".join(links)}</p>' if links else ""
    if len(links) > 3:
        jobs = f"<details><summary>{counted(len(links), 'job')}</summary>{jobs}</details>"
    return (
        f'<article class="finding {_tone(finding.label) if finding.needs_attention else "skipped"}">'
        f'<h3><span class="badge">{finding.label}</span> {text(finding.title)}</h3>'
        f"{''.join(f'<p>{line}</p>' for line in lines)}{commands(finding.commands)}{jobs}</article>"
    )


def _tone(label: str) -> str:
    """The report's colours, by the outcome that has each."""
    return {"flaky": "crashed", "bad node": "cluster_fault", "healthy": "passed"}.get(label, "failed")


def _job(
    report: HistoryReport, job: JobHistory, labels: Sequence[str], places: dict[RecordedPipeline, int]
) -> str:
    trends = report.trends.get(job.id, [])
    badges = "".join(f' <span class="badge {_tone(label)}">{label}</span>' for label in labels)
    watched = [trend for trend in trends if not trend.metric.kind.is_numerics] or trends
    glance = _glance(max(watched, key=lambda trend: len(trend.shifts))) if watched else ""
    runs, red = len(job.on_default), sum(sample.is_red for sample in job.on_default)
    golden = report.goldens.get(job.id)
    about = [f"<pre>{html.escape(chr(10).join(golden_lines(golden)))}</pre>"] if golden else []
    if runs > _MOST_RUNS:
        about.append(f'<p class="facts">The newest {_MOST_RUNS:,} runs are drawn.</p>')
    data = f' data-runs="{_packed(_runs(job, trends, places))}"' if runs else ""
    return (
        f'<details class="trend" id="{html.escape(job.id)}"{data}><summary>'
        f'<span class="id"><code>{text(job.id).replace("/", "/<wbr>")}</code>{badges}</span>'
        f'<span class="glance">{glance}</span>'
        f'<span class="facts">{counted(runs, "run")}{f", {red:,} red" * bool(red)}</span></summary>'
        f'<div class="plots"></div>{"".join(about)}</details>'
    )


def _glance(trend: Trend) -> str:
    heights = smoothed(trend.values[-_MOST_RUNS:], 40)
    points = " ".join(f"{part},{19 - 18 * height:.0f}" for part, height in enumerate(heights))
    change = Move("", *trend.ends).change if trend.shifts else None
    return (
        f'<svg viewBox="0 0 {max(len(heights) - 1, 1)} 20" preserveAspectRatio="none" aria-hidden="true">'
        f'<polyline points="{points}"/></svg>'
        f"{text(trend.metric.name)} <b>{percent(change, '+') if change else ''}</b>"
    )


def _runs(job: JobHistory, trends: Sequence[Trend], places: dict[RecordedPipeline, int]) -> dict[str, Any]:
    samples = job.on_default[-_MOST_RUNS:]
    numbers = {sample.key: number for number, sample in enumerate(samples)}
    has_several = len({trend.cluster for trend in trends}) > 1
    charts = []
    for trend in sorted(trends, key=lambda trend: (not trend.shifts, trend.metric.kind.is_numerics)):
        values = trend.values[-_MOST_RUNS:]
        if len(trend.samples) < len(job.on_default):
            by_key = {sample.key: value for sample, value in zip(trend.samples, trend.values, strict=True)}
            values = [by_key.get(key, math.nan) for key in numbers]
        shifts = [
            [numbers[one.first.key], one.point.before, one.point.after, one.is_worse, one.point.is_certain]
            for one in trend.shifts
            if one.first.key in numbers
        ]
        name = one_line(trend.metric.name + f" on {trend.cluster}" * has_several)
        charts.append({"name": name, "values": _floats(values), "shifts": shifts})
    charts.append(
        {"name": "seconds for the job", "values": _floats([one.seconds for one in samples]), "shifts": []}
    )
    return {
        "charts": charts,
        "pipelines": [places[sample.pipeline] for sample in samples],
        "days": [sample.finished_at[:10] for sample in samples],
        "outcomes": {
            n: outcome_words(one) for n, one in enumerate(samples) if one.status is not Status.PASSED
        },
        "urls": [sample.url for sample in samples],
    }


def _commit_url(pipeline: RecordedPipeline) -> str | None:
    return pipeline.commit and web_address(f"{pipeline.project_url}/commit/{pipeline.commit}")


def _floats(values: Sequence[float]) -> str:
    """As JSON numbers, they would take as long to write as all the rest."""
    return base64.b64encode(array("f", values).tobytes()).decode()


def _packed(data: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 4)).decode()
