"""Digests of a job's resolved settings, by which a record is later compared with the job as it is then.

They are made from what the user wrote, so that they stay the same from one release to the next.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.base.text import short_hash
from ci_gen.clusters.settings import Timeouts
from ci_gen.compare.checks import Checks
from ci_gen.plan.case import Case, TestType, job_texts
from ci_gen.plan.job import Job
from ci_gen.plan.spec import JobSpec
from ci_gen.results.inputs import COMMAND, RUN_NAME, SIZE

# These keys of a model config say how a run is judged, or apply only through other settings.
_NOT_OF_THE_RUN = frozenset(
    {"CHECKS", "DETERMINISTIC", "METRICS", "METRIC_SOURCE", "RESUME_SHIFT", "TOLERANCE_PCT"}
    | {"SAME_AS", "STEPS", "LIGHTWEIGHT", "TRAIN_STEPS"}
)
# These keys of a cluster say how the launcher waits and retries, or count under another name.
NOT_OF_THE_JOB = frozenset(
    {field.name for field in dataclasses.fields(Timeouts)}
    | {"runner_tags", "fault_signatures", "env", "disposable"}
)
IMAGE = "the image"
RUNNER_SETUP = "the runner's set-up in ci-gen.yaml"


def settings_digests(spec: JobSpec) -> dict[str, str]:
    """Return a digest of each setting that can change the job's values, by its name in a message."""
    job, cluster, options = spec.job, spec.cluster, spec.options
    cluster_settings = {key: value for key, value in cluster.settings.items() if key not in NOT_OF_THE_JOB}
    settings = {
        "the number of repeats": job.n_repeat,
        "the time limit": job.time_limit,
        IMAGE: spec.image,
        "the cluster": [cluster.name, cluster_settings, job.platform.name, spec.artifacts, spec.secrets],
        "the variables in ci-gen.yaml": spec.env,
        RUNNER_SETUP: spec.runner_setup,
        "the run options": [spec.case.lightweight, options.record_checkpoints],
        RUN_NAME: [options.run_name, options.wandb_experiment],
    }
    digests = definition_digests(job, spec.case) | {name: _digest(value) for name, value in settings.items()}
    if spec.same_as:
        digests["the job that SAME_AS names"] = _digest(settings_digests(spec.same_as))
    return digests


def definition_digests(job: Job, case: Case) -> dict[str, str]:
    """Return the digests of what the test runs, wherever and however often it runs."""
    recipe = job.recipe
    values = job.placeholders()
    used = {name: values.get(name) for name in recipe.placeholders - {"n_repeat", "time_limit"}}
    steps = [
        [step.name, step.arguments, step.second_arguments, list(step.env.items()), _of_the_run(step.settings)]
        for step in case.steps
    ]
    # The test's length is only a rule, unless it decides what runs.
    is_length_used = case.kind is TestType.RELEASE or "TRAIN_STEPS" in " ".join(job_texts(job, case))
    lengths = [case.train_steps if is_length_used else None, case.resume_step if case.kind.resumes else None]
    return {
        COMMAND: _digest([recipe.command, recipe.script, recipe.script_setup, used, steps, lengths]),
        SIZE: _digest([job.nodes, job.gpus, job.tasks_per_node]),
    }


def rules_digest(case: Case) -> str:
    """Return a digest of how the test reads and judges its values."""
    return _digest([_without_defaults(case.checks), bool(case.not_compared), case.same_as, case.train_steps])


def _without_defaults(checks: Checks) -> dict[str, Any]:
    """Leave out what is empty, so that a field which a later release adds changes no digest."""
    fields = to_json(checks)
    fields["source"] = {name: value for name, value in (fields["source"] or {}).items() if value}
    return {name: value for name, value in fields.items() if value}


def _of_the_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _NOT_OF_THE_RUN}


def _digest(value: Any) -> str:
    return short_hash(json.dumps(to_json(value), sort_keys=True, default=str), 16)
