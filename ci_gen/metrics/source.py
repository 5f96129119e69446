"""Where a run's metrics are, which of them are wanted, and what a reader must know about each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

# The value of `step` that numbers the values in the order in which they were logged.
IN_ORDER = "in order"


@dataclass(frozen=True)
class Traits:
    """The parts of a metric's rule that affect how it is read."""

    kind: str = "other"  # as in CHECKS
    worst: Literal["highest", "lowest"] | None = None  # which rank's value counts; None means their mean
    can_be_negative: bool = True
    is_aggregated: bool = False  # a statistic of the values is judged, and not each value


def _default_traits(_metric: str) -> Traits:
    return Traits()


@dataclass(frozen=True)
class Source:
    """The settings of METRIC_SOURCE, and what the caller wants to read."""

    format: str | None = None
    path: str | None = None
    patterns: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()  # (name in the file, name to use instead)
    step: str | None = None  # the field that holds the step, or IN_ORDER
    label: tuple[str, ...] = ()  # the fields that name a row
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()  # (field, the values or globs that select a row)
    metrics: tuple[str, ...] = ()  # empty means all
    platform: str | None = None  # which part of a baselines file to read
    resumed_at: int | None = None  # the step of the checkpoint that the run was given
    traits_of: Callable[[str], Traits] = field(default=_default_traits, compare=False, repr=False)

    @property
    def step_field(self) -> str | None:
        """The field that holds the step, if the settings name one."""
        if self.step == IN_ORDER:
            return None
        return self.step

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that `step`, `label` and `where` name. Only a format with rows can have them."""
        fields = self.label
        if self.step_field:
            fields = (self.step_field, *fields)
        for name, _ in self.where:
            fields += (name,)
        return fields
