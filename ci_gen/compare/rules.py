"""The rule for one metric: the defaults of its kind, then whatever CHECKS sets."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.compare.kinds import MetricKind
from ci_gen.metrics.series import Precision

# Compilation and autotuning often slow a run's first three steps, and seldom a later one.
WARMUP_STEPS = 3


class Better(enum.Enum):
    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"

    @property
    def bad_side(self) -> str | None:
        return {Better.LOWER: "above", Better.HIGHER: "below"}.get(self)


class Statistic(enum.Enum):
    EACH = "each"
    MEDIAN = "median"
    MEAN = "mean"
    LAST = "last"
    PERCENTILE = "percentile"


@dataclass(frozen=True)
class Rule:
    """The fields are the keys of a CHECKS entry. schemas/checks.json describes them."""

    kind: MetricKind = MetricKind.LOSS
    exact: bool = False
    rel_tol: float = 0.0
    abs_tol: float = 0.0
    noise_band: bool = False
    better: Better = Better.NEITHER
    statistic: Statistic = Statistic.EACH
    percentile: float = 50  # set by a statistic such as p95
    warmup: int | None = None  # None: the default for the statistic
    until: int | None = None
    last: int | None = None
    max_total: float | None = None
    min: float | None = None
    max: float | None = None
    golden: bool = True
    outliers: int = 0
    precision: Precision | None = None  # of a new golden; None: that of the old one, or of the runs
    provisional: bool = False  # exactness and tolerances only stand in until the golden has a band

    @property
    def is_pooled(self) -> bool:
        return self.statistic is not Statistic.EACH

    @property
    def warmup_steps(self) -> int:
        if self.warmup is not None:
            return self.warmup
        is_timing = self.statistic is Statistic.MEDIAN or (self.is_pooled and self.kind.is_speed)
        return WARMUP_STEPS if is_timing else 0


STATISTIC_NAME = re.compile(r"(median|mean|last|p[0-9.]+)( of the last [0-9]+)?")
_SIGNED = re.compile("delta|gain|improvement|drop|saved", re.IGNORECASE)

TOLERANCES = frozenset({"rel_tol", "abs_tol"})

# Checkpoint saves make real runs of one test differ by up to 1.7 times in their total time.
MAX_TOTAL = 2
SPEED_TOLERANCE = 0.05
_SPEED = Rule(rel_tol=SPEED_TOLERANCE, noise_band=True, statistic=Statistic.MEDIAN, max_total=MAX_TOTAL)

_DEFAULTS = {
    MetricKind.LOSS: Rule(MetricKind.LOSS, rel_tol=0.05, noise_band=True, provisional=True),
    MetricKind.OTHER: Rule(MetricKind.OTHER, rel_tol=0.05, noise_band=True, provisional=True),
    # The absolute term gives a count of zero some room.
    MetricKind.COUNT: Rule(MetricKind.COUNT, rel_tol=0.2, abs_tol=2, noise_band=True, provisional=True),
    MetricKind.TIME: replace(_SPEED, kind=MetricKind.TIME, better=Better.LOWER),
    MetricKind.THROUGHPUT: replace(_SPEED, kind=MetricKind.THROUGHPUT, better=Better.HIGHER),
    MetricKind.MEMORY: Rule(MetricKind.MEMORY, rel_tol=0.05, better=Better.LOWER),
    MetricKind.OUTPUT: Rule(MetricKind.OUTPUT, exact=True),
    MetricKind.LOGPROBS: Rule(MetricKind.LOGPROBS, abs_tol=0.001),
}


def name_of(rule: Rule) -> str:
    """Return the statistic's name. It keys the noise band, so that no band is used for another statistic."""
    name = f"p{rule.percentile:g}" if rule.statistic is Statistic.PERCENTILE else rule.statistic.value
    return f"{name} of the last {rule.last}" if rule.last and rule.statistic is not Statistic.LAST else name


def can_be_negative(metric: str, kind: MetricKind) -> bool:
    return (kind.is_numerics and kind is not MetricKind.COUNT) or bool(_SIGNED.search(metric))


def better_side(kind: MetricKind) -> Better:
    return _DEFAULTS[kind].better


def rule_for(kind: MetricKind, approximate: bool, settings: Mapping[str, Any]) -> Rule:
    """Exactness or a tolerance that is set replaces the default one, and for a loss also its noise band."""
    rule = _DEFAULTS[kind]
    if settings.get("exact"):
        return replace(Rule(kind), **{**settings, "noise_band": False})
    if TOLERANCES & settings.keys():
        rule = replace(rule, rel_tol=0.0, abs_tol=0.0, noise_band=kind.is_speed, provisional=False)
    exact = rule.exact or (rule.provisional and not approximate)
    rule = replace(rule, **{"exact": exact and not TOLERANCES & settings.keys(), **settings})
    # The default limit backs up a statistic of all steps against a reference. One that is set always holds.
    has_default_total = rule.golden and rule.statistic not in (Statistic.EACH, Statistic.LAST)
    return rule if has_default_total or "max_total" in settings else replace(rule, max_total=None)


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Key by key, except that exactness and tolerances displace each other."""
    displaced = TOLERANCES if above.get("exact") else {"exact"} if TOLERANCES & above.keys() else set()
    return {**{key: value for key, value in below.items() if key not in displaced}, **above}
