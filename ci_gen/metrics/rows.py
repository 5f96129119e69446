"""Reads a row of named cells, as a line of JSON, a table or a log gives it: its key, and its values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import flattened, key_name, label_of
from ci_gen.metrics.json_forms import BadValue, number, whole_number
from ci_gen.metrics.lines import Cursor, records_in
from ci_gen.metrics.logged import NO_CONTEXT, RowContext, context_of
from ci_gen.metrics.series import Key
from ci_gen.metrics.units import read_quantity, unit_named

_BARE_NOT_FINITE = re.compile(r"(?:\[|[:,] )-?(?:nan|inf)[],}]")  # in a list
_NOT_FINITE = frozenset(
    sign + spelt
    for sign in ("", "-", "+")
    for word in ("NaN", "Inf", "Infinity")
    for spelt in (word, word.lower(), word.upper())
)
_KINDS_WITH_UNITS = {"time": {"time", "rate"}, "throughput": {"rate", "bandwidth"}, "memory": {"size"}}


def add_row(
    row: Mapping[str, Any],
    into: Collector,
    position: Position,
    *,
    around: RowContext = NO_CONTEXT,
    units: Mapping[str, str] | None = None,
    default_key: str | None = None,
) -> None:
    """Add a row's values. A cell of None was not logged.

    `around` and `units` are what the file says beside the cells. `default_key` is the field that stands
    for the step if the row has none.
    """
    if dict in map(type, row.values()):
        row = flattened(row)
    source = into.source
    if source.fields and not into.fields.selects(row):
        return
    step_field, label_fields = _key_fields(row, into, default_key)
    cells = {name: cell for name, cell in row.items() if name != step_field and name not in label_fields}
    label = label_of(row, label_fields) if label_fields else None
    has_step = step_field is not None and row.get(step_field) is not None

    values: dict[str, tuple[str, float]] = {}  # by field: the metric's name, and its value
    for field, cell in cells.items():
        # With both a label and a step, each label has a curve of its own.
        curve = f"{label}/{field}"
        name = curve if label and has_step and into.wants(curve) else field
        value = _value(name, cell, into, position)
        if value is not None:
            values[field] = name, value
    if not values:
        return

    step = None
    if step_field is not None and (has_step or step_field in row) and not (label and not has_step):
        is_needed = any(into.wants(name) for name, _ in values.values())
        step = _step(row[step_field], position, is_needed)
    if step is None and label is None:
        into.fields.note_row_without_key(row)
    # A value that is asked for does not also describe its row, unless it counts the epochs.
    describing = {field: cell for field, cell in cells.items() if not _is_measurement(field, values, into)}
    context = _joined(context_of(describing, has_step=step is not None), around)
    for field, (name, value) in values.items():
        key: Key | None = step
        if label is not None and name == field:
            key = label if step is None else f"{label}, step {step}"
        unit = (units or {}).get(field) or _unit_of(field, name, row, into)
        into.add(name, key, value, context, unit if not _has_own_unit(row[field]) else None)


def _key_fields(
    row: Mapping[str, Any], into: Collector, default: str | None
) -> tuple[str | None, tuple[str, ...]]:
    """Return the field that holds the step, and those that make the label."""
    source = into.source
    if source.step_field:
        return source.step_field, source.label
    if "step" in row and not source.label:
        return "step", ()
    by_name = key_name(name for name in row if name not in source.label) or default
    into.fields.key = into.fields.key or by_name
    if by_name and by_name.lower() == "label":
        return None, source.label or (by_name,)
    return by_name, source.label


def _value(name: str, cell: Any, into: Collector, position: Position) -> float | None:
    """Return the cell's number. Of a metric that is not wanted, only a NaN or an infinity matters."""
    if cell is None:
        return None
    if not into.wants(name):
        if type(cell) is float:
            return None if math.isfinite(cell) else cell
        if type(cell) is str:
            return float(cell) if cell in _NOT_FINITE else None
        return math.nan if type(cell) is list and _BARE_NOT_FINITE.search(repr(cell)) else None
    try:
        return number(cell, "this line")
    except BadValue as error:
        kind = into.traits_of(name).kind
        if isinstance(cell, str) and (into.requires(name) or kind in _KINDS_WITH_UNITS):
            quantity = read_quantity(cell, into.renamed(name), kind)
            if quantity is not None:
                return quantity
        if into.requires(name):
            raise bad_input(f"'{name}' {error}", "Write a plain number, such as 10.8.", position) from None
    into.skipped[f"'{name}', where it is not a number"] = None
    return None


def _step(cell: Any, position: Position, is_needed: bool) -> int | None:
    try:
        return whole_number(cell, "the step")
    except BadValue as error:
        if not is_needed:
            return None
        raise bad_input(f"this line {error}", "Give each line of values its step.", position) from None


def _is_measurement(field: str, values: Mapping[str, tuple[str, float]], into: Collector) -> bool:
    return field in values and into.traits_of(values[field][0]).kind != "other"


def _joined(own: RowContext, around: RowContext) -> RowContext:
    if around is NO_CONTEXT or own is NO_CONTEXT:
        return around if own is NO_CONTEXT else own
    epoch = around.epoch if own.epoch is None else own.epoch
    return RowContext(own.rank or around.rank, epoch, own.launch + around.launch, own.tags + around.tags)


def _has_own_unit(cell: Any) -> bool:
    return isinstance(cell, str) and cell[-1:].isalpha()


def _unit_of(field: str, name: str, row: Mapping[str, Any], into: Collector) -> str | None:
    """Return the unit that another field gives, such as `latency_unit`, `time_unit` or `unit`."""
    own = row.get(f"{field}_unit") or row.get(f"{field.rpartition('.')[2]}_unit")
    if isinstance(own, str) and unit_named(own):
        return own
    prefix = field[: field.rfind(".") + 1]
    names = (f"{prefix}time_unit", f"{prefix}unit", "time_unit", "unit")
    shared = next(filter(None, map(row.get, names)), None)
    unit = unit_named(shared) if isinstance(shared, str) else None
    if unit is None:
        return None
    fits = unit.dimension in _KINDS_WITH_UNITS.get(into.traits_of(name).kind, ())
    return shared if fits or field == f"{prefix}value" else None


def printed_fields(
    cursor: Cursor, into: Collector, marker: str, start: re.Pattern[str], field: re.Pattern[str]
) -> Iterator[tuple[Position, re.Match[str], re.Match[str]]]:
    """Each field that follows a record's start without a gap. Whatever comes later is another line's."""
    for position, line in cursor.log_lines(marker):
        records = list(records_in(line, start))
        for match, text in records:
            end = 0
            while found := field.match(text, end):
                yield position, match, found
                end = found.end()
            if match is records[-1][0] and text[end:].strip(" ,"):
                into.warn("other text breaks into this line, and what follows it was left out", position)
