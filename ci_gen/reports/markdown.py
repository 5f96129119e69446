"""Results as Markdown for a comment or a step summary, within a size limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from ci_gen.base.text import more
from ci_gen.reports import job_summary, review
from ci_gen.reports.alike import Alike, explain
from ci_gen.reports.escaping import code, fenced, prose, shortened, web_address, with_code
from ci_gen.reports.outcome import Outcome, is_red, totals_text
from ci_gen.reports.remarks import Remark, markdown_item
from ci_gen.reports.report import Report
from ci_gen.reports.terminal import detail_lines, green_notes
from ci_gen.results.result import Result

_UNFOLDED = 3  # failures of each kind that are in view without a click
_NOTES = 5
_WITH_REASONS = 30  # a larger group only names its jobs
_KIND_BYTES = 300  # room for a kind's heading, its fold and its count of jobs left out
_REASON_LENGTH = 300
_SHORT_COMMAND = 2000

_Form = Callable[[Alike], str]


def render(report: Report, max_bytes: float = math.inf) -> str:
    """Where room is short, detail goes first and names last. The totals are always whole."""
    explanation = explain(report.results, report.accept_all)
    green = (Alike((one,), one.accept) for one in report.results if not is_red(one))
    kinds: dict[Outcome, list[Alike]] = {outcome: [] for outcome in Outcome}
    for group in (*explanation.groups, *sorted(green, key=_id)):
        kinds[Outcome.of(group.results[0])].append(group)
    kinds = {outcome: groups for outcome, groups in kinds.items() if groups}
    head = _head(report, explanation.shared)
    head += review.markdown(report.review, max_bytes / 3) if report.review else ""
    notes = _notes(green_notes(report.results), max_bytes / 6)
    room = max_bytes - _size(head + notes) - _KIND_BYTES * len(kinds)
    entries: dict[str, str] = {}
    for group, form in _wishes(list(kinds.values())):
        entry = form(group)
        cost = _size(entry) - _size(entries.get(_id(group), ""))
        if 0 < cost <= room:
            entries[_id(group)] = entry
            room -= cost
    parts = {is_it: [one for one in kinds if _is_red(kinds[one]) is is_it] for is_it in (True, False)}
    red, others = ("".join(_kind(one, kinds[one], entries) for one in part) for part in parts.values())
    return head + red + notes + others


def _wishes(kinds: list[list[Alike]]) -> Iterator[tuple[Alike, _Form]]:
    """What the reader should get, most needed first. The kinds of failure take turns."""
    red = list(filter(_is_red, kinds))
    in_turn = [group for group in chain(*zip_longest(*red)) if group]
    yield from ((group, _in_brief) for group in chain(*(groups[:_UNFOLDED] for groups in red)))
    yield from (
        (group, form) for form in (_name, _line, _in_brief, _with_names, _in_full) for group in in_turn
    )
    green = [group for groups in kinds if not _is_red(groups) for group in groups]
    yield from ((group, form) for form in (_line, _with_rules) for group in green)


def _head(report: Report, shared: str) -> str:
    mark = "❌" if report.is_red else "⚠️" if report.needs_review or any(map(is_red, report.results)) else "✅"
    facts = [prose(totals_text(report.results))]
    if report.code:
        facts.append(f"commit {code(report.code.short)}{report.code.remark}")
    elif report.commits:
        facts.append(f"commit {', '.join(map(code, report.commits[:3]))}")
    for label, url in (("curves", report.page_url), ("pipeline", report.run_url)):
        if address := web_address(url):
            facts.append(f"[{label}]({address})")
    parts = [f"## {mark} {prose(shortened(report.name, 200))}: {report.headline}", " · ".join(facts)]
    if shared:
        parts.append(with_code(shared, prose, code))
    if report.accept_all:
        parts += ["If every change below is intended, this makes it golden, with no rerun:"]
        parts += [fenced([report.accept_all])]
    return "\n\n".join(parts) + "\n"


def _notes(notes: Sequence[Remark], room: float) -> str:
    items = []
    for item in map(markdown_item, notes):
        if (room := room - _size(item) - 1) < _KIND_BYTES:
            break
        items.append(f"{item}\n")
    folded = "".join(items[_NOTES:]) + _left_out(len(notes) - len(items))
    return (
        f"\n### Notes on jobs that did not fail\n\n{''.join(items[:_NOTES])}{_fold('The others', folded)}"
        * bool(notes)
    )


def _kind(outcome: Outcome, groups: list[Alike], entries: dict[str, str]) -> str:
    heading = f"{outcome.words.capitalize()} ({sum(len(group.results) for group in groups)})"
    split = _UNFOLDED if _is_red(groups) else 0
    unfolded, folded = (
        "".join(entries.get(_id(group), "") for group in part) for part in (groups[:split], groups[split:])
    )
    folded += _left_out(sum(len(group.results) for group in groups if _id(group) not in entries))
    return f"\n### {heading}\n{unfolded}{_fold('The others', folded)}" if split else _fold(heading, folded)


def _fold(label: str, text: str) -> str:
    return text and f"\n<details><summary>{label}</summary>\n\n{text}\n</details>\n"


def _left_out(count: int) -> str:
    return f"\n{count} more did not fit here; the HTML page and the report job's log have all.\n" * bool(
        count
    )


def _id(group: Alike) -> str:
    return group.results[0].id


def _is_red(groups: list[Alike]) -> bool:
    return is_red(groups[0].results[0])


def _name(group: Alike) -> str:
    return f"- {code(_id(group))}{more(group.results, 1)}{' alike' * group.is_many}\n"


def _name_and_reuse(group: Alike) -> str:
    return f"{_name(group).rstrip()} {prose(job_summary.reuse_mark(group.results[0]))}".rstrip() + "\n"


def _line(group: Alike) -> str:
    result = group.results[0]
    remarks = filter(None, [job_summary.excuse(result), *job_summary.provenance(result)])
    reason = shortened(job_summary.reason(result), _REASON_LENGTH) + "".join(f" ({one})" for one in remarks)
    return f"{_name(group).rstrip()} {prose(reason)}\n"


def _with_rules(group: Alike) -> str:
    rules = job_summary.rules(group.results[0])
    return _line(group) + f"  - rules: {prose(rules)}\n" * bool(rules)


def _with_names(group: Alike) -> str:
    return _in_brief(group, named=True)


def _in_brief(group: Alike, named: bool = False) -> str:
    """Without what grows with the group: its list of names, and a command that holds them all."""
    is_long = len(group.accept or "") > _SHORT_COMMAND
    return _in_full(replace(group, accept=None) if is_long else group, named)


def _in_full(group: Alike, named: bool = True) -> str:
    result = group.example
    address = web_address(result.job_url)
    link = f" ([log]({address}))" if address else ""
    reason = prose(shortened(job_summary.reason(result), _REASON_LENGTH))
    lines = [*sparkline(result), *detail_lines(replace(result, job_url=None))]
    text = f"\n**{code(result.id)}** {reason}{link}\n\n" + (f"{fenced(lines)}\n" if lines else "")
    if not group.is_many:
        return text
    shared = f": {with_code(group.shared, prose, code)}" if group.shared else ""
    notes = "".join(f"{markdown_item(note)}\n" for note in group.other_notes[:_NOTES])
    form = _line if len(group.results) <= _WITH_REASONS else _name_and_reuse
    names = "".join(form(Alike((one,))) for one in group.results[1:])
    others = _fold(f"The other {len(group.results) - 1:,}", names) if named else ""
    return f"\n**{prose(group.title)}**{shared}. One of them:\n{text}{notes and chr(10) + notes}{others}"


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
