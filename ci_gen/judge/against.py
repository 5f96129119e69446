"""Judges an attempt in which the base and the working tree took turns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.compare.verdict import Against
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.other_runs import commit_reference
from ci_gen.judge.output import read_repeats
from ci_gen.judge.shared_change import shared_change
from ci_gen.metrics.series import Measurements
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause


@dataclass(frozen=True)
class SidesJudge:
    base: Judge
    head: Judge
    golden: Reference | None = None  # for a change that reaches both sides at once

    @property
    def base_name(self) -> str:
        return self.base.spec.code_name

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        judgement = self._judge_both(attempt, folder, earlier)
        if earlier and earlier.confirmation and not judgement.confirmation:  # the base failed
            return replace(judgement, confirmation=earlier.confirmation)
        return judgement

    def _judge_both(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        output = folder.output(attempt.number)
        earlier_of_base = earlier and Judgement(earlier.attempt, has_hung=earlier.has_hung)
        base_stop, head_stop = (one.unfinished_loop(output) or math.inf for one in (self.base, self.head))
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        if base_stop <= head_stop and base_stop < math.inf and attempt.cause is not Cause.STOPPED:
            return as_failure_of(self.base_name, self.base(attempt, folder, earlier_of_base))
        if attempt.cause is Cause.STOPPED and (base := self.base(attempt, folder, None)).score.failure:
            return as_failure_of(self.base_name, base)
        so_far = self._base_until(int(min(self.base.spec.schedule.loops, base_stop - 1)))
        base = so_far(replace(attempt, cause=Cause.COMPLETED, detail=""), folder, None)
        if base.attempt.cause is not Cause.COMPLETED:
            return as_failure_of(self.base_name, base)
        base_runs = base.score.complete
        if earlier and earlier.confirmation:
            base_runs = (*earlier.confirmation.base_runs, *base_runs)
        judgement = self._judge_head(base_runs, attempt, folder, earlier)
        if judgement.confirmation:
            return replace(judgement, confirmation=replace(judgement.confirmation, base_runs=base_runs))
        return judgement

    def _judge_head(
        self,
        base_runs: tuple[Measurements, ...],
        attempt: Attempt,
        folder: JobFolder,
        earlier: Judgement | None,
    ) -> Judgement:
        reference = commit_reference(base_runs, self.head.spec.case.checks)
        judgement = replace(self.head, reference=reference)(attempt, folder, earlier)
        shared = (earlier and earlier.shared_change) or shared_change(
            self.head.spec, folder.output(attempt.number)
        )
        judgement = replace(judgement, shared_change=shared)
        has_passed = judgement.attempt.cause is Cause.COMPLETED and not judgement.needs_confirmation
        if not (shared and self.golden and has_passed):
            return judgement
        by_golden = replace(self.head, reference=self.golden)(attempt, folder, earlier)
        own = tuple(verdict for verdict in by_golden.score.verdicts if verdict.against is Against.GOLDEN)
        score = replace(by_golden.score, verdicts=(*judgement.score.verdicts, *own))
        return replace(by_golden, score=score, shared_change=shared)

    def first_reference(self, output: Path) -> Reference | None:
        """While the job runs. Only a deterministic test's is known from the base's first repeat."""
        first, checks = self._base_until(1), self.head.spec.case.checks
        if checks.approximate or first.unfinished_loop(output):
            return None
        repeats = read_repeats(list(first.traces(output)), first.spec.case, first.spec.schedule)
        return commit_reference(tuple(repeat.full.values for repeat in repeats), checks)

    def _base_until(self, loop: int) -> Judge:
        spec = self.base.spec
        return replace(self.base, spec=replace(spec, schedule=replace(spec.schedule, loops=loop)))


def as_failure_of(name: str, judgement: Judgement) -> Judgement:
    """The other side left nothing to compare with. Its verdicts would read as the job's own."""
    attempt, score = judgement.attempt, judgement.score
    detail = f"{name}: {attempt.detail or attempt.cause.words}"
    return replace(
        judgement,
        attempt=replace(attempt, detail=detail),
        score=replace(score, verdicts=(), complete=(), can_be_intended=False),
    )
