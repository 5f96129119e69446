"""Gets a job's attempts judged, each against the reference that the job has."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace

from ci_gen.compare.reference import Reference
from ci_gen.judge.against import SidesJudge, as_failure_of
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.other_runs import commit_reference, job_reference
from ci_gen.judge.stopping import Stopper
from ci_gen.launch.stored_values import StoredValues
from ci_gen.launch.versions import CodeVersions
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Result
from ci_gen.runscript.in_copy import run_script
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.interface import Attaching, SubmitContext, Workload


def workload_of(spec: JobSpec, versions: CodeVersions | None = None) -> Workload:
    """Return what the attempt loop needs to submit the job."""
    copy = versions.request(spec) if versions else None
    return Workload(spec.job.id, spec.cluster, spec.resources, lambda site: run_script(spec, site), copy=copy)


@dataclass(frozen=True)
class Measuring:
    spec: JobSpec
    reference: Reference  # its golden, unless the job has none or is a probe of a bisection
    folder: JobFolder
    context: SubmitContext
    versions: CodeVersions

    def run(self, attaching: Attaching) -> list[Judgement]:
        """Run the job, after the one that SAME_AS names, and return each attempt's judgement."""
        spec, folder, reference = self.spec, self.folder, self.reference
        if other := spec.same_as:
            self.context.on_status(f"running its reference, {other.job.id}")
            first = self._attempts(other, self._judge_of(other).as_reference(), attaching)
            shutil.rmtree(folder.reference.path, ignore_errors=True)
            if first[-1].attempt.cause is not Cause.COMPLETED:
                return [as_failure_of(f"its reference {other.job.id}", one) for one in first]
            folder.reference.path.mkdir()
            for number in (one.attempt.number for one in first):
                folder.attempt(number).rename(folder.reference.attempt(number))
            reference = job_reference(first[-1].score.complete, spec.case.checks)
        return self._attempts(spec, self._judge(reference), attaching)

    def judge_values(self, values: StoredValues) -> Judgement:
        return self._judge_of(self.spec).of_repeats(values.repeats(self.spec.case.checks))

    def judge_files(self, old: Result, folder: JobFolder) -> list[Judgement]:
        """Judge the files that an earlier run left in this folder."""
        reference = self.reference
        if other := self.spec.same_as:
            last = Attempt(len(list(folder.reference.path.glob("attempt-*"))), Cause.COMPLETED)
            first = self._judge_of(other).as_reference()(last, folder.reference, None)
            if first.attempt.cause is not Cause.COMPLETED:
                return [as_failure_of(f"its reference {other.job.id}", first)]
            reference = job_reference(first.score.complete, self.spec.case.checks)
        judge = self._judge(reference)
        judged: list[Judgement] = []
        for attempt in old.attempts:
            if judged and not (judged[-1].next_attempt or judged[-1].attempt.cause.is_cluster_fault):
                break  # under today's rules, the job would have ended here
            if attempt.cause.is_of_the_numbers:
                attempt = replace(attempt, cause=Cause.COMPLETED, detail="")
            judged.append(judge(attempt, folder, judged[-1] if judged else None))
        return judged

    def _judge(self, reference: Reference) -> Judge | SidesJudge:
        head = replace(self._judge_of(self.spec), reference=reference)
        base = self.spec.base
        if base is None:
            return head
        theirs = replace(self._judge_of(base).as_reference(), may_lack_metrics=True)
        head = replace(head, reference=commit_reference((), self.spec.case.checks))
        return SidesJudge(theirs, head, golden=reference if reference.exists else None)

    def _judge_of(self, spec: JobSpec) -> Judge:
        signatures = Signatures(spec.cluster.common.fault_signatures)
        return Judge(spec, self.reference, signatures, self.context.stop.is_set)

    def _attempts(self, spec: JobSpec, judge: Judge | SidesJudge, attaching: Attaching) -> list[Judgement]:
        folder, context = self.folder, self.context
        stopper = Stopper(judge, spec.options.fail_fast)
        workload = replace(
            workload_of(spec, self.versions),
            job_id=self.spec.job.id,
            should_stop=stopper,
            attaching=attaching,
        )
        return run_attempts(workload, judge, folder, context)
