"""What the probes say, in the terms of the two searches."""

from __future__ import annotations

import re
import statistics
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ci_gen.bisect.probes import GOOD_COMMIT, Probe
from ci_gen.bisect.search import Quantity
from ci_gen.compare.checks import Checks
from ci_gen.compare.levels import OVERALL, levels, main_level
from ci_gen.compare.metric import judge
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, MetricKind, Rule, name_of
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.metrics.series import Key
from ci_gen.results.result import Status

# As shares of the value. Without them, a few equal timings would make a certainty of the smallest difference.
_LEAST_NOISE_OF_MACHINES = 1e-3
_LEAST_NOISE_OF_NUMERICS = 1e-7
# Folders, addresses, ids, temporary names and line numbers.
_INCIDENTAL = re.compile(r"\S*/|0x\w+|\b[0-9a-f][0-9a-f-]{7,}\b|\btmp[\w.]{6,}|(?<!code )(?<![0-9])[0-9]+")


@dataclass(frozen=True)
class Evidence:
    """Both ends must be among the probes."""

    probes: Sequence[Probe]
    last: int
    checks: Checks
    is_noisy: bool  # whether the test's numerics vary from run to run

    @cached_property
    def good(self) -> Probe:
        return next(probe for probe in self.probes if probe.at == 0)

    @cached_property
    def bad(self) -> Probe:
        return next(probe for probe in self.probes if probe.at == self.last)

    @cached_property
    def metrics(self) -> list[str]:
        """A metric that the good end does not log has nothing to be held against."""
        return [name for name in self.checks.metrics if self.good.runs and name in self.good.runs[0].series]

    @cached_property
    def exact_metrics(self) -> list[str]:
        return [name for name in self.metrics if not self._varies(name)]

    def trouble(self, probe: Probe) -> str | None:
        """Why it has no values to compare."""
        result = probe.result
        if result.status is Status.CRASHED or (result.status is Status.FAILED and not result.verdicts):
            return result.reason
        if result.status is Status.FAILED and result.against:  # it is no longer the same as its reference
            return result.reason
        worst = next((one for one in self._own_failures(probe) if one.finding is not Finding.MISMATCH), None)
        return f"{worst.metric} {worst.summary}" if worst else None

    @cached_property
    def broken(self) -> set[int]:
        """Commits that tell nothing, since they fail in a way that is not sought."""
        return {probe.at for probe in self.probes} - {probe.at for probe, _ in self.sorts}

    @cached_property
    def sorts(self) -> list[tuple[Probe, Hashable]]:
        """Each probe that tells something, with what it shares with those that behave as it does."""
        sought = self._ending(self.bad)
        usable = [probe for probe in self.probes if self._ending(probe) in (None, sought)]
        if sought:
            return [(probe, self._ending(probe)) for probe in usable]
        examples: list[Probe] = []
        found: dict[Probe, Hashable] = {}
        for probe in sorted(usable, key=lambda probe: probe is not self.good):
            if not is_cut(probe):
                same = next((one for one in examples if not self._differences(one, probe)), None)
                examples += [probe] * (same is None)
                failed = {one.metric for one in self._own_failures(probe) if one.metric in self.exact_metrics}
                found[probe] = (same or probe, frozenset(failed))
        # All that is known of a run that was cut is that it differs. It passes for the bad end's like.
        whole = {probe.at for probe in found}
        return [
            (one, found.get(one, found[self.bad])) for one in usable if one in found or one.at not in whole
        ]

    def difference(self, probe: Probe, other: Probe | None = None) -> str | None:
        """From the good end, or from the other probe, in a few words."""
        if trouble := self.trouble(probe) or (is_cut(probe) and probe.result.reason):
            return trouble
        if self._ending(self.bad):
            return None
        other = other or self.good
        known = {one.metric for one in self._own_failures(other)}
        own = (one for one in self._own_failures(probe) if one.metric in set(self.exact_metrics) - known)
        first = next(iter(self._differences(other, probe) or own), None)
        return f"{first.metric} {first.summary}" if first else None

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """A job's repeats share its nodes, so together they are one sample."""
        found = {}
        for metric in filter(self._varies, self.metrics):
            rule = self.checks.rule(metric)
            runs = [
                (one, levels(without_skipped_steps(metric, run.series[metric], rule), rule))
                for one in self.measured
                for run in one.runs
            ]
            least = _LEAST_NOISE_OF_NUMERICS if rule.kind.is_numerics else _LEAST_NOISE_OF_MACHINES
            for name, values in _parts(metric, rule, [numbers for _, numbers in runs]):
                each: dict[Probe, list[float]] = {}
                for (probe, _), value in zip(runs, values, strict=True):
                    each.setdefault(probe, []).append(value)
                seen = [(probe.at, statistics.median(own)) for probe, own in each.items()]
                found[name] = Quantity(seen, least)
        return found

    @cached_property
    def measured(self) -> list[Probe]:
        """In the order of each quantity's values."""
        return [probe for probe in self.probes if probe.runs and not self.trouble(probe)]

    def _varies(self, metric: str) -> bool:
        rule = self.checks.rule(metric)
        is_number = rule.kind not in (MetricKind.OUTPUT, MetricKind.LOGPROBS)
        return not rule.kind.is_numerics or (self.is_noisy and is_number)

    def _ending(self, probe: Probe) -> Hashable:
        """Its trouble, without what differs from one commit to the next."""
        trouble = self.trouble(probe)
        if trouble and probe.result.against and probe.result.verdicts:
            return probe.result.against
        return trouble and (probe.result.status, "" if self._is_reworded else _INCIDENTAL.sub("", trouble))

    @cached_property
    def _is_reworded(self) -> bool:
        """Whether the bad end fails in other words each time, so that words tell no failures apart."""
        troubles = filter(None, (self.trouble(probe) for probe in self.probes if probe.at == self.last))
        return len({_INCIDENTAL.sub("", trouble) for trouble in troubles}) > 1

    def _own_failures(self, probe: Probe) -> list[MetricVerdict]:
        return _own_failures(probe, self.checks, tuple(self.metrics))

    def _differences(self, first: Probe, second: Probe) -> list[MetricVerdict]:
        return _differences(first, second, self.checks, tuple(self.exact_metrics))


# Each round asks the next two again, and a curve can be long.
@lru_cache(maxsize=1000)
def _own_failures(probe: Probe, checks: Checks, metrics: tuple[str, ...]) -> list[MetricVerdict]:
    """What is wrong with it, whatever the good end measured: a NaN, a bound, a resume that differs."""
    alone = (judge(name, run, checks.rule(name), None) for run in probe.runs for name in metrics)
    found = [verdict for verdict in alone if not verdict.passed]
    for verdict in probe.result.verdicts:
        is_own = verdict.against not in (Against.BASE, Against.FIRST_REPEAT)
        for one in verdict.failures:
            left_no_values = not probe.runs and one.finding is not Finding.MISMATCH
            found += [one] * (left_no_values or (is_own and one.metric in metrics))
    return found


@lru_cache(maxsize=1000)
def _differences(
    first: Probe, second: Probe, checks: Checks, metrics: tuple[str, ...]
) -> list[MetricVerdict]:
    verdicts = []
    for name in metrics if first.runs and second.runs else ():
        rule = replace(checks.rule(name), better=Better.NEITHER, min=None, max=None)
        reference = Reference.of_other_commit(first.runs[0].series, {}, first.runs, GOOD_COMMIT)
        verdicts.append(judge(name, second.runs[0], rule, reference))
    return [verdict for verdict in verdicts if not verdict.passed]


def is_cut(probe: Probe) -> bool:
    return probe.result.stopped and not probe.runs


def _has_stalls(runs: Sequence[dict[Key, float]], rule: Rule) -> bool:
    """Say whether some run stalls by as much as the rule fails, compared with another."""
    ratios = [run[OVERALL] / run[name_of(rule)] for run in runs]
    return max(ratios) > min(ratios) * (rule.max_total or 1)


def _parts(metric: str, rule: Rule, runs: Sequence[dict[Key, float]]) -> Iterator[tuple[str, list[float]]]:
    """The numbers that stand for a metric, each with its name and its value in each run."""
    keys = [key for key in runs[0] if all(key in run for run in runs)] if runs else []
    if not keys:
        return
    if name_of(rule) in keys:
        yield metric, [run[name_of(rule)] for run in runs]
        if OVERALL in keys and _has_stalls(runs, rule):
            yield f"the {OVERALL} {metric}", [run[OVERALL] for run in runs]
    elif isinstance(keys[0], str):
        for key in keys:
            yield f"{metric} of {key}" if len(keys) > 1 else metric, [run[key] for run in runs]
    elif not rule.kind.is_numerics:
        yield metric, [main_level(run, rule) for run in runs]
    else:
        # A curve is quieter at first, and a change has had longer to show later on.
        for half in filter(None, (keys[: len(keys) // 2], keys[len(keys) // 2 :])):
            name = f"the mean {metric} of steps {half[0]} to {half[-1]}"
            yield name, [statistics.fmean(run[key] for key in half) for run in runs]
