"""Keeps `golden accept` from making a time, throughput or memory worse while it still passes.

Each small slowdown passes on its own. Accepted along with other changes, they would add up unseen.
A small gain is not taken either: it is mostly luck, and would make an ordinary run fail.

A level is a number that the rule compares: a statistic of all steps, or the value at one step or label.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from ci_gen.compare.checks import Checks
from ci_gen.compare.levels import OVERALL, levels, main_level
from ci_gen.compare.metric import band_in_force, judge_metric
from ci_gen.compare.noise_band import Band
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule, Statistic, better_side
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import MetricVerdict
from ci_gen.compare.window import judged_keys_of, uses_statistic
from ci_gen.compare.wording import percent
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.previous import PreviousGolden
from ci_gen.metrics.series import Key, Measurements, Series

_CERTAIN_GAIN = 2  # Times the tolerance. A lucky run seldom gains more.


@dataclass(frozen=True)
class RatchetResult:
    """What may be recorded of a metric."""

    allowed: GoldenMetric | None  # None if the golden keeps all of its old values.
    reason: str = ""  # Why some or all of the new values are held back. Empty if all are taken.


@dataclass(frozen=True)
class _PassingChange:
    """How a metric's new values differ from old ones that they pass."""

    keys: list[Key]  # The judged steps or labels that both versions have.
    worsening: Mapping[Key, float]  # For each level, as a fraction of the old one. Negative for a gain.
    is_unchanged: bool
    has_gain: bool  # It is better by more than the rule would let it be worse.


def apply_ratchet(
    metric: str,
    new: GoldenMetric,
    old: PreviousGolden,
    runs: Sequence[Measurements],
    checks: Checks,
    numerics_changed: bool,
) -> RatchetResult:
    """Return which of a metric's new values may be recorded, and why the others stay as they are.

    Numerics, new metrics and values that fail against the old golden are always taken. `numerics_changed`
    says that the user is accepting a change in another metric, such as the loss.
    """
    rule = checks.rule(metric)
    change = _passing_change(metric, new.series, old, runs, rule)
    if change is None:
        return RatchetResult(new)
    before = old.series[metric]
    _, old_band = band_in_force(rule, old.bands.get(metric), before, change.keys)

    last_step_changed = before.listed_steps[-1:] != new.series.listed_steps[-1:]
    is_resized = last_step_changed or before.sampling != new.series.sampling
    best_gain = -min(change.worsening.values())
    is_gain = change.has_gain
    if rule.kind.is_speed and numerics_changed:
        # Nobody asked for the gain, so it must be beyond doubt.
        is_gain = is_gain and best_gain > _CERTAIN_GAIN * rule.rel_tol

    reason = _describe_worsening(change.worsening, rule, old_band, new.band)
    if not reason:
        is_calibration = len(runs) > 1 and not numerics_changed
        if is_gain or is_resized or is_calibration or change.is_unchanged or not rule.kind.is_speed:
            return RatchetResult(new)
        reason = f"it is {percent(best_gain)} better, which may be luck"

    kept_keys = [key for key in change.keys if change.worsening.get(key, 0) > 0]
    if uses_statistic(before, rule) and max(change.worsening.values()) > 0:
        # The rule's statistic or the mean got worse. No single step is to blame, and that cancels any gain.
        kept_keys = change.keys
        is_gain = False
    if not is_resized and not is_gain:
        return RatchetResult(None, reason)

    # Take the clear gains and the further steps, and keep the old values and the old band for the rest.
    mixed = _with_old_values(before, new.series, change.keys, kept_keys, rule)
    reference = Reference.of_golden({metric: mixed}, {metric: old_band})
    if all(verdict.passed for verdict in _judge_runs(metric, runs, rule, reference)):
        return RatchetResult(replace(new, series=mixed, band=old_band), reason)
    if is_resized:
        return RatchetResult(new)  # The old values no longer fit the test's length.
    return RatchetResult(None, reason)


def _passing_change(
    metric: str, new: Series, old: PreviousGolden, runs: Sequence[Measurements], rule: Rule
) -> _PassingChange | None:
    """Compare a performance metric with its old values. Return None unless the runs pass against those."""
    before = old.series.get(metric)
    if rule.kind.is_numerics or before is None:
        return None
    if not rule.golden and before.is_labelled and before.values.keys() != new.values.keys():
        return None  # Bounds pass with any labels, but the golden says which ones a run must have.

    keys = [key for key in judged_keys_of(before, rule) if key in new.values]
    old_levels = levels(before, rule, keys)
    new_levels = levels(new, rule, keys)
    if not old_levels or not new_levels:
        return None

    # If the test's length has changed, the steps that both versions have decide.
    rule_for_common_steps = rule
    if isinstance(keys[-1], int):
        rule_for_common_steps = replace(rule, until=keys[-1])
    verdicts = _judge_runs(metric, runs, rule_for_common_steps, old.reference)
    if not all(verdict.passed for verdict in verdicts):
        return None

    worsening = {}
    for key, old_level in old_levels.items():
        if key in new_levels:
            worsening[key] = _worsening(old_level, new_levels[key], rule)
    has_gain = any(verdict.gain for verdict in verdicts)
    return _PassingChange(keys, worsening, is_unchanged=old_levels == new_levels, has_gain=has_gain)


def _judge_runs(
    metric: str, runs: Sequence[Measurements], rule: Rule, reference: Reference
) -> list[MetricVerdict]:
    """Judge the runs as a job does: speed by the median of the runs, and anything else run by run."""
    if rule.kind.is_speed:
        return [judge_median(metric, runs, rule, reference)]
    return [judge_metric(metric, run, rule, reference) for run in runs]


def _worsening(old: float, new: float, rule: Rule) -> float:
    """Return how much worse a level has become, as a fraction of the old one. A gain is negative."""
    rise = (new - old) / (abs(old) or 1)
    if better_side(rule.kind) is Better.LOWER:
        return rise
    return -rise


def _describe_worsening(
    worsening: Mapping[Key, float], rule: Rule, old_band: Band | None, new_band: Band | None
) -> str:
    """Return how the new golden would allow worse runs than the old one, or "" if it would not."""
    # The overall level only detects stalls, so the rule's own statistic is reported first.
    main_levels = dict(worsening)
    if len(main_levels) > 1:
        main_levels.pop(OVERALL, None)
    for worst in (max(main_levels.values()), max(worsening.values())):
        if worst > 0:
            return f"it is {percent(worst)} worse, and passes"

    if new_band is None:
        return ""
    for key, change in main_levels.items():
        if change + _tolerance(key, rule, new_band) > _tolerance(key, rule, old_band):
            return f"its noise band would widen to {percent(new_band.widest)}"
    return ""


def _tolerance(key: Key, rule: Rule, band: Band | None) -> float:
    """Return by what fraction a level may be worse than the golden's."""
    if band is None:
        return rule.rel_tol
    return max(rule.rel_tol, band.width(key) or 0)


def _with_old_values(
    old: Series, new: Series, common_keys: Sequence[Key], kept_keys: Sequence[Key], rule: Rule
) -> Series:
    """Return the new series with the old values at `kept_keys`.

    If the new series is worse, the steps that only it has are scaled to the old level.
    """
    values = dict(new.values)
    for key in kept_keys:
        values[key] = old.values[key]

    by_statistic = rule
    if not rule.uses_statistic:
        by_statistic = replace(rule, statistic=Statistic.MEDIAN)
    old_level = main_level(levels(old, by_statistic, common_keys), by_statistic)
    new_level = main_level(levels(new, by_statistic, common_keys), by_statistic)
    is_worse = _worsening(old_level, new_level, rule) > 0
    if is_worse and new_level != 0 and not new.is_labelled:
        for step in values.keys() - old.values.keys():
            values[step] = cast(float, values[step]) * old_level / new_level
    return replace(new, values=values)
