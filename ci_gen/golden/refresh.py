"""A new golden from one or more runs. Nothing is written here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ci_gen.base.checks import Checks
from ci_gen.base.errors import InputError, Position, Problem, Refusal
from ci_gen.base.files import read_text
from ci_gen.base.forms import Form, form_of, parse_object, platform_key
from ci_gen.base.series import Measurements, Series
from ci_gen.golden import refusals
from ci_gen.golden.band import Band
from ci_gen.golden.compare import compare, wanted_metrics
from ci_gen.golden.files import Golden, parse_golden
from ci_gen.golden.judge import band_in_force
from ci_gen.golden.resample import resample
from ci_gen.golden.steps import window
from ci_gen.golden.summarise import Recorded, summarise
from ci_gen.golden.writing import dumped, updated

BASELINES_FILE = "baseline_values.json"


@dataclass(frozen=True)
class Refreshed:
    text: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # those of the notes that cast doubt on the runs


@dataclass(frozen=True)
class _Old:
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)  # the whole file
    golden: Golden | None = None
    series: Mapping[str, Series] = field(default_factory=dict)
    bands: Mapping[str, Band | None] = field(default_factory=dict)


def refresh(
    path: Path,
    runs: Sequence[Measurements],
    checks: Checks,
    origin: Mapping[str, str],
    platform: str | None,
    *,
    force: bool,
    names: Sequence[str] = (),
) -> Refreshed:
    """`force` allows fewer steps or metrics than before. `names` are what messages call the runs."""
    metrics = wanted_metrics(checks)
    if not runs:
        raise Refusal(Problem("there is no run to take values from", "Run the test first."))
    names = names or [f"repeat {number}" for number in range(1, len(runs) + 1)]
    _refuse(refusals.unfit_runs(runs, names, checks))
    _refuse(refusals.unlike_runs(runs, names, checks))
    old = _read_old(path, platform, metrics)
    unjudged = [name for name in old.golden.metric_names if name not in metrics] if old.golden else []
    # What others recorded beside the judged metrics is theirs, and stays.
    dropped = [name for name in unjudged if old.golden and old.golden.is_ours(name)]
    if not force:
        lost = (
            problem
            for name, series in old.series.items()
            for problem in refusals.lost_steps(name, series, runs[0], checks)
        )
        _refuse([*lost, *refusals.lost_metrics(dropped)])

    recorded = {name: _record(name, runs, names, checks, old) for name in metrics}
    text = _text(path, old, recorded, dropped, origin, platform, checks)
    golden = parse_golden(text, Position.of(path), platform)
    for name, run in zip(names, runs, strict=True):
        remedy = "Give it a wider rule in CHECKS, or find out why the runs differ."
        _refuse(
            Problem(
                f"{name} would fail against the new golden: {failure.metric} {failure.summary}",
                " ".join(failure.notes) or remedy,
            )
            for failure in compare(golden, run, checks).failures
        )
    warnings = tuple(warning for one in recorded.values() for warning in one.warnings)
    kept = [name for name in unjudged if name not in dropped and golden.form is Form.SERIES]
    return Refreshed(text, (*warnings, *_notes(recorded, len(runs), kept, checks)), warnings)


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Refusal(*found)


def _read_old(path: Path, platform: str | None, metrics: Sequence[str]) -> _Old:
    """As much as is usable."""
    old = _Old()
    if path.exists():
        position = Position.of(path)
        try:
            text = read_text(path)
            old = _Old(text, parse_object(text, position))
            golden = parse_golden(text, position, platform)
            series = {name: golden.series(name) for name in metrics if name in golden.metric_names}
            old = _Old(text, old.data, golden, series, {name: golden.band(name) for name in series})
        except InputError as error:
            if path.name == BASELINES_FILE and not old.text and path.stat().st_size:
                raise Refusal(
                    *error.problems, Problem("replacing it would lose other platforms' baselines")
                ) from None
    return old


def _record(
    metric: str, runs: Sequence[Measurements], names: Sequence[str], checks: Checks, old: _Old
) -> Recorded:
    rule = checks.rule(metric)
    sampled = resample([run.series[metric] for run in runs], old.series.get(metric))
    recorded = summarise(metric, sampled, names, rule, checks.approximate)
    if len(runs) == 1 and (checks.approximate or not rule.kind.is_numerics):
        # One run cannot measure noise, and the old band is a far better guess than none.
        keys = window(recorded.series, rule)
        return replace(recorded, band=band_in_force(rule, old.bands.get(metric), recorded.series, keys)[1])
    return recorded


def _text(
    path: Path,
    old: _Old,
    recorded: Mapping[str, Recorded],
    dropped: Sequence[str],
    origin: Mapping[str, str],
    platform: str | None,
    checks: Checks,
) -> str:
    form = old.golden.form if old.golden else form_of(dict(old.data))
    labelled = all(one.series.is_labelled for one in recorded.values())
    if labelled and platform and (form is Form.BASELINES or (path.name == BASELINES_FILE and not old.golden)):
        baselines = dict(old.data) if form is Form.BASELINES else {}
        key = platform_key(baselines, platform) or platform.removeprefix("dgx_")
        baselines[key] = updated(Form.RECORDS, baselines.get(key, {}), recorded, dropped, origin)
        return dumped(baselines, old.text)
    if form is Form.BASELINES:
        raise Refusal(
            Problem(
                "a baselines file takes labelled values of one platform",
                "Write to another file.",
                Position.of(path),
            )
        )
    if old.golden and (form is Form.SERIES or labelled):
        return dumped(updated(old.golden.form, old.golden.document.data, recorded, dropped, origin), old.text)
    inference = labelled and any(
        name in recorded for name in ("generated_tokens", "generated_text", "logprobs")
    )
    return dumped(updated(Form.REQUESTS if inference else Form.SERIES, {}, recorded, (), origin), old.text)


def _notes(recorded: Mapping[str, Recorded], runs: int, kept: Sequence[str], checks: Checks) -> Iterable[str]:
    banded = [name for name, one in recorded.items() if one.band]
    if banded and runs > 1:
        yield f"Calibrated from {runs} runs: {', '.join(banded)}."
    elif banded:
        yield f"One run cannot measure noise, so the old band stays: {', '.join(banded)}."
    bare = [
        name
        for name in recorded
        if checks.approximate and checks.rule(name).provisional and name not in banded
    ]
    if bare:
        yield f"No noise band for {', '.join(bare)}: that takes two repeats or more."
    if kept:
        yield f"Not judged, so unchanged: {', '.join(kept[:5])}{' and more' if len(kept) > 5 else ''}."
