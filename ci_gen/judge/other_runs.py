"""Runs that take the golden's place: the same job at another commit, or the job that SAME_AS names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ci_gen.base.text import matches
from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import Reference, judge
from ci_gen.compare.sides import only_shown, with_interval
from ci_gen.compare.verdict import Against, MetricVerdict
from ci_gen.golden.calibrate import GoldenMetric, resample, summarise
from ci_gen.metrics.series import Measurements, Series


@dataclass(frozen=True)
class OtherRuns:
    against: Against
    runs: tuple[Measurements, ...] = ()  # with none, a run need only be complete and finite

    def reference(self, checks: Checks) -> Reference | None:
        if not self.runs:
            return None
        found = {
            name: _middle(name, runs, checks) for name in checks.metrics if (runs := _of(name, self.runs))
        }
        series = {name: one.series for name, one in found.items()}
        # A band from a few timings is far wider than the noise of their median.
        bands = {name: one.band for name, one in found.items() if not checks.rule(name).kind.is_speed}
        return Reference(self.against, series, bands)

    def blown_up(self, checks: Checks) -> str | None:
        """How a run that diverged has made a band that would pass anything."""
        curves = (name for name in checks.metrics if name not in self._pooled(checks))
        found = (_middle(name, runs, checks).blown_up for name in curves if (runs := _of(name, self.runs)))
        return next(filter(None, found), None)

    def for_each_repeat(self, checks: Checks) -> Checks:
        """The rules by which one repeat is judged. The others take all repeats at once."""
        compared = (name for name in self._pooled(checks) if checks.rule(name).golden)
        alone = ((name, (("golden", False), ("max_total", None))) for name in compared)
        return replace(checks, entries=(*checks.entries, *alone))

    def across_repeats(self, runs: Sequence[Measurements], checks: Checks) -> Iterator[MetricVerdict]:
        reference = self.reference(checks)
        for name in self._pooled(checks) if reference else ():
            theirs, ours, rule = _of(name, self.runs), _of(name, runs), checks.rule(name)
            if ours and rule.golden:
                middle = Measurements({name: _middle(name, ours, checks).series})
                verdict = judge(name, middle, rule, reference)
                if not theirs:
                    yield verdict
                elif self.judges(name, checks):
                    yield with_interval(verdict, theirs, ours, rule, self.against)
                else:
                    yield only_shown(verdict, theirs, ours, rule)

    def judges(self, metric: str, checks: Checks) -> bool:
        """Another job may well have another speed and memory, unless CHECKS says otherwise."""
        is_named = any(pattern != "*" and matches(metric, pattern) for pattern, _ in checks.entries)
        return self.against is Against.BASE or checks.rule(metric).kind.is_numerics or is_named

    def _pooled(self, checks: Checks) -> list[str]:
        return [name for name in checks.metrics if not checks.rule(name).kind.is_numerics]


def _of(metric: str, runs: Sequence[Measurements]) -> list[Series]:
    return [run.series[metric] for run in runs if metric in run.series]


def _middle(metric: str, runs: Sequence[Series], checks: Checks) -> GoldenMetric:
    names = [f"repeat {number}" for number in range(1, len(runs) + 1)]
    return summarise(metric, resample(runs, None, None), names, checks.rule(metric), checks.approximate)
