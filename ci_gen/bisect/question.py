"""What a bisection is asked, and what it has found so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ci_gen.bisect.commits import Commit
from ci_gen.bisect.exact import Range
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.search import SearchState
from ci_gen.compare.checks import Checks
from ci_gen.golden.read import Golden
from ci_gen.metrics.series import Measurements


@dataclass(frozen=True)
class BisectQuestion:
    commits: Sequence[Commit]
    checks: Checks  # today's
    metric: str  # empty for all
    parallel: int | None  # as the user gave it
    usual_parallel: int  # for noisy values
    golden_at: Callable[[Commit], Golden | None] = lambda _: None
    has_crashed: bool = False  # in its latest run, so the user is probably looking for that crash

    @property
    def last(self) -> int:
        return len(self.commits) - 1

    @property
    def stretches(self) -> list[Range]:
        """The rows of commits whose values can be compared.

        The commit that adds the test may come twice: with today's definition, like those before it, and
        then with its own. What differs between those two is no change of the code.
        """
        hashes = [commit.hash for commit in self.commits]
        for index in range(1, len(hashes)):
            if hashes[index] == hashes[index - 1]:
                return [(0, index - 1), (index, self.last)]
        return [(0, self.last)]


@dataclass(frozen=True)
class FoundChange:
    """A change in the job's behaviour, after the good commit and no later than the bad one."""

    good: int
    bad: int
    evidence: str
    confidence: float = 1.0
    is_located: bool = True  # as closely as broken commits allow
    is_improvement: bool = False
    is_undone: bool = False  # also true of the change that undoes another
    accepted_at: int | None = None  # a commit whose golden had been updated to the new values

    @property
    def candidates(self) -> tuple[int, ...]:
        return tuple(range(self.good + 1, self.bad + 1))

    @property
    def may_be_blamed(self) -> bool:
        return not (self.is_improvement or self.is_undone or self.accepted_at == self.bad)


def first_to_blame(changes: Sequence[FoundChange]) -> FoundChange | None:
    """Return the first change that came without a golden update, was not undone, and is no improvement.

    One that a later commit accepted is blamed only if there is no other, since it does not keep a job red.
    """
    suspects = [change for change in changes if change.may_be_blamed]
    never_accepted = [change for change in suspects if change.accepted_at is None]
    return next(iter(never_accepted or suspects), None)


@dataclass(frozen=True)
class BisectDecision:
    """The next runs to make, and the answer if there were no more."""

    state: SearchState
    reason: str = ""  # the evidence, or why there is no culprit
    words: dict[Probe, str] = field(default_factory=dict)  # what each run showed
    broken: frozenset[int] = frozenset()
    changes: tuple[FoundChange, ...] = ()  # oldest first
    reference: tuple[Measurements, ...] = ()  # the next runs may stop at their first value that differs
    notes: tuple[str, ...] = ()
    located: tuple[FoundChange, ...] = ()  # by the noisy search, which goes on from them in the next round
