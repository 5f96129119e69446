"""Applies the exact search: finds each change of a deterministic job's values, and says which to blame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ci_gen.bisect.accepted import accepted_at
from ci_gen.bisect.evidence import BisectEvidence, is_cut
from ci_gen.bisect.exact import changed_ranges, narrowing_probes
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange, first_to_blame
from ci_gen.bisect.search import SearchState
from ci_gen.metrics.series import Measurements

_SHORT_RUN = 5  # seconds. Stopping such a run early saves next to nothing
_LOCATED_AFTER_CULPRIT = 3  # later changes are located, since one may undo it. Further ones stay ranges


def decide_exact(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision:
    """Every run of one commit must have had the same values."""
    changes = _changes(question, evidence)
    blamed = first_to_blame(changes)
    decision = BisectDecision(SearchState(confidence=1.0), "", evidence.words(), evidence.broken, changes)
    if not changes:
        how = "gave the same values" if evidence.metrics else "ran well, and the test compares nothing"
        return replace(decision, reason=f"the two ends do not differ: both {how}")

    if blamed:
        decision = replace(decision, state=SearchState((), blamed.candidates, 1.0), reason=blamed.evidence)
    probes = _check_of_determinism(evidence)
    if not probes:
        probes = _narrowing(question, evidence, changes, blamed)
        if probes:
            decision = replace(decision, reference=_reference_to_stop_at(question, evidence))
    if blamed and not probes:
        probes = _reverts_to_run(question, evidence, blamed) or _confirmation(evidence, blamed)
    return replace(decision, state=replace(decision.state, probes=probes))


def _changes(question: BisectQuestion, evidence: BisectEvidence) -> tuple[FoundChange, ...]:
    outcomes = {probe.at: outcome for probe, outcome in evidence.outcomes.items()}
    ranges = list(changed_ranges(outcomes, question.stretches))
    changes = []
    for number, ((good, bad), is_undone) in enumerate(ranges):
        before, after = evidence.run_of(good), evidence.run_of(bad)
        is_located = all(index in evidence.broken for index in range(good + 1, bad))
        change = FoundChange(
            good,
            bad,
            evidence.difference(after, before) or "a failure of the commit before it is gone",
            is_located=is_located,
            is_improvement=evidence.is_improvement(before, after),
            is_undone=is_undone,
        )
        if is_located:
            last_with_these_values = ranges[number + 1][0][0] if number + 1 < len(ranges) else question.last
            metrics = evidence.changed_metrics(before, after)
            accepted = accepted_at(question, good, (bad, last_with_these_values), metrics, after.runs)
            change = replace(change, accepted_at=accepted)
        changes.append(change)
    return _with_reverts_marked(question, changes)


def _with_reverts_marked(question: BisectQuestion, changes: list[FoundChange]) -> tuple[FoundChange, ...]:
    """A revert undoes a change even where other changes lie between them, so that no old value returns."""
    by_hash = {question.commits[change.bad].hash: change for change in changes if change.is_located}
    undone: set[FoundChange] = set()
    for revert in reversed(by_hash.values()):
        reverted = by_hash.get(question.commits[revert.bad].reverts)
        if reverted and revert not in undone:
            undone |= {revert, reverted}
    return tuple(replace(change, is_undone=True) if change in undone else change for change in changes)


def _check_of_determinism(evidence: BisectEvidence) -> tuple[int, ...]:
    """Run the good commit again if its values came only once. The test may not be deterministic."""
    counts = Counter(evidence.outcomes.values())
    is_in_doubt = len(counts) > 2 and counts[evidence.outcomes[evidence.good]] == 1
    return (0,) if is_in_doubt else ()


def _narrowing(
    question: BisectQuestion,
    evidence: BisectEvidence,
    changes: Sequence[FoundChange],
    blamed: FoundChange | None,
) -> tuple[int, ...]:
    """Return the next commits to run in the oldest range that is still of interest."""
    located_after_culprit = 0
    for change in changes:
        if change.is_located and blamed and blamed.accepted_at is None and change.bad > blamed.bad:
            located_after_culprit += 1
        if located_after_culprit == _LOCATED_AFTER_CULPRIT:
            break
        if change.is_located or change.is_undone:
            continue
        tested = {probe.at for probe in evidence.outcomes}
        count, parallel = len(question.commits), question.parallel or 1
        return narrowing_probes((change.good, change.bad), count, tested, evidence.broken, parallel)
    return ()


def _reverts_to_run(
    question: BisectQuestion, evidence: BisectEvidence, blamed: FoundChange
) -> tuple[int, ...]:
    """A change that was reverted and then made again shows only in a run between the two."""
    tested = {probe.at for probe in evidence.probes}
    culprit = question.commits[blamed.bad].hash
    reverts = (index for index, commit in enumerate(question.commits) if commit.reverts == culprit)
    return tuple(index for index in reverts if index not in tested)


def _confirmation(evidence: BisectEvidence, blamed: FoundChange) -> tuple[int, ...]:
    """Return the culprit and its parent, until each has given its values twice."""
    runs = Counter(probe.at for probe in evidence.probes)
    if is_cut(evidence.run_of(blamed.bad)):
        return (blamed.bad,)  # only a complete run shows whether it explains all that differs
    return tuple(index for index in (blamed.good, blamed.bad) if runs[index] < 2)


def _reference_to_stop_at(question: BisectQuestion, evidence: BisectEvidence) -> tuple[Measurements, ...]:
    """While there seems to be one change, a run may stop at its first value that is not the good commit's."""
    is_long = any(attempt.run_seconds > _SHORT_RUN for attempt in evidence.bad.result.attempts)
    numerics = [name for name in question.checks.metrics if question.checks.rule(name).kind.is_numerics]
    has_one_change = len(set(evidence.outcomes.values())) == 2 and len(question.stretches) == 1
    can_stop = is_long and has_one_change and evidence.exact_metrics == numerics
    return evidence.good.runs[:1] if can_stop else ()
