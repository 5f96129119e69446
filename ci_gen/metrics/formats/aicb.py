"""AICB's communication log: time and bandwidth by operation, group and message size."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.metrics.collector import Collector
from ci_gen.metrics.formats import csv
from ci_gen.metrics.lines import Cursor, to_number
from ci_gen.metrics.rows import add_row

_GIGABYTES = (2**30, 10**9)  # in today's version, and in earlier ones
_ROUNDING = 0.005001
_PASSES = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1}  # round the ring


@dataclass
class _Progress:
    iteration: int = 0  # everything up to the first epoch_end is start-up


def recognises(head: str) -> bool:
    return csv.has_header(head, _is_header)


def read(cursor: Cursor, into: Collector) -> None:
    progress = cursor.kept(_Progress)
    for position, row in csv.rows(cursor, into, _is_header, "comm_type, msg_size and _elapsed_time"):
        operation = (row.get("comm_type") or "").removeprefix("CommType.")
        milliseconds, size = _number(row, "_elapsed_time"), _number(row, "msg_size")
        if not progress.iteration or operation == "computation":
            into.skipped["the rows of computation" if progress.iteration else "the rows of start-up"] = None
        elif milliseconds is None or (size is None and operation != "epoch_end"):
            into.warn("this row has no time or no size, and was left out", position)
        elif operation == "epoch_end":
            into.add("iteration-time", progress.iteration, milliseconds / 1000)
        elif size:
            group = (row.get("comm_group") or "all").removeprefix("CommGroup.")
            cells = {"time": milliseconds, **_bandwidths(row, operation, size, milliseconds)}
            add_row({"label": f"{operation} {group} {size:.0f} B", **cells}, into, position)
        else:
            into.skipped["the rows that move no data"] = None
        progress.iteration += operation == "epoch_end"


def _bandwidths(row: csv.Row, operation: str, size: float, milliseconds: float) -> dict[str, object]:
    """AICB rounds them to two decimals, which leaves nothing of a small message's. So they are worked out."""
    found: dict[str, object] = {name: row.get(name) for name in ("algbw", "busbw")}
    ranks = _number(row, "comm_group_size")
    share = 1.0 if operation not in _PASSES else _PASSES[operation] * (ranks - 1) / ranks if ranks else None
    for name, factor in (("algbw", 1.0), ("busbw", share)):
        printed = _number(row, name)
        if printed is not None and factor is not None and milliseconds > 0:
            exact = (size / unit / milliseconds * 1000 * factor for unit in _GIGABYTES)
            found[name] = next((value for value in exact if abs(value - printed) < _ROUNDING), printed)
    return found


def _number(row: csv.Row, column: str) -> float | None:
    return to_number(row.get(column) or "")


def _is_header(names: list[str]) -> bool:
    return {"comm_type", "msg_size", "_elapsed_time"} <= set(names)
