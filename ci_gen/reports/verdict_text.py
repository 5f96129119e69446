"""A verdict in words, and the small table that shows where a metric went wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ci_gen.base.verdict import Against, Finding, MetricVerdict, Point, Verdict

_WORST_FIRST = (Finding.NOT_FINITE, Finding.INCOMPLETE, Finding.MISMATCH, Finding.NO_GOLDEN)
_EXPECTED = {
    Against.GOLDEN: "golden",
    Against.UNINTERRUPTED_RUN: "full run",
    Against.FIRST_REPEAT: "repeat 1",
}


def headline(verdict: Verdict, n_repeat: int = 1) -> str:
    if not verdict.metrics:
        return "nothing was compared"
    if verdict.passed:
        text = f"{', '.join(metric.metric for metric in verdict.metrics)} passed"
    else:
        worst = min(verdict.failures, key=lambda metric: _WORST_FIRST.index(metric.finding))
        text = f"{worst.metric} {worst.summary}"
        if verdict.against is Against.UNINTERRUPTED_RUN and "resume" not in worst.summary:
            text = f"after resuming, {text}"
        elif verdict.against is Against.FIRST_REPEAT:
            text = f"not reproducible: {text}"
    return f"{text} (repeat {verdict.repeat} of {n_repeat})" if n_repeat > 1 else text


def failure_lines(metric: MetricVerdict, against: Against = Against.GOLDEN) -> list[str]:
    """The first bad point between its neighbours; nothing where no point is to blame."""
    first = next((index for index, point in enumerate(metric.points) if point.bad), None)
    if metric.passed:
        return []
    if metric.overall and metric.overall.bad:
        return _table([metric.overall], "", _EXPECTED[against], "")
    if first is None:
        return []
    mark = f"<- first of {metric.bad:,}" if metric.bad > 1 else "<-"
    key_title = "step" if isinstance(metric.points[first].key, int) else ""
    return _table(metric.points[max(first - 1, 0) : first + 2], key_title, _EXPECTED[against], mark)


def percent(fraction: float, sign: str = "") -> str:
    """With two digits that count, or more."""
    size = abs(fraction) * 100
    if size and not 1e-4 <= size < 1e6:
        return f"{fraction * 100:{sign}.1e}%"
    decimals = max(1 - math.floor(math.log10(size)), 1) if size else 0
    return f"{fraction * 100:{sign if size else ''}.{decimals}f}%".replace(".0%", "%")


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Columns set to the right, except those named. A column with nothing under its title is left out."""
    columns = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    widths = {index: max(len(row[index]) for row in rows) for index in columns}
    return [
        "   ".join((row[i].ljust if i in left else row[i].rjust)(widths[i]) for i in columns).rstrip()
        for row in rows
    ]


def _table(points: Sequence[Point], key_title: str, expected_title: str, mark: str) -> list[str]:
    digits = _digits(points)
    marked = next(point for point in points if point.bad)
    rows = [[key_title, expected_title, "actual", "change", "allowed", ""]]
    for point in points:
        actual = "missing" if point.actual is None else _value(point.actual, digits)
        cells = [str(point.key), _value(point.expected, digits), actual, _change(point), _allowed(point)]
        rows.append([*cells, mark if point is marked else ""])
    return aligned(rows, left=(5,) if key_title else (0, 5))


def _digits(points: Sequence[Point]) -> int:
    """As many as it takes to show the difference."""
    for digits in range(7, 17):
        if not any(
            point.bad and _value(point.expected, digits) == _value(point.actual, digits) for point in points
        ):
            return digits
    return 17


def _value(value: float | str | None, digits: int) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if math.isnan(value):
        return "NaN"
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e16 and value % 1 == 0 else f"{value:.{digits}g}"


def _change(point: Point) -> str:
    if isinstance(point.expected, str | None) or isinstance(point.actual, str | None):
        return ""
    change = point.actual - point.expected
    if not math.isfinite(change):
        return ""
    return percent(change / abs(point.expected), "+") if point.expected else f"{change:+.3g}"


def _allowed(point: Point) -> str:
    low, high = point.low, point.high
    if isinstance(point.expected, str | None):
        return " and ".join(
            f"{sign} {bound:g}" for sign, bound in ((">=", low), ("<=", high)) if bound is not None
        )
    edge = high if high is not None else low
    if edge is None:
        return ""
    sign = "" if low is not None and high is not None else "+"
    room = edge - point.expected
    return percent(room / abs(point.expected), sign) if point.expected else f"{room:{sign}.3g}"
