"""Refuses a job's result as the source of a golden, because of how the job ran or ended.

The values themselves are checked in `golden/refresh_checks.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ci_gen.accept.offers import Offer
from ci_gen.base.errors import Problem, Refusal
from ci_gen.compare.checks import Checks
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.metrics.series import Measurements
from ci_gen.results.result import Result, Status


def check_up_to_date(offer: Offer, force: bool) -> None:
    """Raise if the job ran with other code or settings than the working tree has, unless forced."""
    if offer.out_of_date and not force:
        hint = f"Run it again: {offer.result.reproduce}\nTo take that run's values all the same, use --force."
        raise Refusal(Problem(offer.out_of_date, hint))


def check_result(result: Result, checks: Checks, force: bool) -> None:
    """Raise if the job did not finish with values that a golden can hold.

    `force` only allows the complete repeats of a job that crashed afterwards.
    """
    if result.against:
        message = f"it was compared with {result.against}, not a golden, so there is nothing to accept"
        raise Refusal(Problem(message, "Only a run without --against or SAME_AS has values for a golden."))

    for failure in _failures(result):
        if _is_invalid_value(failure, checks):
            hint = " ".join(failure.notes) or _rerun_hint(result)
            raise Refusal(Problem(f"{failure.metric} {failure.summary}", hint))

    _check_finished(result, force)

    for verdict in result.verdicts:
        if verdict.against is Against.UNINTERRUPTED_RUN and not verdict.passed:
            message = "the resumed run does not match the uninterrupted one; no golden fixes that"
            raise Refusal(Problem(message, _rerun_hint(result)))


def _is_invalid_value(failure: MetricVerdict, checks: Checks) -> bool:
    """Return whether the metric failed for a NaN, or for a value that no metric of its kind can have."""
    if failure.finding is Finding.NOT_FINITE:
        return True
    if failure.finding is not Finding.IMPOSSIBLE or failure.metric not in checks.metrics:
        return False
    # A value that is impossible for one kind may be right for the kind that CHECKS gives the metric now.
    return failure.kind == checks.rule(failure.metric).kind.value


def _check_finished(result: Result, force: bool) -> None:
    """Raise unless the job ran to its end and left candidates."""
    if result.stopped:
        hint = "To accept its values, run it to its end, without --fail-fast."
        raise Refusal(Problem("the run was stopped early, at its first wrong value", hint))
    if result.status in (Status.PASSED, Status.SKIPPED) and not result.candidates:
        hint = "Only a test that compares has a golden."
        raise Refusal(Problem(f"it measured nothing ({result.reason})", hint))

    if result.crashed and result.candidates:
        if not force:
            hint = (
                f"{_rerun_hint(result)}\nTo take the values of its complete runs all the same, use --force."
            )
            raise Refusal(Problem(f"the run did not finish: {result.crashed}", hint))
    elif result.status not in (Status.PASSED, Status.FAILED):
        raise Refusal(Problem(f"the run did not finish: {result.reason}", _rerun_hint(result)))
    elif not result.candidates:
        raise Refusal(Problem(f"the run left no usable values: {result.reason}", _rerun_hint(result)))


def check_has_metrics(result: Result, run: Measurements, metrics: Sequence[str]) -> None:
    """Raise if the run's candidate lacks one of the metrics, as when METRICS has changed since it ran."""
    absent = [name for name in metrics if name not in run.series]
    if absent:
        hint = (
            "Only what METRICS named at the time is kept. If the run logged it, read its files again: "
            f"{result.reproduce} --judge-again"
        )
        raise Refusal(Problem(f"the result has no values of {', '.join(absent)}", hint))


def check_length(
    result: Result, runs: Sequence[Measurements], train_steps: int | None, force: bool
) -> list[str]:
    """Return a warning if a run ends before the test's last step. Raise if it failed for that, unless forced.

    A golden sets the length that later runs must have, so a short one would let short runs pass.
    """
    if not train_steps:
        return []
    short_runs = [run for run in runs if run.ends_before(train_steps)]
    if not short_runs:
        return []

    message = f"the run stops at step {short_runs[0].last_step}, but the test runs to step {train_steps}"
    failed_as_incomplete = any(failure.finding is Finding.INCOMPLETE for failure in _failures(result))
    if failed_as_incomplete and not force:
        advice = "If it is meant to end there, set TRAIN_STEPS to that length, or use --force."
        raise Refusal(Problem(message, f"{_rerun_hint(result)}\n{advice}"))
    return [f"{message}, so no later step is checked."]


def _failures(result: Result) -> list[MetricVerdict]:
    """Return the failed metrics of all the result's verdicts."""
    failures: list[MetricVerdict] = []
    for verdict in result.verdicts:
        failures.extend(verdict.failures)
    return failures


def _rerun_hint(result: Result) -> str:
    return f"Fix that, and run it again: {result.reproduce}"
