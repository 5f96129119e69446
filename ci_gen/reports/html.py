"""Results as one HTML page that needs no network. All its text is here; its script filters and draws."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template
from typing import Any

from ci_gen.base.scalars import counted
from ci_gen.compare.verdict import MetricVerdict, Point
from ci_gen.reports import job_summary, review
from ci_gen.reports.escaping import duration, one_line, table_line, tail, web_address
from ci_gen.reports.job_summary import MetricOverRepeats
from ci_gen.reports.outcome import Outcome, is_red, totals, worst_first
from ci_gen.reports.report import Report
from ci_gen.reports.verdict_text import REFERENCE_NAMES, failure_lines
from ci_gen.results.result import Result

_ASSETS = Path(__file__).with_name("assets")
_LOG_LINES = 60


def render(report: Report) -> str:
    script = _asset("plots.js") + _asset("page.js")
    return Template(_asset("page.html")).substitute(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("page.css"),
        name=_text(report.name),
        headline=report.headline.capitalize(),
        state="red" if report.is_red else "amber" if report.checks_less else "green",
        review=review.page(report.review) if report.review else "",
        facts=" · ".join(_run_facts(report)),
        accept_all=_commands([("all intended?", report.accept_all)] if report.accept_all else []),
        filters="".join(_filter(outcome, count) for outcome, count in totals(report.results).items()),
        jobs="\n".join(map(_job, worst_first(report.results))),
    )


def _run_facts(report: Report) -> Iterator[str]:
    yield counted(len(report.results), "job")
    if commits := report.commits:
        named = ", ".join(f"<code>{_text(commit)}</code>" for commit in commits[:3])
        yield f"commit {named}" if len(commits) == 1 else f"{len(commits)} commits, such as {named}"
    if finished := max((result.finished_at for result in report.results), default=""):
        yield _text(f"{finished[:16].replace('T', ' ')} UTC")
    yield from _link("pipeline", report.run_url)


def _filter(outcome: Outcome, count: int) -> str:
    attributes = f'class="chip {outcome.key}" data-outcome="{outcome.key}" aria-pressed="false"'
    return f"<button {attributes}><b>{count}</b> {outcome.words}</button>"


def _job(result: Result) -> str:
    outcome, job_id, excuse = Outcome.of(result), _text(result.id), job_summary.excuse(result)
    breakable = job_id.replace("/", "/<wbr>").replace("_", "_<wbr>")
    found = job_summary.comparisons(result)
    plotted = [comparison for comparison in found if can_plot(comparison)]
    plots = f' data-plots="{packed(plotted)}"' if plotted else ""
    remark = f' <span class="tag">{_text(excuse)}</span>' if excuse else ""
    if notes := job_summary.notes(result):
        remark += f' <span class="tag">{counted(len(notes), "note")}</span>'
    details = [
        _commands(job_summary.commands(result)),
        *map(_metric, found),
        _list([*job_summary.attempt_lines(result), *notes]),
        _log(result),
        f'<p class="facts">{" · ".join(_job_facts(result))}</p>',
    ]
    return (
        f'<tbody class="job {outcome.key}{" red" * is_red(result)}" data-id="{job_id}" '
        f'data-outcome="{outcome.key}"{plots}>'
        f'<tr class="summary"><td><span class="badge">{outcome.label.lower()}</span></td>'
        f'<th scope="row"><button aria-expanded="false">{breakable}</button></th>'
        f'<td class="reason">{_text(job_summary.reason(result))}{remark}</td>'
        f'<td class="time">{duration(result.seconds) if result.seconds else ""}</td></tr>'
        f'<tr class="details"><td colspan="4">{"".join(details)}</td></tr></tbody>'
    )


def _metric(comparison: job_summary.MetricOverRepeats) -> str:
    telling = comparison.telling
    about = " · ".join(filter(None, [telling.rule, comparison.where]))
    table = html.escape("\n".join(map(table_line, failure_lines(telling, comparison.against))))
    plots = f'<div class="plots" data-reference="{REFERENCE_NAMES[comparison.against]}"></div>'
    return (
        f'<details class="metric {"passed" if telling.passed else "failed"}">'
        f"<summary><b>{_text(comparison.metric)}</b> {_text(telling.summary)} <small>{_text(about)}</small>"
        f"</summary>{plots * can_plot(comparison)}{table and f'<pre>{table}</pre>'}</details>"
    )


def _commands(commands: Iterable[tuple[str, str]]) -> str:
    return "".join(
        f'<p class="command"><span>{label}</span><code>{_text(command)}</code><button>copy</button></p>'
        for label, command in commands
    )


def _list(lines: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>" if lines else ""


def _log(result: Result) -> str:
    text = html.escape("\n".join(tail(result.log_tail, _LOG_LINES)))
    state = " open" if job_summary.log_lines(result, 1) else ""
    return (
        text and f'<details class="log"{state}><summary>End of the log</summary><pre>{text}</pre></details>'
    )


def _job_facts(result: Result) -> Iterator[str]:
    hardware = result.hardware
    nodes = result.attempts[-1].nodes if result.attempts else ()
    facts = {
        "scope": result.scope,
        "cluster": hardware.cluster,
        "GPU": ", ".join(dict.fromkeys(hardware.detected)),
        "nodes": ", ".join(nodes) if len(nodes) <= 8 else str(len(nodes)),
        "golden": result.golden,
        "commit": (result.commit or "")[:10],
    }
    yield from (f"{name} <code>{_text(value)}</code>" for name, value in facts.items() if value)
    yield from _link("CI job", result.job_url)


def _link(label: str, url: str | None) -> Iterator[str]:
    if address := web_address(url):
        yield f'<a href="{html.escape(address)}" rel="noreferrer">{label}</a>'


def _text(text: str) -> str:
    return html.escape(one_line(text))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


_LARGEST = 1e100  # keeps the sums and ratios of a plot finite


def can_plot(comparison: MetricOverRepeats) -> bool:
    return any(
        isinstance(value, float)
        for point in comparison.telling.points
        for value in (point.expected, point.actual)
    )


def packed(comparisons: Sequence[MetricOverRepeats]) -> str:
    text = json.dumps([_plot(comparison) for comparison in comparisons], separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _plot(comparison: MetricOverRepeats) -> dict[str, Any]:
    telling, overall = comparison.telling, comparison.telling.overall
    return {
        "firstBad": _key(telling.first_bad) if telling.first_bad is not None else None,
        "overall": overall and {"label": _key(overall.key), **_series([overall]), **_band([overall])},
        # Then the band holds for the median, and says nothing of any one step.
        "bandIsOverall": bool(overall) and all(_same_band(point, overall) for point in telling.points),
        "band": _series(telling.points) | _band(telling.points),
        "repeats": [_repeat(number, verdict) for number, verdict in comparison.repeats],
    }


def _repeat(number: int, verdict: MetricVerdict) -> dict[str, Any]:
    return {"number": number, "failed": not verdict.passed, **_series(verdict.points)}


def _series(points: Sequence[Point]) -> dict[str, Any]:
    return {
        "keys": [_key(point.key) for point in points],
        "expected": [_rounded(point.expected, 8) for point in points],
        "offset": [_offset(point.actual, point) for point in points],
    }


def _band(points: Sequence[Point]) -> dict[str, Any]:
    return {
        "low": [_offset(point.low, point) for point in points],
        "high": [_offset(point.high, point) for point in points],
    }


def _offset(value: float | str | None, point: Point) -> float | str | None:
    """A value as its distance from the expected one: four digits of that show what sixteen of it would."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "infinite"
    if isinstance(value, float) and isinstance(point.expected, float):
        return _rounded(value - point.expected, 4)
    return _rounded(value, 8)


def _rounded(value: float | str | None, digits: int) -> float | None:
    if not isinstance(value, float) or math.isnan(value):
        return None
    if not 1 / _LARGEST < abs(value) < _LARGEST:
        return math.copysign(_LARGEST, value) if abs(value) > 1 else 0.0
    return float(f"{value:.{digits}g}")


def _same_band(point: Point, other: Point | None) -> bool:
    return other is not None and (point.low, point.high) == (other.low, other.high)


def _key(key: int | str) -> int | str:
    return one_line(key) if isinstance(key, str) else key
