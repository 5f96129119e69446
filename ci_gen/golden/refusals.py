"""Why runs may not become a golden."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gen.base.checks import Checks
from ci_gen.base.errors import Problem
from ci_gen.base.series import Measurements, Series
from ci_gen.base.verdict import Finding
from ci_gen.golden.compare import check_finite, compare_repeats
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


def lost_steps(metric: str, old: Series, run: Measurements, checks: Checks) -> Iterator[Problem]:
    rule, new = checks.rule(metric), run.series[metric]
    new = by_position(new)[0] if old.sampling else new
    if gap := shortfall(old, new, window(old, rule), rule, Extent(run.last_step)):
        yield Problem(f"fewer steps than the old golden: {metric} {gap[1]}", _FORCE)


def lost_metrics(names: Sequence[str]) -> Iterator[Problem]:
    if names:
        yield Problem(f"fewer metrics than the old golden: it also has {', '.join(names)}", _FORCE)


def _reach(series: Series) -> str:
    if series.sampling:
        return f"{series.sampling.logged} logged values"
    return f"steps up to {series.steps[-1]}" if series.steps else f"{len(series.values)} labels"
