"""What a bisection's runs say, in the terms that its searches need."""

from __future__ import annotations

import re
import statistics
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ci_gen.bisect.noisy import Quantity
from ci_gen.bisect.probes import GOOD_COMMIT, Probe
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import OVERALL, levels, main_level
from ci_gen.compare.metric import judge
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule, name_of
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
class BisectEvidence:
    """The good commit and the bad commit must both be among the probes."""

    probes: Sequence[Probe]
    last: int
    checks: Checks
    is_noisy: bool  # whether the test's numerics vary from run to run
    seeks_failure: bool = True  # False: a failure of the bad commit is stepped around like any other

    @cached_property
    def good(self) -> Probe:
        """A run of the good commit: one that gave values, if any did."""
        return min((probe for probe in self.probes if probe.at == 0), key=lambda probe: not probe.runs)

    @cached_property
    def bad(self) -> Probe:
        """A run of the bad commit: one that failed, if any did and failures are sought."""
        runs = [probe for probe in self.probes if probe.at == self.last]
        fitting = [probe for probe in runs if bool(self.failure(probe)) == self.seeks_failure]
        return (fitting or runs)[0]

    def run_of(self, index: int) -> Probe:
        """Return a run of a commit that has an outcome: a complete one, if there is one."""
        return min((probe for probe in self.outcomes if probe.at == index), key=is_cut)

    def has_run_well(self, index: int) -> bool:
        return any(probe.at == index and not self.failure(probe) for probe in self.probes)

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics that count. One that the good commit does not log cannot be compared."""
        logged = self.good.runs[0].series if self.good.runs else {}
        return [name for name in self.checks.metrics if name in logged]

    @cached_property
    def exact_metrics(self) -> list[str]:
        return [name for name in self.metrics if not self._varies(name)]

    def failure(self, probe: Probe) -> str | None:
        """Say why the run has no values to compare: a crash, a NaN or a missing metric."""
        result = probe.result
        if result.status is Status.CRASHED:
            return result.reason
        # With `against`, it is no longer the same as its reference.
        if result.status is Status.FAILED and (result.against or not result.verdicts):
            return result.reason
        for verdict in self._own_failures(probe):
            if verdict.finding is not Finding.MISMATCH:
                return f"{verdict.metric} {verdict.summary}"
        return None

    @cached_property
    def sought_failure(self) -> Hashable:
        """The kind of failure that the bad commit has; None if it runs well."""
        return self._kind_of_failure(self.bad)

    @cached_property
    def outcomes(self) -> dict[Probe, Hashable]:
        """The outcome of each run that tells something. Runs that behaved the same have equal outcomes."""
        usable = [
            probe for probe in self.probes if self._kind_of_failure(probe) in (None, self.sought_failure)
        ]
        if self.sought_failure:
            return {probe: self._kind_of_failure(probe) for probe in usable}

        examples = [self.good]
        outcomes: dict[Probe, Hashable] = {}
        for probe in usable:
            if is_cut(probe):
                continue
            example = next((one for one in examples if not self._differences(one, probe)), probe)
            if example not in examples:
                examples.append(example)
            outcomes[probe] = (example, frozenset(self._failed_alone(probe)))

        # Of a run that was stopped early, all that is known is that it differs from the good commit. It can
        # stand for the bad commit's outcome only while no third outcome has been seen.
        if len(set(outcomes.values())) == 2:
            complete = {probe.at for probe in outcomes}
            other = next(outcome for outcome in outcomes.values() if outcome != outcomes[self.good])
            for probe in usable:
                agrees = all(outcomes[one] == other for one in list(outcomes) if one.at == probe.at)
                if is_cut(probe) and (probe.at not in complete or not agrees):
                    outcomes[probe] = other
        return outcomes

    @cached_property
    def broken(self) -> frozenset[int]:
        """The commits that tell nothing, since they fail in a way that is not sought."""
        telling = {probe.at for probe in self.probes if probe in self.outcomes or self._is_only_cut(probe)}
        return frozenset(probe.at for probe in self.probes) - telling

    @cached_property
    def varying_commit(self) -> int | None:
        """A commit whose runs have different outcomes."""
        first: dict[int, Hashable] = {}
        for probe, outcome in self.outcomes.items():
            if first.setdefault(probe.at, outcome) != outcome:
                return probe.at
        return None

    def words(self) -> dict[Probe, str]:
        """Describe each run, as compared with the good commit."""
        words = {}
        for probe in self.probes:
            if probe in self.outcomes or self._is_only_cut(probe):
                difference = self.difference(probe)
                words[probe] = f"bad: {difference}" if difference else "good"
            else:
                words[probe] = self.stepped_around(probe)
        return words

    def stepped_around(self, probe: Probe) -> str:
        return f"stepped around: {self.failure(probe) or probe.result.reason}"

    def difference(self, probe: Probe, earlier: Probe | None = None) -> str | None:
        """Say in a few words how the run differs from an earlier commit's, by default the good commit's."""
        if self.failure(probe) or is_cut(probe):
            return self.failure(probe) or probe.result.reason
        if self.sought_failure:
            return None
        if earlier is None or self.outcomes[earlier] == self.outcomes[self.good]:
            earlier = self.good
        verdicts = self._differences(earlier, probe) or self._new_failures(earlier, probe)
        return f"{verdicts[0].metric} {verdicts[0].summary}" if verdicts else None

    def changed_metrics(self, earlier: Probe, later: Probe) -> list[str]:
        """Return the metrics that differ; none if the later run has a failure that no golden can excuse."""
        if self._new_failures(earlier, later):
            return []
        return [verdict.metric for verdict in self._differences(earlier, later)]

    def is_improvement(self, earlier: Probe, later: Probe) -> bool:
        """Say whether the test's own rules would pass the later run, with the earlier one as its golden."""
        if not (earlier.runs and later.runs) or self._new_failures(earlier, later):
            return False
        reference = _as_reference(earlier)
        rules = {name: replace(self.checks.rule(name), min=None, max=None) for name in self.exact_metrics}
        return all(judge(name, later.runs[0], rule, reference).passed for name, rule in rules.items())

    def metric_of(self, quantity: str) -> str:
        """Return the metric that one of the `quantities` stands for."""
        return self.quantities[quantity].metric

    def _is_only_cut(self, probe: Probe) -> bool:
        return is_cut(probe) and not self.failure(probe)

    def _failed_alone(self, probe: Probe) -> set[str]:
        return {one.metric for one in self._own_failures(probe) if one.metric in self.exact_metrics}

    def _new_failures(self, earlier: Probe, later: Probe) -> list[MetricVerdict]:
        new = self._failed_alone(later) - self._failed_alone(earlier)
        return [verdict for verdict in self._own_failures(later) if verdict.metric in new]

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
                found[name] = Quantity(seen, least, metric)
        return found

    @cached_property
    def measured(self) -> list[Probe]:
        """In the order of each quantity's values."""
        return [probe for probe in self.probes if probe.runs and not self.failure(probe)]

    def _varies(self, metric: str) -> bool:
        rule = self.checks.rule(metric)
        is_number = rule.kind not in (MetricKind.OUTPUT, MetricKind.LOGPROBS)
        return not rule.kind.is_numerics or (self.is_noisy and is_number)

    def _kind_of_failure(self, probe: Probe) -> Hashable:
        """Return its failure without what differs from one commit to the next; None if it ran well."""
        failure = self.failure(probe)
        if not failure:
            return None
        if probe.result.against and probe.result.verdicts:
            return probe.result.against
        return probe.result.status, "" if self._is_reworded else _INCIDENTAL.sub("", failure)

    @cached_property
    def _is_reworded(self) -> bool:
        """Whether the bad commit fails in other words each time, so that words tell no failures apart."""
        failures = filter(None, (self.failure(probe) for probe in self.probes if probe.at == self.last))
        return len({_INCIDENTAL.sub("", failure) for failure in failures}) > 1

    def _own_failures(self, probe: Probe) -> list[MetricVerdict]:
        return _own_failures(probe, self.checks, tuple(self.metrics))

    def _differences(self, first: Probe, second: Probe) -> list[MetricVerdict]:
        return _differences(first, second, self.checks, tuple(self.exact_metrics))


# Each round asks the next two again, and a curve can be long.
@lru_cache(maxsize=1000)
def _own_failures(probe: Probe, checks: Checks, metrics: tuple[str, ...]) -> list[MetricVerdict]:
    """What is wrong with it, whatever the good commit measured: a NaN, a bound, a resume that differs."""
    alone = (judge(name, run, checks.rule(name), None) for run in probe.runs for name in metrics)
    found = [verdict for verdict in alone if not verdict.passed]
    for verdict in probe.result.verdicts:
        is_own = verdict.against not in (Against.BASE, Against.FIRST_REPEAT)
        for one in verdict.failures:
            left_no_values = not probe.runs and one.finding is not Finding.MISMATCH
            if left_no_values or (is_own and one.metric in metrics):
                found.append(one)
    return found


@lru_cache(maxsize=1000)
def _differences(
    first: Probe, second: Probe, checks: Checks, metrics: tuple[str, ...]
) -> list[MetricVerdict]:
    verdicts = []
    for name in metrics if first.runs and second.runs else ():
        rule = replace(checks.rule(name), better=Better.NEITHER, min=None, max=None)
        verdicts.append(judge(name, second.runs[0], rule, _as_reference(first)))
    return [verdict for verdict in verdicts if not verdict.passed]


def _as_reference(probe: Probe) -> Reference:
    name = GOOD_COMMIT if probe.at == 0 else "the commit before it"
    return Reference.of_other_commit(probe.runs[0].series, {}, probe.runs, name)


def is_cut(probe: Probe) -> bool:
    """Say whether the run was stopped at its first wrong value."""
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
