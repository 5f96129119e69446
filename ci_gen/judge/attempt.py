"""Judges what an attempt left, and tells the attempt loop whether to go on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.compare.metric import Reference
from ci_gen.compare.verdict import Against
from ci_gen.judge import crash
from ci_gen.judge.causes import Claim, Rank, strongest
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.numbers import Score, Scorer
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.judge.output import Measured, Repeat, Trace, detected_driver, detected_gpus, read_repeats
from ci_gen.metrics.series import Measurements, join
from ci_gen.plan.case import TestType
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from ci_gen.runscript.bodies import Work

_NO_GOLDEN = "the test has no golden yet"


@dataclass(frozen=True)
class Windows:
    """A release test so far."""

    joined: Measurements = field(default_factory=Measurements)
    left_checkpoint: bool = False  # a window that is cut off may not have saved one
    continues: bool = False


@dataclass(frozen=True)
class Judgement:
    attempt: Attempt
    score: Score = field(default_factory=Score)
    crash: str | None = None  # even if wrong numbers outrank it
    is_overwritten: bool = False  # the script left only its last repeat
    telling_log: Path | None = None
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    repeats: tuple[Repeat, ...] = ()  # those that began
    is_rejected: bool = False  # by the script's own comparison
    is_stopped: bool = False
    windows: Windows = field(default_factory=Windows)

    @property
    def continues(self) -> bool:
        return self.windows.continues and self.score.failure is None


@dataclass(frozen=True)
class Judge:
    work: Work
    golden: Reference | None
    signatures: Signatures
    give_up: Callable[[], bool]  # on searching a long log
    others: OtherRuns | None = None  # in place of a golden
    is_reference: bool = False  # it judges only whether the runs can serve as another job's reference
    folder: str = "."  # below an attempt's output folder

    @functools.cached_property
    def reference(self) -> Reference | None:
        return self.others.reference(self.work.case.checks) if self.others else self.golden

    def as_reference(self) -> Judge:
        """Bounds and the resumed run are that job's own concern."""
        case = self.work.case
        unbounded = ("*", (("golden", True), ("max", None), ("min", None)))
        checks = replace(case.checks, entries=(*case.checks.entries, unbounded))
        work = replace(self.work, case=replace(case, checks=checks, not_compared=None))
        return replace(self, work=work, golden=None, others=OtherRuns(Against.BASE), is_reference=True)

    def unfinished_loop(self, output: Path) -> int | None:
        *_, last = self.traces(output)
        return None if last.is_finished else last.run.repeat or 1

    def of_repeats(self, repeats: tuple[Repeat, ...]) -> Judgement:
        """For values that an earlier job measured, all of whose runs ended well."""
        ending = Claim(Rank.FINISHED, Cause.COMPLETED)
        score = self._scorer(comparer_ran=False).score(repeats)
        claim = strongest([ending, *self._number_claims(score, ending, continues=False)])
        return Judgement(Attempt(0, claim.cause, claim.detail), score, repeats=repeats)

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        job, case, schedule = self.work.job, self.work.case, self.work.schedule
        output, earlier = folder.output(attempt.number), earlier or Judgement(attempt)
        traces = list(self.traces(output))
        stop = None if traces[-1].is_finished else traces[-1]
        if attempt.cause is Cause.STOPPED and stop is None:
            attempt = replace(attempt, cause=Cause.COMPLETED, detail="")  # it got to its end first
        found = crash.diagnose(attempt, folder, traces, self.signatures, self.give_up)
        claims = list(crash.ending_claims(crash.scheduler_claim(attempt, found), found, stop, schedule))
        if attempt.cause is Cause.STOPPED:
            claims.append(Claim(Rank.STOPPED, Cause.WRONG_NUMBERS, attempt.detail))
        if case.expected_failure and (
            unexpected := crash.unexpected_ending(traces, case.expected_failure, schedule)
        ):
            claims, stop = [*claims, unexpected[0]], unexpected[1]
        ending, repeats, windows = strongest(claims), list(read_repeats(traces, case, schedule)), Windows()
        if self.is_reference:
            repeats = [replace(repeat, resumed=None) for repeat in repeats]
        if case.kind is TestType.RELEASE:
            ending, repeats, windows = self._add_window(attempt.number, ending, repeats, earlier.windows)

        failure = (
            crash.script_failure(stop, self.signatures) if ending.cause is Cause.APPLICATION_ERROR else None
        )
        score = self._scorer(comparer_ran=bool(failure and failure.comparer_line)).score(repeats)
        is_rejected = bool(failure and self._is_comparison(failure, score))
        if failure and is_rejected and self.others is None:
            score = self._as_rejected(score, failure.comparer_line)
        elif failure and is_rejected and failure.comparer_line:
            ending = Claim(Rank.FINISHED, Cause.COMPLETED)  # it held the run against a golden
        else:
            is_rejected = False
        is_stopped = ending.rank is Rank.STOPPED
        has_crashed = not (
            is_rejected or is_stopped or ending.cause is Cause.COMPLETED or ending.cause.is_cluster_fault
        )
        if is_stopped:
            score = replace(score, complete=(), can_be_intended=False)
        claim = strongest([ending, *self._number_claims(score, ending, windows.continues)])
        return Judgement(
            replace(attempt, cause=claim.cause, detail=claim.detail, suspect_nodes=claim.suspects),
            score,
            crash=ending.detail or ending.cause.words if has_crashed else None,
            is_overwritten=any(repeat.is_last_of_several for repeat in repeats),
            telling_log=stop.logs[stop.failed_tasks[0]] if stop and stop.failed_tasks else None,
            gpus=detected_gpus(output / self.folder, job.tasks) or earlier.gpus,
            driver=detected_driver(output / self.folder, job.tasks) or earlier.driver,
            repeats=tuple(repeats),
            is_rejected=is_rejected,
            is_stopped=is_stopped,
            windows=windows,
        )

    def _scorer(self, comparer_ran: bool) -> Scorer:
        work = self.work
        is_script = work.job.recipe.script is not None
        return Scorer(work.case, self.reference, self.others, work.schedule.n_repeat, is_script, comparer_ran)

    def traces(self, output: Path) -> Iterator[Trace]:
        """The runs up to and with the first that did not finish."""
        for run in self.work.schedule.runs:
            yield (trace := Trace.read(run, output / self.folder, self.work.job.tasks))
            if not trace.is_finished:
                return

    def _number_claims(self, score: Score, ending: Claim, continues: bool) -> Iterator[Claim]:
        if score.failure:
            yield Claim(
                Rank.WRONG_RUN if score.is_conclusive or continues else Rank.WRONG_PART,
                score.failure,
                score.reason,
            )
        as_reference = OtherRuns(Against.BASE, score.complete if self.is_reference else ())
        if not score.failure and (how := as_reference.blown_up(self.work.case.checks)):
            yield Claim(Rank.WRONG_RUN, Cause.WRONG_NUMBERS, how)
        if (
            ending.rank is Rank.FINISHED
            and not continues
            and not (self.golden or self.others)
            and self.work.case.needs_golden
        ):
            yield Claim(Rank.NO_GOLDEN, Cause.MISSING_GOLDEN, _NO_GOLDEN)

    def _is_comparison(self, failure: crash.ScriptFailure, score: Score) -> bool:
        """Whether the script failed only because it compares too, by rules that may be stricter than ours."""
        if failure.has_crashed or score.is_cut or not score.complete:
            return False
        if failure.comparer_line or score.is_conclusive:
            return True
        return not failure.has_error and (bool(score.gains) or self.golden is None)

    def _as_rejected(self, score: Score, line: str | None) -> Score:
        if score.failure:
            return score
        why = f"{score.gains[0]} is clearly better than the golden" if score.gains else line
        cause, reason = Cause.WRONG_NUMBERS, f"the script's own comparison failed: {why}"
        if self.golden is None:
            cause, reason = Cause.MISSING_GOLDEN, _NO_GOLDEN
        return replace(score, failure=cause, reason=reason, is_conclusive=True, can_be_intended=True)

    def _add_window(
        self, number: int, ending: Claim, window: list[Repeat], before: Windows
    ) -> tuple[Claim, list[Repeat], Windows]:
        target, is_completed = self.work.case.train_steps or 0, ending.cause is Cause.COMPLETED
        first_step = window[0].full.values.first_step if window else None
        if before.left_checkpoint and first_step is not None and first_step == before.joined.first_step:
            detail = f"window {number} began again at step {first_step}, not at the checkpoint"
            return Claim(Rank.NO_PROGRESS, Cause.NO_PROGRESS, detail), [], Windows()
        joined = join([before.joined, *(repeat.full.values for repeat in window)])
        now, reached = Windows(joined, before.left_checkpoint or is_completed), joined.last_step or 0
        is_done = is_completed and reached >= target - joined.counts_from_zero
        unreadable = window[0].full.unreadable if window else ""
        repeats = [Repeat(1, Measured(joined, is_done or bool(unreadable), unreadable))]
        ends_window = is_completed or ending.cause is Cause.TIME_LIMIT
        if is_done or not (ends_window or ending.cause.is_cluster_fault):
            return ending, repeats, now
        if reached > (before.joined.last_step or 0):
            detail = "; ".join(filter(None, (ending.detail, f"it reached step {reached} of {target}")))
            return replace(ending, detail=detail), repeats, replace(now, continues=True)
        detail = f"window {number} got no further than step {reached} of {target}"
        return Claim(Rank.NO_PROGRESS, Cause.NO_PROGRESS, detail) if ends_window else ending, repeats, now
