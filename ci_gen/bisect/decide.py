"""Decides from the runs so far which search applies, which commits to run next, and what the answer is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.exact_changes import decide_exact
from ci_gen.bisect.failure_change import decide_crash, decide_wrong_values
from ci_gen.bisect.noisy_changes import decide_noisy
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange, first_to_blame
from ci_gen.bisect.search import SearchState
from ci_gen.results.result import Status

# How often the bad commit must run well before it is cleared. A failure in half of the runs then shows in
# 98% of the searches; with the second number, one in a fifth of the runs shows in 99%.
_RUNS_TO_CLEAR = 6
_RUNS_TO_CLEAR_AFTER_CRASH = 21


def decide(
    question: BisectQuestion, probes: Sequence[Probe], located: Sequence[FoundChange] = ()
) -> BisectDecision:
    """`located` is what the previous decision of this bisection gave under that name."""
    last = question.last
    probes = [probe for probe in probes if probe.is_evidence]
    tested = {probe.at for probe in probes}
    ends = dict.fromkeys(end for stretch in question.stretches for end in stretch if end not in tested)
    if ends:
        return BisectDecision(
            SearchState(tuple(ends), tuple(range(1, last + 1))), "the ends have not both run"
        )

    checks = replace(question.checks, metrics=(question.metric,)) if question.metric else question.checks
    evidence = BisectEvidence(probes, last, checks, checks.approximate)
    obstacle = _obstacle(question, evidence)
    if obstacle:
        words = {probe: evidence.failure(probe) or "ran" for probe in probes}
        return BisectDecision(SearchState(), obstacle, words)

    decision = _search(question, evidence, located)
    absent = [name for name in checks.metrics if name not in evidence.metrics and evidence.good.runs]
    notes = [f"The good commit does not log {name}, which is left out." for name in absent]
    return replace(decision, notes=(*notes, *decision.notes))


def _obstacle(question: BisectQuestion, evidence: BisectEvidence) -> str | None:
    """Say why no search can start."""
    failure = evidence.failure(evidence.good)
    if failure:
        return f"the good commit does not run well either: {failure}"
    if (question.metric or evidence.good.runs) and not evidence.metrics:
        return f"the good commit does not log {' or '.join(evidence.checks.metrics)}"
    if (
        question.metric
        and evidence.bad.result.status is Status.CRASHED
        and not evidence.has_run_well(question.last)
    ):
        return "the bad commit crashes; leave out --metric to find out since when"
    return None


def _search(
    question: BisectQuestion, evidence: BisectEvidence, located: Sequence[FoundChange]
) -> BisectDecision:
    """Look for a crash first, then for other exact values, and then for another level of a noisy one."""
    if question.metric:
        evidence = replace(evidence, seeks_failure=not evidence.has_run_well(question.last))
    if evidence.sought_failure:
        return decide_crash(question, evidence)

    notes: tuple[str, ...] = ()
    varying = evidence.varying_commit
    if varying is not None and not evidence.is_noisy:
        decision = decide_wrong_values(question, evidence)
        if decision:
            return decision
        notes = (f"Two runs of {question.commits[varying].short} differ, so the test is not deterministic.",)
        evidence = replace(evidence, is_noisy=True)
        varying = evidence.varying_commit
    if varying is not None:
        reason = f"the test is flaky: two runs of {question.commits[varying].short} disagree"
        return BisectDecision(SearchState(), reason, notes=notes)

    decision = decide_exact(question, evidence)
    if not (decision.state.probes or decision.state.candidates) and evidence.quantities:
        decision = decide_noisy(question, evidence, located, decision.changes)
    if not (decision.state.probes or decision.state.candidates):
        decision = _without_culprit(question, evidence, decision)
    return replace(decision, notes=notes)


def _without_culprit(
    question: BisectQuestion, evidence: BisectEvidence, decision: BisectDecision
) -> BisectDecision:
    assert first_to_blame(decision.changes) is None
    if decision.changes:
        return replace(
            decision, reason="each change came with a golden update, was undone, or is an improvement"
        )
    if question.metric:
        return decision

    # What the user has seen may be a failure that comes only in some runs.
    wanted = _RUNS_TO_CLEAR_AFTER_CRASH if question.has_crashed else _RUNS_TO_CLEAR
    runs = sum(probe.at == question.last for probe in evidence.probes)
    probes = (question.last,) * min(wanted - runs, question.parallel or 1)
    confidence = min(decision.state.confidence, 1 - 0.5**runs)
    reason = f"{decision.reason}, and the bad commit did not fail in {runs} runs"
    return replace(decision, state=SearchState(probes, (), confidence), reason=reason)
