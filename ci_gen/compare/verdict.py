"""The outcome of a comparison.

Verdicts are stored in result.json and printed by `compare --format json`, with their field names as keys.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from ci_gen.compare.difference import Difference


class Against(enum.Enum):
    """The kind of reference that a run was compared with."""

    GOLDEN = "golden"
    UNINTERRUPTED_RUN = "uninterrupted_run"
    FIRST_REPEAT = "first_repeat"
    BASE = "base"  # the same job at another commit
    REFERENCE_JOB = "reference_job"  # the job that SAME_AS names

    @property
    def words(self) -> str:
        """Its name in messages, such as "the first repeat"."""
        return "the " + self.value.replace("_", " ")


class Finding(enum.Enum):
    """What the comparison of one metric found, from worst to best."""

    NOT_FINITE = "not_finite"
    IMPOSSIBLE = "impossible"  # no measurement of its kind gives such a value
    INCOMPLETE = "incomplete"  # a metric or a step is missing from the run, or nothing could be compared
    MISMATCH = "mismatch"  # complete and finite, but wrong: the only failure that can be intended
    NO_GOLDEN = "no_golden"  # the run has the metric, but the golden lacks it
    MATCH = "match"

    @property
    def has_usable_values(self) -> bool:
        """Whether the values were fit to be compared, whatever the comparison then showed."""
        return self in (Finding.MATCH, Finding.MISMATCH)


class NoteCode(enum.Enum):
    """The notes whose figures differ from one repeat to the next. Only the first repeat's is kept."""

    OUTLIERS_FORGIVEN = enum.auto()
    OUT_OF_BOUNDS_FORGIVEN = enum.auto()
    CLEARLY_BETTER = enum.auto()
    FEW_SAMPLES = enum.auto()
    SLOW_STEPS = enum.auto()
    SLOWEST_STEP = enum.auto()
    SKIPPED_STEPS = enum.auto()


@dataclass(frozen=True)
class Point:
    """One compared value, as tables and plots show it."""

    key: int | str  # a step or a label
    expected: float | str | None
    actual: float | str | None
    low: float | None = None  # the allowed range; None where that side is open
    high: float | None = None
    bad: bool = False


@dataclass(frozen=True)
class MetricVerdict:
    """The outcome of comparing one metric."""

    metric: str
    finding: Finding
    summary: str  # continues a sentence that starts with the metric's name: "left its noise band at step 31"
    rule: str = ""  # in words: "exact to 5 decimals"
    compared: int = 0  # how many values were compared
    bad: int = 0  # how many of them failed
    first_bad: int | str | None = None  # the step or label of the first failure
    points: tuple[Point, ...] = ()  # downsampled if long, but with the first bad point's neighbours
    notes: tuple[str, ...] = ()
    overall: Point | None = None  # the median or mean, where that was judged and not only each point
    gain: bool = False  # it is better than the golden by more than it may be worse
    kind: str = ""  # the metric's kind, which gave the rule its defaults: "time"
    wide_band: float | None = None  # the width of a noise band that is too wide to catch much
    difference: Difference | None = None  # how a curve that failed differs from the expected one
    only_bounds: bool = False  # its rule takes no reference
    is_judged: bool = True  # False if it is only shown
    is_exact: bool = False  # its rule allows no difference at all
    names_reference: bool = False  # the summary says what it was compared with
    unit: str = ""  # where the log named one

    @property
    def kind_and_rule(self) -> str:
        """The rule with the metric's kind before it, as in "throughput: at most 5% below"."""
        if self.kind and self.rule:
            return f"{self.kind}: {self.rule}"
        return self.rule

    @property
    def passed(self) -> bool:
        return self.finding is Finding.MATCH

    def with_notes(self, *notes: str) -> MetricVerdict:
        """Return a copy with these notes after its own."""
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True)
class Verdict:
    """The outcome of comparing all metrics of a run with one reference."""

    metrics: tuple[MetricVerdict, ...]
    against: Against = Against.GOLDEN
    repeat: int = 1  # counts from 1; 0 stands for all repeats together
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every metric passed. A verdict on no metrics is not a pass."""
        return bool(self.metrics) and all(metric.passed for metric in self.metrics)

    @property
    def failures(self) -> tuple[MetricVerdict, ...]:
        return tuple(metric for metric in self.metrics if not metric.passed)

    @property
    def worst_failure(self) -> MetricVerdict:
        """The failed metric with the worst finding. There must be one."""
        worst_first = list(Finding)
        return min(self.failures, key=lambda metric: worst_first.index(metric.finding))
