"""Gets a job's attempts judged, each against the reference that the job has."""

from __future__ import annotations

import dataclasses
import shutil

from ci_gen.base.errors import bad_input
from ci_gen.compare.metric import Reference
from ci_gen.compare.verdict import Against
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.other_runs import OtherRuns
from ci_gen.judge.sides import SidesJudge, as_failure_of
from ci_gen.judge.stopping import Stopper
from ci_gen.launch.definitions import guarding
from ci_gen.launch.prepare import Prepared
from ci_gen.launch.private_code import private_code
from ci_gen.launch.reuse import Entry
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Result, Status
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.interface import Context


@dataclasses.dataclass(frozen=True)
class Measuring:
    prepared: Prepared
    golden: Reference | None
    folder: JobFolder
    context: Context

    def run(self) -> tuple[list[Judgement], list[str]]:
        """Each attempt's judgement, and notes."""
        prepared, folder, others = self.prepared, self.folder, self.prepared.others
        notes: list[str] = []
        if other := prepared.same_as:
            self.context.on_status(f"running its reference, {other.job.id}")
            first = self._attempts(other, self._judge_of(other).as_reference(), notes)
            shutil.rmtree(folder.reference.path, ignore_errors=True)
            if first[-1].attempt.cause is not Cause.COMPLETED:
                return [as_failure_of(f"its reference {other.job.id}", one) for one in first], notes
            folder.reference.path.mkdir()
            for number in (one.attempt.number for one in first):
                folder.attempt(number).rename(folder.reference.attempt(number))
            others = OtherRuns(Against.REFERENCE_JOB, first[-1].score.complete)
        return self._attempts(prepared, self.judge(others), notes), notes

    def of_entry(self, entry: Entry) -> Judgement:
        """From stored values. The files of an earlier run here are not those of this result."""
        for old in self.folder.path.glob("attempt-*"):
            shutil.rmtree(old, ignore_errors=True)
        judge = dataclasses.replace(self._judge_of(self.prepared), golden=self.golden)
        judgement = judge.of_repeats(entry.repeats(self.prepared.work.case.checks))
        return dataclasses.replace(judgement, gpus=entry.gpus)

    def judge_again(self, old: Result) -> list[Judgement]:
        """From the files that the job's last run left."""
        prepared, folder, others = self.prepared, self.folder, None
        is_judged = old.status in (Status.PASSED, Status.FAILED) and not old.stopped
        has_files = bool(old.attempts) and folder.output(old.attempts[-1].number).is_dir()
        if not (is_judged and has_files and old.against == prepared.against):
            why = "was stopped early" if old.stopped else f"ended as {old.status.value}"
            why = "left no files here" if is_judged and not has_files else why
            why = f"was held against {old.against or 'its golden'}" if is_judged and has_files else why
            raise bad_input(
                f"{old.id} cannot be judged again: its last run {why}",
                "Run it with neither --judge-again nor --fail-fast.",
            )
        if other := prepared.same_as:
            last = Attempt(len(list(folder.reference.path.glob("attempt-*"))), Cause.COMPLETED)
            first = self._judge_of(other).as_reference()(last, folder.reference, None)
            if first.attempt.cause is not Cause.COMPLETED:
                return [as_failure_of(f"its reference {other.job.id}", first)]
            others = OtherRuns(Against.REFERENCE_JOB, first.score.complete)
        judge, judged = self.judge(others), list[Judgement]()
        for attempt in old.attempts:
            if attempt.cause.is_of_the_numbers:
                attempt = dataclasses.replace(attempt, cause=Cause.COMPLETED, detail="")
            judged.append(judge(attempt, folder, judged[-1] if judged else None))
        return judged

    def judge(self, others: OtherRuns | None) -> Judge | SidesJudge:
        head = dataclasses.replace(self._judge_of(self.prepared), golden=self.golden, others=others)
        if base := self.prepared.sides and self.prepared.sides.base:
            theirs = dataclasses.replace(head, work=base.work, folder=base.folder).as_reference()
            return SidesJudge(theirs, dataclasses.replace(head, others=OtherRuns(Against.BASE)), base.words)
        return head

    def _judge_of(self, prepared: Prepared) -> Judge:
        return Judge(prepared.work, None, prepared.signatures, self.context.stop.is_set)

    def _attempts(self, prepared: Prepared, judge: Judge | SidesJudge, notes: list[str]) -> list[Judgement]:
        folder, context = self.folder, self.context
        stopper = Stopper(judge, prepared.options.fail_fast)
        workload = dataclasses.replace(prepared.workload, job_id=self.prepared.job.id, should_stop=stopper)
        files = [] if prepared.sides else [*prepared.definitions, *filter(None, [prepared.golden_path])]
        with (
            private_code(prepared, folder, context),
            guarding(files, prepared.edited_by_script, folder.path.parent) as edits,
        ):
            judgements = run_attempts(workload, judge, folder, context)
        notes += edits
        return judgements
