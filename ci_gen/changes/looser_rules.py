"""Decides whether a metric's new rule lets anything pass that its old rule did not."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, fields, replace
from typing import Any

from ci_gen.compare.rules import MAX_TOTAL, Better, Rule
from ci_gen.compare.wording import percent

# The fields of a rule whose values can be ordered from strict to loose. `_looseness` orders them.
_LOOSER_IF_HIGHER = ("warmup", "max", "max_total", "outliers")  # None is the loosest.
_LOOSER_IF_LOWER = ("golden", "min")  # None is the loosest.
_STEP_LIMITS = ("until", "last")  # Lower is looser too, but None means all steps, and is the strictest.
_ORDERED_FIELDS = (*_LOOSER_IF_HIGHER, *_LOOSER_IF_LOWER, *_STEP_LIMITS, "noise_band", "precision")

_TOLERANCE_FIELDS = ("exact", "rel_tol", "abs_tol", "provisional")  # These are compared together.
_WINDOW_FIELDS = ("warmup", "until", "last")  # These choose which steps are judged.


@dataclass(frozen=True)
class RuleChanges:
    """The changes to a rule that a reviewer should see, each in words such as "warmup 0 -> 40"."""

    looser: list[str]
    unproven: list[str]  # proven neither looser nor at least as strict


def compare_rules(old: Rule, new: Rule, has_band: bool) -> RuleChanges:
    """Return the ways in which the new rule is looser, and the changes that are not proven stricter.

    `has_band` says whether the metric's golden has a noise band. A change to a field that this module
    does not know is unproven.
    """
    changes = RuleChanges(looser=[], unproven=[])
    starts_to_use_band = new.noise_band and not old.noise_band
    if starts_to_use_band and not has_band and not new.provisional:
        # This has no effect yet, but will loosen the rule once the golden has a band.
        changes.unproven.append("noise_band false -> true")

    old = _effective_rule(old, has_band)
    new = _effective_rule(new, has_band)
    if not new.exact and (new.rel_tol > old.rel_tol or new.abs_tol > old.abs_tol):
        changes.looser.append(f"{_describe_tolerance(old)} -> {_describe_tolerance(new)}")

    for field in fields(Rule):
        name = field.name
        before = getattr(old, name)
        after = getattr(new, name)
        if before == after or name in _TOLERANCE_FIELDS or _changed_with_statistic(name, old, new):
            continue
        text = f"{name} {_format_value(before)} -> {_format_value(after)}"
        if _is_looser(name, old, new):
            changes.looser.append(text)
        elif not _is_proven_as_strict(name, new):
            changes.unproven.append(text)
    return changes


def _effective_rule(rule: Rule, has_band: bool) -> Rule:
    """Return a rule as it is applied: with its default warm-up filled in, and unused limits cleared."""
    rule = replace(rule, warmup=rule.warmup_steps, noise_band=rule.noise_band and has_band)
    if rule.noise_band and rule.provisional:
        # A provisional tolerance applies only until there is a band.
        return replace(rule, exact=False, rel_tol=0.0)
    if rule.exact:
        return replace(rule, rel_tol=0.0, abs_tol=0.0)
    return rule


def _changed_with_statistic(name: str, old: Rule, new: Rule) -> bool:
    """Return whether a field changed only because the new statistic has another default for it."""
    if old.statistic is new.statistic:
        return False
    if name == "max_total":
        return old.max_total in (None, MAX_TOTAL)
    return name == "percentile"


def _is_looser(name: str, old: Rule, new: Rule) -> bool:
    """Return whether the change to this field certainly lets more runs pass."""
    if name == "better":
        return new.better is not Better.NEITHER  # Any change in that direction now passes.
    if name == "statistic":
        return not old.uses_statistic  # Each step was judged, and now only an aggregate is.
    if name not in _ORDERED_FIELDS:
        return False
    return _looseness(name, getattr(new, name)) > _looseness(name, getattr(old, name))


def _is_proven_as_strict(name: str, new: Rule) -> bool:
    """Return whether a change to this field, which is not looser, is certainly at least as strict."""
    if name == "statistic":
        return not new.uses_statistic and not new.outliers
    if name in _WINDOW_FIELDS and new.uses_statistic:
        return False  # Further steps can pull an aggregate either way.
    if name == "until" and new.last:
        return False  # The last steps are different ones now.
    return name == "better" or name in _ORDERED_FIELDS


def _looseness(name: str, value: Any) -> float:
    """Return a number for a value of one of the ordered fields, which is larger where a rule is looser."""
    if name == "noise_band":
        return int(value)
    if name == "precision":
        if isinstance(value, int):
            return -value  # Fewer decimals hide more.
        return -math.inf

    if value is None:
        if name in _STEP_LIMITS:
            return -math.inf
        return math.inf
    if name in _LOOSER_IF_HIGHER:
        return float(value)
    return -float(value)


def _describe_tolerance(rule: Rule) -> str:
    """Return what a rule tolerates, such as "its noise band or rel_tol 5%", or else "exact"."""
    parts = []
    if rule.noise_band:
        parts.append("its noise band")
    if rule.rel_tol:
        parts.append(f"rel_tol {percent(rule.rel_tol)}")
    if rule.abs_tol:
        parts.append(f"abs_tol {rule.abs_tol:g}")
    return " or ".join(parts) or "exact"


def _format_value(value: object) -> str:
    """Return a field's value as a user would write it in CHECKS."""
    if isinstance(value, enum.Enum):
        value = value.value
    return str(value).lower().removesuffix(".0")
