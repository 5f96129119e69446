"""Judges an attempt in which the base and the working tree took turns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ci_gen.compare.verdict import Against
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause


@dataclass(frozen=True)
class SidesJudge:
    base: Judge
    head: Judge
    base_name: str

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        output = folder.output(attempt.number)
        base_stop, head_stop = (one.unfinished_loop(output) or math.inf for one in (self.base, self.head))
        if attempt.cause is Cause.CANCELLED or (attempt.cause is Cause.STOPPED and base_stop == 1):
            return Judgement(attempt)
        if base_stop <= head_stop and base_stop < math.inf and attempt.cause is not Cause.STOPPED:
            return as_failure_of(self.base_name, self.base(attempt, folder, None))
        schedule = self.base.work.schedule
        schedule = replace(schedule, loops=int(min(schedule.loops, base_stop - 1)))
        so_far = replace(self.base, work=replace(self.base.work, schedule=schedule))
        base = so_far(replace(attempt, cause=Cause.COMPLETED, detail=""), folder, None)
        if base.attempt.cause is not Cause.COMPLETED:
            return as_failure_of(self.base_name, base)
        return replace(self.head, others=OtherRuns(Against.BASE, base.score.complete))(
            attempt, folder, earlier
        )


def as_failure_of(name: str, judgement: Judgement) -> Judgement:
    """The other side left nothing to compare with. Its verdicts would read as the job's own."""
    attempt, score = judgement.attempt, judgement.score
    detail = f"{name}: {attempt.detail or attempt.cause.words}"
    return replace(
        judgement,
        attempt=replace(attempt, detail=detail),
        score=replace(score, verdicts=(), complete=(), can_be_intended=False),
    )
