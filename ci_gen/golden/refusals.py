"""Why runs may not become a golden."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gen.base.checks import Checks
from ci_gen.base.errors import Problem
from ci_gen.base.series import Measurements, Series
from ci_gen.base.verdict import Finding
from ci_gen.golden.compare import check_finite, compare, compare_repeats
from ci_gen.golden.files import Golden
from ci_gen.golden.previous import Previous
from ci_gen.golden.steps import Extent, by_position, shortfall, window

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


def losses(old: Previous, runs: Sequence[Measurements], checks: Checks) -> Iterator[Problem]:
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
        for failure in compare(golden, run, checks).failures:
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
