"""Judges what each attempt left, and tells the attempt loop whether to go on."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.golden.read import Golden
from ci_gen.judge.crash import ScriptFailure, explain_stop, script_failure, second_opinion, unexpected_ending
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.numbers import Score, Scorer
from ci_gen.judge.output import Measured, Repeat, Trace, detected_gpus, read_repeats
from ci_gen.metrics.series import Measurements, join
from ci_gen.plan.case import Case, TestType
from ci_gen.results.result import Attempt, Cause
from ci_gen.runscript.bodies import Work
from ci_gen.submit.interface import Review


@dataclass(frozen=True)
class Judgement:
    """Of the latest attempt."""

    score: Score = field(default_factory=Score)
    crash: str | None = None  # even if wrong numbers came first
    is_overwritten: bool = False  # the script left only its last repeat
    telling_log: Path | None = None
    gpus: tuple[str, ...] = ()
    repeats: int = 0  # those that began


class Judge:
    def __init__(self, work: Work, golden: Golden | None, signatures: Signatures) -> None:
        self.signatures = signatures
        self.work = work
        self.case: Case = work.case
        self.tasks = work.job.nodes * work.job.recipe.tasks_per_node
        self.scorer = Scorer(work.case, golden, work.schedule.n_repeat, work.job.recipe.script is not None)
        self.latest = Judgement()
        self._joined = Measurements()  # a release test's windows so far
        self._left_checkpoint = False  # a window that is cut off may not have saved one

    def review(self, attempt: Attempt, output: Path) -> Review:
        if attempt.cause is Cause.CANCELLED:
            self.latest = Judgement()
            return Review(attempt)
        schedule = self.work.schedule
        traces, stop = self._traces(output)
        if stop:
            attempt = explain_stop(second_opinion(attempt, traces, self.signatures), stop, schedule)
        elif attempt.cause.is_cluster_fault:
            # Every run ended well before the cluster failed, so there is nothing to run again.
            attempt = _with(attempt, Cause.COMPLETED, "")
        expected = self.case.expected_failure
        if expected and (unexpected := unexpected_ending(traces, expected, schedule)):
            cause, detail, stop = unexpected
            attempt = _with(attempt, cause, detail)
        repeats = list(read_repeats(traces, self.case, schedule))
        continues = False
        if self.case.kind is TestType.RELEASE:
            attempt, repeats, continues = self._add_window(attempt, repeats)
        failure = script_failure(stop, self.signatures) if attempt.cause is Cause.APPLICATION_ERROR else None
        comparer_ran = bool(failure and failure.comparer_line)
        score = dataclasses.replace(self.scorer, comparer_ran=comparer_ran).score(repeats)
        is_clean = attempt.cause is Cause.COMPLETED or attempt.cause.is_cluster_fault
        if script_found_it := bool(failure and self._is_comparison(failure, score)):
            score = self._as_rejected(score, failure.comparer_line if failure else None)
        self.latest = Judgement(
            score,
            crash=None if is_clean or script_found_it else attempt.detail or attempt.cause.value,
            is_overwritten=any(repeat.is_last_of_several for repeat in repeats),
            telling_log=stop.logs[stop.failed_tasks[0]] if stop and stop.failed_tasks else None,
            gpus=detected_gpus(output, self.tasks) or self.latest.gpus,
            repeats=len(repeats),
        )
        if score.failure and (score.is_conclusive or is_clean or continues):
            return Review(_with(attempt, score.failure, score.reason))
        lacks_golden = self.scorer.golden is None and self.case.needs_golden
        if attempt.cause is Cause.COMPLETED and not continues and lacks_golden:
            return Review(_with(attempt, Cause.MISSING_GOLDEN, "the test has no golden yet"))
        return Review(attempt, continues)

    def _is_comparison(self, failure: ScriptFailure, score: Score) -> bool:
        """Whether the script failed only because it compares too, by rules that may be stricter than ours."""
        if failure.has_crashed or score.is_cut or not score.complete:
            return False
        if failure.comparer_line or score.is_conclusive:
            return True
        return not failure.has_error and (score.has_gain or self.scorer.golden is None)

    def _as_rejected(self, score: Score, line: str | None) -> Score:
        if score.failure:
            return score
        if self.scorer.golden is None:
            cause, reason = Cause.MISSING_GOLDEN, "the test has no golden yet"
        else:
            gains = (one for verdict in score.verdicts for one in verdict.metrics if one.gain)
            why = next((f"{one.metric} is clearly better than the golden" for one in gains), line)
            cause, reason = Cause.WRONG_NUMBERS, f"the script's own comparison failed: {why}"
        return dataclasses.replace(
            score, failure=cause, reason=reason, is_conclusive=True, can_be_intended=True
        )

    def _traces(self, output: Path) -> tuple[list[Trace], Trace | None]:
        """The runs up to the first unfinished one, and that one."""
        traces = []
        for run in self.work.schedule.runs:
            traces.append(Trace.read(run, output, self.tasks))
            if not traces[-1].is_finished:
                return traces, traces[-1]
        return traces, None

    def _add_window(self, attempt: Attempt, window: list[Repeat]) -> tuple[Attempt, list[Repeat], bool]:
        before, target = self._joined.last_step or 0, self.case.train_steps or 0
        first_step = window[0].full.values.first_step if window else None
        if self._left_checkpoint and first_step is not None and first_step == self._joined.first_step:
            detail = f"window {attempt.number} began again at step {first_step}, not at the checkpoint"
            return _with(attempt, Cause.NO_PROGRESS, detail), [], False
        self._left_checkpoint |= attempt.cause is Cause.COMPLETED
        self._joined = join([self._joined, *(repeat.full.values for repeat in window)])
        reached = self._joined.last_step or 0
        is_done = attempt.cause is Cause.COMPLETED and reached >= target - self._joined.counts_from_zero
        unreadable = window[0].full.unreadable if window else ""
        repeats = [Repeat(1, Measured(self._joined, is_done or bool(unreadable), unreadable))]
        ends_window = attempt.cause in (Cause.COMPLETED, Cause.TIME_LIMIT)
        if is_done or not (ends_window or attempt.cause.is_cluster_fault):
            return attempt, repeats, False
        if reached > before:
            detail = "; ".join(filter(None, (attempt.detail, f"it reached step {reached} of {target}")))
            return _with(attempt, attempt.cause, detail), repeats, True
        if ends_window:
            detail = f"window {attempt.number} got no further than step {reached} of {target}"
            attempt = _with(attempt, Cause.NO_PROGRESS, detail)
        return attempt, repeats, False


def _with(attempt: Attempt, cause: Cause, detail: str) -> Attempt:
    return dataclasses.replace(attempt, cause=cause, detail=detail)
