"""Where a run's metrics are, which of them are wanted, and what a reader must know about each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

IN_ORDER = "in order"  # as the step: values are numbered as they were logged


@dataclass(frozen=True)
class Traits:
    """What a metric's rule means for reading it."""

    kind: str = "other"  # as in CHECKS
    worst: Literal["highest", "lowest"] | None = None  # which rank counts; None stands for their mean
    can_be_negative: bool = True
    is_aggregated: bool = False  # a statistic is judged, and not each value


def _plain_traits(_: str) -> Traits:
    return Traits()


@dataclass(frozen=True)
class Source:
    """The settings of METRIC_SOURCE, and what the caller wants of it."""

    format: str | None = None
    path: str | None = None
    patterns: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    step: str | None = None
    label: tuple[str, ...] = ()
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each field with the values or globs that count
    metrics: tuple[str, ...] = ()  # none stands for all
    platform: str | None = None  # the part of a baselines file
    resumed_at: int | None = None  # the step of the checkpoint that the run was given
    traits_of: Callable[[str], Traits] = field(default=_plain_traits, compare=False, repr=False)

    @property
    def step_field(self) -> str | None:
        return None if self.step == IN_ORDER else self.step

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that these settings name. Only a format that has rows can have them."""
        step = [self.step_field] if self.step_field else []
        filtered = [name for name, _ in self.where]
        return (*step, *self.label, *filtered)
