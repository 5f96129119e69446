"""Writes the notes of a result: what a user should know of a job, and its verdicts do not say."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.golden.read import Golden
from ci_gen.judge.attempt import Judgement
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.spec import JobSpec
from ci_gen.reports.escaping import format_gpu_hours, format_seconds
from ci_gen.results.environment import Environment, environment_changes
from ci_gen.results.result import Cause

_MAX_LISTED_CHANGES = 12
_MENTIONS_GPU = re.compile(r"\b(CUDA|GPUs?|NVIDIA)\b", re.IGNORECASE)


def settings_warnings(spec: JobSpec) -> Iterator[str]:
    """Yield the warnings that follow from the job's settings alone."""
    case = spec.case
    yield from spec.notes
    for warning in case.warnings:
        yield f"{warning.position}: {warning.message}. {warning.hint}"

    if spec.endangers_host:
        yield "the script was written for a container, and will be refused without one"
    elif spec.unused_image:
        yield (
            f"the image {spec.unused_image} is not used, "
            f"since cluster '{spec.cluster.name}' sets no 'container'"
        )

    if case.lightweight and spec.job.recipe.command and not _can_be_shortened(case):
        yield "lightweight mode did not shorten the run; LIGHTWEIGHT in the model config says how to"


def _can_be_shortened(case: Case) -> bool:
    """Return whether lightweight mode has a way to shorten the test's run."""
    model_args = case.settings.get("MODEL_ARGS") or ()
    return "LIGHTWEIGHT" in case.settings or "--train-iters" in model_args


def retry_notes(spec: JobSpec, judgements: Sequence[Judgement]) -> Iterator[str]:
    """Yield notes that say why the job took more than one attempt, and what that cost."""
    *earlier, last = judgements
    faults = [judgement.attempt for judgement in earlier if judgement.attempt.cause.is_cluster_fault]
    if faults and last.attempt.cause is Cause.COMPLETED:
        first_fault = faults[0]
        kind = "a cluster fault"
        if first_fault.is_hang:
            kind = "a hang, which may be a race in the code"
        description = first_fault.cause.words
        if first_fault.detail:
            description += f": {first_fault.detail}"
        yield f"it passed only on attempt {last.attempt.number}, a retry after {kind} ({description})"
    yield from _confirmation_notes(spec, last)


def _confirmation_notes(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield a note on the further repeats that were run to confirm a failed timing, if one failed."""
    confirmation = judgement.confirmation
    if confirmation is None:
        return
    all_repeats = len(confirmation.repeats)
    further_repeats = all_repeats - confirmation.planned
    if not further_repeats:
        yield f"the failure of {confirmation.metric} is not confirmed by further runs"
        return

    cost = format_seconds(confirmation.seconds)
    gpus = spec.job.nodes * spec.job.gpus
    if gpus:
        cost += f" ({format_gpu_hours(gpus * confirmation.seconds / 3600)})"
    if all_repeats == 2 and judgement.attempt.cause is Cause.WRONG_NUMBERS:
        outcome = "Both runs failed"
    else:
        outcome = f"The median of all {all_repeats} counts"
    yield (
        f"at first {confirmation.metric} {confirmation.failure}, so it was run again to confirm that: "
        f"{counted(further_repeats, 'more repeat')}, which took {cost}. {outcome}"
    )


def outcome_notes(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield notes on how the job's last attempt went, with hints for the usual mistakes."""
    yield from _repeat_notes(spec, judgement)
    yield from _crash_hints(spec, judgement)
    yield from _reference_notes(spec, judgement)
    yield from _acceptance_notes(spec, judgement)
    yield from _missing_value_hints(spec, judgement)


def _repeat_notes(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield notes where the repeats that were judged are not those that were asked for."""
    n_repeat = spec.job.n_repeat
    attempt = judgement.attempt
    ran_to_its_end = attempt.cause is Cause.COMPLETED and attempt.number > 0  # Reused values have number 0.
    if spec.case.kind is TestType.RELEASE and n_repeat > 1:
        yield f"a release test runs once, not {n_repeat} times"
    elif judgement.is_overwritten:
        yield (
            f"ci-gen saw 1 of {spec.schedule.repeats_expected} repeats, since the script writes "
            "each over the last; the others were judged by the script alone"
        )
    elif ran_to_its_end and judgement.planned_repeats != n_repeat:
        yield (
            f"it ran {judgement.planned_repeats} instead of {n_repeat} repeats, as N_REPEAT told its script"
        )

    if judgement.is_rejected and spec.against:
        yield (
            "the script's own comparison with a golden failed, which does not count here; "
            f"{len(judgement.score.complete)} of {n_repeat} repeats were complete and were compared"
        )


def _crash_hints(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield hints where the way in which the job was run may be why it crashed."""
    attempt = judgement.attempt
    cluster = spec.cluster
    if spec.is_isolated and attempt.cause is Cause.APPLICATION_ERROR:
        yield "it ran in a copy with no file that git ignores; list those that it needs in 'linked_paths'"
    if cluster.assigns_gpus and not spec.job.gpus and _MENTIONS_GPU.search(attempt.error_line):
        yield "the job asks for no GPU, and so sees none; set 'gpus' in its recipe"
    if cluster.container(spec.image) == "apptainer" and "No space left" in attempt.error_line:
        yield "Apptainer lets a job write only 64 MB into its image; install or build in $WORKSPACE_PATH"


def _reference_notes(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield notes for a job that is compared with another run, under --against or SAME_AS."""
    if judgement.shared_change and spec.golden_path:
        yield f"{judgement.shared_change}; the golden is compared too"
    elif judgement.shared_change:
        yield f"{judgement.shared_change}; there is no golden to show its effect"

    if not spec.same_as:
        return
    if judgement.score.verdicts and judgement.attempt.cause is not Cause.COMPLETED:
        yield "the reference job's files are in reference/ in this job's folder"
    for failure in _failed_metrics(judgement):
        if failure.finding is Finding.MISMATCH and spec.case.checks.rule(failure.metric).exact:
            yield (
                "adding numbers in another order changes the last digits; "
                "to allow that, set a rel_tol in CHECKS"
            )
            return


def _acceptance_notes(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield notes on what stands in the way of accepting the job's values."""
    cause = judgement.attempt.cause
    if judgement.crash and cause.is_failed_check and not judgement.score.complete:
        yield f"it also crashed: {judgement.crash}"
    if judgement.is_stopped:
        note = "a run that was cut short cannot be accepted"
        if spec.options.fail_fast:
            note += "; without --fail-fast a wrong run goes on to its end"
        yield note
    if cause is Cause.NOT_REPRODUCIBLE:
        note = "if the test is meant to vary, set 'DETERMINISTIC: false', run it again"
        if not spec.against:
            note += " and accept it"
        yield note


def _missing_value_hints(spec: JobSpec, judgement: Judgement) -> Iterator[str]:
    """Yield hints where a metric failed because it had no value to compare."""
    case = spec.case
    incomplete_comparisons = set()
    for verdict in judgement.score.verdicts:
        for failure in verdict.failures:
            if failure.finding is Finding.INCOMPLETE and not failure.compared:
                incomplete_comparisons.add(verdict.against)
    lacks_golden_metric = Against.GOLDEN in incomplete_comparisons
    runs = [repeat.full for repeat in judgement.repeats]
    if any(run.unreadable for run in runs):
        return  # The verdict says why, and what would make the values readable.
    logged_anything = any(run.values or run.values.others for run in runs)

    if lacks_golden_metric and not logged_anything:
        yield "it exited with 0 and logged no values; if it stopped before training, its log says why"
        if case.checks.source is None:
            yield (
                "point the trainer's log folder at $OUTPUT_PATH. If that is fixed, start the trainer there: "
                'cd "$OUTPUT_PATH" && python "$OLDPWD/train.py". To read printed lines, set METRIC_SOURCE'
            )
    elif lacks_golden_metric and "METRICS" not in case.settings:
        yield f"with no METRICS in the model config, the judged ones are {', '.join(case.checks.metrics)}"
    elif Against.UNINTERRUPTED_RUN in incomplete_comparisons and spec.job.recipe.command:
        yield "the resumed run must load $RESUME_CHECKPOINT; RESUME_ARGS in the model config can pass it"


def environment_notes(
    golden: Golden, spec: JobSpec, judgement: Judgement, environment: Environment
) -> Iterator[str]:
    """Yield how the job's environment differs from the one in which its failed metrics were recorded.

    If no metric failed, as after a crash, all of the judged metrics count.
    """
    failed_names = [failure.metric for failure in _failed_metrics(judgement)]
    origins = [golden.origin(name) for name in failed_names or spec.case.checks.metrics]

    golden_images = {str(origin["image"]) for origin in origins if origin.get("image")}
    other_images = golden_images - {spec.image}
    if spec.image and other_images:
        yield f"its image is {spec.image}, and the golden's was {', '.join(sorted(other_images))}"

    changes = []
    for origin in origins:
        changes += environment_changes(Environment.from_provenance(origin), environment)
    if changes:
        distinct_changes = dict.fromkeys(changes)
        yield f"changed since the golden was recorded: {list_some(distinct_changes, _MAX_LISTED_CHANGES)}"


def _failed_metrics(judgement: Judgement) -> Iterator[MetricVerdict]:
    for verdict in judgement.score.verdicts:
        yield from verdict.failures
