"""Finds shifts of speed and memory on the default branch, and groups those that one commit can explain."""

from __future__ import annotations

import math
import statistics
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.changepoints import ChangePoint
from ci_gen.history.creep import level_changes
from ci_gen.history.read import CurrentTest, History, JobHistory
from ci_gen.history.record import Metric, RecordedPipeline, Sample

_MAX_RUNS_FOR_LEVEL = 20
_UNDONE_SHARE = 0.25  # a shift of which less than this remains counts as undone


@dataclass(frozen=True)
class Trend:
    """One metric of one job over time, on one cluster, since the values of two clusters do not compare."""

    id: str
    cluster: str
    metric: Metric
    samples: Sequence[Sample]
    values: Sequence[float]  # one for each sample
    is_judged: bool = True  # whether the test, as it is now, still judges the metric
    unit: str = ""  # empty if no run names one

    @cached_property
    def shifts(self) -> list[Shift]:
        """Return the changes of level, in order. Only speed and memory have them."""
        if not self.is_judged or self.metric.kind.is_numerics or min(self.values) <= 0:
            return []
        points = level_changes(list(self.values))  # An array would make its floats anew for each slice.
        return [Shift(self, point) for point in points if not self._is_redefined_at(point)]

    @property
    def first_and_last_level(self) -> tuple[float, float]:
        """Return the level at the start of the trend, and now."""
        if self.shifts:
            return self.shifts[0].point.before, self.shifts[-1].point.after
        if self.metric.kind.is_numerics:
            return self.values[0], self.values[-1]
        runs = min(math.ceil(len(self.values) / 3), _MAX_RUNS_FOR_LEVEL)
        return statistics.median(self.values[:runs]), statistics.median(self.values[-runs:])

    @property
    def worse_sign(self) -> int:
        """Return 1 if a rise is a change for the worse, and -1 if a fall is."""
        if self.metric.better is Better.HIGHER:
            return -1
        if self.metric.better is Better.NEITHER and self.metric.kind is MetricKind.THROUGHPUT:
            return -1
        return 1

    def _is_redefined_at(self, point: ChangePoint) -> bool:
        """Return whether the test's definition changed there. A larger batch is no slowdown."""
        around = self.samples[point.earliest - 1 : point.latest + 1]
        definitions = {sample.test for sample in around if sample.test}
        return len(definitions) > 1


@dataclass(frozen=True, eq=False)
class Shift:
    """A change of level in one trend."""

    trend: Trend
    point: ChangePoint

    @property
    def first(self) -> Sample:
        """Return the run that is most likely the first at the new level."""
        return self.trend.samples[self.point.at]

    @property
    def good(self) -> RecordedPipeline:
        """Return the last pipeline that is surely at the old level."""
        return self.trend.samples[self.point.earliest - 1].pipeline

    @property
    def bad(self) -> RecordedPipeline:
        """Return the first pipeline that is surely at the new level."""
        return self.trend.samples[self.point.latest].pipeline

    @property
    def is_worse(self) -> bool:
        """Return whether the job became slower or took more memory."""
        return self.point.change * self.trend.worse_sign > 0

    @property
    def is_undone(self) -> bool:
        """Return whether later shifts took back most of it."""
        level_now = self.trend.shifts[-1].point.after
        remaining_share = (level_now - self.point.before) / (self.point.after - self.point.before)
        return remaining_share < _UNDONE_SHARE


@dataclass(frozen=True)
class SharedShift:
    """Shifts that one commit can explain."""

    shifts: Sequence[Shift]  # the one with the narrowest range of commits comes first
    pipeline: RecordedPipeline  # the one at which they most likely began

    @property
    def example(self) -> Shift:
        """Return the shift that says most precisely where the cause is."""
        return self.shifts[0]

    @property
    def ids(self) -> list[str]:
        """Return the ids of the jobs that shifted."""
        return sorted({shift.trend.id for shift in self.shifts})

    @property
    def is_certain(self) -> bool:
        """Return whether any of the shifts has lasted long enough to be certain."""
        return any(shift.point.is_certain for shift in self.shifts)

    @property
    def needs_attention(self) -> bool:
        """Return whether any of the shifts is for the worse, and still holds."""
        return any(shift.is_worse and not shift.is_undone for shift in self.shifts)

    @property
    def impact(self) -> float:
        """Return the number of jobs times the typical size of their change, to rank findings by."""
        return len(self.ids) * statistics.median(abs(shift.point.change) for shift in self.shifts)

    def changes_by_metric(self) -> dict[str, list[float]]:
        """Return the relative change of each shift, by the name of its metric."""
        changes: dict[str, list[float]] = {}
        for shift in self.shifts:
            changes.setdefault(shift.trend.metric.name, []).append(shift.point.change)
        return changes

    def first_run_of(self, shift: Shift, history: History) -> Sample:
        """Return the first run in a shift's trend since the group's pipeline.

        One job's noise can put `shift.first` some runs away from where all the jobs together point.
        """
        indexes = history.pipeline_indexes
        candidates = shift.trend.samples[shift.point.earliest : shift.point.latest + 1]
        for sample in candidates:
            if indexes[sample.pipeline] >= indexes[self.pipeline]:
                return sample
        return shift.first


@dataclass
class _TrendBuilder:
    """Collects the runs of one trend."""

    metric: Metric  # as the newest run has it
    sample_groups: list[Sequence[Sample]] = field(default_factory=list)
    values: array[float] = field(default_factory=lambda: array("d"))
    unit: str = ""  # empty until a run names one

    def is_comparable(self, metric: Metric) -> bool:
        """Return whether the metric has the statistic and the unit of the values collected so far."""
        if metric.statistic != self.metric.statistic:
            return False
        if metric.unit and self.unit:
            return metric.unit == self.unit
        return True

    def extend(self, metric: Metric, samples: Sequence[Sample], values: Sequence[float]) -> None:
        self.metric = metric
        self.sample_groups.append(samples)
        self.values.extend(values)
        if metric.unit:
            self.unit = metric.unit

    def build(self, job_id: str, cluster: str) -> Trend:
        samples = self.sample_groups[0]  # If it is the only one, the job's trends share it, to save memory.
        if len(self.sample_groups) > 1:
            samples = list(chain.from_iterable(self.sample_groups))
        return Trend(job_id, cluster, self.metric, samples, self.values, unit=self.unit)


def trends_of(job: JobHistory) -> list[Trend]:
    """Return a trend for each metric and cluster in the job's runs on the default branch."""
    builders: dict[tuple[str, str], _TrendBuilder] = {}
    measured = [sample for sample in job.on_default if sample.values]
    # Consecutive runs mostly have the same metrics, and are transposed together for speed.
    for (cluster, metrics), group in groupby(measured, lambda sample: (sample.cluster, sample.metrics)):
        samples = list(group)
        rows = [sample.values for sample in samples]
        columns = zip(*rows, strict=True)
        for metric, values in zip(metrics, columns, strict=True):
            key = (cluster, metric.name)
            if key not in builders or not builders[key].is_comparable(metric):
                builders[key] = _TrendBuilder(metric)
            builders[key].extend(metric, samples, values)

    trends = [builder.build(job.id, cluster) for (cluster, _), builder in builders.items()]
    if job.current is None:
        return trends
    return [_with_current_rule(trend, job.current) for trend in trends]


def _with_current_rule(trend: Trend, current: CurrentTest) -> Trend:
    """Give a trend the kind and direction that its metric has now, or mark it as no longer judged."""
    name = trend.metric.name
    if current.checks is None or name not in current.checks.metrics:
        return replace(trend, is_judged=False)
    rule = current.checks.rule(name)
    metric = replace(trend.metric, kind=rule.kind, better=rule.better)
    return replace(trend, metric=metric)


def shared_shifts(history: History, trends: Iterable[Trend]) -> list[SharedShift]:
    """Group the trends' shifts by their likely cause. Those that need attention come first, largest first."""
    # A gain and a loss are never one finding, and nor are a step and a creep.
    by_kind: dict[tuple[bool, bool], list[Shift]] = {}
    for trend in trends:
        for shift in trend.shifts:
            by_kind.setdefault((shift.is_worse, shift.point.is_gradual), []).append(shift)

    groups: list[SharedShift] = []
    for shifts in by_kind.values():
        groups += _group_by_pipeline(shifts, history)
    return sorted(groups, key=lambda group: (not group.needs_attention, -group.impact))


def _group_by_pipeline(shifts: Sequence[Shift], history: History) -> Iterator[SharedShift]:
    """Group greedily: the pipeline at which the most remaining shifts can have begun takes all of those."""
    spans = {shift: _possible_starts(shift, history) for shift in shifts}
    ungrouped_at: dict[int, list[Shift]] = {}  # by the index of a pipeline
    for shift, span in spans.items():
        for index in span:
            ungrouped_at.setdefault(index, []).append(shift)

    while any(ungrouped_at.values()):
        largest = max(ungrouped_at.values(), key=len)
        members = sorted(largest, key=lambda shift: (len(spans[shift]), -abs(shift.point.change)))
        for shift in members:
            for index in spans[shift]:
                ungrouped_at[index].remove(shift)

        # Take the median of the members' own estimates, but stay within the range that they all allow.
        earliest = max(spans[shift][0] for shift in members)
        latest = min(spans[shift][-1] for shift in members)
        median = statistics.median_low(history.pipeline_indexes[shift.first.pipeline] for shift in members)
        likeliest = min(max(median, earliest), latest, len(history.pipelines) - 1)
        yield SharedShift(members, history.pipelines[likeliest])


def _possible_starts(shift: Shift, history: History) -> range:
    """Return the indexes of the pipelines at which a shift can have begun."""
    after_good = history.pipeline_indexes[shift.good] + 1
    bad = history.pipeline_indexes[shift.bad]
    # Pipelines of one commit can be in either order.
    return range(min(after_good, bad), max(after_good, bad) + 1)
