"""Lint's checks of one golden file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.compare.noise_band import too_wide
from ci_gen.compare.wording import percent
from ci_gen.golden.read import Golden, has_platform, load_golden, missing_metrics, needs_calibration
from ci_gen.lint.codes import LintCode, LintFinding
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job

_REFRESH = "Run the job, and then 'ci-gen golden accept'."


def golden_findings(path: Path, users: Sequence[tuple[Job, Case | None]]) -> Iterator[LintFinding]:
    """`users` are the rows that would read it, with their test cases where those are valid."""
    judged = {job.platform.name: case for job, case in users if case and not (case.not_compared or job.skip)}
    try:
        if not judged and has_platform(path, ""):
            load_golden(path)
        for platform, case in judged.items():
            if has_platform(path, platform):
                yield from _against_case(
                    load_golden(path, platform, case.checks.wanted), case, Position.of(path)
                )
            else:
                message = f"it has no baseline for {platform}, so the job will fail"
                yield LintFinding(LintCode.MISSING_GOLDEN, Problem(message, _REFRESH, Position.of(path)))
    except InputError as error:
        yield from (LintFinding(LintCode.UNUSABLE_GOLDEN, problem) for problem in error.problems)


def _against_case(golden: Golden, case: Case, file: Position) -> Iterator[LintFinding]:
    if missing := missing_metrics(golden, case.checks):
        hint = "Take it out of METRICS, or run the job and then 'ci-gen golden accept'."
        yield LintFinding(LintCode.MISSING_METRIC, Problem(f"it lacks {', '.join(missing)}", hint, file))
    if bare := needs_calibration(golden, case.checks):
        message = f"the test is nondeterministic, but there is no noise band for {', '.join(bare)}"
        hint = "Run the job with several repeats, and then 'ci-gen golden accept ID'."
        yield LintFinding(LintCode.UNCALIBRATED, Problem(message, hint, file))
    judged = golden.reference(case.checks.metrics).series
    for name, series in judged.items():
        rule = case.checks.rule(name)
        if rule.golden and (width := too_wide(golden.band_for(name, rule), series, rule)):
            message = f"the noise band of {name} is {percent(width)} wide, and will miss most bugs"
            hint = "Find out why the runs differ. Then run several repeats, and accept the job by its id."
            yield LintFinding(LintCode.WIDE_BAND, Problem(message, hint, file))
        if not series.values:
            yield LintFinding(
                LintCode.UNUSABLE_GOLDEN, Problem(f"it has no value for {name}", _REFRESH, file)
            )
    ends = (step for series in judged.values() if not series.sampling for step in series.listed_steps[-1:])
    if case.train_steps and (end := max(ends, default=None)) is not None:
        message = f"it ends at step {end}, but the test runs to step {case.train_steps}"
        if end > case.train_steps:
            hint = "Run the job, and then 'ci-gen golden accept --force'."
            yield LintFinding(LintCode.GOLDEN_TOO_LONG, Problem(message, hint, file))
        elif Measurements(judged).ends_before(case.train_steps):
            yield LintFinding(LintCode.GOLDEN_TOO_SHORT, Problem(message, _REFRESH, file))
