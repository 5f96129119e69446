"""Tells whether a recipe's script failed in its own comparison, or crashed."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.launch.judging.traces import Trace
from ci_gen.launch.signatures import Signatures
from ci_gen.runscript.phases import Action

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
