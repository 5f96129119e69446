"""The tables of nccl-tests: time in microseconds and bandwidth in GB/s, by message size."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor
from ci_gen.metrics.series import WHOLE_RUN

_HEADER = re.compile(r"#[ \t]+size[ \t]+count[ \t]+type[ \t][^\n]{0,200}busbw")
_OPERATION = re.compile(r"# Collective test starting: (\w+)")
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\S+)")
_FAILURE = re.compile(
    r"(Out of bounds values|Avg bus bandwidth) *: *\S+ +FAILED|Test (NCCL |CUDA )?failure|Test timeout"
)
_ROW = re.compile(
    r"(?<!\S)(?P<size>[0-9]{1,20}) +[0-9]{1,20} +"
    r"(?P<type>u?int[0-9]{0,2}|half|b?float[0-9]{0,2}|double|char|fp?8_?e[45]m[23])"
    r"(?: +(?P<redop>sum|prod|max|min|avg|mulsum|none))?"
)
_ROOT = re.compile(r" +-?[0-9]+(?![.0-9])")
# Another process's line may follow a cell with no space between them.
_CELL = re.compile(r"[ \t]+(-?(?:[0-9]+(?:\.[0-9]*)?(?:e[-+][0-9]+)?|nan|inf)|N/A)(?=[\sA-Za-z\[]|$)")
_TASK = re.compile(r"\s*([0-9]+|\[[^\]]*\](<stdout>)?):")  # as srun and mpirun label a line
_METRICS = {"time": "time", "cputime": "time", "algbw": "algbw", "busbw": "busbw", "#wrong": "wrong"}


@dataclass
class _Table:
    """A row is printed in pieces: its size, its figures out of place, and the same in place."""

    operation: str = ""  # only newer versions name it
    has_root: bool = False
    columns: list[str] = field(default_factory=list)  # of one piece
    prefixes: tuple[str, ...] = ()  # of each piece's metrics
    label: str = ""
    position: Position | None = None
    awaited: tuple[str, ...] = ()  # the pieces that the row still lacks


def recognises(block: str) -> bool:
    return "bus" in block and bool(_HEADER.search(block) or _AVERAGE.search(block))


def read(cursor: Cursor, into: Collector) -> None:
    table = cursor.kept(_Table)
    # Of tables with the same rows, a median would hide one that is far off.
    into.averaged |= {
        "avg busbw",
        *(place + name for place in ("", "in-place ") for name in _METRICS.values()),
    }
    for position, line in cursor.log_lines():
        if failure := _FAILURE.search(line):
            raise bad_input(
                f"nccl-tests reports '{failure[0]}'", "Such a run's figures mean nothing.", position
            )
        if match := _OPERATION.search(line):
            table.operation = match[1].removesuffix("_mpi").removesuffix("_perf")
        elif match := _HEADER.search(line):
            _end_row(table, into)
            _start_table(line[match.start() + 1 :].split(), table)
        elif match := _AVERAGE.search(line):
            _end_row(table, into)
            table.columns = []
            into.add_text("avg busbw", table.operation or WHOLE_RUN, match[1], position)
        elif table.columns and (match := _ROW.search(line)) and "NCCL " not in line[: match.start()]:
            _end_row(table, into)
            reduction = (match["redop"] or "").replace("none", "")
            table.label = " ".join(
                filter(None, [table.operation, match["type"], reduction, match["size"], "B"])
            )
            table.position, table.awaited = position, table.prefixes
            root = _ROOT.match(line, match.end()) if table.has_root else None
            _add_pieces(_cells(line, (root or match).end()), table, into)
        elif table.awaited and table.columns:
            task = _TASK.match(line)
            cells = _cells(line, task.end() if task else 0)
            if len(cells) % len(table.columns) == 0:
                _add_pieces(cells, table, into)
        elif table.columns and len(_CELL.findall(line)) >= 2 * len(table.columns) and "NCCL " not in line:
            into.warn("this row has no readable size and type, and was left out", position)
    if not cursor.is_growing:
        _end_row(table, into)


def _start_table(names: list[str], table: _Table) -> None:
    starts = [index for index, name in enumerate(names) if _METRICS.get(name) == "time"] or [len(names)]
    table.has_root = "root" in names
    table.columns = names[starts[0] : starts[1] if len(starts) > 1 else None]
    table.prefixes = ("", "in-place ")[: len(starts)]


def _cells(line: str, start: int) -> list[str]:
    """The figures that follow each other from there."""
    cells = []
    while cell := _CELL.match(line, start):
        cells.append(cell[1])
        start = cell.end()
    return cells


def _add_pieces(cells: list[str], table: _Table, into: Collector) -> None:
    """Only a whole piece counts, so that no number is taken from a line that was printed into the row."""
    while table.awaited and len(cells) >= len(table.columns):
        for column, text in zip(table.columns, cells, strict=False):
            if column in _METRICS and text != "N/A":
                into.add(table.awaited[0] + _METRICS[column], table.label, float(text))
        table.awaited, cells = table.awaited[1:], cells[len(table.columns) :]


def _end_row(table: _Table, into: Collector) -> None:
    if table.awaited:
        into.warn("this row is cut, and some of its figures were left out", table.position)
    table.awaited = ()
