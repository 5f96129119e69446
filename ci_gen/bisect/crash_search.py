"""The search for the commit since which a job fails, in every run or only in some.

The failure may be a crash, a NaN or a missing metric, or values that are wrong only in some runs. This module
decides which runs count as failed, and `crash_model.py` chooses the next commits from that.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from ci_gen.bisect.crash_model import next_crash_state
from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange
from ci_gen.bisect.search_state import SearchState

# The prior probability that a failure occurs in every run.
_PRIOR_CONSTANT = 0.25
_PRIOR_CONSTANT_IF_NO_RACE = 0.99

# Errors of the trainer that are hardly ever caused by a race.
_NO_RACE = re.compile(r"\b(Import|ModuleNotFound|Syntax|Indentation|Name)Error\b|unrecognized arguments")

_MAX_RUNS_TO_REPRODUCE = 25  # The search gives up if only one of this many runs has failed.


def search_crash(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision:
    """Return the commits to run next, or the first commit that fails in the same way as the bad commit."""
    has_failed = {probe: outcome is not None for probe, outcome in evidence.outcomes.items()}

    bad = evidence.bad
    differs_from_same_as = bad.result.against and bad.result.verdicts and not evidence.is_noisy
    prior_constant = _PRIOR_CONSTANT
    if differs_from_same_as or _NO_RACE.search(bad.result.error_line):
        prior_constant = _PRIOR_CONSTANT_IF_NO_RACE
    return _search_failure(question, evidence, has_failed, prior_constant)


def search_intermittent_values(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision | None:
    """Return the commits to run next, or the first commit whose values are wrong in some of its runs.

    Returns None if the good commit's own values vary, which means that the test has never been deterministic.
    """
    good_outcome = evidence.outcomes[evidence.good]
    has_failed = {probe: outcome != good_outcome for probe, outcome in evidence.outcomes.items()}
    if any(has_failed[probe] for probe in has_failed if probe.index == 0):
        return None

    decision = _search_failure(question, evidence, has_failed, _PRIOR_CONSTANT)
    runs_with_good_values = list(has_failed.values()).count(False)
    if runs_with_good_values == 1:
        # First find out whether the good commit gives the same values twice.
        return replace(decision, state=replace(decision.state, next_commits=(0,)))
    return decision


def _search_failure(
    question: BisectQuestion,
    evidence: BisectEvidence,
    has_failed: Mapping[Probe, bool],
    prior_constant: float,
) -> BisectDecision:
    """Return the decision, given whether each probe failed. At least one must have."""
    descriptions = evidence.describe_probes()
    failures = [probe for probe in has_failed if has_failed[probe]]
    first_failure = min(failures, key=lambda probe: probe.index)
    reason = evidence.describe_difference(first_failure) or ""
    if first_failure.index == 0:
        reason = f"the good commit fails too, in some of its runs: {reason}"
        return BisectDecision(SearchState(), reason, descriptions)

    run_count = len(has_failed)
    if len(failures) == 1 and run_count >= _MAX_RUNS_TO_REPRODUCE:
        reason = f"the test is flaky, but only one of {run_count} runs failed, which is too few: {reason}"
        return BisectDecision(SearchState(), reason, descriptions)

    state = next_crash_state(
        len(question.commits),
        failed=[probe.index for probe in failures],
        passed=[probe.index for probe in has_failed if not has_failed[probe]],
        broken=evidence.broken,
        parallel=question.parallel or 1,
        prior_constant=prior_constant,
    )
    runs_since = sum(probe.index >= first_failure.index for probe in has_failed)
    if runs_since > len(failures):
        commit = question.commits[first_failure.index]
        reason += f"; in {len(failures)} of {runs_since} runs since {commit.short}"
    change = FoundChange(
        good=state.candidates[0] - 1,
        bad=state.candidates[-1],
        evidence=reason,
        confidence=state.confidence,
        is_located=not state.next_commits,
    )
    return BisectDecision(state, reason, descriptions, evidence.broken, (change,))
