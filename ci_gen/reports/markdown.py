"""Results as Markdown for a comment or a step summary, within a size limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest

from ci_gen.reports import job_summary, review
from ci_gen.reports.escaping import code, fenced, prose, shortened, web_address
from ci_gen.reports.outcome import Outcome, is_red, totals_text
from ci_gen.reports.report import Report
from ci_gen.reports.terminal import detail_lines
from ci_gen.results.result import Result

_UNFOLDED = 3  # failures of each kind that are in view without a click
_GROUP_BYTES = 300  # room for a group's heading, its fold and its count of jobs left out
_REASON_LENGTH = 300

_Form = Callable[[Result], str]


def render(report: Report, max_bytes: float = math.inf) -> str:
    """Where room is short, detail goes first and names last. The totals are always whole."""
    head, groups = _head(report), report.groups()
    head += review.markdown(report.review, max_bytes / 3) if report.review else ""
    room = max_bytes - _size(head) - _GROUP_BYTES * len(groups)
    entries: dict[str, str] = {}
    for result, form in _wishes(list(groups.values())):
        entry = form(result)
        cost = _size(entry) - _size(entries.get(result.id, ""))
        if 0 < cost <= room:
            entries[result.id] = entry
            room -= cost
    return head + "".join(_group(outcome, results, entries) for outcome, results in groups.items())


def _wishes(groups: list[list[Result]]) -> Iterator[tuple[Result, _Form]]:
    """What the reader should get, most needed first. The kinds of failure take turns."""
    red = [group for group in groups if is_red(group[0])]
    in_turn = [result for result in chain(*zip_longest(*red)) if result]
    yield from ((result, _in_full) for result in chain(*(group[:_UNFOLDED] for group in red)))
    yield from ((result, form) for form in (_name, _line, _in_full) for result in in_turn)
    yield from ((result, _with_notes) for group in groups if not is_red(group[0]) for result in group)


def _head(report: Report) -> str:
    mark = "❌" if report.is_red else "⚠️" if report.checks_less or any(map(is_red, report.results)) else "✅"
    facts = [totals_text(report.results)]
    if report.commits:
        facts.append(f"commit {', '.join(map(code, report.commits[:3]))}")
    for label, url in (("curves", report.page_url), ("pipeline", report.run_url)):
        if address := web_address(url):
            facts.append(f"[{label}]({address})")
    parts = [f"## {mark} {prose(shortened(report.name, 200))}: {report.headline}", " · ".join(facts)]
    if report.accept_all:
        parts += ["If every change below is intended, this makes it golden, with no rerun:"]
        parts += [fenced([report.accept_all])]
    return "\n\n".join(parts) + "\n"


def _group(outcome: Outcome, results: list[Result], entries: dict[str, str]) -> str:
    heading = f"{outcome.words.capitalize()} ({len(results)})"
    split = _UNFOLDED if is_red(results[0]) else 0
    unfolded, folded = (
        "".join(entries.get(result.id, "") for result in part) for part in (results[:split], results[split:])
    )
    if left_out := sum(result.id not in entries for result in results):
        folded += f"\n{left_out} more did not fit here; the HTML page and the report job's log have all.\n"
    text = f"\n### {heading}\n{unfolded}" if split else ""
    if folded:
        label = "The others" if split else heading
        text += f"\n<details><summary>{label}</summary>\n\n{folded}\n</details>\n"
    return text


def _name(result: Result) -> str:
    return f"- {code(result.id)}\n"


def _line(result: Result) -> str:
    excuse = job_summary.excuse(result)
    reason = shortened(job_summary.reason(result), _REASON_LENGTH) + (f" ({excuse})" if excuse else "")
    return f"- {code(result.id)} {prose(reason)}\n"


def _with_notes(result: Result) -> str:
    return _line(result) + "".join(f"  - note: {prose(note)}\n" for note in job_summary.notes(result))


def _in_full(result: Result) -> str:
    address = web_address(result.job_url)
    link = f" ([log]({address}))" if address else ""
    reason = prose(shortened(job_summary.reason(result), _REASON_LENGTH))
    lines = [*sparkline(result), *detail_lines(replace(result, job_url=None))]
    return f"\n**{code(result.id)}** {reason}{link}\n\n" + (f"{fenced(lines)}\n" if lines else "")


def _size(text: str) -> int:
    return len(text.encode())


_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_FEWEST_POINTS = 8


def sparkline(result: Result) -> list[str]:
    """One line for the first failed metric, or none where that is not a curve."""
    failed = [
        comparison.telling for comparison in job_summary.comparisons(result) if comparison.failed_repeats
    ]
    changes = {
        point.key: (point.actual - point.expected) / abs(point.expected)
        for point in (failed[0].points if failed else ())
        if isinstance(point.key, int)
        and isinstance(point.actual, float)
        and isinstance(point.expected, float)
        and point.expected
    }
    changes = {step: change for step, change in changes.items() if math.isfinite(change)}
    largest = max(changes.values(), key=abs, default=0.0)
    if len(changes) < _FEWEST_POINTS or not largest:
        return []
    first, last, width = min(changes), max(changes), min(_WIDTH, len(changes))
    levels: dict[int, int] = {}
    for step, change in sorted(changes.items()):
        column = (step - first) * width // (last - first + 1)
        levels[column] = max(levels.get(column, 0), math.ceil(abs(change / largest) * (len(_BARS) - 1)))
    bars = "".join(_BARS[level] for level in levels.values())
    return [f"size of the change, steps {first} to {last}: {bars} (largest {largest * 100:+.3g}%)"]
