"""Reads golden files, and answers questions about the metrics that one has.

Opening a golden only parses it. A metric is decoded and checked when it is used.

Any other file that can be read as a run can serve as a golden too. It is converted here to a step map, which
is the form that ci-gen writes, so that no other module has to know its format.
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
from ci_gen.compare.bounds import all_finite, check_all_finite
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import derived_timing, is_doubtful, kind_of
from ci_gen.compare.metric import band_in_force
from ci_gen.compare.noise_band import Band
from ci_gen.compare.reference import Reference
from ci_gen.compare.rules import Rule
from ci_gen.compare.skipped_steps import without_skipped_steps
from ci_gen.compare.window import judged_keys_of
from ci_gen.compare.wording import describe_rule
from ci_gen.golden.entry import series_entry
from ci_gen.metrics.json_forms import (
    BASELINES_FILE,
    Document,
    Form,
    document_of,
    form_of,
    parse_object,
    platform_key,
)
from ci_gen.metrics.json_numbers import BadValue
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.series import Key, Measurements, Series, Value, is_finite
from ci_gen.metrics.source import Source

_RECORD_AGAIN_HINT = "Delete it, run the test, and then record its values with 'ci-gen golden accept'."
# What Megatron-LM records beside its metrics: timers, copies on another axis, and single requests' times.
_INCIDENTAL_METRICS = re.compile(
    r"^(forward|backward|optimizer|layernorm|embedding|all-grads|params|batch)-.*time$"
    r"|(?i:timestamp)$| vs samples$|^lm loss validation|^(loss-scale|latency|ttft|tpot)$"
)


@dataclass(frozen=True)
class Golden:
    """A parsed golden file, or one platform's part of a baselines file."""

    platform: str | None
    document: Document
    is_converted: bool = False  # Its file has a format that ci-gen reads, but does not write.
    notes: tuple[str, ...] = ()  # What the conversion dropped.

    @property
    def form(self) -> Form:
        return self.document.form

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.document.names

    @cached_property
    def last_step(self) -> int | None:
        """The last step of any metric. None if it has only lists and labelled values, which have no steps."""
        if self.form is not Form.SERIES:
            return None
        last_steps = [_last_step(entry) for entry in self.document.records.values()]
        return max((step for step in last_steps if step is not None), default=None)

    def is_calibrated(self, metric: str) -> bool:
        """Return whether the metric has a noise band."""
        return "noise" in self.document.extras(metric)

    def is_recorded_by_ci_gen(self, metric: str) -> bool:
        """Return whether ci-gen recorded the metric, rather than another tool or a person."""
        return "origin" in self.document.extras(metric)

    def origin(self, metric: str) -> Mapping[str, Any]:
        """Return where the metric's values came from: the commit, the job, the environment and the reason."""
        if metric not in self.metric_names:
            return {}
        origin = self.document.extras(metric).get("origin")
        if not isinstance(origin, dict):
            return {}
        return origin

    def hardware(self, metric: str) -> str | None:
        """Return the hardware that the metric was measured on, if that was recorded."""
        origin = self.origin(metric)
        if "hardware" not in origin:
            return None
        return str(origin["hardware"])

    def reason(self, metric: str) -> str | None:
        """Return what `golden accept --reason` said when the metric's values were recorded."""
        reason = self.origin(metric).get("reason")
        if not reason:
            return None
        return str(reason)

    def reference(self, metrics: Sequence[str]) -> Reference:
        """Return those of the metrics that it has, to compare a run with. Raise if one of them is damaged."""
        series = {name: self.series(name) for name in metrics if name in self.metric_names}
        bands = {name: self.band(name) for name in series}
        return Reference.of_golden(series, bands, notes=self.notes)

    def series(self, metric: str) -> Series:
        """Return the metric's values, all of which are finite. Raise if they are damaged."""
        series = self.document.series(metric)
        if all_finite(series):
            return series
        if self.is_converted:
            return self._without_skipped_steps(metric, series)
        return self._without_padding(metric, series)

    def _without_skipped_steps(self, metric: str, series: Series) -> Series:
        """Drop the steps that the trainer skipped from a run's series. Raise if a NaN or infinity remains."""
        series = without_skipped_steps(metric, series, Checks().rule(metric))
        failure = check_all_finite(metric, series)
        if failure is not None:
            hint = "A run that went wrong cannot serve as a golden."
            raise bad_input(f"'{metric}' {failure.summary}", hint, self.document.position)
        return series

    def _without_padding(self, metric: str, series: Series) -> Series:
        """Drop the steps that hold NaN, which some files use as padding. Raise for other non-finite ones."""
        values: dict[Key, Value] = {}
        padding = []
        for key, value in series.values.items():
            is_nan = value != value
            if is_nan and isinstance(key, int):
                padding.append(key)
            elif is_finite(value):
                values[key] = value
            else:
                message = f"'{metric}' is not finite at {key!r}"
                raise bad_input(message, _RECORD_AGAIN_HINT, self.document.position)
        return replace(series, values=values, unlogged=(*series.unlogged, *padding))

    def band_for(self, metric: str, rule: Rule) -> Band | None:
        """Return the noise band that applies under a rule.

        None applies if the rule uses no band, or if the band was made for other steps or another statistic.
        """
        band = self.band(metric)
        if band is None:
            return None
        series = self.series(metric)
        _, applied_band = band_in_force(rule, band, series, judged_keys_of(series, rule))
        return applied_band

    def band(self, metric: str) -> Band | None:
        """Return the metric's noise band as it is stored, if it has one. Raise if it is damaged."""
        extras = self.document.extras(metric)
        if "noise" not in extras:
            return None
        is_labelled = self.form is not Form.SERIES or extras.get("keyed_by") == "label"
        try:
            return Band.from_json(extras["noise"], is_labelled)
        except BadValue as error:
            raise bad_input(f"'{metric}' {error}", "Calibrate it again.", self.document.position) from None


def _last_step(entry: dict[str, Any]) -> int | None:
    """Return the last step of a metric's JSON object without decoding its values. None if it has no steps."""
    values = entry.get("values")
    if not isinstance(values, dict) or not values or "keyed_by" in entry:
        return None
    end_step = entry.get("end_step")
    last_key = next(reversed(values))
    if isinstance(end_step, int) and last_key == str(end_step):
        return end_step
    # The limit on the length keeps int() from rejecting an absurd key.
    steps = [int(key) for key in values if key.isdecimal() and len(key) < 20]
    return max(steps, default=None)


def load_golden(path: Path, platform: str | None = None, source: Source | None = None) -> Golden:
    """Read a golden file, or a run's output that is to serve as one. Raise InputError if it is neither.

    `platform` chooses the part of a baselines file. `source` says how to read a run's output, and gives lines
    of `step value` their metric's name.
    """
    position = Position.of(path)
    json_error = None
    try:
        data = parse_object(read_text(path), position)
    except InputError as error:
        json_error = error
    else:
        if not data or form_of(data):
            return golden_from_data(data, position, platform)

    try:
        return _golden_from_run(path, position, platform, source)
    except InputError as error:
        if json_error and path.suffix == ".json" and not isinstance(error, Ambiguous):
            raise json_error from None  # It was meant to be JSON, so that error is the helpful one.
        raise error from None


def parse_golden(
    text: str, position: Position, platform: str | None = None, source: Source | None = None
) -> Golden:
    """Read a golden as `load_golden` does, but from text, such as a file's content at another commit."""
    try:
        data = parse_object(text, position)
        if not data or form_of(data):
            return golden_from_data(data, position, platform)
        json_error = bad_input("the file holds no values in a known form", _RECORD_AGAIN_HINT, position)
    except InputError as error:
        json_error = error

    # It may be a run's output, and the readers for those take files.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "golden.json")
        path.write_text(text, errors="replace")
        try:
            return _golden_from_run(path, position, platform, source)
        except InputError:
            raise json_error from None


def golden_from_data(data: dict[str, Any], position: Position, platform: str | None) -> Golden:
    """Return the golden that parsed JSON holds. Raise InputError if it is empty or has no metric."""
    document = None
    if data:
        document = document_of(data, position, platform)
    if document is None or _has_only_empty_objects(document.data):
        raise bad_input("the golden is empty", _RECORD_AGAIN_HINT, position)
    if not document.names:
        hint = 'Give each metric a key at the top, as in {"loss": [10.8, 10.7]}.'
        raise bad_input("found no metric in the golden", hint, position)
    return Golden(platform, document)


def _has_only_empty_objects(data: Any) -> bool:
    return isinstance(data, dict) and all(_has_only_empty_objects(value) for value in data.values())


def _golden_from_run(path: Path, position: Position, platform: str | None, source: Source | None) -> Golden:
    """Read a file as a run's output, and convert its values to a golden."""
    run = _read_run(path, platform, source or Checks(metrics=()).wanted)
    if not run and not run.others:
        hint = " ".join(run.hints) or "Name a golden file, or what a run has logged."
        raise bad_input("found no values to serve as a golden", hint, position)
    data = {name: series_entry(series) for name, series in run.series.items()}
    notes = tuple(f"in the golden: {warning}" for warning in run.warnings)
    return Golden(platform, Document(Form.SERIES, data, position), is_converted=True, notes=notes)


def _read_run(path: Path, platform: str | None, source: Source) -> Measurements:
    """Read a file in the format of the test's runs, or else in any format that can be detected."""
    # Imported here, since loading the readers of all formats would slow the start of every command.
    from ci_gen.metrics.read import read_measurements, refuse_ambiguous

    any_format = Source(rename=source.rename, metrics=source.metrics, traits_of=source.traits_of)
    can_fall_back = source != any_format
    try:
        run = read_measurements(path, source, platform)
    except InputError as error:
        if not can_fall_back or isinstance(error, Ambiguous):
            raise
        run = Measurements()
    if not run and can_fall_back:
        run = read_measurements(path, any_format, platform)
    refuse_ambiguous(run)
    return run


def has_platform(path: Path, platform: str) -> bool:
    """Return False only for a baselines file that is missing or lacks the platform.

    A broken file counts as having it, so that `load_golden` gets to explain what is wrong.
    """
    if path.name != BASELINES_FILE:
        return True
    try:
        data = parse_object(read_text(path), Position.of(path), unique_keys=False)
    except InputError:
        return path.exists()
    if form_of(data) is not Form.BASELINES:
        return True
    return platform_key(data, platform) is not None


def missing_metrics(golden: Golden, checks: Checks) -> list[str]:
    """Return the metrics that are to be compared with the golden, but that it lacks."""
    return [name for name in checks.metrics if name not in golden.metric_names and checks.rule(name).golden]


def needs_calibration(golden: Golden, checks: Checks) -> list[str]:
    """Return the metrics that are judged by a provisional tolerance, because the golden has no noise band."""
    if not checks.approximate:
        return []
    uncalibrated = []
    for name in dict.fromkeys(checks.metrics):
        if name not in golden.metric_names:
            continue
        rule = checks.rule(name)
        wants_band = rule.golden and rule.provisional and rule.noise_band
        if wants_band and not golden.band_for(name, rule):
            uncalibrated.append(name)
    return uncalibrated


def describe_rules(golden: Golden | None, checks: Checks) -> dict[str, str]:
    """Return, for each judged metric, a description of the rule that a run would be judged by."""
    descriptions = {name: describe_rule(checks.rule(name)) for name in checks.metrics}
    if golden is None:
        return descriptions
    reference = golden.reference(checks.metrics)
    for name, series in reference.series.items():
        rule = checks.rule(name)
        applied_rule, band = band_in_force(rule, reference.bands[name], series, judged_keys_of(series, rule))
        descriptions[name] = describe_rule(applied_rule, band, series.precision)
    return descriptions


def known_metrics(golden: Golden) -> tuple[str, ...]:
    """Return the metrics to judge when no model config names any.

    They are those that ci-gen recorded or recognises by name, or else all that the golden has.
    """
    known = tuple(
        name for name in golden.metric_names if golden.is_recorded_by_ci_gen(name) or _is_recognised(name)
    )
    return known or golden.metric_names


def _is_recognised(metric: str) -> bool:
    """Return whether the metric's name suggests a kind that is worth judging."""
    has_known_name = kind_of(metric) or derived_timing(metric) or is_doubtful(metric)
    return bool(has_known_name) and not is_incidental(metric)


def is_incidental(metric: str) -> bool:
    """Return whether it is one of the values that Megatron-LM logs, but that are not judged by default."""
    return bool(_INCIDENTAL_METRICS.search(metric))
