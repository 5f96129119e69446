"""AICB's communication log, a CSV file: time and bandwidth by operation, group and message size."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import to_number
from ci_gen.metrics.formats.csv_table import CsvRow, has_header, read_rows
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.rows import add_row

# The bytes in a gigabyte: in the current version of AICB, and in earlier ones.
_GIGABYTES = (2**30, 10**9)
# How far a bandwidth that is printed with two decimals can be from the exact one.
_ROUNDING_ERROR = 0.005001
# How many times an operation's data goes round the ring of ranks.
_RING_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1}


@dataclass
class _Progress:
    iteration: int = 0  # everything up to the first epoch_end is start-up


def _is_header(names: list[str]) -> bool:
    return {"comm_type", "msg_size", "_elapsed_time"} <= set(names)


def _recognises(head: str) -> bool:
    return has_header(head, _is_header)


def _read(cursor: Cursor, collector: Collector) -> None:
    progress = cursor.state(_Progress)
    for position, row in read_rows(cursor, collector, _is_header, "comm_type, msg_size and _elapsed_time"):
        operation = (row.get("comm_type") or "").removeprefix("CommType.")
        if progress.iteration == 0:
            collector.skip("the rows of start-up")
        elif operation == "computation":
            collector.skip("the rows of computation")
        else:
            _read_row(row, operation, progress.iteration, collector, position)
        if operation == "epoch_end":
            progress.iteration += 1


def _read_row(row: CsvRow, operation: str, iteration: int, collector: Collector, position: Position) -> None:
    """Read a row of communication, or the row that ends an iteration."""
    milliseconds = _number_in(row, "_elapsed_time")
    size = _number_in(row, "msg_size")
    if milliseconds is None or (size is None and operation != "epoch_end"):
        collector.warn("this row has no time or no size, and was left out", position)
    elif operation == "epoch_end":
        collector.add("iteration-time", iteration, milliseconds / 1000)
    elif not size:
        collector.skip("the rows that move no data")
    else:
        group = (row.get("comm_group") or "all").removeprefix("CommGroup.")
        cells = {
            "label": f"{operation} {group} {size:.0f} B",
            "time": milliseconds,
            "algbw": _bandwidth(row, "algbw", size, milliseconds, factor=1.0),
            "busbw": _bandwidth(row, "busbw", size, milliseconds, _bus_factor(row, operation)),
        }
        add_row(cells, collector, position)


def _bus_factor(row: CsvRow, operation: str) -> float | None:
    """Return the ratio of bus bandwidth to algorithm bandwidth, or None if the group's size is unknown."""
    if operation not in _RING_PASSES:
        return 1.0
    ranks = _number_in(row, "comm_group_size")
    if not ranks:
        return None
    return _RING_PASSES[operation] * (ranks - 1) / ranks


def _bandwidth(
    row: CsvRow, column: str, size: float, milliseconds: float, factor: float | None
) -> float | str | None:
    """Return the bandwidth computed from size and time if that agrees with the column, or else the column.

    AICB rounds bandwidths to two decimals, which leaves nothing of a small message's.
    """
    printed = _number_in(row, column)
    if printed is not None and factor is not None and milliseconds > 0:
        for gigabyte in _GIGABYTES:
            exact = size / gigabyte / milliseconds * 1000 * factor
            if abs(exact - printed) < _ROUNDING_ERROR:
                return exact
        return printed
    return row.get(column)


def _number_in(row: CsvRow, column: str) -> float | None:
    return to_number(row.get(column) or "")


FORMAT = Format(name="aicb", recognises=_recognises, read=_read, is_log=False, file_glob="*.csv", priority=30)
