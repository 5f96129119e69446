"""Measured values: named series, keyed by step or by label."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from ci_gen.base.errors import Problem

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
    unit: str | None = None  # where the log named one beside the numbers
    ranks: int | None = None  # how many values made each one; None where one writer was all that was seen
    skipped_steps: tuple[int, ...] = ()  # those of `unlogged` at which the trainer logged NaN or infinity
    incomplete_from: Key | None = field(default=None, compare=False)  # the first key that lacks a rank

    @property
    def steps(self) -> list[int]:
        return [] if self.is_labelled else cast("list[int]", list(self.values))

    @property
    def is_labelled(self) -> bool:
        return isinstance(next(iter(self.values), 0), str)

    @property
    def listed_steps(self) -> list[int]:
        """With those that have no value."""
        unlogged = [key for key in self.unlogged if isinstance(key, int)]
        return sorted(self.steps + unlogged) if unlogged else self.steps

    def as_steps(self) -> Series:
        """Labels that are all whole numbers, taken as steps. Any other series stays as it is."""
        if not self.is_labelled or not all(is_step(str(key)) for key in self.values):
            return self
        ordered = sorted(self.values, key=float)
        return replace(self, values={int(float(key)): self.values[key] for key in ordered})


@dataclass(frozen=True)
class Measurements:
    series: Mapping[str, Series] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # names that the source has too, but that nobody asked for
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)  # for each metric
    hints: tuple[str, ...] = ()  # where a metric is missing: what was found, and how to read it
    skipped: tuple[str, ...] = ()  # what the files hold that is no metric
    ambiguous: Mapping[str, Problem] = field(
        default_factory=dict
    )  # left out, where none was asked for by name
    subject: Mapping[str, str] = field(
        default_factory=dict, compare=False
    )  # fields that name what it measures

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
        """Logged only every nth step, such a run has no step 0: it has n - 1, 2n - 1 and so on."""
        if any(0 in series.values or 0 in series.unlogged for series in self.series.values()):
            return True
        stepped = (series for series in self.series.values() if not series.sampling)
        steps = max((series.listed_steps for series in stepped), key=len, default=[])
        interval = steps[1] - steps[0] if steps[1:] else 1
        return interval > 1 and all((step + 1) % interval == 0 for step in steps)

    def ends_before(self, train_steps: int) -> bool:
        """Whether a run of that many steps would have logged more. One may log only every nth step."""
        ends = [series.listed_steps[-3:] for series in self.series.values() if not series.sampling]
        steps = max(ends, key=lambda some: some[-1:], default=[])
        interval = max((later - earlier for earlier, later in itertools.pairwise(steps)), default=1)
        return bool(steps) and steps[-1] + interval <= train_steps - self.counts_from_zero


def is_rising(steps: Sequence[int]) -> bool:
    return all(map(operator.lt, steps, itertools.islice(steps, 1, None)))


def is_step(text: str) -> bool:
    return text.removesuffix(".0").isdecimal() and len(text) < 16


def is_finite(value: Value) -> bool:
    if isinstance(value, (float, int)):
        return math.isfinite(value)
    if isinstance(value, str):
        return True
    if isinstance(value, tuple):
        return all(map(math.isfinite, value))
    return all(is_finite(experts) for layers in value.values() for experts in layers)


def gathered(
    series: Mapping[str, Series], parts: Collection[Measurements], warnings: Iterable[str] = ()
) -> Measurements:
    """These series, with all that the parts which they came from have to say."""

    def each(field_: Callable[[Measurements], Iterable[str]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for part in parts for item in field_(part)))

    sources = {
        name: tuple(dict.fromkeys(source for part in parts for source in part.sources.get(name, ())))
        for name in series
    }
    return Measurements(
        series,
        (*each(lambda part: part.warnings), *warnings),
        each(lambda part: part.others),
        sources,
        each(lambda part: part.hints),
        each(lambda part: part.skipped),
        {name: problem for part in parts for name, problem in part.ambiguous.items()},
        {name: value for part in parts for name, value in part.subject.items()},
    )


def join(windows: Sequence[Measurements]) -> Measurements:
    """One run from its consecutive parts. Each replaces what earlier ones had from its first step on."""
    joined: dict[str, Series] = {}
    warnings = []
    for name, series in (item for window in windows for item in window.series.items()):
        before = joined.get(name)
        if before is None or not series.values:
            joined[name] = before or series
            continue
        first = next(iter(series.values))
        values = {
            key: value
            for key, value in before.values.items()
            if type(key) is type(first) and not (isinstance(first, int) and int(key) >= first)
        }
        values.update(series.values)
        # Running the steps again does not undo a NaN.
        values.update({key: value for key, value in before.values.items() if not is_finite(value)})
        if any(values.get(key) != value for key, value in before.values.items() if is_finite(value)):
            where = f"went back to step {first}" if isinstance(first, int) else f"measured '{name}' again"
            warnings.append(f"a later window {where}; the later values count")
        if all(isinstance(key, int) for key in values):
            values = {key: values[key] for key in sorted(values)}
        joined[name] = replace(series, values=values)
    return gathered(joined, windows, dict.fromkeys(warnings))
