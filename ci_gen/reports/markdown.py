"""Renders results as Markdown for a comment or a step summary, within a size limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from ci_gen.base.text import and_n_more
from ci_gen.reports import job_text, review
from ci_gen.reports.escaping import (
    escape_markdown,
    markdown_code_block,
    markdown_code_span,
    shortened,
    web_address,
)
from ci_gen.reports.outcome import Outcome, is_red, totals_text
from ci_gen.reports.remarks import Remark, markdown_item
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup
from ci_gen.reports.terminal import detail_lines
from ci_gen.results.result import Result

_UNFOLDED_GROUPS = 3  # of each outcome, are in view without a click
_UNFOLDED_NOTES = 5
_MAX_JOBS_WITH_REASONS = 30  # a larger group only names its jobs
_SECTION_BYTES = 300  # kept free for a section's heading, its fold and its count of jobs left out
_REASON_LENGTH = 300
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 40
_SPARKLINE_MIN_POINTS = 8

# Writes a group's entry at one level of detail.
_EntryWriter = Callable[[JobGroup], str]


def render(report: Report, max_bytes: float = math.inf) -> str:
    """Return the report. If it is too long, detail is left out first and names last. The totals stay."""
    sections = _groups_by_outcome(report)
    head = _head(report)
    if report.review:
        head += review.markdown(report.review, max_bytes / 3)
    notes = _green_notes(report.summary.green_notes, max_bytes / 6)

    free_bytes = max_bytes - _size(head + notes) - _SECTION_BYTES * len(sections)
    entries = _entries_that_fit(sections, free_bytes)

    red_text = ""
    green_text = ""
    for groups in sections:
        if _is_red_section(groups):
            red_text += _section(groups, entries)
        else:
            green_text += _section(groups, entries)
    return head + red_text + notes + green_text


def _groups_by_outcome(report: Report) -> list[list[JobGroup]]:
    """Return the report's sections: the groups of each outcome, with the worst outcome first."""
    green = sorted(report.summary.green, key=lambda result: result.id)
    groups_of: dict[Outcome, list[JobGroup]] = {outcome: [] for outcome in Outcome}
    for group in (*report.summary.groups, *map(JobGroup.of_one, green)):
        groups_of[group.outcome].append(group)
    return [groups for groups in groups_of.values() if groups]


def _entries_that_fit(sections: list[list[JobGroup]], free_bytes: float) -> dict[str, str]:
    """Return each group's entry by the id of its example, as detailed as the space allows."""
    entries: dict[str, str] = {}
    for group, write_entry in _entries_by_priority(sections):
        entry = write_entry(group)
        extra_bytes = _size(entry) - _size(entries.get(group.example.id, ""))
        if 0 < extra_bytes <= free_bytes:
            entries[group.example.id] = entry
            free_bytes -= extra_bytes
    return entries


def _entries_by_priority(sections: list[list[JobGroup]]) -> Iterator[tuple[JobGroup, _EntryWriter]]:
    """Yield each group at each level of detail, in the order in which a reader needs them."""
    red_sections = [groups for groups in sections if _is_red_section(groups)]
    for groups in red_sections:
        for group in groups[:_UNFOLDED_GROUPS]:
            yield group, _example_entry

    # The outcomes take turns, so that many failures of one kind do not crowd out the others.
    red_groups = [group for turn in zip_longest(*red_sections) for group in turn if group]
    for write_entry in (_name_entry, _reason_entry, _example_entry, _full_entry):
        for group in red_groups:
            yield group, write_entry

    green_groups = [group for groups in sections if not _is_red_section(groups) for group in groups]
    for write_entry in (_reason_entry, _rules_entry):
        for group in green_groups:
            yield group, write_entry


def _head(report: Report) -> str:
    """Return the title, the totals, and what holds for all the failures."""
    summary = report.summary
    if report.is_red:
        mark = "❌"
    elif report.needs_review or summary.groups:
        mark = "⚠️"
    else:
        mark = "✅"

    facts = [escape_markdown(totals_text(report.results))]
    if report.code:
        facts.append(f"commit {markdown_code_span(report.code.short)}{report.code.remark}")
    elif report.commits:
        facts.append(f"commit {', '.join(map(markdown_code_span, report.commits[:3]))}")
    for label, url in (("curves", report.page_url), ("pipeline", report.run_url)):
        address = web_address(url)
        if address:
            facts.append(f"[{label}]({address})")

    paragraphs = [
        f"## {mark} {escape_markdown(shortened(report.name, 200))}: {report.headline}",
        " · ".join(facts),
    ]
    if summary.shared_setting:
        paragraphs.append(summary.shared_setting.sentence(markdown_code_span))
    if summary.accept_all:
        paragraphs.append("If every change below is intended, this makes it golden, with no rerun:")
        paragraphs.append(markdown_code_block([summary.accept_all]))
    return "\n\n".join(paragraphs) + "\n"


def _green_notes(notes: Sequence[Remark], free_bytes: float) -> str:
    if not notes:
        return ""
    items = []
    for note in notes:
        item = f"{markdown_item(note)}\n"
        free_bytes -= _size(item)
        if free_bytes < _SECTION_BYTES:
            break
        items.append(item)
    unfolded = "".join(items[:_UNFOLDED_NOTES])
    folded = "".join(items[_UNFOLDED_NOTES:]) + _left_out(len(notes) - len(items))
    return f"\n### Notes on jobs that did not fail\n\n{unfolded}{_fold('The others', folded)}"


def _section(groups: list[JobGroup], entries: dict[str, str]) -> str:
    """Return the section on one outcome. Only the first few red groups are outside its fold."""
    job_count = sum(len(group.results) for group in groups)
    heading = f"{groups[0].outcome.words.capitalize()} ({job_count})"
    texts = [entries.get(group.example.id, "") for group in groups]
    left_out = _left_out(sum(len(group.results) for group in groups if group.example.id not in entries))
    if not _is_red_section(groups):
        return _fold(heading, "".join(texts) + left_out)
    unfolded = "".join(texts[:_UNFOLDED_GROUPS])
    folded = "".join(texts[_UNFOLDED_GROUPS:]) + left_out
    return f"\n### {heading}\n{unfolded}{_fold('The others', folded)}"


def _fold(label: str, text: str) -> str:
    if not text:
        return ""
    return f"\n<details><summary>{label}</summary>\n\n{text}\n</details>\n"


def _left_out(count: int) -> str:
    if not count:
        return ""
    return f"\n{count} more did not fit here; the HTML page and the report job's log have all.\n"


def _is_red_section(groups: list[JobGroup]) -> bool:
    return is_red(groups[0].example)


def _size(text: str) -> int:
    return len(text.encode())


def _name_entry(group: JobGroup) -> str:
    """Return a list item that only names the group."""
    if group.is_many:
        return f"- {markdown_code_span(group.example.id)}{and_n_more(group.results, 1)} alike\n"
    return f"- {markdown_code_span(group.example.id)}\n"


def _reason_entry(group: JobGroup) -> str:
    """Return a list item with the group's name and its example's reason."""
    return f"{_name_entry(group).rstrip()} {_reason_with_remarks(group.example)}\n"


def _reason_with_remarks(result: Result) -> str:
    text = shortened(job_text.reason(result), _REASON_LENGTH)
    for remark in (job_text.why_not_blocking(result), *job_text.provenance(result)):
        if remark:
            text += f" ({remark})"
    return escape_markdown(text)


def _rules_entry(group: JobGroup) -> str:
    """Return a green job's list item, with the rules that it was judged by."""
    entry = _reason_entry(group)
    rules = job_text.rules(group.example)
    if rules:
        entry += f"  - rules: {escape_markdown(rules)}\n"
    return entry


def _example_entry(group: JobGroup) -> str:
    """Return the group's title and its example in full, without the names of its other jobs."""
    result = group.example
    reason = shortened(job_text.reason(result), _REASON_LENGTH)
    entry = f"\n**{markdown_code_span(result.id)}** {escape_markdown(reason)}"
    address = web_address(result.job_url)
    if address:
        entry += f" ([log]({address}))"
    entry += "\n\n"
    lines = [*sparkline(result), *detail_lines(replace(result, job_url=None), group.next_steps)]
    if lines:
        entry += f"{markdown_code_block(lines)}\n"
    if not group.is_many:
        return entry

    title = f"**{escape_markdown(group.title)}**"
    if group.shared_setting:
        title += f": {group.shared_setting.describe(markdown_code_span)}"
    notes = [f"{markdown_item(note)}\n" for note in group.other_notes[:_UNFOLDED_NOTES]]
    if notes:
        entry += "\n" + "".join(notes)
    return f"\n{title}. One of them:\n{entry}"


def _full_entry(group: JobGroup) -> str:
    """Return the group's example, and a fold that names its other jobs."""
    others = group.results[1:]
    items = []
    for result in others:
        if len(group.results) <= _MAX_JOBS_WITH_REASONS:
            remark = _reason_with_remarks(result)
        else:
            remark = escape_markdown(job_text.reuse_mark(result))
        items.append(f"- {markdown_code_span(result.id)} {remark}".rstrip() + "\n")
    return _example_entry(group) + _fold(f"The other {len(others):,}", "".join(items))


def sparkline(result: Result) -> list[str]:
    """Return a line of bars that shows how the main failed metric's change grows, if that is a curve."""
    changes = _changes_by_step(result)
    largest = max(changes.values(), key=abs, default=0.0)
    if len(changes) < _SPARKLINE_MIN_POINTS or not largest:
        return []

    first = min(changes)
    last = max(changes)
    width = min(_SPARKLINE_WIDTH, len(changes))
    height_of: dict[int, int] = {}
    for step, change in sorted(changes.items()):
        column = (step - first) * width // (last - first + 1)
        height = math.ceil(abs(change / largest) * (len(_BARS) - 1))
        height_of[column] = max(height_of.get(column, 0), height)
    bars = "".join(_BARS[height] for height in height_of.values())
    return [f"size of the change, steps {first} to {last}: {bars} (largest {largest * 100:+.3g}%)"]


def _changes_by_step(result: Result) -> dict[int, float]:
    """Return the finite relative change of the main failed metric at each step."""
    failed = job_text.failed_comparisons(result)
    if not failed:
        return {}
    changes = {}
    for point in failed[0].representative.points:
        if not isinstance(point.key, int) or not isinstance(point.actual, float):
            continue
        if not isinstance(point.expected, float) or not point.expected:
            continue
        change = (point.actual - point.expected) / abs(point.expected)
        if math.isfinite(change):
            changes[point.key] = change
    return changes
