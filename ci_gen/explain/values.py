"""Finds the first metric that differs between two runs. This works for any trainer."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.explain.runs import TracedRun
from ci_gen.metrics.series import Key, Value


@dataclass(frozen=True)
class ValueDifference:
    metric: str
    step: Key
    good: Value | None  # None: that run did not log it
    bad: Value | None

    @property
    def order(self) -> int:
        return self.step if isinstance(self.step, int) else 0


def first_value_difference(good: TracedRun, bad: TracedRun) -> ValueDifference | None:
    """Return the earliest value that differs. Timings and memory are left out, since they always do."""
    if good.values is None or bad.values is None:
        return None
    checks = bad.spec.case.checks
    differences = []
    for metric in sorted(good.values.series.keys() & bad.values.series.keys()):
        if not checks.rule(metric).kind.is_numerics:
            continue
        before, after = good.values.series[metric].values, bad.values.series[metric].values
        for step in {**before, **after}:
            if before.get(step) != after.get(step):
                differences.append(ValueDifference(metric, step, before.get(step), after.get(step)))
    return min(differences, key=lambda difference: difference.order, default=None)
