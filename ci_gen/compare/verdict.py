"""What a comparison found. Stored in result.json and printed by `compare --format json`."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ci_gen.compare.difference import Difference


class Against(enum.Enum):
    GOLDEN = "golden"
    UNINTERRUPTED_RUN = "uninterrupted_run"
    FIRST_REPEAT = "first_repeat"
    BASE = "base"  # the same job at another commit
    REFERENCE_JOB = "reference_job"  # the one that SAME_AS names

    @property
    def words(self) -> str:
        return "the " + self.value.replace("_", " ")


class Finding(enum.Enum):
    """The worst first."""

    NOT_FINITE = "not_finite"
    IMPOSSIBLE = "impossible"  # no measurement of its kind gives such a value
    INCOMPLETE = "incomplete"  # a metric or a step is missing from the run, or nothing could be compared
    MISMATCH = "mismatch"  # complete and finite, but wrong: the only failure that can be intended
    NO_GOLDEN = "no_golden"  # the run has it, but the golden lacks it
    MATCH = "match"


@dataclass(frozen=True)
class Point:
    key: int | str  # a step or a label
    expected: float | str | None
    actual: float | str | None
    low: float | None = None  # the allowed range; None where that side is open
    high: float | None = None
    bad: bool = False


@dataclass(frozen=True)
class MetricVerdict:
    metric: str
    finding: Finding
    summary: str  # reads on from the metric's name: "left its noise band at step 31"
    rule: str = ""  # in words: "exact to 5 decimals"
    compared: int = 0
    bad: int = 0
    first_bad: int | str | None = None
    points: tuple[Point, ...] = ()  # a long series is thinned, but keeps the first bad point's neighbours
    notes: tuple[str, ...] = ()
    overall: Point | None = None  # the median or mean, where that was judged and not only each point
    gain: bool = False  # it is better than the golden by more than it may be worse
    kind: str = ""  # whose defaults the rule began with: "time"
    wide_band: float | None = None  # the width of a noise band that is too wide to catch much
    difference: Difference | None = None  # of a curve that is wrong
    only_bounds: bool = False  # its rule takes no reference
    is_judged: bool = True  # False if it is only shown
    is_exact: bool = False  # its rule allows no difference at all
    names_reference: bool = False  # the summary says what it was compared with
    unit: str = ""  # where the log named one

    @property
    def kind_and_rule(self) -> str:
        return f"{self.kind}: {self.rule}" if self.kind and self.rule else self.rule

    @property
    def passed(self) -> bool:
        return self.finding is Finding.MATCH


@dataclass(frozen=True)
class Verdict:
    metrics: tuple[MetricVerdict, ...]
    against: Against = Against.GOLDEN
    repeat: int = 1
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return bool(self.metrics) and all(metric.passed for metric in self.metrics)

    @property
    def failures(self) -> tuple[MetricVerdict, ...]:
        return tuple(metric for metric in self.metrics if not metric.passed)

    @property
    def worst_failure(self) -> MetricVerdict:
        """The failed metric with the worst finding. There must be one."""
        findings = list(Finding)
        return min(self.failures, key=lambda metric: findings.index(metric.finding))
