"""One job from its submission to its result.json, with the notes that its verdicts do not give."""

from __future__ import annotations

import dataclasses
import datetime
import os
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ci_gen.base.files import write_atomic
from ci_gen.base.text import short_hash
from ci_gen.compare.verdict import Against, Finding
from ci_gen.golden.read import Golden, needs_calibration
from ci_gen.golden.write import candidate_text
from ci_gen.judge.attempt import Judge, Judgement
from ci_gen.judge.output import tail
from ci_gen.launch.definitions import guarding
from ci_gen.launch.prepare import Prepared
from ci_gen.launch.secrets import without_secrets
from ci_gen.plan.case import TestType
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, launch_arguments
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.result import Attempt, Cause, Hardware, Result, Status
from ci_gen.results.summary import summarize
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.interface import Context

_WRONG_NUMBERS = (
    Cause.WRONG_NUMBERS,
    Cause.NOT_REPRODUCIBLE,
    Cause.MISSING_GOLDEN,
    Cause.UNEXPECTED_SUCCESS,
    Cause.STOPPED,
)


def skip(job: Job, options: RunOptions, results: Path, context: Context) -> Result:
    result = dataclasses.replace(_blank(job, options, context, Status.SKIPPED), reason=job.skip or "")
    create_results_folder(results)
    JobFolder.of(results, job.id).write_result(result)
    return result


def launch(prepared: Prepared, results: Path, context: Context) -> Result:
    began, case = time.monotonic(), prepared.work.case
    folder = JobFolder.of(results, prepared.job.id)
    golden = prepared.load_golden()
    reference = golden.reference(case.checks.metrics) if golden else None
    judge = Judge(prepared.work, reference, prepared.signatures, context.stop.is_set)
    create_results_folder(results)
    folder.set_aside()
    for warning in before_running(prepared):
        context.on_status(f"warning: {warning}")
    with guarding(prepared.definitions, prepared.edited_by_script, results) as edits:
        judgements = run_attempts(prepared.workload, judge, folder, context)
    last, judgement = judgements[-1].attempt, judgements[-1]
    status, score = _status(last.cause), judgement.score
    path = prepared.golden_path
    folder.forget_result()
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
        attempts=tuple(one.attempt for one in judgements),
        verdicts=score.verdicts,
        summaries=() if case.lightweight else summarize(score.complete, case.checks),
        inputs=_inputs(prepared, context),
        notes=(
            *score.notes,
            *edits,
            *before_running(prepared),
            *after_running(prepared, judgement, last.cause),
        ),
        log_tail="" if status is Status.PASSED else tail(judgement.telling_log or folder.log(last.number)),
        golden=Path(os.path.relpath(path, context.project)).as_posix() if path else None,
        candidates=tuple(candidates),
        crashed=judgement.crash if candidates else None,
        accept=_accept_command(prepared, golden, judgement) if candidates and not judgement.crash else None,
        hardware=_hardware(prepared, judgement.gpus),
        image=prepared.resources.image,
        seconds=round(time.monotonic() - began, 1),
    )
    result = without_secrets(result, [context.env.get(name, "") for name in prepared.resources.secrets])
    folder.write_result(result)
    return result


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
        commit=context.checkout.commit,
        dirty=context.checkout.dirty,
        options=tuple(options.arguments()),
        job_url=_job_url(context.env),
        finished_at=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _inputs(prepared: Prepared, context: Context) -> str:
    job, case = prepared.job, prepared.work.case
    how = (job.n_repeat, job.time_limit, prepared.cluster.name, prepared.resources.image, case.lightweight)
    return short_hash(repr((context.checkout.digest(), how)), 12)


def _status(cause: Cause) -> Status:
    if cause in _WRONG_NUMBERS:
        return Status.FAILED
    if cause.is_cluster_fault:
        return Status.CLUSTER_FAULT
    return {Cause.COMPLETED: Status.PASSED, Cause.CANCELLED: Status.CANCELLED}.get(cause, Status.CRASHED)


def _reason(status: Status, last: Attempt, not_compared: str | None) -> str:
    if status is Status.PASSED:
        return not_compared or ""
    return last.detail or last.cause.words


def _accept_command(prepared: Prepared, golden: Golden | None, judgement: Judgement) -> str | None:
    score, cause = judgement.score, judgement.attempt.cause
    has_spread = cause is Cause.COMPLETED and len(score.complete) > 1
    can_calibrate = has_spread and golden and needs_calibration(golden, prepared.work.case.checks)
    is_offered = cause is Cause.MISSING_GOLDEN or score.can_be_intended or can_calibrate
    return shlex.join(["ci-gen", "golden", "accept", prepared.job.id]) if is_offered else None


def _hardware(prepared: Prepared, gpus: tuple[str, ...]) -> Hardware:
    platform, cluster = prepared.job.platform, prepared.cluster
    accelerator = platform.accelerator
    if gpus and accelerator and accelerator.smi_name:
        is_platform = all(map(accelerator.is_named_by, gpus))
    else:
        # With nothing to check, only the platform's own cluster vouches; and this machine has no such GPU.
        is_platform = cluster.name == platform.cluster and not (
            accelerator and cluster.traits.is_this_machine
        )
    return Hardware(cluster.name, accelerator.name if accelerator else None, gpus, is_platform)


def _job_url(env: Mapping[str, str]) -> str | None:
    parts = [env.get(name) for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")]
    return env.get("CI_JOB_URL") or ("{}/{}/actions/runs/{}".format(*parts) if all(parts) else None)


def before_running(prepared: Prepared) -> Iterator[str]:
    case, cluster, image = prepared.work.case, prepared.cluster, prepared.resources.image
    is_bare = not cluster.container(image)
    if is_bare and prepared.job.recipe.is_for_container:
        lack = f"cluster '{cluster.name}' sets no 'container'" if image else "the job has no image"
        yield (
            f"the script was written for a container, but {lack}. "
            "It gets a scratch HOME, and can still change the rest of the host"
        )
    elif is_bare and image and not cluster.traits.is_this_machine:
        yield f"the image {image} is not used, since cluster '{cluster.name}' sets no 'container'"
    is_shortened = "LIGHTWEIGHT" in case.settings or "--train-iters" in (
        case.settings.get("MODEL_ARGS") or ()
    )
    if case.lightweight and prepared.job.recipe.command and not is_shortened:
        yield "lightweight mode did not shorten the run; LIGHTWEIGHT in the model config says how to"


def after_running(prepared: Prepared, judgement: Judgement, cause: Cause) -> Iterator[str]:
    job, case, score = prepared.job, prepared.work.case, judgement.score
    if case.kind is TestType.RELEASE and job.n_repeat > 1:
        yield f"a release test runs once, not {job.n_repeat} times"
    elif judgement.is_overwritten:
        yield (
            f"ci-gen saw 1 of {prepared.work.schedule.repeats_expected} repeats, since the script writes "
            "each over the last; the others were judged by the script alone"
        )
    elif cause is Cause.COMPLETED and judgement.repeats != job.n_repeat:
        yield f"it ran {judgement.repeats} instead of {job.n_repeat} repeats, as N_REPEAT told its script"
    if cause is Cause.NOT_REPRODUCIBLE:
        yield "if the test is meant to vary, set 'DETERMINISTIC: false', run it again and accept it"
    incomplete = {
        verdict.against
        for verdict in score.verdicts
        for metric in verdict.failures
        if metric.finding is Finding.INCOMPLETE and not metric.compared
    }
    if Against.GOLDEN in incomplete and not any(values or values.others for values in score.complete):
        if case.checks.source is None:
            yield "write events to $TENSORBOARD_PATH or $OUTPUT_PATH/metrics.jsonl, or set METRIC_SOURCE"
    elif Against.GOLDEN in incomplete and "METRICS" not in case.settings:
        yield f"with no METRICS in the model config, the judged ones are {', '.join(case.checks.metrics)}"
    elif Against.UNINTERRUPTED_RUN in incomplete and job.recipe.command:
        yield "the second run must load from $CHECKPOINT_LOAD_PATH, rewound to RESUME_STEP"
