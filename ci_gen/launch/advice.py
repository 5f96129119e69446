"""What a user should know about a job's result that its verdicts do not say."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.base.attempt import Cause
from ci_gen.base.verdict import Against, Finding
from ci_gen.clusters.table import container_of
from ci_gen.launch.judging.judge import Judgement
from ci_gen.launch.preparation import Prepared
from ci_gen.plan.case import Kind


def before_running(prepared: Prepared) -> Iterator[str]:
    case, cluster, image = prepared.work.case, prepared.cluster, prepared.resources.image
    is_bare = not container_of(cluster, prepared.resources)
    if is_bare and prepared.job.recipe.is_for_container:
        lack = f"cluster '{cluster.name}' sets no 'container'" if image else "the job has no image"
        yield (
            f"the script was written for a container, but {lack}. "
            "It gets a scratch HOME, and can still change the rest of the host"
        )
    elif is_bare and image and cluster.type != "local":
        yield f"the image {image} is not used, since cluster '{cluster.name}' sets no 'container'"
    is_shortened = "LIGHTWEIGHT" in case.settings or "--train-iters" in (
        case.settings.get("MODEL_ARGS") or ()
    )
    if case.lightweight and prepared.job.recipe.command and not is_shortened:
        yield "lightweight mode did not shorten the run; LIGHTWEIGHT in the model config says how to"


def after_running(prepared: Prepared, judgement: Judgement, cause: Cause) -> Iterator[str]:
    job, case, score = prepared.job, prepared.work.case, judgement.score
    if case.kind is Kind.RELEASE and job.n_repeat > 1:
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
