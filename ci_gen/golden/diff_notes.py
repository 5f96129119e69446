"""Describes how a golden metric changed apart from its values: in its steps, precision and noise band."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ci_gen.compare.noise_band import Band
from ci_gen.compare.rules import Rule
from ci_gen.compare.wording import at_key, percent
from ci_gen.metrics.series import Series


class DiffNote(NamedTuple):
    """A few words on one difference between two versions of a golden metric."""

    text: str
    is_looser: bool  # The new golden checks less because of it.


def step_notes(before: Series, after: Series) -> Iterator[DiffNote]:
    """Yield notes on the steps or labels that were dropped or added, and on a new rounding."""
    unit = "label" if before.is_labelled else "step"
    dropped = len(before.values.keys() - after.values.keys())
    if dropped:
        yield DiffNote(f"{dropped:,} of {len(before.values):,} {unit}s dropped", is_looser=True)

    added = len(after.values.keys() - before.values.keys())
    if added == 1:
        yield DiffNote(f"1 more {unit}", is_looser=False)
    elif added:
        yield DiffNote(f"{added:,} more {unit}s", is_looser=False)

    if before.precision != after.precision and isinstance(after.precision, int):
        is_coarser = not isinstance(before.precision, int) or after.precision < before.precision
        yield DiffNote(f"now rounded to {after.precision} decimals", is_looser=is_coarser)


def band_notes(before: Band | None, after: Band | None, rule: Rule) -> Iterator[DiffNote]:
    """Yield notes on a noise band that was added, removed or changed."""
    tolerance_without_band = 0.0 if rule.exact else rule.rel_tol
    if after is None:
        if before is not None:
            is_looser = rule.provisional and tolerance_without_band > before.widest
            yield DiffNote(f"noise band {percent(before.widest)} -> none", is_looser)
        return

    if before is None:
        is_looser = after.widest > tolerance_without_band
        yield DiffNote(f"noise band none -> {percent(after.widest)}", is_looser)
        old_floor = 0.0
    else:
        yield from _width_notes(before, after)
        yield from _shift_notes(before.shift, after.shift)
        old_floor = before.least

    if after.least != old_floor:
        text = f"the band's floor near zero ('least') {old_floor:g} -> {after.least:g}"
        yield DiffNote(text, is_looser=after.least > old_floor)


def _width_notes(before: Band, after: Band) -> Iterator[DiffNote]:
    """Yield a note if the band's widths changed: on its widest part, or on the part that widened most."""
    if before == after:
        return
    old = percent(before.widest)
    new = percent(after.widest)
    if after.widest > before.widest and old != new:
        yield DiffNote(f"noise band {old} -> {new}", is_looser=True)
        return

    widening = _describe_largest_widening(before, after)
    if widening:
        yield DiffNote(widening, is_looser=True)
    elif before.widths != after.widths or before.runs != after.runs:
        # A band that does not reach the last step is not used.
        covers_less = any(after.width(key) is None for key in before.widths)
        text = "noise band reshaped"
        if old != new:
            text = f"noise band {old} -> {new}"
        yield DiffNote(text, is_looser=covers_less)


def _describe_largest_widening(before: Band, after: Band) -> str | None:
    """Describe the step or label at which the band widened by the largest factor, if it widened at all."""
    largest_factor = 0.0
    description = None
    for key in (*before.widths, *after.widths):
        old = before.width(key)
        new = after.width(key) or 0
        if old is None or new <= old:
            continue
        factor = new / (old or math.ulp(0))
        if factor > largest_factor:
            largest_factor = factor
            description = f"noise band {percent(old)} -> {percent(new)}{at_key(key)}"
    return description


def _shift_notes(before: float | None, after: float | None) -> Iterator[DiffNote]:
    """Yield a note if the steady shift that the band allows has changed. None allows any."""
    if before == after:
        return
    is_wider = after is None or (before is not None and after > before)
    yield DiffNote(f"allowed steady shift {_shift_text(before)} -> {_shift_text(after)}", is_looser=is_wider)


def _shift_text(shift: float | None) -> str:
    if shift is None:
        return "any"
    return percent(shift)
