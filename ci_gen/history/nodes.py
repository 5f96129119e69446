"""Finds nodes that have more faults, or run slower, than the other nodes of their cluster."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ci_gen.base.scalars import percent
from ci_gen.history.changepoints import centered_ranks
from ci_gen.history.read import RECENT_RUNS, JobHistory
from ci_gen.history.record import Fault, Sample
from ci_gen.history.shifts import Trend
from ci_gen.results.result import Cause

_FALSE_ALARM_RATE = 0.01  # the chance that a node is named in a cluster of equal nodes
_MIN_SLOWDOWN = 0.01
_MIN_RUNS = 3  # for a node to be called slow
_NOT_CAUSED_BY_NODES = (Cause.PREEMPTION, Cause.QUEUE_TIMEOUT, Cause.LOST)


@dataclass(frozen=True)
class BadNode:
    """A node that is worse than chance allows. The field names are keys of the JSON output."""

    node: str
    cluster: str
    reason: str


class _Observation(NamedTuple):
    """What happened once on a set of nodes."""

    nodes: tuple[str, ...]
    value: float  # 1 for a fault and 0 for none; or the log of how much slower than usual the run was


# Takes a cluster's name and observations, and returns its worst node if that is bad beyond chance.
_FindWorst = Callable[[str, Sequence[_Observation]], BadNode | None]


def find_bad_nodes(jobs: Iterable[JobHistory], trends: Iterable[Trend]) -> list[BadNode]:
    """Return the faulty and the slow nodes in the jobs' recent runs, by cluster and name."""
    bad_nodes = []
    for cluster, observations in _faults_by_cluster(jobs).items():
        bad_nodes += _find_repeatedly(_faultiest_node, cluster, observations)
    for cluster, observations in _slowdowns_by_cluster(trends).items():
        bad_nodes += _find_repeatedly(_slowest_node, cluster, observations)
    return sorted(bad_nodes, key=lambda bad: (bad.cluster, bad.node))


def node_faults(sample: Sample) -> list[Fault]:
    """Return the run's faults that a node can have caused."""
    return [fault for fault in sample.faults if fault.cause not in _NOT_CAUSED_BY_NODES]


def _find_repeatedly(find_worst: _FindWorst, cluster: str, observations: list[_Observation]) -> list[BadNode]:
    """Find bad nodes one by one, dropping each one's runs so that the nodes beside it are not blamed."""
    bad_nodes = []
    while observations:
        worst = find_worst(cluster, observations)
        if worst is None:
            break
        bad_nodes.append(worst)
        observations = [observation for observation in observations if worst.node not in observation.nodes]
    return bad_nodes


def _faults_by_cluster(jobs: Iterable[JobHistory]) -> dict[str, list[_Observation]]:
    """Return an observation for each recent attempt: 1 if it had a fault, and 0 if it ran to its end."""
    by_cluster: dict[str, list[_Observation]] = defaultdict(list)
    for job in jobs:
        for sample in job.samples[-RECENT_RUNS:]:
            observations = by_cluster[sample.cluster]
            if sample.faults:
                observations += [_Observation(fault.nodes, 1) for fault in node_faults(sample)]
            if sample.is_judged and not sample.is_deadlocked:
                observations.append(_Observation(sample.nodes, 0))
    return by_cluster


def _faultiest_node(cluster: str, attempts: Sequence[_Observation]) -> BadNode | None:
    """Return the node whose faults are least likely at the other nodes' rate, if chance is ruled out."""
    uses: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    for attempt in attempts:
        for node in attempt.nodes:
            uses[node] += 1
            if attempt.value:
                faults[node] += 1
    if len(uses) < 2 or not faults:
        return None
    total_faults = faults.total()
    total_uses = uses.total()

    def p_value(node: str) -> float:
        # Adding one fault and one success keeps the rate away from 0 and 1.
        rate_of_others = (total_faults - faults[node] + 1) / (total_uses - uses[node] + 2)
        return _binomial_tail(faults[node], uses[node], rate_of_others)

    worst = min(faults, key=p_value)
    if p_value(worst) * len(uses) > _FALSE_ALARM_RATE:
        return None
    others = [attempt.value for attempt in attempts if attempt.nodes and worst not in attempt.nodes]
    reason = (
        f"had a fault in {faults[worst]:,} of {uses[worst]:,} attempts; "
        f"other nodes in {int(sum(others)):,} of {len(others):,}"
    )
    return BadNode(worst, cluster, reason)


def _binomial_tail(count: int, tries: int, rate: float) -> float:
    """Return the chance of at least `count` hits in that many tries, each of which hits at `rate`."""
    log_hit = math.log(rate)
    log_miss = math.log1p(-rate)
    log_factorial = math.lgamma(tries + 1)

    total = 0.0
    for hits in range(count, tries + 1):
        misses = tries - hits
        log_combinations = log_factorial - math.lgamma(hits + 1) - math.lgamma(misses + 1)
        chance = math.exp(log_combinations + hits * log_hit + misses * log_miss)
        if hits > tries * rate and total + chance == total:
            break  # Beyond the mean the chances only fall, so none of the rest would change the sum.
        total += chance
    return total


def _slowdowns_by_cluster(trends: Iterable[Trend]) -> dict[str, list[_Observation]]:
    """Return how slow each recent run was, by its job's first speed metric. A second would count it twice."""
    by_cluster: dict[str, list[_Observation]] = defaultdict(list)
    seen = set()
    for trend in trends:
        job_on_cluster = (trend.id, trend.cluster)
        if trend.metric.kind.is_speed and job_on_cluster not in seen and min(trend.values) > 0:
            seen.add(job_on_cluster)
            by_cluster[trend.cluster] += _slowdowns(trend)
    return by_cluster


def _slowdowns(trend: Trend) -> list[_Observation]:
    """Return the log of how much slower each recent run was than the trend's level at its time."""
    points = [shift.point for shift in trend.shifts]
    splits = [point.at for point in points]
    if points:
        levels = [points[0].before, *(point.after for point in points)]
    else:
        levels = [statistics.median(trend.values[-RECENT_RUNS:])]

    observations = []
    worse_sign = trend.worse_sign
    first_recent = max(len(trend.values) - RECENT_RUNS, 0)
    for run in range(first_recent, len(trend.values)):
        level = levels[bisect_right(splits, run)]
        slowdown = worse_sign * math.log(trend.values[run] / level)
        observations.append(_Observation(trend.samples[run].nodes, slowdown))
    return observations


def _slowest_node(cluster: str, runs: Sequence[_Observation]) -> BadNode | None:
    """Return the node whose runs rank slowest, if it is slow enough and chance is ruled out."""
    z_scores = _rank_sum_z_scores(runs)
    if not z_scores:
        return None
    worst = max(z_scores, key=z_scores.__getitem__)
    with_node = [run.value for run in runs if worst in run.nodes]
    without_node = [run.value for run in runs if worst not in run.nodes]
    slowdown = math.expm1(statistics.median(with_node) - statistics.median(without_node))
    p_value = statistics.NormalDist().cdf(-z_scores[worst])
    if p_value * len(z_scores) > _FALSE_ALARM_RATE or slowdown < _MIN_SLOWDOWN:
        return None
    reason = f"runs {percent(slowdown)} slower than other nodes, over {len(with_node):,} runs"
    return BadNode(worst, cluster, reason)


def _rank_sum_z_scores(runs: Sequence[_Observation]) -> dict[str, float]:
    """Return the rank-sum test's z score for each node that was in enough runs, but not in all."""
    total = len(runs)
    ranks = centered_ranks([run.value for run in runs])
    ranks_by_node = defaultdict(list)
    for run, rank in zip(runs, ranks, strict=True):
        for node in run.nodes:
            ranks_by_node[node].append(rank)

    spread = math.hypot(*ranks) or 1
    z_scores = {}
    for node, node_ranks in ranks_by_node.items():
        count = len(node_ranks)
        if _MIN_RUNS <= count < total:
            weight = math.sqrt(total * (total - 1) / (count * (total - count)))
            z_scores[node] = sum(node_ranks) / spread * weight
    return z_scores
