"""A new golden from one or more runs. Nothing is written here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.checks import Checks
from ci_gen.base.errors import Position, Problem, Refusal
from ci_gen.base.series import Measurements
from ci_gen.golden import refusals
from ci_gen.golden.compare import wanted_metrics
from ci_gen.golden.files import known_metrics, parse_golden
from ci_gen.golden.judge import band_in_force
from ci_gen.golden.previous import Previous, read_previous
from ci_gen.golden.resample import resample
from ci_gen.golden.steps import window
from ci_gen.golden.summarise import Recorded, summarise
from ci_gen.golden.wording import percent
from ci_gen.golden.writing import golden_text


@dataclass(frozen=True)
class Refreshed:
    text: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # those of the notes that cast doubt on the runs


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
    old = read_previous(path, platform, metrics)
    if not force:
        _refuse(refusals.losses(old, runs, checks))

    recorded = {name: _record(name, runs, names, checks, old) for name in metrics}
    text = golden_text(old, recorded, _outdated(old, recorded), origin)
    golden = parse_golden(text, Position.of(path), platform)
    _refuse(refusals.failing_runs(golden, runs, names, checks))
    warnings = tuple(warning for one in recorded.values() for warning in one.warnings)
    kept = [name for name in known_metrics(golden) if name not in metrics]
    return Refreshed(text, (*warnings, *_notes(recorded, len(runs), kept, checks)), warnings)


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Refusal(*found)


def _record(
    metric: str, runs: Sequence[Measurements], names: Sequence[str], checks: Checks, old: Previous
) -> Recorded:
    rule = checks.rule(metric)
    sampled = resample([run.series[metric] for run in runs], old.series.get(metric), rule.precision)
    recorded = summarise(metric, sampled, names, rule, checks.approximate)
    if len(runs) == 1 and (checks.approximate or not rule.kind.is_numerics):
        # One run cannot measure noise, and the old band is a far better guess than none.
        keys = window(recorded.series, rule)
        return replace(recorded, band=band_in_force(rule, old.bands.get(metric), recorded.series, keys)[1])
    return recorded


def _outdated(old: Previous, recorded: Mapping[str, Recorded]) -> list[str]:
    """What others recorded beside the judged metrics stays, unless the test now has another length."""
    if old.golden is None:
        return []
    stepped = (one.series for one in recorded.values() if not one.series.sampling)
    end = max((step for series in stepped for step in series.steps[-1:]), default=None)
    resized = end is not None and old.golden.last_step not in (None, end)
    return [
        name
        for name in old.golden.metric_names
        if name not in recorded and (resized or old.golden.is_ours(name))
    ]


def _notes(recorded: Mapping[str, Recorded], runs: int, kept: Sequence[str], checks: Checks) -> Iterator[str]:
    banded = [name for name, one in recorded.items() if one.band]
    if banded and runs > 1:
        widths = (f"{name} (up to {percent(one.band.widest)})" for name, one in recorded.items() if one.band)
        yield f"Calibrated from {runs} runs: {', '.join(widths)}."
    elif banded:
        yield f"One run cannot measure noise, so the old band stays: {', '.join(banded)}."
        yield "For a new one, run it with --n-repeat 5 and accept it by its id."
    bare = [name for name in recorded if checks.rule(name).provisional and name not in banded]
    if bare and checks.approximate and runs == 1:
        yield f"No noise band for {', '.join(bare)}: that takes two repeats or more."
    if kept:
        yield f"Not judged, so unchanged: {', '.join(kept)}."
