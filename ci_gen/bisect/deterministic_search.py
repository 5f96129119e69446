"""The search for the commits that changed a deterministic job's values.

One run shows a commit's values for certain, so each range whose endpoints differ is halved until it holds one
commit. The values may have changed several times, so the search also decides which change to blame.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.golden_updates import find_accepting_commit
from ci_gen.bisect.question import BisectDecision, BisectQuestion, CommitRange, FoundChange, change_to_blame
from ci_gen.bisect.search_state import SearchState, choose_split_points
from ci_gen.metrics.series import Measurements

_SHORT_RUN_SECONDS = 5  # Stopping such a run early saves next to nothing.
# This many changes after the culprit are located, since one of them may undo it. Further ones stay ranges.
_CHANGES_LOCATED_AFTER_CULPRIT = 3


@dataclass(frozen=True)
class _Transition:
    """Two commits with different outcomes, and no commit with an outcome between them."""

    good: int
    bad: int
    is_undone: bool  # An outcome from before it occurs again after it.


def search_deterministic(question: BisectQuestion, evidence: BisectEvidence) -> BisectDecision:
    """Return the commits to run next, or the answer. All runs of one commit must have had the same values."""
    changes = _find_changes(question, evidence)
    blamed = change_to_blame(changes)

    next_commits: tuple[int, ...] = ()
    reference: tuple[Measurements, ...] = ()
    if _is_determinism_in_doubt(evidence):
        next_commits = (0,)
    else:
        change = _next_change_to_locate(changes, blamed)
        if change:
            next_commits = _commits_to_narrow(question, evidence, change)
            reference = _reference_for_early_stop(question, evidence)
        elif blamed:
            next_commits = _untested_reverts(question, evidence, blamed) or _confirming_runs(evidence, blamed)

    candidates: tuple[int, ...] = ()
    if blamed:
        candidates = blamed.candidates
        reason = blamed.evidence
    elif changes:
        reason = ""
    elif evidence.metrics:
        reason = "the good and bad commits do not differ: both gave the same values"
    else:
        reason = "the good and bad commits do not differ: both ran well, and the test compares nothing"

    state = SearchState(next_commits, candidates, confidence=1.0)
    return BisectDecision(state, reason, evidence.describe_probes(), evidence.broken, changes, reference)


def _find_changes(question: BisectQuestion, evidence: BisectEvidence) -> tuple[FoundChange, ...]:
    """Return every change that the runs so far show, oldest first."""
    outcomes = {probe.index: outcome for probe, outcome in evidence.outcomes.items()}
    transitions = list(_find_transitions(outcomes, question.comparable_ranges))
    changes = []
    for number, transition in enumerate(transitions):
        last_with_new_values = question.last
        if number + 1 < len(transitions):
            last_with_new_values = transitions[number + 1].good
        changes.append(_describe_change(question, evidence, transition, last_with_new_values))
    return _mark_reverts(question, changes)


def _find_transitions(
    outcomes: Mapping[int, Hashable], ranges: Sequence[CommitRange]
) -> Iterator[_Transition]:
    """Yield each pair of neighbouring tested commits that behave differently, oldest first.

    `outcomes` maps a commit's index to its outcome. Only commits within one of the ranges are compared.
    """
    for commit_range in ranges:
        tested = sorted(index for index in outcomes if commit_range.includes(index))
        for good, bad in itertools.pairwise(tested):
            if outcomes[good] == outcomes[bad]:
                continue
            before = {outcomes[index] for index in tested if index <= good}
            after = {outcomes[index] for index in tested if index >= bad}
            yield _Transition(good, bad, is_undone=bool(before & after))


def _describe_change(
    question: BisectQuestion, evidence: BisectEvidence, transition: _Transition, last_with_new_values: int
) -> FoundChange:
    """Return the change at a transition, with its evidence and with whatever would excuse it."""
    good, bad = transition.good, transition.bad
    before = evidence.probe_with_outcome(good)
    after = evidence.probe_with_outcome(bad)
    is_located = all(index in evidence.broken for index in range(good + 1, bad))

    accepted_at = None
    if is_located:
        metrics = evidence.changed_metrics(before, after)
        accepted_at = find_accepting_commit(question, good, (bad, last_with_new_values), metrics, after.runs)

    return FoundChange(
        good,
        bad,
        evidence.describe_difference(after, before) or "a failure of the commit before it is gone",
        is_located=is_located,
        is_improvement=evidence.is_improvement(before, after),
        is_undone=transition.is_undone,
        accepted_at=accepted_at,
    )


def _mark_reverts(question: BisectQuestion, changes: Sequence[FoundChange]) -> tuple[FoundChange, ...]:
    """Return the changes, with each `git revert` and the change that it reverts marked as undone.

    The values alone do not show this if another change lies between the two, since no old value returns then.
    """
    by_hash = {question.commits[change.bad].hash: change for change in changes if change.is_located}
    undone: set[FoundChange] = set()
    # Newest first, so that a revert that was itself reverted undoes nothing.
    for change in reversed(by_hash.values()):
        reverted = by_hash.get(question.commits[change.bad].reverts)
        if reverted and change not in undone:
            undone.update((change, reverted))

    marked = []
    for change in changes:
        if change in undone:
            change = replace(change, is_undone=True)
        marked.append(change)
    return tuple(marked)


def _is_determinism_in_doubt(evidence: BisectEvidence) -> bool:
    """Return whether there are three outcomes or more, and the good commit's has been seen only once.

    A test that is not deterministic would look like that, and a second run of the good commit will tell.
    """
    counts = Counter(evidence.outcomes.values())
    return len(counts) > 2 and counts[evidence.outcomes[evidence.good]] == 1


def _next_change_to_locate(changes: Sequence[FoundChange], blamed: FoundChange | None) -> FoundChange | None:
    """Return the oldest change that is still a range and is worth narrowing down, or None."""
    located_after_culprit = 0
    for change in changes:
        if not change.is_located and not change.is_undone:
            return change
        # A blamed change that was accepted later would give way to any other, so the search goes on then.
        if change.is_located and blamed and blamed.accepted_at is None and change.bad > blamed.bad:
            located_after_culprit += 1
        if located_after_culprit == _CHANGES_LOCATED_AFTER_CULPRIT:
            break
    return None


def _commits_to_narrow(
    question: BisectQuestion, evidence: BisectEvidence, change: FoundChange
) -> tuple[int, ...]:
    """Return the commits that split the range of a change that is not located yet. There is at least one."""
    between = [index for index in range(change.good + 1, change.bad) if index not in evidence.broken]
    weights = [0.0] * len(question.commits)
    for index in change.candidates:
        weights[index] = 1.0
    working = {probe.index for probe in evidence.outcomes}

    split_points = choose_split_points(weights, working, evidence.broken, question.parallel or 1)
    chosen = [index for index in split_points if index in between]
    if not chosen:
        return (between[0],)
    return tuple(dict.fromkeys(chosen))


def _untested_reverts(
    question: BisectQuestion, evidence: BisectEvidence, blamed: FoundChange
) -> tuple[int, ...]:
    """Return the commits that revert the culprit and have not run.

    A change that was reverted and then made again shows only in a run between the two.
    """
    tested = {probe.index for probe in evidence.probes}
    culprit_hash = question.commits[blamed.bad].hash
    reverts = [index for index, commit in enumerate(question.commits) if commit.reverts == culprit_hash]
    return tuple(index for index in reverts if index not in tested)


def _confirming_runs(evidence: BisectEvidence, blamed: FoundChange) -> tuple[int, ...]:
    """Return those of the culprit and the commit before it that have not given their values twice yet."""
    if evidence.probe_with_outcome(blamed.bad).was_stopped_early:
        return (blamed.bad,)  # Only a complete run shows whether the culprit explains all that differs.
    run_counts = Counter(probe.index for probe in evidence.probes)
    return tuple(index for index in (blamed.good, blamed.bad) if run_counts[index] < 2)


def _reference_for_early_stop(question: BisectQuestion, evidence: BisectEvidence) -> tuple[Measurements, ...]:
    """Return the good commit's values if a run may stop at its first difference from them, and else nothing.

    That is allowed while there seems to be only one change, since a stopped run cannot be told from another.
    """
    is_long = any(attempt.run_seconds > _SHORT_RUN_SECONDS for attempt in evidence.bad.result.attempts)
    has_one_change = len(set(evidence.outcomes.values())) == 2 and len(question.comparable_ranges) == 1
    # The launcher stops a run for any of the test's numerics, so the search must be about exactly those.
    numerics = [name for name in question.checks.metrics if question.checks.rule(name).kind.is_numerics]
    if is_long and has_one_change and evidence.deterministic_metrics == numerics:
        return evidence.good.runs[:1]
    return ()
