"""Reads JSON in the shapes that other projects use: tables, lists and maps of steps, and nested objects.

ci-gen never writes these. The forms of its own goldens are in `json_forms`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import find_key_field, flatten
from ci_gen.metrics.json_forms import EXTRAS, is_by_step
from ci_gen.metrics.json_numbers import BadValue, is_number, number
from ci_gen.metrics.json_series import decode_step_map
from ci_gen.metrics.logged import NO_CONTEXT, RowContext
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.series import WHOLE_RUN, Key, Sampling, Series, is_step

# The fields that may name a row of a nested list, in order of preference.
_NAMING_FIELDS = ("name", "fullname", "benchmark", "id")


def add_flat_table(data: dict[str, Any], collector: Collector, position: Position) -> bool:
    """Add an object that is one row with a step, or has a list for each column as pandas writes it.

    Return whether the object is such a table, and has a row.
    """
    if is_by_step(data):
        return False
    key = _key_of_flat_table(data, collector)
    if key is None:
        return False
    if is_number(data[key]):
        add_row(data, collector, position)
        return True
    if not isinstance(data[key], list):
        return False

    columns = {name: cells for name, cells in data.items() if isinstance(cells, list)}
    row_count = len(columns[key])
    for name, cells in columns.items():
        if len(cells) != row_count:
            message = f"'{name}' does not have one value for each '{key}'"
            raise bad_input(message, "Write null where it has none.", position)
    for index in range(row_count):
        row = {name: cells[index] for name, cells in columns.items()}
        add_row(row, collector, position)
    return row_count > 0


def _key_of_flat_table(data: dict[str, Any], collector: Collector) -> str | None:
    """Return the field that METRIC_SOURCE gives as the step or label, or else one that is named like it."""
    source = collector.source
    given = source.step_field
    if not given and source.label:
        given = source.label[0]
    if given in data:
        return given
    return find_key_field(data)


def add_top_level_series(data: dict[str, Any], collector: Collector, position: Position) -> bool:
    """Add {metric: [values]}, {metric: {step: value}} or {step: {metric: value}}.

    A number beside these stands for the whole run. Return whether anything had the shape of a metric.
    """
    entries = data
    if is_by_step(data):
        entries = _regroup_by_metric(data)

    has_metric = False
    for name, entry in entries.items():
        try:
            series = _decode_entry(entry)
        except BadValue as error:
            if collector.wants(name):
                hint = "Correct it, or record the file again."
                raise bad_input(f"'{name}' {error}", hint, position) from None
            has_metric = True
            series = None
        if series is not None:
            has_metric = True
            collector.add_series(name, series)
        elif not isinstance(data.get(name), (dict, list)):
            collector.skip(f"'{name}', which holds no numbers by step")
    return has_metric


def _regroup_by_metric(data: dict[str, Any]) -> dict[str, Any]:
    """Turn {step: {metric: value}} into {metric: {step: value}}. Other entries stay as they are."""
    other_entries = {}
    metrics: dict[str, dict[str, Any]] = {}
    for key, entry in data.items():
        if not is_step(key):
            other_entries[key] = entry
            continue
        for name, value in entry.items():
            metrics.setdefault(name, {})[key] = value
    return other_entries | metrics


def _decode_entry(entry: Any) -> Series | None:
    """Return the series in a list, a map of steps or a single number, or else None. Raises BadValue."""
    if isinstance(entry, list) and any(map(is_number, entry)):
        return _decode_list(entry)
    if isinstance(entry, dict) and any(map(is_step, entry)) and any(map(is_number, entry.values())):
        values, unlogged = decode_step_map(entry, padding=None)
        return Series(values, unlogged=unlogged)
    if type(entry) in (int, float):
        return Series({WHOLE_RUN: number(entry, "the top")})
    return None


def _decode_list(items: list[Any]) -> Series:
    values: dict[Key, float] = {}
    unlogged = []
    for position, item in enumerate(items, 1):
        if item is None:
            unlogged.append(position)
        else:
            values[position] = number(item, f"position {position}")
    sampling = Sampling(start=0, interval=1, logged=len(items))
    return Series(values, unlogged=tuple(unlogged), sampling=sampling)


def add_nested_values(
    data: Mapping[str, Any], collector: Collector, position: Position, min_depth: int
) -> bool:
    """Add the values in nested objects and lists of rows under dotted names. Return whether there were any.

    A value whose name has fewer than `min_depth` parts has already been read under another name, so it is
    added only if it is asked for by this one.
    """
    has_values = False
    for name, cell in flatten(data).items():
        parts = name.split(".")
        if EXTRAS in parts:
            continue
        if _is_list_of_rows(cell):
            _add_nested_rows(name, cell, collector, position, outer_cells={})
            has_values = True
            continue
        if name in data or collector.has(name):
            continue
        if len(parts) < min_depth and not collector.requires(name):
            continue
        try:
            series = _decode_entry(cell)
        except BadValue:
            continue
        if series is not None:
            collector.add_series(name, series)
            has_values = True
    return has_values


def add_selected_rows(data: Mapping[str, Any], collector: Collector, position: Position) -> None:
    """Add the rows of a document for which METRIC_SOURCE has `step`, `label` or `where`.

    The rows are those of its lists of objects. Without any such list, the document is itself one row.
    """
    cells = flatten(data)
    row_lists = {name: cell for name, cell in cells.items() if _is_list_of_rows(cell)}
    if not row_lists:
        add_row(cells, collector, position)
        return

    outer_cells = {}
    for name, cell in cells.items():
        if name in collector.source.fields and name not in row_lists:
            outer_cells[name] = cell
    for name, rows in row_lists.items():
        _add_nested_rows(name, rows, collector, position, outer_cells)


def _is_list_of_rows(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(row, dict) for row in cell)


def _add_nested_rows(
    list_name: str,
    nested_rows: list[dict[str, Any]],
    collector: Collector,
    position: Position,
    outer_cells: Mapping[str, Any],
) -> None:
    """Add the rows of a list within a document, each with `outer_cells` from outside the list."""
    source = collector.source
    rows = [flatten(row) for row in nested_rows]
    names_in_test = {*source.fields, *collector.requested_names}

    naming_field = None
    if not source.label and not source.step:
        naming_field = _find_naming_field(rows)

    # Fields without their prefix could come from several lists, whose values must not be merged.
    context = NO_CONTEXT
    if names_in_test:
        context = RowContext(tags=(("list", list_name),))

    for row in rows:
        cells = dict(outer_cells)
        cells.update(_prefix_fields(row, list_name, names_in_test, naming_field))
        add_row(cells, collector, position, file_context=context)


def _prefix_fields(
    row: dict[str, Any], list_name: str, names_in_test: set[str], naming_field: str | None
) -> dict[str, Any]:
    """Return the row with the list's name before its fields, as in `history.loss`.

    Units, the step, and fields that the test names without a prefix keep their names. If the row has no
    step, its naming field becomes `label`.
    """
    key_field = find_key_field(row)
    if key_field:
        naming_field = None

    cells = {}
    for name, cell in row.items():
        if name == naming_field:
            continue
        prefixed = f"{list_name}.{name}"
        is_unprefixed_key = name == key_field and prefixed not in names_in_test
        if is_unprefixed_key or name in names_in_test or name.endswith("unit"):
            cells[name] = cell
        else:
            cells[prefixed] = cell
    if naming_field:
        cells["label"] = row[naming_field]
    return cells


def _find_naming_field(rows: list[dict[str, Any]]) -> str | None:
    """Return a field such as `name` that holds a text in every row."""
    for name in _NAMING_FIELDS:
        if all(isinstance(row.get(name), str) and not is_number(row[name]) for row in rows):
            return name
    return None
