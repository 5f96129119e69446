"""What a user should know of a job, and its verdicts do not say."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.compare.verdict import Against, Finding
from ci_gen.golden.read import Golden
from ci_gen.judge.attempt import Judgement
from ci_gen.plan.case import TestType
from ci_gen.plan.spec import JobSpec
from ci_gen.reports.escaping import duration, gpu_hours
from ci_gen.results.environment import Environment, environment_changes
from ci_gen.results.result import Cause

_LISTED_CHANGES = 12
_NO_GPU = re.compile(r"\b(CUDA|GPUs?|NVIDIA)\b", re.IGNORECASE)


def before_running(spec: JobSpec) -> Iterator[str]:
    case, cluster, image = spec.case, spec.cluster, spec.unused_image
    yield from spec.notes
    yield from (f"{one.position}: {one.message}. {one.hint}" for one in case.warnings)
    if spec.endangers_host:
        yield "the script was written for a container, and will be refused without one"
    elif image:
        yield f"the image {image} is not used, since cluster '{cluster.name}' sets no 'container'"
    is_shortened = "LIGHTWEIGHT" in case.settings or "--train-iters" in (
        case.settings.get("MODEL_ARGS") or ()
    )
    if case.lightweight and spec.job.recipe.command and not is_shortened:
        yield "lightweight mode did not shorten the run; LIGHTWEIGHT in the model config says how to"


def of_attempts(spec: JobSpec, judgements: Sequence[Judgement]) -> Iterator[str]:
    """Say why the job took more than one attempt, and what that cost."""
    *earlier, last = judgements
    faults = [one.attempt for one in earlier if one.attempt.cause.is_cluster_fault]
    if faults and last.attempt.cause is Cause.COMPLETED:
        first = faults[0]
        what = "a hang, which may be a race in the code" if first.is_hang else "a cluster fault"
        why = ": ".join(filter(None, (first.cause.words, first.detail)))
        yield f"it passed only on attempt {last.attempt.number}, a retry after {what} ({why})"
    confirmation = last.confirmation
    if confirmation is None:
        return
    further = len(confirmation.repeats) - confirmation.planned
    if not further:
        yield f"the failure of {confirmation.metric} is not confirmed by further runs"
        return
    cost = duration(confirmation.seconds)
    gpus = spec.job.nodes * spec.job.gpus
    if gpus:
        cost += f" ({gpu_hours(gpus * confirmation.seconds / 3600)})"
    is_decided_by_two = len(confirmation.repeats) == 2 and last.attempt.cause is Cause.WRONG_NUMBERS
    outcome = (
        "Both runs failed" if is_decided_by_two else f"The median of all {len(confirmation.repeats)} counts"
    )
    yield (
        f"at first {confirmation.metric} {confirmation.failure}, so it was run again to confirm that: "
        f"{counted(further, 'more repeat')}, which took {cost}. {outcome}"
    )


def after_running(spec: JobSpec, judgement: Judgement, cause: Cause) -> Iterator[str]:
    job, case, score = spec.job, spec.case, judgement.score
    if case.kind is TestType.RELEASE and job.n_repeat > 1:
        yield f"a release test runs once, not {job.n_repeat} times"
    elif judgement.is_overwritten:
        yield (
            f"ci-gen saw 1 of {spec.schedule.repeats_expected} repeats, since the script writes "
            "each over the last; the others were judged by the script alone"
        )
    elif (
        cause is Cause.COMPLETED
        and (count := judgement.planned_repeats) != job.n_repeat
        and judgement.attempt.number
    ):
        yield f"it ran {count} instead of {job.n_repeat} repeats, as N_REPEAT told its script"
    if judgement.is_rejected and spec.against:
        yield (
            "the script's own comparison with a golden failed, which does not count here; "
            f"{len(score.complete)} of {job.n_repeat} repeats were complete and were compared"
        )
    yield from _of_other_runs(spec, judgement, cause)
    if judgement.crash and cause.is_of_the_numbers and not score.complete:
        yield f"it also crashed: {judgement.crash}"
    if judgement.is_stopped:
        yield "a run that was cut short cannot be accepted" + (
            "; without --fail-fast a wrong run goes on to its end" if spec.options.fail_fast else ""
        )
    if cause is Cause.NOT_REPRODUCIBLE:
        yield "if the test is meant to vary, set 'DETERMINISTIC: false', run it again" + (
            "" if spec.against else " and accept it"
        )
    incomplete = {
        verdict.against
        for verdict in score.verdicts
        for metric in verdict.failures
        if metric.finding is Finding.INCOMPLETE and not metric.compared
    }
    if Against.GOLDEN in incomplete and not any(values or values.others for values in score.complete):
        yield "it exited with 0 and logged no values; if it stopped before training, its log says why"
        if case.checks.source is None:
            yield "write events to $TENSORBOARD_PATH or $OUTPUT_PATH/metrics.jsonl, or set METRIC_SOURCE"
    elif Against.GOLDEN in incomplete and "METRICS" not in case.settings:
        yield f"with no METRICS in the model config, the judged ones are {', '.join(case.checks.metrics)}"
    elif Against.UNINTERRUPTED_RUN in incomplete and job.recipe.command:
        yield "the resumed run must load $RESUME_CHECKPOINT; RESUME_ARGS in the model config can pass it"


def unlike_golden(
    golden: Golden, spec: JobSpec, judgement: Judgement, environment: Environment
) -> Iterator[str]:
    """Say how the job's environment differs from the one that its failed metrics were recorded in."""
    failed = [metric.metric for verdict in judgement.score.verdicts for metric in verdict.failures]
    origins = [golden.origin(name) for name in failed or spec.case.checks.metrics]
    images = {str(origin["image"]) for origin in origins if origin.get("image")} - {spec.image}
    if spec.image and images:
        yield f"its image is {spec.image}, and the golden's was {', '.join(sorted(images))}"
    recorded = map(Environment.from_provenance, origins)
    changes = dict.fromkeys(change for then in recorded for change in environment_changes(then, environment))
    if changes:
        yield f"changed since the golden was recorded: {some(changes, _LISTED_CHANGES)}"


def _of_other_runs(spec: JobSpec, judgement: Judgement, cause: Cause) -> Iterator[str]:
    checks, failures = spec.case.checks, (m for v in judgement.score.verdicts for m in v.failures)
    if spec.is_isolated and cause is Cause.APPLICATION_ERROR:
        yield "it ran in a copy with no file that git ignores; list those that it needs in 'linked_paths'"
    if spec.cluster.assigns_gpus and not spec.job.gpus and _NO_GPU.search(judgement.attempt.error_line):
        yield "the job asks for no GPU, and so sees none; set 'gpus' in its recipe"
    if spec.cluster.container(spec.image) == "apptainer" and "No space left" in judgement.attempt.error_line:
        yield "Apptainer lets a job write only 64 MB into its image; install or build in $WORKSPACE_PATH"
    if judgement.shared_change:
        outcome = (
            "the golden is compared too" if spec.golden_path else "there is no golden to show its effect"
        )
        yield f"{judgement.shared_change}; {outcome}"
    if spec.same_as and judgement.score.verdicts and cause is not Cause.COMPLETED:
        yield "the reference job's files are in reference/ in this job's folder"
    if spec.same_as and any(m.finding is Finding.MISMATCH and checks.rule(m.metric).exact for m in failures):
        yield "another order of sums changes the last digits; to allow that, set a rel_tol in CHECKS"
