"""Noise bands, as fractions of the expected value, and how runs give one. docs/goldens.md has the method."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.compare.points import mean_of
from ci_gen.compare.rules import Rule
from ci_gen.metrics.json_forms import BadValue, number, whole_number
from ci_gen.metrics.series import Key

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


SIGMAS = 5
MEDIAN_SIGMAS = 3  # a median is one number a run, where a curve has many chances to stray
FLOOR = 0.0002  # runs on one machine understate what another GPU or image does
STRETCHES = 10
_STRETCH_POINTS = 5
_NEAR_ZERO = 0.1  # of the mean size of the values

Runs = Sequence[Sequence[float]]  # for each run, its values at the same keys


def curve_band(steps: Sequence[Key], centre: Sequence[float], runs: Runs) -> Band:
    band = Band(
        len(runs), {}, least=_rounded_up(_NEAR_ZERO * mean_of(abs(value) for run in runs for value in run))
    )
    changes = _changes(centre, runs, band)
    caution = _caution(len(runs))
    count = max(min(STRETCHES, len(steps) // _STRETCH_POINTS), 1)
    stretches = [
        slice(len(steps) * index // count, len(steps) * (index + 1) // count) for index in range(count)
    ]
    spreads = [_spread([run[stretch] for run in changes]) for stretch in stretches]
    widths: dict[Key, float] = {}
    for index, stretch in enumerate(stretches):
        # Noise grows with the steps, and may set in a little earlier in the next run.
        spread = max(spreads[: index + 2])
        spike = max(abs(change) for run in changes for change in run[stretch])
        width = _rounded_up(caution * max(SIGMAS * spread, spike) + FLOOR)
        if widths and next(reversed(widths.values())) == width:
            widths.popitem()
        widths[steps[stretch][-1]] = width
    shift = None
    if len(steps) >= 4 * _STRETCH_POINTS:
        late = [run[len(run) // 2 :] for run in changes]
        offsets = _spread([[mean_of(run)] for run in late])
        drift = max(mean_of(map(abs, run)) for run in late)
        shift = _rounded_up(max(caution * max(_spread(late), SIGMAS * offsets), drift) + FLOOR / 2)
    return Band(len(runs), widths, shift, band.least if min(map(abs, centre)) < band.least else 0.0)


def separate_band(keys: Sequence[Key], centre: Sequence[float], runs: Runs, sigmas: float) -> Band:
    """For values that stand alone: medians, and labelled ones. None counts as quieter than is typical."""
    changes = _changes(centre, runs, Band(len(runs), {}))
    spreads = [_spread([[run[index]] for run in changes]) for index in range(len(keys))]
    typical = statistics.median(spreads)
    widths = {}
    for index, key in enumerate(keys):
        spike = max(abs(run[index]) for run in changes)
        widths[key] = _rounded_up(
            _caution(len(runs)) * max(sigmas * max(spreads[index], typical), spike) + FLOOR
        )
    return Band(len(runs), widths)


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """The mean difference of two runs, relative to their size."""
    size = mean_of(abs(value) for value in (*first, *second))
    return (
        mean_of(abs(left - right) for left, right in zip(first, second, strict=True)) / size if size else 0.0
    )


def _caution(runs: int) -> float:
    """Few runs say little about their noise: 3 for two runs, 1.5 for five, towards 1 for many."""
    return (runs + 1) / (runs - 1)


def _changes(centre: Sequence[float], runs: Runs, band: Band) -> list[list[float]]:
    return [
        [(value - middle) / (band.scale(middle) or 1) for value, middle in zip(run, centre, strict=True)]
        for run in runs
    ]


def _spread(changes: Runs) -> float:
    """The standard deviation between the runs, pooled over their points."""
    return math.hypot(*(change for run in changes for change in run)) / math.sqrt(
        (len(changes) - 1) * len(changes[0])
    )


def _rounded_up(value: float) -> float:
    """To two digits, which keeps files and their diffs small."""
    if not 1e-300 < value < 1e300:
        return value
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")
