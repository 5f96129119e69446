"""Renders a verdict: one line in words, and the small table that shows where a metric went wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ci_gen.base.scalars import percent
from ci_gen.compare.verdict import Against, MetricVerdict, Point, Verdict

REFERENCE_NAMES = {
    Against.GOLDEN: "golden",
    Against.UNINTERRUPTED_RUN: "full run",
    Against.FIRST_REPEAT: "repeat 1",
    Against.BASE: "base",
    Against.REFERENCE_JOB: "reference",
}

# Significant digits of the values in a table. Seventeen tell any two floats apart.
_MIN_VALUE_DIGITS = 7
_MAX_VALUE_DIGITS = 17
# Significant digits of its percentages.
_MIN_PERCENT_DIGITS = 2
_MAX_PERCENT_DIGITS = 8


def headline(verdict: Verdict) -> str:
    """Return a verdict in one line, which names its worst failure."""
    if not verdict.metrics:
        return "nothing was compared"
    if verdict.passed:
        names = ", ".join(metric.metric for metric in verdict.metrics)
        return f"{names} passed"

    worst = verdict.worst_failure
    text = f"{worst.metric} {worst.summary}"
    # A bad step without any compared points means that the run's very first step is at fault.
    has_resumed = bool(worst.points) or worst.first_bad is None
    if verdict.against is Against.UNINTERRUPTED_RUN and has_resumed:
        return f"after resuming, {text}"
    return text


class TableRow(NamedTuple):
    """A row of a table of values."""

    cells: str  # aligned with those of the other rows
    mark: str = ""  # what points out the first bad value


def failure_lines(metric: MetricVerdict, against: Against = Against.GOLDEN) -> list[str]:
    """Return the `failure_table` as lines of plain text."""
    return [f"{row.cells}   {row.mark}".rstrip() for row in failure_table(metric, against)]


def failure_table(metric: MetricVerdict, against: Against) -> list[TableRow]:
    """Return a table of a failed metric's first bad point between its neighbours.

    If a statistic of all points failed, such as the median, that is the only row. There are no rows if the
    metric passed, or if no point is to blame.
    """
    if metric.passed:
        return []
    reference_name = REFERENCE_NAMES[against]
    if metric.overall and metric.overall.bad:
        return _table([metric.overall], metric.overall, reference_name, key_title="", mark="")

    index = _index_of_first_bad(metric.points)
    if index is None:
        return []
    first_bad = metric.points[index]
    points = metric.points[max(index - 1, 0) : index + 2]
    key_title = "step" if isinstance(first_bad.key, int) else ""
    mark = "<-"
    if metric.bad > 1:
        mark += f" first of {metric.bad:,}"
    return _table(points, first_bad, reference_name, key_title=key_title, mark=mark)


def align_table(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Return the rows as lines of a table. The first row has the titles.

    Columns are aligned right, except those whose indexes are in `left`. A column with nothing below its
    title is left out.
    """
    width_by_column = {}
    for column in range(len(rows[0])):
        has_content = any(row[column] for row in rows[1:])
        if has_content:
            width_by_column[column] = max(len(row[column]) for row in rows)

    lines = []
    for row in rows:
        cells = []
        for column, width in width_by_column.items():
            if column in left:
                cells.append(row[column].ljust(width))
            else:
                cells.append(row[column].rjust(width))
        lines.append("   ".join(cells).rstrip())
    return lines


def _index_of_first_bad(points: Sequence[Point]) -> int | None:
    for index, point in enumerate(points):
        if point.bad:
            return index
    return None


def _table(
    points: Sequence[Point], first_bad: Point, reference_name: str, *, key_title: str, mark: str
) -> list[TableRow]:
    """Return a table with a row for each point, and `mark` at the end of the row of `first_bad`."""
    number_format = _number_format(points)
    percent_digits = _percent_digits(first_bad)
    rows = [[key_title, reference_name, "actual", "change", "allowed"]]
    for point in points:
        actual = "missing"
        if point.actual is not None:
            actual = _format_value(point.actual, number_format)
        row = [
            str(point.key),
            _format_value(point.expected, number_format),
            actual,
            _format_change(point, percent_digits),
            _format_allowed(point, percent_digits),
        ]
        rows.append(row)

    left_columns = []
    if not key_title:
        left_columns.append(0)  # The keys are labels, not step numbers.
    titles, *lines = align_table(rows, left_columns)
    table = [TableRow(titles)]
    for point, line in zip(points, lines, strict=True):
        if point is first_bad and mark:
            table.append(TableRow(line.ljust(len(titles)), mark))
        else:
            table.append(TableRow(line))
    return table


def _percent_digits(point: Point) -> int:
    """Return the fewest digits with which a change that is only just too large differs from the limit."""
    for digits in range(_MIN_PERCENT_DIGITS, _MAX_PERCENT_DIGITS + 1):
        change = _format_change(point, digits).strip("+-")
        allowed = _format_allowed(point, digits).strip("+-")
        if change != allowed:
            return digits
    return _MIN_PERCENT_DIGITS


def _number_format(points: Sequence[Point]) -> str:
    """Return one format for all of a table's values, with enough digits to show each bad point's difference.

    It has a fixed number of decimals, so that the values line up, unless one is very small or very large.
    """
    general_format = f".{_value_digits(points)}g"
    numbers = []
    for point in points:
        for value in (point.expected, point.actual):
            if isinstance(value, (float, int)) and math.isfinite(value):
                numbers.append(value)

    decimals = 0
    for number in numbers:
        if number != 0 and not 1e-4 <= abs(number) < 1e16:
            return general_format
        text = format(number, general_format)
        if "e" not in text:
            _, _, fraction = text.partition(".")
            decimals = max(decimals, len(fraction))
    return f".{decimals}f"


def _value_digits(points: Sequence[Point]) -> int:
    """Return the fewest significant digits with which each bad point's two values read differently."""
    bad_points = [point for point in points if point.bad and _is_finite_number(point.actual)]
    for digits in range(_MIN_VALUE_DIGITS, _MAX_VALUE_DIGITS):
        if all(_values_read_differently(point, f".{digits}g") for point in bad_points):
            return digits
    return _MAX_VALUE_DIGITS


def _values_read_differently(point: Point, number_format: str) -> bool:
    return _format_value(point.expected, number_format) != _format_value(point.actual, number_format)


def _is_finite_number(value: float | str | None) -> bool:
    return isinstance(value, (float, int)) and math.isfinite(value)


def _format_value(value: float | str | None, number_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "NaN"
    return format(value, number_format)


def _format_change(point: Point, digits: int) -> str:
    """Return how far the actual value is from the expected one, or nothing unless both are finite numbers."""
    if isinstance(point.expected, str | None) or isinstance(point.actual, str | None):
        return ""
    change = point.actual - point.expected
    if not math.isfinite(change):
        return ""
    return _format_distance(change, point.expected, "+", digits)


def _format_allowed(point: Point, digits: int) -> str:
    """Return the point's tolerance, with a sign if only one side is limited.

    If there is no expected number, return the limits themselves, such as ">= 0.9".
    """
    if isinstance(point.expected, str | None):
        limits = []
        if point.low is not None:
            limits.append(f">= {point.low:g}")
        if point.high is not None:
            limits.append(f"<= {point.high:g}")
        return " and ".join(limits)

    if point.high is not None and point.low is not None:
        return _format_distance(point.high - point.expected, point.expected, "", digits)
    if point.high is not None:
        return _format_distance(point.high - point.expected, point.expected, "+", digits)
    if point.low is not None:
        return _format_distance(point.low - point.expected, point.expected, "+", digits)
    return ""


def _format_distance(distance: float, expected: float, sign: str, digits: int) -> str:
    """Return a distance as a percentage of the expected value, or as it is if that value is zero."""
    if expected == 0:
        return f"{distance:{sign}.3g}"
    return percent(distance / abs(expected), sign, digits)
