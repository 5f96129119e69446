"""Whether a metric's new rule lets anything pass that its old one did not."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from ci_gen.compare.rules import Better, Rule, Statistic
from ci_gen.compare.wording import percent


def _higher(value: float | None) -> float:
    return math.inf if value is None else value


def _lower(value: float | None) -> float:
    return math.inf if value is None else -value


# Each field's slack, which is larger where the rule is looser. Any change of another field counts as looser.
_SLACK: dict[str, Callable[[Any], float]] = {
    "noise_band": int,
    "golden": _lower,
    "warmup": _higher,
    "until": lambda step: -_higher(step),
    "last": lambda steps: -_higher(steps),
    "min": _lower,
    "max": _higher,
    "max_total": _higher,
    "outliers": _higher,
    "precision": lambda decimals: -decimals if isinstance(decimals, int) else -math.inf,
}
_STRICTEST = {"better": Better.NEITHER, "statistic": Statistic.EACH}
_TOLERANCE = ("exact", "rel_tol", "abs_tol", "kind", "provisional")


def looser(old: Rule, new: Rule, has_band: bool) -> Iterator[str]:
    """Each way in which it is, in words. `has_band` says whether the metric's golden has a noise band."""
    old, new = _in_force(old, has_band), _in_force(new, has_band)
    if not new.exact and (new.rel_tol > old.rel_tol or new.abs_tol > old.abs_tol):
        yield f"{_tolerance(old)} -> {_tolerance(new)}"
    for name in (field.name for field in fields(Rule) if field.name not in _TOLERANCE):
        before, after = getattr(old, name), getattr(new, name)
        if before == after or (name in _STRICTEST and after is _STRICTEST[name]):
            continue
        if name in ("max_total", "percentile") and not (old.is_pooled and new.is_pooled):
            continue  # they go with the statistic
        if name not in _SLACK or _SLACK[name](after) > _SLACK[name](before):
            yield f"{name} {_shown(before)} -> {_shown(after)}"


def _in_force(rule: Rule, has_band: bool) -> Rule:
    rule = replace(rule, warmup=rule.warmup_steps, noise_band=rule.noise_band and has_band)
    if rule.noise_band and rule.provisional:
        return replace(rule, exact=False, rel_tol=0.0)
    return replace(rule, rel_tol=0.0, abs_tol=0.0) if rule.exact else rule


def _tolerance(rule: Rule) -> str:
    amounts = ["its noise band"] * rule.noise_band
    amounts += [f"rel_tol {percent(rule.rel_tol)}"] * bool(rule.rel_tol)
    amounts += [f"abs_tol {rule.abs_tol:g}"] * bool(rule.abs_tol)
    return " or ".join(amounts) or "exact"


def _shown(value: object) -> str:
    return str(value.value if isinstance(value, enum.Enum) else value).lower().removesuffix(".0")
