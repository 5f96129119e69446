"""Finds the first metric that differs between two runs. Unlike tracing, this works for any trainer."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.explain.runs import TracedRun
from ci_gen.metrics.series import Key, Value, is_same_value


@dataclass(frozen=True)
class ValueDifference:
    """One value of a metric that differs between two runs. The field names are JSON keys."""

    metric: str
    step: Key
    good: Value | None  # None: that run did not log it
    bad: Value | None

    @property
    def order(self) -> int:
        """A key that sorts by step. A value that has a label in place of a step comes first."""
        if isinstance(self.step, int):
            return self.step
        return 0

    def is_same_as(self, other: ValueDifference) -> bool:
        """Return whether the same value went wrong in both, and in the same way."""
        return (self.metric, self.step) == (other.metric, other.step) and is_same_value(self.bad, other.bad)


def first_value_difference(good: TracedRun, bad: TracedRun) -> ValueDifference | None:
    """Return the earliest value that differs. Timings and memory are left out, since they always do."""
    if good.values is None or bad.values is None:
        return None
    checks = bad.spec.case.checks
    shared_metrics = good.values.series.keys() & bad.values.series.keys()
    differences = []
    for metric in sorted(shared_metrics):
        if not checks.rule(metric).kind.is_numerics:
            continue
        before = good.values.series[metric].values
        after = bad.values.series[metric].values
        for step in {**before, **after}:
            if not is_same_value(before.get(step), after.get(step)):
                differences.append(ValueDifference(metric, step, before.get(step), after.get(step)))
    return min(differences, key=lambda difference: difference.order, default=None)
