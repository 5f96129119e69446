"""Measured values: named series, keyed by step or by label."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from ci_gen.base.errors import Problem

# A step or a label.
Key = int | str
# For each token's index, the sorted experts of each layer.
Routing = Mapping[int, tuple[tuple[float, ...], ...]]
Value = float | str | tuple[float, ...] | Routing
# An integer is a number of decimals.
Precision = int | Literal["float32", "full"]

# The label of a value that a run has only once.
WHOLE_RUN = "run"

_MAX_STEP_CHARACTERS = 15


@dataclass(frozen=True)
class Sampling:
    """Marks a series that was stored as a list. Its keys count logged values from 1, not steps."""

    start: int
    interval: int
    logged: int


@dataclass(frozen=True)
class Series:
    """The values of one metric."""

    values: Mapping[Key, Value]  # all keys are steps, in rising order, or all are labels
    precision: Precision = "full"
    unlogged: tuple[Key, ...] = ()  # listed in the file, but without a value
    sampling: Sampling | None = None
    unit: str | None = None  # if the log named one beside the numbers
    ranks: int | None = None  # how many values were merged into each one; None if one writer was seen
    skipped_steps: tuple[int, ...] = ()  # those of `unlogged` at which the trainer logged NaN or infinity
    incomplete_from: Key | None = field(default=None, compare=False)  # the first key that lacks a rank

    @property
    def steps(self) -> list[int]:
        """The steps that have a value. A labelled series has none."""
        if self.is_labelled:
            return []
        return cast("list[int]", list(self.values))

    @property
    def is_labelled(self) -> bool:
        """Whether the keys are labels rather than steps."""
        first_key = next(iter(self.values), None)
        return isinstance(first_key, str)

    @property
    def listed_steps(self) -> list[int]:
        """All steps, including those that have no value."""
        unlogged_steps = [key for key in self.unlogged if isinstance(key, int)]
        if not unlogged_steps:
            return self.steps
        return sorted(self.steps + unlogged_steps)

    def last_steps(self, count: int) -> list[int]:
        """Return the last `count` of `steps`, without copying all those of a long curve."""
        if self.is_labelled:
            return []
        by_step = cast("dict[int, Value]", self.values)
        return sorted(itertools.islice(reversed(by_step), count))

    def last_listed_steps(self, count: int) -> list[int]:
        """Return the last `count` of `listed_steps`, likewise."""
        unlogged_steps = [key for key in self.unlogged if isinstance(key, int)]
        return sorted(self.last_steps(count) + unlogged_steps)[-count:]

    def as_steps(self) -> Series:
        """Return the series keyed by step if all its labels are integers, or else unchanged."""
        if not self.is_labelled or not all(is_step(str(key)) for key in self.values):
            return self
        labels = sorted(self.values, key=float)
        return replace(self, values={int(float(label)): self.values[label] for label in labels})


@dataclass(frozen=True)
class Measurements:
    """The series of one run, and what its reader has to say about them. It is false if it has no values."""

    series: Mapping[str, Series] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # Metrics that the files also have, but that nobody asked for.
    others: tuple[str, ...] = ()
    # For each metric, the files that it came from.
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    # If a metric is missing: what was found instead, and how to read it.
    hints: tuple[str, ...] = ()
    # Descriptions of what the files hold that is not a metric.
    skipped: tuple[str, ...] = ()
    # Metrics that were left out as ambiguous. If one was asked for by name, reading raises instead.
    ambiguous: Mapping[str, Problem] = field(default_factory=dict)
    # The fields that say what was measured, such as the name of a benchmark, with their values.
    subject: Mapping[str, str] = field(default_factory=dict, compare=False)

    def __bool__(self) -> bool:
        return any(series.values for series in self.series.values())

    @property
    def last_step(self) -> int | None:
        """The highest step at which any metric has a value."""
        last_steps: list[int] = []
        for series in self._series_with_true_steps():
            last_steps += series.last_steps(1)
        return max(last_steps, default=None)

    @property
    def first_step(self) -> int | None:
        """The lowest step at which any metric has a value."""
        first_steps: list[int] = []
        for series in self._series_with_true_steps():
            first_steps += series.steps[:1]
        return min(first_steps, default=None)

    @property
    def counts_from_zero(self) -> bool:
        """Whether the trainer numbers its steps from 0.

        If it logs only every nth step, there is no step 0 to see: it logs n - 1, 2n - 1 and so on.
        """
        if any(0 in series.values or 0 in series.unlogged for series in self.series.values()):
            return True
        step_lists = [series.listed_steps for series in self._series_with_true_steps()]
        steps = max(step_lists, key=len, default=[])
        if len(steps) < 2:
            return False
        interval = steps[1] - steps[0]
        return interval > 1 and all((step + 1) % interval == 0 for step in steps)

    def ends_before(self, train_steps: int) -> bool:
        """Return whether a run of that many steps would have logged more. It may log only every nth step."""
        endings = [series.last_listed_steps(3) for series in self._series_with_true_steps()]
        last_steps = max(endings, key=lambda ending: ending[-1:], default=[])
        if not last_steps:
            return False
        gaps = [later - earlier for earlier, later in itertools.pairwise(last_steps)]
        next_logged_step = last_steps[-1] + max(gaps, default=1)
        final_step = train_steps
        if self.counts_from_zero:
            final_step -= 1
        return next_logged_step <= final_step

    def has_all(self, metrics: Iterable[str]) -> bool:
        """Return whether there are values, and a series for each of these metrics."""
        return bool(self) and all(metric in self.series for metric in metrics)

    def _series_with_true_steps(self) -> list[Series]:
        """Return all series but those stored as lists, whose keys are only positions."""
        return [series for series in self.series.values() if not series.sampling]


def is_rising(steps: Sequence[int]) -> bool:
    """Return whether each step is higher than the one before it."""
    following = itertools.islice(steps, 1, None)
    return all(map(operator.lt, steps, following))


def is_step(text: str) -> bool:
    """Return whether a text is a step number, such as `12` or `12.0`."""
    return text.removesuffix(".0").isdecimal() and len(text) <= _MAX_STEP_CHARACTERS


def is_finite(value: Value) -> bool:
    """Return whether a value holds no NaN and no infinity."""
    if isinstance(value, (float, int)):
        return math.isfinite(value)
    if isinstance(value, str):
        return True
    if isinstance(value, tuple):
        return all(map(math.isfinite, value))
    experts_of_all_layers = itertools.chain.from_iterable(value.values())
    return all(map(is_finite, experts_of_all_layers))


def is_same_value(first: Value | None, second: Value | None) -> bool:
    """Return whether two values are equal or both NaN, which alone differs from itself."""
    return first == second or (first != first and second != second)


def with_notes_of(
    series: Mapping[str, Series], parts: Collection[Measurements], warnings: Iterable[str] = ()
) -> Measurements:
    """Return measurements of these series, with the warnings, hints and other notes of all the parts."""
    sources = {}
    for name in series:
        sources[name] = _unique(part.sources.get(name, ()) for part in parts)

    ambiguous: dict[str, Problem] = {}
    subject: dict[str, str] = {}
    for part in parts:
        ambiguous.update(part.ambiguous)
        subject.update(part.subject)

    warnings_of_parts = _unique(part.warnings for part in parts)
    return Measurements(
        series=series,
        warnings=(*warnings_of_parts, *warnings),
        others=_unique(part.others for part in parts),
        sources=sources,
        hints=_unique(part.hints for part in parts),
        skipped=_unique(part.skipped for part in parts),
        ambiguous=ambiguous,
        subject=subject,
    )


def _unique(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Return the texts of all groups in order, each only once."""
    return tuple(dict.fromkeys(itertools.chain.from_iterable(groups)))


def join(windows: Sequence[Measurements]) -> Measurements:
    """Return one run from its consecutive parts. Each replaces the earlier values from its first step on."""
    joined: dict[str, Series] = {}
    warnings = []
    for window in windows:
        for name, later in window.series.items():
            if name not in joined:
                joined[name] = later
                continue
            if not later.values:
                continue
            earlier = joined[name]
            joined[name] = _continue_series(earlier, later)
            if _has_changed_a_value(earlier, joined[name]):
                warnings.append(_overlap_warning(name, later))
    return with_notes_of(joined, windows, dict.fromkeys(warnings))


def _continue_series(earlier: Series, later: Series) -> Series:
    """Return the later series, with the earlier values that it does not replace."""
    first_key = next(iter(later.values))
    values = {}
    for key, value in earlier.values.items():
        if type(key) is not type(first_key):
            continue
        is_replaced = isinstance(first_key, int) and int(key) >= first_key
        if not is_replaced:
            values[key] = value
    values.update(later.values)

    # Running the steps again does not undo a NaN.
    for key, value in earlier.values.items():
        if not is_finite(value):
            values[key] = value

    if all(isinstance(key, int) for key in values):
        values = {key: values[key] for key in sorted(values)}
    return replace(later, values=values)


def _has_changed_a_value(before: Series, after: Series) -> bool:
    """Return whether a finite value of `before` is different or missing in `after`."""
    return any(is_finite(value) and after.values.get(key) != value for key, value in before.values.items())


def _overlap_warning(name: str, later: Series) -> str:
    if later.is_labelled:
        return f"a later window measured '{name}' again; the later values count"
    return f"a later window went back to step {later.steps[0]}; the later values count"
