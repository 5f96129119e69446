"""A new golden from one or more runs, and why runs may not become one. Nothing is written here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import Position, Problem, Refusal
from ci_gen.compare.checks import Checks
from ci_gen.compare.metric import band_in_force
from ci_gen.compare.runs import check_finite, compare, compare_repeats, wanted_metrics
from ci_gen.compare.verdict import Finding
from ci_gen.compare.window import Extent, by_position, shortfall, window
from ci_gen.compare.wording import percent
from ci_gen.golden.calibrate import GoldenMetric, resample, summarise
from ci_gen.golden.read import Golden, Previous, known_metrics, parse_golden, read_previous
from ci_gen.golden.write import golden_text
from ci_gen.metrics.series import Measurements, Series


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
    _refuse(unfit_runs(runs, names, checks))
    _refuse(unlike_runs(runs, names, checks))
    old = read_previous(path, platform, metrics)
    if not force:
        _refuse(lost_coverage(old, runs, checks))

    recorded = {name: _record(name, runs, names, checks, old) for name in metrics}
    text = golden_text(old, recorded, _outdated(old, recorded), origin)
    golden = parse_golden(text, Position.of(path), platform)
    _refuse(failing_runs(golden, runs, names, checks))
    warnings = tuple(warning for one in recorded.values() for warning in one.warnings)
    kept = [name for name in known_metrics(golden) if name not in metrics]
    return Refreshed(text, (*warnings, *_notes(recorded, len(runs), kept, checks)), warnings)


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Refusal(*found)


def _record(
    metric: str, runs: Sequence[Measurements], names: Sequence[str], checks: Checks, old: Previous
) -> GoldenMetric:
    rule = checks.rule(metric)
    sampled = resample([run.series[metric] for run in runs], old.series.get(metric), rule.precision)
    recorded = summarise(metric, sampled, names, rule, checks.approximate)
    if len(runs) == 1 and (checks.approximate or not rule.kind.is_numerics):
        # One run cannot measure noise, and the old band is a far better guess than none.
        keys = window(recorded.series, rule)
        return replace(recorded, band=band_in_force(rule, old.bands.get(metric), recorded.series, keys)[1])
    return recorded


def _outdated(old: Previous, recorded: Mapping[str, GoldenMetric]) -> list[str]:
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


def _notes(
    recorded: Mapping[str, GoldenMetric], runs: int, kept: Sequence[str], checks: Checks
) -> Iterator[str]:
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


_FORCE = "If that is intended, use --force."
_REMEDIES = {
    Finding.NOT_FINITE: "Such a run cannot be a golden; mend the cause and run again.",
    Finding.MISMATCH: "Change the bound in CHECKS if that is intended.",
}


def unfit_runs(runs: Sequence[Measurements], names: Sequence[str], checks: Checks) -> Iterator[Problem]:
    """What nobody can intend."""
    for name, run in zip(names, runs, strict=True):
        for failure in check_finite(run, checks).failures:
            remedy = _REMEDIES.get(failure.finding, "If it should not be judged, take it out of METRICS.")
            yield Problem(f"{name}: {failure.metric} {failure.summary}", " ".join([*failure.notes, remedy]))


def unlike_runs(runs: Sequence[Measurements], names: Sequence[str], checks: Checks) -> Iterator[Problem]:
    for name, run in zip(names[1:], runs[1:], strict=True):
        for metric in checks.metrics:
            if (ours := _reach(run.series[metric])) != (first := _reach(runs[0].series[metric])):
                yield Problem(
                    f"{metric} has {ours} in {name}, but {first} in {names[0]}",
                    "Use complete runs of one test.",
                )
                return
        verdict = compare_repeats(runs[0], run, checks, repeat=2)
        for failure in verdict.failures if verdict else ():
            yield Problem(
                f"the test is deterministic, but in {name} {failure.metric} {failure.summary}",
                "Find what varies, or set 'DETERMINISTIC: false' and accept again for a noise band.",
            )


def lost_coverage(old: Previous, runs: Sequence[Measurements], checks: Checks) -> Iterator[Problem]:
    """What the old golden checks and the new one would not. This can be intended."""
    for metric, before in old.series.items():
        rule = checks.rule(metric)
        for run in runs:
            new = by_position(run.series[metric])[0] if before.sampling else run.series[metric]
            if gap := shortfall(before, new, window(before, rule), rule, Extent(run.last_step)):
                unit = "labels" if before.is_labelled else "steps"
                yield Problem(f"fewer {unit} than the old golden: {metric} {gap[1]}", _FORCE)
    if golden := old.golden:
        lost = [name for name in golden.metric_names if name not in checks.metrics and golden.is_ours(name)]
        if lost:
            yield Problem(f"fewer metrics than the old golden: it also has {', '.join(lost)}", _FORCE)


def failing_runs(
    golden: Golden, runs: Sequence[Measurements], names: Sequence[str], checks: Checks
) -> Iterator[Problem]:
    for name, run in zip(names, runs, strict=True):
        for failure in compare(golden.reference(checks.metrics), run, checks).failures:
            remedy = "Find out why the runs differ, or give it a wider rule in CHECKS."
            yield Problem(
                f"{name} would fail against the new golden: {failure.metric} {failure.summary}",
                " ".join(failure.notes)
                if failure.finding is Finding.INCOMPLETE and failure.notes
                else remedy,
            )


def _reach(series: Series) -> str:
    if series.sampling:
        return f"{series.sampling.logged} logged values"
    return f"steps up to {series.steps[-1]}" if series.steps else f"{len(series.values)} labels"
