"""--judge-again: judges the newest run that had today's inputs under today's rules, and runs nothing."""

from __future__ import annotations

from dataclasses import replace

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.files import read_text
from ci_gen.base.text import some
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.job import Launcher, PlannedJob
from ci_gen.launch.measure import Measuring
from ci_gen.launch.result import judged_result, outcome_digest, write_result
from ci_gen.launch.stored_values import StoredValues
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import Record, keep_latest, records_of, show_run_files
from ci_gen.results.result import Result, Status
from ci_gen.submit.interface import SubmitContext

# A new verdict changes nothing that a result says about the run itself.
_OF_THE_RUN = (
    *("run", "commit", "dirty", "snapshot", "job_inputs", "changed_while_running"),
    *("options", "reproduce", "job_url", "finished_at", "finished_ms", "seconds"),
    *("hardware", "image", "settings", "reused_from", "saved_gpu_hours"),
)
_RUN_IT = "Run it without --judge-again."


def choose_record(
    job: Job, options: RunOptions, base: str | None, folder: JobFolder, planner: InputPlanner
) -> Record:
    """Return the newest record of the run that these options ask for, and whose inputs are today's."""
    if folder.submission_file.exists():
        raise bad_input(
            f"{job.id} cannot be judged again while it is submitted", "Wait, or use 'ci-gen cancel'."
        )
    why_not = ""
    reused = None
    for record in records_of(folder):
        result = record.result
        if result.status in (Status.SKIPPED, Status.CANCELLED, Status.CLUSTER_FAULT):
            why_not = why_not or f"its last run ended as {result.status.value}"
        elif not _is_asked_for(result, options, base):
            why_not = why_not or f"its last run had other options: {result.reproduce}"
        elif result.was_edited_meanwhile:
            why_not = why_not or f"{some(result.changed_while_running, 3)} changed during its last run"
        elif changes := planner.differences_from_now(result):
            why_not = why_not or f"its last run had other inputs; what changed: {changes}"
        elif result.reused_from is not None:
            reused = reused or record  # the run that measured the values has more of them
        elif result.stopped or result.status is Status.CRASHED:
            why_not = "its last run was stopped early" if result.stopped else "its last run ended as crashed"
            break
        elif record.has_output:
            return record
        else:
            why_not = why_not or "its last run left no files here"
    if reused:
        return reused
    if not why_not:
        raise bad_input(f"{job.id} has no result to judge again", _RUN_IT)
    raise _refusal(job.id, why_not)


def judge_again(job: PlannedJob, record: Record, launcher: Launcher, context: SubmitContext) -> Result:
    """Give the job a further record: the earlier run, with a new verdict."""
    spec, old, planner = job.spec, record.result, launcher.planner
    folder = JobFolder.of(launcher.results, spec.job.id)
    if old.against != spec.against:
        raise _refusal(old.id, f"its last run was compared with {old.against or 'its golden'}")
    measuring = Measuring(spec, job.reference, record.folder, context, launcher.versions)
    judgements = _judge(record, measuring)
    result = judged_result(measuring, planner, job.golden, judgements, old.environment)
    if result.status not in (Status.PASSED, Status.FAILED):
        raise _refusal(old.id, f"its files do not fit the test as it is now ({result.reason})")

    notes = [f"not run again: these values are of {old.finished_at}"]
    digest = old.inputs
    if old.job_inputs:
        digest = outcome_digest(old.job_inputs, old.environment, planner.criteria(spec), planner, old.run)
    else:
        notes.append("an earlier release ran it, so later edits to the code may have gone unnoticed")
    of_the_run = {name: getattr(old, name) for name in _OF_THE_RUN}
    result = replace(result, **of_the_run, inputs=digest, notes=(*notes, *result.notes))
    if old.reused_from is not None:
        result = replace(result, attempts=())

    keep_latest(folder)
    folder.set_aside()
    show_run_files(record, folder)
    result = write_result(result, judgements[-1], replace(measuring, folder=folder))
    launcher.prune(folder)
    return result


def _judge(record: Record, measuring: Measuring) -> list[Judgement]:
    if record.result.reused_from is None:
        return measuring.judge_files(record.result, record.folder)
    try:
        values = StoredValues.parse(read_text(record.folder.reused_values))
    except (InputError, ValueError):
        raise _refusal(record.result.id, "its values were reused, and are no longer here") from None
    if not values.can_be_judged_by(measuring.spec.case.checks):
        raise _refusal(record.result.id, "its values were reused, and only the judged metrics were kept")
    return [measuring.judge_values(values)]


def _is_asked_for(result: Result, options: RunOptions, base: str | None) -> bool:
    """Say whether the result had each option that is given now. One that is not given is taken from it."""
    then = RunOptions.from_arguments(result.options)
    if (result.against if then.against else None) != base:
        return False
    if then.enable_lightweight_mode != options.enable_lightweight_mode:
        return False
    then = replace(then, n_repeat=then.n_repeat or result.n_repeat)
    given = vars(replace(options, against="", fail_fast=False, no_reuse=False))
    return all(value == getattr(then, name) for name, value in given.items() if value)


def _refusal(job_id: str, why: str) -> InputError:
    return bad_input(f"{job_id} cannot be judged again: {why}", _RUN_IT)
