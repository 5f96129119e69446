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
    """The direction in which a metric may change without limit."""

    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"

    @property
    def bad_side(self) -> str | None:
        """The side of the reference on which a value is worse, as a word, or None if both are."""
        if self is Better.LOWER:
            return "above"
        if self is Better.HIGHER:
            return "below"
        return None


class Statistic(enum.Enum):
    """What a rule compares of a series."""

    EACH = "each"  # every value, and no statistic
    MEDIAN = "median"
    MEAN = "mean"
    LAST = "last"
    PERCENTILE = "percentile"


@dataclass(frozen=True)
class Rule:
    """How one metric is judged. The fields are the keys of a CHECKS entry; see schemas/checks.json."""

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
    def uses_statistic(self) -> bool:
        """Whether it compares a statistic of the values, and not each value."""
        return self.statistic is not Statistic.EACH

    @property
    def has_bounds(self) -> bool:
        return self.min is not None or self.max is not None

    @property
    def warmup_steps(self) -> int:
        """How many steps at the start are not judged. By default, only a median or a speed has any."""
        if self.warmup is not None:
            return self.warmup
        if self.statistic is Statistic.MEDIAN or (self.uses_statistic and self.kind.is_speed):
            return WARMUP_STEPS
        return 0

    def limit_step(self, step: int) -> int:
        """Return the step, or the rule's `until` if that is earlier."""
        if self.until is None:
            return step
        return min(step, self.until)


STATISTIC_NAME = re.compile(r"(median|mean|last|p[0-9.]+)( of the last [0-9]+)?")
_NAME_OF_A_DIFFERENCE = re.compile("delta|gain|improvement|drop|saved", re.IGNORECASE)

TOLERANCES = frozenset({"rel_tol", "abs_tol"})

# Checkpoint saves make real runs of one test differ by up to 1.7 times in their total time.
MAX_TOTAL = 2
SPEED_TOLERANCE = 0.05
_SPEED = Rule(rel_tol=SPEED_TOLERANCE, noise_band=True, statistic=Statistic.MEDIAN, max_total=MAX_TOTAL)

_DEFAULTS = {
    MetricKind.LOSS: Rule(MetricKind.LOSS, rel_tol=0.05, noise_band=True, provisional=True),
    MetricKind.OTHER: Rule(MetricKind.OTHER, rel_tol=0.05, noise_band=True, provisional=True),
    # Without the absolute tolerance, a count of zero would have none at all.
    MetricKind.COUNT: Rule(MetricKind.COUNT, rel_tol=0.2, abs_tol=2, noise_band=True, provisional=True),
    MetricKind.TIME: replace(_SPEED, kind=MetricKind.TIME, better=Better.LOWER),
    MetricKind.THROUGHPUT: replace(_SPEED, kind=MetricKind.THROUGHPUT, better=Better.HIGHER),
    MetricKind.MEMORY: Rule(MetricKind.MEMORY, rel_tol=0.05, better=Better.LOWER),
    MetricKind.OUTPUT: Rule(MetricKind.OUTPUT, exact=True),
    MetricKind.LOGPROBS: Rule(MetricKind.LOGPROBS, abs_tol=0.001),
}


def statistic_name(rule: Rule) -> str:
    """Return the statistic's name. It keys the noise band, so that no band is used for another statistic."""
    name: str = rule.statistic.value
    if rule.statistic is Statistic.PERCENTILE:
        name = f"p{rule.percentile:g}"
    if rule.last and rule.statistic is not Statistic.LAST:
        return f"{name} of the last {rule.last}"
    return name


def can_be_negative(metric: str, kind: MetricKind) -> bool:
    """Return whether a negative value is possible. For a count, speed or memory, only a difference can be."""
    if kind.is_numerics and kind is not MetricKind.COUNT:
        return True
    return _NAME_OF_A_DIFFERENCE.search(metric) is not None


def better_side(kind: MetricKind) -> Better:
    """Return the direction in which a metric of this kind improves by default."""
    return _DEFAULTS[kind].better


def rule_for(kind: MetricKind, approximate: bool, settings: Mapping[str, Any]) -> Rule:
    """Return the kind's default rule with the settings applied. `approximate` means not deterministic.

    Exactness replaces all defaults. A tolerance replaces the default ones, and the noise band too unless
    the metric is a speed.
    """
    if settings.get("exact"):
        exact_rule = replace(Rule(kind), **settings)
        return replace(exact_rule, noise_band=False)

    rule = _DEFAULTS[kind]
    if TOLERANCES & settings.keys():
        rule = replace(
            rule, exact=False, rel_tol=0.0, abs_tol=0.0, noise_band=kind.is_speed, provisional=False
        )
    elif rule.provisional and not approximate:
        rule = replace(rule, exact=True)
    rule = replace(rule, **settings)

    # The default `max_total` only backs up a statistic of all steps against a reference.
    keeps_default_total = rule.golden and rule.statistic not in (Statistic.EACH, Statistic.LAST)
    if keeps_default_total or "max_total" in settings:
        return rule
    return replace(rule, max_total=None)


def merge_settings(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two entries' settings key by key, except that exactness and tolerances displace each other."""
    merged = dict(base)
    if override.get("exact"):
        for key in TOLERANCES:
            merged.pop(key, None)
    elif TOLERANCES & override.keys():
        merged.pop("exact", None)
    merged.update(override)
    return merged
