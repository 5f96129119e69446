"""Shifts of speed and memory on the default branch, and which of them are one finding."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.changepoints import ChangePoint
from ci_gen.history.creep import level_changes
from ci_gen.history.read import CurrentTest, History, JobHistory
from ci_gen.history.record import Metric, RecordedPipeline, Sample


@dataclass(frozen=True)
class Trend:
    """One metric of one job on one cluster, since the values of two clusters do not compare."""

    id: str
    cluster: str
    metric: Metric
    samples: Sequence[Sample]
    values: Sequence[float]
    is_judged: bool = True  # whether today's test still judges the metric

    @cached_property
    def shifts(self) -> list[Shift]:
        if not self.is_judged or self.metric.kind.is_numerics or min(self.values) <= 0:
            return []
        return [Shift(self, point) for point in level_changes(self.values) if not self._is_new_test(point)]

    def _is_new_test(self, point: ChangePoint) -> bool:
        """Say whether the test was redefined there. A larger batch takes longer, and is no slowdown."""
        around = self.samples[point.earliest - 1 : point.latest + 1]
        return len({sample.test for sample in around if sample.test}) > 1

    @property
    def ends(self) -> tuple[float, float]:
        """Its level at first, and now."""
        if self.shifts:
            return self.shifts[0].point.before, self.shifts[-1].point.after
        runs = 1 if self.metric.kind.is_numerics else min(math.ceil(len(self.values) / 3), 20)
        return statistics.median(self.values[:runs]), statistics.median(self.values[-runs:])

    @property
    def worse(self) -> int:
        """The sign of a change for the worse."""
        if self.metric.better is Better.NEITHER:
            return -1 if self.metric.kind is MetricKind.THROUGHPUT else 1
        return -1 if self.metric.better is Better.HIGHER else 1


@dataclass(frozen=True, eq=False)
class Shift:
    trend: Trend
    point: ChangePoint

    @property
    def first(self) -> Sample:
        """At the new level."""
        return self.trend.samples[self.point.at]

    @property
    def good(self) -> RecordedPipeline:
        """The last that is surely at the old level."""
        return self.trend.samples[self.point.earliest - 1].pipeline

    @property
    def bad(self) -> RecordedPipeline:
        """The first that is surely at the new one."""
        return self.trend.samples[self.point.latest].pipeline

    @property
    def is_worse(self) -> bool:
        return self.point.change * self.trend.worse > 0

    @property
    def is_undone(self) -> bool:
        """Whether later shifts took back most of it."""
        now = self.trend.shifts[-1].point.after
        return (now - self.point.before) / (self.point.after - self.point.before) < 0.25


@dataclass(frozen=True)
class SharedShift:
    """Shifts that one commit can explain."""

    shifts: Sequence[Shift]  # the first is the one that says most precisely where
    pipeline: RecordedPipeline  # the likeliest one for them all

    @property
    def example(self) -> Shift:
        return self.shifts[0]

    @property
    def ids(self) -> list[str]:
        return sorted({shift.trend.id for shift in self.shifts})

    @property
    def is_certain(self) -> bool:
        return any(shift.point.is_certain for shift in self.shifts)

    @property
    def needs_attention(self) -> bool:
        return any(shift.is_worse and not shift.is_undone for shift in self.shifts)

    def changes(self) -> dict[str, list[float]]:
        """By metric."""
        found: dict[str, list[float]] = {}
        for shift in self.shifts:
            found.setdefault(shift.trend.metric.name, []).append(shift.point.change)
        return found

    @property
    def weight(self) -> float:
        return len(self.ids) * statistics.median(abs(shift.point.change) for shift in self.shifts)


def trends_of(job: JobHistory) -> list[Trend]:
    found: dict[tuple[str, str], tuple[Metric, list[Sample], list[float]]] = {}
    measured = [sample for sample in job.on_default if sample.values]
    for (cluster, metrics), group in groupby(measured, lambda sample: (sample.cluster, sample.metrics)):
        samples = list(group)
        for metric, values in zip(metrics, zip(*(one.values for one in samples), strict=True), strict=True):
            before, all_samples, all_values = found.get((cluster, metric.name)) or (metric, [], [])
            if before.statistic != metric.statistic:
                all_samples, all_values = [], []  # another statistic begins another trend
            all_samples += samples
            all_values += values
            found[cluster, metric.name] = metric, all_samples, all_values
    trends = [Trend(job.id, cluster, *parts) for (cluster, _), parts in found.items()]
    return [_under_todays_rules(trend, job.today) for trend in trends] if job.today else trends


def _under_todays_rules(trend: Trend, today: CurrentTest) -> Trend:
    name = trend.metric.name
    if today.checks is None or name not in today.checks.metrics:
        return replace(trend, is_judged=False)
    rule = today.checks.rule(name)
    return replace(trend, metric=replace(trend.metric, kind=rule.kind, better=rule.better))


def shared_shifts(history: History, trends: Iterable[Trend]) -> list[SharedShift]:
    """Those that need attention come first, and of them the largest."""
    shifts = [shift for trend in trends for shift in trend.shifts]
    kinds: dict[tuple[bool, bool], list[Shift]] = {}
    for shift in shifts:
        kinds.setdefault((shift.is_worse, shift.point.is_gradual), []).append(shift)
    groups = [group for side in kinds.values() for group in _groups(side, history.pipelines)]
    return sorted(groups, key=lambda group: (not group.needs_attention, -group.weight))


def _groups(shifts: Sequence[Shift], pipelines: Sequence[RecordedPipeline]) -> Iterator[SharedShift]:
    """Again and again, the pipeline at which the most can have begun takes those."""
    places = {pipeline: place for place, pipeline in enumerate(pipelines)}
    ends = {shift: (places[shift.good] + 1, places[shift.bad]) for shift in shifts}
    spans = {shift: range(min(pair), max(pair) + 1) for shift, pair in ends.items()}
    open_at: dict[int, list[Shift]] = {}
    for shift, span in spans.items():
        for place in span:
            open_at.setdefault(place, []).append(shift)
    while any(open_at.values()):
        members = sorted(
            open_at[max(open_at, key=lambda place: len(open_at[place]))],
            key=lambda one: (len(spans[one]), -abs(one.point.change)),
        )
        for shift in members:
            for place in spans[shift]:
                open_at[place].remove(shift)
        low, high = max(spans[one][0] for one in members), min(spans[one][-1] for one in members)
        middle = statistics.median_low(places[one.first.pipeline] for one in members)
        yield SharedShift(members, pipelines[min(max(middle, low), high, len(pipelines) - 1)])
