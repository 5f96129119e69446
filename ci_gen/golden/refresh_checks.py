"""Checks whether the values of some runs may become a golden. Each check raises a Refusal that says why not.

`names` are what the messages call the runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ci_gen.base import limits
from ci_gen.base.errors import Position, Problem, Refusal
from ci_gen.base.text import list_some
from ci_gen.compare.checks import Checks
from ci_gen.compare.runs import compare, compare_repeats, judge_alone
from ci_gen.compare.timings import judge_median
from ci_gen.compare.verdict import Finding
from ci_gen.compare.window import Extent, by_position, find_missing_values, judged_keys_of
from ci_gen.golden.calibrate import GoldenMetric
from ci_gen.golden.previous import PreviousGolden
from ci_gen.golden.read import Golden
from ci_gen.metrics.series import Measurements, Series

_FORCE_HINT = "If that is intended, use --force."
_HINTS_BY_FINDING = {
    Finding.IMPOSSIBLE: "",  # The verdict's own notes say what to do.
    Finding.NOT_FINITE: "Such a run cannot be a golden; fix the cause and run again.",
    Finding.MISMATCH: "Change the bound in CHECKS if that is intended.",
}
_DEFAULT_HINT = "If it should not be judged, take it out of METRICS."


@dataclass(frozen=True)
class _Length:
    """How long a series is. Only the field that suits its form is set."""

    logged_values: int | None = None
    last_step: int | None = None
    labels: int | None = None

    @classmethod
    def of(cls, series: Series) -> _Length:
        if series.sampling:
            return cls(logged_values=series.sampling.logged)
        steps = series.steps
        if steps:
            return cls(last_step=steps[-1])
        return cls(labels=len(series.values))

    def __str__(self) -> str:
        if self.logged_values is not None:
            return f"{self.logged_values} logged values"
        if self.last_step is not None:
            return f"steps up to {self.last_step}"
        return f"{self.labels} labels"


def refuse_invalid_values(runs: Sequence[Measurements], names: Sequence[str], checks: Checks) -> None:
    """Raise if a run has what nobody can intend: a NaN, a missing metric, or a value outside its bounds."""
    problems = []
    for name, run in zip(names, runs, strict=True):
        for failure in judge_alone(run, checks).failures:
            advice = _HINTS_BY_FINDING.get(failure.finding, _DEFAULT_HINT)
            hint = " ".join([*failure.notes, advice]).strip()
            problems.append(Problem(f"{name}: {failure.metric} {failure.summary}", hint))
    _refuse(problems)


def refuse_inconsistent_runs(runs: Sequence[Measurements], names: Sequence[str], checks: Checks) -> None:
    """Raise if the runs differ in length, or if those of a deterministic test differ in their values."""
    first_run = runs[0]
    problems: list[Problem] = []
    for name, run in zip(names[1:], runs[1:], strict=True):
        for metric in checks.metrics:
            length = _Length.of(run.series[metric])
            first_length = _Length.of(first_run.series[metric])
            if length != first_length:
                message = f"{metric} has {length} in {name}, but {first_length} in {names[0]}"
                raise Refusal(*problems, Problem(message, "Use complete runs of one test."))

        verdict = compare_repeats(first_run, run, checks, repeat=2)
        if verdict is None:
            continue
        for failure in verdict.failures:
            message = f"the test is deterministic, but in {name} {failure.metric} {failure.summary}"
            hint = "Find what varies, or set 'DETERMINISTIC: false' and accept again for a noise band."
            problems.append(Problem(message, hint))
    _refuse(problems)


def refuse_lost_coverage(
    old: PreviousGolden, runs: Sequence[Measurements], checks: Checks, only: Sequence[str]
) -> None:
    """Raise if the new golden would lose steps, metrics or the format of the old one. That can be intended.

    `only` names the metrics to change. If it is empty, all of them change.
    """
    if old.golden is None:
        return
    problems = []
    if old.golden.is_converted:
        message = "ci-gen reads this file's shape but does not write it, and other tools may need it as it is"
        problems.append(Problem(message, "To rewrite it as a step map, use --force.", Position.of(old.path)))

    lost_steps = _describe_lost_steps(old, runs, checks, only or checks.metrics)
    if lost_steps:
        problems.append(Problem(lost_steps, _FORCE_HINT))

    if only:
        old_end = old.golden.last_step
        is_longer = old_end is not None and (runs[0].last_step or 0) > old_end
        unchanged = [name for name, series in old.series.items() if name not in only and series.steps]
        if is_longer and unchanged:
            message = (
                f"the test is longer now, and {', '.join(unchanged)} would not be judged after step {old_end}"
            )
            problems.append(Problem(message, f"Name that too with --metric. {_FORCE_HINT}"))
    else:
        unjudged = [name for name in old.golden.metric_names if name not in checks.metrics]
        lost = [name for name in unjudged if old.golden.is_recorded_by_ci_gen(name)]
        if lost:
            message = f"fewer metrics than the old golden: it also has {', '.join(lost)}"
            problems.append(Problem(message, _FORCE_HINT))
    _refuse(problems)


def _describe_lost_steps(
    old: PreviousGolden, runs: Sequence[Measurements], checks: Checks, metrics: Sequence[str]
) -> str:
    """Say which metrics have steps or labels in the old golden that a run lacks. Empty if none has."""
    messages = {}
    for metric, before in old.series.items():
        if metric not in metrics:
            continue
        rule = checks.rule(metric)
        unit = "labels" if before.is_labelled else "steps"
        for run in runs:
            series = run.series[metric]
            if before.sampling:
                series, _ = by_position(series)
            gap = find_missing_values(
                before, series, judged_keys_of(before, rule), rule, Extent(run.last_step)
            )
            if gap:
                _, description = gap
                messages[metric] = f"fewer {unit} than the old golden: {metric} {description}"
    if not messages:
        return ""

    first_metric, *other_metrics = messages
    if other_metrics:
        return f"{messages[first_metric]}; likewise {list_some(other_metrics, 5)}"
    return messages[first_metric]


def refuse_blown_up_bands(metrics: Iterable[GoldenMetric]) -> None:
    """Raise if a run that diverged has made a noise band far wider than the other runs need."""
    hint = f"Such a band misses real bugs. Find out why the runs differ, and run again. {_FORCE_HINT}"
    _refuse([Problem(metric.blown_up, hint) for metric in metrics if metric.blown_up])


def refuse_oversized_file(text: str, position: Position) -> None:
    """Raise if ci-gen would not be able to read the new golden back."""
    if len(text) > limits.JSON_BYTES:
        message = f"it would be larger than the {limits.JSON_BYTES // limits.MIB} MiB that ci-gen reads"
        raise Refusal(Problem(message, "Judge fewer metrics, requests or labels.", position))


def refuse_failing_runs(
    golden: Golden, runs: Sequence[Measurements], names: Sequence[str], checks: Checks
) -> None:
    """Raise if one of the runs that the new golden was made from would fail against it."""
    reference = golden.reference(checks.metrics)

    # A timing is judged by the median of the runs, so it may fail in a single one.
    passing_timings = set()
    for metric in checks.metrics:
        rule = checks.rule(metric)
        if rule.kind.is_speed and judge_median(metric, runs, rule, reference).passed:
            passing_timings.add(metric)

    problems = []
    for name, run in zip(names, runs, strict=True):
        for failure in compare(reference, run, checks, already_judged=passing_timings).failures:
            message = f"{name} would fail against the new golden: {failure.metric} {failure.summary}"
            hint = "Find out why the runs differ, or give it a wider rule in CHECKS."
            if failure.finding is Finding.INCOMPLETE and failure.notes:
                hint = " ".join(failure.notes)
            problems.append(Problem(message, hint))
    _refuse(problems)


def _refuse(problems: Sequence[Problem]) -> None:
    if problems:
        raise Refusal(*problems)
