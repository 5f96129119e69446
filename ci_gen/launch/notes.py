"""What a user should know of a job, and its verdicts do not say."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.compare.verdict import Against, Finding
from ci_gen.golden.read import Golden
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.prepare import Prepared
from ci_gen.plan.case import TestType
from ci_gen.results.result import Cause


def before_running(prepared: Prepared) -> Iterator[str]:
    case, cluster, image = prepared.work.case, prepared.cluster, prepared.resources.image
    yield from prepared.notes
    yield from (f"{one.position}: {one.message}. {one.remedy}" for one in case.warnings)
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
    elif cause is Cause.COMPLETED and (count := len(judgement.repeats)) != job.n_repeat:
        yield f"it ran {count} instead of {job.n_repeat} repeats, as N_REPEAT told its script"
    if judgement.is_rejected and prepared.against:
        yield (
            "the script's own comparison with a golden failed, which does not count here; "
            f"{len(score.complete)} of {job.n_repeat} repeats were complete and were compared"
        )
    yield from _of_other_runs(prepared, judgement, cause)
    if judgement.crash and cause.is_of_the_numbers and not score.complete:
        yield f"it also crashed: {judgement.crash}"
    if judgement.is_stopped:
        yield "a run that was cut short cannot be accepted" + (
            "; without --fail-fast a wrong run goes on to its end" if prepared.options.fail_fast else ""
        )
    if cause is Cause.NOT_REPRODUCIBLE:
        yield "if the test is meant to vary, set 'DETERMINISTIC: false', run it again" + (
            "" if prepared.against else " and accept it"
        )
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
        yield "the resumed run must load $RESUME_CHECKPOINT; RESUME_ARGS in the model config can pass it"


def unlike_golden(golden: Golden, prepared: Prepared, judgement: Judgement) -> Iterator[str]:
    for key, now in (("image", prepared.resources.image), ("driver", judgement.driver)):
        if now and (then := golden.recorded_with(key) - {now}):
            yield f"its {key} is {now}, and the golden's was {', '.join(sorted(then))}"


def _of_other_runs(prepared: Prepared, judgement: Judgement, cause: Cause) -> Iterator[str]:
    checks, failures = prepared.work.case.checks, (m for v in judgement.score.verdicts for m in v.failures)
    if prepared.sides and cause is Cause.APPLICATION_ERROR:
        yield "it ran in a copy with no file that git ignores; list those that it needs in 'linked_paths'"
    if prepared.sides and prepared.against and checks.approximate and prepared.job.n_repeat == 1:
        yield "one repeat of the base gives no noise band; use --n-repeat 3"
    if prepared.same_as and judgement.score.verdicts and cause is not Cause.COMPLETED:
        yield "the reference job's files are in reference/ in this job's folder"
    if prepared.same_as and any(
        m.finding is Finding.MISMATCH and checks.rule(m.metric).exact for m in failures
    ):
        yield "another order of sums changes the last digits; to allow that, set a rel_tol in CHECKS"
