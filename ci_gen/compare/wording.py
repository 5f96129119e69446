"""Phrases that describe keys and rules in verdicts."""

from __future__ import annotations

from ci_gen.base import scalars
from ci_gen.compare.noise_band import Band
from ci_gen.compare.rules import Rule, Statistic, statistic_name
from ci_gen.metrics.series import WHOLE_RUN, Key, Precision


def at_key(key: Key) -> str:
    """Return a suffix such as " at step 3" or " for request 0", or nothing for a value of the entire run."""
    if isinstance(key, int):
        return f" at step {key}"
    if key == WHOLE_RUN:
        return ""
    return f" for {describe_label(key)}"


def describe_label(key: str) -> str:
    """Return a label as messages show it. One that is only a number stands for an inference request."""
    if key.isdigit():
        return f"request {key}"
    return key


def percent(fraction: float) -> str:
    """Return the fraction as a percentage with three significant digits."""
    return scalars.percent(fraction, digits=3)


def describe_rule(rule: Rule, band: Band | None = None, precision: Precision = "full") -> str:
    """Describe all of a rule: its kind, which values it looks at, and what it allows."""
    parts = []
    judged_values = _describe_judged_values(rule)
    if judged_values:
        parts.append(judged_values)
    if rule.golden:
        parts.append(describe_tolerance(rule, band, precision))
    if rule.has_bounds:
        parts.append(describe_bounds(rule))
    if rule.outliers:
        parts.append(f"forgiving {scalars.counted(rule.outliers, 'outlier')}")
    return f"{rule.kind.value}: {', '.join(parts)}"


def _describe_judged_values(rule: Rule) -> str:
    """Return a phrase such as "the median after warm-up", or nothing if the rule judges every value."""
    parts = []
    if rule.uses_statistic:
        parts.append(f"the {describe_statistic(rule)}")
    elif rule.last:
        parts.append(f"the last {scalars.counted(rule.last, 'step')}")
    if rule.warmup:
        parts.append(f"after a warm-up of {rule.warmup}")
    elif rule.warmup_steps:
        parts.append("after warm-up")
    if rule.until is not None:
        parts.append(f"up to step {rule.until}")
    return " ".join(parts)


def describe_statistic(rule: Rule) -> str:
    """Return a phrase such as "median" or "mean of the last 10 steps"."""
    if rule.statistic is Statistic.LAST:
        return "last value"
    if rule.last:
        return f"{statistic_name(rule)} steps"
    return statistic_name(rule)


def describe_tolerance(rule: Rule, band: Band | None, precision: Precision) -> str:
    """Describe how far a value may lie from the reference, as in "at most 5% above"."""
    if rule.exact:
        if isinstance(precision, int):
            return f"exact to {precision} decimals"
        return "exact"

    tolerances = []
    if rule.rel_tol:
        tolerances.append(percent(rule.rel_tol))
    if rule.abs_tol:
        tolerances.append(f"{rule.abs_tol:g}")
    amount = " or ".join(tolerances) or "0"
    if rule.better.bad_side:
        text = f"at most {amount} {rule.better.bad_side}"
    else:
        text = f"within {amount}"

    if band:
        band_text = f"noise band of {band.runs} runs, up to {percent(band.widest)}"
        if tolerances:
            return f"{band_text}; or {text}"
        return band_text
    if rule.provisional and rule.noise_band:
        return f"{text}, uncalibrated"
    return text


def describe_bounds(rule: Rule) -> str:
    """Return a phrase such as "at least 0 and at most 5"."""
    parts = []
    if rule.min is not None:
        parts.append(f"at least {rule.min:g}")
    if rule.max is not None:
        parts.append(f"at most {rule.max:g}")
    return " and ".join(parts)
