"""Why an attempt did not get through its runs, or did not fail as it should."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.judge.log_signatures import LOG_SAYS, Diagnosis, Signatures, with_diagnosis
from ci_gen.judge.output import Trace
from ci_gen.plan.case import ExpectedFailure
from ci_gen.results.result import Attempt, Cause
from ci_gen.runscript.phases import Action, Schedule

# After any other ending, an exit code only shows that the scheduler ended the run.
_OWN_ENDINGS = (Cause.COMPLETED, Cause.APPLICATION_ERROR)
_GATE_ENDINGS = (*_OWN_ENDINGS, Cause.HANG, Cause.TIME_LIMIT, Cause.OUT_OF_MEMORY)


def explain_stop(attempt: Attempt, stop: Trace, schedule: Schedule) -> Attempt:
    """The attempt with the cause of its first unfinished run."""
    phase, what = stop.run.phase, _describe(stop, schedule)
    cause = attempt.cause
    is_check = (phase.is_gate and not stop.unstarted_tasks) or phase.action is Action.HARDWARE
    if stop.has_begun and cause in _GATE_ENDINGS and is_check:
        cause = Cause.FAILED_GATE if phase.is_gate else Cause.WRONG_HARDWARE
    elif cause is Cause.COMPLETED:
        cause = Cause.APPLICATION_ERROR
    if attempt.cause not in _OWN_ENDINGS:
        detail = attempt.detail or attempt.cause.value.replace("_", " ")
        return dataclasses.replace(
            attempt, cause=cause, detail=f"{detail} (in {what})" if stop.has_begun else detail
        )
    if message := stop.own_message():
        detail = f"{what}: {message}"
    elif stop.failed_tasks:
        task = stop.failed_tasks[0]
        where = f" in task {task}" if len(stop.exit_codes) > 1 else ""
        _, says, line = attempt.detail.partition(LOG_SAYS)
        detail = f"{what} exited with code {stop.exit_codes[task]}{where}{says}{line}"
    elif stop.unstarted_tasks:
        detail = f"{what} ended before its command began"
    elif stop.run == schedule.runs[0] and not stop.has_begun:
        detail = "the run script stopped before its first step" + (
            f": {attempt.detail}" if attempt.detail else ""
        )
    else:
        missing = f" in task {stop.exit_codes.index(None)}" if len(stop.exit_codes) > 1 else ""
        detail = f"{what} left no exit code{missing}" + (f": {attempt.detail}" if attempt.detail else "")
    return dataclasses.replace(attempt, cause=cause, detail=detail)


def second_opinion(attempt: Attempt, traces: Sequence[Trace], signatures: Signatures) -> Attempt:
    """Holds the cause that the attempt's log gave against the runs' own. The last run is unfinished."""

    def diagnose(log: Path) -> Diagnosis | None:
        return signatures.diagnose(log, None, lambda: False)

    def logs_fault(trace: Trace) -> bool:
        return any(one and one.cause is Cause.FAULT_SIGNATURE for one in map(diagnose, trace.logs))

    *finished, stop = traces
    if attempt.cause is Cause.FAULT_SIGNATURE and not logs_fault(stop) and any(map(logs_fault, finished)):
        # A fault that only a run which then ended well has logged says nothing about a later failure.
        cause = Cause.APPLICATION_ERROR if stop.failed_tasks else Cause.HANG
        return dataclasses.replace(attempt, cause=cause, detail="", suspect_nodes=())
    # A scheduler that ends the other tasks may drop the last lines of the one that failed.
    is_unexplained = attempt.cause is Cause.APPLICATION_ERROR and LOG_SAYS not in attempt.detail
    if is_unexplained and stop.failed_tasks and (found := diagnose(stop.logs[stop.failed_tasks[0]])):
        return with_diagnosis(attempt, found)
    return attempt


def unexpected_ending(
    traces: Sequence[Trace], expected: ExpectedFailure, schedule: Schedule
) -> tuple[Cause, str, Trace] | None:
    for trace in (trace for trace in traces if trace.run.phase.may_fail and trace.is_finished):
        what, tasks = _describe(trace, schedule), trace.failed_tasks
        if not tasks:
            return Cause.UNEXPECTED_SUCCESS, f"{what} succeeded, but the test expects it to fail", trace
        code = trace.exit_codes[tasks[0]]
        if tasks[0] in trace.unstarted_tasks:
            reason = f"{what} failed before its command began"
        elif expected.exit_code and expected.exit_code not in trace.exit_codes:
            reason = f"{what} exited with code {code}, not with the expected {expected.exit_code}"
        elif expected.log and not trace.log_matches(expected.log):
            reason = f"{what} failed with code {code}, but its log does not match '{expected.log}'"
        else:
            continue
        return Cause.APPLICATION_ERROR, reason, trace
    return None


def _describe(trace: Trace, schedule: Schedule) -> str:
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


def script_failure(stop: Trace | None, signatures: Signatures) -> ScriptFailure | None:
    if stop is None or stop.run.phase.action is not Action.SCRIPT or not stop.failed_tasks:
        return None
    task = stop.failed_tasks[0]
    log = stop.logs[task]
    has_crashed = (stop.exit_codes[task] or 0) >= _KILLED or bool(signatures.find(log, "trainer_failures"))
    error = signatures.diagnose(log, None, lambda: False)
    return ScriptFailure(
        has_crashed,
        None if has_crashed else signatures.find(log, "comparer_failures"),
        bool(error and "AssertionError" not in error.line),
    )
