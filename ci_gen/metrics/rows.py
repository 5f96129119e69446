"""What JSON Lines, CSV and patterns share: a row of named cells, of which one may be the step or label."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.json_values import BadValue, number, whole_number
from ci_gen.base.series import Key
from ci_gen.metrics.collector import Collector

# In order of preference, and in any case.
KEY_NAMES = ("step", "global_step", "_step", "iteration", "iter", "label")


def key_name(names: Iterable[str]) -> str | None:
    by_folded = {name.lower(): name for name in names}
    return next((by_folded[name] for name in KEY_NAMES if name in by_folded), None)


def add_row(row: Mapping[str, Any], into: Collector, position: Position) -> None:
    """A cell of None was not logged."""
    keyed_by = "step" if "step" in row else key_name(row)
    cells = {}
    for name, cell in row.items():
        if cell is None or name == keyed_by or not into.wants(name):
            continue
        try:
            cells[name] = number(cell, "this line")
        except BadValue as error:
            if into.requires(name):
                raise bad_input(
                    f"'{name}' {error}", "Write a plain number, such as 10.8.", position
                ) from None
    if cells:
        key = _key(keyed_by, row[keyed_by], position) if keyed_by else None
        for name, value in cells.items():
            into.add(name, key, value)


def _key(name: str, cell: Any, position: Position) -> Key | None:
    if name.lower() == "label":
        return None if cell is None else str(cell)
    try:
        return whole_number(cell, "the step")
    except BadValue as error:
        raise bad_input(f"this line {error}", "Give each line of values its step.", position) from None
