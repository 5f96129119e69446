"""Applies the noisy search: finds the changes of a level one by one, until one of them is to blame."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.scalars import counted, percent
from ci_gen.bisect.accepted import accepted_at
from ci_gen.bisect.evidence import BisectEvidence
from ci_gen.bisect.exact import Range
from ci_gen.bisect.noisy import SURE, Quantity, belief, change_in_passing, clearest_quantity, noisy_search
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.question import BisectDecision, BisectQuestion, FoundChange, first_to_blame
from ci_gen.bisect.search import SearchState
from ci_gen.compare.rules import Better

_ALSO_CHANGED = 0.9  # how likely a further quantity's change at the same commit must be, to count
_NEGLIGIBLE = 0.01  # as a share of a time, between two changes that have been located
_RUNS_TO_COMPARE_ENDS = 3
_LEFT_WHEN_UNDONE = 0.03  # as a share of the level before the change


def decide_noisy(
    question: BisectQuestion,
    evidence: BisectEvidence,
    located: Sequence[FoundChange],
    exact_changes: Sequence[FoundChange],
) -> BisectDecision:
    """`located` are the changes of earlier rounds. None of the `exact_changes` is to blame."""
    search = _NoisySearch(question, evidence)
    located = list(located)
    while True:
        changes = search.described([*located, *search.seen_in_passing(located)])
        state, segment = search.next_step(located, changes)
        if state.probes or not state.candidates:
            break
        good, bad = search.measured_around(state.candidates)
        located.append(FoundChange(good, bad, "", state.confidence))

    blamed = first_to_blame(changes)
    if blamed and not state.probes:
        state, reason = SearchState((), blamed.candidates, blamed.confidence), blamed.evidence
        name = search.clearest(blamed, changes)
    else:
        name, reason = search.summary(state, segment)
    new = [
        change
        for change in changes
        if change.bad not in {one.bad for one in exact_changes} or change is blamed
    ]
    kept = [change for change in exact_changes if not blamed or change.bad != blamed.bad]
    all_changes = tuple(sorted([*kept, *new], key=lambda change: change.bad))
    return BisectDecision(
        state, reason, search.words(name), search.broken, all_changes, located=tuple(located)
    )


@dataclass(frozen=True)
class _NoisySearch:
    question: BisectQuestion
    evidence: BisectEvidence

    @property
    def broken(self) -> frozenset[int]:
        return frozenset(probe.at for probe in self.evidence.probes) - self._measured

    @property
    def _measured(self) -> set[int]:
        return {probe.at for probe in self.evidence.measured}

    def measured_around(self, candidates: Sequence[int]) -> Range:
        """Return the nearest commits that have values, before the first candidate and from the last."""
        good = max(index for index in self._measured if index < candidates[0])
        bad = min(index for index in self._measured if index >= candidates[-1])
        return good, bad

    def segments(self, changes: Sequence[FoundChange]) -> Iterator[Range]:
        """Yield the rows of commits between the changes. Each begins and ends with one that has values."""
        for first, last in self.question.stretches:
            own = [change for change in changes if first <= change.good < last]
            starts = [first, *sorted(change.bad for change in own)]
            ends = [*sorted(change.good for change in own), last]
            for start, end in zip(starts, ends, strict=True):
                measured = [index for index in self._measured if start <= index <= end]
                if measured:
                    yield min(measured), max(measured)

    def seen_in_passing(self, located: Sequence[FoundChange]) -> Iterator[FoundChange]:
        """Yield the further changes that the runs show, without the runs to locate them."""
        for first, last in self.segments(located) if located else ():
            found = change_in_passing(list(self._quantities(first, last).values()), last + 1 - first)
            if found:
                good, bad = self.measured_around([first + index for index in found])
                yield FoundChange(good, bad, "", is_located=False)

    def next_step(
        self, located: Sequence[FoundChange], changes: Sequence[FoundChange]
    ) -> tuple[SearchState, Range]:
        """Search the oldest segment that may hold the culprit. Return the state, and that segment."""
        blamed = first_to_blame(changes)
        segments = [(first, last) for first, last in self.segments(located) if first < last]
        if blamed and blamed.accepted_at is None:
            # A later improvement may turn out to be the culprit's undoing.
            wanted = [blamed, *(one for one in changes if one.is_improvement and one.bad > blamed.bad)]
            segments = [
                (first, last)
                for first, last in segments
                if any(first <= change.good and change.bad <= last for change in wanted)
            ]
        confidence = 1.0
        for first, last in segments:
            if located and not blamed and self._is_no_worse(first, last):
                confidence = min(confidence, SURE)
                continue
            state = self._search(first, last)
            if state.probes or state.candidates:
                return state, (first, last)
            confidence *= state.confidence
        return SearchState(confidence=confidence), (0, self.question.last)

    def described(self, changes: Sequence[FoundChange]) -> list[FoundChange]:
        """Return the changes in order, each with its evidence and with whatever would excuse it."""
        ordered = sorted(changes, key=lambda change: change.bad)
        return [self._describe(change, ordered) for change in ordered]

    def clearest(self, change: FoundChange, changes: Sequence[FoundChange]) -> str:
        """Return the quantity that shows the change best, preferring one that got worse."""
        before, after = self._around(change, changes)
        changed = self._changed_quantities(change, before[0], after[1])
        worse = [name for name in changed if not self._is_better(name, before, after)]
        return (worse or changed)[0]

    def summary(self, state: SearchState, segment: Range) -> tuple[str, str]:
        """Return the clearest quantity, and what it says, for a search that has blamed no change."""
        first, last = segment
        candidates = state.candidates or tuple(range(first + 1, last + 1))
        shifted = [index - first for index in candidates]
        name = clearest_quantity(self._quantities(first, last), last + 1 - first, shifted)
        reason = self._in_words(name, (first, candidates[0] - 1), (candidates[-1], last))
        if state.candidates:
            return name, reason
        verdict = "may not differ" if state.probes else "do not differ"
        return name, f"the two ends {verdict} by more than their noise: {reason}"

    def words(self, name: str) -> dict[Probe, str]:
        evidence = self.evidence
        words = {probe: evidence.stepped_around(probe) for probe in evidence.probes}
        for probe, (_, value) in zip(evidence.measured, evidence.quantities[name].seen, strict=True):
            words[probe] = f"{name} {value:.6g}"
        return words

    def _is_no_worse(self, first: int, last: int) -> bool:
        """Say whether the segment's ends show no loss of speed or memory that would be worth a search."""
        for name in self.evidence.quantities:
            rule = self.question.checks.rule(self.evidence.metric_of(name))
            old, new = self._values(name, (first, first)), self._values(name, (last, last))
            if rule.kind.is_numerics or min(len(old), len(new)) < _RUNS_TO_COMPARE_ENDS:
                return False
            old_level, new_level = statistics.median(old), statistics.median(new)
            is_close = abs(new_level - old_level) <= _NEGLIGIBLE * abs(old_level)
            if not (is_close or self._is_better(name, (first, first), (last, last))):
                return False
        return True

    def _search(self, first: int, last: int) -> SearchState:
        question = self.question
        broken = {index - first for index in self.broken if first <= index <= last}
        quantities = list(self._quantities(first, last).values())
        state = noisy_search(
            last + 1 - first, quantities, broken, question.parallel or question.usual_parallel
        )
        probes = tuple(first + index for index in state.probes)
        return SearchState(probes, tuple(first + index for index in state.candidates), state.confidence)

    def _describe(self, change: FoundChange, changes: Sequence[FoundChange]) -> FoundChange:
        before, after = self._around(change, changes)
        name = self.clearest(change, changes)
        accepted = None
        if change.is_located:
            measured = self.evidence.measured
            runs = [run for probe in measured if after[0] <= probe.at <= after[1] for run in probe.runs]
            metric = self.evidence.metric_of(name)
            accepted = accepted_at(self.question, change.good, (change.bad, after[1]), [metric], runs)
        return replace(
            change,
            evidence=self._in_words(name, before, after),
            is_improvement=self._is_better(name, before, after),
            is_undone=self._is_undone(name, before, after, changes),
            accepted_at=accepted,
        )

    def _around(self, change: FoundChange, changes: Sequence[FoundChange]) -> tuple[Range, Range]:
        """Return the segments before and after the change."""
        segments = list(self.segments(changes))
        before = max(segment for segment in segments if segment[0] <= change.good)
        after = min(segment for segment in segments if segment[0] >= change.bad)
        return before, after

    def _changed_quantities(self, change: FoundChange, first: int, last: int) -> list[str]:
        """Return the quantities that changed there, the clearest first."""
        quantities, count = self._quantities(first, last), last + 1 - first
        candidates = [index - first for index in change.candidates]
        names = [clearest_quantity(quantities, count, candidates)]
        for name, quantity in quantities.items():
            if name in names:
                continue
            changed, chances = belief([quantity], count)
            if changed * sum(chances[index] for index in candidates) >= _ALSO_CHANGED:
                names.append(name)
        return names

    def _is_better(self, name: str, before: Range, after: Range) -> bool:
        better = self.question.checks.rule(self.evidence.metric_of(name)).better
        rise = self._level(name, after) - self._level(name, before)
        return (better is Better.LOWER and rise < 0) or (better is Better.HIGHER and rise > 0)

    def _is_undone(self, name: str, before: Range, after: Range, changes: Sequence[FoundChange]) -> bool:
        """Say whether a later change takes this one back, or this one takes an earlier one back."""
        old, new = self._level(name, before), self._level(name, after)
        margin = min(abs(new - old) / 4, abs(old) * _LEFT_WHEN_UNDONE)
        segments = list(self.segments(changes))
        later = [self._level(name, segment) for segment in segments if segment > after]
        earlier = [self._level(name, segment) for segment in segments if segment < before]
        comes_back = any(abs(level - old) < margin for level in later)
        # After an improvement, the way back is a regression of its own.
        goes_back = any(abs(level - new) < margin for level in earlier) and self._is_better(
            name, before, after
        )
        return comes_back or goes_back

    def _in_words(self, name: str, before: Range, after: Range) -> str:
        old, new = self._level(name, before), self._level(name, after)
        old_runs, new_runs = len(self._values(name, before)), len(self._values(name, after))
        text = f"{name} went from {old:.6g} ({counted(old_runs, 'run')}) to {new:.6g} ({new_runs})"
        return f"{text}, {percent((new - old) / abs(old), '+')}" if old else text

    def _level(self, name: str, segment: Range) -> float:
        return statistics.median(self._values(name, segment))

    def _values(self, name: str, segment: Range) -> list[float]:
        return [value for _, value in self.evidence.quantities[name].between(*segment).seen]

    def _quantities(self, first: int, last: int) -> Mapping[str, Quantity]:
        return {name: quantity.between(first, last) for name, quantity in self.evidence.quantities.items()}
