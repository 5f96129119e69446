"""What a bisection is asked, the changes that it finds, and its decision after each round of runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ci_gen.bisect.commits import Commit
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.search_state import SearchState
from ci_gen.compare.checks import Checks
from ci_gen.golden.read import Golden
from ci_gen.metrics.series import Measurements


class CommitRange(NamedTuple):
    """Consecutive commits, by the indices of the first and the last. Ranges sort oldest first."""

    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last + 1 - self.first

    def includes(self, index: int) -> bool:
        return self.first <= index <= self.last


@dataclass(frozen=True)
class BisectQuestion:
    """The commits to search, and what counts as a change."""

    commits: Sequence[Commit]  # From the good commit to the bad commit.
    checks: Checks  # As the working tree defines them.
    metric: str  # The only metric to look at, or empty for all.
    parallel: int | None  # The value of --parallel, if it was given.
    usual_parallel: int  # The noisy search's default for --parallel.
    golden_at: Callable[[Commit], Golden | None] = lambda _: None
    has_crashed: bool = False  # The job's latest run crashed, so the user is probably looking for that crash.

    @property
    def last(self) -> int:
        """The index of the bad commit."""
        return len(self.commits) - 1

    @property
    def comparable_ranges(self) -> list[CommitRange]:
        """The ranges within which the values of two commits can be compared. Usually there is only one.

        The commit that adds the test may be listed twice: with today's definition of the test, like the
        commits before it, and then with its own. What differs between those two is not a change of the code.
        """
        for index in range(1, len(self.commits)):
            if self.commits[index].hash == self.commits[index - 1].hash:
                return [CommitRange(0, index - 1), CommitRange(index, self.last)]
        return [CommitRange(0, self.last)]


@dataclass(frozen=True)
class FoundChange:
    """A change in the job's behaviour, made after the commit at index `good` and no later than `bad`."""

    good: int
    bad: int
    evidence: str
    confidence: float = 1.0
    is_located: bool = True  # The range is as narrow as broken commits allow.
    is_improvement: bool = False
    is_undone: bool = False  # Also true of a change that undoes another.
    accepted_at: int | None = None  # A commit whose golden had been updated to the new values.

    @property
    def candidates(self) -> tuple[int, ...]:
        """The commits that may have made the change."""
        return tuple(range(self.good + 1, self.bad + 1))

    @property
    def came_with_golden_update(self) -> bool:
        return self.accepted_at == self.bad

    @property
    def may_be_blamed(self) -> bool:
        return not (self.is_improvement or self.is_undone or self.came_with_golden_update)


def change_to_blame(changes: Sequence[FoundChange]) -> FoundChange | None:
    """Return the first change that came without a golden update, was not undone and is not an improvement.

    A change that a later commit accepted does not keep the job failing, so it is blamed only if no other is.
    """
    suspects = [change for change in changes if change.may_be_blamed]
    if not suspects:
        return None
    for change in suspects:
        if change.accepted_at is None:
            return change
    return suspects[0]


@dataclass(frozen=True)
class BisectDecision:
    """The runs to make next, and what the answer would be without them."""

    state: SearchState
    reason: str = ""  # The evidence against the culprit, or why there is no culprit.
    descriptions: dict[Probe, str] = field(default_factory=dict)  # What each run showed.
    broken: frozenset[int] = frozenset()  # The commits that fail for an unrelated reason.
    changes: tuple[FoundChange, ...] = ()  # Oldest first.
    reference: tuple[Measurements, ...] = ()  # The next runs may stop at their first difference from this.
    notes: tuple[str, ...] = ()
    located: tuple[FoundChange, ...] = ()  # The noisy search continues from these in the next round.

    def describe(self, probe: Probe) -> str:
        """Return a few words on what a run showed."""
        if not probe.is_evidence:
            return f"lost to the cluster, which is no evidence: {probe.result.reason}"
        return self.descriptions.get(probe) or probe.result.reason or "ran"
