"""`ci-gen generate`: writes the GitLab child pipeline or the GitHub matrix for a selection of jobs."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base import git
from ci_gen.base.errors import bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, is_standard_output, note, output_path_option, warn
from ci_gen.cli.selection import choose_jobs, open_project
from ci_gen.pipelines.long_jobs import find_long_jobs
from ci_gen.pipelines.project_paths import project_paths_of
from ci_gen.pipelines.request import GeneratedPipeline, PipelineRequest, default_title
from ci_gen.plan.case_files import missing_model_config_problems
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection
from ci_gen.results.ci_environment import CiEnvironment

logger = logging.getLogger(__name__)

_MAX_MISSING_CONFIGS_SHOWN = 5


@click.command("generate")
@click.option(
    "--to",
    "service",
    type=click.Choice(["gitlab", "github"]),
    default="gitlab",
    show_default=True,
    help="Write the jobs for this CI service.",
)
@output_path_option
@selection_options
@run_options
@click.option(
    "--title",
    default="",
    help="Give the report and its comment this title. The default describes the selection.",
)
@click.option(
    "--dependent-job",
    default="",
    metavar="NAME",
    help="On GitLab, give the test jobs the artifacts of this job of the parent pipeline.",
)
@click.option(
    "--enable-warmup/--no-enable-warmup",
    help="On GitLab, run one job before the others, so that it fills the caches.",
)
@click.option(
    "--step-outputs",
    type=click.Path(dir_okay=False, path_type=Path),
    help='On GitHub, append the outputs of the plan job to this file, which should be "$GITHUB_OUTPUT".',
)
def command(
    service: str,
    output_path: Path | None,
    selection: Selection,
    options: RunOptions,
    title: str,
    dependent_job: str,
    enable_warmup: bool,
    step_outputs: Path | None,
) -> None:
    """Write the GitLab child pipeline or the GitHub Actions matrix.

    Each job of the selection becomes a CI job that calls 'ci-gen launch' with the run options given here.

    \b
    Examples:
      ci-gen generate --scope mr --environment dev --output-path dev.yml
      ci-gen generate --to github --scope nightly --shard 1/2
    """
    if service == "github" and (dependent_job or enable_warmup):
        flag = "--dependent-job" if dependent_job else "--enable-warmup"
        raise bad_input(f"{flag} is for GitLab", "On GitHub, add that job to the test job's 'needs'.")
    if service == "gitlab" and step_outputs:
        raise bad_input("--step-outputs is for GitHub", "Give --to github too.")

    project = open_project()
    options = _pin_options(options, project.config)
    jobs = choose_jobs(project, selection, options)
    request = PipelineRequest(
        project,
        project_paths_of(project.config),
        jobs,
        find_long_jobs(jobs, project, options),
        options,
        title or default_title(selection),
    )
    pipeline = _generate(service, request, dependent_job, enable_warmup)

    missing_configs = itertools.islice(
        missing_model_config_problems(jobs, project.config), _MAX_MISSING_CONFIGS_SHOWN
    )
    warn([*pipeline.warnings, *missing_configs])
    emit(pipeline.text, output_path)
    if step_outputs:
        with step_outputs.open("a", encoding="utf-8") as file:
            file.write(pipeline.step_outputs)
    if not jobs:
        note("No job matches this selection, so nothing will be tested.")
    elif output_path and not is_standard_output(output_path):
        cost = _describe_cost(jobs, project, options)
        note(f"Wrote {shown(output_path)}: {counted(len(jobs), 'job')}, {cost}.")


def _pin_options(options: RunOptions, config: Config) -> RunOptions:
    """Return the options with everything decided that the generated jobs could not decide for themselves."""
    if options.against:
        from ci_gen.changes.review import tested_base

        # The branch may move before the jobs start, so they are given a commit.
        base = tested_base(config.root, options.against, os.environ)
        commit = git.branch_point(config.root, base)
        logger.debug("the jobs will compare against the commit %s", commit)
        options = replace(options, against=commit)

    if config.document.get("reuse") and CiEnvironment.of(os.environ).is_scheduled:
        # A child pipeline cannot see that a schedule started its parent.
        logger.debug("the jobs will reuse no results, since this pipeline is scheduled")
        options = replace(options, no_reuse=True)
    return options


def _generate(
    service: str, request: PipelineRequest, dependent_job: str, enable_warmup: bool
) -> GeneratedPipeline:
    """Return the GitHub matrix or the GitLab pipeline. Only that service's generator is imported."""
    if service == "github":
        from ci_gen.pipelines.github import github_matrix

        return github_matrix(request)

    from ci_gen.pipelines.gitlab import gitlab_pipeline

    server_version = os.environ.get("CI_SERVER_VERSION", "")
    return gitlab_pipeline(
        request, dependent_job=dependent_job, warm_up=enable_warmup, server_version=server_version
    )


def _describe_cost(jobs: Sequence[Job], project: Project, options: RunOptions) -> str:
    """Return what the jobs cost together, such as "at most 12.0 GPU-hours"."""
    from ci_gen.launch.costs import estimate_costs, past_durations
    from ci_gen.reports.job_list import total_text

    durations = past_durations(project, jobs, note)
    costs = estimate_costs(jobs, project, options, durations)
    return total_text(jobs, costs)
