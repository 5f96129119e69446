"""`ci-gen generate`."""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base import git
from ci_gen.base.errors import bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, note, output_path_option, warn
from ci_gen.cli.selection import choose_jobs, open_project
from ci_gen.pipelines.long_jobs import long_jobs
from ci_gen.pipelines.project_paths import layout_of
from ci_gen.pipelines.request import Request, title_of
from ci_gen.plan.case_files import absent_model_configs
from ci_gen.plan.config import Config
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection
from ci_gen.results.ci_environment import CiEnvironment

_NAMED_ABSENCES = 5


@click.command("generate")
@click.option("--to", "service", type=click.Choice(["gitlab", "github"]), default="gitlab", show_default=True)
@output_path_option
@selection_options
@run_options
@click.option("--title", default="", help="Names the report and its comment. Default: the selection.")
@click.option(
    "--dependent-job", default="", metavar="NAME", help="GitLab: test jobs get this parent job's artifacts."
)
@click.option("--enable-warmup/--no-enable-warmup", help="GitLab: run one job first, to fill the caches.")
@click.option(
    "--step-outputs",
    type=click.Path(dir_okay=False, path_type=Path),
    help='GitHub: add the plan job\'s outputs to this file, which is "$GITHUB_OUTPUT".',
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
    options = _settled(options, project.config)
    jobs = choose_jobs(project, selection, options)
    layout, long = layout_of(project.config), long_jobs(jobs, project, options)
    request = Request(project, layout, jobs, long, options, title or title_of(selection))
    if service == "gitlab":
        from ci_gen.pipelines.gitlab import gitlab_pipeline

        version = os.environ.get("CI_SERVER_VERSION", "")
        pipeline = gitlab_pipeline(
            request, dependent_job=dependent_job, warm_up=enable_warmup, server_version=version
        )
    else:
        from ci_gen.pipelines.github import github_matrix

        pipeline = github_matrix(request)

    warn([*pipeline.warnings, *itertools.islice(absent_model_configs(jobs, project.config), _NAMED_ABSENCES)])
    emit(pipeline.text, output_path)
    if step_outputs:
        with step_outputs.open("a", encoding="utf-8") as file:
            file.write(pipeline.step_outputs)
    if not jobs:
        note("No job matches this selection, so nothing will be tested.")
    elif output_path and str(output_path) != "-":
        from ci_gen.launch.costs import estimate_costs, past_durations
        from ci_gen.reports.job_list import total_text

        total = total_text(jobs, estimate_costs(jobs, project, options, past_durations(project, jobs, note)))
        note(f"Wrote {shown(output_path)}: {counted(len(jobs), 'job')}, {total}.")


def _settled(options: RunOptions, config: Config) -> RunOptions:
    """What the jobs could not find out as well: a branch may move meanwhile, and a child sees no schedule."""
    if options.against:
        from ci_gen.changes.review import tested_base

        base = tested_base(config.root, options.against, os.environ)
        options = replace(options, against=git.branch_point(config.root, base))
    if config.document.get("reuse") and CiEnvironment.of(os.environ).is_scheduled:
        options = replace(options, no_reuse=True)
    return options
