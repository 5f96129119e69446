"""Describes how two curves differ: by scatter or to one side, and from the first step or a later one."""

from __future__ import annotations

import enum
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import percent
from ci_gen.metrics.series import Key

NEGLIGIBLE = 1e-5  # a mean change below this is neither better nor worse
_MIN_DIFFERING_STEPS = 5  # fewer lie on one side by chance too often
_STEADY_NET_SHARE = 0.8  # in a steady shift, the net change is at least this share of all change
_STEADY_STEP_SHARE = 2 / 3  # and at least this share of the late steps lie on its side


class Shape(enum.Enum):
    """Where a curve lies relative to the expected one."""

    SCATTER = "scatter"
    ABOVE = "above"
    BELOW = "below"
    FEW = "few"  # too few steps differ to tell


@dataclass(frozen=True)
class Difference:
    """How a curve differs from the expected one. Changes are fractions of the expected value."""

    shape: Shape
    begins: int  # the first step that differs
    from_start: bool  # that is the first step that was compared
    mean: float  # the mean change with its sign, over the second half of the steps from `begins` on
    largest: float  # the largest change, without its sign

    @property
    def is_steady(self) -> bool:
        return self.shape in (Shape.ABOVE, Shape.BELOW)

    @property
    def words(self) -> str:
        """The difference as a phrase, such as "steadily above, typically by 2%, from step 30"."""
        start = "from the first step" if self.from_start else f"from step {self.begins}"
        if self.is_steady:
            return f"steadily {self.shape.value}, typically by {percent(abs(self.mean))}, {start}"
        if self.shape is Shape.SCATTER:
            return f"above and below, by up to {percent(self.largest)}, {start}"
        return f"at a few steps, by up to {percent(self.largest)}, {start}"


def difference_of(
    keys: Sequence[Key], expected: Sequence[float], actual: Sequence[float]
) -> Difference | None:
    """Return how two curves differ, or None if they are equal or have labels in place of steps."""
    first = _first_differing_index(expected, actual)
    if first is None:
        return None
    first_step = keys[first]
    if not isinstance(first_step, int):
        return None

    pairs = zip(expected[first:], actual[first:], strict=True)
    changes = [(new - old) / (abs(old) or abs(new) or 1) for old, new in pairs]
    late_changes = changes[len(changes) // 2 :]
    late_mean = sum(late_changes) / len(late_changes)
    return Difference(
        shape=_classify(changes, late_changes, late_mean),
        begins=first_step,
        from_start=first == 0,
        mean=late_mean,
        largest=max(map(abs, changes)),
    )


def _first_differing_index(expected: Sequence[float], actual: Sequence[float]) -> int | None:
    # Iterators keep the loop in C, since a curve may have a million steps.
    differs = map(operator.ne, expected, actual)
    differing_indexes = itertools.compress(itertools.count(), differs)
    return next(differing_indexes, None)


def _classify(changes: Sequence[float], late_changes: Sequence[float], late_mean: float) -> Shape:
    """Return the shape of the relative changes. `late_changes` is their second half."""
    differing_steps = len(changes) - changes.count(0)
    if differing_steps < _MIN_DIFFERING_STEPS:
        return Shape.FEW

    net_change = sum(changes)
    is_one_sided = abs(net_change) >= _STEADY_NET_SHARE * sum(map(abs, changes))
    if not is_one_sided:
        return Shape.SCATTER

    # One spike can outweigh all other steps, and a change can die away. Neither is steady.
    sign = math.copysign(1, net_change)
    late_steps_on_side = sum(sign * change > 0 for change in late_changes)
    is_steady = late_steps_on_side >= _STEADY_STEP_SHARE * len(late_changes) and sign * late_mean > 0
    if not is_steady:
        return Shape.SCATTER
    return Shape.ABOVE if net_change > 0 else Shape.BELOW
