"""Changed goldens as a reviewer reads them."""

from __future__ import annotations

import math
import os
import statistics
from collections import Counter
from collections.abc import Sequence

from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import more, some
from ci_gen.compare.difference import Shape
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.wording import label
from ci_gen.golden.diff import ChangeKind, GoldenChange, MetricChange
from ci_gen.reports.escaping import code, fenced, one_line, prose, shortened, table_line
from ci_gen.reports.verdict_text import aligned

_TABLES = 5  # files; more than these get an overview
_LISTED = 7
_MOVED, _SCATTER = "moved", "scatter"
_TITLES = ("metric", "first at", "largest", "mean", "old band", "")
_BAND_WORDS = {True: "inside", False: "OUTSIDE", None: "none"}


def terminal(changes: Sequence[GoldenChange], revision: str, show_all: bool = False) -> str:
    lines = [_summary(changes, revision)]
    if len(changes) > _TABLES and not show_all:
        return "\n".join([*lines, "", *_overview(changes)])
    for change in changes:
        lines += ["", one_line(change.file + _remark(change))]
        if _has_table(change):
            rows = [_TITLES, *([one_line(cell) for cell in _cells(metric)] for metric in change.metrics)]
            lines += [f"  {row}" for row in aligned(rows, left=(0, 4, 5)) if row.strip() != _TITLES[0]]
    return "\n".join(lines)


def markdown(changes: Sequence[GoldenChange], revision: str, show_all: bool = False) -> str:
    lines = [f"### {prose(_summary(changes, revision))}"]
    if len(changes) > _TABLES and not show_all:
        return "\n".join([*lines, "", fenced(_overview(changes))])
    for change in changes:
        lines += ["", code(change.file) + _escaped(_remark(change))]
        if _has_table(change):
            rows: list[tuple[str, ...]] = [_TITLES, ("---", "---:", "---:", "---:", "---", "---")]
            rows += [tuple(map(prose, _cells(metric))) for metric in change.metrics]
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines)


def _overview(changes: Sequence[GoldenChange]) -> list[str]:
    """One screen: the real changes, the most serious first, and a line for each kind of the rest."""
    folder = os.path.commonpath([os.path.dirname(os.path.dirname(change.file)) for change in changes])
    real: list[tuple[GoldenChange, list[MetricChange]]] = []
    rest: dict[str, list[GoldenChange]] = {}
    for change in changes:
        metrics = sorted((one for one in change.metrics if one.is_real), key=_rank)
        if metrics and change.status is not ChangeKind.REMOVED:
            real.append((change, metrics))
        else:
            is_compared = _has_table(change) or change.status is ChangeKind.CHANGED
            kind = _MOVED if change.is_moved else _SCATTER if is_compared else change.status.value
            rest.setdefault(kind, []).append(change)
    real.sort(key=lambda pair: _rank(pair[1][0]))

    def name(change: GoldenChange) -> str:
        return os.path.relpath(change.file, folder or ".") + _remark(change)

    lines = [f"{counted(len(real), 'clear change')}{f', under {folder}/' if folder else ''}:"] * bool(real)
    for change, metrics in real[:_LISTED]:
        lines += [f"  {name(change)}", f"      {metrics[0].metric} {_words(metrics[0])}{more(metrics, 1)}"]
    if later := Counter(metrics[0].metric for _, metrics in real[_LISTED:]):
        counts = some((f"{count:,} in {metric}" for metric, count in later.most_common()), 3)
        lines.append(f"  and {later.total():,} more: {counts}")
    for status in (ChangeKind.UNREADABLE, ChangeKind.REMOVED, ChangeKind.ADDED):
        if files := rest.get(status.value):
            first = os.path.relpath(files[0].file, folder or ".")
            lines.append(f"{len(files):,} {status.value}: {first}{more(files, 1)}")
    if moved := rest.get(_MOVED):
        lines.append(
            f"{sum(one.status is not ChangeKind.REMOVED for one in moved):,} {_MOVED}, with the same values"
        )
    if scatter := rest.get(_SCATTER):
        lines.append(_scatter(scatter))
    return [*map(table_line, lines), "'ci-gen golden diff --all' has a table for each."]


def _rank(change: MetricChange) -> tuple[bool, bool, float]:
    """A loss that moves by 0.1% says more than a time that moves by 10%."""
    is_minor = change.kind is MetricKind.COUNT or not change.kind.is_numerics
    size = abs(change.net) if change.net is not None else math.inf
    return is_minor and not change.looser, not change.changed, -size


def _words(change: MetricChange) -> str:
    if not change.changed:
        return "; ".join(change.looser) or change.status.value
    if change.difference:
        moved = change.difference.words
    elif change.net is not None and change.largest is not None:
        moved = percent(
            change.net if change.kind.is_speed and isinstance(change.first_changed, int) else change.largest,
            "+",
        )
    else:
        moved = f"{change.changed} of {change.compared} differ"
    return "; ".join([moved + f" ({change.direction})" * bool(change.direction), *change.looser])


def _scatter(changes: Sequence[GoldenChange]) -> str:
    """With the typical change of speed, since many small ones to one side are a real one."""
    metrics = [one for change in changes for one in change.metrics if one.is_judged]
    losses = [abs(one.largest) for one in metrics if one.largest and one.kind is MetricKind.LOSS]
    slower = [
        one.net * (1 if one.kind is MetricKind.TIME else -1)
        for one in metrics
        if one.net and one.kind.is_speed
    ]
    facts = [f"losses by up to {percent(max(losses))}"] if losses else []
    if slower:
        typical = statistics.median(slower)
        facts.append(f"typically {percent(abs(typical))} {'slower' if typical > 0 else 'faster'}")
    return (
        f"{len(changes):,} changed by little and to neither side, or only in what is not judged"
        + f" ({'; '.join(facts)})" * bool(facts)
    )


def _has_table(change: GoldenChange) -> bool:
    is_compared = change.status is ChangeKind.CHANGED or any(
        metric.status is ChangeKind.CHANGED for metric in change.metrics
    )
    return is_compared and bool(change.metrics)


def _summary(changes: Sequence[GoldenChange], revision: str) -> str:
    if not changes:
        return f"No golden value changed since {revision}"
    worse = sum(any(one.direction == "worse" and one.is_real for one in change.metrics) for change in changes)
    return f"{counted(len(changes), 'golden')} changed since {revision}" + f", {worse} for the worse" * bool(
        worse
    )


def _remark(change: GoldenChange) -> str:
    parts = [
        change.platform,
        change.status.value if change.status is not ChangeKind.CHANGED else "",
        "only moved" * change.is_moved,
        change.note,
        *(f"reason: {shortened(reason, 200)}" for reason in change.reasons),
    ]
    text = ", ".join(filter(None, parts))
    return f" ({text})" if text else ""


def _escaped(remark: str) -> str:
    return f" {prose(remark)}" if remark else ""


def _cells(change: MetricChange) -> list[str]:
    if not change.changed:
        words = change.status.value if change.status is not ChangeKind.CHANGED else "same values"
        return [change.metric, "", "", "", "", "; ".join((words, *change.notes))]
    measured = change.largest is not None
    # The largest change may point the other way than the whole does.
    is_mixed = change.direction and change.net and change.largest and (change.net > 0) != (change.largest > 0)
    overall = f"{change.direction}, {percent(change.net, '+')} overall" if is_mixed and change.net else None
    remarks = [
        (overall or change.direction) if measured else f"{change.changed} of {change.compared} differ",
        "above and below" if change.difference and change.difference.shape is Shape.SCATTER else "",
        "" if change.is_judged else "not judged",
        *change.notes,
    ]
    return [
        change.metric,
        f"step {change.first_changed}"
        if isinstance(change.first_changed, int)
        else label(str(change.first_changed)),
        percent(change.largest, "+") if change.largest else "",
        percent(change.mean) if change.mean else "",
        _BAND_WORDS[change.inside_old_band],
        "; ".join(filter(None, remarks)),
    ]
