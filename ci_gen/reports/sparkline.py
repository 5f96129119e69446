"""The shape of a failed curve's difference in one line of text, for a comment, which can hold no plot."""

from __future__ import annotations

import math

from ci_gen.reports import story
from ci_gen.results.result import Result

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_FEWEST_POINTS = 8


def sparkline(result: Result) -> list[str]:
    """One line for the first failed metric, or none where that is not a curve."""
    failed = [comparison.telling for comparison in story.comparisons(result) if comparison.failed_repeats]
    changes = {
        point.key: (point.actual - point.expected) / abs(point.expected)
        for point in (failed[0].points if failed else ())
        if isinstance(point.key, int)
        and isinstance(point.actual, float)
        and isinstance(point.expected, float)
        and point.expected
    }
    changes = {step: change for step, change in changes.items() if math.isfinite(change)}
    largest = max(changes.values(), key=abs, default=0.0)
    if len(changes) < _FEWEST_POINTS or not largest:
        return []
    first, last, width = min(changes), max(changes), min(_WIDTH, len(changes))
    levels: dict[int, int] = {}
    for step, change in sorted(changes.items()):
        column = (step - first) * width // (last - first + 1)
        levels[column] = max(levels.get(column, 0), math.ceil(abs(change / largest) * (len(_BARS) - 1)))
    bars = "".join(_BARS[level] for level in levels.values())
    return [f"size of the change, steps {first} to {last}: {bars} (largest {largest * 100:+.3g}%)"]
