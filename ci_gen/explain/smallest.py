"""Finds a smallest set of hunks that causes a difference, in few runs."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

H = TypeVar("H", bound=Hashable)
_LARGEST_DROPPED_GROUP = 3
_MOST_GROUPS = 20  # of one size. With more, the search for hunks that go only together is not worth its runs


class HunkOutcome(enum.Enum):
    DIFFERS = "shows the difference"
    SAME = "does not show it"
    BROKEN = "does not run"


def smallest_set(hunks: Sequence[H], run: Callable[[list[H]], HunkOutcome]) -> list[H]:
    """Return hunks that show the difference, and none of which can be left out.

    All of the hunks together must show it. Each round halves its way to the shortest beginning of the list
    that shows it, and keeps the last hunk of that.
    """
    outcomes: dict[frozenset[H], HunkOutcome] = {
        frozenset(hunks): HunkOutcome.DIFFERS,
        frozenset(): HunkOutcome.SAME,
    }

    def differs(chosen: Sequence[H]) -> bool:
        key = frozenset(chosen)
        if key not in outcomes:
            outcomes[key] = run([hunk for hunk in hunks if hunk in key])
        return outcomes[key] is HunkOutcome.DIFFERS

    needed: list[H] = []
    rest = list(hunks)
    while not differs(needed):
        too_few, enough = 0, len(rest)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if differs(needed + rest[:middle]):
                enough = middle
            else:
                too_few = middle
        needed.insert(0, rest[enough - 1])
        rest = rest[: enough - 1]
    if HunkOutcome.BROKEN in outcomes.values():
        return _without_bystanders(needed, differs)
    return needed


def _without_bystanders(needed: list[H], differs: Callable[[Sequence[H]], bool]) -> list[H]:
    """Drop the hunks that were kept only because harmless ones do not run without them."""
    # Keeping one hunk is the most likely to do, and then dropping one or a few.
    choices = [[hunk] for hunk in needed]
    for size in range(1, min(_LARGEST_DROPPED_GROUP, len(needed) - 1) + 1):
        groups = list(itertools.combinations(needed, size))
        if size == 1 or len(groups) <= _MOST_GROUPS:
            choices += ([hunk for hunk in needed if hunk not in group] for group in groups)
    for chosen in choices:
        if len(chosen) < len(needed) and differs(chosen):
            return _without_bystanders(chosen, differs)
    return needed
