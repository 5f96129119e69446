"""Reads a JSON document of any shape: numbers in nested objects, and lists of rows within it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import flattened, key_name
from ci_gen.metrics.json_forms import EXTRAS, BadValue, is_number
from ci_gen.metrics.json_shapes import series_in
from ci_gen.metrics.logged import NO_CONTEXT, RowContext
from ci_gen.metrics.rows import add_row

_NAMING_FIELDS = ("name", "fullname", "benchmark", "id")


def add_nested(data: Mapping[str, Any], into: Collector, position: Position, least_depth: int) -> bool:
    """Add the document's values under dotted names, and say whether there were any.

    A value above `least_depth` has another name in the document's form, so it is read only if asked for.
    """
    found = False
    for name, cell in flattened(data).items():
        depth = name.count(".") + 1
        if name in data and not _is_table(cell):
            continue
        if EXTRAS in name.split("."):
            continue
        if _is_table(cell):
            _add_table(name, cell, into, position)
            found = True
        elif (depth >= least_depth or into.requires(name)) and not into.has(name):
            try:
                series = series_in(cell)
            except BadValue:
                continue
            if series:
                into.add_series(name, series)
                found = True
    return found


def add_selected(data: Mapping[str, Any], into: Collector, position: Position) -> None:
    """Add the rows of a document whose step, label or rows METRIC_SOURCE names."""
    flat = flattened(data)
    tables = {name: cell for name, cell in flat.items() if _is_table(cell)}
    beside = {name: cell for name, cell in flat.items() if name not in tables}
    for name, rows in tables.items():
        _add_table(name, rows, into, position, beside)
    if not tables:
        add_row(beside, into, position)


def _is_table(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(row, dict) for row in cell)


def _add_table(
    path: str,
    table: list[dict[str, Any]],
    into: Collector,
    position: Position,
    beside: Mapping[str, Any] | None = None,
) -> None:
    """A field is named with the list's path before it, or without if the test names it so."""
    rows = [flattened(row) for row in table]
    named = {*into.source.fields, *(into.source_names or ())}
    outer = {name: cell for name, cell in (beside or {}).items() if name in into.source.fields}
    naming = None if into.source.label or into.source.step else _naming_field(rows)
    for row in rows:
        key = key_name(row)
        cells = dict(outer)
        for name, cell in row.items():
            keeps_name = (
                name in named or name.endswith("unit") or (name == key and f"{path}.{name}" not in named)
            )
            if name == naming and not key:
                continue
            cells[name if keeps_name else f"{path}.{name}"] = cell
        if naming and not key:
            cells["label"] = row[naming]
        around = RowContext(tags=(("list", path),)) if named else NO_CONTEXT
        add_row(cells, into, position, around=around)


def _naming_field(rows: list[dict[str, Any]]) -> str | None:
    for name in _NAMING_FIELDS:
        if all(isinstance(row.get(name), str) and not is_number(row[name]) for row in rows):
            return name
    return None
