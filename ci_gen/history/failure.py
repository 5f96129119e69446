"""How a job failed, in a form that tells whether two runs failed in the same way."""

from __future__ import annotations

import re
from typing import NamedTuple

from ci_gen.base.text import short_hash
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.results.result import Result

# Folders, addresses, ids and numbers differ between two crashes of one kind.
_INCIDENTAL = re.compile(r"\S*/|0x\w+|\b[0-9a-f][0-9a-f-]{7,}\b|[0-9]+")
_ALIKE_SIZES = 1.5  # times


class Failure(NamedTuple):
    kind: str  # a digest of what failed; of the values too, where those are exact
    size: float  # the relative change of the first failed metric whose values vary; 0 if there is none

    @classmethod
    def of(cls, result: Result) -> Failure:
        failed: dict[str, MetricVerdict] = {}
        for verdict in result.verdicts:
            for metric in verdict.failures:
                failed.setdefault(metric.metric, metric)
        if not failed:
            return cls(short_hash(_INCIDENTAL.sub("", result.reason)), 0.0)
        parts, sizes = [], []
        for name, metric in sorted(failed.items()):
            is_exact = metric.rule.startswith("exact")
            values = [(point.key, point.expected, point.actual) for point in metric.points if point.bad]
            parts.append((name, metric.finding.value, values if is_exact else None))
            if not is_exact:
                sizes.append(_change(metric))
        return cls(short_hash(repr(parts)), float(f"{sizes[0]:.3g}") if sizes else 0.0)

    def is_like(self, other: Failure) -> bool:
        if self.kind != other.kind:
            return False
        if not (self.size and other.size):
            return self.size == other.size
        return 1 / _ALIKE_SIZES <= self.size / other.size <= _ALIKE_SIZES


def _change(metric: MetricVerdict) -> float:
    """Return the mean relative change over the values that failed."""
    points = [metric.overall] if metric.overall else [point for point in metric.points if point.bad]
    changes = [
        (point.actual - point.expected) / abs(point.expected)
        for point in points
        if isinstance(point.actual, (int, float))
        and isinstance(point.expected, (int, float))
        and point.expected
    ]
    finite = [change for change in changes if abs(change) < float("inf")]
    return sum(finite) / len(finite) if finite else 0.0
