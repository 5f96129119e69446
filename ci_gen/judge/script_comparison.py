"""Recognizes a recipe's script that failed only because it compares the values with the golden itself.

Megatron-LM's runner does so, by rules that may be stricter than ours. Such a failure is one of the
numbers, and not a crash.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ci_gen.compare.reference import Reference
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.run_status import RunStatus
from ci_gen.judge.scoring import NO_GOLDEN_REASON, Score
from ci_gen.plan import megatron
from ci_gen.plan.schedule import Action
from ci_gen.results.result import Cause

_KILLED_BY_SIGNAL = 128  # a shell exits with this plus the signal's number


@dataclass(frozen=True)
class ScriptFailure:
    """What the log and the exit code of a failed script show."""

    has_crashed: bool  # for certain
    comparer_line: str | None  # the line in which its comparison rejects the values, or misses its golden
    has_error: bool  # the log holds an error other than a failed assertion

    def is_only_a_comparison(self, score: Score, reference: Reference) -> bool:
        """Return whether the script's own comparison explains its failure, given our score of its runs."""
        if self.has_crashed or score.is_cut or not score.complete:
            return False
        if self.comparer_line or score.is_conclusive:
            return True
        if self.has_error:
            return False
        # We pass the values. The script would still fail on a gain, or for lack of a golden.
        has_golden = reference.exists and reference.can_be_accepted
        return bool(score.gains) or not has_golden


def read_script_failure(status: RunStatus, signatures: Signatures) -> ScriptFailure | None:
    """Return what shows of a run's failure, or None if the run is not a script that failed."""
    if status.run.phase.action is not Action.SCRIPT or not status.failed_tasks:
        return None
    task = status.failed_tasks[0]
    log = status.logs[task]

    was_killed = (status.exit_codes[task] or 0) >= _KILLED_BY_SIGNAL
    has_crashed = (
        was_killed or status.hidden_error is not None or bool(signatures.find(log, megatron.CRASH_MESSAGES))
    )
    comparer_line = None
    if not has_crashed:
        comparer_line = signatures.find(log, megatron.COMPARISON_MESSAGES)

    diagnosis = signatures.diagnose(log)
    has_error = diagnosis is not None and "AssertionError" not in diagnosis.line
    return ScriptFailure(has_crashed, comparer_line, has_error)


def score_as_rejected(score: Score, failure: ScriptFailure, golden: Reference) -> Score:
    """Return the score as a failure that a new golden would fix, unless it has failed already."""
    if score.failure:
        return score
    if not golden.exists:
        cause = Cause.MISSING_GOLDEN
        reason = NO_GOLDEN_REASON
    elif score.gains:
        cause = Cause.WRONG_NUMBERS
        reason = f"the script's own comparison failed: {score.gains[0]} is clearly better than the golden"
    else:
        cause = Cause.WRONG_NUMBERS
        reason = f"the script's own comparison failed: {failure.comparer_line}"
    return replace(score, failure=cause, reason=reason, is_conclusive=True, can_be_intended=True)
