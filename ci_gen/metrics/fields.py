"""The fields of rows: which one is the step or the label, and which rows METRIC_SOURCE selects by them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.text import list_some, matches
from ci_gen.metrics.source import Source

# The names that mark a field as the step or the label, in order of preference. Case does not matter.
_KEY_NAMES = (
    "step",
    "global_step",
    "_step",
    "iteration",
    "iter",
    "label",
    "train/global_step",
    "trainer/global_step",
)
_COUNTER_NAME = re.compile(
    r"(?i)(^|[\W_])(steps?|iters?|iterations?|epochs?|updates?)([\W_](idx|num|no|count))?$"
)
# How many field names, and how many values of a field, are remembered for messages.
_MAX_REMEMBERED = 200


def find_key_field(names: Iterable[str]) -> str | None:
    """Return the field whose name marks it as the step or the label."""
    by_lower_case = {name.lower(): name for name in names}
    for key_name in _KEY_NAMES:
        if key_name in by_lower_case:
            return by_lower_case[key_name]
    return None


def flatten(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row with the fields of nested objects under dotted names, such as `data.loss`."""
    flat: dict[str, Any] = {}
    pending = deque([("", row)])
    while pending:
        prefix, fields = pending.popleft()
        for name, cell in fields.items():
            if isinstance(cell, dict):
                pending.append((f"{prefix}{name}.", cell))
            else:
                flat.setdefault(prefix + name, cell)
    return flat


def to_number(text: str) -> float | None:
    """Return the number in a text, or None if it is not one."""
    try:
        return float(text)
    except ValueError:
        return None


def label_of(row: Mapping[str, Any], fields: Iterable[str]) -> str | None:
    """Return the label that these fields give a row, such as `decode` or `decode batch_size=8`."""
    texts = {name: _cell_text(row[name]) for name in fields if row.get(name) is not None}
    if len(texts) == 1:
        (label,) = texts.values()
        return label

    words = []
    for name, text in texts.items():
        if to_number(text) is None:
            words.append(text)
        else:
            words.append(f"{name}={text}")
    return " ".join(words) or None


def _cell_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell)


class RowSelector:
    """Selects a file's rows by `where`, and remembers enough of them to explain a setting that fits none."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # These dictionaries serve as ordered sets.
        self._field_names: dict[str, None] = {}
        self._values_of_where_fields: dict[str, dict[str, None]] = {name: {} for name, _ in source.where}
        self._has_selected_a_row = False
        self._rows_without_key = 0
        # The latest value of each field that has risen in every row without a key.
        self._counters: dict[str, float] | None = None
        self.key_field: str | None = None  # the first field that was taken as the key because of its name

    @property
    def counter_field(self) -> str | None:
        """A field such as `current_steps` that counts the rows without a step. Epochs are the last choice."""
        if self._rows_without_key < 2 or not self._counters:
            return None
        return min(self._counters, key=lambda name: "epoch" in name.lower())

    def selects(self, row: Mapping[str, Any]) -> bool:
        """Return whether the row matches `where`, and remember its fields."""
        if len(self._field_names) < _MAX_REMEMBERED:
            for name, cell in row.items():
                if cell is not None:
                    self._field_names[name] = None

        is_selected = True
        for name, allowed_values in self._source.where:
            if row.get(name) is None:
                is_selected = False
                continue
            self._field_names[name] = None
            text = _cell_text(row[name])
            if len(self._values_of_where_fields[name]) < _MAX_REMEMBERED:
                self._values_of_where_fields[name][text] = None
            if is_selected:
                is_selected = any(_matches_value(text, allowed) for allowed in allowed_values)

        if is_selected:
            self._has_selected_a_row = True
        return is_selected

    def note_key_field(self, name: str | None) -> None:
        """Remember the field that was taken as the step or the label, if it is the first."""
        if not self.key_field:
            self.key_field = name

    def note_row_without_key(self, row: Mapping[str, Any]) -> None:
        """Count a row that has no step and no label, and track the fields that may count such rows."""
        self._rows_without_key += 1
        previous = self._counters
        if previous is None:
            candidates = [name for name in row if _COUNTER_NAME.search(name)]
        else:
            candidates = list(previous)

        self._counters = {}
        for name in candidates:
            count = to_number(str(row.get(name)))
            if count is None or not count.is_integer():
                continue
            if previous is None or count > previous[name]:
                self._counters[name] = count

    def check_key_fields_exist(self, position: Position) -> None:
        """Raise if no row had a field that METRIC_SOURCE gives as the step or the label."""
        knows_all_fields = 0 < len(self._field_names) < _MAX_REMEMBERED
        if not knows_all_fields:
            return
        for name in (self._source.step_field, *self._source.label):
            if name and name not in self._field_names:
                hint = suggest(name, self._field_names, "The rows have")
                raise bad_input(f"no row has the field '{name}' that METRIC_SOURCE names", hint, position)

    def hints(self) -> Iterator[str]:
        """Yield advice on a field that could be the step, and on a `where` that selected no row."""
        counter = self.counter_field
        if counter and not self._source.step:
            yield (
                "its rows are numbered from 1, since they have no step. "
                f"To go by '{counter}', add 'METRIC_SOURCE: {{step: {counter}}}'."
            )
        if self._has_selected_a_row or not self._field_names:
            return
        for name, values in self._values_of_where_fields.items():
            if values:
                yield f"no row matches 'where'. The values of '{name}' are {list_some(values, 8)}."
            else:
                hint = suggest(name, self._field_names, "The rows have")
                yield f"no row has the field '{name}' of 'where'. {hint}"


def _matches_value(text: str, allowed: str) -> bool:
    """Return whether a cell matches a value of `where`: as a glob, as a boolean or as a number."""
    if matches(text, allowed):
        return True
    if text.lower() in ("true", "false"):
        return text.lower() == allowed.lower()
    number = to_number(text)
    return number is not None and number == to_number(allowed)
