"""Changed goldens as a reviewer reads them."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gen.base.scalars import counted, percent
from ci_gen.compare.wording import label
from ci_gen.golden.diff import Change, GoldenChange, MetricChange
from ci_gen.reports.escaping import code, one_line, prose
from ci_gen.reports.verdict_text import aligned

_TITLES = ("metric", "first at", "largest", "mean", "old band", "")
_BAND_WORDS = {True: "inside", False: "OUTSIDE", None: "none"}


def terminal(changes: Sequence[GoldenChange], revision: str) -> str:
    lines = [_summary(changes, revision)]
    for change in changes:
        lines += ["", one_line(change.file + _remark(change))]
        if _has_table(change):
            rows = [_TITLES, *([one_line(cell) for cell in _cells(metric)] for metric in change.metrics)]
            lines += [f"  {row}" for row in aligned(rows, left=(0, 4, 5)) if row.strip() != _TITLES[0]]
    return "\n".join(lines)


def markdown(changes: Sequence[GoldenChange], revision: str) -> str:
    lines = [f"### {prose(_summary(changes, revision))}"]
    for change in changes:
        lines += ["", code(change.file) + _escaped(_remark(change))]
        if _has_table(change):
            rows: list[tuple[str, ...]] = [_TITLES, ("---", "---:", "---:", "---:", "---", "---")]
            rows += [tuple(map(prose, _cells(metric))) for metric in change.metrics]
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines)


def _has_table(change: GoldenChange) -> bool:
    is_compared = change.status is Change.CHANGED or any(
        metric.status is Change.CHANGED for metric in change.metrics
    )
    return is_compared and bool(change.metrics)


def _summary(changes: Sequence[GoldenChange], revision: str) -> str:
    if not changes:
        return f"No golden value changed since {revision}"
    worse = sum(any(metric.direction == "worse" for metric in change.metrics) for change in changes)
    return f"{counted(len(changes), 'golden')} changed since {revision}" + f", {worse} for the worse" * bool(
        worse
    )


def _remark(change: GoldenChange) -> str:
    parts = [change.platform, change.status.value if change.status is not Change.CHANGED else "", change.note]
    text = ", ".join(filter(None, parts))
    return f" ({text})" if text else ""


def _escaped(remark: str) -> str:
    return f" {prose(remark)}" if remark else ""


def _cells(change: MetricChange) -> list[str]:
    if not change.changed:
        words = change.status.value if change.status is not Change.CHANGED else "same values"
        return [change.metric, "", "", "", "", "; ".join((words, *change.notes))]
    measured = change.largest is not None
    # The largest change may point the other way than the whole does.
    is_mixed = change.direction and change.net and change.largest and (change.net > 0) != (change.largest > 0)
    overall = f"{change.direction}, {percent(change.net, '+')} overall" if is_mixed and change.net else None
    remarks = [
        (overall or change.direction) if measured else f"{change.changed} of {change.compared} differ",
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
