"""One job from its submission to its result.json."""

from __future__ import annotations

import dataclasses
import datetime
import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.attempt import Attempt, Cause
from ci_gen.base.files import write_atomic
from ci_gen.base.git import head_commit
from ci_gen.base.scalars import as_texts
from ci_gen.base.workload import Resources, Site
from ci_gen.golden.candidate import candidate_text
from ci_gen.golden.files import Golden, needs_calibration
from ci_gen.launch import advice
from ci_gen.launch import attempts as attempt_loop
from ci_gen.launch.contract import Context, Review
from ci_gen.launch.definitions import guarding
from ci_gen.launch.judging.judge import Judge
from ci_gen.launch.judging.traces import tail
from ci_gen.launch.preparation import Prepared
from ci_gen.launch.signatures import Signatures
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, launch_arguments
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.result import Hardware, Result, Status

_WRONG_NUMBERS = (Cause.WRONG_NUMBERS, Cause.NOT_REPRODUCIBLE, Cause.MISSING_GOLDEN, Cause.UNEXPECTED_SUCCESS)


@dataclass(frozen=True)
class _Workload:
    prepared: Prepared
    judge: Judge

    @property
    def job_id(self) -> str:
        return self.prepared.job.id

    @property
    def resources(self) -> Resources:
        return self.prepared.resources

    def script(self, site: Site) -> str:
        return self.prepared.script(site)

    def review(self, attempt: Attempt, output: Path) -> Review:
        return self.judge.review(attempt, output)


def dry_run(prepared: Prepared, results: Path, context: Context) -> str:
    workload = _Workload(prepared, _judge(prepared, None))
    return attempt_loop.dry_run(workload, prepared.cluster, JobFolder.of(results, prepared.job.id), context)


def skip(job: Job, options: RunOptions, results: Path, context: Context) -> Result:
    result = dataclasses.replace(_blank(job, options, context, Status.SKIPPED), reason=job.skip or "")
    create_results_folder(results)
    JobFolder.of(results, job.id).write_result(result)
    return result


def launch(prepared: Prepared, results: Path, context: Context) -> Result:
    began, case = time.monotonic(), prepared.work.case
    folder = JobFolder.of(results, prepared.job.id)
    judge = _judge(prepared, prepared.load_golden())
    create_results_folder(results)
    folder.forget_result()
    for warning in advice.before_running(prepared):
        context.on_status(f"warning: {warning}")
    with guarding(prepared.definitions, prepared.edited_by_script, results) as edits:
        attempts = attempt_loop.run_attempts(_Workload(prepared, judge), prepared.cluster, folder, context)
    last, judgement = attempts[-1], judge.latest
    status, score = _status(last.cause), judgement.score
    path = prepared.golden_path
    golden = Path(os.path.relpath(path, context.root)).as_posix() if path else None
    candidates = []
    for number, values in enumerate(() if case.not_compared else score.complete, 1):
        write_atomic(folder.candidate(number), candidate_text(values, case.checks))
        candidates.append(folder.candidate(number).name)
    result = dataclasses.replace(
        _blank(prepared.job, prepared.options, context, status),
        cause=last.cause,
        reason=_reason(status, last, case.not_compared),
        compared=bool(score.verdicts) and not case.not_compared,
        n_repeat=judgement.repeats if status is Status.PASSED else prepared.work.schedule.n_repeat,
        attempts=attempts,
        verdicts=score.verdicts,
        notes=(
            *score.notes,
            *edits,
            *advice.before_running(prepared),
            *advice.after_running(prepared, judgement, last.cause),
        ),
        log_tail="" if status is Status.PASSED else tail(judgement.telling_log or folder.log(last.number)),
        golden=golden,
        candidates=tuple(candidates),
        crashed=judgement.crash if candidates else None,
        accept=_accept_command(prepared, judge, last.cause) if candidates and not judgement.crash else None,
        hardware=_hardware(prepared, judgement.gpus),
        seconds=round(time.monotonic() - began, 1),
    )
    folder.write_result(result)
    return result


def _judge(prepared: Prepared, golden: Golden | None) -> Judge:
    return Judge(
        prepared.work, golden, Signatures(as_texts(prepared.cluster.settings.get("fault_signatures")))
    )


def _blank(job: Job, options: RunOptions, context: Context, status: Status) -> Result:
    return Result(
        id=job.id,
        status=status,
        run=context.run,
        scope=job.scope,
        blocking=job.blocking,
        quarantine=str(job.block.quarantine) if job.block.quarantine else None,
        n_repeat=job.n_repeat,
        reproduce=shlex.join(["ci-gen", "launch", *launch_arguments(job, options)]),
        commit=head_commit(context.root),
        job_url=_job_url(context.env),
        finished_at=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _status(cause: Cause) -> Status:
    if cause in _WRONG_NUMBERS:
        return Status.FAILED
    if cause.is_cluster_fault:
        return Status.CLUSTER_FAULT
    return {Cause.COMPLETED: Status.PASSED, Cause.CANCELLED: Status.CANCELLED}.get(cause, Status.CRASHED)


def _reason(status: Status, last: Attempt, not_compared: str | None) -> str:
    if status is Status.PASSED:
        return not_compared or ""
    return last.detail or last.cause.value.replace("_", " ")


def _accept_command(prepared: Prepared, judge: Judge, cause: Cause) -> str | None:
    score, golden = judge.latest.score, judge.scorer.golden
    is_new = cause is Cause.MISSING_GOLDEN
    can_calibrate = cause is Cause.COMPLETED and golden and len(score.complete) > 1
    if (
        is_new
        or score.can_be_intended
        or (can_calibrate and golden and needs_calibration(golden, judge.case.checks))
    ):
        return shlex.join(["ci-gen", "golden", "accept", prepared.job.id])
    return None


def _hardware(prepared: Prepared, gpus: tuple[str, ...]) -> Hardware:
    platform, cluster = prepared.job.platform, prepared.cluster
    accelerator = platform.accelerator
    if gpus and accelerator and accelerator.smi_name:
        is_platform = all(map(accelerator.is_named_by, gpus))
    else:
        # With nothing to check, only the platform's own cluster vouches; and this machine has no such GPU.
        is_platform = cluster.name == platform.cluster and not (accelerator and cluster.type == "local")
    return Hardware(cluster.name, accelerator.name if accelerator else None, gpus, is_platform)


def _job_url(env: Mapping[str, str]) -> str | None:
    parts = [env.get(name) for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")]
    return env.get("CI_JOB_URL") or ("{}/{}/actions/runs/{}".format(*parts) if all(parts) else None)
