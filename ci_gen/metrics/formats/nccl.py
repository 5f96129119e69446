"""The tables of nccl-tests: time in microseconds and bandwidth in GB/s, by message size."""

from __future__ import annotations

import re
from pathlib import Path

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import log_lines, to_number
from ci_gen.metrics.series import WHOLE_RUN

_HEADER = re.compile(r"#[ \t]+size[ \t]+count[ \t]+type[ \t][^\n]{0,200}busbw")
_OPERATION = re.compile(r"# Collective test starting: (\w+)")
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\S+)")
_FAILURE = re.compile(r"Out of bounds values *: *[0-9]+ FAILED|Test (NCCL |CUDA )?failure")
_ROW = re.compile(r"(?<!\S)[0-9]{1,20} +[0-9]{1,20} +[a-z][a-z0-9_]{1,15} ")
_METRICS = {"time": "time", "cputime": "time", "algbw": "algbw", "busbw": "busbw", "#wrong": "wrong"}


def recognises(block: str) -> bool:
    return "bus" in block and bool(_HEADER.search(block) or _AVERAGE.search(block))


def read(path: Path, into: Collector) -> None:
    operation = ""  # only newer versions name it
    columns: list[str] = []
    for line in log_lines(path):
        if failure := _FAILURE.search(line):
            raise bad_input(
                f"nccl-tests reports '{failure[0]}'", "Such a run's figures mean nothing.", Position.of(path)
            )
        if "#" in line:
            if match := _OPERATION.search(line):
                operation = match[1].removesuffix("_mpi").removesuffix("_perf")
            elif match := _HEADER.search(line):
                columns = line[match.start() + 1 :].split()
            elif match := _AVERAGE.search(line):
                columns = []
                if (value := to_number(match[1])) is not None:
                    into.add("avg busbw", operation or WHOLE_RUN, value)
        elif columns and (match := _ROW.search(line)):
            cells = line[match.start() :].split()
            if len(cells) >= len(columns):
                _add_row(operation, columns, cells, into)


def _add_row(operation: str, columns: list[str], cells: list[str], into: Collector) -> None:
    """Each column comes twice: out of place, then in place."""
    reduction = dict(zip(columns, cells, strict=False)).get("redop", "none").replace("none", "")
    label = " ".join(filter(None, [operation, cells[2], reduction, cells[0], "B"]))
    seen = set()
    for column, cell in zip(columns, cells, strict=False):
        if (metric := _METRICS.get(column)) and (value := to_number(cell)) is not None:
            into.add(f"in-place {metric}" if column in seen else metric, label, value)
        seen.add(column)
