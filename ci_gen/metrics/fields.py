"""The fields of rows: nested ones under dotted names, and those that METRIC_SOURCE selects rows by."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.text import matches, some
from ci_gen.metrics.lines import to_number
from ci_gen.metrics.source import Source

# In order of preference, and in any case.
STEP_NAMES = ("step", "global_step", "_step", "iteration", "iter")
KEY_NAMES = (*STEP_NAMES, "label", "train/global_step", "trainer/global_step")
_COUNTER = re.compile(r"(?i)(^|[\W_])(steps?|iters?|iterations?|epochs?|updates?)([\W_](idx|num|no|count))?$")
_REMEMBERED = 200


def key_name(names: Iterable[str]) -> str | None:
    """Return the field that is the step or the label by its name."""
    by_folded = {name.lower(): name for name in names}
    return next((by_folded[name] for name in KEY_NAMES if name in by_folded), None)


def flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row with the fields of nested objects under dotted names, such as `data.loss`."""
    flat: dict[str, Any] = {}
    pending = [("", row)]
    for prefix, fields in pending:  # the list grows meanwhile
        for name, cell in fields.items():
            if isinstance(cell, dict):
                pending.append((f"{prefix}{name}.", cell))
            else:
                flat.setdefault(prefix + name, cell)
    return flat


def as_text(cell: Any) -> str:
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def label_of(row: Mapping[str, Any], fields: Iterable[str]) -> str | None:
    """Return the name that these fields give a row. Among several, a number keeps its field's name."""
    present = {name: as_text(row[name]) for name in fields if row.get(name) is not None}
    if len(present) == 1:
        return next(iter(present.values()))
    words = (text if to_number(text) is None else f"{name}={text}" for name, text in present.items())
    return " ".join(words) or None


class FieldsSeen:
    """Selects a file's rows, and remembers enough of them to explain a setting that fits none."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._names: dict[str, None] = {}
        self._filtered_values: dict[str, dict[str, None]] = {name: {} for name, _ in source.where}
        self._has_selected = False
        self._last_counts: dict[str, float] | None = None  # of the fields that have risen in every row
        self._rows_without_key = 0
        self.key: str | None = None  # the field that was taken as the step or label by its name

    @property
    def counter(self) -> str | None:
        """A field that counts the rows that have no step, as `current_steps` does."""
        if self._rows_without_key < 2 or not self._last_counts:
            return None
        return min(self._last_counts, key=lambda name: "epoch" in name.lower())

    def selects(self, row: Mapping[str, Any]) -> bool:
        """Say whether the row counts under `where`."""
        if len(self._names) < _REMEMBERED:
            self._names.update(dict.fromkeys(name for name, cell in row.items() if cell is not None))
        is_selected = True
        for name, allowed in self._source.where:
            if row.get(name) is None:
                is_selected = False
                continue
            self._names[name] = None
            text = as_text(row[name])
            if len(self._filtered_values[name]) < _REMEMBERED:
                self._filtered_values[name][text] = None
            is_selected = is_selected and any(_is_same(text, wanted) for wanted in allowed)
        self._has_selected = self._has_selected or is_selected
        return is_selected

    def note_row_without_key(self, row: Mapping[str, Any]) -> None:
        self._rows_without_key += 1
        before = self._last_counts
        names = filter(_COUNTER.search, row) if before is None else before
        counts = {}
        for name in names:
            count = to_number(str(row.get(name)))
            if count is not None and count.is_integer() and (before is None or count > before[name]):
                counts[name] = count
        self._last_counts = counts

    def check(self, *, has_values: bool, where: str) -> None:
        """Raise if the values were read without the field that was given as their step or label."""
        if not (has_values and self._names) or len(self._names) >= _REMEMBERED:
            return
        for name in filter(None, (self._source.step_field, *self._source.label)):
            if name not in self._names:
                hint = suggest(name, self._names, "The rows have")
                raise bad_input(
                    f"no row has the field '{name}' that METRIC_SOURCE names", hint, Position(where)
                )

    def hints(self) -> Iterator[str]:
        if self.counter and not self._source.step:
            yield (
                "its rows are numbered from 1, since they have no step. "
                f"To go by '{self.counter}', add 'METRIC_SOURCE: {{step: {self.counter}}}'."
            )
        if self._has_selected or not self._names:
            return
        for name, values in self._filtered_values.items():
            if values:
                yield f"no row matches 'where'. The values of '{name}' are {some(values, 8)}."
            else:
                hint = suggest(name, self._names, "The rows have")
                yield f"no row has the field '{name}' of 'where'. {hint}"


def _is_same(text: str, wanted: str) -> bool:
    if matches(text, wanted) or (text.lower() in ("true", "false") and text.lower() == wanted.lower()):
        return True
    return to_number(text) is not None and to_number(text) == to_number(wanted)
