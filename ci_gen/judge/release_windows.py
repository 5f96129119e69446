"""Joins the attempts of a release test into one run.

A release test is longer than a job's time limit. Each attempt, called a window, goes on from the
checkpoint of the one before.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ci_gen.judge.causes import Claim, Rank
from ci_gen.judge.output import Measured, Repeat
from ci_gen.metrics.series import Measurements, join
from ci_gen.results.result import Cause, Symptom


@dataclass(frozen=True)
class ReleaseProgress:
    """How far a release test has come."""

    joined: Measurements = field(default_factory=Measurements)  # the values of all windows so far
    left_checkpoint: bool = False  # a window ended by itself; one that was killed may not have saved one
    continues: bool = False  # the last window got further, and steps are left to run


@dataclass(frozen=True)
class WindowOutcome:
    """A release test after one more window."""

    ending: Claim
    repeats: tuple[Repeat, ...]  # all windows as a single repeat, or nothing if they do not fit together
    progress: ReleaseProgress


def add_window(
    before: ReleaseProgress, number: int, ending: Claim, repeats: Sequence[Repeat], target_step: int
) -> WindowOutcome:
    """Add window `number` to the earlier ones, and decide whether the test is done, goes on or is stuck."""
    first_step = None
    unreadable = ""
    if repeats:
        first_step = repeats[0].full.values.first_step
        unreadable = repeats[0].full.unreadable
    if before.left_checkpoint and first_step is not None and first_step == before.joined.first_step:
        detail = f"window {number} began again at step {first_step}, not at the checkpoint"
        claim = Claim(Rank.NO_PROGRESS, Cause.NO_PROGRESS, detail, Symptom.BEGAN_AGAIN)
        return WindowOutcome(claim, (), ReleaseProgress())

    new_values = [repeat.full.values for repeat in repeats]
    joined = join([before.joined, *new_values])
    reached_step = joined.last_step or 0
    final_step = target_step - 1 if joined.counts_from_zero else target_step
    is_completed = ending.cause is Cause.COMPLETED
    is_done = is_completed and reached_step >= final_step

    progress = ReleaseProgress(joined, left_checkpoint=before.left_checkpoint or is_completed)
    measured = Measured(joined, is_finished=is_done or bool(unreadable), unreadable=unreadable)
    outcome = WindowOutcome(ending, (Repeat(1, measured),), progress)

    has_ended_normally = is_completed or ending.cause is Cause.TIME_LIMIT
    has_crashed = not has_ended_normally and not ending.cause.is_cluster_fault
    if is_done or has_crashed:
        return outcome

    if reached_step > (before.joined.last_step or 0):
        detail = f"it reached step {reached_step} of {target_step}"
        if ending.detail:
            detail = f"{ending.detail}; {detail}"
        return replace(
            outcome, ending=replace(ending, detail=detail), progress=replace(progress, continues=True)
        )
    if has_ended_normally:
        detail = f"window {number} got no further than step {reached_step} of {target_step}"
        return replace(
            outcome, ending=Claim(Rank.NO_PROGRESS, Cause.NO_PROGRESS, detail, Symptom.GOT_NO_FURTHER)
        )
    return outcome  # A fault of the cluster explains why it got no further.
