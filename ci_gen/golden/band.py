"""A noise band as a golden stores it. Widths are fractions of the golden's value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.base.json_values import BadValue, number, whole_number
from ci_gen.base.rules import Rule
from ci_gen.base.series import Key

MEDIAN = "median"
# A wider one would hide a large slowdown; from 100% on, a throughput could never fail.
WIDEST_FOR_SPEED = 0.5


@dataclass(frozen=True)
class Band:
    runs: int
    widths: Mapping[Key, float]  # up to and including each step, rising; or for each label; or for MEDIAN
    shift: float | None = None  # the allowed mean change to one side over the second half of the steps
    least: float = 0.0  # a value nearer to zero gets the room of this one

    def scale(self, expected: float) -> float:
        return max(abs(expected), self.least)

    def width(self, key: Key) -> float | None:
        if isinstance(key, str):
            return self.widths.get(key)
        return next(
            (width for last, width in self.widths.items() if isinstance(last, int) and key <= last), None
        )

    @property
    def widest(self) -> float:
        return max(self.widths.values())

    def limited_for(self, rule: Rule) -> Band:
        if not rule.kind.is_speed:
            return self
        return replace(self, widths={key: min(width, WIDEST_FOR_SPEED) for key, width in self.widths.items()})

    def between_two_runs(self) -> Band:
        """Two single runs lie further apart than a run and the mean of several."""
        factor = math.sqrt(2 / (1 + 1 / self.runs))
        widths = {key: width * factor for key, width in self.widths.items()}
        return replace(self, widths=widths, shift=self.shift and self.shift * factor)

    def to_json(self) -> dict[str, Any]:
        data = {"runs": self.runs, "band": {str(key): width for key, width in self.widths.items()}}
        return data | {name: value for name, value in (("shift", self.shift), ("least", self.least)) if value}

    @classmethod
    def from_json(cls, data: Any, labelled: bool) -> Band:
        if not isinstance(data, dict) or not isinstance(data.get("band"), dict) or not data["band"]:
            raise BadValue("has 'noise' without a 'band'")
        runs = whole_number(data.get("runs"), "the number of runs")
        if runs < 1:
            raise BadValue("has a noise band from no runs")
        widths: dict[Key, float] = {key: _size(width) for key, width in data["band"].items()}
        if not labelled and MEDIAN not in widths:
            widths = dict(
                sorted((whole_number(key, "the band's step"), width) for key, width in widths.items())
            )
        shift = _size(data["shift"]) if "shift" in data else None
        return cls(runs, widths, shift, _size(data.get("least", 0)))


def _size(value: Any) -> float:
    size = number(value, "its noise band")
    if not 0 <= size < math.inf:
        raise BadValue(f"has {size} in its noise band")
    return size
