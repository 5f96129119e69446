"""Lint's checks of one golden file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.compare.noise_band import excessive_width
from ci_gen.compare.wording import percent
from ci_gen.golden.read import Golden, has_platform, load_golden, missing_metrics, needs_calibration
from ci_gen.lint.codes import LintCode, LintFinding, as_findings
from ci_gen.metrics.series import Measurements, Series
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job

REFRESH_HINT = "Run the job, and then 'ci-gen golden accept'."


class GoldenUser(NamedTuple):
    """A row that would read a golden."""

    job: Job
    case: Case | None  # None if its model config is invalid


def golden_findings(path: Path, users: Sequence[GoldenUser]) -> Iterator[LintFinding]:
    """Yield a finding if the golden cannot be read, or does not fit a row that is compared with it."""
    case_by_platform = {}
    for job, case in users:
        if case and not case.not_compared and not job.skip:
            case_by_platform[job.platform.name] = case

    try:
        # A golden that no row is compared with must still be readable, unless it is divided by platform.
        if not case_by_platform and has_platform(path, ""):
            load_golden(path)
        for platform, case in case_by_platform.items():
            yield from _platform_findings(path, platform, case)
    except InputError as error:
        yield from as_findings(LintCode.UNUSABLE_GOLDEN, error.problems)


def _platform_findings(path: Path, platform: str, case: Case) -> Iterator[LintFinding]:
    """Yield the ways in which the golden's values for one platform do not fit the test case."""
    position = Position.of(path)
    if not has_platform(path, platform):
        message = f"it has no baseline for {platform}, so the job will fail"
        yield LintFinding(LintCode.MISSING_GOLDEN, Problem(message, REFRESH_HINT, position))
        return
    golden = load_golden(path, platform, case.checks.wanted)

    missing = missing_metrics(golden, case.checks)
    if missing:
        message = f"it lacks {', '.join(missing)}"
        hint = "Take it out of METRICS, or run the job and then 'ci-gen golden accept'."
        yield LintFinding(LintCode.MISSING_METRIC, Problem(message, hint, position))

    uncalibrated = needs_calibration(golden, case.checks)
    if uncalibrated:
        message = f"the test is nondeterministic, but there is no noise band for {', '.join(uncalibrated)}"
        hint = "Run the job with several repeats, and then 'ci-gen golden accept ID'."
        yield LintFinding(LintCode.UNCALIBRATED, Problem(message, hint, position))

    compared = golden.reference(case.checks.metrics).series
    for metric, series in compared.items():
        yield from _metric_findings(golden, metric, series, case, position)
    if case.train_steps:
        yield from _length_findings(compared, case.train_steps, position)


def _metric_findings(
    golden: Golden, metric: str, series: Series, case: Case, position: Position
) -> Iterator[LintFinding]:
    """Yield a finding if the metric's noise band is too wide to be of use, or if it has no values."""
    rule = case.checks.rule(metric)
    if rule.golden:
        width = excessive_width(golden.band_for(metric, rule), series, rule)
        if width:
            message = f"the noise band of {metric} is {percent(width)} wide, and will miss most bugs"
            hint = "Find out why the runs differ. Then run several repeats, and accept the job by its id."
            yield LintFinding(LintCode.WIDE_BAND, Problem(message, hint, position))
    if not series.values:
        message = f"it has no value for {metric}"
        yield LintFinding(LintCode.UNUSABLE_GOLDEN, Problem(message, REFRESH_HINT, position))


def _length_findings(
    compared: Mapping[str, Series], train_steps: int, position: Position
) -> Iterator[LintFinding]:
    """Yield a finding if the golden ends after the test's last step, or well before it."""
    last_steps = []
    for series in compared.values():
        if series.listed_steps and not series.sampling:
            last_steps.append(series.listed_steps[-1])
    if not last_steps:
        return

    last_step = max(last_steps)
    message = f"it ends at step {last_step}, but the test runs to step {train_steps}"
    if last_step > train_steps:
        hint = "Run the job, and then 'ci-gen golden accept --force'."
        yield LintFinding(LintCode.GOLDEN_TOO_LONG, Problem(message, hint, position))
    elif Measurements(compared).ends_before(train_steps):
        yield LintFinding(LintCode.GOLDEN_TOO_SHORT, Problem(message, REFRESH_HINT, position))
