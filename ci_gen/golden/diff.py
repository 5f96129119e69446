"""How one golden differs from an earlier version of it."""

from __future__ import annotations

import enum
import math
import statistics
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.difference import NEGLIGIBLE, Difference, Shape, difference_of
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import levels, main_level, reduced
from ci_gen.compare.metric import judge
from ci_gen.compare.noise_band import Band
from ci_gen.compare.points import same_float32
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import at, percent
from ci_gen.golden.read import Golden
from ci_gen.metrics.series import Key, Measurements, Series, Value
from ci_gen.metrics.units import in_unit

# A loss with no noise band has a stand-in tolerance that is far too wide. These tell a real change instead.
_LOSS_SHIFT = 0.0001  # the least steady shift
_LOSS_SCATTER = 0.005  # at one step


class ChangeKind(enum.Enum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    UNREADABLE = "unreadable"  # of a file


@dataclass(frozen=True)
class MetricChange:
    """Changes are fractions of the old value, over the steps that both versions have, after warm-up."""

    metric: str
    status: ChangeKind
    compared: int = 0
    changed: int = 0
    first_changed: Key | None = None
    largest: float | None = None  # with its sign
    largest_at: Key | None = None
    mean: float | None = None  # of the sizes, so that opposite changes do not cancel
    inside_old_band: bool | None = None  # None: there was no band
    direction: str | None = None  # better or worse, where the metric has such a side
    notes: tuple[str, ...] = ()
    net: float | None = (
        None  # what decides the direction: the mean with signs, or that of the rule's statistic
    )
    looser: tuple[str, ...] = ()  # those of the notes by which it checks less
    kind: MetricKind = MetricKind.OTHER
    difference: Difference | None = None  # of a curve that is judged step by step
    is_judged: bool = True
    is_scatter: bool = False  # no more than another run of the same code could give

    @property
    def is_real(self) -> bool:
        """Whether a reviewer should look at it."""
        is_moved = self.status is ChangeKind.REMOVED or (self.changed > 0 and not self.is_scatter)
        return self.is_judged and (is_moved or bool(self.looser))

    @property
    def size(self) -> float:
        """For sorting. What cannot be measured, such as other tokens or a lost metric, comes first."""
        if self.largest is not None:
            return abs(self.largest)
        return math.inf if self.changed or self.status is ChangeKind.REMOVED else 0.0


@dataclass(frozen=True)
class GoldenChange:
    file: str
    status: ChangeKind
    platform: str | None = None  # the part of a baselines file
    metrics: tuple[MetricChange, ...] = ()
    note: str = ""
    is_moved: bool = False  # added or removed, and its very content is removed or added elsewhere
    reasons: tuple[str, ...] = ()  # what `golden accept --reason` said

    @property
    def size(self) -> float:
        lost = self.status in (ChangeKind.REMOVED, ChangeKind.UNREADABLE)
        return math.inf if lost else max((metric.size for metric in self.metrics), default=0.0)


def metric_changes(
    old: Golden | None, new: Golden | None, checks: Checks, judged: Collection[str] | None = None
) -> tuple[MetricChange, ...]:
    """Largest first. Metrics that are the same are left out. With no `judged`, all count as judged."""
    before, after = (golden.metric_names if golden else () for golden in (old, new))
    changes = [MetricChange(name, ChangeKind.REMOVED) for name in before if name not in after]
    for name in after:
        if old and new and name in before:
            changes.append(_change(name, old, new, checks.rule(name)))
        else:
            changes.append(MetricChange(name, ChangeKind.ADDED))
    if judged is not None:
        # `accept` records only what is judged, perhaps under a condition that `judged` does not know.
        ours = {name for one in (old, new) if one for name in one.metric_names if one.is_ours(name)}
        changes = [replace(one, is_judged=one.metric in judged or one.metric in ours) for one in changes]
    real = (
        change
        for change in changes
        if change.status is not ChangeKind.CHANGED or change.changed or change.notes
    )
    return tuple(sorted(real, key=lambda change: -change.size))


def new_reasons(old: Golden | None, new: Golden | None) -> tuple[str, ...]:
    """Return the reasons that were given for the new version. One that the old version had is not its own."""
    if new is None:
        return ()
    recorded_anew = [name for name in new.metric_names if old is None or old.origin(name) != new.origin(name)]
    return tuple(dict.fromkeys(filter(None, map(new.reason, recorded_anew))))


def _change(metric: str, old: Golden, new: Golden, rule: Rule) -> MetricChange:
    before = old.series(metric)
    after = in_unit(new.series(metric), before.unit)
    found = [*_step_notes(before, after), *_band_notes(old.band(metric), new.band(metric), rule)]
    notes, looser = tuple(note for note, _ in found), tuple(note for note, is_looser in found if is_looser)
    if None not in (hardware := (old.hardware(metric), new.hardware(metric))) and hardware[0] != hardware[1]:
        notes += ("hardware {} -> {}".format(*hardware),)
    keys = [key for key in window(before, rule) or before.values if key in after.values]
    pairs = {key: (reduced(before.values[key], rule), reduced(after.values[key], rule)) for key in keys}
    changed = [key for key, pair in pairs.items() if not _same(*pair, before, after)]
    if not changed:
        return MetricChange(metric, ChangeKind.CHANGED, len(keys), notes=notes, looser=looser)
    numbers = [] if rule.kind is MetricKind.OUTPUT else list(_numbers(pairs))
    changes = [(key, _relative(left, right)) for key, left, right in numbers]
    where, largest = max(changes, key=lambda change: abs(change[1]), default=(None, None))
    net = statistics.fmean(change for _, change in changes) if changes else None
    if changes and is_pooled(before, rule):
        net = _relative(*(main_level(levels(series, rule, keys), rule) for series in (before, after)))
    if (
        rule.kind is MetricKind.MEMORY
        and (peak := max((change for _, change in changes), default=0)) > rule.rel_tol
    ):
        net = peak  # one step above the limit fails, whatever the others do
    is_curve = rule.kind.is_numerics and not rule.is_pooled and len(numbers) == len(keys)
    difference = difference_of(*map(list, zip(*numbers, strict=True))) if is_curve else None
    change = MetricChange(
        metric,
        ChangeKind.CHANGED,
        len(keys),
        len(changed),
        changed[0],
        largest or None,
        where if largest else None,
        sum(abs(change) / len(changes) for _, change in changes) if largest else None,
        _is_inside(metric, rule, old.band(metric), before, after),
        _direction(rule, net, difference),
        notes,
        net,
        looser,
        rule.kind,
        difference,
    )
    is_scatter = _is_scatter(change, rule) and _passes_both_ways(
        metric, rule, old.band(metric), before, after
    )
    return replace(change, is_scatter=is_scatter)


def _is_scatter(change: MetricChange, rule: Rule) -> bool:
    """Say whether the change is no more than noise, as far as a loose rule cannot tell that."""
    if change.largest is None or change.net is None or change.mean is None:
        return False
    has_stand_in_rule = rule.provisional and change.inside_old_band is None
    if not has_stand_in_rule or rule.kind is MetricKind.COUNT:
        return True
    is_shift = (
        change.difference and change.difference.is_steady and abs(change.difference.mean) >= _LOSS_SHIFT
    )
    return not is_shift and abs(change.largest) <= _LOSS_SCATTER


def _same(left: Value, right: Value, before: Series, after: Series) -> bool:
    if left == right:
        return True
    narrowed = "float32" in (before.precision, after.precision)
    return narrowed and isinstance(left, float) and isinstance(right, float) and same_float32(left, right)


def _numbers(pairs: Mapping[Key, tuple[Value, Value]]) -> Iterator[tuple[Key, float, float]]:
    for key, (left, right) in pairs.items():
        if isinstance(left, float) and isinstance(right, float):
            yield key, left, right
        elif isinstance(left, tuple) and isinstance(right, tuple):
            yield from ((key, one, other) for one, other in zip(left, right, strict=False))


def _relative(old: float, new: float) -> float:
    """A change from zero counts as 100%."""
    return (new - old) / (abs(old) or abs(new) or 1)


def _is_inside(metric: str, rule: Rule, band: Band | None, before: Series, after: Series) -> bool | None:
    if band is None:
        return None
    looks_at = {name: getattr(rule, name) for name in ("statistic", "percentile", "warmup", "until", "last")}
    return _passes_both_ways(metric, Rule(rule.kind, noise_band=True, **looks_at), band, before, after)


def _passes_both_ways(metric: str, rule: Rule, band: Band | None, before: Series, after: Series) -> bool:
    """Say whether the new values would pass against the old ones, if no side were the better one."""
    common = [key for key in before.values if key in after.values]
    expected, actual = (
        Series({key: series.values[key] for key in common}, series.precision) for series in (before, after)
    )
    # A deterministic test's default is exact, but after a new image all of its goldens scatter a little.
    is_exact = rule.exact and not rule.provisional
    two_sided = replace(rule, exact=is_exact, better=Better.NEITHER, min=None, max=None, golden=True)
    reference = Reference.of_golden({metric: expected}, {metric: band})
    return judge(metric, Measurements({metric: actual}), two_sided, reference).passed


def _direction(rule: Rule, net: float | None, difference: Difference | None) -> str | None:
    """Scatter has none, and neither has a change in the last digits."""
    is_loss = rule.kind is MetricKind.LOSS
    if abs(net or 0) < NEGLIGIBLE or (difference and difference.shape is Shape.SCATTER):
        return None
    better = Better.LOWER if is_loss and rule.better is Better.NEITHER else rule.better
    if better is Better.NEITHER or not net:
        return None
    return "better" if (net < 0) == (better is Better.LOWER) else "worse"


Note = tuple[str, bool]  # with whether the new golden checks less by it


def _step_notes(before: Series, after: Series) -> Iterator[Note]:
    unit = "labels" if before.is_labelled else "steps"
    if lost := len(before.values.keys() - after.values.keys()):
        yield f"{lost:,} of {len(before.values):,} {unit} dropped", True
    if gained := len(after.values.keys() - before.values.keys()):
        yield f"{gained:,} more {unit}" if gained > 1 else f"1 more {unit[:-1]}", False
    if before.precision != after.precision and isinstance(after.precision, int):
        is_coarser = not isinstance(before.precision, int) or after.precision < before.precision
        yield f"now rounded to {after.precision} decimals", is_coarser


def _band_notes(before: Band | None, after: Band | None, rule: Rule) -> Iterator[Note]:
    if before == after:
        return
    old, new = (percent(band.widest) if band else "none" for band in (before, after))
    without = 0.0 if rule.exact else rule.rel_tol  # the room that a metric has with no band
    if after is None:
        yield f"noise band {old} -> none", bool(before and rule.provisional and without > before.widest)
        return
    if before is None or (after.widest > before.widest and old != new):
        yield f"noise band {old} -> {new}", before is not None or after.widest > without
    elif widened := _widened_most(before, after):
        yield widened, True
    elif before.widths != after.widths or before.runs != after.runs:
        # A band that does not reach the last step is not used.
        is_cut = any(after.width(key) is None for key in before.widths)
        yield f"noise band {old} -> {new}" if old != new else "noise band reshaped", is_cut
    if before and before.shift != after.shift:
        shifts = [percent(shift) if shift is not None else "any" for shift in (before.shift, after.shift)]
        is_wider = after.shift is None or (before.shift is not None and after.shift > before.shift)
        yield f"allowed steady shift {shifts[0]} -> {shifts[1]}", is_wider
    if (least := before.least if before else 0.0) != after.least:
        yield f"the band's floor near zero ('least') {least:g} -> {after.least:g}", after.least > least


def _widened_most(before: Band, after: Band) -> str | None:
    pairs = ((key, before.width(key), after.width(key) or 0) for key in (*before.widths, *after.widths))
    wider = [
        (new / (old or math.ulp(0)), key, old, new)
        for key, old, new in pairs
        if old is not None and new > old
    ]
    if not wider:
        return None
    _, key, old, new = max(wider, key=lambda item: item[0])
    return f"noise band {percent(old)} -> {percent(new)}{at(key)}"
