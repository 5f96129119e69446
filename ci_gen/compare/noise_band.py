"""Noise bands, and how one is computed from several runs. See docs/methods/noise-bands.md.

A band says how far a value may lie from the expected one, as a fraction of the expected one.
"""

from __future__ import annotations

import math
import operator
import statistics
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.rules import STATISTIC_NAME, Rule
from ci_gen.metrics.json_numbers import BadValue, number, whole_number
from ci_gen.metrics.series import Key, Series

SIGMAS = 5
MEDIAN_SIGMAS = 3  # a run has one median, where a curve has many chances to stray
_MIN_WIDTH = 0.0002  # runs on one machine understate what another GPU or image does
# A wider band would hide a large slowdown; from 100% on, a throughput could never fail.
_MAX_SPEED_WIDTH = 0.5
# A curve is divided into segments, and each gets its own width.
_MAX_SEGMENTS = 10
_MIN_SEGMENT_POINTS = 5
_NEAR_ZERO = 0.1  # as a fraction of the usual size of the values

Runs = Sequence[Sequence[float]]  # for each run, its values at the same keys


@dataclass(frozen=True)
class Band:
    """The noise band of one metric."""

    runs: int  # how many runs it was computed from
    widths: Mapping[Key, float]  # by the last step of each segment, in rising order; or by label or statistic
    shift: float | None = None  # the allowed mean change to one side over the second half of the steps
    least: float = 0.0  # a value nearer to zero may deviate as much as a value of this size

    def scale(self, expected: float) -> float:
        """Return the size that a width is a fraction of, at this expected value."""
        return max(abs(expected), self.least)

    def scales(self, expected: Sequence[float]) -> list[float]:
        """Return the scale at each expected value. This is much faster than calling `scale` for each."""
        least = self.least
        return [size if size > least else least for size in map(abs, expected)]

    def segments(self, keys: Sequence[Key]) -> Iterator[tuple[slice, float]]:
        """Divide the keys into consecutive slices, and yield each with the band's width there."""
        if isinstance(keys[0], str):
            for index, key in enumerate(keys):
                yield slice(index, index + 1), self.widths[key]
            return
        start = 0
        for last_step, width in self.widths.items():
            if isinstance(last_step, int):
                end = bisect_right(keys, last_step)
                yield slice(start, end), width
                start = end

    def effective_width(self, series: Series) -> float:
        """Return the band's real maximum width: `least` widens it at the small values of a curve's end."""
        last_keys_first = list(series.values)[-_MIN_SEGMENT_POINTS:][::-1]
        end_values: list[Any] = [series.values[key] for key in last_keys_first]
        if not self.least or not are_numbers(end_values):
            return self.widest
        end_size = mean_of(map(abs, end_values))
        if not end_size:
            return self.widest
        end_width = self.width(last_keys_first[0]) or self.widest
        return max(self.widest, end_width * self.scale(end_size) / end_size)

    def width(self, key: Key) -> float | None:
        """Return the width at a step, label or statistic, or None if the band does not cover it."""
        if isinstance(key, str):
            return self.widths.get(key)
        for last_step, width in self.widths.items():
            if isinstance(last_step, int) and key <= last_step:
                return width
        return None

    @property
    def widest(self) -> float:
        return max(self.widths.values())

    def limited_for(self, rule: Rule) -> Band:
        """Return the band with its widths capped, if the rule is for a time or a throughput."""
        if not rule.kind.is_speed:
            return self
        widths = {key: min(width, _MAX_SPEED_WIDTH) for key, width in self.widths.items()}
        return replace(self, widths=widths)

    def between_two_runs(self) -> Band:
        """Return the band widened for two single runs, which differ more than a run and a mean of several."""
        factor = math.sqrt(2 / (1 + 1 / self.runs))
        widths = {key: width * factor for key, width in self.widths.items()}
        shift = self.shift
        if shift:
            shift *= factor
        return replace(self, widths=widths, shift=shift)

    def to_json(self) -> dict[str, Any]:
        """Return the band as a golden stores it under `noise`."""
        widths = {str(key): width for key, width in self.widths.items()}
        data: dict[str, Any] = {"runs": self.runs, "band": widths}
        if self.shift:
            data["shift"] = self.shift
        if self.least:
            data["least"] = self.least
        return data

    @classmethod
    def from_json(cls, data: Any, labelled: bool) -> Band:
        """Read a golden's `noise`, or raise BadValue. `labelled` says that the metric has no steps."""
        if not isinstance(data, dict) or not isinstance(data.get("band"), dict) or not data["band"]:
            raise BadValue("has 'noise' without a 'band'")
        runs = whole_number(data.get("runs"), "the number of runs")
        if runs < 1:
            raise BadValue("has a noise band from no runs")

        widths: dict[Key, float] = {key: _read_width(width) for key, width in data["band"].items()}
        is_by_statistic = all(STATISTIC_NAME.fullmatch(key) for key in data["band"])
        if not labelled and not is_by_statistic:
            by_step = [(whole_number(key, "the band's step"), width) for key, width in widths.items()]
            widths = dict(sorted(by_step))

        shift = None
        if "shift" in data:
            shift = _read_width(data["shift"])
        return cls(runs, widths, shift, least=_read_width(data.get("least", 0)))


def _read_width(value: Any) -> float:
    """Return a number from a stored band, or raise BadValue if it is negative or not finite."""
    width = number(value, "its noise band")
    if not 0 <= width < math.inf:
        raise BadValue(f"has {width} in its noise band")
    return width


def max_useful_width(kind: MetricKind) -> float:
    """Return the width above which a band for this kind of metric misses most bugs."""
    if kind is MetricKind.COUNT:
        return 0.5
    if kind.is_speed:
        return 0.2
    return 0.05  # A loss with no band at all is allowed this much.


def excessive_width(band: Band | None, series: Series, rule: Rule) -> float | None:
    """Return the band's effective width if it is too wide to catch most bugs, and otherwise None."""
    if band is None:
        return None
    width = band.effective_width(series)
    if width > max_useful_width(rule.kind):
        return width
    return None


def curve_band(steps: Sequence[Key], centre: Sequence[float], runs: Runs) -> Band:
    """Return the band for a curve, from how the runs scatter around `centre` at these steps."""
    least = _round_up(_NEAR_ZERO * _usual_size(runs))
    changes = _relative_changes(centre, runs, least)
    widths = _segment_widths(steps, changes)

    shift = None
    if len(steps) >= 4 * _MIN_SEGMENT_POINTS:
        shift = _allowed_shift(changes)

    comes_near_zero = min(map(abs, centre)) < least
    if not comes_near_zero:
        least = 0.0
    return Band(len(runs), widths, shift, least)


def _segment_widths(steps: Sequence[Key], changes: Runs) -> dict[Key, float]:
    """Divide the steps into segments, and return a width for each, keyed by its last step."""
    count = max(min(_MAX_SEGMENTS, len(steps) // _MIN_SEGMENT_POINTS), 1)
    segments = []
    deviations = []
    for index in range(count):
        segment = slice(len(steps) * index // count, len(steps) * (index + 1) // count)
        segments.append(segment)
        deviations.append(_standard_deviation([run[segment] for run in changes]))

    safety_factor = _safety_factor(len(changes))
    widths: dict[Key, float] = {}
    previous_width = None
    for index, segment in enumerate(segments):
        # Noise grows with the steps, and may set in one segment earlier in the next run.
        deviation = max(deviations[: index + 2])
        largest_change = max(max(map(abs, run[segment])) for run in changes)
        width = _round_up(safety_factor * max(SIGMAS * deviation, largest_change) + _MIN_WIDTH)
        if width == previous_width:
            widths.popitem()  # Merge the two segments.
        last_step = steps[segment.stop - 1]
        widths[last_step] = width
        previous_width = width
    return widths


def _allowed_shift(changes: Runs) -> float:
    """Return how far the second half of a curve may lie to one side, on average."""
    late_changes = [run[len(run) // 2 :] for run in changes]
    deviation_of_values = _standard_deviation(late_changes)
    deviation_of_means = _standard_deviation([[mean_of(run)] for run in late_changes])
    estimate = _safety_factor(len(changes)) * max(deviation_of_values, SIGMAS * deviation_of_means)
    largest_seen = max(mean_of(map(abs, run)) for run in late_changes)
    return _round_up(max(estimate, largest_seen) + _MIN_WIDTH / 2)


def _usual_size(runs: Runs) -> float:
    """Return the mean size of the values, or of the last ones if the curve falls and stays clear of zero."""
    size = mean_of(map(abs, chain(*runs)))
    end_values: list[float] = []
    for run in runs:
        end_values.extend(run[-_MIN_SEGMENT_POINTS:])
    is_clear_of_zero = min(end_values) > 0 or max(end_values) < 0
    if is_clear_of_zero:
        return min(size, mean_of(map(abs, end_values)))
    return size


def per_key_band(keys: Sequence[Key], centre: Sequence[float], runs: Runs, sigmas: float) -> Band:
    """Return the band for values that do not form a curve: statistics, and labelled values.

    Each key gets its own width, but none counts as less noisy than the median key.
    """
    changes = _relative_changes(centre, runs)
    deviations = []
    for index in range(len(keys)):
        deviations.append(_standard_deviation([[run[index]] for run in changes]))
    median_deviation = statistics.median(deviations)

    safety_factor = _safety_factor(len(runs))
    widths = {}
    for index, key in enumerate(keys):
        deviation = max(deviations[index], median_deviation)
        largest_change = max(abs(run[index]) for run in changes)
        widths[key] = _round_up(safety_factor * max(sigmas * deviation, largest_change) + _MIN_WIDTH)
    return Band(len(runs), widths)


def limit_timing_band(band: Band, centre: Sequence[float], runs: Runs, tolerance: float) -> Band:
    """Limit a timing's band to the tolerance, unless the typical run strays further than that.

    Most timings lie close together, and a few far out. Those few are dealt with by running the job again.
    """
    changes = _relative_changes(centre, runs)
    widths = {}
    for index, (key, width) in enumerate(band.widths.items()):
        distances = sorted(abs(run[index]) for run in changes)
        if len(runs) % 2 == 1:
            del distances[0]  # The middle run is the centre itself.
        if statistics.median(distances) > tolerance:
            widths[key] = width
        else:
            widths[key] = min(width, tolerance)
    return replace(band, widths=widths)


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the mean difference between two runs, relative to the mean size of their values."""
    size = mean_of(map(abs, first)) / 2 + mean_of(map(abs, second)) / 2
    if not size:
        return 0.0
    differences = map(operator.sub, first, second)
    return mean_of(map(abs, differences)) / size


def _safety_factor(runs: int) -> float:
    """Return how much to widen a band from few runs: 3 for two runs, 1.5 for five, towards 1 for many."""
    return (runs + 1) / (runs - 1)


def _relative_changes(centre: Sequence[float], runs: Runs, least: float = 0.0) -> list[list[float]]:
    """Return each run's differences from the centre, as fractions of its size or of `least` if larger."""
    scales = Band(len(runs), {}, least=least).scales(centre)
    divisors = [scale or 1 for scale in scales]
    changes = []
    for run in runs:
        differences = map(operator.sub, run, centre)
        changes.append(list(map(operator.truediv, differences, divisors)))
    return changes


def _standard_deviation(changes: Runs) -> float:
    """Return the standard deviation between runs, over all their changes from the centre."""
    degrees_of_freedom = (len(changes) - 1) * len(changes[0])
    return math.hypot(*chain(*changes)) / math.sqrt(degrees_of_freedom)


def _round_up(value: float) -> float:
    """Round up to two significant digits, which keeps files and their diffs small."""
    if not 1e-300 < value < 1e300:
        return value
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")
