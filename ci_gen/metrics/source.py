"""Where a run's metrics are, which of them are wanted, and what a reader must know about each."""

from __future__ import annotations

import re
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

    def for_unprinted_metrics(self) -> Source | None:
        """Return a source that reads the usual files, for the wanted metrics that no pattern has a group for.

        Many trainers print their loss, and write their evaluations to TensorBoard.
        """
        if not self.patterns or self.path:
            return None
        new_name_of = dict(self.rename)
        groups: set[str] = set()
        for expression in self.patterns:
            groups.update(re.compile(expression).groupindex)
        printed = {new_name_of.get(group, group) for group in groups}
        has_label = bool(self.label) or "label" in groups

        unprinted = []
        for name in self.metrics:
            # With a label, a group gives names such as "train/loss".
            is_labelled_group = has_label and name.rpartition("/")[2] in printed
            is_renamed_label = has_label and name in new_name_of.values()
            if name not in printed and not is_labelled_group and not is_renamed_label:
                unprinted.append(name)
        if not unprinted:
            return None
        return Source(
            rename=self.rename, metrics=tuple(unprinted), resumed_at=self.resumed_at, traits_of=self.traits_of
        )
