"""Submits a job, and has its attempts judged against its reference.

The reference is a golden, the job that SAME_AS names, or the same job at the base commit of --against.
"""

from __future__ import annotations

import functools
import shutil
from dataclasses import dataclass, replace

from ci_gen.compare.reference import Reference
from ci_gen.judge.against import SidesJudge, as_failure_of
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.early_stop import Stopper
from ci_gen.judge.log_signatures import Signatures
from ci_gen.judge.other_runs import commit_reference, job_reference
from ci_gen.launch.code_versions import CodeVersions
from ci_gen.launch.stored_values import StoredValues
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Result
from ci_gen.runscript.job_script import run_script
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.interface import AttachInputs, SubmitContext, Workload


def workload_of(spec: JobSpec, versions: CodeVersions | None = None) -> Workload:
    """Return what the attempt loop needs to submit the job."""
    copy = None
    if versions:
        copy = versions.copy_request(spec)
    script = functools.partial(run_script, spec)
    return Workload(spec.job.id, spec.cluster, spec.resources, script, copy=copy)


@dataclass(frozen=True)
class JobRunner:
    """Gets the judgements of one job: by running it, from an earlier run's files, or from stored values."""

    spec: JobSpec
    reference: Reference  # its golden, unless the job has none or is a probe of a bisection
    folder: JobFolder
    context: SubmitContext
    versions: CodeVersions

    def run(self, attaching: AttachInputs) -> list[Judgement]:
        """Run the job, after the one that SAME_AS names, and return each attempt's judgement."""
        reference = self.reference
        same_as = self.spec.same_as
        if same_as:
            self.context.on_status(f"running its reference, {same_as.job.id}")
            judgements = self._run_attempts(same_as, self._judge_as_reference(same_as), attaching)
            shutil.rmtree(self.folder.reference.path, ignore_errors=True)
            last = judgements[-1]
            if last.attempt.cause is not Cause.COMPLETED:
                return _as_failures_of(same_as, judgements)
            self._move_to_reference_folder(judgements)
            reference = job_reference(last.score.complete, self.spec.case.checks)
        return self._run_attempts(self.spec, self._judge_against(reference), attaching)

    def judge_stored_values(self, values: StoredValues) -> Judgement:
        """Judge the values that an earlier run measured."""
        repeats = values.repeats(self.spec.case.checks)
        return self._plain_judge(self.spec).judge_repeats(repeats)

    def judge_files(self, old: Result, folder: JobFolder) -> list[Judgement]:
        """Judge the files that the attempts of an earlier result left in this folder."""
        reference = self.reference
        same_as = self.spec.same_as
        if same_as:
            attempt_count = len(list(folder.reference.path.glob("attempt-*")))
            last_attempt = Attempt(attempt_count, Cause.COMPLETED)
            reference_judge = self._judge_as_reference(same_as)
            judgement = reference_judge(last_attempt, folder.reference, None)
            if judgement.attempt.cause is not Cause.COMPLETED:
                return _as_failures_of(same_as, [judgement])
            reference = job_reference(judgement.score.complete, self.spec.case.checks)

        judge = self._judge_against(reference)
        judgements = []
        previous = None
        for attempt in old.attempts:
            if attempt.cause.is_failed_check:
                # The run itself ended well, and only the old verdict failed it.
                attempt = replace(attempt, cause=Cause.COMPLETED, detail="")
            judgement = judge(attempt, folder, previous)
            judgements.append(judgement)
            if not judgement.next_attempt and not judgement.attempt.cause.is_cluster_fault:
                break  # Under today's rules, the job would have ended here.
            previous = judgement
        return judgements

    def _run_attempts(
        self, spec: JobSpec, judge: Judge | SidesJudge, attaching: AttachInputs
    ) -> list[Judgement]:
        """Submit `spec`, which is this job or its reference, under this job's id until it is decided."""
        workload = replace(
            workload_of(spec, self.versions),
            job_id=self.spec.job.id,
            should_stop=Stopper(judge, spec.options.fail_fast),
            attaching=attaching,
        )
        return run_attempts(workload, judge, self.folder, self.context)

    def _move_to_reference_folder(self, judgements: list[Judgement]) -> None:
        """Move the reference job's attempts out of the way of the job's own."""
        folder = self.folder
        folder.reference.path.mkdir()
        for judgement in judgements:
            number = judgement.attempt.number
            folder.attempt(number).rename(folder.reference.attempt(number))

    def _judge_against(self, reference: Reference) -> Judge | SidesJudge:
        """Return the judge of the job's own attempts. Under --against, it judges both sides."""
        judge = self._plain_judge(self.spec)
        base = self.spec.base
        if base is None:
            return replace(judge, reference=reference)

        base_judge = replace(self._judge_as_reference(base), may_lack_metrics=True)
        # The runs of the base become its reference once they are there.
        head_judge = replace(judge, reference=commit_reference((), self.spec.case.checks))
        golden = reference if reference.exists else None
        return SidesJudge(base_judge, head_judge, golden=golden)

    def _judge_as_reference(self, spec: JobSpec) -> Judge:
        """Return a judge that checks only whether the runs of `spec` can serve as a reference."""
        return self._plain_judge(spec).as_reference()

    def _plain_judge(self, spec: JobSpec) -> Judge:
        signatures = Signatures(spec.cluster.common.fault_signatures)
        return Judge(spec, self.reference, signatures, self.context.stop.is_set)


def _as_failures_of(same_as: JobSpec, judgements: list[Judgement]) -> list[Judgement]:
    """Return a reference job's judgements as the job's own, saying that it was the reference that failed."""
    name = f"its reference {same_as.job.id}"
    return [as_failure_of(name, judgement) for judgement in judgements]
