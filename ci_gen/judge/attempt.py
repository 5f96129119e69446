"""Judges what an attempt left, and tells the attempt loop whether to go on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.judge import crash
from ci_gen.judge.causes import Claim, Rank, strongest
from ci_gen.judge.confirmation import Confirmation, needs_confirmation, needs_third_run, only_failed_timing
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.numbers import Score, Scorer
from ci_gen.judge.other_runs import commit_reference, find_divergence
from ci_gen.judge.output import (
    Measured,
    Repeat,
    RunStatus,
    detected_driver,
    detected_gpus,
    memory_in_use,
    read_repeats,
)
from ci_gen.metrics.series import Measurements, join
from ci_gen.plan.case import TestType
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause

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
    confirmation: Confirmation | None = None
    needs_confirmation: bool = False  # only a timing failed, in too few repeats to be sure
    has_hung: bool = False  # in this attempt or an earlier one, since it last made progress
    shared_change: str | None = None  # what reached both sides of --against, so that only a golden shows it

    @property
    def planned_repeats(self) -> int:
        """How many repeats began, without those that only confirmed a timing."""
        return self.confirmation.planned if self.confirmation else len(self.repeats)

    @property
    def has_progressed(self) -> bool:
        return self.windows.continues

    @property
    def next_attempt(self) -> str | None:
        """Why the job goes on with another attempt, although the cluster has not failed it."""
        if self.needs_confirmation and self.confirmation:
            return f"running it again, since only a timing failed: {self.confirmation.metric}"
        if self.windows.continues and self.score.failure is None:
            return f"attempt {self.attempt.number} is over; going on from its checkpoint"
        return None


@dataclass(frozen=True)
class Judge:
    spec: JobSpec
    reference: Reference
    signatures: Signatures
    give_up: Callable[[], bool]  # on searching a long log
    is_reference: bool = False  # it judges only whether the runs can serve as another job's reference
    may_lack_metrics: bool = False  # at an older commit, a metric may not have existed yet

    def as_reference(self) -> Judge:
        """Bounds and the resumed run are that job's own concern."""
        case = self.spec.case
        unbounded = ("*", (("golden", True), ("max", None), ("min", None)))
        checks = replace(case.checks, entries=(*case.checks.entries, unbounded))
        spec = replace(self.spec, case=replace(case, checks=checks, not_compared=None))
        return replace(self, spec=spec, reference=commit_reference((), checks), is_reference=True)

    def unfinished_loop(self, output: Path) -> int | None:
        *_, last = self.traces(output)
        return None if last.is_finished else last.run.repeat or 1

    def of_repeats(self, repeats: tuple[Repeat, ...]) -> Judgement:
        """For values that an earlier job measured, all of whose runs ended well."""
        ending = Claim(Rank.FINISHED, Cause.COMPLETED)
        score = self._score(repeats, comparer_ran=False)
        claim = strongest([ending, *self._number_claims(score, ending, continues=False)])
        return Judgement(Attempt(0, claim.cause, claim.detail), score, repeats=repeats)

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        job, case, schedule = self.spec.job, self.spec.case, self.spec.schedule
        output, earlier = folder.output(attempt.number), earlier or Judgement(attempt)
        traces = list(self.traces(output))
        stop = None if traces[-1].is_finished else traces[-1]
        if attempt.cause is Cause.STOPPED and stop is None:
            attempt = replace(attempt, cause=Cause.COMPLETED, detail="")  # it got to its end first
        if stop and stop.hidden_error and attempt.cause is Cause.COMPLETED:
            attempt = replace(attempt, cause=Cause.APPLICATION_ERROR)
        found = crash.diagnose(attempt, folder, traces, self.signatures, self.give_up)
        claims = list(crash.ending_claims(crash.scheduler_claim(attempt, found), found, stop, schedule))
        if attempt.cause is Cause.STOPPED:
            claims.append(Claim(Rank.STOPPED, Cause.WRONG_NUMBERS, attempt.detail))
        if case.expected_failure and (
            unexpected := crash.unexpected_ending(traces, case.expected_failure, schedule)
        ):
            claims, stop = [*claims, unexpected[0]], unexpected[1]
        ending, repeats, windows = strongest(claims), list(read_repeats(traces, case, schedule)), Windows()
        if earlier.confirmation:
            repeats = earlier.confirmation.followed_by(repeats)
        if self.is_reference:
            repeats = [replace(repeat, resumed=None) for repeat in repeats]
        if case.kind is TestType.RELEASE:
            ending, repeats, windows = self._add_window(attempt.number, ending, repeats, earlier.windows)

        failure = (
            crash.script_failure(stop, self.signatures) if ending.cause is Cause.APPLICATION_ERROR else None
        )
        score = self._score(repeats, comparer_ran=bool(failure and failure.comparer_line))
        is_rejected = bool(failure and self._is_comparison(failure, score))
        if failure and is_rejected and self.reference.can_be_accepted:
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
        if (has_crashed or ending.cause.is_cluster_fault) and self._is_unconfirmed(score):
            claim = ending  # the timing is in doubt, and this is not
        held = (
            memory_in_use(output / self.spec.output_folder, job.tasks)
            if claim.cause is Cause.OUT_OF_MEMORY
            else None
        )
        if held and found:
            detail = (
                f"another process held {held} of a GPU before the job began, which then ran out of memory"
            )
            claim = Claim(Rank.CLUSTER_FAULT, Cause.WRONG_HARDWARE, detail)
            has_crashed = False
        is_hang = claim.cause.is_cluster_fault and found is not None and found.is_hang
        if is_hang and earlier.has_hung and not windows.continues:
            detail = f"it timed out in a collective again, so its code is the likely cause: {claim.detail}"
            claim = Claim(Rank.CRASH, Cause.HANG, detail)
        judgement = Judgement(
            replace(
                attempt,
                cause=claim.cause,
                detail=claim.detail,
                suspect_nodes=claim.suspects,
                is_hang=is_hang,
                error_line=crash.error_line(stop, found) if has_crashed else "",
            ),
            score,
            crash=ending.detail or ending.cause.words if has_crashed else None,
            is_overwritten=any(repeat.is_last_of_several for repeat in repeats),
            telling_log=stop.logs[stop.failed_tasks[0]] if stop and stop.failed_tasks else None,
            gpus=detected_gpus(output / self.spec.output_folder, job.tasks) or earlier.gpus,
            driver=detected_driver(output / self.spec.output_folder, job.tasks) or earlier.driver,
            repeats=tuple(repeats),
            is_rejected=is_rejected,
            is_stopped=is_stopped,
            windows=windows,
            has_hung=(is_hang or earlier.has_hung) and not windows.continues,
        )
        return self._with_confirmation(judgement, earlier.confirmation, ending.cause is Cause.COMPLETED)

    def _is_unconfirmed(self, score: Score) -> bool:
        spec = self.spec
        is_bisect_probe = spec.is_isolated and spec.base is None  # the search weighs noise itself
        if self.is_reference or is_bisect_probe or spec.case.kind is TestType.RELEASE:
            return False
        return needs_confirmation(score.verdicts, len(score.complete), spec.case.checks)

    def _with_confirmation(
        self, judgement: Judgement, before: Confirmation | None, has_ended_well: bool
    ) -> Judgement:
        score, repeats = judgement.score, judgement.repeats
        if before:
            before = replace(before, seconds=before.seconds + judgement.attempt.run_seconds)
        if not has_ended_well or judgement.is_rejected:
            return replace(judgement, confirmation=before)
        if before is None:
            failure = only_failed_timing(score.verdicts, self.spec.case.checks)
            if failure is None or not self._is_unconfirmed(score):
                return judgement
            confirmation = Confirmation(failure.metric, failure.summary, repeats, planned=len(repeats))
            return replace(judgement, confirmation=confirmation, needs_confirmation=True)
        newest = self._score([replace(repeats[-1], number=1)], comparer_ran=False)
        is_open = needs_third_run(len(repeats), has_newest_passed=newest.failure is None)
        is_open = is_open and (score.failure is None or self._is_unconfirmed(score))
        return replace(judgement, confirmation=replace(before, repeats=repeats), needs_confirmation=is_open)

    def _score(self, repeats: Sequence[Repeat], comparer_ran: bool) -> Score:
        case = self.spec.case
        if self.may_lack_metrics:
            logged = {name for repeat in repeats for name in repeat.full.values.series}
            present = tuple(name for name in case.checks.metrics if name in logged)
            case = replace(case, checks=replace(case.checks, metrics=present or case.checks.metrics))
        is_script = self.spec.job.recipe.script is not None
        scorer = Scorer(
            case, self.reference, max(self.spec.schedule.n_repeat, len(repeats)), is_script, comparer_ran
        )
        return scorer.score(repeats)

    def traces(self, output: Path) -> Iterator[RunStatus]:
        """The runs up to and with the first that did not finish."""
        for run in self.spec.schedule.runs:
            may_avoid_observer = bool(self.spec.python.interpreters)
            trace = RunStatus.read(
                run, output / self.spec.output_folder, self.spec.job.tasks, may_avoid_observer
            )
            yield trace
            if not trace.is_finished:
                return

    def _number_claims(self, score: Score, ending: Claim, continues: bool) -> Iterator[Claim]:
        if score.failure:
            yield Claim(
                Rank.WRONG_RUN if score.is_conclusive or continues else Rank.WRONG_PART,
                score.failure,
                score.reason,
            )
        if self.is_reference and not score.failure:
            divergence = find_divergence(score.complete, self.spec.case.checks)
            if divergence:
                yield Claim(Rank.WRONG_RUN, Cause.WRONG_NUMBERS, divergence)
        if (
            ending.rank is Rank.FINISHED
            and not continues
            and self.reference.can_be_accepted
            and not self.reference.exists
            and self.spec.case.needs_golden
        ):
            yield Claim(Rank.NO_GOLDEN, Cause.MISSING_GOLDEN, _NO_GOLDEN)

    def _is_comparison(self, failure: crash.ScriptFailure, score: Score) -> bool:
        """Whether the script failed only because it compares too, by rules that may be stricter than ours."""
        if failure.has_crashed or score.is_cut or not score.complete:
            return False
        if failure.comparer_line or score.is_conclusive:
            return True
        has_golden = self.reference.exists and self.reference.can_be_accepted
        return not failure.has_error and (bool(score.gains) or not has_golden)

    def _as_rejected(self, score: Score, line: str | None) -> Score:
        if score.failure:
            return score
        why = f"{score.gains[0]} is clearly better than the golden" if score.gains else line
        cause, reason = Cause.WRONG_NUMBERS, f"the script's own comparison failed: {why}"
        if not self.reference.exists:
            cause, reason = Cause.MISSING_GOLDEN, _NO_GOLDEN
        return replace(score, failure=cause, reason=reason, is_conclusive=True, can_be_intended=True)

    def _add_window(
        self, number: int, ending: Claim, window: list[Repeat], before: Windows
    ) -> tuple[Claim, list[Repeat], Windows]:
        target, is_completed = self.spec.case.train_steps or 0, ending.cause is Cause.COMPLETED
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
