"""The tables of nccl-tests: time in microseconds and bandwidth in GB/s, by message size.

A row is printed in pieces: its size and type, its out-of-place results, and its in-place results.
Another process may print between them, so a row can span several lines.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.series import WHOLE_RUN

_HEADER = re.compile(r"#[ \t]+size[ \t]+count[ \t]+type[ \t][^\n]{0,200}busbw")
_OPERATION = re.compile(r"# Collective test starting: (\w+)")
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\S+)")
_FAILURE = re.compile(
    r"(Out of bounds values|Avg bus bandwidth) *: *\S+ +FAILED|Test (NCCL |CUDA )?failure|Test timeout"
)
_ROW_START = re.compile(
    r"(?<!\S)(?P<size>[0-9]{1,20}) +[0-9]{1,20} +"
    r"(?P<type>u?int[0-9]{0,2}|half|b?float[0-9]{0,2}|double|char|fp?8_?e[45]m[23])"
    r"(?: +(?P<redop>sum|prod|max|min|avg|mulsum|none))?"
)
_ROOT_CELL = re.compile(r" +-?[0-9]+(?![.0-9])")
# Another process's line may follow a cell with no space between them.
_CELL = re.compile(r"[ \t]+(-?(?:[0-9]+(?:\.[0-9]*)?(?:e[-+][0-9]+)?|nan|inf)|N/A)(?=[\sA-Za-z\[]|$)")
# How srun and mpirun label a task's line.
_TASK_PREFIX = re.compile(r"\s*([0-9]+|\[[^\]]*\](<stdout>)?):")

_METRICS_BY_COLUMN = {
    "time": "time",
    "cputime": "time",
    "algbw": "algbw",
    "busbw": "busbw",
    "#wrong": "wrong",
}
_IN_PLACE = "in-place "
_AVERAGE_METRIC = "avg busbw"
_ALL_METRICS = (
    _AVERAGE_METRIC,
    *_METRICS_BY_COLUMN.values(),
    *(_IN_PLACE + name for name in _METRICS_BY_COLUMN.values()),
)


@dataclass
class _Table:
    """The table that is being read, and its current row."""

    operation: str = ""  # only newer versions print it
    has_root_column: bool = False
    columns: list[str] = field(default_factory=list)  # of one piece of results; empty outside a table
    piece_prefixes: tuple[str, ...] = ()  # what goes before the names of each piece's metrics
    row_label: str = ""
    row_position: Position | None = None
    missing_pieces: tuple[str, ...] = ()  # the prefixes of the pieces that the row still lacks


def _recognises(block: str) -> bool:
    return "bus" in block and bool(_HEADER.search(block) or _AVERAGE.search(block))


def _read(cursor: Cursor, collector: Collector) -> None:
    table = cursor.state(_Table)
    # If several tables have the same rows, a median would hide one that is far off.
    collector.average_repeated_labels(_ALL_METRICS)
    for position, line in cursor.log_lines():
        _read_line(line, position, table, collector)
    if not cursor.is_growing:
        _end_row(table, collector)


def _read_line(line: str, position: Position, table: _Table, collector: Collector) -> None:
    failure = _FAILURE.search(line)
    if failure:
        raise bad_input(f"nccl-tests reports '{failure[0]}'", "Such a run's figures mean nothing.", position)

    operation = _OPERATION.search(line)
    if operation:
        table.operation = operation[1].removesuffix("_mpi").removesuffix("_perf")
        return

    header = _HEADER.search(line)
    if header:
        _end_row(table, collector)
        column_names = line[header.start() :].removeprefix("#").split()
        _start_table(column_names, table)
        return

    average = _AVERAGE.search(line)
    if average:
        _end_row(table, collector)
        table.columns = []
        collector.add_text(_AVERAGE_METRIC, table.operation or WHOLE_RUN, average[1], position)
    elif table.columns:
        _read_table_line(line, position, table, collector)


def _start_table(column_names: list[str], table: _Table) -> None:
    """Take the layout of the rows from a header. Each piece of results starts with a column of time."""
    starts = [index for index, name in enumerate(column_names) if _METRICS_BY_COLUMN.get(name) == "time"]
    table.has_root_column = "root" in column_names
    if len(starts) > 1:
        table.columns = column_names[starts[0] : starts[1]]
        table.piece_prefixes = ("", _IN_PLACE)
    elif starts:
        table.columns = column_names[starts[0] :]
        table.piece_prefixes = ("",)
    else:
        table.columns = []


def _read_table_line(line: str, position: Position, table: _Table, collector: Collector) -> None:
    """Read a line below a header: a row's start, the rest of a row, or another process's output."""
    row_start = _ROW_START.search(line)
    # NCCL's own debug lines can look like a row.
    if row_start and "NCCL " not in line[: row_start.start()]:
        _end_row(table, collector)
        _start_row(row_start, position, table, collector)
    elif table.missing_pieces:
        _continue_row(line, table, collector)
    elif len(_CELL.findall(line)) >= 2 * len(table.columns) and "NCCL " not in line:
        collector.warn("this row has no readable size and type, and was left out", position)


def _start_row(row_start: re.Match[str], position: Position, table: _Table, collector: Collector) -> None:
    """Begin a row with a label such as `all_reduce float sum 128 B`, and add the results on its line."""
    words = []
    if table.operation:
        words.append(table.operation)
    words.append(row_start["type"])
    if row_start["redop"] not in (None, "none"):
        words.append(row_start["redop"])
    words += [row_start["size"], "B"]

    table.row_label = " ".join(words)
    table.row_position = position
    table.missing_pieces = table.piece_prefixes

    line = row_start.string
    results_start = row_start.end()
    root = _ROOT_CELL.match(line, results_start)
    if table.has_root_column and root:
        results_start = root.end()
    _add_pieces(_consecutive_cells(line, results_start), table, collector)


def _continue_row(line: str, table: _Table, collector: Collector) -> None:
    """Add the pieces at the start of a line to the current row, if the line has only complete pieces."""
    start = 0
    task_prefix = _TASK_PREFIX.match(line)
    if task_prefix:
        start = task_prefix.end()
    cells = _consecutive_cells(line, start)
    if len(cells) % len(table.columns) == 0:
        _add_pieces(cells, table, collector)


def _consecutive_cells(line: str, start: int) -> list[str]:
    """Return the cells that follow each other from this index of the line."""
    cells = []
    cell = _CELL.match(line, start)
    while cell:
        cells.append(cell[1])
        cell = _CELL.match(line, cell.end())
    return cells


def _add_pieces(cells: list[str], table: _Table, collector: Collector) -> None:
    """Add only complete pieces, so that no number is taken from a line that was printed into the row."""
    while table.missing_pieces and len(cells) >= len(table.columns):
        prefix = table.missing_pieces[0]
        for column, text in zip(table.columns, cells, strict=False):
            if column in _METRICS_BY_COLUMN and text != "N/A":
                collector.add(prefix + _METRICS_BY_COLUMN[column], table.row_label, float(text))
        table.missing_pieces = table.missing_pieces[1:]
        cells = cells[len(table.columns) :]


def _end_row(table: _Table, collector: Collector) -> None:
    if table.missing_pieces:
        collector.warn("this row is cut, and some of its figures were left out", table.row_position)
    table.missing_pieces = ()


FORMAT = Format(name="nccl", recognises=_recognises, read=_read)
