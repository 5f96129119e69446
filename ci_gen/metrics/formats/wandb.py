"""Weights & Biases: the columns of a chart's CSV export. Its own run files have no public reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector

NO_READER = "is a W&B run, for which W&B offers no stable reader."
WAYS = "Have the trainer log to TensorBoard too, or run 'wandb sync' and export the chart as CSV."
_ENDS = ("__MIN", "__MAX")


def is_run(head: bytes) -> bool:
    return head.startswith(b":W&B")


def column_names(header: Sequence[str], into: Collector, position: Position) -> dict[str, str]:
    """For an export, each column of values with its name less the run's. Otherwise nothing."""
    wanted = into.source_names or set()
    values = [name for name in header[1:] if name and not name.endswith(_ENDS)]
    has_ranges = any(name.endswith(_ENDS) for name in header)
    if not (has_ranges or header[0] == "Step") or not all(" - " in name for name in values):
        return {}
    if wanted & {*header[1:]}:  # a column that is asked for by its full name
        return {}
    owners: dict[str, str] = {}
    for column in values:
        metric = column.rpartition(" - ")[2]
        if metric != "_step" and into.wants(metric) and owners.setdefault(metric, column) != column:
            raise bad_input(
                f"'{metric}' is in both '{owners[metric]}' and '{column}'",
                "Export one run, or name one of the columns in full.",
                position,
            )
    return {column: column.rpartition(" - ")[2] for column in values if not column.endswith(" - _step")}


def is_sampled(row: Mapping[str, str | None], column: str) -> bool:
    """Whether the value stands for several, as in a chart of a long run or of a group."""
    return row.get(column + _ENDS[0]) != row.get(column + _ENDS[1])
