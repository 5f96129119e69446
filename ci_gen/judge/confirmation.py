"""Runs a job again when only a timing failed, since one slow run may be the node's fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.timings import fastest_first
from ci_gen.compare.verdict import Finding, MetricVerdict, Verdict
from ci_gen.judge.output import Repeat
from ci_gen.metrics.series import Measurements
from ci_gen.plan.options import REPEATS_TO_DECIDE


@dataclass(frozen=True)
class Confirmation:
    """What a job's attempts have measured so far, once a timing has failed."""

    metric: str
    failure: str  # the summary of its first failure
    repeats: tuple[Repeat, ...]  # those that finished, of all attempts
    planned: int  # how many of them the first attempt ran
    base_runs: tuple[Measurements, ...] = ()  # the base's runs of all attempts, under --against
    seconds: float = 0.0  # how long the further attempts ran

    def followed_by(self, repeats: Sequence[Repeat]) -> list[Repeat]:
        """Return the repeats so far, and after them those of a further attempt."""
        offset = len(self.repeats)
        renumbered = [replace(repeat, number=repeat.number + offset) for repeat in repeats]
        return [*self.repeats, *renumbered]


def needs_confirmation(verdicts: Sequence[Verdict], repeats: int, checks: Checks) -> bool:
    """Return whether only a timing has failed, in so few repeats that further ones could outvote it."""
    return repeats < REPEATS_TO_DECIDE and only_failed_timing(verdicts, checks) is not None


def needs_third_run(repeats: int, has_newest_passed: bool) -> bool:
    """Return whether a confirmation goes on. Two runs that both fail already decide the median of three."""
    return repeats < REPEATS_TO_DECIDE and has_newest_passed


def only_failed_timing(verdicts: Sequence[Verdict], checks: Checks) -> MetricVerdict | None:
    """Return the first failed timing if nothing but timings has failed, and otherwise None."""
    failures: list[MetricVerdict] = []
    for verdict in verdicts:
        failures.extend(verdict.failures)
    if failures and all(is_failed_timing(failure, checks) for failure in failures):
        return failures[0]
    return None


def is_failed_timing(verdict: MetricVerdict, checks: Checks) -> bool:
    """Return whether the verdict is on a time or a throughput that is complete and finite, but wrong."""
    return verdict.finding is Finding.MISMATCH and checks.rule(verdict.metric).kind.is_speed


def typical_runs(
    confirmation: Confirmation, runs: Sequence[Measurements], checks: Checks
) -> list[Measurements]:
    """Return as many runs as were planned, from the middle by speed, to be a new golden.

    More would count as a calibration, and replace a noise band that many runs may have gone into.
    """
    metric = confirmation.metric
    if len(runs) <= confirmation.planned or not all(metric in run.series for run in runs):
        return list(runs)
    order = fastest_first(metric, runs, checks.rule(metric))
    start = (len(runs) - confirmation.planned) // 2
    middle_indexes = order[start : start + confirmation.planned]
    return [runs[index] for index in sorted(middle_indexes)]
