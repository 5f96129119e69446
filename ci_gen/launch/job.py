"""One job from its submission to its result.json."""

from __future__ import annotations

import dataclasses
import datetime
import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.text import short_hash
from ci_gen.compare.metric import Reference
from ci_gen.golden.read import Golden, needs_calibration
from ci_gen.golden.write import candidate_text
from ci_gen.judge.attempt import Judgement
from ci_gen.judge.output import tail
from ci_gen.launch.inputs import lasting_variables
from ci_gen.launch.measure import Measuring
from ci_gen.launch.notes import after_running, before_running, unlike_golden
from ci_gen.launch.prepare import Prepared
from ci_gen.launch.private_code import with_own_code
from ci_gen.launch.reuse import Store
from ci_gen.launch.secrets import without_secrets
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, launch_arguments
from ci_gen.plan.traits import traits_of
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.names import LOCAL_RUN
from ci_gen.results.result import Attempt, Cause, Hardware, Result, Status
from ci_gen.results.summary import summarize
from ci_gen.submit.interface import Context


def skip(job: Job, options: RunOptions, results: Path, context: Context) -> Result:
    result = dataclasses.replace(_blank(job, options, context, Status.SKIPPED), reason=job.skip or "")
    create_results_folder(results)
    JobFolder.of(results, job.id).write_result(result)
    return result


def launch(prepared: Prepared, results: Path, context: Context, store: Store | None = None) -> Result:
    began, folder = time.monotonic(), JobFolder.of(results, prepared.job.id)
    golden, context = prepared.load_golden(), with_own_code(context, prepared.sides, folder)
    measuring = Measuring(prepared, _reference(golden, prepared), folder, context)
    create_results_folder(results)
    folder.set_aside()
    for warning in before_running(prepared):
        context.on_status(f"warning: {warning}")
    entry = store.find(prepared, context.on_status) if store and not folder.submission_file.exists() else None
    judgements, notes = ([measuring.of_entry(entry)], []) if entry else measuring.run()
    result = _result(measuring, golden, judgements, notes)
    result = dataclasses.replace(result, seconds=round(time.monotonic() - began, 1))
    if entry:
        result = dataclasses.replace(
            result, attempts=(), reused_from=entry.run, saved_gpu_hours=entry.gpu_hours
        )
    if store:
        result = dataclasses.replace(
            result, notes=(*result.notes, *store.keep(prepared, judgements[-1], result))
        )
    return _write(result, judgements[-1], measuring)


def judge_again(prepared: Prepared, results: Path, context: Context) -> Result:
    """Under today's rules and golden. All that it says of the run stays: its commit, pipeline and time."""
    folder, golden = JobFolder.of(results, prepared.job.id), prepared.load_golden()
    if (old := folder.last_result()) is None:
        raise bad_input(f"{prepared.job.id} has no result to judge again", "Run it without --judge-again.")
    measuring = Measuring(prepared, _reference(golden, prepared), folder, context)
    judgements = measuring.judge_again(old)
    note = f"not run again: these files are of {old.finished_at}, so later edits to the code are not tested"
    of_the_run = (
        "run",
        "commit",
        "dirty",
        "inputs",
        "options",
        "reproduce",
        "job_url",
        "finished_at",
        "seconds",
    )
    kept = {name: getattr(old, name) for name in (*of_the_run, "hardware", "image", "settings")}
    result = dataclasses.replace(_result(measuring, golden, judgements, [note]), **kept)
    return _write(result, judgements[-1], measuring)


def _reference(golden: Golden | None, prepared: Prepared) -> Reference | None:
    return golden.reference(prepared.work.case.checks.metrics) if golden else None


def _result(
    measuring: Measuring, golden: Golden | None, judgements: list[Judgement], notes: list[str]
) -> Result:
    prepared, folder, context = measuring.prepared, measuring.folder, measuring.context
    last, judgement, case = judgements[-1].attempt, judgements[-1], prepared.work.case
    status, score, path = _status(last.cause), judgement.score, prepared.golden_path
    measured = () if case.not_compared or prepared.against else score.complete
    is_acceptable = measured and not (judgement.crash or prepared.sides)
    return dataclasses.replace(
        _blank(prepared.job, prepared.options, context, status),
        cause=last.cause,
        reason=_reason(status, last, case.not_compared),
        compared=bool(score.verdicts) and not case.not_compared,
        n_repeat=len(judgement.repeats) if status is Status.PASSED else prepared.work.schedule.n_repeat,
        attempts=tuple(one.attempt for one in judgements),
        verdicts=score.verdicts,
        summaries=() if case.lightweight else summarize(score.complete, case.checks),
        inputs=_inputs(prepared, context),
        notes=(
            *score.notes,
            *notes,
            *before_running(prepared),
            *after_running(prepared, judgement, last.cause),
            *(unlike_golden(golden, prepared, judgement) if golden and status is not Status.PASSED else ()),
        ),
        log_tail="" if status is Status.PASSED else tail(judgement.telling_log or folder.log(last.number)),
        golden=Path(os.path.relpath(path, context.project)).as_posix() if path else None,
        against=prepared.against,
        candidates=tuple(folder.candidate(number).name for number in range(1, len(measured) + 1)),
        stopped=judgement.is_stopped,
        crashed=judgement.crash if measured else None,
        accept=_accept_command(prepared, golden, judgement) if is_acceptable else None,
        hardware=_hardware(prepared, judgement),
        image=prepared.resources.image,
        settings=traits_of(prepared.job, case, prepared.resources.image),
    )


def _write(result: Result, judgement: Judgement, measuring: Measuring) -> Result:
    prepared, folder, env = measuring.prepared, measuring.folder, measuring.context.env
    folder.forget_result()
    for name, values in zip(result.candidates, judgement.score.complete, strict=False):
        write_atomic(folder.path / name, candidate_text(values, prepared.work.case.checks))
    secrets = (name for one in (prepared, prepared.same_as) if one for name in one.resources.secrets)
    result = without_secrets(result, [env.get(name, "") for name in secrets])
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
    golden = prepared.golden_path and read_text(prepared.golden_path)  # git may not track it yet
    # A person sets variables to try things out. Those of a CI's runners differ, and would hide a flaky test.
    variables = sorted(lasting_variables(context.env).items()) if context.run == LOCAL_RUN else []
    return short_hash(repr((context.checkout.digest(), how, golden, variables)), 12)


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


def _accept_command(prepared: Prepared, golden: Golden | None, judgement: Judgement) -> str | None:
    score, cause = judgement.score, judgement.attempt.cause
    has_spread = cause is Cause.COMPLETED and len(score.complete) > 1
    can_calibrate = has_spread and golden and needs_calibration(golden, prepared.work.case.checks)
    is_offered = cause is Cause.MISSING_GOLDEN or score.can_be_intended or can_calibrate
    return shlex.join(["ci-gen", "golden", "accept", prepared.job.id]) if is_offered else None


def _hardware(prepared: Prepared, judgement: Judgement) -> Hardware:
    platform, cluster, gpus = prepared.job.platform, prepared.cluster, judgement.gpus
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
