"""Explains how an attempt ended, from the scheduler's report, the exit codes and the logs."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.clusters.backend import read_small_file
from ci_gen.judge.causes import Claim, Rank, strongest
from ci_gen.judge.log_signatures import Diagnosis, Signatures
from ci_gen.judge.logs import as_message, tail, without_rank_prefixes
from ci_gen.judge.run_status import RunStatus
from ci_gen.plan.case import ExpectedFailure
from ci_gen.plan.schedule import Action, Schedule
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Symptom

logger = logging.getLogger(__name__)

# After any other ending, an exit code only shows that the scheduler ended the run.
_ENDED_BY_ITSELF = (Cause.COMPLETED, Cause.APPLICATION_ERROR)
_SEARCHED_LINES = 40  # at the end of a log, for an error message that no signature knows
_SHELL_PREFIX = re.compile(r"^/.*/run\.sh: line \d+: (\d+ )?")  # our script's path and line, and a process id
_TRACEBACK_END = re.compile(r'^  File ".*\n(?:  .*\n)*(\w.*)', re.MULTILINE)
_ERROR_MESSAGE = re.compile(
    r"\b(error|fatal|critical|panic)\b\]?(:| - |\]| [A-Z])|what\(\):|\bcheck failed\b|\bassertion\b.*\bfailed"
    r"|not found$|no such file|permission denied|no module named|cannot (open|execute)|unbound variable"
    r"|\b(killed|aborted|bus error)\b|no space left",
    re.IGNORECASE,
)
# Warnings, lines of source in a traceback, and what a launcher says of a task that has already failed.
_NOT_A_CAUSE = re.compile(
    r"warning|(^|\s)\s(raise|print|sys\.exit)\b|^srun: |^ci-gen: |ChildFailedError|exitcode|error_file",
    re.IGNORECASE,
)
_ACTION_NAMES = {
    Action.HARDWARE: "the hardware check",
    Action.SCRIPT_SETUP: "script_setup",
    Action.CLEAN: "the removal of old checkpoints",
    Action.SCRIPT: "the script",
    Action.AFTER_SCRIPT: "AFTER_SCRIPT",
    Action.REWIND: "the rewind",
}


@dataclass(frozen=True)
class AttemptEnding:
    """How an attempt ended, leaving its numbers aside."""

    claim: Claim
    diagnosis: Diagnosis | None  # the known error that its logs hold
    failed_run: RunStatus | None  # the first run that did not finish, or that did not fail as expected

    def error_line(self) -> str:
        """Return the line of the log that says why the attempt crashed, or an empty string."""
        run = self.failed_run
        line = None
        if run and run.hidden_error:
            line = run.hidden_error
        elif run and run.run_script_message():
            line = run.run_script_message()
        elif self.diagnosis:
            line = self.diagnosis.line
        elif run and run.first_failed_log:
            line = _last_error_message(run.first_failed_log)
        return _SHELL_PREFIX.sub("", line or "")

    def error_source(self) -> str:
        """Return the statement that raised an exception with no message, such as a bare `assert`."""
        log = self.failed_run.first_failed_log if self.failed_run else None
        exception = without_rank_prefixes(self.error_line())
        if log is None or not exception.isidentifier():
            return ""
        # Python may underline a part of the statement.
        traceback_end = rf'^  File ".*\n    (.*)\n(?: +[~^]+\n)?{exception}$'
        statements = re.findall(traceback_end, without_rank_prefixes(tail(log)), re.MULTILINE)
        return as_message(statements[0]) if statements else ""

    def exit_code(self) -> int | None:
        """Return the exit code of the first task that failed, if one did."""
        run = self.failed_run
        if run is None or not run.failed_tasks:
            return None
        return run.exit_codes[run.failed_tasks[0]]


def read_ending(
    attempt: Attempt,
    folder: JobFolder,
    statuses: Sequence[RunStatus],
    spec: JobSpec,
    signatures: Signatures,
    give_up: Callable[[], bool],
) -> AttemptEnding:
    """Return how the attempt ended. `statuses` goes up to and including the first run that did not finish."""
    failed_run = None
    if not statuses[-1].is_finished:
        failed_run = statuses[-1]

    if attempt.cause is Cause.STOPPED and failed_run is None:
        attempt = replace(attempt, cause=Cause.COMPLETED, detail="")  # It ended before the stop took effect.
    if attempt.cause is Cause.COMPLETED and failed_run and failed_run.hidden_error:
        attempt = replace(attempt, cause=Cause.APPLICATION_ERROR)

    diagnosis = diagnose(attempt, folder, statuses, signatures, give_up)
    reported = scheduler_claim(attempt, diagnosis)
    if failed_run is None:
        claims = [reported, Claim(Rank.FINISHED, Cause.COMPLETED)]
    else:
        claims = _failed_run_claims(reported, diagnosis, failed_run, spec.schedule)
    if attempt.cause is Cause.STOPPED:
        claims.append(Claim(Rank.STOPPED, Cause.WRONG_NUMBERS, attempt.detail, Symptom.NUMBERS))

    if spec.case.expected_failure:
        for status in statuses:
            unexpected = _check_expected_failure(status, spec.case.expected_failure, spec.schedule)
            if unexpected:
                claims.append(unexpected)
                failed_run = status
                break
    return AttemptEnding(strongest(claims), diagnosis, failed_run)


def diagnose(
    attempt: Attempt,
    folder: JobFolder,
    statuses: Sequence[RunStatus],
    signatures: Signatures,
    give_up: Callable[[], bool],
) -> Diagnosis | None:
    """Return the known error that the logs of a crashed or hung attempt hold, if any.

    `give_up` says when to stop searching a long log.
    """

    def has_logged_fault(status: RunStatus) -> bool:
        for log in status.logs:
            error = signatures.diagnose(log, give_up=give_up)
            if error and error.cause.is_cluster_fault:
                return True
        return False

    if attempt.cause not in (Cause.APPLICATION_ERROR, Cause.HANG):
        return None
    # What the job logged after the launcher began to end it is only noise.
    noted_size = read_small_file(folder.log_size_file(attempt.number))
    size = int(noted_size) if noted_size else None
    diagnosis = signatures.diagnose(folder.log(attempt.number), size, give_up)
    if not statuses or statuses[-1].is_finished:
        return diagnosis

    *finished_runs, failed_run = statuses
    if diagnosis and diagnosis.cause.is_cluster_fault and not has_logged_fault(failed_run):
        if any(has_logged_fault(status) for status in finished_runs):
            logger.debug("ignoring a fault in the log, since the run that logged it ended well")
            diagnosis = None

    # A scheduler that ends the other tasks may drop the last lines of the one that failed.
    if diagnosis is None and failed_run.failed_tasks and attempt.cause is Cause.APPLICATION_ERROR:
        task_log = failed_run.logs[failed_run.failed_tasks[0]]
        return signatures.diagnose(task_log, give_up=give_up)
    return diagnosis


def scheduler_claim(attempt: Attempt, diagnosis: Diagnosis | None) -> Claim:
    """Return the cause that the scheduler reported, made more precise by the error in the log."""
    cause = attempt.cause
    detail = attempt.detail
    suspects = attempt.suspect_nodes
    if diagnosis and diagnosis.cause is Cause.APPLICATION_ERROR:
        detail = _error_with_context(diagnosis.line, detail)
    elif diagnosis:
        cause = diagnosis.cause
        detail = diagnosis.line
        suspects = _suspect_nodes(diagnosis, attempt.nodes)

    if cause is Cause.COMPLETED:
        return Claim(Rank.FINISHED, cause, detail, suspects=suspects)
    if cause.is_cluster_fault:
        rank = Rank.CLUSTER_FAULT
    elif cause is Cause.CANCELLED:
        rank = Rank.CANCELLED
    else:
        rank = Rank.CRASH
    return Claim(rank, cause, detail, Symptom.REPORTED, suspects=suspects)


def _suspect_nodes(diagnosis: Diagnosis, nodes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the nodes to blame for a fault: those that its line names, or else all of them."""
    if not diagnosis.cause.is_cluster_fault:
        return ()
    words = re.findall(r"[\w.-]+", diagnosis.line)
    named_nodes = tuple(node for node in nodes if node in words)
    return named_nodes or nodes


def _failed_run_claims(
    reported: Claim, diagnosis: Diagnosis | None, failed_run: RunStatus, schedule: Schedule
) -> list[Claim]:
    """Return the scheduler's claim with what the exit codes add, and a further claim if a check failed."""
    phase = failed_run.run.phase
    if reported.cause in _ENDED_BY_ITSELF:
        symptom, detail = _explain_failed_run(failed_run, reported.detail, diagnosis, schedule)
        if failed_run.had_other_code:
            symptom = Symptom.OTHER_CODE
        claim = Claim(Rank.CRASH, Cause.APPLICATION_ERROR, detail, symptom, phase.name)
    else:
        detail = reported.detail or reported.cause.words
        claim = replace(reported, detail=detail)
        if failed_run.has_begun:
            detail += f" (in {_name_run(failed_run, schedule)})"
            claim = replace(reported, detail=detail, failed_part=phase.name)

    is_check = (phase.is_gate and not failed_run.unstarted_tasks) or phase.action is Action.HARDWARE
    if is_check and failed_run.has_begun and claim.rank is Rank.CRASH:
        cause = Cause.FAILED_GATE if phase.is_gate else Cause.WRONG_HARDWARE
        return [claim, replace(claim, rank=Rank.FAILED_CHECK, cause=cause, suspects=())]
    return [claim]


def _explain_failed_run(
    status: RunStatus, scheduler_detail: str, diagnosis: Diagnosis | None, schedule: Schedule
) -> tuple[Symptom, str]:
    """Return what shows that a run failed by itself, as a symptom and as one line."""
    name = _name_run(status, schedule)
    has_several_tasks = len(status.exit_codes) > 1
    if status.hidden_error:
        context = f"{name} crashed, though its command exited with 0"
        return Symptom.HIDDEN_ERROR, _error_with_context(status.hidden_error, context)

    message = status.run_script_message()
    if message:
        return Symptom.EXIT_CODE, f"{name}: {message}"

    if status.failed_tasks:
        task = status.failed_tasks[0]
        context = f"{name} exited with code {status.exit_codes[task]}"
        if has_several_tasks:
            context += f" in task {task}"
        if diagnosis:
            return Symptom.EXIT_CODE, _error_with_context(diagnosis.line, context)
        return Symptom.EXIT_CODE, _error_with_context(_last_error_message(status.logs[task]), context)

    if status.unstarted_tasks:
        return Symptom.NOT_STARTED, f"{name} ended before its command began"

    if status.run == schedule.runs[0] and not status.has_begun:
        explanation = "the run script stopped before its first step"
    elif has_several_tasks:
        explanation = f"{name} left no exit code in task {status.exit_codes.index(None)}"
    else:
        explanation = f"{name} left no exit code"
    if scheduler_detail:
        explanation += f": {scheduler_detail}"
    return Symptom.NO_EXIT_CODE, explanation


def _error_with_context(error_line: str | None, context: str) -> str:
    """Return "error line (context)", or whichever of the two is not empty."""
    error_line = _SHELL_PREFIX.sub("", error_line or "")
    if error_line and context:
        return f"{error_line} ({context})"
    return error_line or context


def _last_error_message(log: Path) -> str | None:
    """Return the last line that looks like an error of a shell, an argument parser, Python or a C library."""
    lines = tail(log).splitlines()[-_SEARCHED_LINES:]
    traceback_ends = _TRACEBACK_END.findall("\n".join(lines))
    for line in reversed(lines):
        looks_like_error = line in traceback_ends or _ERROR_MESSAGE.search(line)
        if looks_like_error and not _NOT_A_CAUSE.search(line):
            return as_message(line)
    return None


def _check_expected_failure(status: RunStatus, expected: ExpectedFailure, schedule: Schedule) -> Claim | None:
    """Return a claim if a run that should fail has succeeded, or has failed in another way."""
    if not status.run.phase.may_fail or not status.is_finished:
        return None
    name = _name_run(status, schedule)
    part = status.run.phase.name
    if not status.failed_tasks:
        reason = f"{name} succeeded, but the test expects it to fail"
        return Claim(
            Rank.UNEXPECTED_ENDING, Cause.UNEXPECTED_SUCCESS, reason, Symptom.UNEXPECTED_ENDING, part
        )

    code = status.exit_codes[status.failed_tasks[0]]
    if status.unstarted_tasks:
        reason = f"{name} failed before its command began"
    elif expected.exit_code and expected.exit_code not in status.exit_codes:
        reason = f"{name} exited with code {code}, not with the expected {expected.exit_code}"
    elif expected.log and not status.log_matches(expected.log):
        reason = f"{name} failed with code {code}, but its log does not match '{expected.log}'"
    else:
        return None
    return Claim(Rank.UNEXPECTED_ENDING, Cause.APPLICATION_ERROR, reason, Symptom.UNEXPECTED_ENDING, part)


def _name_run(status: RunStatus, schedule: Schedule) -> str:
    """Return a run's name in messages, such as "the resumed run of repeat 2" or "step 'train'"."""
    phase = status.run.phase
    is_resumed = phase.run_number == 2
    if phase.step is None or phase.action in (Action.AFTER_SCRIPT, Action.REWIND, Action.SCRIPT):
        name = _ACTION_NAMES[phase.action]
    elif _has_several_steps(schedule):
        role = "gate" if phase.is_gate else "step"
        name = f"{role} '{phase.step.name}'"
        if is_resumed:
            name = f"resumed {name}"
    elif is_resumed:
        name = "the resumed run"
    else:
        name = "the run"

    if status.run.repeat and schedule.loops > 1:
        return f"{name} of repeat {status.run.repeat}"
    return name


def _has_several_steps(schedule: Schedule) -> bool:
    """Return whether the test runs more than one command, not counting resumed runs."""
    phases = schedule.once + schedule.repeated
    commands = [phase for phase in phases if phase.action is Action.COMMAND and phase.run_number == 1]
    return len(commands) > 1
