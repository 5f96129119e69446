"""Results whose values may not become a golden, whatever those values are."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gen.accept.offers import Offer
from ci_gen.base.errors import Problem, Refusal
from ci_gen.compare.checks import Checks
from ci_gen.compare.verdict import Against, Finding
from ci_gen.metrics.series import Measurements
from ci_gen.results.result import Result, Status


def check_up_to_date(offer: Offer, force: bool) -> None:
    if offer.out_of_date and not force:
        hint = f"Run it again: {offer.result.reproduce}\nTo take that run's values all the same, use --force."
        raise Refusal(Problem(offer.out_of_date, hint))


def check_result(result: Result, checks: Checks, force: bool) -> None:
    again = f"Mend that, and run it again: {result.reproduce}"
    if result.against:
        message = f"it was held against {result.against}, not a golden, so there is nothing to accept"
        raise Refusal(Problem(message, "Only a run without --against or SAME_AS has values for a golden."))
    for metric in (metric for verdict in result.verdicts for metric in verdict.failures):
        # A value that is impossible for one kind may be right for the one that CHECKS gives it now.
        is_same_kind = (
            metric.metric in checks.metrics and metric.kind == checks.rule(metric.metric).kind.value
        )
        if metric.finding is Finding.NOT_FINITE or (metric.finding is Finding.IMPOSSIBLE and is_same_kind):
            raise Refusal(Problem(f"{metric.metric} {metric.summary}", " ".join(metric.notes) or again))
    if result.stopped:
        hint = "To accept its values, run it to its end, without --fail-fast."
        raise Refusal(Problem("the run was cut short at its first wrong value", hint))
    if result.status in (Status.PASSED, Status.SKIPPED) and not result.candidates:
        raise Refusal(
            Problem(f"it measured nothing ({result.reason})", "Only a test that compares has a golden.")
        )
    if result.crashed and result.candidates:
        if not force:
            hint = f"{again}\nTo take the values of its complete runs all the same, use --force."
            raise Refusal(Problem(f"the run did not finish: {result.crashed}", hint))
    elif result.status not in (Status.PASSED, Status.FAILED):
        raise Refusal(Problem(f"the run did not finish: {result.reason}", again))
    if not result.candidates:
        raise Refusal(Problem(f"the run left no usable values: {result.reason}", again))
    if any(
        verdict.against is Against.UNINTERRUPTED_RUN and not verdict.passed for verdict in result.verdicts
    ):
        raise Refusal(
            Problem("the resumed run does not match the uninterrupted one; no golden mends that", again)
        )


def check_length(result: Result, runs: Sequence[Measurements], length: int | None, force: bool) -> list[str]:
    """Returns warnings. A golden sets the length of later runs, so a short one would make them green."""
    short = next((run for run in runs if length and run.ends_before(length)), None)
    if short is None:
        return []
    message = f"the run stops at step {short.last_step}, but the test runs to step {length}"
    findings = {metric.finding for verdict in result.verdicts for metric in verdict.failures}
    if Finding.INCOMPLETE in findings and not force:
        hint = (
            f"Mend that, and run it again: {result.reproduce}\n"
            "If it is meant to end there, set TRAIN_STEPS to that length, or use --force."
        )
        raise Refusal(Problem(message, hint))
    return [f"{message}, so no later step is checked."]
