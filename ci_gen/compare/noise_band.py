"""Noise bands, as fractions of the expected value, and how runs give one. docs/goldens.md has the method."""

from __future__ import annotations

import math
import operator
import statistics
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.rules import STATISTIC_NAME, Rule
from ci_gen.metrics.json_forms import BadValue, number, whole_number
from ci_gen.metrics.series import Key, Series

# A wider one would hide a large slowdown; from 100% on, a throughput could never fail.
WIDEST_FOR_SPEED = 0.5


@dataclass(frozen=True)
class Band:
    runs: int
    widths: Mapping[Key, float]  # up to and including each step, rising; or by label or statistic
    shift: float | None = None  # the allowed mean change to one side over the second half of the steps
    least: float = 0.0  # a value nearer to zero gets the room of this one

    def scale(self, expected: float) -> float:
        return max(abs(expected), self.least)

    def scales(self, expected: Sequence[float]) -> list[float]:
        least = self.least
        return [size if size > least else least for size in map(abs, expected)]

    def parts(self, keys: Sequence[Key]) -> Iterator[tuple[slice, float]]:
        """The keys in stretches of one width."""
        if isinstance(keys[0], str):
            yield from ((slice(place, place + 1), self.widths[key]) for place, key in enumerate(keys))
            return
        start = 0
        for last, width in self.widths.items():
            end = bisect_right(keys, last) if isinstance(last, int) else start
            yield slice(start, end), width
            start = end

    def reach(self, series: Series) -> float:
        """The widest that it really is: `least` gives the small values at a curve's end more room."""
        keys = list(islice(reversed(list(series.values)), _STRETCH_POINTS))
        end: list[Any] = [series.values[key] for key in keys]
        if not (self.least and end and are_numbers(end) and (size := mean_of(map(abs, end)))):
            return self.widest
        return max(self.widest, (self.width(keys[0]) or self.widest) * self.scale(size) / size)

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
        if not labelled and not all(STATISTIC_NAME.fullmatch(key) for key in data["band"]):
            widths = dict(
                sorted((whole_number(key, "the band's step"), width) for key, width in widths.items())
            )
        shift = _size(data["shift"]) if "shift" in data else None
        return cls(runs, widths, shift, _size(data.get("least", 0)))


def wide_for(kind: MetricKind) -> float:
    """The width from which a band misses most bugs. For a loss, that is what no band at all allows."""
    return 0.5 if kind is MetricKind.COUNT else 0.2 if kind.is_speed else 0.05


def too_wide(band: Band | None, series: Series, rule: Rule) -> float | None:
    """Its width, if that is too much."""
    return reach if band and (reach := band.reach(series)) > wide_for(rule.kind) else None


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
    band = Band(len(runs), {}, least=_rounded_up(_NEAR_ZERO * _usual_size(runs)))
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
        spike = max(max(map(abs, run[stretch])) for run in changes)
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


def _usual_size(runs: Runs) -> float:
    """The mean size of the values, or that of the last ones if the curve falls and stays clear of zero."""
    size = mean_of(map(abs, chain(*runs)))
    end = [value for run in runs for value in run[-_STRETCH_POINTS:]]
    return min(size, mean_of(map(abs, end))) if min(end) > 0 or max(end) < 0 else size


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


def without_unlucky_runs(band: Band, centre: Sequence[float], runs: Runs, tolerance: float) -> Band:
    """Limit a timing's band to the tolerance, unless the typical run strays further than that.

    Most timings lie close together, and a few far out. Those few are dealt with by running the job again.
    """
    changes = _changes(centre, runs, Band(len(runs), {}))
    widths = {}
    for index, (key, width) in enumerate(band.widths.items()):
        distances = sorted(abs(run[index]) for run in changes)
        if len(runs) % 2:
            del distances[0]  # the middle run is the centre itself
        is_noisy = statistics.median(distances) > tolerance
        widths[key] = width if is_noisy else min(width, tolerance)
    return replace(band, widths=widths)


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """The mean difference of two runs, relative to their size."""
    size = mean_of(map(abs, first)) / 2 + mean_of(map(abs, second)) / 2
    return mean_of(map(abs, map(operator.sub, first, second))) / size if size else 0.0


def _caution(runs: int) -> float:
    """Few runs say little about their noise: 3 for two runs, 1.5 for five, towards 1 for many."""
    return (runs + 1) / (runs - 1)


def _changes(centre: Sequence[float], runs: Runs, band: Band) -> list[list[float]]:
    scales = [scale or 1 for scale in band.scales(centre)]
    return [list(map(operator.truediv, map(operator.sub, run, centre), scales)) for run in runs]


def _spread(changes: Runs) -> float:
    """The standard deviation between the runs, pooled over their points."""
    return math.hypot(*chain(*changes)) / math.sqrt((len(changes) - 1) * len(changes[0]))


def _rounded_up(value: float) -> float:
    """To two digits, which keeps files and their diffs small."""
    if not 1e-300 < value < 1e300:
        return value
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")
