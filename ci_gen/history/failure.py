"""A fingerprint of how a job failed, which tells whether two runs failed in the same way."""

from __future__ import annotations

import math
from typing import NamedTuple

from ci_gen.base.text import short_hash
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.results.error_key import error_key
from ci_gen.results.result import Result

_MAX_SIZE_RATIO = 1.5  # between two failures that count as the same


class Failure(NamedTuple):
    """The fingerprint of a failure. Records store it, so the digest must stay as it is."""

    kind: str  # a digest of what failed; of the values too, where those are exact
    size: float  # the relative change of the first failed metric whose values vary; 0 if there is none

    @classmethod
    def of(cls, result: Result) -> Failure:
        """Return the fingerprint of a result's failed metrics or, if none failed, of its error."""
        failed_metrics: dict[str, MetricVerdict] = {}
        for verdict in result.verdicts:
            for metric in verdict.failures:
                failed_metrics.setdefault(metric.metric, metric)
        if not failed_metrics:
            return cls(short_hash(repr(tuple(error_key(result)))), 0.0)

        parts = []
        changes = []
        for name, metric in sorted(failed_metrics.items()):
            exact_values = None
            if metric.is_exact:
                bad_points = [point for point in metric.points if point.bad]
                exact_values = [(point.key, point.expected, point.actual) for point in bad_points]
            else:
                changes.append(_mean_change(metric))
            parts.append((name, metric.finding.value, exact_values))

        size = 0.0
        if changes:
            size = float(f"{changes[0]:.3g}")
        return cls(short_hash(repr(parts)), size)

    def is_like(self, other: Failure) -> bool:
        """Return whether the same thing failed in both, by about as much."""
        if self.kind != other.kind:
            return False
        if not self.size or not other.size:
            return self.size == other.size
        return 1 / _MAX_SIZE_RATIO <= self.size / other.size <= _MAX_SIZE_RATIO


def _mean_change(metric: MetricVerdict) -> float:
    """Return the mean relative change of the values that failed, or 0 if none has a finite one."""
    if metric.overall:
        points = [metric.overall]
    else:
        points = [point for point in metric.points if point.bad]

    changes = []
    for point in points:
        actual = point.actual
        expected = point.expected
        if not isinstance(actual, (int, float)) or not isinstance(expected, (int, float)) or not expected:
            continue
        change = (actual - expected) / abs(expected)
        if math.isfinite(change):
            changes.append(change)
    if not changes:
        return 0.0
    return sum(changes) / len(changes)
