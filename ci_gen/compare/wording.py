"""Phrases that verdicts share."""

from __future__ import annotations

from ci_gen.base import scalars
from ci_gen.compare.noise_band import Band
from ci_gen.compare.rules import Rule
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
