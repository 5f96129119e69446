"""Judges an attempt in which the base and the working tree took turns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.compare.metric import Reference
from ci_gen.compare.verdict import Against
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.judge.output import read_repeats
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
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        if base_stop <= head_stop and base_stop < math.inf and attempt.cause is not Cause.STOPPED:
            return as_failure_of(self.base_name, self.base(attempt, folder, None))
        if attempt.cause is Cause.STOPPED and (base := self.base(attempt, folder, None)).score.failure:
            return as_failure_of(self.base_name, base)
        so_far = self._base_until(int(min(self.base.work.schedule.loops, base_stop - 1)))
        base = so_far(replace(attempt, cause=Cause.COMPLETED, detail=""), folder, None)
        if base.attempt.cause is not Cause.COMPLETED:
            return as_failure_of(self.base_name, base)
        return replace(self.head, others=OtherRuns(Against.BASE, base.score.complete))(
            attempt, folder, earlier
        )

    def first_reference(self, output: Path) -> Reference | None:
        """While the job runs. Only a deterministic test's is known from the base's first repeat."""
        first, checks = self._base_until(1), self.head.work.case.checks
        if checks.approximate or first.unfinished_loop(output):
            return None
        repeats = read_repeats(list(first.traces(output)), first.work.case, first.work.schedule)
        others = OtherRuns(Against.BASE, tuple(repeat.full.values for repeat in repeats))
        return others.reference(checks)

    def _base_until(self, loop: int) -> Judge:
        work = self.base.work
        return replace(self.base, work=replace(work, schedule=replace(work.schedule, loops=loop)))


def as_failure_of(name: str, judgement: Judgement) -> Judgement:
    """The other side left nothing to compare with. Its verdicts would read as the job's own."""
    attempt, score = judgement.attempt, judgement.score
    detail = f"{name}: {attempt.detail or attempt.cause.words}"
    return replace(
        judgement,
        attempt=replace(attempt, detail=detail),
        score=replace(score, verdicts=(), complete=(), can_be_intended=False),
    )
