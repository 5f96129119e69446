"""Splits CSV into rows as programs and spreadsheets save it: with any delimiter, titles and comments."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import to_number

# Says whether these cells are the header that a format looks for.
HeaderTest = Callable[[list[str]], bool]
# A row's cells by column name. A blank cell is None.
CsvRow = dict[str, str | None]

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_LINES_SEARCHED_FOR_DECIMAL_COMMAS = 1000
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "none", "null", "-"})
_NUMBER_WITH_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass
class CsvTable:
    """What `read_rows` knows of a file so far. It is kept in the cursor's state."""

    title_lines: int = 0  # the lines above the first header
    later_headers: int = 0  # the headers after the first
    delimiter: str = ","
    column_names: list[str] = field(default_factory=list)
    has_decimal_commas: bool = False
    unfinished_row: str = ""  # a row whose quoted cell continues in the next line


class _Header(NamedTuple):
    delimiter: str
    column_names: list[str]


def has_header(head: str, is_header: HeaderTest) -> bool:
    """Return whether one of the first lines of a text is such a header."""
    first_lines = head.splitlines()[:_MAX_TITLE_LINES]
    return any(_parse_header(line, is_header) for line in first_lines)


def read_rows(
    cursor: Cursor, collector: Collector, is_header: HeaderTest, header_description: str
) -> Iterator[tuple[Position, CsvRow]]:
    """Yield each new row below the header. If there is no header, the error gives `header_description`."""
    table = cursor.state(CsvTable)
    for position, line in cursor.data_lines():
        if not table.column_names:
            _read_title_or_header(line, position, table, is_header, cursor.path)
            if table.title_lines == _MAX_TITLE_LINES:
                break
            continue

        cells = _split_cells(line, table, position)
        if _is_later_header(cells, is_header):
            table.later_headers += 1
            _set_header(table, cells, position)
        elif _check_row(cells, line, table, collector, position):
            named_cells = zip(table.column_names, cells, strict=False)
            yield position, {name: _normalise(cell, table) for name, cell in named_cells if name}

    header_may_still_come = cursor.is_growing and table.title_lines != _MAX_TITLE_LINES
    if table.title_lines and not table.column_names and not header_may_still_come:
        hint = f"The first row must name {header_description}."
        raise bad_input("found no header row", hint, Position(cursor.file))
    if table.unfinished_row and not cursor.is_growing:
        raise bad_input("a quote is never closed", "Check the quotes.", Position(cursor.file))


def _read_title_or_header(
    line: str, position: Position, table: CsvTable, is_header: HeaderTest, path: Path
) -> None:
    header = _parse_header(line, is_header)
    if header is None:
        table.title_lines += 1
        return
    table.delimiter = header.delimiter
    table.has_decimal_commas = _has_decimal_commas(path, header.delimiter)
    _set_header(table, header.column_names, position)


def _parse_header(line: str, is_header: HeaderTest) -> _Header | None:
    """Return the header in a line, trying each delimiter, or None if the line is not one."""
    for delimiter in _DELIMITERS:
        reader = csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader, [])
        except csv.Error:
            continue
        names = [cell.strip() for cell in cells]
        if len(names) > 1 and is_header(names):
            return _Header(delimiter, names)
    return None


def _is_later_header(cells: list[str], is_header: HeaderTest) -> bool:
    """Return whether a line is a header that a logger appended on a restart or for new columns."""
    if len(cells) < 2 or any(to_number(cell) is not None for cell in cells):
        return False
    return is_header(cells) and not cells[0].startswith("#")


def _set_header(table: CsvTable, names: list[str], position: Position) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise bad_input(f"there are two columns '{name}'", "Rename or remove one.", position)
    table.column_names = names


def _split_cells(line: str, table: CsvTable, position: Position) -> list[str]:
    """Return the cells of the row that ends with this line, or none if a quoted cell continues."""
    text = table.unfinished_row + line
    table.unfinished_row = ""
    if '"' not in text:
        return [cell.strip() for cell in text.split(table.delimiter)]

    # The reader takes the second line only if a quote is still open at the end of the first.
    reader = csv.reader([text, "\n"], delimiter=table.delimiter, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise bad_input(f"invalid CSV: {error}", "Check the quotes.", position) from None
    if reader.line_num > 1 and not text.startswith("#"):
        table.unfinished_row = text
        return []
    return [cell.strip() for cell in cells]


def _check_row(
    cells: list[str], line: str, table: CsvTable, collector: Collector, position: Position
) -> bool:
    """Return whether the cells are a row to read. Warn if there are too few, and raise if too many."""
    names = table.column_names
    if not any(cells):
        return False
    if _is_comment(cells, names):
        collector.skip("its comment lines")
        return False
    if any(cells[len(names) :]):
        raise bad_input(
            f"this row has {len(cells)} cells, but the header has {len(names)}",
            f"Put quotes round a cell that holds '{table.delimiter}'.",
            position,
        )
    if any(names[len(cells) :]):
        if not line.endswith("\n"):
            collector.warn("the last line is cut off, and was left out", position)
            return False
        collector.warn("this row has fewer cells than the header", position)
    return True


def _is_comment(cells: list[str], names: list[str]) -> bool:
    """Return whether a line is a comment. A label such as `#1`, or the blank `#N/A`, only begins like one."""
    if not cells[0].startswith("#"):
        return False
    after_hash = cells[0][1:]
    if len(cells) != len(names) or after_hash == "" or after_hash.startswith(" "):
        return True
    # A number after the hash is a row that was commented out, unless the column holds labels.
    return bool(to_number(after_hash)) and names[0].lower() != "label"


def _normalise(cell: str, table: CsvTable) -> str | None:
    """Return None for a blank cell, and a number with a decimal point for one with a decimal comma.

    Unless the file shows which it means, 1,234 stays a text, and is refused if its metric is wanted.
    """
    if cell.lower() in _BLANKS:
        return None
    if "," not in cell or not _NUMBER_WITH_COMMA.fullmatch(cell):
        return cell
    if table.has_decimal_commas or not _MAY_BE_THOUSANDS.fullmatch(cell):
        return cell.replace(",", ".")
    return cell


def _has_decimal_commas(path: Path, delimiter: str) -> bool:
    """Return whether the start of a file has a number whose comma cannot be a thousands separator."""
    if delimiter == ",":
        return False
    _, first_block = next(Cursor(path).blocks(), (1, ""))
    limit = _LINES_SEARCHED_FOR_DECIMAL_COMMAS
    for line in first_block.split("\n", limit)[:limit]:
        for quoted_cell in line.split(delimiter):
            cell = quoted_cell.strip('" ')
            if _NUMBER_WITH_COMMA.fullmatch(cell) and not _MAY_BE_THOUSANDS.fullmatch(cell):
                return True
    return False
