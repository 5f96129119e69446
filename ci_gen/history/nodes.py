"""Nodes that fault or run slow more than chance allows, beside the other nodes of their cluster."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ci_gen.base.scalars import percent
from ci_gen.history.changepoints import ranks_of
from ci_gen.history.read import RECENT, JobHistory
from ci_gen.history.shifts import Trend
from ci_gen.results.result import Cause

_CHANCE = 0.01  # that a cluster of equal nodes has one named
_LEAST_SLOWER = 0.01
_NOT_THE_NODE = (Cause.PREEMPTION, Cause.QUEUE_TIMEOUT, Cause.LOST)


@dataclass(frozen=True)
class BadNode:
    node: str
    cluster: str
    reason: str


class _Use(NamedTuple):
    nodes: tuple[str, ...]
    value: float  # 1 for a fault, or by how much the run was slower than its job's level


def bad_nodes(jobs: Iterable[JobHistory], trends: Iterable[Trend]) -> list[BadNode]:
    found = [
        BadNode(node, cluster, reason)
        for uses, worst in ((_attempts(jobs), _most_faults), (_slowness(trends), _slowest))
        for cluster, own in uses.items()
        for node, reason in _one_by_one(own, worst)
    ]
    return sorted(found, key=lambda one: (one.cluster, one.node))


def _one_by_one(
    uses: list[_Use], worst: Callable[[Sequence[_Use]], tuple[str, str] | None]
) -> Iterator[tuple[str, str]]:
    """A bad node's runs are set aside, so that those which shared them with it are not blamed."""
    while uses and (found := worst(uses)):
        yield found
        uses = [use for use in uses if found[0] not in use.nodes]


def _attempts(jobs: Iterable[JobHistory]) -> dict[str, list[_Use]]:
    uses: dict[str, list[_Use]] = defaultdict(list)
    for sample in (sample for job in jobs for sample in job.samples[-RECENT:]):
        faults = [_Use(fault.nodes, 1) for fault in sample.faults if fault.cause not in _NOT_THE_NODE]
        uses[sample.cluster] += faults + [_Use(sample.nodes, 0)] * (
            sample.is_judged and not sample.is_deadlocked
        )
    return uses


def _most_faults(uses: Sequence[_Use]) -> tuple[str, str] | None:
    used = Counter(node for use in uses for node in use.nodes)
    faults = Counter(node for use in uses if use.value for node in use.nodes)
    if len(used) < 2 or not faults:
        return None
    all_faults, all_uses = faults.total(), used.total()

    def chance(node: str) -> float:
        return _at_least(
            faults[node], used[node], (all_faults - faults[node] + 1) / (all_uses - used[node] + 2)
        )

    node = min(faults, key=chance)
    if chance(node) * len(used) > _CHANCE:
        return None
    others = [use.value for use in uses if use.nodes and node not in use.nodes]
    beside = f"other nodes in {int(sum(others)):,} of {len(others):,}"
    return node, f"had a fault in {faults[node]:,} of {used[node]:,} attempts; {beside}"


def _at_least(count: int, tries: int, rate: float) -> float:
    """The binomial distribution's tail."""
    hit, miss, top = math.log(rate), math.log1p(-rate), math.lgamma(tries + 1)
    return sum(
        math.exp(top - math.lgamma(k + 1) - math.lgamma(tries - k + 1) + k * hit + (tries - k) * miss)
        for k in range(count, tries + 1)
    )


def _slowness(trends: Iterable[Trend]) -> dict[str, list[_Use]]:
    """By each job's first measure of speed, since its others would count the same runs again."""
    uses, seen = defaultdict(list), set()
    for trend in trends:
        if trend.metric.kind.is_speed and (trend.id, trend.cluster) not in seen and min(trend.values) > 0:
            seen.add((trend.id, trend.cluster))
            points = [shift.point for shift in trend.shifts]
            levels = [point.before for point in points[:1]] + [point.after for point in points]
            levels, cuts = levels or [statistics.median(trend.values[-RECENT:])], [one.at for one in points]
            for run in range(max(len(trend.values) - RECENT, 0), len(trend.values)):
                slower = trend.worse * math.log(trend.values[run] / levels[bisect_right(cuts, run)])
                uses[trend.cluster].append(_Use(trend.samples[run].nodes, slower))
    return uses


def _slowest(uses: Sequence[_Use]) -> tuple[str, str] | None:
    """By the rank-sum test."""
    size, ranks = len(uses), ranks_of([use.value for use in uses])
    own = defaultdict(list)
    for use, rank in zip(uses, ranks, strict=True):
        for node in use.nodes:
            own[node].append(rank)
    spread = math.hypot(*ranks) or 1
    scores = {
        node: sum(some) / spread * math.sqrt(size * (size - 1) / (len(some) * (size - len(some))))
        for node, some in own.items()
        if 3 <= len(some) < size
    }
    if not scores:
        return None
    node = max(scores, key=scores.__getitem__)
    with_it, without = ([use.value for use in uses if (node in use.nodes) == has] for has in (True, False))
    slower = math.expm1(statistics.median(with_it) - statistics.median(without))
    if statistics.NormalDist().cdf(-scores[node]) * len(scores) > _CHANCE or slower < _LEAST_SLOWER:
        return None
    return node, f"runs {percent(slower)} slower than other nodes, over {len(with_it):,} runs"
