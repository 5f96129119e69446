"""A golden file as it is before a refresh, and what the refresh must leave of it."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, Refusal
from ci_gen.base.files import file_error, read_text
from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import Reference, band_in_force, column
from ci_gen.compare.noise_band import Band
from ci_gen.compare.points import are_numbers, mean_of
from ci_gen.compare.rules import Better, Rule, better_side
from ci_gen.compare.runs import compare
from ci_gen.compare.statistic import name_of, pooled
from ci_gen.compare.verdict import Against
from ci_gen.compare.window import is_pooled, window
from ci_gen.compare.wording import percent
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.read import Golden, load_golden
from ci_gen.metrics.json_forms import BASELINES_FILE, Form, form_of, parse_object
from ci_gen.metrics.series import Key, Measurements, Series


@dataclass(frozen=True)
class Previous:
    path: Path
    platform: str | None
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # the whole file
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)  # of the judged metrics
    bands: Mapping[str, Band | None] = field(default_factory=dict)
    fault: str = ""  # why a file that is there gave no golden

    @property
    def reference(self) -> Reference:
        return Reference(Against.GOLDEN, self.series, self.bands)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Others that change files in this folder wait. The lock is on the folder itself, so nothing is left."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise file_error("write", folder, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def read_previous(path: Path, platform: str | None, checks: Checks) -> Previous:
    if not path.exists():
        return Previous(path, platform)
    text, data, golden = "", {}, None
    try:
        text = read_text(path)
        data = parse_object(text, Position.of(path))
    except InputError as error:
        if path.name == BASELINES_FILE:
            cause = f"{error.problems[0].message}, so other platforms' baselines would be lost"
            raise Refusal(
                Problem(cause, "Mend the file, or delete it.", error.problems[0].position)
            ) from None
    try:
        golden = load_golden(path, platform, checks.wanted)
        reference = golden.reference(checks.metrics)
    except InputError as error:
        is_new_part = form_of(data) is Form.BASELINES and golden is None
        fault = "" if is_new_part or not text.strip("{} \n") else error.problems[0].message
        return Previous(path, platform, text, data, fault=fault)
    if golden.is_converted:
        text, data = "", golden.document.data
    return Previous(path, platform, text, data, golden, reference.series, reference.bands)


def no_worse(
    metric: str, new: GoldenMetric, old: Previous, runs: Sequence[Measurements], checks: Checks
) -> tuple[GoldenMetric | None, str]:
    """What may be recorded of a time, throughput or memory that passes, and how the rest is worse.

    Each small slowdown passes on its own. Taken along with other changes, they would add up unseen.
    """
    rule, before = checks.rule(metric), old.series.get(metric)
    if rule.kind.is_numerics or not rule.golden or before is None:
        return new, ""
    alone = replace(checks, metrics=(metric,))
    verdicts = [compare(old.reference, run, alone).metrics[0] for run in runs]
    keys = [key for key in window(before, rule) if key in new.series.values]
    if not (keys and all(verdict.passed for verdict in verdicts)):
        return new, ""
    columns = [column(series, keys, rule) for series in (before, new.series)]
    if not all(map(are_numbers, columns)):
        return new, ""
    band = band_in_force(rule, old.bands.get(metric), before, keys)[1]
    if by_statistic := is_pooled(before, rule):
        # The mean too, since it has the stalls that a median hides.
        keys, columns = [name_of(rule)] * 2, [[pooled(one, rule), mean_of(one)] for one in columns]
    sign = 1 if better_side(rule.kind) is Better.LOWER else -1
    losses = [sign * (right - left) / (abs(left) or 1) for left, right in zip(*columns, strict=True)]
    rooms = [(_room(key, rule, band), _room(key, rule, new.band)) for key in keys]
    if max(losses) > 0:
        worse = (
            f"it is {percent(losses[0] if by_statistic and losses[0] > 0 else max(losses))} worse, and passes"
        )
    elif any(loss + now > then for loss, (then, now) in zip(losses, rooms, strict=True)) and new.band:
        worse = f"its noise band would widen to {percent(new.band.widest)}"
    else:
        return new, ""
    if not any(verdict.gain for verdict in verdicts) or (by_statistic and max(losses) > 0):
        return None, worse
    # A clear gain is taken where it is one, under the old band, if the runs pass so.
    held = {key: before.values[key] for key, loss in zip(keys, losses, strict=True) if loss > 0}
    series = replace(new.series, values={**new.series.values, **held})
    mixed = Reference(Against.GOLDEN, {metric: series}, {metric: band})
    is_usable = all(compare(mixed, run, alone).passed for run in runs)
    return replace(new, series=series, band=band) if is_usable else None, worse


def _room(key: Key, rule: Rule, band: Band | None) -> float:
    return max(rule.rel_tol, (band.width(key) or 0) if band else 0)
