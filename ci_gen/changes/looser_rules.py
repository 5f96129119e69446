"""Whether a metric's new rule lets anything pass that its old one did not."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from ci_gen.compare.rules import MAX_TOTAL, Better, Rule
from ci_gen.compare.wording import percent


def _higher(value: float | None) -> float:
    return math.inf if value is None else value


def _lower(value: float | None) -> float:
    return math.inf if value is None else -value


# Each field's slack, which is larger where the rule is looser. A change of an unknown field is unproven.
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
_TOLERANCE = ("exact", "rel_tol", "abs_tol", "provisional")
_WINDOW = ("warmup", "until", "last")


def compare_rules(old: Rule, new: Rule, has_band: bool) -> tuple[list[str], list[str]]:
    """Return the ways in which the new rule is looser, and the changes that are not proven stricter.

    `has_band` says whether the metric's golden has a noise band.
    """
    looser, unproven = [], []
    if new.noise_band and not old.noise_band and not has_band and not new.provisional:
        unproven.append("noise_band false -> true")  # it counts once there is a band
    old, new = _in_force(old, has_band), _in_force(new, has_band)
    if not new.exact and (new.rel_tol > old.rel_tol or new.abs_tol > old.abs_tol):
        looser.append(f"{_tolerance(old)} -> {_tolerance(new)}")

    for field in fields(Rule):
        name = field.name
        before, after = getattr(old, name), getattr(new, name)
        if before == after or name in _TOLERANCE or _goes_with_statistic(name, old, new):
            continue
        change = f"{name} {_shown(before)} -> {_shown(after)}"
        if _is_looser(name, old, new):
            looser.append(change)
        elif not _is_stricter(name, old, new):
            unproven.append(change)
    return looser, unproven


def _goes_with_statistic(name: str, old: Rule, new: Rule) -> bool:
    """Say whether the field changed only because another statistic has another default."""
    if old.statistic is new.statistic:
        return False
    return name == "percentile" or (name == "max_total" and old.max_total in (None, MAX_TOTAL))


def _is_looser(name: str, old: Rule, new: Rule) -> bool:
    if name == "better":
        return new.better is not Better.NEITHER
    if name == "statistic":
        return not old.is_pooled
    return name in _SLACK and _SLACK[name](getattr(new, name)) > _SLACK[name](getattr(old, name))


def _is_stricter(name: str, old: Rule, new: Rule) -> bool:
    """Say whether a field that is not looser is proven to be at least as strict."""
    if name == "statistic":
        return not new.is_pooled and not new.outliers
    if name in _WINDOW and new.is_pooled:
        return False  # further steps can pull a statistic either way
    if name == "until" and new.last:
        return False  # the last steps are other ones now
    return name == "better" or name in _SLACK


def _in_force(rule: Rule, has_band: bool) -> Rule:
    rule = replace(rule, warmup=rule.warmup_steps, noise_band=rule.noise_band and has_band)
    if rule.noise_band and rule.provisional:
        return replace(rule, exact=False, rel_tol=0.0)
    return replace(rule, rel_tol=0.0, abs_tol=0.0) if rule.exact else rule


def _tolerance(rule: Rule) -> str:
    amounts = []
    if rule.noise_band:
        amounts.append("its noise band")
    if rule.rel_tol:
        amounts.append(f"rel_tol {percent(rule.rel_tol)}")
    if rule.abs_tol:
        amounts.append(f"abs_tol {rule.abs_tol:g}")
    return " or ".join(amounts) or "exact"


def _shown(value: object) -> str:
    return str(value.value if isinstance(value, enum.Enum) else value).lower().removesuffix(".0")
