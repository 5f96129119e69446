"""Reads golden files. Opening one only parses it; a metric is decoded and checked when it is used.

Whatever else reads as a run is converted here to the step map, so nothing further in knows another shape.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import read_text
from ci_gen.compare.bounds import all_finite, not_finite
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import derived_timing, is_doubtful, kind_of
from ci_gen.compare.metric import band_in_force
from ci_gen.compare.noise_band import Band
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import window
from ci_gen.compare.wording import rule_words
from ci_gen.golden.entry import series_entry
from ci_gen.metrics.json_forms import (
    BASELINES_FILE,
    BadValue,
    Document,
    Form,
    document_of,
    form_of,
    parse_object,
    platform_key,
)
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.series import Series, is_finite
from ci_gen.metrics.source import Source

_RECORD_IT = "Delete it, run the test, and then record its values with 'ci-gen golden accept'."
# What Megatron-LM records beside its metrics: timers, copies on another axis, and single requests' times.
_INCIDENTAL = re.compile(
    r"^(forward|backward|optimizer|layernorm|embedding|all-grads|params|batch)-.*time$"
    r"|(?i:timestamp)$| vs samples$|^lm loss validation|^(loss-scale|latency|ttft|tpot)$"
)


@dataclass(frozen=True)
class Golden:
    platform: str | None
    document: Document
    is_converted: bool = False  # its file has a shape that ci-gen reads, but does not write
    notes: tuple[str, ...] = ()  # what the conversion dropped

    @property
    def form(self) -> Form:
        return self.document.form

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.document.names

    @cached_property
    def last_step(self) -> int | None:
        """None for lists and labels, which have no steps."""
        entries = self.document.records.values() if self.form is Form.SERIES else ()
        return max((step for step in map(_last_step, entries) if step is not None), default=None)

    def is_calibrated(self, metric: str) -> bool:
        return "noise" in self.document.extras(metric)

    def is_ours(self, metric: str) -> bool:
        return "origin" in self.document.extras(metric)

    def origin(self, metric: str) -> Mapping[str, Any]:
        """Return where the metric's values came from: the commit, the job, the environment and the reason."""
        origin = self.document.extras(metric).get("origin") if metric in self.metric_names else None
        return origin if isinstance(origin, dict) else {}

    def hardware(self, metric: str) -> str | None:
        origin = self.origin(metric)
        return str(origin["hardware"]) if "hardware" in origin else None

    def reason(self, metric: str) -> str | None:
        """Return what `golden accept --reason` said when the metric's values were recorded."""
        origin = self.origin(metric)
        return str(origin["reason"]) if origin.get("reason") else None

    def reference(self, metrics: Sequence[str]) -> Reference:
        """Raises if one of these metrics is damaged."""
        series = {name: self.series(name) for name in metrics if name in self.metric_names}
        return Reference.of_golden(series, {name: self.band(name) for name in series}, notes=self.notes)

    def series(self, metric: str) -> Series:
        """Without the steps that hold NaN, which some files have as padding."""
        series = self.document.series(metric)
        if all_finite(series):
            return series
        if self.is_converted:
            series = without_skipped_steps(metric, series, Checks().rule(metric))
            failure = not_finite(metric, series)
            if failure is None:
                return series
            hint = "A run that went wrong cannot serve as a golden."
            raise bad_input(f"'{metric}' {failure.summary}", hint, self.document.position)
        padding = [key for key, value in series.values.items() if value != value and isinstance(key, int)]
        values = {
            key: value for key, value in series.values.items() if value == value or isinstance(key, str)
        }
        for key, value in values.items():
            if not is_finite(value):
                raise bad_input(f"'{metric}' is not finite at {key!r}", _RECORD_IT, self.document.position)
        return replace(series, values=values, unlogged=(*series.unlogged, *padding))

    def band_for(self, metric: str, rule: Rule) -> Band | None:
        """Its band, unless the rule wants none or the band was made for other steps or another statistic."""
        if not (band := self.band(metric)):
            return None
        series = self.series(metric)
        return band_in_force(rule, band, series, window(series, rule))[1]

    def band(self, metric: str) -> Band | None:
        extras = self.document.extras(metric)
        labelled = self.form is not Form.SERIES or extras.get("keyed_by") == "label"
        try:
            return Band.from_json(extras["noise"], labelled) if "noise" in extras else None
        except BadValue as error:
            raise bad_input(f"'{metric}' {error}", "Calibrate it again.", self.document.position) from None


def load_golden(path: Path, platform: str | None = None, source: Source | None = None) -> Golden:
    """`source` says how to read a file that is a run, and gives lines of `step value` their name."""
    position, fault = Position.of(path), None
    try:
        data = parse_object(read_text(path), position)
    except InputError as error:
        fault = error
    else:
        if not data or form_of(data):
            return golden_of(data, position, platform)
    try:
        return _converted(path, position, platform, source or Checks(metrics=()).wanted)
    except InputError as error:
        is_broken_json = fault and path.suffix == ".json" and not isinstance(error, Ambiguous)
        raise (fault if fault and is_broken_json else error) from None


def parse_golden(
    text: str, position: Position, platform: str | None = None, source: Source | None = None
) -> Golden:
    try:
        data = parse_object(text, position)
        if not data or form_of(data):
            return golden_of(data, position, platform)
        fault = bad_input("the file holds no values in a known form", _RECORD_IT, position)
    except InputError as error:
        fault = error
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "golden.json")).write_text(text, errors="replace")
        try:
            return _converted(path, position, platform, source or Checks(metrics=()).wanted)
        except InputError:
            raise fault from None


def golden_of(data: dict[str, Any], position: Position, platform: str | None) -> Golden:
    document = document_of(data, position, platform) if data else None
    if document is None or _is_hollow(document.data):
        raise bad_input("the golden is empty", _RECORD_IT, position)
    if not document.names:
        hint = 'Give each metric a key at the top, as in {"loss": [10.8, 10.7]}.'
        raise bad_input("found no metric in the golden", hint, position)
    return Golden(platform, document)


def _is_hollow(data: Any) -> bool:
    return isinstance(data, dict) and all(map(_is_hollow, data.values()))


def _converted(path: Path, position: Position, platform: str | None, source: Source) -> Golden:
    from ci_gen.metrics.read import read_measurements, refuse_ambiguous

    # The golden need not be in the format of the test's runs.
    plain = Source(rename=source.rename, metrics=source.metrics, traits_of=source.traits_of)
    try:
        run = read_measurements(path, source, platform)
    except InputError as error:
        if source == plain or isinstance(error, Ambiguous):
            raise
        run = None
    if not run and source != plain:
        run = read_measurements(path, plain, platform)
    if run is not None:
        refuse_ambiguous(run)
    if run is None or not (run or run.others):
        hint = " ".join(run.hints if run else ()) or "Name a golden file, or what a run has logged."
        raise bad_input("found no values to serve as a golden", hint, position)
    data = {name: series_entry(series) for name, series in run.series.items()}
    notes = tuple(f"in the golden: {warning}" for warning in run.warnings)
    return Golden(platform, Document(Form.SERIES, data, position), is_converted=True, notes=notes)


def has_platform(path: Path, platform: str) -> bool:
    """False only for a baselines file that lacks the platform. `load_golden` explains a broken one."""
    if path.name != BASELINES_FILE:
        return True
    try:
        data = parse_object(read_text(path), Position.of(path), unique_keys=False)
    except InputError:
        return path.exists()
    return form_of(data) is not Form.BASELINES or platform_key(data, platform) is not None


def missing_metrics(golden: Golden, checks: Checks) -> list[str]:
    return [name for name in checks.metrics if name not in golden.metric_names and checks.rule(name).golden]


def needs_calibration(golden: Golden, checks: Checks) -> list[str]:
    """The metrics that are judged by a stand-in tolerance, for want of a noise band."""
    if not checks.approximate:
        return []
    rules = {name: checks.rule(name) for name in checks.metrics if name in golden.metric_names}
    return [
        name
        for name, rule in rules.items()
        if rule.golden and rule.provisional and rule.noise_band and not golden.band_for(name, rule)
    ]


def rules_in_words(golden: Golden | None, checks: Checks) -> dict[str, str]:
    """For each judged metric, the rule that a run would get."""
    words = {name: rule_words(checks.rule(name)) for name in checks.metrics}
    reference = golden.reference(checks.metrics) if golden else Reference.of_missing_golden()
    for name, series in reference.series.items():
        rule = checks.rule(name)
        rule, band = band_in_force(rule, reference.bands[name], series, window(series, rule))
        words[name] = rule_words(rule, band, series.precision)
    return words


def known_metrics(golden: Golden) -> tuple[str, ...]:
    """What to judge when no model config says."""
    names = golden.metric_names
    known = tuple(
        name
        for name in names
        if golden.is_ours(name)
        or ((kind_of(name) or derived_timing(name) or is_doubtful(name)) and not is_incidental(name))
    )
    return known or names


def is_incidental(metric: str) -> bool:
    return bool(_INCIDENTAL.search(metric))


def _last_step(entry: dict[str, Any]) -> int | None:
    values = entry.get("values")
    if not isinstance(values, dict) or not values or "keyed_by" in entry:
        return None
    end = entry.get("end_step")
    if isinstance(end, int) and next(reversed(values)) == str(end):
        return end
    return max((int(key) for key in values if key.isdecimal() and len(key) < 20), default=None)
