"""Keeps a time, throughput or memory that passes as it is in the golden.

Each small slowdown passes on its own, and accepted with other changes they would add up unseen.
A small gain is mostly luck, and would make an ordinary run fail.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from ci_gen.compare.checks import Checks
from ci_gen.compare.levels import OVERALL, levels, main_level
from ci_gen.compare.metric import band_in_force, judge
from ci_gen.compare.noise_band import Band
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule, Statistic, better_side
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import percent
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.previous import Previous
from ci_gen.metrics.series import Key, Measurements, Series

_SURE_GAIN = 2  # times the tolerance; a lucky run seldom gains more


def no_worse(
    metric: str,
    new: GoldenMetric,
    old: Previous,
    runs: Sequence[Measurements],
    checks: Checks,
    numerics_changed: bool,
) -> tuple[GoldenMetric | None, str]:
    """Return what may be recorded of the metric, and why the rest stays as it is."""
    rule, before = checks.rule(metric), old.series.get(metric)
    if rule.kind.is_numerics or before is None:
        return new, ""
    if not rule.golden and before.is_labelled and before.values.keys() != new.series.values.keys():
        return new, ""  # bounds pass with any labels, but the golden says which ones a run must have
    keys = [key for key in window(before, rule) if key in new.series.values]
    old_levels, new_levels = levels(before, rule, keys), levels(new.series, rule, keys)
    if not (old_levels and new_levels):
        return new, ""
    # If the test's length has changed, the steps that both have decide.
    on_common_steps = replace(rule, until=keys[-1]) if isinstance(keys[-1], int) else rule
    verdicts = _verdicts(metric, runs, on_common_steps, old.reference)
    if not all(verdict.passed for verdict in verdicts):
        return new, ""

    band = band_in_force(rule, old.bands.get(metric), before, keys)[1]
    worsening = _worsening(old_levels, new_levels, rule)
    is_resized = (before.listed_steps[-1:], before.sampling) != (
        new.series.listed_steps[-1:],
        new.series.sampling,
    )
    is_gain = any(verdict.gain for verdict in verdicts)
    if rule.kind.is_speed and numerics_changed:
        # Nobody asked for the gain, so it must be beyond doubt.
        is_gain = is_gain and -min(worsening.values()) > _SURE_GAIN * rule.rel_tol
    is_calibration = len(runs) > 1 and not numerics_changed
    is_wanted = is_gain or is_resized or is_calibration or not rule.kind.is_speed

    reason = _how_worse(worsening, rule, band, new.band)
    if not reason and (is_wanted or old_levels == new_levels):
        return new, ""
    reason = reason or f"it is {percent(-min(worsening.values()))} better, which may be luck"

    kept_keys = [key for key in keys if worsening.get(key, 0) > 0]
    if is_pooled(before, rule) and max(worsening.values()) > 0:
        kept_keys = keys
        is_gain = False
    if not is_resized and not is_gain:
        return None, reason

    # A clear gain is taken where it is one, and further steps at the old level.
    series = _with_old_values(before, new.series, keys, kept_keys, rule)
    reference = Reference.of_golden({metric: series}, {metric: band})
    if all(verdict.passed for verdict in _verdicts(metric, runs, rule, reference)):
        return replace(new, series=series, band=band), reason
    return (new, "") if is_resized else (None, reason)


def _verdicts(
    metric: str, runs: Sequence[Measurements], rule: Rule, reference: Reference
) -> list[MetricVerdict]:
    if rule.kind.is_speed:
        return [judge_median(metric, runs, rule, reference)]
    return [judge(metric, run, rule, reference) for run in runs]


def _worsening(old: Mapping[Key, float], new: Mapping[Key, float], rule: Rule) -> dict[Key, float]:
    """Return how much worse each level has become, as a share of the old one."""
    sign = 1 if better_side(rule.kind) is Better.LOWER else -1
    return {key: sign * (new[key] - old[key]) / (abs(old[key]) or 1) for key in old if key in new}


def _how_worse(
    worsening: Mapping[Key, float], rule: Rule, old_band: Band | None, new_band: Band | None
) -> str:
    judged = {key: change for key, change in worsening.items() if key != OVERALL or len(worsening) == 1}
    for changes in (judged, worsening):
        if max(changes.values()) > 0:
            return f"it is {percent(max(changes.values()))} worse, and passes"
    if new_band is None:
        return ""
    for key, change in judged.items():
        if change + _tolerance(key, rule, new_band) > _tolerance(key, rule, old_band):
            return f"its noise band would widen to {percent(new_band.widest)}"
    return ""


def _with_old_values(
    old: Series, new: Series, common: Sequence[Key], kept: Sequence[Key], rule: Rule
) -> Series:
    """Return the new series with the old values at `kept`, and its further steps scaled to the old level."""
    values = dict(new.values)
    for key in kept:
        values[key] = old.values[key]
    by_statistic = rule if rule.is_pooled else replace(rule, statistic=Statistic.MEDIAN)
    then, now = (main_level(levels(series, by_statistic, common), by_statistic) for series in (old, new))
    is_worse = _worsening({OVERALL: then}, {OVERALL: now}, rule)[OVERALL] > 0
    if is_worse and now and not new.is_labelled:
        for step in values.keys() - old.values.keys():
            values[step] = cast(float, values[step]) * then / now
    return replace(new, values=values)


def _tolerance(key: Key, rule: Rule, band: Band | None) -> float:
    return max(rule.rel_tol, (band.width(key) or 0) if band else 0)
