"""A new golden from one or more runs, and why runs may not become one. Nothing is written here."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ci_gen.base import limits
from ci_gen.base.errors import Position, Problem, Refusal
from ci_gen.base.text import some
from ci_gen.compare.checks import Checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.metric import band_in_force, judge
from ci_gen.compare.runs import check_finite, compare, compare_repeats, wanted_metrics
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import Finding
from ci_gen.compare.window import Extent, by_position, shortfall, window
from ci_gen.golden.calibrate import GoldenMetric, summarise
from ci_gen.golden.no_worse import no_worse
from ci_gen.golden.previous import Previous, read_previous
from ci_gen.golden.read import Golden, golden_of, known_metrics
from ci_gen.golden.sampling import golden_steps, resample, thinned
from ci_gen.golden.write import golden_data, golden_text
from ci_gen.metrics.series import Measurements, Series


@dataclass(frozen=True)
class Refreshed:
    text: str
    old: Golden | None
    new: Golden
    notes: tuple[str, ...]
    warnings: tuple[str, ...]  # what casts doubt on the new golden
    runs_agree: bool
    held_back: Mapping[str, str]  # for each metric that stays as it was, wholly or in part, why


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
) -> Refreshed:
    """`force` allows what can be intended, but checks less. `names` are what messages call the runs.

    When `accepting`, nobody has picked the runs or the metrics, unless `only` names the ones to change.
    """
    metrics = wanted_metrics(checks)
    if not runs:
        raise Refusal(Problem("there is no run to take values from", "Run the test first."))
    names = names or [f"repeat {number}" for number in range(1, len(runs) + 1)]
    chosen = replace(checks, metrics=tuple(only) or metrics)
    _refuse(unfit_runs(runs, names, chosen))
    _refuse(unlike_runs(runs, names, chosen))
    old = read_previous(path, platform, checks)
    if not force:
        _refuse(lost_coverage(old, runs, checks, only))

    recorded, held_back, notes = {}, {}, []
    numerics_changed = accepting and _have_numerics_changed(old, runs[0], checks)
    for name in chosen.metrics:
        one: GoldenMetric | None
        one, thinning = _record(name, runs, names, checks, old)
        if accepting and not only:
            one, worse = no_worse(name, one, old, runs, checks, numerics_changed)
            if worse:
                held_back[name] = f"{worse}. To take that too: --metric {shlex.quote(name)}"
        if one:
            recorded[name] = one
            notes += thinning
    if accepting and not force:
        _refuse(Problem(one.blown_up, _DIVERGED) for one in recorded.values() if one.blown_up)
    data = golden_data(old, recorded, () if only else _outdated(old, recorded, checks), origin)
    text = golden_text(data, old)
    if len(text) > limits.JSON_BYTES:
        message = f"it would be larger than the {limits.JSON_BYTES // limits.MIB} MiB that ci-gen reads"
        raise Refusal(Problem(message, "Judge fewer metrics, requests or labels.", Position.of(path)))
    golden = golden_of(data, Position.of(path), platform)
    _refuse(failing_runs(golden, runs, names, chosen))
    doubts = [warning for one in recorded.values() for warning in one.warnings]
    kept = [name for name in known_metrics(golden) if name not in metrics]
    notes += _notes(recorded, len(runs), kept, checks, accepting)
    warnings = (*doubts, *_warnings(old, recorded, checks))
    return Refreshed(text, old.golden, golden, tuple(notes), warnings, not doubts, held_back)


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Refusal(*found)


def _have_numerics_changed(old: Previous, run: Measurements, checks: Checks) -> bool:
    numerics = [name for name in checks.metrics if checks.rule(name).kind.is_numerics and name in run.series]
    return any(not judge(name, run, checks.rule(name), old.reference).passed for name in numerics)


def _record(
    metric: str, runs: Sequence[Measurements], names: Sequence[str], checks: Checks, old: Previous
) -> tuple[GoldenMetric, list[str]]:
    """With a note on the steps that it leaves out."""
    rule, notes = checks.rule(metric), []
    logged = [run.series[metric] for run in runs]
    if any(one.values.keys() != logged[0].values.keys() for one in logged[1:]):
        notes.append(f"The runs log {metric} at different steps. Only those that all have are kept.")
    whole = resample(metric, logged, rule, old.series.get(metric))
    sampled = [thinned(series, golden_steps(len(checks.metrics))) for series in whole]
    if (count := len(sampled[0].values)) < len(whole[0].values):
        notes.append(f"{metric} is thinned to {count:,} of its steps. A NaN between them still fails.")
    recorded = summarise(metric, sampled, names, rule, checks.approximate)
    if len(runs) == 1 and (checks.approximate or not rule.kind.is_numerics):
        # One run cannot measure noise, and the old band is a far better guess than none.
        keys = window(recorded.series, rule)
        band = band_in_force(rule, old.bands.get(metric), recorded.series, keys)[1]
        recorded = replace(recorded, band=band)
    return recorded, notes


def _outdated(old: Previous, recorded: Mapping[str, GoldenMetric], checks: Checks) -> list[str]:
    """What others recorded beside the judged metrics stays, unless the test now has another length."""
    if old.golden is None:
        return []
    stepped = (one.series for one in recorded.values() if not one.series.sampling)
    end = max((step for series in stepped for step in series.steps[-1:]), default=None)
    resized = end is not None and old.golden.last_step not in (None, end)
    return [
        name
        for name in old.golden.metric_names
        if name not in checks.metrics and (resized or old.golden.is_ours(name))
    ]


def _warnings(old: Previous, recorded: Mapping[str, GoldenMetric], checks: Checks) -> Iterator[str]:
    for name, one in recorded.items():
        values = one.series.values.values()
        is_loss = checks.rule(name).kind is MetricKind.LOSS and not one.series.is_labelled
        if is_loss and len(values) > 1 and len(distinct := set(values)) == 1:
            yield (
                f"{name} never changes: it is {distinct.pop()} at every step. "
                "Check that it is the real loss, and not a placeholder of some rank."
            )
    if old.fault:
        yield f"the old file gave no golden ({old.fault}), so none of it is kept."
    if old.golden and old.golden.is_converted:
        yield "the file is rewritten in ci-gen's own shape, with only the judged metrics."


def _notes(
    recorded: Mapping[str, GoldenMetric], runs: int, kept: Sequence[str], checks: Checks, accepting: bool
) -> Iterator[str]:
    banded = [name for name, one in recorded.items() if one.band]
    if banded and runs == 1:
        yield f"One run cannot measure noise, so the old band stays: {', '.join(banded)}."
        if accepting:
            yield "For a new one, run it with --n-repeat 5 and accept it by its id."
    elif banded and accepting:
        yield f"Calibrated from {runs} runs."
    bare = [name for name in recorded if checks.rule(name).provisional and name not in banded]
    if bare and checks.approximate and runs == 1:
        yield f"No noise band for {', '.join(bare)}: that takes two repeats or more."
    if kept:
        yield f"Not judged, so unchanged: {', '.join(kept)}."


_FORCE = "If that is intended, use --force."
_DIVERGED = f"Such a band misses real bugs. Find out why the runs differ, and run again. {_FORCE}"
_REMEDIES = {
    Finding.IMPOSSIBLE: "",
    Finding.NOT_FINITE: "Such a run cannot be a golden; mend the cause and run again.",
    Finding.MISMATCH: "Change the bound in CHECKS if that is intended.",
}


def unfit_runs(runs: Sequence[Measurements], names: Sequence[str], checks: Checks) -> Iterator[Problem]:
    """What nobody can intend."""
    for name, run in zip(names, runs, strict=True):
        for failure in check_finite(run, checks).failures:
            hint = _REMEDIES.get(failure.finding, "If it should not be judged, take it out of METRICS.")
            yield Problem(
                f"{name}: {failure.metric} {failure.summary}", " ".join([*failure.notes, hint]).strip()
            )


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


def lost_coverage(
    old: Previous, runs: Sequence[Measurements], checks: Checks, only: Sequence[str]
) -> Iterator[Problem]:
    """What the old golden has and the new one would not. This can be intended."""
    if old.golden and old.golden.is_converted:
        message = "ci-gen reads this file's shape but does not write it, and other tools may need it as it is"
        yield Problem(message, "To rewrite it as a step map, use --force.", Position.of(old.path))
    short = {}
    for metric, before in old.series.items():
        rule = checks.rule(metric)
        for run in runs if metric in (only or checks.metrics) else ():
            new = by_position(run.series[metric])[0] if before.sampling else run.series[metric]
            if gap := shortfall(before, new, window(before, rule), rule, Extent(run.last_step)):
                unit = "labels" if before.is_labelled else "steps"
                short[metric] = f"fewer {unit} than the old golden: {metric} {gap[1]}"
    if short:
        first, *rest = short
        yield Problem(short[first] + (f"; likewise {some(rest, 5)}" if rest else ""), _FORCE)
    end = old.golden.last_step if old.golden else None
    others = [name for name, series in old.series.items() if only and name not in only and series.steps]
    if others and end is not None and (runs[0].last_step or 0) > end:
        message = f"the test is longer now, and {', '.join(others)} would not be judged after step {end}"
        yield Problem(message, f"Name that too with --metric. {_FORCE}")
    if not only and (golden := old.golden):
        lost = [name for name in golden.metric_names if name not in checks.metrics and golden.is_ours(name)]
        if lost:
            yield Problem(f"fewer metrics than the old golden: it also has {', '.join(lost)}", _FORCE)


def failing_runs(
    golden: Golden, runs: Sequence[Measurements], names: Sequence[str], checks: Checks
) -> Iterator[Problem]:
    reference = golden.reference(checks.metrics)
    timings = [name for name in checks.metrics if checks.rule(name).kind.is_speed]
    passing = {name for name in timings if judge_median(name, runs, checks.rule(name), reference).passed}
    for name, run in zip(names, runs, strict=True):
        for failure in compare(reference, run, checks).failures:
            if failure.metric in passing:
                continue  # a timing is judged by the median of its runs
            hint = "Find out why the runs differ, or give it a wider rule in CHECKS."
            yield Problem(
                f"{name} would fail against the new golden: {failure.metric} {failure.summary}",
                " ".join(failure.notes) if failure.finding is Finding.INCOMPLETE and failure.notes else hint,
            )


def _reach(series: Series) -> str:
    if series.sampling:
        return f"{series.sampling.logged} logged values"
    return f"steps up to {series.steps[-1]}" if series.steps else f"{len(series.values)} labels"
