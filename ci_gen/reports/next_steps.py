"""Chooses the commands to offer for a job: only those that work, and that suit its kind of failure."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.verdict import Against, Finding
from ci_gen.reports import job_text
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import is_red
from ci_gen.results.result import Cause, Result, Status

_COMPUTED_KINDS = {kind.value for kind in MetricKind if kind.is_numerics}
_MEASURED_KINDS = {kind.value for kind in MetricKind if not kind.is_numerics}
_RUN_AGAIN = (Status.CLUSTER_FAULT, Status.CANCELLED, Status.OUT_OF_DATE, Status.MISSING)


@dataclass(frozen=True)
class NextStep:
    """A command that the reader can copy, with the word or question that leads to it."""

    label: str
    command: str


def next_steps(result: Result, accept: str | None = None, run_again: str | None = None) -> list[NextStep]:
    """Return the commands to offer for a job.

    For the example of a group, `accept` and `run_again` are the commands that cover the whole group.
    """
    commands: dict[str, str | None] = {}
    if result.can_be_accepted:
        accept = accept or result.accept
    else:
        accept = None

    if not is_red(result):
        commands["calibrate:"] = accept
    elif result.status in _RUN_AGAIN:
        commands["run again:"] = run_again or result.reproduce
    else:
        commands["reproduce:"] = result.reproduce
        commands["why?"] = _explain_command(result)
        commands["since?"] = _bisect_command(result)
        commands["intended?"] = accept
    return [NextStep(label, one_line(command)) for label, command in commands.items() if command]


def _explain_command(result: Result) -> str | None:
    """Return the `explain` command for a job whose trainer computed other numbers or raised an error."""
    if not result.can_run_other_commits or result.had_other_code:
        return None
    command = ["ci-gen", "explain", *_job_arguments(result)]
    if result.status is Status.FAILED and _has_other_numbers(result):
        return shlex.join(command)
    if result.cause is Cause.APPLICATION_ERROR and _has_worked_before(result):
        return shlex.join([*command, "--hunks"])  # the traceback already says where; this says which edit
    return None


def _has_other_numbers(result: Result) -> bool:
    """Say whether a value that the trainer computes, such as a loss, is wrong or not finite."""
    for comparison in job_text.failed_comparisons(result):
        verdict = comparison.representative
        if comparison.against is Against.REFERENCE_JOB or verdict.kind not in _COMPUTED_KINDS:
            continue
        if verdict.finding in (Finding.MISMATCH, Finding.NOT_FINITE):
            return True
    return False


def _bisect_command(result: Result) -> str | None:
    """Return the `bisect` command for a change in speed or memory, which no tensor would show."""
    # A bisection runs commits, so it cannot find an edit that is not committed.
    if not result.can_run_other_commits or result.dirty or not _has_worked_before(result):
        return None
    command = ["ci-gen", "bisect", *_job_arguments(result)]
    if result.base_commit:
        position = command.index("--against")
        command[position : position + 2] = ["--good", result.base_commit[:10]]

    if result.cause in (Cause.OUT_OF_MEMORY, Cause.TIME_LIMIT, Cause.HANG):
        return shlex.join(command)
    if result.status is not Status.FAILED or _has_other_numbers(result):
        return None
    for comparison in job_text.failed_comparisons(result):
        verdict = comparison.representative
        if verdict.finding is Finding.MISMATCH and verdict.kind in _MEASURED_KINDS:
            return shlex.join([*command, "--metric", comparison.metric])
    return None


def _has_worked_before(result: Result) -> bool:
    return result.golden is not None or result.base_commit is not None


def _job_arguments(result: Result) -> list[str]:
    """Return the words that choose this job and run it in the same way."""
    arguments = [result.id]
    if result.scope:
        arguments += ["--scope", result.scope]
    return arguments + [option for option in result.options if option != "--fail-fast"]
