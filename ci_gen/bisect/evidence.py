"""Classifies a bisection's runs for its searches: which failed, and which behaved the same.

Each probe that shows something gets an outcome, and probes that behaved the same have equal outcomes. If the
bad commit fails, the outcome says whether a probe failed in the same way. Otherwise it stands for the probe's
deterministic values.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ci_gen.bisect.noisy_quantities import Quantity, quantities_of
from ci_gen.bisect.probes import GOOD_COMMIT, Probe
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.results.error_key import error_key
from ci_gen.results.result import Result, Status


@dataclass(frozen=True)
class _ValuesOutcome:
    """The outcome of a probe that ran to its end."""

    example: Probe  # The first probe that had the same deterministic values.
    failing_metrics: frozenset[str]  # Those that fail without any reference, such as by breaking a bound.


@dataclass(frozen=True)
class BisectEvidence:
    """The probes of a bisection so far, which must include the good commit and the bad commit."""

    probes: Sequence[Probe]
    last: int  # The index of the bad commit.
    checks: Checks
    is_noisy: bool  # Whether the test's numerics vary from run to run.
    seeks_failure: bool = True  # If False, a failed run of the bad commit is skipped like any other.

    @cached_property
    def good(self) -> Probe:
        """A probe of the good commit: one that gave values, if any did."""
        probes = self._probes_of(0)
        for probe in probes:
            if probe.runs:
                return probe
        return probes[0]

    @cached_property
    def bad(self) -> Probe:
        """A probe of the bad commit: if possible a failed one when failures are sought, else a good run."""
        probes = self._probes_of(self.last)
        for probe in probes:
            has_failed = bool(self.failure(probe))
            if has_failed == self.seeks_failure:
                return probe
        return probes[0]

    def probe_with_outcome(self, index: int) -> Probe:
        """Return one of the commit's probes that have an outcome, preferring one that ran to its end."""
        probes = [probe for probe in self.outcomes if probe.index == index]
        for probe in probes:
            if not probe.was_stopped_early:
                return probe
        return probes[0]

    def has_successful_run(self, index: int) -> bool:
        """Return whether some probe of the commit did not fail."""
        return any(not self.failure(probe) for probe in self._probes_of(index))

    def _probes_of(self, index: int) -> list[Probe]:
        return [probe for probe in self.probes if probe.index == index]

    # Metrics

    @cached_property
    def metrics(self) -> list[str]:
        """The judged metrics that the good commit logs. The others cannot be compared."""
        if not self.good.runs:
            return []
        logged = self.good.runs[0].series
        return [name for name in self.checks.metrics if name in logged]

    @cached_property
    def deterministic_metrics(self) -> list[str]:
        """The metrics that should have the same values in every run of a commit."""
        return [name for name in self.metrics if not self._is_noisy_metric(name)]

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """The numbers that stand for the noisy metrics, by name. Each has one value per measured probe."""
        quantities = {}
        for metric in self.metrics:
            if self._is_noisy_metric(metric):
                quantities.update(quantities_of(metric, self.checks.rule(metric), self.measured_probes))
        return quantities

    @cached_property
    def measured_probes(self) -> list[Probe]:
        """The probes that gave usable values, in the order of each quantity's observations."""
        return [probe for probe in self.probes if probe.runs and not self.failure(probe)]

    def _is_noisy_metric(self, metric: str) -> bool:
        kind = self.checks.rule(metric).kind
        if not kind.is_numerics:
            return True  # Speed and memory always vary.
        if kind in (MetricKind.OUTPUT, MetricKind.LOGPROBS):
            return False  # These are not single numbers, so they have no level to follow.
        return self.is_noisy

    # Failures

    def failure(self, probe: Probe) -> str | None:
        """Return why the probe has no values to compare, such as a crash or a NaN. None if it has values."""
        if _has_ended_in_error(probe.result):
            return probe.result.reason
        verdict = self._unusable_metric(probe)
        if verdict:
            return f"{verdict.metric} {verdict.summary}"
        return None

    def _unusable_metric(self, probe: Probe) -> MetricVerdict | None:
        """Return the verdict on the first metric whose values cannot be compared, such as a NaN."""
        for verdict in self._standalone_failures(probe):
            if verdict.finding is not Finding.MISMATCH:
                return verdict
        return None

    @cached_property
    def sought_failure(self) -> Hashable:
        """The signature of the bad commit's failure, or None if it does not fail."""
        return self._failure_signature(self.bad)

    def _failure_signature(self, probe: Probe) -> Hashable:
        """Return a value that is equal for probes that failed in the same way, or None if it did not fail."""
        if not self.failure(probe):
            return None
        result = probe.result
        if result.against and result.verdicts:
            return result.against
        if self._bad_commit_fails_in_several_ways:
            return result.status, None  # The error cannot tell two failures apart.
        return result.status, self._error_signature(probe)

    @cached_property
    def _bad_commit_fails_in_several_ways(self) -> bool:
        failed = [probe for probe in self._probes_of(self.last) if self.failure(probe)]
        return len({self._error_signature(probe) for probe in failed}) > 1

    def _error_signature(self, probe: Probe) -> Hashable:
        """Return what two occurrences of a probe's failure have in common."""
        result = probe.result
        verdict = self._unusable_metric(probe)
        if verdict and not _has_ended_in_error(result):
            return verdict.metric, verdict.finding, bool(verdict.points)
        return error_key(result)

    def _standalone_failures(self, probe: Probe) -> list[MetricVerdict]:
        return _find_standalone_failures(probe, self.checks, tuple(self.metrics))

    def _failing_metrics(self, probe: Probe) -> frozenset[str]:
        """Return the deterministic metrics that fail in this probe, whatever the good commit measured."""
        failing = {verdict.metric for verdict in self._standalone_failures(probe)}
        return frozenset(failing.intersection(self.deterministic_metrics))

    def _new_failures(self, earlier: Probe, later: Probe) -> list[MetricVerdict]:
        """Return the later probe's standalone failures, for metrics that had none in the earlier probe."""
        newly_failing = self._failing_metrics(later) - self._failing_metrics(earlier)
        return [verdict for verdict in self._standalone_failures(later) if verdict.metric in newly_failing]

    # Outcomes

    @cached_property
    def outcomes(self) -> dict[Probe, Hashable]:
        """The outcome of each probe that shows something. Probes that behaved the same have equal outcomes.

        If a failure is sought, an outcome is its signature, or None for a probe that did not fail. A probe
        that failed in any other way has no outcome.
        """
        signatures = {}
        for probe in self.probes:
            signature = self._failure_signature(probe)
            if signature is None or signature == self.sought_failure:
                signatures[probe] = signature
        if self.sought_failure:
            return signatures

        complete = [probe for probe in signatures if not probe.was_stopped_early]
        stopped = [probe for probe in signatures if probe.was_stopped_early]
        outcomes = self._outcomes_by_values(complete)
        self._add_stopped_probes(outcomes, stopped)
        return outcomes

    def _outcomes_by_values(self, probes: Sequence[Probe]) -> dict[Probe, Hashable]:
        """Give equal outcomes to the probes that have the same deterministic values and the same failures."""
        examples = [self.good]  # One probe for each distinct set of values.
        outcomes: dict[Probe, Hashable] = {}
        for probe in probes:
            example = self._first_with_same_values(examples, probe) or probe
            if example not in examples:
                examples.append(example)
            outcomes[probe] = _ValuesOutcome(example, self._failing_metrics(probe))
        return outcomes

    def _first_with_same_values(self, examples: Sequence[Probe], probe: Probe) -> Probe | None:
        for example in examples:
            if not self._differences(example, probe):
                return example
        return None

    def _add_stopped_probes(self, outcomes: dict[Probe, Hashable], stopped: Sequence[Probe]) -> None:
        """Add outcomes for the probes that were stopped at their first wrong value, where that is safe.

        All that is known of such a probe is that it differs from the good commit. It can be given the bad
        outcome only while no third outcome has been seen.
        """
        distinct = set(outcomes.values())
        if len(distinct) != 2:
            return
        (bad_outcome,) = distinct - {outcomes[self.good]}
        complete_commits = {probe.index for probe in outcomes}
        for probe in stopped:
            same_commit = {outcome for other, outcome in outcomes.items() if other.index == probe.index}
            # It adds nothing to a commit whose complete runs are all bad.
            is_redundant = probe.index in complete_commits and same_commit == {bad_outcome}
            if not is_redundant:
                outcomes[probe] = bad_outcome

    @cached_property
    def broken(self) -> frozenset[int]:
        """The commits that show nothing, because all their probes failed in a way that is not sought."""
        tested = frozenset(probe.index for probe in self.probes)
        informative = {probe.index for probe in self.probes if self._is_informative(probe)}
        return tested - informative

    def _is_informative(self, probe: Probe) -> bool:
        if probe in self.outcomes:
            return True
        return probe.was_stopped_early and not self.failure(probe)

    @cached_property
    def inconsistent_commit(self) -> int | None:
        """A commit whose probes have different outcomes, or None if there is no such commit."""
        first_outcomes: dict[int, Hashable] = {}
        for probe, outcome in self.outcomes.items():
            first_outcome = first_outcomes.setdefault(probe.index, outcome)
            if outcome != first_outcome:
                return probe.index
        return None

    # Comparing two probes

    def changed_metrics(self, earlier: Probe, later: Probe) -> list[str]:
        """Return the metrics that differ, or none if the later probe has a failure that no golden can fix."""
        if self._new_failures(earlier, later):
            return []
        return [verdict.metric for verdict in self._differences(earlier, later)]

    def is_improvement(self, earlier: Probe, later: Probe) -> bool:
        """Return whether the test's own rules would pass the later probe, with the earlier as its golden."""
        if not earlier.runs or not later.runs:
            return False
        if self._new_failures(earlier, later):
            return False
        reference = _as_reference(earlier)
        for name in self.deterministic_metrics:
            without_bounds = replace(self.checks.rule(name), min=None, max=None)
            if not judge_metric(name, later.runs[0], without_bounds, reference).passed:
                return False
        return True

    def _differences(self, first: Probe, second: Probe) -> list[MetricVerdict]:
        return _find_differences(first, second, self.checks, tuple(self.deterministic_metrics))

    # Descriptions

    def describe_probes(self) -> dict[Probe, str]:
        """Return a few words on each probe, as compared with the good commit."""
        descriptions = {}
        for probe in self.probes:
            if not self._is_informative(probe):
                descriptions[probe] = self.describe_skipped(probe)
                continue
            difference = self.describe_difference(probe)
            descriptions[probe] = f"bad: {difference}" if difference else "good"
        return descriptions

    def describe_skipped(self, probe: Probe) -> str:
        """Return the description of a probe that the search cannot use."""
        return f"stepped around: {self.failure(probe) or probe.result.reason}"

    def describe_difference(self, probe: Probe, earlier: Probe | None = None) -> str | None:
        """Return how the probe differs from an earlier one (by default the good commit's), or None."""
        failure = self.failure(probe)
        if failure:
            return failure
        if probe.was_stopped_early:
            return probe.result.reason
        if self.sought_failure:
            return None

        if earlier is None or self.outcomes[earlier] == self.outcomes[self.good]:
            earlier = self.good
        verdicts = self._differences(earlier, probe) or self._new_failures(earlier, probe)
        if not verdicts:
            return None
        return f"{verdicts[0].metric} {verdicts[0].summary}"


def _has_ended_in_error(result: Result) -> bool:
    """Return whether a job crashed, or failed in a way that none of its own metrics shows."""
    if result.status is Status.CRASHED:
        return True
    # With `against`, the job is no longer the same as the job that its SAME_AS names.
    return result.status is Status.FAILED and bool(result.against or not result.verdicts)


# The next two functions are cached because every round repeats their calls, and a curve can be long.


@lru_cache(maxsize=1000)
def _find_standalone_failures(probe: Probe, checks: Checks, metrics: tuple[str, ...]) -> list[MetricVerdict]:
    """Return what is wrong with a probe whatever the good commit measured: a NaN, a bound or a bad resume."""
    failures = []
    for run in probe.runs:
        for name in metrics:
            metric_verdict = judge_metric(name, run, checks.rule(name), None)
            if not metric_verdict.passed:
                failures.append(metric_verdict)

    for verdict in probe.result.verdicts:
        is_standalone = verdict.against not in (Against.BASE, Against.FIRST_REPEAT)
        for failure in verdict.failures:
            left_no_values = not probe.runs and failure.finding is not Finding.MISMATCH
            if left_no_values or (is_standalone and failure.metric in metrics):
                failures.append(failure)
    return failures


@lru_cache(maxsize=1000)
def _find_differences(
    first: Probe, second: Probe, checks: Checks, metrics: tuple[str, ...]
) -> list[MetricVerdict]:
    """Return a verdict for each metric that differs by more than its tolerance, in either direction."""
    if not first.runs or not second.runs:
        return []
    differences = []
    for name in metrics:
        two_sided = replace(checks.rule(name), better=Better.NEITHER, min=None, max=None)
        verdict = judge_metric(name, second.runs[0], two_sided, _as_reference(first))
        if not verdict.passed:
            differences.append(verdict)
    return differences


def _as_reference(probe: Probe) -> Reference:
    name = GOOD_COMMIT if probe.index == 0 else "the commit before it"
    return Reference.of_other_commit(probe.runs[0].series, {}, probe.runs, name)
