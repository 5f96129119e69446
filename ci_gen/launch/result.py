"""Builds a job's result.json from its judgements, and writes it with its candidates."""

from __future__ import annotations

import datetime
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.files import write_atomic
from ci_gen.base.text import short_hash
from ci_gen.golden.read import Golden, needs_calibration
from ci_gen.golden.write import candidate_text
from ci_gen.judge.attempt import Judgement
from ci_gen.judge.confirmation import typical_runs
from ci_gen.judge.logs import failure_excerpt
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.measure import Measuring
from ci_gen.launch.notes import after_running, before_running, of_attempts, unlike_golden
from ci_gen.launch.secrets import without_secrets
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import TestType
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, launch_arguments
from ci_gen.plan.resolved import traits_of
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.inputs import ALL_VARIABLES, RUN_NAME, Inputs
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Attempt, Cause, Criteria, Hardware, Result, Status
from ci_gen.results.summary import summarize
from ci_gen.submit.interface import SubmitContext


def blank_result(
    job: Job, options: RunOptions, status: Status, context: SubmitContext, planner: InputPlanner
) -> Result:
    """Return a result that says only which job this is, and when and on which code it ended."""
    now = datetime.datetime.now(datetime.timezone.utc)
    return Result(
        id=job.id,
        status=status,
        run=context.run,
        scope=job.scope,
        blocking=job.blocking,
        quarantine=str(job.block.quarantine) if job.block.quarantine else None,
        n_repeat=job.n_repeat,
        reproduce=shlex.join(["ci-gen", "launch", *launch_arguments(job, options)]),
        commit=planner.snapshot.commit,
        dirty=planner.is_dirty,
        snapshot=planner.snapshot.id,
        options=tuple(options.arguments()),
        job_url=_job_url(context.env),
        finished_at=now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        finished_ms=now.microsecond // 1000,
    )


def judged_result(
    measuring: Measuring,
    planner: InputPlanner,
    golden: Golden | None,
    judgements: Sequence[Judgement],
    environment: Environment,
) -> Result:
    """Return the result that the judgements of a job's attempts come to."""
    spec, folder, context = measuring.spec, measuring.folder, measuring.context
    judgement, case = judgements[-1], spec.case
    last, score = judgement.attempt, judgement.score
    status = _status(last.cause)
    has_passed = status is Status.PASSED

    not_compared = case.not_compared
    if spec.base and not judgement.shared_change:
        golden = None  # the base took its place
    elif spec.base and golden is None:
        not_compared = judgement.shared_change
    measured = () if case.not_compared or spec.against else _candidates(judgement, spec)
    is_acceptable = measured and not (judgement.crash or spec.is_isolated)

    notes = [
        *of_attempts(spec, judgements),
        *score.notes,
        *before_running(spec),
        *after_running(spec, judgement, last.cause),
    ]
    if golden and not has_passed:
        notes += unlike_golden(golden, spec, judgement, environment)
    golden_name = None
    if golden and spec.golden_path:
        golden_name = Path(os.path.relpath(spec.golden_path, context.project)).as_posix()
    return replace(
        blank_result(spec.job, spec.options, status, context, planner),
        cause=last.cause,
        reason=_reason(status, last, not_compared),
        compared=bool(score.verdicts) and not not_compared,
        n_repeat=judgement.planned_repeats if has_passed else spec.schedule.n_repeat,
        attempts=tuple(one.attempt for one in judgements),
        verdicts=score.verdicts,
        summaries=() if case.lightweight else summarize(score.complete, case.checks),
        judged_by=planner.criteria(spec),
        notes=tuple(notes),
        log_tail="" if has_passed else failure_excerpt(judgement.telling_log or folder.log(last.number)),
        golden=golden_name,
        against=spec.against,
        candidates=tuple(folder.candidate(number).name for number in range(1, len(measured) + 1)),
        stopped=judgement.is_stopped,
        crashed=judgement.crash if measured else None,
        accept=_accept_command(spec, golden, judgement) if is_acceptable else None,
        can_run_other_commits=planner.snapshot.commit is not None and _can_run_other_commits(spec),
        hardware=_hardware(spec, judgement),
        image=spec.image,
        environment=environment,
        settings=traits_of(spec.job, case, spec.image),
    )


def outcome_digest(
    inputs: Inputs, environment: Environment, criteria: Criteria, planner: InputPlanner, run: str
) -> str:
    """Return what runs share whose outcomes should be the same. The history finds flaky tests by it."""
    code = planner.tracked_digest if inputs.code.is_ci_checkout else inputs.code.digest
    settings = {name: digest for name, digest in inputs.settings.items() if name != RUN_NAME}
    # A person sets variables to try things out. Those of a CI's runners differ, and would hide a flaky test.
    variables = inputs.variables.get(ALL_VARIABLES) if run == LOCAL_RUN else None
    return short_hash(repr((code, settings, variables, environment.digest(), criteria)), 12)


def write_result(result: Result, judgement: Judgement, measuring: Measuring) -> Result:
    """Write the result and its candidates to the job's folder. Return it as written, without secrets."""
    spec, folder, env = measuring.spec, measuring.folder, measuring.context.env
    folder.forget_result()
    for name, values in zip(result.candidates, _candidates(judgement, spec), strict=False):
        write_atomic(folder.path / name, candidate_text(values, spec.case.checks))
    secrets = [env.get(name, "") for one in spec.with_reference for name in one.secrets]
    result = without_secrets(result, secrets)
    folder.write_result(result)
    return result


def _candidates(judgement: Judgement, spec: JobSpec) -> Sequence[Measurements]:
    if judgement.confirmation:
        return typical_runs(judgement.confirmation, judgement.score.complete, spec.case.checks)
    return judgement.score.complete


def _status(cause: Cause) -> Status:
    if cause.is_of_the_numbers:
        return Status.FAILED
    if cause.is_cluster_fault:
        return Status.CLUSTER_FAULT
    return {Cause.COMPLETED: Status.PASSED, Cause.CANCELLED: Status.CANCELLED}.get(cause, Status.CRASHED)


def _reason(status: Status, last: Attempt, not_compared: str | None) -> str:
    if status is Status.PASSED:
        return not_compared or ""
    return last.detail or last.cause.words


def _accept_command(spec: JobSpec, golden: Golden | None, judgement: Judgement) -> str | None:
    score, cause = judgement.score, judgement.attempt.cause
    has_spread = cause is Cause.COMPLETED and len(_candidates(judgement, spec)) > 1
    can_calibrate = has_spread and golden and needs_calibration(golden, spec.case.checks)
    is_offered = cause is Cause.MISSING_GOLDEN or score.can_be_intended or can_calibrate
    return shlex.join(["ci-gen", "golden", "accept", spec.job.id]) if is_offered else None


def _can_run_other_commits(spec: JobSpec) -> bool:
    """Say whether `explain` and `bisect` could give this job a copy of another commit's code."""
    return spec.case.kind is not TestType.RELEASE and not spec.runs_script_setup


def _hardware(spec: JobSpec, judgement: Judgement) -> Hardware:
    platform, cluster, gpus = spec.job.platform, spec.cluster, judgement.gpus
    accelerator = platform.accelerator
    if gpus and accelerator and accelerator.smi_name:
        is_platform = all(map(accelerator.is_named_by, gpus))
    else:
        # With nothing to check, only the platform's own cluster vouches; and this machine has no such GPU.
        is_platform = cluster.name == platform.cluster and not (
            accelerator and cluster.traits.is_this_machine
        )
    return Hardware(
        cluster.name, accelerator.name if accelerator else None, gpus, is_platform, judgement.driver
    )


def _job_url(env: Mapping[str, str]) -> str | None:
    parts = [env.get(name) for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")]
    return env.get("CI_JOB_URL") or ("{}/{}/actions/runs/{}".format(*parts) if all(parts) else None)
