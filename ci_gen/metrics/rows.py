"""Reads a row of named cells, such as a line of JSON or of a table, into its key and its values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import find_key_field, flatten, label_of
from ci_gen.metrics.json_numbers import BadValue, number, whole_number
from ci_gen.metrics.logged import NO_CONTEXT, RowContext, context_of
from ci_gen.metrics.series import Key
from ci_gen.metrics.units import parse_quantity, parse_unit

_NOT_FINITE_WORDS = frozenset({"NaN", "nan", "NAN", "Inf", "inf", "INF", "Infinity", "infinity", "INFINITY"})
_NOT_FINITE_TEXTS = _NOT_FINITE_WORDS.union(
    [f"-{word}" for word in _NOT_FINITE_WORDS], [f"+{word}" for word in _NOT_FINITE_WORDS]
)
_NOT_FINITE_IN_REPR_OF_LIST = re.compile(r"(?:\[|[:,] )-?(?:nan|inf)[],}]")
_DIMENSIONS_BY_KIND = {"time": {"time", "rate"}, "throughput": {"rate", "bandwidth"}, "memory": {"size"}}


@dataclass(slots=True)
class _Reading:
    """The number in one cell, and the metric that it belongs to."""

    metric: str
    value: float


def add_row(
    row: Mapping[str, Any],
    collector: Collector,
    position: Position,
    *,
    file_context: RowContext = NO_CONTEXT,
    units: Mapping[str, str] | None = None,
    default_key: str | None = None,
) -> None:
    """Add each number in a row as a metric, following the `step`, `label` and `where` of METRIC_SOURCE.

    A cell is a number or its text; None means that it was not logged. `file_context` and `units` are what
    the file says outside the cells. `default_key` is the field that stands for the step if the row has none.
    """
    if dict in map(type, row.values()):
        row = flatten(row)
    if collector.source.fields and not collector.row_selector.selects(row):
        return

    step_field, label_fields = _key_fields(row, collector, default_key)
    has_step = step_field is not None and row.get(step_field) is not None
    label = None
    if label_fields:
        label = label_of(row, label_fields)

    cells = {field: cell for field, cell in row.items() if field != step_field and field not in label_fields}
    readings = _read_cells(cells, label, has_step, collector, position)
    if not readings:
        return

    step = None
    # An empty step is an error, unless a label takes its place.
    if step_field is not None and step_field in row and (has_step or not label):
        step = _read_step(row[step_field], readings, collector, position)
    if step is None and label is None:
        collector.row_selector.note_row_without_key(row)

    row_context = context_of(_describing_cells(cells, readings, collector), has_step=step is not None)
    context = _merge_contexts(row_context, file_context)
    for field, reading in readings.items():
        key: Key | None = step
        if label is not None and reading.metric == field:
            key = label
            if step is not None:
                key = f"{label}, step {step}"
        unit = _unit_of(field, reading.metric, row, units, collector)
        collector.add(reading.metric, key, reading.value, context, unit)


def _key_fields(
    row: Mapping[str, Any], collector: Collector, default_key: str | None
) -> tuple[str | None, tuple[str, ...]]:
    """Return the field that holds the step, and the fields that make up the label."""
    source = collector.source
    if source.step_field:
        return source.step_field, source.label
    if "step" in row and not source.label:
        return "step", ()

    key_field = find_key_field(name for name in row if name not in source.label) or default_key
    collector.row_selector.note_key_field(key_field)
    if key_field and key_field.lower() == "label":
        return None, source.label or (key_field,)
    return key_field, source.label


def _read_cells(
    cells: Mapping[str, Any], label: str | None, has_step: bool, collector: Collector, position: Position
) -> dict[str, _Reading]:
    """Return a reading for each field whose cell holds a number that matters."""
    readings = {}
    for field, cell in cells.items():
        metric = field
        # With both a label and a step, each label has a curve of its own.
        if label and has_step and collector.wants(f"{label}/{field}"):
            metric = f"{label}/{field}"
        if cell is None:
            continue
        if collector.wants(metric):
            value = _read_number(metric, cell, collector, position)
        else:
            value = _read_if_not_finite(cell)
        if value is not None:
            readings[field] = _Reading(metric, value)
    return readings


def _read_number(metric: str, cell: Any, collector: Collector, position: Position) -> float | None:
    """Return the cell's number. Anything else is an error if the metric was asked for by name."""
    try:
        return number(cell, "this line")
    except BadValue as error:
        kind = collector.traits_of(metric).kind
        if isinstance(cell, str) and (collector.requires(metric) or kind in _DIMENSIONS_BY_KIND):
            quantity = parse_quantity(cell, collector.renamed(metric), kind)
            if quantity is not None:
                return quantity
        if collector.requires(metric):
            raise bad_input(f"'{metric}' {error}", "Write a plain number, such as 10.8.", position) from None
    collector.skip(f"'{metric}', where it is not a number")
    return None


def _read_if_not_finite(cell: Any) -> float | None:
    """Return the NaN or infinity in a cell. Nothing else matters in a metric that is not wanted."""
    if type(cell) is float and not math.isfinite(cell):
        return cell
    if type(cell) is str and cell in _NOT_FINITE_TEXTS:
        return float(cell)
    if type(cell) is list and _NOT_FINITE_IN_REPR_OF_LIST.search(repr(cell)):
        return math.nan
    return None


def _read_step(
    cell: Any, readings: Mapping[str, _Reading], collector: Collector, position: Position
) -> int | None:
    """Return the step in a cell. A bad one is an error only if the row has a wanted metric."""
    try:
        return whole_number(cell, "the step")
    except BadValue as error:
        if any(collector.wants(reading.metric) for reading in readings.values()):
            raise bad_input(f"this line {error}", "Give each line of values its step.", position) from None
    return None


def _describing_cells(
    cells: Mapping[str, Any], readings: Mapping[str, _Reading], collector: Collector
) -> dict[str, Any]:
    """Return the cells that may describe the row: all but the readings of a known kind, such as a loss.

    A reading of no known kind may be both, as a wanted `epoch` is.
    """
    describing = dict(cells)
    for field, reading in readings.items():
        if collector.traits_of(reading.metric).kind != "other":
            del describing[field]
    return describing


def _merge_contexts(row_context: RowContext, file_context: RowContext) -> RowContext:
    """Return both contexts as one. The row's own rank and epoch win."""
    if row_context is NO_CONTEXT:
        return file_context
    if file_context is NO_CONTEXT:
        return row_context
    epoch = row_context.epoch
    if epoch is None:
        epoch = file_context.epoch
    return RowContext(
        rank=row_context.rank or file_context.rank,
        epoch=epoch,
        launch=row_context.launch + file_context.launch,
        tags=row_context.tags + file_context.tags,
    )


def _unit_of(
    field: str, metric: str, row: Mapping[str, Any], units: Mapping[str, str] | None, collector: Collector
) -> str | None:
    """Return a field's unit: from `units`, or from a field such as `latency_unit`, `time_unit` or `unit`."""
    cell = row[field]
    if isinstance(cell, str) and cell[-1:].isalpha():
        return None  # The cell has its own unit, and was converted when it was read.
    if units and units.get(field):
        return units[field]

    short_name = field.rpartition(".")[2]
    own_unit = row.get(f"{field}_unit") or row.get(f"{short_name}_unit")
    if isinstance(own_unit, str) and parse_unit(own_unit):
        return own_unit

    prefix = field.removesuffix(short_name)
    shared_unit = (
        row.get(f"{prefix}time_unit") or row.get(f"{prefix}unit") or row.get("time_unit") or row.get("unit")
    )
    if not isinstance(shared_unit, str):
        return None
    unit = parse_unit(shared_unit)
    if unit is None:
        return None
    # The row's unit applies only to the fields that it can be meant for.
    dimensions = _DIMENSIONS_BY_KIND.get(collector.traits_of(metric).kind, ())
    if unit.dimension in dimensions or short_name == "value":
        return shared_unit
    return None
