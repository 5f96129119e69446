"""Measured values: named series, keyed by step or by label."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Key = int | str
Routing = Mapping[int, tuple[tuple[float, ...], ...]]  # for a token's index, each layer's experts, sorted
Value = float | str | tuple[float, ...] | Routing
Precision = int | Literal["float32", "full"]  # a number counts decimals

WHOLE_RUN = "run"  # the label of a value that a run has only once


@dataclass(frozen=True)
class Sampling:
    """Marks a list-form series, whose keys count the logged values from 1 and need not be steps."""

    start: int
    interval: int
    logged: int


@dataclass(frozen=True)
class Series:
    values: Mapping[Key, Value]  # all keys are steps, in rising order, or all are labels
    precision: Precision = "full"
    unlogged: tuple[Key, ...] = ()  # listed in the file, but without a value
    sampling: Sampling | None = None

    @property
    def steps(self) -> list[int]:
        return [key for key in self.values if isinstance(key, int)]

    @property
    def is_labelled(self) -> bool:
        return isinstance(next(iter(self.values), 0), str)

    @property
    def listed_steps(self) -> list[int]:
        """With those that have no value."""
        return sorted(key for key in (*self.values, *self.unlogged) if isinstance(key, int))


@dataclass(frozen=True)
class Measurements:
    series: Mapping[str, Series] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # names that the source has too, but that nobody asked for

    def __bool__(self) -> bool:
        return any(series.values for series in self.series.values())

    @property
    def last_step(self) -> int | None:
        stepped = (series for series in self.series.values() if not series.sampling)
        return max((step for series in stepped for step in series.steps[-1:]), default=None)

    @property
    def first_step(self) -> int | None:
        stepped = (series for series in self.series.values() if not series.sampling)
        return min((step for series in stepped for step in series.steps[:1]), default=None)

    @property
    def counts_from_zero(self) -> bool:
        return any(0 in series.values or 0 in series.unlogged for series in self.series.values())

    def ends_before(self, train_steps: int) -> bool:
        """Whether a run of that many steps would have logged more. One may log only every nth step."""
        ends = [series.listed_steps[-3:] for series in self.series.values() if not series.sampling]
        steps = max(ends, key=lambda some: some[-1:], default=[])
        interval = max((later - earlier for earlier, later in itertools.pairwise(steps)), default=1)
        return bool(steps) and steps[-1] + interval <= train_steps - self.counts_from_zero


def is_finite(value: Value) -> bool:
    if isinstance(value, (float, int)):
        return math.isfinite(value)
    if isinstance(value, str):
        return True
    if isinstance(value, tuple):
        return all(map(math.isfinite, value))
    return all(is_finite(experts) for layers in value.values() for experts in layers)


def join(windows: Sequence[Measurements]) -> Measurements:
    """One run from its consecutive parts. Each replaces what earlier ones had from its first step on."""
    return _combine(windows, restart=True)


def merge(parts: Sequence[Measurements]) -> Measurements:
    """One run from what its ranks logged side by side. Where several have a value, the first one counts."""
    return _combine(parts[::-1], restart=False)


def _combine(parts: Sequence[Measurements], restart: bool) -> Measurements:
    combined: dict[str, Series] = {}
    for part in parts:
        for name, series in part.series.items():
            combined[name] = _overlay(combined[name], series, restart) if name in combined else series
    return Measurements(
        combined,
        tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        tuple(dict.fromkeys(name for part in parts for name in part.others)),
    )


def _overlay(below: Series, above: Series, restart: bool) -> Series:
    if not above.values:
        return below
    first = next(iter(above.values))
    values = {
        key: value
        for key, value in below.values.items()
        if type(key) is type(first) and not (restart and isinstance(first, int) and int(key) >= first)
    }
    values.update(above.values)
    # Running the steps again does not undo a NaN.
    values.update({key: value for key, value in below.values.items() if not is_finite(value)})
    if all(isinstance(key, int) for key in values):
        values = {key: values[key] for key in sorted(values)}
    return replace(above, values=values)
