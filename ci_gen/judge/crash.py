"""Why an attempt did not get through its runs, or did not fail as it should."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.clusters.backend import read_note
from ci_gen.judge.causes import Claim, Rank
from ci_gen.judge.log_signatures import Diagnosis, Signatures
from ci_gen.judge.logs import tail
from ci_gen.judge.output import RunStatus
from ci_gen.plan import megatron
from ci_gen.plan.case import ExpectedFailure
from ci_gen.plan.schedule import Action, Schedule
from ci_gen.reports.escaping import one_line, shortened
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause

# After any other ending, an exit code only shows that the scheduler ended the run.
_OWN_ENDINGS = (Cause.COMPLETED, Cause.APPLICATION_ERROR)
_LAST_LINES = 40
_SHELL_PREFIX = re.compile(r"^/.*/run\.sh: line \d+: (\d+ )?")  # our script's path and line, and a process id
_COMPLAINT = re.compile(
    r"\b(error|fatal|critical|panic)\b\]?(:| - |\]| [A-Z])|what\(\):|\bcheck failed\b|\bassertion\b.*\bfailed"
    r"|not found$|no such file|permission denied|no module named|cannot (open|execute)|unbound variable"
    r"|\b(killed|aborted|bus error)\b|no space left",
    re.IGNORECASE,
)
# Warnings, lines of source in a traceback, and what a launcher says of a task that has already failed.
_NO_CAUSE = re.compile(
    r"warning|(^|\s)\s(raise|print|sys\.exit)\b|^srun: |^ci-gen: |ChildFailedError|exitcode|error_file",
    re.IGNORECASE,
)


def diagnose(
    attempt: Attempt,
    folder: JobFolder,
    traces: Sequence[RunStatus],
    signatures: Signatures,
    give_up: Callable[[], bool],
) -> Diagnosis | None:
    """What the logs say of a crash or a hang."""
    search = functools.partial(signatures.diagnose, give_up=give_up)

    def logs_fault(trace: RunStatus) -> bool:
        return any(one and one.cause.is_cluster_fault for one in map(search, trace.logs))

    if attempt.cause not in (Cause.APPLICATION_ERROR, Cause.HANG):
        return None
    size = read_note(folder.log_size_file(attempt.number))
    found = search(folder.log(attempt.number), int(size) if size else None)
    if not traces or traces[-1].is_finished:
        return found
    *finished, stop = traces
    if found and found.cause.is_cluster_fault and not logs_fault(stop) and any(map(logs_fault, finished)):
        found = (
            None  # a fault that only a run which then ended well has logged says nothing about a later one
        )
    # A scheduler that ends the other tasks may drop the last lines of the one that failed.
    if found is None and stop.failed_tasks and attempt.cause is Cause.APPLICATION_ERROR:
        return search(stop.logs[stop.failed_tasks[0]])
    return found


def scheduler_claim(attempt: Attempt, found: Diagnosis | None) -> Claim:
    """The scheduler's word, unless the log knows a crash better."""
    cause, detail, suspects = attempt.cause, attempt.detail, attempt.suspect_nodes
    if found and found.cause is Cause.APPLICATION_ERROR:
        detail = _led_by(found.line, detail)
    elif found:
        cause, detail = found.cause, found.line
        named = tuple(node for node in attempt.nodes if node in re.findall(r"[\w.-]+", found.line))
        suspects = (named or attempt.nodes) if cause.is_cluster_fault else ()
    ranks = {Cause.CANCELLED: Rank.CANCELLED, Cause.COMPLETED: Rank.FINISHED}
    return Claim(
        Rank.CLUSTER_FAULT if cause.is_cluster_fault else ranks.get(cause, Rank.CRASH),
        cause,
        detail,
        suspects,
    )


def ending_claims(
    said: Claim, found: Diagnosis | None, stop: RunStatus | None, schedule: Schedule
) -> Iterator[Claim]:
    """Adds what the exit codes show. `stop` is the first run that did not finish."""
    if stop is None:
        yield from (said, Claim(Rank.FINISHED, Cause.COMPLETED))
        return
    phase, what = stop.run.phase, _describe(stop, schedule)
    if said.cause in _OWN_ENDINGS:
        said = Claim(Rank.CRASH, Cause.APPLICATION_ERROR, _why_stopped(stop, said.detail, found, schedule))
    else:
        said = dataclasses.replace(
            said, detail=(said.detail or said.cause.words) + f" (in {what})" * stop.has_begun
        )
    yield said
    is_check = (phase.is_gate and not stop.unstarted_tasks) or phase.action is Action.HARDWARE
    if is_check and stop.has_begun and said.rank is Rank.CRASH:
        yield Claim(
            Rank.FAILED_CHECK, Cause.FAILED_GATE if phase.is_gate else Cause.WRONG_HARDWARE, said.detail
        )


def _why_stopped(stop: RunStatus, said: str, found: Diagnosis | None, schedule: Schedule) -> str:
    what, said = _describe(stop, schedule), f": {said}" if said else ""
    if stop.hidden_error:
        return _led_by(stop.hidden_error, f"{what} crashed, though its command exited with 0")
    if message := stop.own_message():
        return f"{what}: {message}"
    if stop.failed_tasks:
        task = stop.failed_tasks[0]
        where = f" in task {task}" if len(stop.exit_codes) > 1 else ""
        line = found.line if found else _last_complaint(stop.logs[task])
        return _led_by(line, f"{what} exited with code {stop.exit_codes[task]}{where}")
    if stop.unstarted_tasks:
        return f"{what} ended before its command began"
    if stop.run == schedule.runs[0] and not stop.has_begun:
        return f"the run script stopped before its first step{said}"
    missing = f" in task {stop.exit_codes.index(None)}" if len(stop.exit_codes) > 1 else ""
    return f"{what} left no exit code{missing}{said}"


def error_line(stop: RunStatus | None, found: Diagnosis | None) -> str:
    """Return the line of the log that says why a run crashed, or an empty string if there is none."""
    line = None
    if stop and stop.hidden_error:
        line = stop.hidden_error
    elif found:
        line = found.line
    elif stop and stop.failed_tasks:
        line = _last_complaint(stop.logs[stop.failed_tasks[0]])
    return _SHELL_PREFIX.sub("", line or "")


def _led_by(error_line: str | None, ending: str) -> str:
    error_line = error_line and _SHELL_PREFIX.sub("", error_line)
    return f"{error_line} ({ending})" if error_line and ending else error_line or ending


def _last_complaint(log: Path) -> str | None:
    """Where no known error shows: what a shell, an argument parser, a traceback or a C library said last."""
    end = tail(log).splitlines()[-_LAST_LINES:]
    ends_traceback = re.findall(r'^  File ".*\n(?:  .*\n)*(\w.*)', "\n".join(end), re.MULTILINE)
    lines = [
        one for one in end if (one in ends_traceback or _COMPLAINT.search(one)) and not _NO_CAUSE.search(one)
    ]
    return shortened(" ".join(one_line(lines[-1]).split()), 300) if lines else None


def unexpected_ending(
    traces: Sequence[RunStatus], expected: ExpectedFailure, schedule: Schedule
) -> tuple[Claim, RunStatus] | None:
    for trace in (trace for trace in traces if trace.run.phase.may_fail and trace.is_finished):
        what, tasks = _describe(trace, schedule), trace.failed_tasks
        if not tasks:
            reason = f"{what} succeeded, but the test expects it to fail"
            return Claim(Rank.UNEXPECTED_ENDING, Cause.UNEXPECTED_SUCCESS, reason), trace
        code = trace.exit_codes[tasks[0]]
        if trace.unstarted_tasks:
            reason = f"{what} failed before its command began"
        elif expected.exit_code and expected.exit_code not in trace.exit_codes:
            reason = f"{what} exited with code {code}, not with the expected {expected.exit_code}"
        elif expected.log and not trace.log_matches(expected.log):
            reason = f"{what} failed with code {code}, but its log does not match '{expected.log}'"
        else:
            continue
        return Claim(Rank.UNEXPECTED_ENDING, Cause.APPLICATION_ERROR, reason), trace
    return None


def _describe(trace: RunStatus, schedule: Schedule) -> str:
    phase, repeat = trace.run.phase, trace.run.repeat
    if phase.step is None or phase.action in (Action.AFTER_SCRIPT, Action.REWIND, Action.SCRIPT):
        what = _WORDS[phase.action]
    elif (
        sum(
            other.action is Action.COMMAND and other.run_number == 1
            for other in schedule.once + schedule.repeated
        )
        > 1
    ):
        what = f"{'gate' if phase.is_gate else 'step'} '{phase.step.name}'"
        what = f"resumed {what}" if phase.run_number == 2 else what
    else:
        what = "the resumed run" if phase.run_number == 2 else "the run"
    return f"{what} of repeat {repeat}" if repeat and schedule.loops > 1 else what


_WORDS = {
    Action.HARDWARE: "the hardware check",
    Action.SCRIPT_SETUP: "script_setup",
    Action.CLEAN: "the removal of old checkpoints",
    Action.SCRIPT: "the script",
    Action.AFTER_SCRIPT: "AFTER_SCRIPT",
    Action.REWIND: "the rewind",
}


_KILLED = 128  # a shell gives this plus the signal's number


@dataclass(frozen=True)
class ScriptFailure:
    """What the log and the exit code of a failed script show."""

    has_crashed: bool  # for certain
    comparer_line: str | None  # in which its comparer rejects the values, or misses its golden
    has_error: bool  # the log holds an error that is no assertion


def script_failure(stop: RunStatus | None, signatures: Signatures) -> ScriptFailure | None:
    if stop is None or stop.run.phase.action is not Action.SCRIPT or not stop.failed_tasks:
        return None
    task = stop.failed_tasks[0]
    log = stop.logs[task]
    has_crashed = (stop.exit_codes[task] or 0) >= _KILLED or bool(
        signatures.find(log, megatron.CRASH_MESSAGES)
    )
    has_crashed = has_crashed or stop.hidden_error is not None
    error = signatures.diagnose(log)
    return ScriptFailure(
        has_crashed,
        None if has_crashed else signatures.find(log, megatron.COMPARISON_MESSAGES),
        bool(error and "AssertionError" not in error.line),
    )
