"""Which commits to probe next. Commits are numbered from 0, the good end."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Sequence

_STAYS_BROKEN = 0.8  # the chance that a broken commit's neighbour is broken too


def choose(
    chances: Sequence[float], working: Collection[int], broken: Collection[int], count: int
) -> list[int]:
    """Those that cut the chances of being the first bad commit into equal parts. One may come twice."""
    total = sum(chances)
    is_bad = [share / total for share in itertools.accumulate(chances)]
    known = sorted({*working, *broken})
    options = [
        (index, _log_odds(share), _chance_to_work(index, known, broken))
        for index, share in enumerate(is_bad)
        if index not in broken
    ]
    targets = [_log_odds(part / (count + 1)) for part in range(1, count + 1)]
    return [
        max(options, key=lambda option: option[2] * math.exp(-abs(option[1] - target) / 2))[0]
        for target in targets
    ]


def _log_odds(share: float) -> float:
    return math.log(max(share, 1e-12) / max(1 - share, 1e-12))


def _chance_to_work(index: int, known: Sequence[int], broken: Collection[int]) -> float:
    """A commit that does not start is mended some commits later, so broken ones come in a row."""
    at = bisect.bisect_left(known, index)
    if known[at : at + 1] == [index]:
        return 1.0
    neighbours = known[max(at - 1, 0) : at + 1]
    return math.prod(1 - _STAYS_BROKEN ** abs(index - other) for other in neighbours if other in broken)
