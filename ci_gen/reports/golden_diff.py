"""Renders changed goldens for a reviewer: a table for each file, or an overview if there are many."""

from __future__ import annotations

import math
import os
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import and_n_more, list_some
from ci_gen.compare.difference import Shape
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.wording import describe_label
from ci_gen.golden.diff import ChangeKind, GoldenChange, MetricChange
from ci_gen.reports.escaping import (
    escape_markdown,
    indented_line,
    markdown_code_block,
    markdown_code_span,
    one_line,
    shortened,
)
from ci_gen.reports.verdict_text import align_table

_MAX_TABLES = 5  # If more files changed, they get an overview.
_MAX_FILES_IN_OVERVIEW = 7
_MAX_REASON_LENGTH = 200
_COLUMN_TITLES = ("metric", "first at", "largest", "mean", "old band", "")
_MARKDOWN_ALIGNMENTS = ("---", "---:", "---:", "---:", "---", "---")
_WORD_FOR_INSIDE_BAND = {True: "inside", False: "OUTSIDE", None: "none"}


@dataclass(frozen=True)
class _ClearChange:
    """A golden with changes that a reviewer should look at."""

    golden: GoldenChange
    metrics: list[MetricChange]  # only those with such a change, the most serious first


def terminal(changes: Sequence[GoldenChange], revision: str, show_all: bool = False) -> str:
    """Return the changes since a revision as plain text. With `show_all`, every file gets its table."""
    lines = [_headline(changes, revision)]
    if len(changes) > _MAX_TABLES and not show_all:
        return "\n".join([*lines, "", *_overview(changes)])
    for change in changes:
        lines += ["", one_line(change.file + _file_remark(change))]
        if _has_table(change):
            lines += _text_table(change)
    return "\n".join(lines)


def markdown(changes: Sequence[GoldenChange], revision: str, show_all: bool = False) -> str:
    """Return the changes since a revision as Markdown. With `show_all`, every file gets its table."""
    lines = [f"### {escape_markdown(_headline(changes, revision))}"]
    if len(changes) > _MAX_TABLES and not show_all:
        return "\n".join([*lines, "", markdown_code_block(_overview(changes))])
    for change in changes:
        heading = markdown_code_span(change.file)
        remark = _file_remark(change)
        if remark:
            heading += f" {escape_markdown(remark)}"
        lines += ["", heading]
        if _has_table(change):
            lines += ["", *_markdown_table(change)]
    return "\n".join(lines)


def _headline(changes: Sequence[GoldenChange], revision: str) -> str:
    """Return how many goldens changed, and how many of them got worse."""
    if not changes:
        return f"No golden value changed since {revision}"
    text = f"{counted(len(changes), 'golden')} changed since {revision}"
    worse = [change for change in changes if _got_worse(change)]
    if worse:
        text += f", {len(worse)} for the worse"
    return text


def _got_worse(change: GoldenChange) -> bool:
    return any(metric.direction == "worse" and metric.is_real for metric in change.metrics)


def _file_remark(change: GoldenChange) -> str:
    """Return what follows a file's name, such as " (added, only moved)", or an empty string."""
    parts = []
    if change.platform:
        parts.append(change.platform)
    if change.status is not ChangeKind.CHANGED:
        parts.append(change.status.value)
    if change.is_moved:
        parts.append("only moved")
    if change.note:
        parts.append(change.note)
    for reason in change.reasons:
        parts.append(f"reason: {shortened(reason, _MAX_REASON_LENGTH)}")
    if not parts:
        return ""
    return f" ({', '.join(parts)})"


# A table for each file


def _has_table(change: GoldenChange) -> bool:
    """Say whether the file has metrics to list and old values that they were compared with."""
    if not change.metrics:
        return False
    if change.status is ChangeKind.CHANGED:
        return True
    return any(metric.status is ChangeKind.CHANGED for metric in change.metrics)


def _text_table(change: GoldenChange) -> list[str]:
    rows: list[Sequence[str]] = [_COLUMN_TITLES]
    for metric in change.metrics:
        rows.append([one_line(cell) for cell in _table_cells(metric)])
    lines = align_table(rows, left=(0, 4, 5))
    # Empty columns are left out. If that leaves only the title "metric", the row of titles goes too.
    return [f"  {line}" for line in lines if line.strip() != _COLUMN_TITLES[0]]


def _markdown_table(change: GoldenChange) -> list[str]:
    rows: list[Sequence[str]] = [_COLUMN_TITLES, _MARKDOWN_ALIGNMENTS]
    for metric in change.metrics:
        rows.append([escape_markdown(cell) for cell in _table_cells(metric)])
    return [f"| {' | '.join(row)} |" for row in rows]


def _table_cells(change: MetricChange) -> list[str]:
    """Return a metric's row, with a cell for each of the `_COLUMN_TITLES`."""
    if not change.changed:
        status = change.status.value
        if change.status is ChangeKind.CHANGED:
            status = "same values"
        return [change.metric, "", "", "", "", "; ".join([status, *change.notes])]

    if isinstance(change.first_changed, int):
        first_at = f"step {change.first_changed}"
    else:
        first_at = describe_label(str(change.first_changed))
    largest = percent(change.largest, "+") if change.largest else ""
    mean = percent(change.mean) if change.mean else ""
    old_band = _WORD_FOR_INSIDE_BAND[change.inside_old_band]
    return [change.metric, first_at, largest, mean, old_band, _metric_remarks(change)]


def _metric_remarks(change: MetricChange) -> str:
    """Return the last cell for a metric whose values changed: the direction, and anything else of note."""
    remarks = []
    if change.largest is None:
        remarks.append(f"{change.changed} of {change.compared} differ")
    elif change.direction:
        remark = change.direction
        # The largest change may point the other way than the net change, which decides the direction.
        if change.net and change.largest and (change.net > 0) != (change.largest > 0):
            remark += f", {percent(change.net, '+')} overall"
        remarks.append(remark)

    if change.difference and change.difference.shape is Shape.SCATTER:
        remarks.append("above and below")
    if not change.is_judged:
        remarks.append("not judged")
    remarks += [text for text in change.notes if text]
    return "; ".join(remarks)


# The overview of many files


def _overview(changes: Sequence[GoldenChange]) -> list[str]:
    """Return one screen of lines: the clear changes, most serious first, and a line for each other kind."""
    clear_changes = []
    others = []
    for change in changes:
        metrics = [metric for metric in change.metrics if metric.is_real]
        if metrics and change.status is not ChangeKind.REMOVED:
            clear_changes.append(_ClearChange(change, sorted(metrics, key=_most_serious_first)))
        else:
            others.append(change)
    clear_changes.sort(key=lambda clear: _most_serious_first(clear.metrics[0]))

    # Names are shown below a common folder, but always with the folder of their test case.
    parents_of_cases = [os.path.dirname(os.path.dirname(change.file)) for change in changes]
    common_folder = os.path.commonpath(parents_of_cases)
    lines = _clear_change_lines(clear_changes, common_folder) + _other_change_lines(others, common_folder)
    lines = [indented_line(line) for line in lines]
    return [*lines, "'ci-gen golden diff --all' has a table for each."]


def _most_serious_first(change: MetricChange) -> tuple[bool, bool, float]:
    """Return a sort key in which a loss that moves by 0.1% comes before a time that moves by 10%."""
    is_minor_kind = change.kind is MetricKind.COUNT or not change.kind.is_numerics
    is_minor = is_minor_kind and not change.looser
    has_same_values = not change.changed
    size = math.inf
    if change.net is not None:
        size = abs(change.net)
    return is_minor, has_same_values, -size


def _clear_change_lines(clear_changes: Sequence[_ClearChange], common_folder: str) -> list[str]:
    """Return the first few files, each with its most serious change, and a count of the rest by metric."""
    if not clear_changes:
        return []
    heading = counted(len(clear_changes), "clear change")
    if common_folder:
        heading += f", under {common_folder}/"
    lines = [f"{heading}:"]

    for clear in clear_changes[:_MAX_FILES_IN_OVERVIEW]:
        worst = clear.metrics[0]
        lines.append(f"  {_relative_name(clear.golden, common_folder)}{_file_remark(clear.golden)}")
        lines.append(f"      {worst.metric} {_describe_briefly(worst)}{and_n_more(clear.metrics, 1)}")

    unlisted = clear_changes[_MAX_FILES_IN_OVERVIEW:]
    if unlisted:
        files_by_metric = Counter(clear.metrics[0].metric for clear in unlisted)
        counts = [f"{count:,} in {metric}" for metric, count in files_by_metric.most_common()]
        lines.append(f"  and {len(unlisted):,} more: {list_some(counts, 3)}")
    return lines


def _describe_briefly(change: MetricChange) -> str:
    """Return how a metric changed in a few words, such as "+4% (worse)", and how it now checks less."""
    if not change.changed:
        return "; ".join(change.looser) or change.status.value

    if change.difference:
        text = change.difference.words
    elif change.net is None or change.largest is None:
        text = f"{change.changed} of {change.compared} differ"
    elif change.kind.is_speed and isinstance(change.first_changed, int):
        text = percent(change.net, "+")  # The speed of a single step says little.
    else:
        text = percent(change.largest, "+")
    if change.direction:
        text += f" ({change.direction})"
    return "; ".join([text, *change.looser])


def _other_change_lines(changes: Sequence[GoldenChange], common_folder: str) -> list[str]:
    """Return a line for each kind of change that needs no close look, with the number of its files."""
    moved = []
    within_noise = []
    by_status: dict[ChangeKind, list[GoldenChange]] = {}
    for change in changes:
        if change.is_moved:
            moved.append(change)
        elif change.status is ChangeKind.CHANGED or _has_table(change):
            within_noise.append(change)
        else:
            by_status.setdefault(change.status, []).append(change)

    lines = []
    for status in (ChangeKind.UNREADABLE, ChangeKind.REMOVED, ChangeKind.ADDED):
        files = by_status.get(status)
        if files:
            first_name = _relative_name(files[0], common_folder)
            lines.append(f"{len(files):,} {status.value}: {first_name}{and_n_more(files, 1)}")
    if moved:
        # A moved file appears twice, as removed and as added.
        destinations = [change for change in moved if change.status is not ChangeKind.REMOVED]
        lines.append(f"{len(destinations):,} moved, with the same values")
    if within_noise:
        lines.append(_describe_small_changes(within_noise))
    return lines


def _describe_small_changes(changes: Sequence[GoldenChange]) -> str:
    """Return one line for all the files whose changes look like noise.

    It gives the typical change of speed, since many small changes to one side are a real one.
    """
    loss_changes = []
    slowdowns = []
    for change in changes:
        for metric in change.metrics:
            if not metric.is_judged:
                continue
            if metric.kind is MetricKind.LOSS and metric.largest:
                loss_changes.append(abs(metric.largest))
            if metric.kind.is_speed and metric.net:
                # A time rises as a job gets slower, and a throughput falls.
                slowdowns.append(metric.net if metric.kind is MetricKind.TIME else -metric.net)

    facts = []
    if loss_changes:
        facts.append(f"losses by up to {percent(max(loss_changes))}")
    if slowdowns:
        typical = statistics.median(slowdowns)
        direction = "slower" if typical > 0 else "faster"
        facts.append(f"typically {percent(abs(typical))} {direction}")

    line = f"{len(changes):,} changed by little and to neither side, or only in what is not judged"
    if facts:
        line += f" ({'; '.join(facts)})"
    return line


def _relative_name(change: GoldenChange, folder: str) -> str:
    return os.path.relpath(change.file, folder or ".")
