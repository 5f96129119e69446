"""Phrases that verdicts share."""

from __future__ import annotations

from ci_gen.base import scalars
from ci_gen.compare.noise_band import Band
from ci_gen.compare.rules import Rule, Statistic, name_of
from ci_gen.metrics.series import WHOLE_RUN, Key, Precision


def at(key: Key) -> str:
    """With a leading space; nothing for a value of the whole run."""
    if isinstance(key, int):
        return f" at step {key}"
    return "" if key == WHOLE_RUN else f" for {label(key)}"


def label(key: str) -> str:
    return f"request {key}" if key.isdigit() else key


def percent(fraction: float) -> str:
    return scalars.percent(fraction, digits=3)


def rule_words(rule: Rule, band: Band | None = None, precision: Precision = "full") -> str:
    """All of a rule: its kind, what it looks at, and what it allows."""
    looks_at = [f"the {statistic_words(rule)}"] if rule.is_pooled else []
    if rule.last and not rule.is_pooled:
        looks_at.append(f"the last {scalars.counted(rule.last, 'step')}")
    if rule.warmup_steps:
        looks_at.append("after warm-up" if rule.warmup is None else f"after a warm-up of {rule.warmup}")
    if rule.until is not None:
        looks_at.append(f"up to step {rule.until}")
    parts = [
        " ".join(looks_at),
        describe(rule, band, precision) if rule.golden else "",
        describe_bounds(rule),
    ]
    if rule.outliers:
        parts.append(f"forgiving {scalars.counted(rule.outliers, 'outlier')}")
    return f"{rule.kind.value}: {', '.join(filter(None, parts))}"


def statistic_words(rule: Rule) -> str:
    if rule.statistic is Statistic.LAST:
        return "last value"
    return name_of(rule) + (" steps" if rule.last else "")


def describe(rule: Rule, band: Band | None, precision: Precision) -> str:
    if rule.exact:
        return "exact" if isinstance(precision, str) else f"exact to {precision} decimals"
    amounts = [percent(rule.rel_tol)] * bool(rule.rel_tol) + [f"{rule.abs_tol:g}"] * bool(rule.abs_tol)
    amount = " or ".join(amounts) or "0"
    side = rule.better.bad_side
    text = f"at most {amount} {side}" if side else f"within {amount}"
    if band:
        return f"noise band of {band.runs} runs, up to {percent(band.widest)}" + (
            f"; or {text}" if amounts else ""
        )
    return f"{text}, uncalibrated" if rule.provisional and rule.noise_band else text


def describe_bounds(rule: Rule) -> str:
    sides = (("at least", rule.min), ("at most", rule.max))
    return " and ".join(f"{words} {bound:g}" for words, bound in sides if bound is not None)
