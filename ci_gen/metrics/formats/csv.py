"""CSV as programs and spreadsheets save it: a column for each metric, or a row for each value."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ci_gen.base.errors import Position, bad_input, shown
from ci_gen.metrics.collector import Collector, add_row, key_name
from ci_gen.metrics.lines import blocks, data_lines

IsHeader = Callable[[list[str]], object]

_TITLE_LINES = 20
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "none", "null", "-"})
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def has_header(head: str, is_header: IsHeader) -> bool:
    return any(_header(line, is_header) for line in head.splitlines()[:_TITLE_LINES])


def rows(path: Path, is_header: IsHeader, wanted: str) -> Iterator[tuple[Position, dict[str, str | None]]]:
    """Each row below the header, by column name. `wanted` describes the header."""
    file, lines = shown(path), data_lines(path)
    skipped, found = 0, None
    while not found:
        line, skipped = next(lines, None), skipped + 1
        if line is None and skipped == 1:
            return
        if line is None or skipped > _TITLE_LINES:
            raise bad_input("found no header row", f"The first row must name {wanted}.", Position(file))
        found = _header(line, is_header)
    delimiter, names = found
    if twice := next((name for index, name in enumerate(names) if name and name in names[:index]), None):
        raise bad_input(f"there are two columns '{twice}'", "Rename or remove one.", Position(file, skipped))
    decimal_comma = _has_decimal_commas(path, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            position, cells = Position(file, skipped + reader.line_num), [cell.strip() for cell in raw]
            if not any(cells) or cells == names or cells[0].startswith("#"):
                continue
            if any(cells[len(names) :]):
                raise bad_input(
                    f"this row has {len(cells)} cells, but the header has {len(names)}",
                    f"Put quotes round a cell that holds '{delimiter}'.",
                    position,
                )
            yield (
                position,
                {name: _plain(cell, decimal_comma) for name, cell in zip(names, cells, strict=False) if name},
            )
    except csv.Error as error:
        position = Position(file, skipped + reader.line_num)
        raise bad_input(f"invalid CSV: {error}", "Check the quotes.", position) from None


def _header(line: str, is_header: IsHeader) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|":
        try:
            cells = next(csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        names = [cell.strip() for cell in cells]
        if 1 < len(names) <= 5000 and is_header(names):
            return delimiter, names
    return None


def _plain(cell: str, decimal_comma: bool) -> str | None:
    """None for a blank. Unless the file shows which it means, 1,234 stays text, and is refused if wanted."""
    if cell.lower() in _BLANKS:
        return None
    if _DECIMAL_COMMA.fullmatch(cell) and (decimal_comma or not _THOUSANDS.fullmatch(cell)):
        return cell.replace(",", ".")
    return cell


def _has_decimal_commas(path: Path, delimiter: str) -> bool:
    start = "" if delimiter == "," else next(blocks(path), "")
    cells = (cell.strip('" ') for line in start.split("\n", 1000)[:1000] for cell in line.split(delimiter))
    return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def recognises(head: str) -> bool:
    return has_header(head, key_name)


def read(path: Path, into: Collector) -> None:
    # People retype a spreadsheet's header in another case.
    spelling = {name.lower(): name for name in into.source_names or ()}
    for position, row in rows(path, key_name, "a 'step' or 'label' column and the metrics"):
        folded = {name.lower(): cell for name, cell in row.items()}
        metric, keyed_by = folded.get("tag") or folded.get("metric") or folded.get("name"), key_name(row)
        if metric and keyed_by and "value" in folded:
            row = {keyed_by: row[keyed_by], metric: folded["value"]}
        elif len(folded) == len(row) and len(spelling) == len(into.source_names or ()):
            row = {spelling.get(name.lower(), name): cell for name, cell in row.items()}
        add_row(row, into, position)
