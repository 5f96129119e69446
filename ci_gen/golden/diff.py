"""Compares two versions of a golden, metric by metric."""

from __future__ import annotations

import enum
import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from ci_gen.compare.checks import Checks
from ci_gen.compare.difference import NEGLIGIBLE, Difference, Shape, difference_of
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.levels import levels, main_level, reduce_samples
from ci_gen.compare.metric import judge_metric
from ci_gen.compare.noise_band import Band
from ci_gen.compare.points import same_float32
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Better, Rule
from ci_gen.compare.window import judged_keys_of, uses_statistic
from ci_gen.golden.diff_notes import band_notes, step_notes
from ci_gen.golden.read import Golden
from ci_gen.metrics.series import Key, Measurements, Series, Value
from ci_gen.metrics.units import in_unit

# A loss without a noise band has a provisional tolerance that is far too wide to tell a real change from
# scatter. These limits are used instead.
_MIN_REAL_LOSS_SHIFT = 0.0001  # For a steady shift.
_MAX_LOSS_SCATTER = 0.005  # At any one step.


class ChangeKind(enum.Enum):
    """What happened to a golden file, or to one of its metrics."""

    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    UNREADABLE = "unreadable"  # Only for a file.


@dataclass(frozen=True)
class MetricChange:
    """How one metric differs between two versions of a golden. The field names are keys of the JSON output.

    Changes are fractions of the old value. They cover the steps after warm-up that both versions have.
    """

    metric: str
    status: ChangeKind
    compared: int = 0  # How many steps or labels were compared.
    changed: int = 0  # How many of those differ.
    first_changed: Key | None = None
    largest: float | None = None  # With its sign.
    largest_at: Key | None = None
    mean: float | None = None  # Of the absolute changes, so that opposite ones do not cancel.
    inside_old_band: bool | None = None  # None if there was no band.
    direction: str | None = None  # "better" or "worse", if the metric has a better side.
    notes: tuple[str, ...] = ()
    # What decides the direction: the mean of the signed changes, or the change in the rule's statistic.
    net: float | None = None
    looser: tuple[str, ...] = ()  # The notes that mean that the new golden checks less.
    kind: MetricKind = MetricKind.OTHER
    difference: Difference | None = None  # Only for a curve that is judged step by step.
    is_judged: bool = True
    is_scatter: bool = False  # Another run of the same code could have made a change of this size.

    @property
    def is_real(self) -> bool:
        """Whether a reviewer should look at it."""
        if not self.is_judged:
            return False
        if self.status is ChangeKind.REMOVED or self.looser:
            return True
        return self.changed > 0 and not self.is_scatter

    @property
    def size(self) -> float:
        """The size to sort by. It is infinite if it cannot be measured, as for tokens or a lost metric."""
        if self.largest is not None:
            return abs(self.largest)
        if self.changed or self.status is ChangeKind.REMOVED:
            return math.inf
        return 0.0


@dataclass(frozen=True)
class GoldenChange:
    """How a golden file differs from its earlier version. The field names are keys of the JSON output."""

    file: str
    status: ChangeKind
    platform: str | None = None  # The part of a baselines file that it is about.
    metrics: tuple[MetricChange, ...] = ()
    note: str = ""
    is_moved: bool = False  # It was added or removed, and the same content was removed or added elsewhere.
    reasons: tuple[str, ...] = ()  # What `golden accept --reason` said.

    @property
    def size(self) -> float:
        """The size to sort by: that of its largest change, or infinite if the file is lost."""
        if self.status in (ChangeKind.REMOVED, ChangeKind.UNREADABLE):
            return math.inf
        return max((metric.size for metric in self.metrics), default=0.0)


def metric_changes(
    old: Golden | None, new: Golden | None, checks: Checks, judged: Collection[str] | None = None
) -> tuple[MetricChange, ...]:
    """Return the metrics that differ between two versions of a golden, the largest change first.

    `judged` names the metrics that the test judges. If it is None, all count as judged.
    """
    old_names = old.metric_names if old else ()
    new_names = new.metric_names if new else ()
    changes = [MetricChange(name, ChangeKind.REMOVED) for name in old_names if name not in new_names]
    for name in new_names:
        if old and new and name in old_names:
            change = _compare_metric(name, old, new, checks.rule(name))
            if change.changed or change.notes:
                changes.append(change)
        else:
            changes.append(MetricChange(name, ChangeKind.ADDED))

    if judged is not None:
        # `accept` records only what is judged, perhaps under a condition that `judged` does not know about.
        all_judged = {*judged, *_recorded_by_ci_gen(old), *_recorded_by_ci_gen(new)}
        changes = [replace(change, is_judged=change.metric in all_judged) for change in changes]
    return tuple(sorted(changes, key=lambda change: -change.size))


def _recorded_by_ci_gen(golden: Golden | None) -> list[str]:
    if golden is None:
        return []
    return [name for name in golden.metric_names if golden.is_recorded_by_ci_gen(name)]


def new_reasons(old: Golden | None, new: Golden | None) -> tuple[str, ...]:
    """Return the reasons that were given for the new version, without those carried over from the old one."""
    if new is None:
        return ()
    reasons = []
    for name in new.metric_names:
        was_recorded_again = old is None or old.origin(name) != new.origin(name)
        reason = new.reason(name)
        if was_recorded_again and reason and reason not in reasons:
            reasons.append(reason)
    return tuple(reasons)


@dataclass
class _NumberPairs:
    """The old and new numbers of a metric, in three lists of one length. A key repeats if it holds a list."""

    keys: list[Key] = field(default_factory=list)
    old: list[float] = field(default_factory=list)
    new: list[float] = field(default_factory=list)

    def add(self, key: Key, old: Value, new: Value) -> None:
        """Add two numbers, or two lists of numbers item by item. Any other values are ignored."""
        if isinstance(old, float) and isinstance(new, float):
            self.keys.append(key)
            self.old.append(old)
            self.new.append(new)
        elif isinstance(old, tuple) and isinstance(new, tuple):
            length = min(len(old), len(new))
            self.keys.extend([key] * length)
            self.old.extend(old[:length])
            self.new.extend(new[:length])


def _compare_metric(metric: str, old: Golden, new: Golden, rule: Rule) -> MetricChange:
    """Return how a metric that both versions have differs. It may not differ at all."""
    before = old.series(metric)
    after = in_unit(new.series(metric), before.unit)
    old_band = old.band(metric)

    notes = [*step_notes(before, after), *band_notes(old_band, new.band(metric), rule)]
    looser = tuple(note.text for note in notes if note.is_looser)
    texts = [note.text for note in notes]
    old_hardware = old.hardware(metric)
    new_hardware = new.hardware(metric)
    if old_hardware is not None and new_hardware is not None and old_hardware != new_hardware:
        texts.append(f"hardware {old_hardware} -> {new_hardware}")

    change = _compare_values(metric, before, after, rule)
    change = replace(change, notes=tuple(texts), looser=looser)
    if not change.changed:
        return change

    if old_band is not None:
        change = replace(change, inside_old_band=_is_inside_band(metric, rule, old_band, before, after))
    is_scatter = _may_be_scatter(change, rule) and _passes_two_sided(metric, rule, old_band, before, after)
    return replace(change, is_scatter=is_scatter)


def _compare_values(metric: str, before: Series, after: Series, rule: Rule) -> MetricChange:
    """Return how many of the judged values differ, by how much and in which direction."""
    judged_keys = judged_keys_of(before, rule) or before.values
    keys = [key for key in judged_keys if key in after.values]
    is_float32 = "float32" in (before.precision, after.precision)
    has_magnitude = rule.kind is not MetricKind.OUTPUT  # Tokens are numbers too, but only as names.

    changed_keys = []
    numbers = _NumberPairs()
    for key in keys:
        old = reduce_samples(before.values[key], rule)
        new = reduce_samples(after.values[key], rule)
        if not _is_same_value(old, new, is_float32):
            changed_keys.append(key)
        if has_magnitude:
            numbers.add(key, old, new)
    if not changed_keys:
        return MetricChange(metric, ChangeKind.CHANGED, compared=len(keys))

    changes = list(map(_relative_change, numbers.old, numbers.new))
    net = _net_change(changes, before, after, keys, rule)
    difference = None
    if rule.kind.is_numerics and not rule.uses_statistic and len(numbers.keys) == len(keys):
        difference = difference_of(numbers.keys, numbers.old, numbers.new)
    change = MetricChange(
        metric,
        ChangeKind.CHANGED,
        compared=len(keys),
        changed=len(changed_keys),
        first_changed=changed_keys[0],
        direction=_direction(rule, net, difference),
        net=net,
        kind=rule.kind,
        difference=difference,
    )

    largest = max(changes, key=abs, default=0.0)
    if not largest:
        return change
    return replace(
        change,
        largest=largest,
        largest_at=numbers.keys[changes.index(largest)],
        mean=sum(abs(relative) / len(changes) for relative in changes),
    )


def _is_same_value(old: Value, new: Value, is_float32: bool) -> bool:
    """Return whether two values are equal, or are equal as float32 if one side was stored as that."""
    if old == new:
        return True
    return is_float32 and isinstance(old, float) and isinstance(new, float) and same_float32(old, new)


def _relative_change(old: float, new: float) -> float:
    """Return the change as a fraction of the old value. A change from zero counts as 100%."""
    return (new - old) / (abs(old) or abs(new) or 1)


def _net_change(
    changes: Sequence[float], before: Series, after: Series, keys: Sequence[Key], rule: Rule
) -> float | None:
    """Return the one signed change that says whether the metric got better or worse. None without numbers."""
    if rule.kind is MetricKind.MEMORY:
        peak = max(changes, default=0)
        if peak > rule.rel_tol:
            return peak  # One step above the limit fails, whatever the others do.
    if not changes:
        return None
    if uses_statistic(before, rule):
        old_level = main_level(levels(before, rule, keys), rule)
        new_level = main_level(levels(after, rule, keys), rule)
        return _relative_change(old_level, new_level)
    return statistics.fmean(changes)


def _direction(rule: Rule, net: float | None, difference: Difference | None) -> str | None:
    """Return "better" or "worse". Scatter has no direction, and neither has a change in the last digits."""
    if net is None or abs(net) < NEGLIGIBLE:
        return None
    if difference and difference.shape is Shape.SCATTER:
        return None

    better = rule.better
    if better is Better.NEITHER and rule.kind is MetricKind.LOSS:
        better = Better.LOWER
    if better is Better.NEITHER:
        return None
    went_down = net < 0
    if went_down == (better is Better.LOWER):
        return "better"
    return "worse"


def _may_be_scatter(change: MetricChange, rule: Rule) -> bool:
    """Return False for a change that is more than noise, even if the metric's rule would let it pass."""
    if change.largest is None or change.net is None or change.mean is None:
        return False
    has_provisional_tolerance = rule.provisional and change.inside_old_band is None
    if not has_provisional_tolerance or rule.kind is MetricKind.COUNT:
        return True  # The rule itself can tell.

    difference = change.difference
    if difference and difference.is_steady and abs(difference.mean) >= _MIN_REAL_LOSS_SHIFT:
        return False
    return abs(change.largest) <= _MAX_LOSS_SCATTER


def _is_inside_band(metric: str, rule: Rule, band: Band, before: Series, after: Series) -> bool:
    """Return whether the new values lie within the old noise band alone, without the rule's tolerances."""
    band_only = Rule(
        rule.kind,
        noise_band=True,
        statistic=rule.statistic,
        percentile=rule.percentile,
        warmup=rule.warmup,
        until=rule.until,
        last=rule.last,
    )
    return _passes_two_sided(metric, band_only, band, before, after)


def _passes_two_sided(metric: str, rule: Rule, band: Band | None, before: Series, after: Series) -> bool:
    """Return whether the new values would pass against the old ones, if an improvement could fail too."""
    common = [key for key in before.values if key in after.values]
    expected = Series({key: before.values[key] for key in common}, before.precision)
    actual = Series({key: after.values[key] for key in common}, after.precision)

    # A deterministic test's default is exact, but after a new image all of its goldens scatter a little.
    is_exact = rule.exact and not rule.provisional
    two_sided = replace(rule, exact=is_exact, better=Better.NEITHER, min=None, max=None, golden=True)
    reference = Reference.of_golden({metric: expected}, {metric: band})
    return judge_metric(metric, Measurements({metric: actual}), two_sided, reference).passed
