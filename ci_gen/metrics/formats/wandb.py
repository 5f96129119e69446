"""Weights & Biases: the columns of a chart's CSV export. Its own run files have no public reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector

NO_READER = "is a W&B run, for which W&B offers no stable reader"
ALTERNATIVES = "Have the trainer log to TensorBoard too, or run 'wandb sync' and export the chart as CSV."

# An export names a column "RUN - METRIC", and may add one each for the lowest and highest merged value.
_SEPARATOR = " - "
_MIN_SUFFIX = "__MIN"
_MAX_SUFFIX = "__MAX"
_RANGE_SUFFIXES = (_MIN_SUFFIX, _MAX_SUFFIX)


def is_run_file(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is W&B's own record of a run."""
    return head.startswith(b":W&B")


def metrics_by_column(header: Sequence[str], collector: Collector, position: Position) -> dict[str, str]:
    """Return the metric in each column of an export, or nothing if the table is to be read as plain CSV."""
    value_columns = [name for name in header[1:] if name and not name.endswith(_RANGE_SUFFIXES)]
    has_ranges = any(name.endswith(_RANGE_SUFFIXES) for name in header)
    if not has_ranges and header[0] != "Step":
        return {}
    if not all(_SEPARATOR in column for column in value_columns):
        return {}
    if not collector.requested_names.isdisjoint(header[1:]):
        return {}  # A column is asked for by its full name.

    metrics = {}
    first_columns: dict[str, str] = {}
    for column in value_columns:
        metric = column.rpartition(_SEPARATOR)[2]
        if metric == "_step":
            continue
        metrics[column] = metric
        first_column = first_columns.setdefault(metric, column)
        if collector.wants(metric) and first_column != column:
            raise bad_input(
                f"'{metric}' is in both '{first_column}' and '{column}'",
                "Export one run, or name one of the columns in full.",
                position,
            )
    return metrics


def is_merged_value(row: Mapping[str, str | None], column: str) -> bool:
    """Return whether a cell stands for several values, as in a chart of a long run or of a group."""
    return row.get(column + _MIN_SUFFIX) != row.get(column + _MAX_SUFFIX)
