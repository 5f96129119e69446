"""The search for the commits that changed a deterministic job's values."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping

from ci_gen.bisect.search import choose

Range = tuple[int, int]  # two commits that ran, with none between them that did


def changed_ranges(
    outcomes: Mapping[int, Hashable], stretches: Collection[Range]
) -> Iterator[tuple[Range, bool]]:
    """Yield each range whose ends behave differently, oldest first, and whether the change was undone.

    Commits that behaved the same have equal outcomes. Only commits within one stretch can be compared.
    A change counts as undone if an outcome from before it comes again after it.
    """
    for first, last in stretches:
        tested = sorted(index for index in outcomes if first <= index <= last)
        for good, bad in itertools.pairwise(tested):
            if outcomes[good] == outcomes[bad]:
                continue
            before = {outcomes[index] for index in tested if index <= good}
            after = {outcomes[index] for index in tested if index >= bad}
            yield (good, bad), bool(before & after)


def narrowing_probes(
    changed: Range, commits: int, tested: Collection[int], broken: Collection[int], parallel: int
) -> tuple[int, ...]:
    """Return the commits to run next within the range; none if only broken ones lie between its ends."""
    good, bad = changed
    untried = [index for index in range(good + 1, bad) if index not in broken]
    if not untried:
        return ()
    chances = [float(good < index <= bad) for index in range(commits)]
    chosen = [index for index in choose(chances, tested, broken, parallel) if index in untried]
    return tuple(dict.fromkeys(chosen or untried[:1]))
