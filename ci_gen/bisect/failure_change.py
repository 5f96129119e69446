"""Applies the search for failures: to a crash, and to values that are wrong only in some runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.failures import NEARLY_ALWAYS_CONSTANT, USUALLY_CONSTANT, failure_search
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange
from ci_gen.bisect.search import SearchState

_RUNS_TO_REPRODUCE = 25
_HARDLY_A_RACE = re.compile(
    r"\b(Import|ModuleNotFound|Syntax|Indentation|Name)Error\b|unrecognized arguments"
)


def decide_crash(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision:
    """Look for the first commit that fails as the bad commit does."""
    failed = {probe: outcome is not None for probe, outcome in evidence.outcomes.items()}
    bad = evidence.bad
    differs_from_reference = bad.result.against and bad.result.verdicts and not evidence.is_noisy
    is_constant = differs_from_reference or _HARDLY_A_RACE.search(evidence.failure(bad) or "")
    return _decide(question, evidence, failed, NEARLY_ALWAYS_CONSTANT if is_constant else USUALLY_CONSTANT)


def decide_wrong_values(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision | None:
    """Look for the first commit whose values differ from the good commit's in some runs.

    Returns None if the good commit's own values vary, so that the test has never been deterministic.
    """
    good = evidence.outcomes[evidence.good]
    failed = {probe: outcome != good for probe, outcome in evidence.outcomes.items()}
    if any(has_failed and probe.at == 0 for probe, has_failed in failed.items()):
        return None
    decision = _decide(question, evidence, failed, USUALLY_CONSTANT)
    if list(failed.values()).count(False) == 1:
        return replace(decision, state=replace(decision.state, probes=(0,)))
    return decision


def _decide(
    question: BisectQuestion,
    evidence: BisectEvidence,
    failed: Mapping[Probe, bool],
    chance_of_constant: float,
) -> BisectDecision:
    words = evidence.words()
    failures = [probe for probe, has_failed in failed.items() if has_failed]
    first = min(failures, key=lambda probe: probe.at)
    reason = evidence.difference(first) or ""
    if first.at == 0:
        return BisectDecision(
            SearchState(), f"the good commit fails too, in some of its runs: {reason}", words
        )

    if len(failures) == 1 and len(failed) >= _RUNS_TO_REPRODUCE:
        reason = f"the test is flaky, but only one of {len(failed)} runs failed, which is too few: {reason}"
        return BisectDecision(SearchState(), reason, words)

    broken = evidence.broken
    runs = [(probe.at, has_failed) for probe, has_failed in failed.items()]
    state = failure_search(len(question.commits), runs, broken, question.parallel or 1, chance_of_constant)
    runs_since = sum(probe.at >= first.at for probe in failed)
    if runs_since > len(failures):
        reason += f"; in {len(failures)} of {runs_since} runs since {question.commits[first.at].short}"
    change = FoundChange(
        state.candidates[0] - 1, state.candidates[-1], reason, state.confidence, not state.probes
    )
    return BisectDecision(state, reason, words, broken, (change,))
