"""Lint's checks of one golden file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.golden.files import Golden, has_platform, load_golden, missing_metrics, needs_calibration
from ci_gen.plan.case import Case
from ci_gen.plan.goldens import BASELINE_NAME
from ci_gen.plan.job import Job
from ci_gen.review.lint_codes import Code, Finding

_REFRESH = "Run the job, and then 'ci-gen golden accept'."


def golden_findings(path: Path, users: Sequence[tuple[Job, Case | None]]) -> Iterator[Finding]:
    """`users` are the rows that would read it, with their test cases where those are valid."""
    judged = {job.platform.name: case for job, case in users if case and not (case.not_compared or job.skip)}
    try:
        if path.name != BASELINE_NAME:
            golden = load_golden(path)
            for case in judged.values():
                yield from _against_case(golden, case, Position.of(path))
        elif not judged and has_platform(path, ""):
            load_golden(path)  # it is not a map of platforms, and this says why
        for platform, case in judged.items() if path.name == BASELINE_NAME else ():
            if has_platform(path, platform):
                yield from _against_case(load_golden(path, platform), case, Position.of(path))
            else:
                message = f"it has no baseline for {platform}, so the job will fail"
                yield Finding(Code.MISSING_GOLDEN, Problem(message, _REFRESH, Position.of(path)))
    except InputError as error:
        yield from (Finding(Code.UNUSABLE_GOLDEN, problem) for problem in error.problems)


def _against_case(golden: Golden, case: Case, file: Position) -> Iterator[Finding]:
    if missing := missing_metrics(golden, case.checks):
        remedy = "Take it out of METRICS, or run the job and then 'ci-gen golden accept'."
        yield Finding(Code.MISSING_METRIC, Problem(f"it lacks {', '.join(missing)}", remedy, file))
    if bare := needs_calibration(golden, case.checks):
        message = f"the test is nondeterministic, but there is no noise band for {', '.join(bare)}"
        remedy = "Run the job with several repeats, and then 'ci-gen golden accept ID'."
        yield Finding(Code.UNCALIBRATED, Problem(message, remedy, file))
    steps: list[int] = []
    for name in (name for name in case.checks.metrics if name in golden.metric_names):
        series = golden.series(name)
        golden.band(name)  # raises if it is damaged
        if not series.values:
            yield Finding(Code.UNUSABLE_GOLDEN, Problem(f"it has no value for {name}", _REFRESH, file))
        if not series.sampling:
            steps = max(steps, series.listed_steps[-3:], key=lambda some: some[-1:])
    if steps and case.train_steps:
        message = f"it ends at step {steps[-1]}, but the test runs to step {case.train_steps}"
        # A golden that samples every nth step may end up to n - 1 steps early.
        interval = max((later - earlier for earlier, later in itertools.pairwise(steps)), default=1)
        if steps[-1] > case.train_steps:
            yield Finding(Code.GOLDEN_TOO_LONG, Problem(message, f"{_REFRESH[:-2]} --force'.", file))
        elif steps[-1] + interval <= case.train_steps:
            yield Finding(Code.GOLDEN_TOO_SHORT, Problem(message, _REFRESH, file))
