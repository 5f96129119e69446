"""Judges the files that an attempt left, and tells the attempt loop whether to go on."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.compare.reference import Reference
from ci_gen.judge.causes import Claim, Rank, strongest
from ci_gen.judge.confirmation import Confirmation, needs_confirmation, needs_third_run, only_failed_timing
from ci_gen.judge.crash import AttemptEnding, read_ending
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.other_runs import commit_reference, find_divergence
from ci_gen.judge.output import Repeat, detected_driver, detected_gpus, memory_in_use, read_repeats
from ci_gen.judge.release_windows import ReleaseProgress, add_window
from ci_gen.judge.run_status import RunStatus
from ci_gen.judge.scoring import NO_GOLDEN_REASON, Score, Scorer
from ci_gen.judge.script_comparison import read_script_failure, score_as_rejected
from ci_gen.plan.case import TestType
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Symptom

logger = logging.getLogger(__name__)

_ENDED_WELL = Claim(Rank.FINISHED, Cause.COMPLETED)


@dataclass(frozen=True)
class Judgement:
    """All that is known about one attempt once it has been judged."""

    attempt: Attempt  # with its final cause
    score: Score = field(default_factory=Score)
    crash: str | None = None  # how it crashed, even if wrong numbers outrank that as the cause
    is_overwritten: bool = False  # the script left only its last repeat
    failed_task_log: Path | None = None  # the log of the first task that failed
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    repeats: tuple[Repeat, ...] = ()  # those that began
    is_rejected: bool = False  # the script's own comparison failed
    is_stopped: bool = False  # the launcher ended it at a wrong value
    release: ReleaseProgress = field(default_factory=ReleaseProgress)
    confirmation: Confirmation | None = None
    needs_confirmation: bool = False  # only a timing failed, in too few repeats to be sure
    has_hung: bool = False  # in this attempt or an earlier one, since it last made progress
    shared_change: str | None = None  # what reached both sides of --against, so that only a golden shows it

    @property
    def planned_repeats(self) -> int:
        """How many repeats began, without those that only confirmed a timing."""
        if self.confirmation:
            return self.confirmation.planned
        return len(self.repeats)

    @property
    def has_progressed(self) -> bool:
        """Whether a release test got further in this attempt, and has steps left to run."""
        return self.release.continues

    @property
    def next_attempt(self) -> str | None:
        """Why the job needs another attempt although the cluster has not failed it, or None."""
        if self.needs_confirmation and self.confirmation:
            return f"running it again, since only a timing failed: {self.confirmation.metric}"
        if self.release.continues and self.score.failure is None:
            return f"attempt {self.attempt.number} is over; going on from its checkpoint"
        return None


@dataclass(frozen=True)
class _Evidence:
    """How an attempt ended and what it measured, before these are weighed against each other."""

    ending: AttemptEnding
    repeats: tuple[Repeat, ...]
    release: ReleaseProgress = field(default_factory=ReleaseProgress)
    score: Score = field(default_factory=Score)
    is_rejected: bool = False  # the script's own comparison failed

    @property
    def is_stopped(self) -> bool:
        """Whether the launcher ended the attempt at a wrong value."""
        return self.ending.claim.rank is Rank.STOPPED

    @property
    def has_crashed(self) -> bool:
        """Whether the workload ended badly, other than by a comparison or a fault of the cluster."""
        if self.is_rejected or self.is_stopped:
            return False
        cause = self.ending.claim.cause
        return cause is not Cause.COMPLETED and not cause.is_cluster_fault


@dataclass(frozen=True)
class Judge:
    """Judges the attempts of one job against one reference."""

    spec: JobSpec
    reference: Reference
    signatures: Signatures
    give_up: Callable[[], bool]  # says when to stop searching a long log
    is_reference: bool = False  # it judges only whether the runs can serve as another job's reference
    may_lack_metrics: bool = False  # at an older commit, a metric may not have existed yet

    def as_reference(self) -> Judge:
        """Return a judge that only checks whether the runs can serve as another job's reference.

        It ignores the bounds and the resumed run, which matter only when the job is tested itself.
        """
        case = self.spec.case
        without_bounds = ("*", (("golden", True), ("max", None), ("min", None)))
        checks = replace(case.checks, entries=(*case.checks.entries, without_bounds))
        spec = replace(self.spec, case=replace(case, checks=checks, not_compared=None))
        return replace(self, spec=spec, reference=commit_reference((), checks), is_reference=True)

    def run_statuses(self, output: Path) -> Iterator[RunStatus]:
        """Yield the status of each scheduled run, up to and including the first that did not finish."""
        folder = output / self.spec.output_folder
        may_avoid_observer = bool(self.spec.python.interpreters)
        for run in self.spec.schedule.runs:
            status = RunStatus.read(run, folder, self.spec.job.tasks, may_avoid_observer)
            yield status
            if not status.is_finished:
                return

    def first_unfinished_loop(self, output: Path) -> int | None:
        """Return the number of the first loop that did not finish, or None if all did."""
        last_status = list(self.run_statuses(output))[-1]
        if last_status.is_finished:
            return None
        return last_status.run.repeat or 1  # A set-up run has repeat 0, and counts as part of the first.

    def judge_repeats(self, repeats: tuple[Repeat, ...]) -> Judgement:
        """Judge the values that an earlier job measured, all of whose runs ended well."""
        score = self._score(repeats)
        claim = strongest([_ENDED_WELL, *self._number_claims(score, _ENDED_WELL, continues=False)])
        attempt = Attempt(0, claim.cause, claim.detail, symptom=claim.symptom, failed_part=claim.failed_part)
        return Judgement(attempt, score, repeats=repeats)

    def __call__(self, attempt: Attempt, folder: JobFolder, earlier: Judgement | None) -> Judgement:
        """Judge an attempt that has ended. `earlier` is the judgement of the job's previous attempt."""
        if attempt.cause is Cause.CANCELLED:
            return Judgement(attempt)
        if earlier is None:
            earlier = Judgement(attempt)

        evidence = self._read_evidence(attempt, folder, earlier)
        if self.spec.case.kind is TestType.RELEASE:
            evidence = self._join_with_earlier_windows(evidence, attempt.number, earlier.release)
        evidence = self._add_score(evidence)

        output = folder.output(attempt.number) / self.spec.output_folder
        judgement = self._decide(attempt, evidence, output, earlier)
        has_ended_well = evidence.ending.claim.cause is Cause.COMPLETED
        judgement = self._with_confirmation(judgement, earlier.confirmation, has_ended_well)
        logger.debug(
            "%s, attempt %d: the scheduler said %s, the logs and exit codes %s, and the final cause is %s",
            self.spec.job.id,
            attempt.number,
            attempt.cause.value,
            evidence.ending.claim.cause.value,
            judgement.attempt.cause.value,
        )
        return judgement

    def _read_evidence(self, attempt: Attempt, folder: JobFolder, earlier: Judgement) -> _Evidence:
        """Read how the attempt ended, and the metrics of its repeats."""
        statuses = list(self.run_statuses(folder.output(attempt.number)))
        ending = read_ending(attempt, folder, statuses, self.spec, self.signatures, self.give_up)

        repeats = list(read_repeats(statuses, self.spec.case, self.spec.schedule))
        if earlier.confirmation:
            repeats = earlier.confirmation.followed_by(repeats)
        if self.is_reference:
            repeats = [replace(repeat, resumed=None) for repeat in repeats]
        return _Evidence(ending, tuple(repeats))

    def _join_with_earlier_windows(
        self, evidence: _Evidence, number: int, before: ReleaseProgress
    ) -> _Evidence:
        """Treat attempt `number` of a release test as the continuation of the earlier attempts."""
        target_step = self.spec.case.train_steps or 0
        window = add_window(before, number, evidence.ending.claim, evidence.repeats, target_step)
        ending = replace(evidence.ending, claim=window.ending)
        return replace(evidence, ending=ending, repeats=window.repeats, release=window.progress)

    def _add_score(self, evidence: _Evidence) -> _Evidence:
        """Score the repeats, and recognize a script that failed only by its own comparison."""
        ending = evidence.ending
        script_failure = None
        if ending.claim.cause is Cause.APPLICATION_ERROR and ending.failed_run:
            script_failure = read_script_failure(ending.failed_run, self.signatures)
        comparer_ran = bool(script_failure and script_failure.comparer_line)
        score = self._score(evidence.repeats, comparer_ran)

        is_rejected = False
        if script_failure and script_failure.is_only_a_comparison(score, self.reference):
            logger.debug("%s: the script seems to have failed only by its own comparison", self.spec.job.id)
            if self.reference.can_be_accepted:
                is_rejected = True
                score = score_as_rejected(score, script_failure, self.reference)
            elif comparer_ran:
                # The script compared the run with a golden, which is not the reference here.
                is_rejected = True
                ending = replace(ending, claim=_ENDED_WELL)

        if evidence.is_stopped:
            score = replace(score, complete=(), can_be_intended=False)
        return replace(evidence, ending=ending, score=score, is_rejected=is_rejected)

    def _decide(self, attempt: Attempt, evidence: _Evidence, output: Path, earlier: Judgement) -> Judgement:
        """Choose the attempt's cause from the evidence, and return the judgement."""
        ending = evidence.ending
        continues = evidence.release.continues
        claim = self._strongest_claim(evidence)
        has_crashed = evidence.has_crashed

        if claim.cause is Cause.OUT_OF_MEMORY and ending.diagnosis:
            busy_gpu = self._busy_gpu_claim(output)
            if busy_gpu:
                claim = busy_gpu
                has_crashed = False

        # The first timeout in a collective is put down to the cluster, and the second to the code.
        is_hang = claim.cause.is_cluster_fault and ending.diagnosis is not None and ending.diagnosis.is_hang
        if is_hang and earlier.has_hung and not continues:
            detail = f"it timed out in a collective again, so its code is the likely cause: {claim.detail}"
            claim = replace(claim, rank=Rank.CRASH, cause=Cause.HANG, detail=detail, suspects=())

        crash = None
        error_line = ""
        error_source = ""
        exit_code = None
        if has_crashed:
            crash = ending.claim.detail or ending.claim.cause.words
            error_line = ending.error_line()
            error_source = ending.error_source()
            exit_code = ending.exit_code()
        judged_attempt = replace(
            attempt,
            cause=claim.cause,
            detail=claim.detail,
            symptom=claim.symptom,
            failed_part=claim.failed_part,
            suspect_nodes=claim.suspects,
            is_hang=is_hang,
            error_line=error_line,
            error_source=error_source,
            exit_code=exit_code,
        )
        return Judgement(
            judged_attempt,
            evidence.score,
            crash=crash,
            is_overwritten=any(repeat.is_last_of_several for repeat in evidence.repeats),
            failed_task_log=ending.failed_run.first_failed_log if ending.failed_run else None,
            gpus=detected_gpus(output, self.spec.job.tasks) or earlier.gpus,
            driver=detected_driver(output, self.spec.job.tasks) or earlier.driver,
            repeats=evidence.repeats,
            is_rejected=evidence.is_rejected,
            is_stopped=evidence.is_stopped,
            release=evidence.release,
            has_hung=(is_hang or earlier.has_hung) and not continues,
        )

    def _strongest_claim(self, evidence: _Evidence) -> Claim:
        """Return the strongest of the ending's claim and the numbers' claims."""
        ending = evidence.ending.claim
        has_ended_badly = evidence.has_crashed or ending.cause.is_cluster_fault
        if has_ended_badly and self._has_unconfirmed_timing(evidence.score):
            return ending  # The timing is in doubt, and the bad ending is certain.
        number_claims = self._number_claims(evidence.score, ending, evidence.release.continues)
        return strongest([ending, *number_claims])

    def _number_claims(self, score: Score, ending: Claim, continues: bool) -> Iterator[Claim]:
        """Yield what the numbers claim as the cause. `continues` is for a release test with steps left."""
        if score.failure:
            rank = Rank.WRONG_RUN if score.is_conclusive or continues else Rank.WRONG_PART
            yield Claim(rank, score.failure, score.reason, Symptom.NUMBERS, score.failed_metric)
        elif self.is_reference:
            divergence = find_divergence(score.complete, self.spec.case.checks)
            if divergence:
                yield Claim(Rank.WRONG_RUN, Cause.WRONG_NUMBERS, divergence, Symptom.NUMBERS)

        has_finished = ending.rank is Rank.FINISHED and not continues
        lacks_golden = self.reference.can_be_accepted and not self.reference.exists
        if has_finished and lacks_golden and self.spec.case.needs_golden:
            yield Claim(Rank.NO_GOLDEN, Cause.MISSING_GOLDEN, NO_GOLDEN_REASON, Symptom.NUMBERS)

    def _busy_gpu_claim(self, output: Path) -> Claim | None:
        """Blame the node for a lack of memory, if much of a GPU's was taken before the job began."""
        amount = memory_in_use(output, self.spec.job.tasks)
        if not amount:
            return None
        detail = f"another process held {amount} of a GPU before the job began, which then ran out of memory"
        return Claim(Rank.CLUSTER_FAULT, Cause.WRONG_HARDWARE, detail, Symptom.BUSY_GPU)

    def _has_unconfirmed_timing(self, score: Score) -> bool:
        """Return whether only a timing failed, and this job should run again before that counts."""
        spec = self.spec
        is_bisect_probe = spec.is_isolated and spec.base is None  # The search weighs noise itself.
        if self.is_reference or is_bisect_probe or spec.case.kind is TestType.RELEASE:
            return False
        return needs_confirmation(score.verdicts, len(score.complete), spec.case.checks)

    def _with_confirmation(
        self, judgement: Judgement, confirmation: Confirmation | None, has_ended_well: bool
    ) -> Judgement:
        """Start, continue or end the confirmation of a failed timing. `confirmation` is the one under way."""
        if confirmation:
            seconds = confirmation.seconds + judgement.attempt.run_seconds
            confirmation = replace(confirmation, seconds=seconds)
        if not has_ended_well or judgement.is_rejected:
            return replace(judgement, confirmation=confirmation)
        if confirmation is None:
            return self._start_confirmation(judgement)

        score = judgement.score
        repeats = judgement.repeats
        newest_score = self._score([replace(repeats[-1], number=1)])
        is_undecided = needs_third_run(len(repeats), has_newest_passed=newest_score.failure is None)
        has_certain_failure = score.failure is not None and not self._has_unconfirmed_timing(score)
        return replace(
            judgement,
            confirmation=replace(confirmation, repeats=repeats),
            needs_confirmation=is_undecided and not has_certain_failure,
        )

    def _start_confirmation(self, judgement: Judgement) -> Judgement:
        """Ask for another attempt if only a timing failed, in too few repeats to be sure."""
        failure = only_failed_timing(judgement.score.verdicts, self.spec.case.checks)
        if failure is None or not self._has_unconfirmed_timing(judgement.score):
            return judgement
        repeats = judgement.repeats
        logger.debug(
            "%s: only '%s' failed, which a further run must confirm", self.spec.job.id, failure.metric
        )
        confirmation = Confirmation(failure.metric, failure.summary, repeats, planned=len(repeats))
        return replace(judgement, confirmation=confirmation, needs_confirmation=True)

    def _score(self, repeats: Sequence[Repeat], comparer_ran: bool = False) -> Score:
        """Judge the repeats' numbers. `comparer_ran` says that the script reached its own comparison."""
        case = self.spec.case
        if self.may_lack_metrics:
            logged: set[str] = set()
            for repeat in repeats:
                logged.update(repeat.full.values.series)
            present = tuple(name for name in case.checks.metrics if name in logged)
            if present:
                case = replace(case, checks=replace(case.checks, metrics=present))
        scorer = Scorer(
            case,
            self.reference,
            n_repeat=max(self.spec.schedule.n_repeat, len(repeats)),
            script_compares=self.spec.job.recipe.script is not None,
            comparer_ran=comparer_ran,
        )
        return scorer.score(repeats)
