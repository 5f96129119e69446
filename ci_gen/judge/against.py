"""Judges an attempt under --against, in which the base commit and the working tree took turns."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.compare.verdict import Against
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.other_runs import commit_reference
from ci_gen.judge.output import read_repeats
from ci_gen.judge.shared_change import describe_renamed_metric, describe_shared_change
from ci_gen.metrics.series import Measurements
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SidesJudge:
    """Judges the base's runs first, and then the working tree's with those as the reference."""

    base: Judge
    head: Judge  # of the working tree
    golden: Reference | None = None  # for a change that reaches both sides at once

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        """Judge an attempt that has ended. `earlier` is the judgement of the job's previous attempt."""
        judgement = self._judge_both_sides(attempt, folder, earlier)
        if earlier and earlier.confirmation and not judgement.confirmation:
            # The base failed. What the earlier attempts measured is still needed.
            return replace(judgement, confirmation=earlier.confirmation)
        return judgement

    def _judge_both_sides(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        """Return the base's failure if it has one, and otherwise the judgement of the working tree."""
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        base_name = self.base.spec.code_name
        unfinished_loop = self.base.first_unfinished_loop(folder.output(attempt.number))
        failure = self._find_base_failure(attempt, folder, earlier, unfinished_loop)
        if failure:
            return as_failure_of(base_name, failure)

        # However the attempt ended, the loops that the base finished are judged as complete.
        finished_loops = self.base.spec.schedule.loops
        if unfinished_loop is not None:
            finished_loops = min(finished_loops, unfinished_loop - 1)
        base_judge = self._base_judge_for(finished_loops)
        base = base_judge(replace(attempt, cause=Cause.COMPLETED, detail=""), folder, None)
        if base.attempt.cause is not Cause.COMPLETED:
            return as_failure_of(base_name, base)

        base_runs = base.score.complete
        if earlier and earlier.confirmation:
            base_runs = (*earlier.confirmation.base_runs, *base_runs)
        judgement = self._judge_head(base_runs, attempt, folder, earlier)
        if judgement.confirmation:
            confirmation = replace(judgement.confirmation, base_runs=base_runs)
            return replace(judgement, confirmation=confirmation)
        return judgement

    def _find_base_failure(
        self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None, base_loop: int | None
    ) -> Judgement | None:
        """Return the base's judgement if the base is what ended the attempt early.

        `base_loop` is the first loop that the base did not finish.
        """
        if attempt.cause is Cause.STOPPED:
            base = self.base(attempt, folder, None)
            return base if base.score.failure else None

        if base_loop is None:
            return None
        head_loop = self.head.first_unfinished_loop(folder.output(attempt.number))
        if head_loop is not None and head_loop < base_loop:
            return None  # The working tree failed first.
        earlier_of_base = None
        if earlier:
            earlier_of_base = Judgement(earlier.attempt, has_hung=earlier.has_hung)
        return self.base(attempt, folder, earlier_of_base)

    def _judge_head(
        self,
        base_runs: tuple[Measurements, ...],
        attempt: Attempt,
        folder: JobFolder,
        earlier: Judgement | None,
    ) -> Judgement:
        """Judge the working tree against the base's runs, and the golden too if a change reached both."""
        reference = commit_reference(base_runs, self.head.spec.case.checks)
        base_comparer = replace(self.head, reference=reference)
        by_base = base_comparer(attempt, folder, earlier)

        shared_change = earlier.shared_change if earlier else None
        if not shared_change:
            shared_change = describe_shared_change(self.head.spec, folder.output(attempt.number))
        if not shared_change:
            shared_change = describe_renamed_metric(base_runs, by_base.score.complete)
        has_passed = by_base.attempt.cause is Cause.COMPLETED and not by_base.needs_confirmation
        if not (shared_change and self.golden and has_passed):
            return replace(by_base, shared_change=shared_change)

        logger.debug("%s: a change reached both sides, so the golden judges it too", self.head.spec.job.id)
        golden_comparer = replace(self.head, reference=self.golden)
        by_golden = golden_comparer(attempt, folder, earlier)
        golden_verdicts = [
            verdict for verdict in by_golden.score.verdicts if verdict.against is Against.GOLDEN
        ]
        score = replace(by_golden.score, verdicts=(*by_base.score.verdicts, *golden_verdicts))
        return replace(by_golden, score=score, shared_change=shared_change)

    def early_reference(self, output: Path) -> Reference | None:
        """Return the reference while the job still runs, or None if it is not known yet.

        The base's first repeat gives it, but only for a deterministic test.
        """
        checks = self.head.spec.case.checks
        first_loop = self._base_judge_for(loops=1)
        if checks.approximate or first_loop.first_unfinished_loop(output):
            return None
        statuses = list(first_loop.run_statuses(output))
        repeats = read_repeats(statuses, first_loop.spec.case, first_loop.spec.schedule)
        return commit_reference(tuple(repeat.full.values for repeat in repeats), checks)

    def _base_judge_for(self, loops: int) -> Judge:
        """Return a judge that looks only at this many of the base's loops."""
        schedule = replace(self.base.spec.schedule, loops=loops)
        spec = replace(self.base.spec, schedule=schedule)
        return replace(self.base, spec=spec)


def as_failure_of(name: str, judgement: Judgement) -> Judgement:
    """Turn the failure of the base or of a reference job, called `name`, into a failure of this job.

    Its verdicts and values are dropped, since they would read as this job's own.
    """
    attempt = judgement.attempt
    detail = f"{name}: {attempt.detail or attempt.cause.words}"
    return replace(
        judgement,
        attempt=replace(attempt, detail=detail, in_reference=True),
        score=replace(judgement.score, verdicts=(), complete=(), can_be_intended=False),
    )
