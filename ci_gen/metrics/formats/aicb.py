"""AICB's communication log: time and bandwidth by operation, group and message size."""

from __future__ import annotations

from pathlib import Path

from ci_gen.metrics.collector import Collector, add_row
from ci_gen.metrics.formats import csv
from ci_gen.metrics.lines import to_number

_COLUMNS = {"_elapsed_time": "time", "algbw": "algbw", "busbw": "busbw"}


def recognises(head: str) -> bool:
    return csv.has_header(head, _is_header)


def read(path: Path, into: Collector) -> None:
    iteration = 0  # everything up to the first epoch_end is start-up
    for position, row in csv.rows(path, _is_header, "comm_type, msg_size and _elapsed_time"):
        operation = (row.get("comm_type") or "").removeprefix("CommType.")
        if operation == "epoch_end":
            if iteration and (milliseconds := to_number(row.get("_elapsed_time") or "")) is not None:
                into.add("iteration-time", iteration, milliseconds / 1000)
            iteration += 1
        elif iteration and (size := to_number(row.get("msg_size") or "")):  # a computation has a shape there
            group = (row.get("comm_group") or "all").removeprefix("CommGroup.")
            cells = {metric: row.get(column) for column, metric in _COLUMNS.items()}
            add_row({"label": f"{operation} {group} {size:.0f} B", **cells}, into, position)


def _is_header(names: list[str]) -> bool:
    return {"comm_type", "msg_size", "_elapsed_time"} <= set(names)
