"""`ci-gen show`: prints one job with the origin of each setting."""

from __future__ import annotations

import click

from ci_gen.base.errors import InputError
from ci_gen.base.records import to_json
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, emit_json, format_option, note, warn
from ci_gen.cli.selection import choose_rows, first_row_of_only_job, open_project
from ci_gen.clusters.settings import Cluster
from ci_gen.golden.read import describe_rules, has_platform, load_golden
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.job import Job
from ci_gen.plan.job_settings import Setting, case_settings, job_settings
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.project import Project
from ci_gen.plan.selection import Selection
from ci_gen.reports.settings_text import settings_text


@click.command("show")
@selection_options
@run_options
@format_option("terminal", "json")
def command(selection: Selection, options: RunOptions, output_format: str) -> None:
    """Print the settings that one job ends up with, the file and line of each, and each metric's rule.

    \b
    Example:
      ci-gen show gpt/tiny/dev/dgx_h100 --scope mr
    """
    project = open_project()
    rows = choose_rows(project, selection, options)
    job = first_row_of_only_job(rows)
    other_scopes = [row.scope for row in rows if row is not job]
    if other_scopes:
        note(f"This is its row in scope {job.scope}. --scope chooses another: {', '.join(other_scopes)}.")
    if job.fault:
        warn([job.fault])

    settings = _all_settings(job, project, options)
    if output_format == "json":
        emit_json({"id": job.id, "settings": to_json(settings)})
    else:
        emit(settings_text(job.id, settings))


def _all_settings(job: Job, project: Project, options: RunOptions) -> list[Setting]:
    """Return the job's own settings, those of its test case, and its metrics' rules.

    A model config that is missing gives only a warning. One that is invalid raises.
    """
    settings = list(job_settings(job, project, options))
    cases = CaseLoader(project.config)
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
        settings += case_settings(job, case, project, options)
        settings += _rule_settings(job, case, cluster_of(job, project.config, options))
    except InputError as error:
        if cases.model_config_path(job):
            raise
        warn(error.problems)
    return settings


def _rule_settings(job: Job, case: Case, cluster: Cluster) -> list[Setting]:
    """Return each metric's rule in words, with the noise band of the job's golden where it has one."""
    if case.not_compared:
        return []
    rules = describe_rules(None, case.checks)
    golden_path = None
    if not case.same_as:
        golden_path = find_golden(job, case.folder, cluster)
    try:
        if golden_path and has_platform(golden_path, job.platform.name):
            golden = load_golden(golden_path, job.platform.name, case.checks.wanted)
            rules = describe_rules(golden, case.checks)
    except InputError as error:
        warn(error.problems)
    return [Setting("rule", metric, rule, "") for metric, rule in rules.items()]
