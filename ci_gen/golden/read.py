"""Reads golden files. Opening one only parses it; a metric is decoded and checked when it is used."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Position, Problem, Refusal, bad_input
from ci_gen.base.files import read_text
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import is_doubtful, kind_of
from ci_gen.compare.metric import Reference, band_in_force
from ci_gen.compare.noise_band import Band
from ci_gen.compare.verdict import Against
from ci_gen.compare.window import window
from ci_gen.compare.wording import rule_words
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
from ci_gen.metrics.series import Series, is_finite

_RECORD_IT = "Delete it, run the test, and then record its values with 'ci-gen golden accept'."
# What Megatron-LM records beside its metrics: timers, copies on another axis, and single requests' times.
_INCIDENTAL = re.compile(
    r"^(forward|backward|optimizer|layernorm|embedding|all-grads|params|batch)-.*time$"
    r"| vs samples$|^lm loss validation|^(loss-scale|latency|ttft|tpot)$"
)


@dataclass(frozen=True)
class Golden:
    text: str
    platform: str | None
    outline: Document

    @property
    def form(self) -> Form:
        return self.outline.form

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.outline.names

    @cached_property
    def last_step(self) -> int | None:
        """None for lists and labels, which have no steps."""
        entries = self.outline.records.values() if self.form is Form.SERIES else ()
        return max((step for step in map(_last_step, entries) if step is not None), default=None)

    def is_calibrated(self, metric: str) -> bool:
        return "noise" in self.outline.extras(metric)

    def is_ours(self, metric: str) -> bool:
        return "origin" in self.outline.extras(metric)

    def hardware(self, metric: str) -> str | None:
        origin = self.outline.extras(metric).get("origin")
        return str(origin["hardware"]) if isinstance(origin, dict) and "hardware" in origin else None

    def reference(self, metrics: Sequence[str]) -> Reference:
        """Raises if one of these metrics is damaged."""
        series = {name: self.series(name) for name in metrics if name in self.metric_names}
        return Reference(Against.GOLDEN, series, {name: self.band(name) for name in series})

    def series(self, metric: str) -> Series:
        """Without the steps that hold NaN, which some files have as padding."""
        series = self.document.series(metric)
        padding = [key for key, value in series.values.items() if value != value and isinstance(key, int)]
        values = {
            key: value for key, value in series.values.items() if value == value or isinstance(key, str)
        }
        for key, value in values.items():
            if not is_finite(value):
                raise bad_input(f"'{metric}' is not finite at {key!r}", _RECORD_IT, self.outline.position)
        return replace(series, values=values, unlogged=(*series.unlogged, *padding))

    def band(self, metric: str) -> Band | None:
        extras = self.outline.extras(metric)
        labelled = self.form is not Form.SERIES or extras.get("keyed_by") == "label"
        try:
            return Band.from_json(extras["noise"], labelled) if "noise" in extras else None
        except BadValue as error:
            raise bad_input(f"'{metric}' {error}", "Calibrate it again.", self.outline.position) from None

    @cached_property
    def document(self) -> Document:
        """Parsed again, this time refusing repeated keys."""
        position = self.outline.position
        return document_of(parse_object(self.text, position), position, self.platform)


def load_golden(path: Path, platform: str | None = None) -> Golden:
    return parse_golden(read_text(path), Position.of(path), platform)


def parse_golden(text: str, position: Position, platform: str | None = None) -> Golden:
    data = parse_object(text, position, unique_keys=False)
    outline = document_of(data, position, platform) if data else None
    if outline is None or not outline.names:
        raise bad_input("the golden is empty", _RECORD_IT, position)
    return Golden(text, platform, outline)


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
        if rule.golden and rule.provisional and rule.noise_band and not golden.is_calibrated(name)
    ]


def rules_in_words(golden: Golden | None, checks: Checks) -> dict[str, str]:
    """For each judged metric, the rule that a run would get."""
    words = {name: rule_words(checks.rule(name)) for name in checks.metrics}
    reference = golden.reference(checks.metrics) if golden else Reference(Against.GOLDEN, {})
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
        if golden.is_ours(name) or ((kind_of(name) or is_doubtful(name)) and not is_incidental(name))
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


@dataclass(frozen=True)
class Previous:
    path: Path
    platform: str | None
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # the whole file
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)  # of the judged metrics
    bands: Mapping[str, Band | None] = field(default_factory=dict)


def read_previous(path: Path, platform: str | None, metrics: Sequence[str]) -> Previous:
    if not path.exists():
        return Previous(path, platform)
    position = Position.of(path)
    try:
        text = read_text(path)
        data = parse_object(text, position)
    except InputError as error:
        if path.name == BASELINES_FILE:
            cause = f"{error.problems[0].message}, so other platforms' baselines would be lost"
            raise Refusal(
                Problem(cause, "Mend the file, or delete it.", error.problems[0].position)
            ) from None
        return Previous(path, platform)
    try:
        golden = parse_golden(text, position, platform)
        reference = golden.reference(metrics)
        return Previous(path, platform, text, data, golden, reference.series, reference.bands)
    except InputError:
        return Previous(path, platform, text, data)
