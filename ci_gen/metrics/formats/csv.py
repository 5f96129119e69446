"""CSV as programs and spreadsheets save it: a column for each metric, or a row for each value."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import key_name
from ci_gen.metrics.formats import wandb
from ci_gen.metrics.lines import Cursor, to_number
from ci_gen.metrics.logged import NO_CONTEXT, RowContext, describes_row
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.source import IN_ORDER

IsHeader = Callable[[list[str]], object]
Row = dict[str, str | None]
Layout = Callable[[Row, Position], Row]

_TITLE_LINES = 20
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "none", "null", "-"})
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def has_header(head: str, is_header: IsHeader) -> bool:
    return any(_header(line, is_header) for line in head.splitlines()[:_TITLE_LINES])


@dataclass
class _Table:
    titles: int = 0  # the lines above the header
    headers: int = 0  # those after the first
    delimiter: str = ","
    names: list[str] = field(default_factory=list)
    decimal_comma: bool = False
    unfinished: str = ""  # a row whose quoted cell goes on in the next line
    layout: Layout | None = None


def rows(cursor: Cursor, into: Collector, is_header: IsHeader, wanted: str) -> Iterator[tuple[Position, Row]]:
    """Each row below the header, by column name. `wanted` describes the header."""
    table = cursor.kept(_Table)
    for position, line in cursor.data_lines():
        if table.names:
            cells = _cells(line, table, position)
            if _is_later_header(cells, is_header):
                table.headers += 1
                _set_header(table, cells, position)
            elif cells and _is_row(cells, line, table, into, position):
                named = zip(table.names, cells, strict=False)
                yield position, {name: _plain(cell, table.decimal_comma) for name, cell in named if name}
        elif found := _header(line, is_header):
            table.delimiter = found[0]
            table.decimal_comma = _has_decimal_commas(cursor.path, table.delimiter)
            _set_header(table, found[1], position)
        else:
            table.titles += 1
            if table.titles == _TITLE_LINES:
                break
    if table.titles and not table.names and (table.titles == _TITLE_LINES or not cursor.is_growing):
        raise bad_input("found no header row", f"The first row must name {wanted}.", Position(cursor.file))
    if table.unfinished and not cursor.is_growing:
        raise bad_input("a quote is never closed", "Check the quotes.", Position(cursor.file))


def _is_later_header(cells: list[str], is_header: IsHeader) -> bool:
    """Say whether a line is a header that a logger appended, as it does on a restart or for new columns."""
    if len(cells) < 2 or any(to_number(cell) is not None for cell in cells):
        return False
    return bool(is_header(cells)) and not cells[0].startswith("#")


def _set_header(table: _Table, names: list[str], position: Position) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise bad_input(f"there are two columns '{twice[0]}'", "Rename or remove one.", position)
    table.names, table.layout = names, None


def _cells(line: str, table: _Table, position: Position) -> list[str]:
    text, table.unfinished = table.unfinished + line, ""
    if '"' not in text:
        return [cell.strip() for cell in text.split(table.delimiter)]
    reader = csv.reader([text, "\n"], delimiter=table.delimiter, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise bad_input(f"invalid CSV: {error}", "Check the quotes.", position) from None
    if reader.line_num > 1 and not text.startswith("#"):
        table.unfinished = text
        return []
    return [cell.strip() for cell in cells]


def _is_row(cells: list[str], line: str, table: _Table, into: Collector, position: Position) -> bool:
    names = table.names
    if not any(cells):
        return False
    # A label or a spreadsheet's blank may begin as a comment does.
    if cells[0].startswith("#") and (
        len(cells) != len(names)
        or cells[0][1:2] in ("", " ")
        or (to_number(cells[0][1:]) and names[0].lower() != "label")
    ):
        into.skipped["its comment lines"] = None
        return False
    if any(cells[len(names) :]):
        raise bad_input(
            f"this row has {len(cells)} cells, but the header has {len(names)}",
            f"Put quotes round a cell that holds '{table.delimiter}'.",
            position,
        )
    if any(names[len(cells) :]):
        if not line.endswith("\n"):
            into.warn("the last line is cut off, and was left out", position)
            return False
        into.warn("this row has fewer cells than the header", position)
    return True


def _header(line: str, is_header: IsHeader) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|":
        try:
            cells = next(csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        names = [cell.strip() for cell in cells]
        if len(names) > 1 and is_header(names):
            return delimiter, names
    return None


def _plain(cell: str, decimal_comma: bool) -> str | None:
    """None for a blank. Unless the file shows which it means, 1,234 stays text, and is refused if wanted."""
    if cell.lower() in _BLANKS:
        return None
    if "," in cell and _DECIMAL_COMMA.fullmatch(cell) and (decimal_comma or not _THOUSANDS.fullmatch(cell)):
        return cell.replace(",", ".")
    return cell


def _has_decimal_commas(path: Path, delimiter: str) -> bool:
    start = "" if delimiter == "," else next(Cursor(path).blocks(), (1, ""))[1]
    cells = (cell.strip('" ') for line in start.split("\n", 1000)[:1000] for cell in line.split(delimiter))
    return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def recognises(head: str) -> bool:
    return has_header(head, _key_column)


def has_columns(head: str, fields: Collection[str]) -> bool:
    """Say whether the text is a table with a column that METRIC_SOURCE names."""
    return has_header(head, lambda names: not set(fields).isdisjoint(names))


def read(cursor: Cursor, into: Collector) -> None:
    table = cursor.kept(_Table)
    named = {*into.source.fields, *(into.source_names or () if into.source.step == IN_ORDER else ())}

    def is_header(names: list[str]) -> bool:
        return bool(_key_column(names)) or not named.isdisjoint(names)

    wanted = "a 'step' or 'label' column, or the one that METRIC_SOURCE gives as such"
    for position, row in rows(cursor, into, is_header, wanted):
        table.layout = table.layout or _layout(table.names, into, Position(cursor.file))
        launch = RowContext(launch=(str(table.headers),)) if table.headers else NO_CONTEXT
        default_key = None if into.source.label else _key_column(table.names)
        add_row(table.layout(row, position), into, position, around=launch, default_key=default_key)


def _key_column(names: list[str]) -> str | None:
    """A table with no step may have a row for each epoch."""
    return key_name(names) or next((name for name in names if name.lower() == "epoch"), None)


def _layout(header: list[str], into: Collector, at: Position) -> Layout:
    """What turns a row of this table into one with a cell for each metric."""
    key, folded = key_name(header), {name.lower(): name for name in header if name}
    keyed: Row = {key: None} if key else {}
    tags = [folded[name] for name in ("tag", "metric", "name") if name in folded]
    tags = [tag for tag in tags if tag not in into.source.label]
    exported = wandb.column_names(header, into, at)
    # People retype a spreadsheet's header in another case.
    spelling = {name.lower(): name for name in into.source_names or ()}
    is_clear = len(folded) == sum(map(bool, header)) and len(spelling) == len(into.source_names or ())
    names = {name: spelling.get(name.lower(), name) if is_clear else name for name in header}

    def of_export(row: Row, position: Position) -> Row:
        if any(into.wants(name) and wandb.is_sampled(row, column) for column, name in exported.items()):
            into.warn("W&B has merged several values into this one", position)
        step = {name: row.get(name) for name in (*keyed, *into.source.fields)}
        return {**step, **{name: row.get(column) for column, name in exported.items()}}

    def of_one_value(row: Row, position: Position) -> Row:
        naming = next((tag for tag in tags if row.get(tag)), None)
        value = row.get(folded["value"])
        if naming is None:
            if value:
                into.warn("this row names no metric, and was left out", position)
            return {}
        # The other columns are no metrics, but may tell this value from others of its step.
        describing = {
            name: cell
            for name, cell in row.items()
            if name not in (naming, folded["value"])
            and (name == _key_column(header) or name in into.source.fields or describes_row(name, cell))
        }
        return {**keyed, **describing, str(row[naming]): value}

    def of_columns(row: Row, _: Position) -> Row:
        return {**keyed, **{names[name]: cell for name, cell in row.items()}}

    return of_export if exported else of_one_value if tags and "value" in folded else of_columns
