"""CSV with a step or label column, and either a column for each metric or a row for each value."""

from __future__ import annotations

from pathlib import Path

from ci_gen.metrics import table
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.rows import add_row, key_name


def recognises(head: str) -> bool:
    return table.has_header(head, key_name)


def read(path: Path, into: Collector) -> None:
    # People retype a spreadsheet's header in another case.
    spelling = {name.lower(): name for name in into.source_names or ()}
    for position, row in table.rows(path, key_name, "a 'step' or 'label' column and the metrics"):
        folded = {name.lower(): cell for name, cell in row.items()}
        metric, keyed_by = folded.get("tag") or folded.get("metric") or folded.get("name"), key_name(row)
        if metric and keyed_by and "value" in folded:
            row = {keyed_by: row[keyed_by], metric: folded["value"]}
        elif len(folded) == len(row) and len(spelling) == len(into.source_names or ()):
            row = {spelling.get(name.lower(), name): cell for name, cell in row.items()}
        add_row(row, into, position)
