"""Makes a new golden from one or more runs, for `golden accept` and `golden calibrate`. It writes nothing."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, Problem, Refusal
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.metric import band_in_force, judge_metric
from ci_gen.compare.runs import wanted_metrics
from ci_gen.compare.window import judged_keys_of
from ci_gen.golden.calibrate import GoldenMetric, calibrate_metric
from ci_gen.golden.performance_ratchet import apply_ratchet
from ci_gen.golden.previous import PreviousGolden, read_previous
from ci_gen.golden.read import Golden, golden_from_data, known_metrics
from ci_gen.golden.refresh_checks import (
    refuse_blown_up_bands,
    refuse_failing_runs,
    refuse_inconsistent_runs,
    refuse_invalid_values,
    refuse_lost_coverage,
    refuse_oversized_file,
)
from ci_gen.golden.sampling import downsample, max_golden_steps, resample
from ci_gen.golden.write import golden_data, golden_text
from ci_gen.metrics.series import Measurements

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RefreshedGolden:
    """A new golden that is ready to be written, and what to tell the user about it."""

    text: str
    old: Golden | None
    new: Golden
    notes: tuple[str, ...]
    warnings: tuple[str, ...]  # What casts doubt on the new golden.
    runs_agree: bool  # No run is an outlier, and no noise band is too wide.
    held_back: Mapping[str, str]  # For each metric that keeps some or all of its old values, why.


def refresh(
    path: Path,
    runs: Sequence[Measurements],
    checks: Checks,
    origin: Mapping[str, Any],
    platform: str | None,
    *,
    force: bool,
    names: Sequence[str] = (),
    accepting: bool = False,
    only: Sequence[str] = (),
) -> RefreshedGolden:
    """Return the golden at `path`, updated with the values of these runs. Raise a Refusal if they are unfit.

    `origin` is stored with each recorded metric. `names` are what messages call the runs. `force` allows a
    golden that checks less than the old one. `only` names the metrics to change; by default all are changed.

    `accepting` means that nobody has picked the runs or the metrics by hand. A blown-up noise band then needs
    `force`, and a time or memory that passes is not made worse unless `only` names it.
    """
    judged_metrics = wanted_metrics(checks)
    if not runs:
        raise Refusal(Problem("there is no run to take values from", "Run the test first."))
    if not names:
        names = [f"repeat {number}" for number in range(1, len(runs) + 1)]
    checks_to_record = replace(checks, metrics=tuple(only) or judged_metrics)

    refuse_invalid_values(runs, names, checks_to_record)
    refuse_inconsistent_runs(runs, names, checks_to_record)
    old = read_previous(path, platform, checks)
    if not force:
        refuse_lost_coverage(old, runs, checks, only)

    recorded = {}
    sampling_notes = {}
    for metric in checks_to_record.metrics:
        recorded[metric], sampling_notes[metric] = _record_metric(metric, runs, names, checks, old)
    held_back: dict[str, str] = {}
    if accepting and not only:
        recorded, held_back = _hold_back_performance(recorded, old, runs, checks)
    if accepting and not force:
        refuse_blown_up_bands(recorded.values())

    dropped = []
    if not only:
        dropped = _metrics_to_drop(old, recorded, checks)
    data = golden_data(old, recorded, dropped, origin)
    text = golden_text(data, old)
    refuse_oversized_file(text, Position.of(path))
    golden = golden_from_data(data, Position.of(path), platform)
    refuse_failing_runs(golden, runs, names, checks_to_record)

    notes = []
    noise_warnings: list[str] = []
    for metric, golden_metric in recorded.items():
        notes += sampling_notes[metric]
        noise_warnings += golden_metric.warnings
    notes += _calibration_notes(recorded, len(runs), checks, accepting)
    unjudged = [name for name in known_metrics(golden) if name not in judged_metrics]
    if unjudged:
        notes.append(f"Not judged, so unchanged: {', '.join(unjudged)}.")
    warnings = (*noise_warnings, *_constant_loss_warnings(recorded, checks), *_old_file_warnings(old))
    return RefreshedGolden(
        text, old.golden, golden, tuple(notes), warnings, runs_agree=not noise_warnings, held_back=held_back
    )


def _record_metric(
    metric: str, runs: Sequence[Measurements], names: Sequence[str], checks: Checks, old: PreviousGolden
) -> tuple[GoldenMetric, list[str]]:
    """Return the new golden values of one metric, and notes on any steps that they leave out."""
    rule = checks.rule(metric)
    notes = []
    logged = [run.series[metric] for run in runs]
    if any(series.values.keys() != logged[0].values.keys() for series in logged[1:]):
        notes.append(f"The runs log {metric} at different steps. Only those that all have are kept.")

    resampled = resample(metric, logged, rule, old.series.get(metric))
    max_steps = max_golden_steps(len(checks.metrics))
    downsampled = [downsample(series, max_steps) for series in resampled]
    steps_kept = len(downsampled[0].values)
    if steps_kept < len(resampled[0].values):
        notes.append(
            f"{metric} is downsampled to {steps_kept:,} of its steps. A NaN between them still fails."
        )

    recorded = calibrate_metric(metric, downsampled, names, rule, checks.approximate)
    may_vary = checks.approximate or not rule.kind.is_numerics
    if len(runs) == 1 and may_vary:
        # One run cannot measure noise, and the old band is a far better guess than none.
        keys = judged_keys_of(recorded.series, rule)
        _, old_band = band_in_force(rule, old.bands.get(metric), recorded.series, keys)
        recorded = replace(recorded, band=old_band)
    return recorded, notes


def _hold_back_performance(
    measured: Mapping[str, GoldenMetric], old: PreviousGolden, runs: Sequence[Measurements], checks: Checks
) -> tuple[dict[str, GoldenMetric], dict[str, str]]:
    """Return the metrics that may be recorded, and a message for each that keeps some or all old values."""
    numerics_changed = _have_numerics_changed(old, runs[0], checks)
    allowed = {}
    held_back = {}
    for metric, new in measured.items():
        result = apply_ratchet(metric, new, old, runs, checks, numerics_changed)
        if result.allowed:
            allowed[metric] = result.allowed
        if result.reason:
            logger.debug("%s keeps old values of %s: %s", old.path.name, metric, result.reason)
            held_back[metric] = f"{result.reason}. To take that too: --metric {shlex.quote(metric)}"
    return allowed, held_back


def _have_numerics_changed(old: PreviousGolden, run: Measurements, checks: Checks) -> bool:
    """Return whether the run fails against the old golden in a metric other than speed or memory."""
    for metric in checks.metrics:
        rule = checks.rule(metric)
        if not rule.kind.is_numerics or metric not in run.series:
            continue
        if not judge_metric(metric, run, rule, old.reference).passed:
            return True
    return False


def _metrics_to_drop(old: PreviousGolden, recorded: Mapping[str, GoldenMetric], checks: Checks) -> list[str]:
    """Return the old golden's metrics that are no longer judged and are to be removed.

    What another tool recorded beside the judged metrics stays, unless the test now has another length.
    """
    if old.golden is None:
        return []
    unjudged = [name for name in old.golden.metric_names if name not in checks.metrics]

    old_end = old.golden.last_step
    new_end = Measurements({name: metric.series for name, metric in recorded.items()}).last_step
    if old_end is not None and new_end is not None and old_end != new_end:
        return unjudged
    return [name for name in unjudged if old.golden.is_recorded_by_ci_gen(name)]


def _calibration_notes(
    recorded: Mapping[str, GoldenMetric], run_count: int, checks: Checks, accepting: bool
) -> Iterator[str]:
    """Yield notes on where the noise bands came from, and on the metrics that still need one."""
    with_band = [name for name, metric in recorded.items() if metric.band]
    if run_count > 1:
        if with_band and accepting:
            yield f"Calibrated from {run_count} runs."
        return

    if with_band:
        yield f"One run cannot measure noise, so the old band stays: {', '.join(with_band)}."
        if accepting:
            yield "For a new one, run it with --n-repeat 5 and accept it by its id."
    needing_band = [name for name in recorded if checks.rule(name).provisional and name not in with_band]
    if needing_band and checks.approximate:
        yield f"No noise band for {', '.join(needing_band)}: that takes two repeats or more."


def _constant_loss_warnings(recorded: Mapping[str, GoldenMetric], checks: Checks) -> Iterator[str]:
    """Yield a warning for each loss that has the same value at every step."""
    for name, metric in recorded.items():
        series = metric.series
        if checks.rule(name).kind is not MetricKind.LOSS or series.is_labelled or len(series.values) < 2:
            continue
        distinct = set(series.values.values())
        if len(distinct) == 1:
            yield (
                f"{name} never changes: it is {distinct.pop()} at every step. "
                "Check that it is the real loss, and not a placeholder of some rank."
            )


def _old_file_warnings(old: PreviousGolden) -> Iterator[str]:
    """Yield a warning if the old file's content or format is lost."""
    if old.error:
        yield f"the old file gave no golden ({old.error}), so none of it is kept."
    if old.golden and old.golden.is_converted:
        yield "the file is rewritten in ci-gen's own shape, with only the judged metrics."
