"""CSV files of metrics: a column for each metric, a row for each value, or an export from W&B."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import find_key_field
from ci_gen.metrics.formats import wandb
from ci_gen.metrics.formats.csv_table import CsvRow, CsvTable, has_header, read_rows
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.logged import NO_CONTEXT, RowContext, describes_row
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.source import IN_ORDER

_HEADER_DESCRIPTION = "a 'step' or 'label' column, or the one that METRIC_SOURCE gives as such"
# In a table with a row for each value, the columns that may name the metric, in order of preference.
_METRIC_NAME_COLUMNS = ("tag", "metric", "name")


class _Layout:
    """What one header says about the rows below it. It turns them into rows with a cell for each metric."""

    def __init__(self, header: list[str], collector: Collector, position: Position) -> None:
        self.header = header
        self.key_column = _key_column(header)
        self._collector = collector

        # Every row gets the step's field, so that a row which lacks the cell is an error.
        self._empty_key: CsvRow = {}
        key_field = find_key_field(header)
        if key_field:
            self._empty_key[key_field] = None

        by_lower_case = {name.lower(): name for name in header if name}
        self._value_column = by_lower_case.get("value")
        self._name_columns = []
        for lower_case in _METRIC_NAME_COLUMNS:
            column = by_lower_case.get(lower_case)
            if column and column not in collector.source.label:
                self._name_columns.append(column)

        self._wandb_metrics = wandb.metrics_by_column(header, collector, position)
        self._requested_spellings = _requested_spellings(header, collector.requested_names)

    def convert(self, row: CsvRow, position: Position) -> CsvRow:
        """Return the row with a cell for each metric."""
        if self._wandb_metrics:
            return self._convert_wandb_row(row, position)
        if self._name_columns and self._value_column:
            return self._convert_single_value(row, self._value_column, position)
        converted = dict(self._empty_key)
        for column, cell in row.items():
            converted[self._requested_spellings[column]] = cell
        return converted

    def _convert_wandb_row(self, row: CsvRow, position: Position) -> CsvRow:
        for column, metric in self._wandb_metrics.items():
            if self._collector.wants(metric) and wandb.is_merged_value(row, column):
                self._collector.warn("W&B has merged several values into this one", position)
                break
        key_fields = (*self._empty_key, *self._collector.source.fields)
        converted = {field: row.get(field) for field in key_fields}
        for column, metric in self._wandb_metrics.items():
            converted[metric] = row.get(column)
        return converted

    def _convert_single_value(self, row: CsvRow, value_column: str, position: Position) -> CsvRow:
        """Convert a row in which one cell names the metric, and another holds its value."""
        value = row.get(value_column)
        filled_name_columns = [column for column in self._name_columns if row.get(column)]
        if not filled_name_columns:
            if value:
                self._collector.warn("this row names no metric, and was left out", position)
            return {}
        name_column = filled_name_columns[0]

        # The other columns are not metrics, but may distinguish this value from others of its step.
        named_fields = self._collector.source.fields
        converted = dict(self._empty_key)
        for column, cell in row.items():
            if column in (name_column, value_column):
                continue
            if column == self.key_column or column in named_fields or describes_row(column, cell):
                converted[column] = cell
        converted[str(row[name_column])] = value
        return converted


@dataclass
class _State:
    layout: _Layout | None = None  # of the latest header


def _requested_spellings(header: list[str], requested: set[str]) -> dict[str, str]:
    """Return each column's name as it was asked for, since people retype a header in another case.

    If case alone distinguishes two columns or two requested names, all names stay as they are.
    """
    columns = [name for name in header if name]
    requested_by_lower_case = {name.lower(): name for name in requested}
    distinct_columns = {name.lower() for name in columns}
    if len(distinct_columns) < len(columns) or len(requested_by_lower_case) < len(requested):
        return {name: name for name in columns}
    return {name: requested_by_lower_case.get(name.lower(), name) for name in columns}


def _key_column(names: list[str]) -> str | None:
    """Return the column of the step or the label. A table with neither may have a row for each epoch."""
    key_field = find_key_field(names)
    if key_field:
        return key_field
    for name in names:
        if name.lower() == "epoch":
            return name
    return None


def has_any_column(head: str, columns: Collection[str]) -> bool:
    """Return whether a text starts with a table that has one of these columns."""
    return has_header(head, lambda names: any(name in columns for name in names))


def _recognises(head: str) -> bool:
    return has_header(head, lambda names: _key_column(names) is not None)


def _read(cursor: Cursor, collector: Collector) -> None:
    source = collector.source
    expected_columns = set(source.fields)
    if source.step == IN_ORDER:
        expected_columns |= collector.requested_names

    def is_header(names: list[str]) -> bool:
        return _key_column(names) is not None or not expected_columns.isdisjoint(names)

    table = cursor.state(CsvTable)
    state = cursor.state(_State)
    for position, row in read_rows(cursor, collector, is_header, _HEADER_DESCRIPTION):
        if state.layout is None or state.layout.header is not table.column_names:
            state.layout = _Layout(table.column_names, collector, Position(cursor.file))

        # A logger writes its header again when the trainer restarts.
        context = NO_CONTEXT
        if table.later_headers:
            context = RowContext(launch=(str(table.later_headers),))
        default_key = None
        if not source.label:
            default_key = state.layout.key_column
        cells = state.layout.convert(row, position)
        add_row(cells, collector, position, file_context=context, default_key=default_key)


FORMAT = Format(
    name="csv",
    recognises=_recognises,
    read=_read,
    is_log=False,
    file_glob="*.csv",
    has_fields=True,
    priority=20,
    may_begin_log=True,
)
