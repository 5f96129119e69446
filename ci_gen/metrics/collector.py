"""Where every reader puts what it finds, value by value or as a row of named cells."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.text import some
from ci_gen.metrics import repeated
from ci_gen.metrics.series import WHOLE_RUN, Key, Measurements, Series, is_finite, is_rising

_NAMES_REMEMBERED = 1000


@dataclass(frozen=True)
class Source:
    """Where a run's metrics are, and which of them are wanted."""

    format: str | None = None
    path: str | None = None
    patterns: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    metrics: tuple[str, ...] = ()  # none stands for all
    unsigned: tuple[str, ...] = ()  # those of them that no sound measurement makes negative
    platform: str | None = None  # the part of a baselines file
    resumed_at: int | None = None  # the step of the checkpoint that the run was given


class Collector:
    """Keeps what is wanted, under the source's own names, and notes what it leaves out."""

    def __init__(self, source: Source, where: str) -> None:
        self.source, self.where = source, where
        self._wanted = frozenset(source.metrics) or None
        self._rename = dict(source.rename)
        self.stepped: defaultdict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        self._labelled: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
        self._unkeyed: defaultdict[str, list[float]] = defaultdict(list)
        self._whole: dict[str, Series] = {}
        self._others: dict[str, None] = {}
        self._not_finite: dict[str, Key | None] = {}  # of the others
        self._warnings: dict[str, tuple[Position | None, int]] = {}
        self.skipped: dict[str, None] = {}  # what is there but is no metric
        self.float32: set[str] = set()
        self.averaged: set[str] = set()  # a label that comes again gives their mean, not their median
        self.began = self.ended = 0.0  # by the writer's clock, if the format has one
        self.may_restart = True

    @property
    def source_names(self) -> set[str] | None:
        """What is wanted, under the source's own names. None stands for everything."""
        return None if self._wanted is None else {*self._wanted, *self._rename}

    @property
    def has_only_steps(self) -> bool:
        return not (self._labelled or self._unkeyed or self._whole)

    def renamed(self, name: str) -> str:
        return self._rename.get(name, name)

    def wants(self, name: str) -> bool:
        if self._wanted is None or self._rename.get(name, name) in self._wanted:
            return True
        if len(self._others) < _NAMES_REMEMBERED:
            self._others[name] = None
        return False

    def requires(self, name: str) -> bool:
        """Whether it was asked for by name, so that a value that is no number is an error."""
        return self._wanted is not None and self.wants(name)

    def add(self, name: str, key: Key | None, value: float) -> None:
        if not self.wants(name):
            self.pass_over(name, key, value)
        elif isinstance(key, int):
            steps, values = self.stepped[name]
            steps.append(key)
            values.append(value)
        elif key is None:
            self._unkeyed[name].append(value)
        else:
            self._labelled[name].setdefault(key, []).append(value)

    def pass_over(self, name: str, key: Key | None, value: float) -> None:
        """A value that is not kept is still named if it is not finite."""
        if not math.isfinite(value):
            self._not_finite.setdefault(name, key)

    def add_column(self, name: str, steps: list[int], values: list[float]) -> None:
        if self.wants(name):
            self.stepped[name][0].extend(steps)
            self.stepped[name][1].extend(values)
        elif not math.isfinite(sum(values)):
            for step, value in zip(steps, values, strict=True):
                self.add(name, step, value)

    def add_series(self, name: str, series: Series) -> None:
        if self.wants(name):
            self._whole[name] = series
        elif bad := [key for key, value in series.values.items() if not is_finite(value)]:
            self._not_finite.setdefault(name, bad[0])

    def add_text(self, name: str, key: Key | None, text: str, position: Position) -> None:
        """A field of a log line, which another process may have printed into."""
        try:
            self.add(name, key, float(text))
        except ValueError:
            if self.wants(name):
                self.warn(f"'{name}' has no readable number here, and was left out", position)

    def warn(self, message: str, position: Position | None = None) -> None:
        """A message that comes again is counted."""
        first, count = self._warnings.get(message, (position, 0))
        self._warnings[message] = first, count + 1

    def keep_names(self) -> None:
        """For a source that has been through the renaming already."""
        self._rename = {}

    def extend(self, later: Collector) -> None:
        """Appends another event file of the same run."""
        for name, (steps, values) in later.stepped.items():
            self.stepped[name][0].extend(steps)
            self.stepped[name][1].extend(values)
        self._others |= later._others
        self._not_finite = later._not_finite | self._not_finite
        self._warnings |= later._warnings
        self.skipped |= later.skipped
        self.float32 |= later.float32

    def finish(self) -> Measurements:
        notes: list[str] = []
        found = {
            name: self._series(name, notes) for name in {**self.stepped, **self._labelled, **self._unkeyed}
        }
        series = self._under_new_names(found | self._whole, notes)
        if self._not_finite:
            bad = (
                f"'{name}'" + ("" if key is None else f" {repeated.at([key])}")
                for name, key in self._not_finite.items()
            )
            notes.append(f"NaN or infinity in what is not judged: {some(bad, 5)}")
        warnings = [
            f"{position or self.where}: {message}" + (f" ({count:,} times)" if count > 1 else "")
            for message, (position, count) in self._warnings.items()
        ]
        return Measurements(
            series,
            (*warnings, *(f"{self.where}: {note}" for note in dict.fromkeys(notes))),
            tuple(self._others),
            skipped=tuple(f"{self.where}: {what}" for what in self.skipped),
        )

    def _series(self, name: str, notes: list[str]) -> Series:
        """By step if it has steps, or else by label, or else in the order logged."""
        kinds = []
        if name in self.stepped:
            kinds.append(self._by_step(name, notes))
        if name in self._labelled:
            kinds.append(self._pooled(name, self._labelled[name], name in self.averaged, notes))
        if numbers := self._unkeyed.get(name):
            kinds.append(
                Series({WHOLE_RUN: numbers[0]} if len(numbers) == 1 else dict(enumerate(numbers, 1)))
            )
        if len(kinds) == 1:
            return kinds[0]
        notes.append(f"'{name}' has values with no {'step' if name in self.stepped else 'label'}, left out")
        # A NaN counts even there.
        return min(kinds, key=lambda series: all(map(is_finite, series.values.values())))

    def _by_step(self, name: str, notes: list[str]) -> Series:
        steps, values = self.stepped[name]
        if is_rising(steps):
            return Series(
                dict(zip(steps, values, strict=True)), "float32" if name in self.float32 else "full"
            )
        held, restart = repeated.by_step(steps, values, self.may_restart)
        if restart is not None:
            notes.append(f"the run went back to step {restart}; the later values count")
        series = self._pooled(name, held, True, notes)
        is_as_stored = name in self.float32 and not any(map(repeated.differ, held.values()))
        return replace(series, precision="float32") if is_as_stored else series

    def _pooled(self, name: str, held: Mapping[Any, list[float]], by_mean: bool, notes: list[str]) -> Series:
        if differing := [key for key, numbers in held.items() if repeated.differ(numbers)]:
            notes.append(
                f"'{name}' has several values {repeated.at(differing)}; "
                f"their {'mean' if by_mean else 'median'} counts"
            )
        values = {key: (repeated.mean if by_mean else _median)(held[key]) for key in held}
        if self.renamed(name) in self.source.unsigned and (below := repeated.negatives(held, differing)):
            notes.append(repeated.negative_words(name, below))
            values |= below
        return Series(values)

    def _under_new_names(self, found: Mapping[str, Series], notes: list[str]) -> dict[str, Series]:
        owners: dict[str, str] = {}
        for name in found:
            new = self.renamed(name)
            other = owners.setdefault(new, name)
            if found[other] == found[name] or other == name:
                continue
            if new not in (name, other):
                raise bad_input(
                    f"'{other}' and '{name}' are both renamed to '{new}'",
                    "Rename only one of them in METRIC_SOURCE.",
                    Position(self.where),
                )
            owners[new] = name if other == new else other
            notes.append(f"'{owners[new]}' is renamed to '{new}', whose own values were left out")
        return {new: found[name] for new, name in owners.items()}


def _median(numbers: list[float]) -> float:
    import statistics

    return statistics.median(numbers) if all(map(math.isfinite, numbers)) else repeated.mean(numbers)
