"""The search for the commits that changed the level of a noisy value, such as a time.

`noisy_model.py` locates one change within a range of commits. Each change that it locates splits the commits
into segments, which are searched in turn until a change is found that is to blame.

A quantity is one number for each run, such as the median time. Its level is its median over a segment's runs.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.scalars import counted, percent
from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.golden_updates import find_accepting_commit
from ci_gen.bisect.noisy_model import (
    TARGET_CONFIDENCE,
    change_belief,
    clearest_quantity,
    find_incidental_change,
    next_noisy_state,
)
from ci_gen.bisect.noisy_quantities import Quantity
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, CommitRange, FoundChange, change_to_blame
from ci_gen.bisect.search_state import SearchState
from ci_gen.compare.rules import Better, Rule
from ci_gen.metrics.series import Measurements

_ALSO_CHANGED = 0.9  # A further quantity counts as changed by the same commit from this probability on.
_NEGLIGIBLE_SLOWDOWN = 0.01  # Between two located changes, this fraction is not worth a search.
_RUNS_TO_COMPARE_ENDPOINTS = 3
_MAX_REMAINDER_IF_UNDONE = 0.03  # As a fraction of the level before the change.


def search_noisy(
    question: BisectQuestion,
    evidence: BisectEvidence,
    located: Sequence[FoundChange],
    deterministic_changes: Sequence[FoundChange],
) -> BisectDecision:
    """Return the commits to run next, or the answer.

    `located` are the changes that this search located in earlier rounds. None of the `deterministic_changes`
    is to blame, but they are listed in the answer too.
    """
    search = _NoisySearch(question, evidence)
    located = list(located)
    while True:
        changes = search.describe_changes([*located, *search.incidental_changes(located)])
        state, segment = search.search_segments(located, changes)
        if state.next_commits or not state.candidates:
            break
        # The runs so far have located one more change.
        around = search.measured_commits_around(state.candidates)
        located.append(FoundChange(around.first, around.last, "", state.confidence))

    blamed = change_to_blame(changes)
    if blamed and not state.next_commits:
        state = SearchState((), blamed.candidates, blamed.confidence)
        name = search.quantity_to_report(blamed, changes)
        reason = blamed.evidence
    else:
        name, reason = search.summarise_progress(state, segment)

    all_changes = _merge_changes(deterministic_changes, changes, blamed)
    descriptions = search.describe_probes(name)
    return BisectDecision(state, reason, descriptions, search.broken, all_changes, located=tuple(located))


def _merge_changes(
    deterministic: Sequence[FoundChange], noisy: Sequence[FoundChange], blamed: FoundChange | None
) -> tuple[FoundChange, ...]:
    """Return both kinds of changes, oldest first, and only one for each commit.

    Where a commit made both kinds, the deterministic change is listed, unless the noisy one is to blame.
    """
    merged = [change for change in deterministic if blamed is None or change.bad != blamed.bad]
    deterministic_commits = {change.bad for change in deterministic}
    for change in noisy:
        if change is blamed or change.bad not in deterministic_commits:
            merged.append(change)
    return tuple(sorted(merged, key=lambda change: change.bad))


@dataclass(frozen=True)
class _NoisySearch:
    """The steps of one round of the search. A parameter called `name` is the name of a quantity."""

    question: BisectQuestion
    evidence: BisectEvidence

    @property
    def broken(self) -> frozenset[int]:
        """The commits that ran but gave no values."""
        return frozenset(probe.index for probe in self.evidence.probes) - self._measured_commits

    @property
    def _measured_commits(self) -> set[int]:
        return {probe.index for probe in self.evidence.measured_probes}

    def measured_commits_around(self, candidates: Sequence[int]) -> CommitRange:
        """Return the nearest commits with values: before the first candidate, and from the last one on."""
        measured = self._measured_commits
        good = max(index for index in measured if index < candidates[0])
        bad = min(index for index in measured if index >= candidates[-1])
        return CommitRange(good, bad)

    def _segments(self, changes: Sequence[FoundChange]) -> Iterator[CommitRange]:
        """Yield the ranges of commits between the changes. The endpoints of each have values."""
        measured = self._measured_commits
        for first, last in self.question.comparable_ranges:
            inside = [change for change in changes if first <= change.good < last]
            starts = [first, *sorted(change.bad for change in inside)]
            ends = [*sorted(change.good for change in inside), last]
            for start, end in zip(starts, ends, strict=True):
                with_values = [index for index in measured if start <= index <= end]
                if with_values:
                    yield CommitRange(min(with_values), max(with_values))

    def _segments_around(
        self, change: FoundChange, changes: Sequence[FoundChange]
    ) -> tuple[CommitRange, CommitRange]:
        """Return the segment before one of the changes, and the segment after it."""
        segments = list(self._segments(changes))
        before = max(segment for segment in segments if segment.first <= change.good)
        after = min(segment for segment in segments if segment.first >= change.bad)
        return before, after

    # Searching

    def incidental_changes(self, located: Sequence[FoundChange]) -> Iterator[FoundChange]:
        """Yield the changes between the located ones that the runs show, although they do not locate them."""
        if not located:
            return
        for segment in self._segments(located):
            offsets = find_incidental_change(list(self._quantities(segment).values()), segment.size)
            if offsets:
                around = self.measured_commits_around([segment.first + offset for offset in offsets])
                yield FoundChange(around.first, around.last, "", is_located=False)

    def search_segments(
        self, located: Sequence[FoundChange], changes: Sequence[FoundChange]
    ) -> tuple[SearchState, CommitRange]:
        """Search the oldest segment that may hold the culprit, and return the state and that segment.

        If no segment holds a further change, the state has only a confidence, and the segment is all commits.
        """
        blamed = change_to_blame(changes)
        confidence = 1.0
        for segment in self._segments_to_search(located, changes, blamed):
            if located and not blamed and self._is_no_worse(segment):
                confidence = min(confidence, TARGET_CONFIDENCE)
                continue
            state = self._search_segment(segment)
            if not state.found_nothing:
                return state, segment
            confidence *= state.confidence
        return SearchState(confidence=confidence), CommitRange(0, self.question.last)

    def _segments_to_search(
        self, located: Sequence[FoundChange], changes: Sequence[FoundChange], blamed: FoundChange | None
    ) -> list[CommitRange]:
        """Return the segments between the located changes in which a search could alter the answer."""
        segments = [segment for segment in self._segments(located) if segment.size > 1]
        if blamed is None or blamed.accepted_at is not None:
            return segments

        # A later improvement may turn out to undo the culprit's change, so it is located too.
        later_improvements = [
            change for change in changes if change.is_improvement and change.bad > blamed.bad
        ]
        wanted = [blamed, *later_improvements]
        relevant = []
        for segment in segments:
            if any(segment.first <= change.good and change.bad <= segment.last for change in wanted):
                relevant.append(segment)
        return relevant

    def _search_segment(self, segment: CommitRange) -> SearchState:
        """Apply the model to one segment. The model counts commits from the segment's first."""
        broken = {index - segment.first for index in self.broken if segment.includes(index)}
        quantities = list(self._quantities(segment).values())
        parallel = self.question.parallel or self.question.usual_parallel
        state = next_noisy_state(segment.size, quantities, broken, parallel)
        return SearchState(
            next_commits=tuple(segment.first + offset for offset in state.next_commits),
            candidates=tuple(segment.first + offset for offset in state.candidates),
            confidence=state.confidence,
        )

    def _is_no_worse(self, segment: CommitRange) -> bool:
        """Return whether the segment's endpoints show no loss of speed or memory that is worth a search."""
        start = CommitRange(segment.first, segment.first)
        end = CommitRange(segment.last, segment.last)
        for name in self.evidence.quantities:
            if self._rule(name).kind.is_numerics:
                return False
            run_count = min(len(self._values(name, start)), len(self._values(name, end)))
            if run_count < _RUNS_TO_COMPARE_ENDPOINTS:
                return False
            old = self._level(name, start)
            new = self._level(name, end)
            is_close = abs(new - old) <= _NEGLIGIBLE_SLOWDOWN * abs(old)
            if not is_close and not self._is_better(name, start, end):
                return False
        return True

    # Judging the changes

    def describe_changes(self, changes: Sequence[FoundChange]) -> list[FoundChange]:
        """Return the changes oldest first, each with its evidence and with whatever would excuse it."""
        ordered = sorted(changes, key=lambda change: change.bad)
        return [self._describe_change(change, ordered) for change in ordered]

    def _describe_change(self, change: FoundChange, changes: Sequence[FoundChange]) -> FoundChange:
        before, after = self._segments_around(change, changes)
        name = self.quantity_to_report(change, changes)

        accepted_at = None
        if change.is_located:
            metric = self.evidence.quantities[name].metric
            later_commits = (change.bad, after.last)
            runs = self._runs_in(after)
            accepted_at = find_accepting_commit(self.question, change.good, later_commits, [metric], runs)

        return replace(
            change,
            evidence=self._describe_levels(name, before, after),
            is_improvement=self._is_better(name, before, after),
            is_undone=self._is_undone(name, before, after, changes),
            accepted_at=accepted_at,
        )

    def quantity_to_report(self, change: FoundChange, changes: Sequence[FoundChange]) -> str:
        """Return the name of the quantity that shows the change best, preferring one that got worse."""
        before, after = self._segments_around(change, changes)
        names = self._changed_quantities(change, CommitRange(before.first, after.last))
        for name in names:
            if not self._is_better(name, before, after):
                return name
        return names[0]

    def _changed_quantities(self, change: FoundChange, surrounding: CommitRange) -> list[str]:
        """Return the names of the quantities that the change moved, the clearest first."""
        quantities = self._quantities(surrounding)
        offsets = [index - surrounding.first for index in change.candidates]
        clearest = clearest_quantity(quantities, surrounding.size, offsets)
        names = [clearest]
        for name, quantity in quantities.items():
            if name == clearest:
                continue
            if change_belief([quantity], surrounding.size).probability_among(offsets) >= _ALSO_CHANGED:
                names.append(name)
        return names

    def _is_better(self, name: str, before: CommitRange, after: CommitRange) -> bool:
        """Return whether the quantity's level moved in the direction that its rule calls better."""
        rise = self._level(name, after) - self._level(name, before)
        better = self._rule(name).better
        if better is Better.LOWER:
            return rise < 0
        if better is Better.HIGHER:
            return rise > 0
        return False

    def _is_undone(
        self, name: str, before: CommitRange, after: CommitRange, changes: Sequence[FoundChange]
    ) -> bool:
        """Return whether the change between these segments is undone later, or undoes an earlier change."""
        old = self._level(name, before)
        new = self._level(name, after)
        margin = min(abs(new - old) / 4, abs(old) * _MAX_REMAINDER_IF_UNDONE)
        segments = list(self._segments(changes))

        later_levels = [self._level(name, segment) for segment in segments if segment > after]
        if any(abs(level - old) < margin for level in later_levels):
            return True

        # Going back to an earlier level that was worse is a regression of its own.
        earlier_levels = [self._level(name, segment) for segment in segments if segment < before]
        restores_earlier_level = any(abs(level - new) < margin for level in earlier_levels)
        return restores_earlier_level and self._is_better(name, before, after)

    # Descriptions

    def summarise_progress(self, state: SearchState, segment: CommitRange) -> tuple[str, str]:
        """Return the name of the clearest quantity and what it shows, while no change has been blamed."""
        candidates = state.candidates or tuple(range(segment.first + 1, segment.last + 1))
        offsets = [index - segment.first for index in candidates]
        name = clearest_quantity(self._quantities(segment), segment.size, offsets)

        before = CommitRange(segment.first, candidates[0] - 1)
        after = CommitRange(candidates[-1], segment.last)
        levels = self._describe_levels(name, before, after)
        if state.candidates:
            return name, levels
        if state.next_commits:
            return name, f"the good and bad commits may not differ by more than their noise: {levels}"
        return name, f"the good and bad commits do not differ by more than their noise: {levels}"

    def describe_probes(self, name: str) -> dict[Probe, str]:
        """Return each probe's value of the quantity in words, or why it has none."""
        evidence = self.evidence
        descriptions = {probe: evidence.describe_skipped(probe) for probe in evidence.probes}
        for probe, value in zip(evidence.measured_probes, evidence.quantities[name].values, strict=True):
            descriptions[probe] = f"{name} {value:.6g}"
        return descriptions

    def _describe_levels(self, name: str, before: CommitRange, after: CommitRange) -> str:
        """Return text such as "iteration-time went from 1000 (4 runs) to 1040 (5), +4%"."""
        old = self._level(name, before)
        new = self._level(name, after)
        old_runs = len(self._values(name, before))
        new_runs = len(self._values(name, after))
        text = f"{name} went from {old:.6g} ({counted(old_runs, 'run')}) to {new:.6g} ({new_runs})"
        if old:
            text += f", {percent((new - old) / abs(old), '+')}"
        return text

    # Looking up values

    def _rule(self, name: str) -> Rule:
        """Return the rule of the metric that the quantity was derived from."""
        return self.question.checks.rule(self.evidence.quantities[name].metric)

    def _level(self, name: str, segment: CommitRange) -> float:
        return statistics.median(self._values(name, segment))

    def _values(self, name: str, segment: CommitRange) -> list[float]:
        return self.evidence.quantities[name].between(segment.first, segment.last).values

    def _quantities(self, segment: CommitRange) -> Mapping[str, Quantity]:
        """Return each quantity within the segment, with its commits counted from the segment's first."""
        quantities = self.evidence.quantities
        return {name: quantities[name].between(segment.first, segment.last) for name in quantities}

    def _runs_in(self, segment: CommitRange) -> list[Measurements]:
        runs: list[Measurements] = []
        for probe in self.evidence.measured_probes:
            if segment.includes(probe.index):
                runs.extend(probe.runs)
        return runs
