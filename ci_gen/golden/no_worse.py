"""Keeps a time, throughput or memory that passes from being made worse.

Each small slowdown passes on its own. Accepted along with other changes, they would add up unseen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import band_in_force, column, judge
from ci_gen.compare.noise_band import Band
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule, better_side
from ci_gen.compare.statistic import name_of, pooled
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import percent
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.previous import Previous
from ci_gen.metrics.series import Key, Measurements


def no_worse(
    metric: str, new: GoldenMetric, old: Previous, runs: Sequence[Measurements], checks: Checks
) -> tuple[GoldenMetric | None, str]:
    """What may be recorded of the metric, and how the rest is worse."""
    rule, before = checks.rule(metric), old.series.get(metric)
    if rule.kind.is_numerics or before is None:
        return new, ""
    if not rule.golden and before.is_labelled and before.values.keys() != new.series.values.keys():
        return new, ""  # bounds pass with any labels, but the golden says which ones a run must have
    keys = [key for key in window(before, rule) if key in new.series.values]
    columns = [column(series, keys, rule) for series in (before, new.series)]
    if not (keys and all(map(are_numbers, columns))):
        return new, ""
    # If the test's length has changed, the steps that both have decide.
    common = replace(rule, until=keys[-1]) if isinstance(keys[-1], int) else rule
    verdicts = [judge(metric, run, common, old.reference) for run in runs]
    if not all(verdict.passed for verdict in verdicts):
        return new, ""
    band = band_in_force(rule, old.bands.get(metric), before, keys)[1]
    sign = 1 if better_side(rule.kind) is Better.LOWER else -1
    losses = _losses(columns, sign)
    held = {key: before.values[key] for key, loss in zip(keys, losses, strict=True) if loss > 0}
    levels = [[pooled(one, rule), mean_of(one)] for one in columns]
    if by_statistic := is_pooled(before, rule):
        # The mean counts too, since it has the stalls that a median hides.
        losses = _losses(levels, sign)
        held = {key: before.values[key] for key in keys} if max(losses) > 0 else {}
        keys = [name_of(rule)] * 2
    rooms = [(_room(key, rule, band), _room(key, rule, new.band)) for key in keys]
    if max(losses) > 0:
        worse = (
            f"it is {percent(losses[0] if by_statistic and losses[0] > 0 else max(losses))} worse, and passes"
        )
    elif new.band and any(loss + now > then for loss, (then, now) in zip(losses, rooms, strict=True)):
        worse = f"its noise band would widen to {percent(new.band.widest)}"
    else:
        return new, ""

    is_resized = len({(*one.listed_steps[-1:], one.sampling) for one in (before, new.series)}) > 1
    is_gain = any(verdict.gain for verdict in verdicts) and not (by_statistic and held)
    if not (is_resized or is_gain):
        return None, worse
    # A clear gain is taken where it is one, and further steps at the old level.
    values = {**new.series.values, **held}
    if is_resized and _losses(levels, sign)[0] > 0 and levels[1][0]:
        for step in values.keys() - before.values.keys():
            values[step] = cast(float, values[step]) * levels[0][0] / levels[1][0]
    mixed = replace(new, series=replace(new.series, values=values), band=band)
    reference = Reference.of_golden({metric: mixed.series}, {metric: band})
    if all(judge(metric, run, rule, reference).passed for run in runs):
        return mixed, worse
    return (new, "") if is_resized else (None, worse)


def _losses(columns: Sequence[Sequence[float]], sign: int) -> list[float]:
    """How much worse each new value is than the old one."""
    return [sign * (new - old) / (abs(old) or 1) for old, new in zip(*columns, strict=True)]


def _room(key: Key, rule: Rule, band: Band | None) -> float:
    return max(rule.rel_tol, (band.width(key) or 0) if band else 0)
