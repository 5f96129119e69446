"""Digests of a job's resolved settings, which show whether a stored result still describes the job.

They are made from what the user wrote, so that they stay the same from one release to the next.
Results store them: changing a name, or the shape of what is hashed, makes every stored result look stale.
"""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING, Any

from ci_gen.base.records import to_json
from ci_gen.base.text import short_hash
from ci_gen.clusters.settings import Timeouts
from ci_gen.compare.checks import Checks
from ci_gen.plan.case import Case, TestType, job_texts
from ci_gen.plan.job import Job
from ci_gen.plan.steps import Step
from ci_gen.results.inputs import COMMAND, RUN_NAME, SIZE

if TYPE_CHECKING:
    from ci_gen.plan.spec import JobSpec  # `history` needs only the digests, and this is slow to import.

# These keys of a model config say how a run is judged, or apply only through other settings.
_IGNORED_MODEL_CONFIG_KEYS = frozenset(
    {"CHECKS", "DETERMINISTIC", "METRICS", "METRIC_SOURCE", "RESUME_SHIFT", "TOLERANCE_PCT"}
    | {"SAME_AS", "STEPS", "LIGHTWEIGHT", "TRAIN_STEPS"}
)
# These keys of a cluster say how the launcher waits and retries, or count under another name.
IGNORED_CLUSTER_KEYS = frozenset(
    {field.name for field in dataclasses.fields(Timeouts)}
    | {"runner_tags", "fault_signatures", "env", "disposable"}
)
RUNNER_SETUP = "the runner's set-up in ci-gen.yaml"


def settings_digests(spec: JobSpec) -> dict[str, str]:
    """Return a digest of each setting that can change the job's values, by its name in a message."""
    job = spec.job
    cluster = spec.cluster
    cluster_settings = {
        key: value for key, value in cluster.settings.items() if key not in IGNORED_CLUSTER_KEYS
    }
    settings = {
        "the number of repeats": job.n_repeat,
        "the time limit": job.time_limit,
        "the image": spec.image,
        "the cluster": [cluster.name, cluster_settings, job.platform.name, spec.artifacts, spec.secrets],
        "the variables in ci-gen.yaml": spec.env,
        RUNNER_SETUP: spec.runner_setup,
        "the run options": [spec.case.lightweight, spec.options.record_checkpoints],
        RUN_NAME: [spec.options.run_name, spec.options.wandb_experiment],
    }
    if spec.same_as:
        settings["the job that SAME_AS names"] = settings_digests(spec.same_as)

    digests = definition_digests(job, spec.case)
    for name, value in settings.items():
        digests[name] = _digest(value)
    return digests


def definition_digests(job: Job, case: Case) -> dict[str, str]:
    """Return the digests of what the test runs, wherever and however often it runs."""
    recipe = job.recipe
    values = job.placeholders()
    used_placeholders = {name: values.get(name) for name in recipe.placeholders - {"n_repeat", "time_limit"}}
    steps = [_step_inputs(step) for step in case.steps]

    # The test's length is only a rule for judging it, unless it decides what runs.
    train_steps = None
    if case.kind is TestType.RELEASE or any("TRAIN_STEPS" in text for text in job_texts(job, case)):
        train_steps = case.train_steps
    resume_step = None
    if case.kind.resumes:
        resume_step = case.resume_step

    lengths = [train_steps, resume_step]
    command = [recipe.command, recipe.script, recipe.script_setup, used_placeholders, steps, lengths]
    return {
        COMMAND: _digest(command),
        SIZE: _digest([job.nodes, job.gpus, job.tasks_per_node]),
    }


def rules_digest(case: Case) -> str:
    """Return a digest of how the test reads and judges its values."""
    return _digest([_nonempty_fields(case.checks), bool(case.not_compared), case.same_as, case.train_steps])


def _step_inputs(step: Step) -> list[Any]:
    """Return everything about the step that can change what it computes."""
    settings = {key: value for key, value in step.settings.items() if key not in _IGNORED_MODEL_CONFIG_KEYS}
    variables = list(step.env.items())  # Their order counts, since one may refer to another.
    return [step.name, step.arguments, step.resumed_run_arguments, variables, settings]


def _nonempty_fields(checks: Checks) -> dict[str, Any]:
    """Return the checks as JSON without empty fields, so that a field added later changes no digest."""
    fields = to_json(checks)
    source = fields["source"] or {}
    fields["source"] = {name: value for name, value in source.items() if value}
    return {name: value for name, value in fields.items() if value}


def _digest(value: Any) -> str:
    text = json.dumps(to_json(value), sort_keys=True, default=str)
    return short_hash(text, 16)
