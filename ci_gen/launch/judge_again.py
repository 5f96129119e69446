"""--judge-again: judges the newest run that had today's inputs under today's rules, and runs nothing."""

from __future__ import annotations

import logging
from dataclasses import replace

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.files import read_text
from ci_gen.base.text import list_some
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.job import Launcher, PlannedJob
from ci_gen.launch.measure import JobRunner
from ci_gen.launch.result import judged_result, outcome_digest, write_result
from ci_gen.launch.stored_values import StoredValues
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import Record, keep_latest, records_of, show_run_files
from ci_gen.results.result import Result, Status
from ci_gen.submit.interface import SubmitContext

logger = logging.getLogger(__name__)

# The fields of a result that describe the run itself, which a new verdict does not change.
_FIELDS_OF_THE_RUN = (
    "run",
    "commit",
    "dirty",
    "snapshot",
    "job_inputs",
    "changed_while_running",
    "options",
    "reproduce",
    "job_url",
    "finished_at",
    "finished_ms",
    "seconds",
    "hardware",
    "image",
    "settings",
    "reused_from",
    "reused_commit",
    "reused_finished_at",
    "saved_gpu_hours",
)
_HINT = "Run it without --judge-again."


def choose_record(
    job: Job, options: RunOptions, base: str | None, folder: JobFolder, planner: InputPlanner
) -> Record:
    """Return the job's newest record that had these options and today's inputs. Raise if there is none.

    `base` is the commit that --against names.
    """
    if folder.submission_file.exists():
        raise bad_input(
            f"{job.id} cannot be judged again while it is submitted", "Wait, or use 'ci-gen cancel'."
        )

    refusal_reason = None  # that of the newest record, unless an unfinished run ends the search
    newest_reused = None
    for record in records_of(folder):
        result = record.result
        mismatch = _why_not_matching(result, options, base, planner)
        if mismatch:
            logger.debug("%s: passing over the record of %s: %s", job.id, result.finished_at, mismatch)
            refusal_reason = refusal_reason or mismatch
        elif result.reused_from is not None:
            # Go on looking for the run that measured the values, which has more of them.
            newest_reused = newest_reused or record
        elif result.stopped:
            refusal_reason = "its last run was stopped early"
            break
        elif result.status is Status.CRASHED:
            refusal_reason = "its last run ended as crashed"
            break
        elif record.has_output:
            return record
        else:
            refusal_reason = refusal_reason or "its last run left no files here"

    if newest_reused:
        return newest_reused
    if refusal_reason:
        planner.resolver.resolve(job, options)  # If the test cannot be read, that is the better error.
        raise _refusal(job.id, refusal_reason)
    raise bad_input(f"{job.id} has no result to judge again", _HINT)


def _why_not_matching(
    result: Result, options: RunOptions, base: str | None, planner: InputPlanner
) -> str | None:
    """Return why the result is not of a run with these options and today's inputs, or None if it is."""
    if result.status in (Status.SKIPPED, Status.CANCELLED, Status.CLUSTER_FAULT):
        return f"its last run ended as {result.status.value}"
    if not _had_options(result, options, base):
        return f"its last run had other options: {result.reproduce}"
    if result.was_edited_meanwhile:
        return f"{list_some(result.changed_while_running, 3)} changed during its last run"
    changes = planner.differences_from_now(result)
    if changes:
        return f"its last run had other inputs; what changed: {changes}"
    return None


def _had_options(result: Result, options: RunOptions, base: str | None) -> bool:
    """Return whether the result had each option that is given now. One that is not given may differ."""
    recorded = RunOptions.from_arguments(result.options)
    recorded_base = result.against if recorded.against else None
    if recorded_base != base:
        return False
    if recorded.enable_lightweight_mode != options.enable_lightweight_mode:
        return False

    recorded = replace(recorded, n_repeat=recorded.n_repeat or result.n_repeat)
    # --against was compared above, by its commit. The other two have no effect on the values.
    given = replace(options, against="", fail_fast=False, no_reuse=False)
    for name, value in vars(given).items():
        if value and value != getattr(recorded, name):
            return False
    return True


def judge_again(job: PlannedJob, record: Record, launcher: Launcher, context: SubmitContext) -> Result:
    """Write and return a new result for the job: the record's run, with a new verdict."""
    spec = job.spec
    old = record.result
    folder = JobFolder.of(launcher.results, spec.job.id)
    if old.against != spec.against:
        raise _refusal(old.id, f"its last run was compared with {old.against or 'its golden'}")

    logger.debug("%s: judging the record of %s again", old.id, old.finished_at)
    runner = JobRunner(spec, job.reference, record.folder, context, launcher.versions)
    judgements = _judge_record(record, runner)
    result = judged_result(runner, launcher.planner, job.golden, judgements, old.environment)
    if result.status not in (Status.PASSED, Status.FAILED):
        raise _refusal(old.id, f"its files do not fit the test as it is now ({result.reason})")
    result = _with_run_of(old, result, spec, launcher.planner)

    keep_latest(folder)
    folder.set_aside()
    show_run_files(record, folder)
    result = write_result(result, judgements[-1], replace(runner, folder=folder))
    launcher.prune(folder)
    return result


def _judge_record(record: Record, runner: JobRunner) -> list[Judgement]:
    """Judge the record's output files, or its stored values if it had reused those."""
    if record.result.reused_from is None:
        return runner.judge_files(record.result, record.folder)
    try:
        values = StoredValues.parse(read_text(record.folder.reused_values))
    except (InputError, ValueError):
        raise _refusal(record.result.id, "its values were reused, and are no longer here") from None
    if not values.can_be_judged_by(runner.spec.case.checks):
        raise _refusal(record.result.id, "its values were reused, and only the judged metrics were kept")
    return [runner.judge_stored_values(values)]


def _with_run_of(old: Result, new: Result, spec: JobSpec, planner: InputPlanner) -> Result:
    """Return the new result with all that the old one says about the run itself."""
    notes = [f"judged again without a new run; the values were measured at {old.finished_at}"]
    digest = old.inputs
    if old.job_inputs:
        digest = outcome_digest(old.job_inputs, old.environment, planner.criteria(spec), planner, old.run)
    else:
        notes.append("an earlier release ran it, so later edits to the code may have gone unnoticed")

    run_fields = {name: getattr(old, name) for name in _FIELDS_OF_THE_RUN}
    result = replace(new, **run_fields, inputs=digest, notes=(*notes, *new.notes))
    if old.reused_from is not None:
        result = replace(result, attempts=())
    return result


def _refusal(job_id: str, reason: str) -> InputError:
    return bad_input(f"{job_id} cannot be judged again: {reason}", _HINT)
