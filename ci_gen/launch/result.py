"""Builds a job's result from its judgements, and writes result.json and the candidates for a new golden."""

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
from ci_gen.launch.measure import JobRunner
from ci_gen.launch.notes import environment_notes, outcome_notes, retry_notes, settings_warnings
from ci_gen.launch.redact_results import without_secrets
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import TestType
from ci_gen.plan.image_code import runs_code_of_image
from ci_gen.plan.job import Job
from ci_gen.plan.job_settings import traits_of
from ci_gen.plan.options import RunOptions, launch_arguments
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import ALL_VARIABLES, RUN_NAME, Inputs
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Cause, Criteria, Hardware, Result, Status
from ci_gen.results.summary import summarize
from ci_gen.submit.interface import SubmitContext


def blank_result(
    job: Job, options: RunOptions, status: Status, context: SubmitContext, planner: InputPlanner
) -> Result:
    """Return a result that says only which job this is, and when and on which code it ended."""
    now = datetime.datetime.now(datetime.timezone.utc)
    quarantine = None
    if job.block.quarantine:
        quarantine = str(job.block.quarantine)
    return Result(
        id=job.id,
        status=status,
        run=context.run,
        scope=job.scope,
        blocking=job.blocking,
        quarantine=quarantine,
        n_repeat=job.n_repeat,
        reproduce=shlex.join(["ci-gen", "launch", *launch_arguments(job, options)]),
        commit=planner.snapshot.commit,
        dirty=planner.is_dirty,
        snapshot=planner.snapshot.id,
        options=tuple(options.arguments()),
        job_url=_ci_job_url(context.env),
        finished_at=now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        finished_ms=now.microsecond // 1000,
    )


def judged_result(
    runner: JobRunner,
    planner: InputPlanner,
    golden: Golden | None,
    judgements: Sequence[Judgement],
    environment: Environment,
) -> Result:
    """Return the result of a job, given the judgement of each of its attempts. The last one decides."""
    spec = runner.spec
    case = spec.case
    last = judgements[-1]
    status = _status_of(last.attempt.cause)

    not_compared_reason = case.not_compared
    if spec.base and not last.shared_change:
        golden = None  # The base took its place.
    elif spec.base and golden is None:
        not_compared_reason = last.shared_change  # Only a golden could show that change.

    notes = [
        *retry_notes(spec, judgements),
        *last.score.notes,
        *settings_warnings(spec),
        *outcome_notes(spec, last),
    ]
    if status is Status.PASSED:
        reason = not_compared_reason or ""
        n_repeat = last.planned_repeats
        log_tail = ""
    else:
        reason = last.attempt.detail or last.attempt.cause.words
        n_repeat = spec.schedule.n_repeat
        log_tail = failure_excerpt(last.failed_task_log or runner.folder.log(last.attempt.number))
        if golden:
            notes += environment_notes(golden, spec, last, environment)

    golden_name = None
    if golden and spec.golden_path:
        golden_name = Path(os.path.relpath(spec.golden_path, runner.context.project)).as_posix()

    result = replace(
        blank_result(spec.job, spec.options, status, runner.context, planner),
        cause=last.attempt.cause,
        reason=reason,
        compared=bool(last.score.verdicts) and not not_compared_reason,
        n_repeat=n_repeat,
        attempts=tuple(judgement.attempt for judgement in judgements),
        verdicts=last.score.verdicts,
        summaries=() if case.lightweight else summarize(last.score.complete, case.checks),
        judged_by=planner.criteria(spec),
        notes=tuple(notes),
        log_tail=log_tail,
        golden=golden_name,
        against=spec.against,
        stopped=last.is_stopped,
        can_run_other_commits=planner.snapshot.commit is not None and _can_run_other_commits(spec),
        hardware=_hardware(spec, last),
        image=spec.image,
        environment=environment,
        settings=traits_of(spec.job, case, spec.image),
    )
    return _with_candidates(result, spec, runner.folder, golden, last)


def outcome_digest(
    inputs: Inputs, environment: Environment, criteria: Criteria, planner: InputPlanner, run: str
) -> str:
    """Return a digest shared by runs that should have the same outcome, by which flaky tests are found."""
    code_digest = inputs.code.digest
    if inputs.code.is_ci_checkout:
        code_digest = planner.tracked_digest
    settings = {name: digest for name, digest in inputs.settings.items() if name != RUN_NAME}
    # A person sets variables to try things out. Those of a CI's runners differ, and would hide a flaky test.
    variables_digest = None
    if run == LOCAL_RUN:
        variables_digest = inputs.variables.get(ALL_VARIABLES)
    parts = (code_digest, settings, variables_digest, environment.digest(), criteria)
    return short_hash(repr(parts), 12)


def write_result(result: Result, judgement: Judgement, runner: JobRunner) -> Result:
    """Write the result and its candidates to the job's folder. Return it as written, without secrets."""
    spec = runner.spec
    folder = runner.folder
    folder.forget_result()
    for name, values in zip(result.candidates, _candidate_runs(judgement, spec), strict=False):
        write_atomic(folder.path / name, candidate_text(values, spec.case.checks))

    secret_values = []
    for submitted in spec.with_reference:
        for name in submitted.secrets:
            secret_values.append(runner.context.env.get(name, ""))
    result = without_secrets(result, secret_values)
    folder.write_result(result)
    return result


def _status_of(cause: Cause) -> Status:
    if cause.is_failed_check:
        return Status.FAILED
    if cause.is_cluster_fault:
        return Status.CLUSTER_FAULT
    if cause is Cause.COMPLETED:
        return Status.PASSED
    if cause is Cause.CANCELLED:
        return Status.CANCELLED
    return Status.CRASHED


def _with_candidates(
    result: Result, spec: JobSpec, folder: JobFolder, golden: Golden | None, judgement: Judgement
) -> Result:
    """Return the result with the names of its candidates, and the command that accepts them, if any."""
    if spec.case.not_compared or spec.against:
        return result
    count = len(_candidate_runs(judgement, spec))
    if count == 0:
        return result

    names = tuple(folder.candidate(number).name for number in range(1, count + 1))
    accept_command = None
    if _should_offer_accept(spec, golden, judgement, count):
        accept_command = shlex.join(["ci-gen", "golden", "accept", spec.job.id])
    return replace(result, candidates=names, crashed=judgement.crash, accept=accept_command)


def _candidate_runs(judgement: Judgement, spec: JobSpec) -> Sequence[Measurements]:
    """Return the runs that a new golden could be made from."""
    if judgement.confirmation:
        return typical_runs(judgement.confirmation, judgement.score.complete, spec.case.checks)
    return judgement.score.complete


def _should_offer_accept(
    spec: JobSpec, golden: Golden | None, judgement: Judgement, candidate_count: int
) -> bool:
    """Return whether `golden accept` would help: to create the golden, to update it, or to calibrate it."""
    if judgement.crash or spec.is_isolated:
        return False
    cause = judgement.attempt.cause
    if cause is Cause.MISSING_GOLDEN or judgement.score.can_be_intended:
        return True
    if golden and cause is Cause.COMPLETED and candidate_count > 1:
        return bool(needs_calibration(golden, spec.case.checks))
    return False


def _can_run_other_commits(spec: JobSpec) -> bool:
    """Return whether `explain` and `bisect` could give this job a copy of another commit's code."""
    if spec.case.kind is TestType.RELEASE or spec.runs_script_setup:
        return False
    return not runs_code_of_image(spec.cluster)


def _hardware(spec: JobSpec, judgement: Judgement) -> Hardware:
    accelerator = spec.job.platform.accelerator
    accelerator_name = accelerator.name if accelerator else None
    is_platform = _ran_on_platform(spec, judgement.gpus)
    return Hardware(spec.cluster.name, accelerator_name, judgement.gpus, is_platform, judgement.driver)


def _ran_on_platform(spec: JobSpec, detected_gpus: Sequence[str]) -> bool:
    """Return whether the job had the hardware that its platform stands for."""
    platform = spec.job.platform
    accelerator = platform.accelerator
    if detected_gpus and accelerator and accelerator.smi_name:
        return all(accelerator.is_named_by(gpu) for gpu in detected_gpus)
    if accelerator and spec.cluster.traits.is_this_machine:
        return False  # Nothing shows that this machine has such a GPU.
    # With nothing to check, only the platform's own cluster is trusted to have it.
    return spec.cluster.name == platform.cluster


def _ci_job_url(env: Mapping[str, str]) -> str | None:
    """Return the address of the GitLab job or the GitHub run that the launcher is part of."""
    gitlab_url = env.get("CI_JOB_URL")
    if gitlab_url:
        return gitlab_url
    server = env.get("GITHUB_SERVER_URL")
    repository = env.get("GITHUB_REPOSITORY")
    run = env.get("GITHUB_RUN_ID")
    if server and repository and run:
        return f"{server}/{repository}/actions/runs/{run}"
    return None
