"""Where every reader puts what it finds, value by value or as a row of named cells."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.json_forms import BadValue, number, whole_number
from ci_gen.metrics.series import WHOLE_RUN, Key, Measurements, Precision, Series, Value, is_finite

_NAMES_REMEMBERED = 1000


@dataclass(frozen=True)
class Source:
    """Where a run's metrics are, and which of them are wanted."""

    format: str | None = None
    path: str | None = None
    patterns: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    metrics: tuple[str, ...] = ()  # none stands for all


class Collector:
    """Renames, drops what is not wanted, and settles restarts and repeated labels."""

    def __init__(self, source: Source) -> None:
        self._wanted = frozenset(source.metrics) or None
        self._rename = dict(source.rename)
        self._stepped: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._not_finite: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._labelled: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
        self._unkeyed: defaultdict[str, list[float]] = defaultdict(list)
        self._whole: dict[str, Series] = {}
        self._others: dict[str, None] = {}
        self._restarts: set[int] = set()
        self.float32: set[str] = set()
        self.warnings: list[str] = []

    @property
    def source_names(self) -> set[str] | None:
        """What is wanted, under the source's own names. None stands for everything."""
        return None if self._wanted is None else {*self._wanted, *self._rename}

    def wants(self, name: str) -> bool:
        if self._wanted is None or self._rename.get(name, name) in self._wanted:
            return True
        if len(self._others) < _NAMES_REMEMBERED:
            self._others[name] = None
        return False

    def requires(self, name: str) -> bool:
        """Whether it was asked for by name, so that a value that is no number is an error."""
        return self._wanted is not None and self.wants(name)

    def add(self, name: str, key: Key | None, value: float, *, in_order: bool = False) -> None:
        """A step that comes again is a restart. With `in_order`, so is any step that goes back."""
        if not self.wants(name):
            return
        if key is None:
            self._unkeyed[name].append(value)
        elif isinstance(key, str):
            self._labelled[name].setdefault(key, []).append(value)
        else:
            values = self._stepped[name]
            if in_order or key in values:
                while values and next(reversed(values)) >= key:
                    if values.popitem()[0] > key:
                        self._restarts.add(key)
            values[key] = value
            if not math.isfinite(value):
                self._not_finite[name][key] = value

    def keep_names(self) -> None:
        """For a source that has been through the renaming already."""
        self._rename = {}

    def add_series(self, name: str, series: Series) -> None:
        self._whole[name] = series

    def finish(self) -> Measurements:
        found: dict[str, Series] = {}
        for name, numbers in self._unkeyed.items():
            found[name] = Series({WHOLE_RUN: numbers[0]} if len(numbers) == 1 else _numbered(numbers))
        for name, samples in self._labelled.items():
            found[name] = Series({label: _median(numbers) for label, numbers in samples.items()})
        for name, values in self._stepped.items():
            if name in found and not all(map(is_finite, found[name].values.values())):
                continue  # a NaN counts even where it has no step
            values.update(self._not_finite[name])  # running the steps again does not undo a NaN
            found[name] = Series({step: values[step] for step in sorted(values)})
        for name in self.float32 & found.keys():
            precision: Precision = "float32"
            found[name] = replace(found[name], precision=precision)
        if self._restarts:
            self.warnings.append(f"the run went back to step {min(self._restarts)}; the later values count")
        renamed = {self._rename.get(name, name): series for name, series in (found | self._whole).items()}
        return Measurements(renamed, tuple(self.warnings), tuple(self._others))


def _numbered(numbers: list[float]) -> dict[Key, Value]:
    return dict(enumerate(numbers, 1))


def _median(numbers: list[float]) -> float:
    import statistics

    return next((number for number in numbers if not math.isfinite(number)), statistics.median(numbers))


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
