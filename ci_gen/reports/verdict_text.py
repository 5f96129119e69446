"""A verdict in words, and the small table that shows where a metric went wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ci_gen.base.scalars import percent
from ci_gen.compare.verdict import Against, MetricVerdict, Point, Verdict

REFERENCE_NAMES = {
    Against.GOLDEN: "golden",
    Against.UNINTERRUPTED_RUN: "full run",
    Against.FIRST_REPEAT: "repeat 1",
    Against.BASE: "base",
    Against.REFERENCE_JOB: "reference",
}


def headline(verdict: Verdict) -> str:
    """Return a verdict in one line, which names its worst failure."""
    if not verdict.metrics:
        return "nothing was compared"
    if verdict.passed:
        return f"{', '.join(metric.metric for metric in verdict.metrics)} passed"
    worst = verdict.worst_failure
    text = f"{worst.metric} {worst.summary}"
    has_resumed = worst.points or worst.first_bad is None  # else its very first step is at fault
    if verdict.against is Against.UNINTERRUPTED_RUN and has_resumed:
        return f"after resuming, {text}"
    return text


def failure_lines(metric: MetricVerdict, against: Against = Against.GOLDEN) -> list[str]:
    """The first bad point between its neighbours; nothing where no point is to blame."""
    first = next((index for index, point in enumerate(metric.points) if point.bad), None)
    if metric.passed:
        return []
    if metric.overall and metric.overall.bad:
        return _table([metric.overall], "", REFERENCE_NAMES[against], "")
    if first is None:
        return []
    mark = f"<- first of {metric.bad:,}" if metric.bad > 1 else "<-"
    key_title = "step" if isinstance(metric.points[first].key, int) else ""
    return _table(metric.points[max(first - 1, 0) : first + 2], key_title, REFERENCE_NAMES[against], mark)


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Columns set to the right, except those named. A column with nothing under its title is left out."""
    columns = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    widths = {index: max(len(row[index]) for row in rows) for index in columns}
    return [
        "   ".join((row[i].ljust if i in left else row[i].rjust)(widths[i]) for i in columns).rstrip()
        for row in rows
    ]


def _table(points: Sequence[Point], key_title: str, expected_title: str, mark: str) -> list[str]:
    marked = next(point for point in points if point.bad)
    number = _number_format(points)
    # A change that is only just too large must not read the same as the limit.
    digits = next(
        (n for n in range(2, 9) if _change(marked, n).strip("+-") != _allowed(marked, n).strip("+-")), 2
    )
    rows = [[key_title, expected_title, "actual", "change", "allowed", ""]]
    for point in points:
        actual = "missing" if point.actual is None else _value(point.actual, number)
        cells = [str(point.key), _value(point.expected, number), actual, _change(point, digits)]
        rows.append([*cells, _allowed(point, digits), mark if point is marked else ""])
    return aligned(rows, left=(5,) if key_title else (0, 5))


def _number_format(points: Sequence[Point]) -> str:
    """One format for the table, with as many digits as it takes to show each difference."""
    digits = 7
    while digits < 17 and any(
        _value(point.expected, f".{digits}g") == _value(point.actual, f".{digits}g")
        for point in points
        if point.bad and _is_finite_number(point.actual)
    ):
        digits += 1
    values = (value for point in points for value in (point.expected, point.actual))
    numbers = [value for value in values if isinstance(value, (float, int)) and math.isfinite(value)]
    if any(number and not 1e-4 <= abs(number) < 1e16 for number in numbers):
        return f".{digits}g"
    texts = (f"{number:.{digits}g}" for number in numbers)
    return f".{max((len(text.partition('.')[2]) for text in texts if 'e' not in text), default=0)}f"


def _is_finite_number(value: float | str | None) -> bool:
    return isinstance(value, (float, int)) and math.isfinite(value)


def _value(value: float | str | None, number_format: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return "NaN" if math.isnan(value) else format(value, number_format)


def _change(point: Point, digits: int) -> str:
    if isinstance(point.expected, str | None) or isinstance(point.actual, str | None):
        return ""
    change = point.actual - point.expected
    if not math.isfinite(change):
        return ""
    return percent(change / abs(point.expected), "+", digits) if point.expected else f"{change:+.3g}"


def _allowed(point: Point, digits: int) -> str:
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
    return percent(room / abs(point.expected), sign, digits) if point.expected else f"{room:{sign}.3g}"
