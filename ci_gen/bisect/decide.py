"""Decides from the runs so far which search applies, which commits to run next, and what the answer is."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.bisect.crash_search import search_crash, search_intermittent_values
from ci_gen.bisect.deterministic_search import search_deterministic
from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.noisy_search import search_noisy
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange, change_to_blame
from ci_gen.bisect.search_state import SearchState
from ci_gen.results.result import Status

logger = logging.getLogger(__name__)

# How often the bad commit must run without a failure before it is cleared. With the first number, a failure
# in half of the runs shows in 98% of the searches. With the second, one in a fifth of the runs shows in 99%.
_RUNS_TO_CLEAR = 6
_RUNS_TO_CLEAR_AFTER_CRASH = 21


def decide(
    question: BisectQuestion, probes: Sequence[Probe], located: Sequence[FoundChange] = ()
) -> BisectDecision:
    """Return the commits to run next and the answer so far, given all runs so far.

    `located` is the field of that name in the previous decision of this bisection.
    """
    probes = [probe for probe in probes if probe.is_evidence]
    untested = _untested_endpoints(question, probes)
    if untested:
        all_commits = tuple(range(1, question.last + 1))
        return BisectDecision(
            SearchState(untested, all_commits), "the good and bad commits have not both run"
        )

    checks = question.checks
    if question.metric:
        checks = replace(checks, metrics=(question.metric,))
    evidence = BisectEvidence(probes, question.last, checks, is_noisy=checks.approximate)
    obstacle = _why_no_search_can_start(question, evidence)
    if obstacle:
        descriptions = {probe: evidence.failure(probe) or "ran" for probe in probes}
        return BisectDecision(SearchState(), obstacle, descriptions)

    decision = _search(question, evidence, located)
    notes = []
    for name in checks.metrics:
        if evidence.good.runs and name not in evidence.metrics:
            notes.append(f"The good commit does not log {name}, which is left out.")
    return replace(decision, notes=(*notes, *decision.notes))


def _untested_endpoints(question: BisectQuestion, probes: Sequence[Probe]) -> tuple[int, ...]:
    """Return the first and last commits of each comparable range that have not run yet."""
    tested = {probe.index for probe in probes}
    untested = []
    for commit_range in question.comparable_ranges:
        for index in (commit_range.first, commit_range.last):
            if index not in tested and index not in untested:
                untested.append(index)
    return tuple(untested)


def _why_no_search_can_start(question: BisectQuestion, evidence: BisectEvidence) -> str | None:
    """Return why the runs of the good and bad commits allow no search, or None if they allow one."""
    failure = evidence.failure(evidence.good)
    if failure:
        return f"the good commit does not run well either: {failure}"

    expects_values = question.metric or evidence.good.runs
    if expects_values and not evidence.metrics:
        return f"the good commit does not log {' or '.join(evidence.checks.metrics)}"

    if question.metric:
        bad_commit_crashed = evidence.bad.result.status is Status.CRASHED
        if bad_commit_crashed and not evidence.has_successful_run(question.last):
            return "the bad commit crashes; leave out --metric to find out since when"
    return None


def _search(
    question: BisectQuestion, evidence: BisectEvidence, located: Sequence[FoundChange]
) -> BisectDecision:
    """Search for a crash first, then for a deterministic change, and then for a change in a noisy value."""
    if question.metric and evidence.has_successful_run(question.last):
        # The user asked about the metric, so a failure in some of the bad commit's runs is beside the point.
        evidence = replace(evidence, seeks_failure=False)
    if evidence.sought_failure:
        logger.debug("the bad commit fails, so the search is for that failure")
        return search_crash(question, evidence)

    notes: tuple[str, ...] = ()
    if evidence.inconsistent_commit is not None and not evidence.is_noisy:
        commit = question.commits[evidence.inconsistent_commit]
        decision = search_intermittent_values(question, evidence)
        if decision:
            logger.debug("two runs of %s differ, so the search is for values that are wrong at times", commit)
            return decision
        logger.debug("two runs of the good commit differ, so its values are searched as noisy ones")
        notes = (f"Two runs of {commit.short} differ, so the test is not deterministic.",)
        evidence = replace(evidence, is_noisy=True)

    if evidence.inconsistent_commit is not None:
        # What differs now cannot be treated as noise. It may be the generated tokens, for example.
        commit = question.commits[evidence.inconsistent_commit]
        reason = f"the test is flaky: two runs of {commit.short} disagree"
        return BisectDecision(SearchState(), reason, notes=notes)

    decision = search_deterministic(question, evidence)
    if decision.state.found_nothing and evidence.quantities:
        logger.debug("no deterministic change is to blame, so the search is for a noisy one")
        decision = search_noisy(question, evidence, located, decision.changes)
    if decision.state.found_nothing:
        decision = _conclude_without_culprit(question, evidence, decision)
    return replace(decision, notes=notes)


def _conclude_without_culprit(
    question: BisectQuestion, evidence: BisectEvidence, decision: BisectDecision
) -> BisectDecision:
    """Say why no commit is to blame, or run the bad commit again in case its failure is intermittent."""
    assert change_to_blame(decision.changes) is None
    if decision.changes:
        reason = "each change came with a golden update, was undone, or is an improvement"
        return replace(decision, reason=reason)
    if question.metric:
        return decision

    runs_wanted = _RUNS_TO_CLEAR
    if question.has_crashed:
        runs_wanted = _RUNS_TO_CLEAR_AFTER_CRASH
    runs_made = sum(probe.index == question.last for probe in evidence.probes)
    runs_in_next_round = min(runs_wanted - runs_made, question.parallel or 1)
    next_commits = (question.last,) * max(runs_in_next_round, 0)

    # This is the probability that a failure in half of the runs would have shown by now.
    confidence = min(decision.state.confidence, 1 - 0.5**runs_made)
    reason = f"{decision.reason}, and the bad commit did not fail in {runs_made} runs"
    return replace(decision, state=SearchState(next_commits, (), confidence), reason=reason)
