"""Finds what failures have in common: the way in which they failed, and a setting that only they have."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.text import list_some
from ci_gen.compare.verdict import MetricVerdict, Point
from ci_gen.reports import job_text
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, is_red
from ci_gen.results.error_key import ErrorKey, error_key
from ci_gen.results.result import Cause, Result

_CAUSES_THAT_SAY_ALL = (Cause.OUT_OF_MEMORY, Cause.TIME_LIMIT, Cause.HANG, Cause.NO_PROGRESS)
_MAX_CHANCE = 0.02  # how often failures that fall at random may be blamed on a setting
_MAX_EXCEPTIONS = 0.25  # passing jobs that may have the setting too, for each failing job


def failure_kind(result: Result) -> Hashable:
    """Return a key that is equal for red jobs that failed in the same way.

    Every failed metric is part of it, so accepting a group accepts nothing that its example does not show.
    """
    outcome = Outcome.of(result)
    failed_metrics = frozenset(
        (comparison.metric, comparison.against, _metric_failure_kind(comparison.representative))
        for comparison in job_text.failed_comparisons(result)
    )
    error = None
    if outcome is Outcome.CRASHED or not failed_metrics:
        error = _error_kind(result)
    blocking = job_text.why_not_blocking(result)
    return outcome, result.cause, result.run, blocking, result.can_be_accepted, failed_metrics, error


def _metric_failure_kind(verdict: MetricVerdict) -> Hashable:
    if verdict.difference:
        return verdict.finding, verdict.difference.shape, verdict.difference.from_start
    statistic = verdict.overall.key if verdict.overall else None
    went_up = _largest_change(verdict) > 0
    return verdict.finding, verdict.rule, statistic, went_up, bool(verdict.points)


def _error_kind(result: Result) -> ErrorKey | None:
    """Return what tells one crash or fault from another with the same cause."""
    if result.cause and (result.cause.is_cluster_fault or result.cause in _CAUSES_THAT_SAY_ALL):
        return None
    return error_key(result)


def failed_like(job_id: str, results: Sequence[Result]) -> list[Result]:
    """Return the results that failed in the same way as the named job, on the same code. This is `--like`."""
    red = {result.id: result for result in results if is_red(result)}
    if job_id not in red:
        hint = suggest(job_id, red, "These are red") if red else "No job is red."
        raise bad_input(f"--like {job_id}: that job has no red result", hint)
    example = red[job_id]
    kind = failure_kind(example)
    same_code = [result for result in red.values() if ran_same_code(result, example)]
    return [result for result in same_code if failure_kind(result) == kind]


def ran_same_code(result: Result, other: Result) -> bool:
    """Say whether two jobs ran the same code. In one pipeline they did, whatever else their runners held."""
    if result.is_from_ci and other.is_from_ci:
        return result.run == other.run
    return result.snapshot == other.snapshot


@dataclass(frozen=True)
class FailureSize:
    """How far a job's main failed metric is from its reference. It is the figure in the job's reason."""

    fraction: float
    is_typical: bool  # the usual change, as opposed to the largest


def failure_size(result: Result) -> FailureSize | None:
    """Return the size of a job's failure, or None if it has none, as a crash or a NaN."""
    failed = job_text.failed_comparisons(result)
    if not failed:
        return None
    verdict = failed[0].representative
    if verdict.overall and verdict.overall.bad:
        size = FailureSize(abs(_relative_change(verdict.overall)), is_typical=True)
    elif verdict.difference and verdict.difference.is_steady:
        size = FailureSize(abs(verdict.difference.mean), is_typical=True)
    elif verdict.difference:
        size = FailureSize(verdict.difference.largest, is_typical=False)
    else:
        size = FailureSize(abs(_largest_change(verdict)), is_typical=False)
    return size if size.fraction else None


def _largest_change(verdict: MetricVerdict) -> float:
    """Return the largest relative change among a metric's bad points, with its sign."""
    if verdict.overall and verdict.overall.bad:
        return _relative_change(verdict.overall)
    changes = [_relative_change(point) for point in verdict.points if point.bad]
    return max(changes, key=abs, default=0.0)


def _relative_change(point: Point) -> float:
    """Return the point's change as a fraction of the expected value, or 0 if that is no usable number."""
    if not isinstance(point.expected, float) or not isinstance(point.actual, float) or not point.expected:
        return 0.0
    change = (point.actual - point.expected) / abs(point.expected)
    return change if abs(change) < 1e100 else 0.0


class _Trait(NamedTuple):
    """A statement about a job's settings, such as "has --tp 2", "has --tp" or "lacks --tp"."""

    name: str
    value: str | None  # None stands for any value
    is_present: bool


@dataclass(frozen=True)
class SharedSetting:
    """Settings that all failing jobs have and almost none of the passing ones, or the other way round."""

    settings: tuple[str, ...]  # such as "--tp 2"; they always occur together
    is_present: bool  # False if the failing jobs are those that lack them
    failing: int
    passing: int
    exceptions: int  # passing jobs that are like the failing ones in this

    def describe(self, as_code: Callable[[str], str] = "`{}`".format) -> str:
        """Return words such as "all 5 have `--tp 2`; none of the 9 that pass". `as_code` marks a setting."""
        verb = "have" if self.is_present else "lack"
        settings = list_some(map(as_code, self.settings), 3)
        exceptions = self.exceptions or "none"
        return f"all {self.failing:,} {verb} {settings}; {exceptions} of the {self.passing:,} that pass"

    def sentence(self, as_code: Callable[[str], str] = "`{}`".format) -> str:
        """Return the description as a sentence about the failures of several groups."""
        return f"Of the jobs that failed or crashed, {self.describe(as_code)}."


def shared_setting(failing: Sequence[Result], passing: Sequence[Result]) -> SharedSetting | None:
    """Return a setting that the failing jobs have and the passing ones lack, unless chance may explain it."""
    passing = [result for result in passing if result.settings]
    failing_tests = len({_test_of(result) for result in failing})
    if failing_tests < 2 or not passing or not all(result.settings for result in failing):
        return None

    # Jobs are known by their index in this list, so the failing ones have the first indexes.
    jobs = [*failing, *passing]
    traits_of = _traits_by_holders(jobs)
    chance_of = _chances(jobs, list(traits_of), failing_tests)
    fitting = [holders for holders in chance_of if holders.issuperset(range(len(failing)))]
    if not fitting:
        return None

    best = min(fitting, key=lambda holders: chance_of[holders])
    exceptions = len(best) - len(failing)
    if exceptions > _MAX_EXCEPTIONS * len(failing):
        return None
    # Every setting that could have fitted as well has had its chance to, so the chances add up.
    total_chance = sum(chance for chance in chance_of.values() if chance <= chance_of[best])
    if total_chance > _MAX_CHANCE:
        return None
    traits = traits_of[best]
    is_present = any(trait.is_present for trait in traits)
    return SharedSetting(_settings_of(traits), is_present, len(failing), len(passing), exceptions)


def _traits_by_holders(jobs: Sequence[Result]) -> dict[frozenset[int], list[_Trait]]:
    """Return the jobs' traits, grouped by the indexes of the jobs that have them."""
    holders_of: dict[_Trait, set[int]] = {}
    for index, result in enumerate(jobs):
        for name, value in result.settings.items():
            holders_of.setdefault(_Trait(name, value, True), set()).add(index)
            holders_of.setdefault(_Trait(name, None, True), set()).add(index)

    everyone = set(range(len(jobs)))
    for name in dict.fromkeys(trait.name for trait in holders_of):
        holders_of[_Trait(name, None, False)] = everyone - holders_of[_Trait(name, None, True)]

    traits_of: dict[frozenset[int], list[_Trait]] = {}
    for trait, holders in holders_of.items():
        traits_of.setdefault(frozenset(holders), []).append(trait)
    return traits_of


def _chances(
    jobs: Sequence[Result], holder_sets: Sequence[frozenset[int]], failing_tests: int
) -> dict[frozenset[int], float]:
    """Return, for each set of jobs, the chance that so many tests which fail at random all lie in it."""
    # One test in several environments or on several platforms is one piece of evidence, not several.
    tests = [_test_of(result) for result in jobs]
    chances = {}
    for holders in holder_sets:
        inside = len({tests[index] for index in holders})
        outside = len({test for index, test in enumerate(tests) if index not in holders})
        if inside >= failing_tests and outside:
            chances[holders] = math.comb(inside, failing_tests) / math.comb(inside + outside, failing_tests)
    return chances


def _test_of(result: Result) -> str:
    """Return the job's id without its environment and platform."""
    suffix = f"/{result.settings.get('environment')}/{result.settings.get('platform')}"
    return result.id.replace(suffix, "", 1)


def _settings_of(traits: Sequence[_Trait]) -> tuple[str, ...]:
    """Return the settings that the traits say are present or, if there are none, those that are absent."""
    value_of: dict[str, str | None] = {}
    for trait in traits:
        if trait.is_present and (trait.value is not None or trait.name not in value_of):
            value_of[trait.name] = trait.value
    if not value_of:
        return tuple(one_line(trait.name) for trait in traits)

    settings = []
    for name, value in value_of.items():
        setting = name
        if value and name.startswith("-"):
            setting = f"{name} {value}"
        elif value:
            setting = f"{name}={value}"
        settings.append(one_line(setting))
    return tuple(settings)
