"""How two curves differ: by scatter or to one side, and from the first step or a later one."""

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
_FEWEST = 5  # differing steps; fewer lie on one side by chance too often
_ONE_SIDED = 0.8  # the net change of a steady shift, as a share of all change
_MOST = 2 / 3  # of the late steps lie on its side


class Shape(enum.Enum):
    SCATTER = "scatter"
    ABOVE = "above"
    BELOW = "below"
    FEW = "few"  # too few steps differ to tell


@dataclass(frozen=True)
class Difference:
    """Changes are fractions of the expected value."""

    shape: Shape
    begins: int  # the first step that differs
    from_start: bool
    mean: float  # with its sign, over the second half of the steps from there on
    largest: float

    @property
    def is_steady(self) -> bool:
        return self.shape in (Shape.ABOVE, Shape.BELOW)

    @property
    def words(self) -> str:
        start = "from the first step" if self.from_start else f"from step {self.begins}"
        if self.is_steady:
            return f"steadily {self.shape.value}, typically by {percent(abs(self.mean))}, {start}"
        what = "above and below" if self.shape is Shape.SCATTER else "at a few steps"
        return f"{what}, by up to {percent(self.largest)}, {start}"


def difference_of(
    keys: Sequence[Key], expected: Sequence[float], actual: Sequence[float]
) -> Difference | None:
    """None for equal curves, and for values that have labels in place of steps."""
    first = next(itertools.compress(itertools.count(), map(operator.ne, expected, actual)), None)
    if first is None or not isinstance(begins := keys[first], int):
        return None
    changes = [
        (right - left) / (abs(left) or abs(right) or 1)
        for left, right in zip(expected[first:], actual[first:], strict=True)
    ]
    late, net = changes[len(changes) // 2 :], sum(changes)
    mean, side = sum(late) / len(late), math.copysign(1, net)
    if len(changes) - changes.count(0) < _FEWEST:
        shape = Shape.FEW
    elif (
        abs(net) >= _ONE_SIDED * sum(map(abs, changes))
        # One spike can outweigh all other steps, and a change can die away. Neither is steady.
        and sum(side * change > 0 for change in late) >= _MOST * len(late)
        and side * mean > 0
    ):
        shape = Shape.ABOVE if net > 0 else Shape.BELOW
    else:
        shape = Shape.SCATTER
    return Difference(shape, begins, first == 0, mean, max(map(abs, changes)))
