"""A row of named cells, as a line of JSON, a table or a log gives it: its step, and its values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.json_forms import BadValue, number, whole_number
from ci_gen.metrics.lines import Cursor, records_in
from ci_gen.metrics.series import Key

# In order of preference, and in any case.
KEY_NAMES = (
    *("step", "global_step", "_step", "iteration", "iter", "label"),
    *("train/global_step", "trainer/global_step"),
)


def key_name(names: Iterable[str]) -> str | None:
    by_folded = {name.lower(): name for name in names}
    return next((by_folded[name] for name in KEY_NAMES if name in by_folded), None)


def add_row(row: Mapping[str, Any], into: Collector, position: Position) -> None:
    """A cell of None was not logged."""
    keyed_by = "step" if "step" in row else key_name(row)
    cells, bad_others = {}, {}
    for name, cell in row.items():
        if cell is None or name == keyed_by:
            continue
        if not into.wants(name):
            if cell in _NOT_FINITE if type(cell) is str else type(cell) is float and cell - cell != 0:
                bad_others[name] = float(cell)
            elif type(cell) in (dict, list) and _BARE_NOT_FINITE.search(repr(cell)):
                bad_others[name] = math.nan
            continue
        try:
            cells[name] = number(cell, "this line")
        except BadValue as error:
            if into.requires(name):
                raise bad_input(
                    f"'{name}' {error}", "Write a plain number, such as 10.8.", position
                ) from None
            into.skipped[f"'{name}', where it is not a number"] = None
    if cells or bad_others:
        key = _key(keyed_by, row[keyed_by], position, bool(cells)) if keyed_by else None
        for name, value in (cells | bad_others).items():
            into.add(name, key, value)


_BARE_NOT_FINITE = re.compile(r"(?:\[|[:,] )-?(?:nan|inf)[],}]")  # in a list or a map
_NOT_FINITE = frozenset(
    sign + spelt
    for sign in ("", "-", "+")
    for word in ("NaN", "Inf", "Infinity")
    for spelt in (word, word.lower(), word.upper())
)


def _key(name: str, cell: Any, position: Position, is_needed: bool) -> Key | None:
    if name.lower() == "label":
        return None if cell is None else str(cell)
    try:
        return whole_number(cell, "the step")
    except BadValue as error:
        if not is_needed:
            return None
        raise bad_input(f"this line {error}", "Give each line of values its step.", position) from None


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
