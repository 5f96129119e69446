"""Generates the GitHub Actions matrix, and the other outputs of the workflow's plan job."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.pipelines import commands
from ci_gen.pipelines.ci_jobs import CLEAN_UP_MINUTES, CiJob, plan_ci_jobs, time_limit_warnings
from ci_gen.pipelines.project_paths import empty_folder_warning
from ci_gen.pipelines.request import GeneratedPipeline, PipelineRequest
from ci_gen.pipelines.settings import github_runners
from ci_gen.results.collect import ARTIFACT_PREFIX
from ci_gen.results.names import folder_name

_MAX_JOBS = 256
_MAX_JOB_MINUTES = 5 * 24 * 60
_MAX_OUTPUT_BYTES = 1_000_000  # for all outputs of a job together, as UTF-16
# Linux starts no program that has a longer variable, and the report's command is passed in one.
_MAX_VARIABLE_BYTES = 128 * 1024 - 32
_SPLIT_HINT = "Split it with --shard K/N, one workflow for each part."


def github_matrix(request: PipelineRequest) -> GeneratedPipeline:
    """Return the matrix as JSON, with the plan job's step outputs. Raise if it is too large for GitHub."""
    config = request.project.config
    _check_job_count(len(request.jobs))
    ci_jobs = plan_ci_jobs(request, github_runners(config))
    entries = [json.dumps(_matrix_entry(ci_job, request)) for ci_job in ci_jobs]
    step_outputs = _step_outputs(request, ci_jobs, entries)

    warnings = time_limit_warnings(ci_jobs, _MAX_JOB_MINUTES, "GitHub")
    if request.paths.reuse:
        warnings.append(empty_folder_warning(config, "reuse"))
    if request.paths.history:
        warnings.append(empty_folder_warning(config, "history"))
    return GeneratedPipeline(_readable_matrix(entries), warnings, step_outputs)


def _check_job_count(count: int) -> None:
    """Raise if there are more jobs than a matrix can have."""
    if count > _MAX_JOBS:
        shards = math.ceil(count / _MAX_JOBS)
        message = f"the selection holds {count:,} jobs, and a GitHub matrix at most {_MAX_JOBS}"
        raise bad_input(message, f"{_SPLIT_HINT} It takes at least {shards}.")


def _matrix_entry(ci_job: CiJob, request: PipelineRequest) -> dict[str, Any]:
    """Return the values that the workflow's test job reads as `matrix.NAME`."""
    job = ci_job.job
    paths = request.paths
    folder = folder_name(job.id)
    launch_minutes = min(ci_job.minutes, _MAX_JOB_MINUTES - CLEAN_UP_MINUTES)

    name = job.id
    if job.skip:
        name = f"{job.id} (skipped: {job.skip})"

    # With its parent commit, a job can tell which modules a pull request deleted. See installed_copy.py.txt.
    fetch_depth = 2
    if request.options.against:
        fetch_depth = 0  # the complete history

    submodules: str | bool = False
    if paths.has_submodules:
        submodules = "recursive"

    job_glob = commands.quote(commands.literal_glob(job.id))
    return {
        "name": name.replace("${{", "$ {{"),  # so that it is not taken for an expression
        "runs_on": _runner_labels(ci_job),
        "launch_minutes": launch_minutes,
        "timeout_minutes": launch_minutes + CLEAN_UP_MINUTES,
        "allow_failure": not job.blocking,
        "fetch_depth": fetch_depth,
        "submodules": submodules,
        "lfs": paths.uses_lfs,
        "launch": commands.launch_command(ci_job.launch_arguments),
        "cancel": f"ci-gen cancel -- {job_glob}",
        "artifact": ARTIFACT_PREFIX + folder,
        "folder": str(paths.results / folder),
    }


def _runner_labels(ci_job: CiJob) -> Sequence[str]:
    """Return the job's `runs-on`. Without configured tags, a remote cluster gets a self-hosted runner."""
    if ci_job.runner_tags:
        return ci_job.runner_tags
    if ci_job.cluster and not ci_job.cluster.traits.is_this_machine:
        return ["self-hosted"]
    return ["ubuntu-latest"]


def _readable_matrix(entries: Sequence[str]) -> str:
    """Join JSON entries into a matrix with one entry per line."""
    if not entries:
        return '{"include": []}'
    return '{"include": [\n' + ",\n".join(entries) + "\n]}"


def _step_outputs(request: PipelineRequest, ci_jobs: Sequence[CiJob], entries: Sequence[str]) -> str:
    """Return the text for $GITHUB_OUTPUT. Raise if it is too long to pass to the later jobs."""
    install_lines = request.project.config.install_lines
    set_up = commands.set_up_lines(install_lines, request.paths, "GITHUB_WORKSPACE")
    report = commands.report_command([ci_job.job for ci_job in ci_jobs], request)
    outputs = {
        "matrix": '{"include": [' + ", ".join(entries) + "]}",
        "count": str(len(entries)),  # GitHub fails an empty matrix, so the workflow checks this first.
        "set_up": "\n".join(set_up),
        "report": report,
        "results": str(request.paths.results),
    }
    text = "".join(_format_output(name, value) for name, value in outputs.items())

    utf16_bytes = 2 * len(text)
    if utf16_bytes > _MAX_OUTPUT_BYTES or len(report.encode()) > _MAX_VARIABLE_BYTES:
        raise bad_input("the plan is too long for GitHub to hand from job to job", _SPLIT_HINT)
    return text


def _format_output(name: str, value: str) -> str:
    """Return one entry of $GITHUB_OUTPUT. A value of several lines takes the here-document form."""
    if "\n" not in value:
        return f"{name}={value}\n"
    delimiter = "END"
    while delimiter in value:
        delimiter += "_"
    return f"{name}<<{delimiter}\n{value}\n{delimiter}\n"
