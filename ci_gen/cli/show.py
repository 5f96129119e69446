"""`ci-gen show`."""

from __future__ import annotations

import click

from ci_gen.base.errors import InputError
from ci_gen.base.records import to_json
from ci_gen.cli.options import run_options, selection_options
from ci_gen.cli.output import emit, emit_json, format_option, note, warn
from ci_gen.cli.selection import choose_rows, only_job, open_project
from ci_gen.clusters.settings import Cluster
from ci_gen.golden.read import has_platform, load_golden, rules_in_words
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.resolved import Setting, case_settings, job_settings
from ci_gen.plan.selection import Selection
from ci_gen.reports.settings import settings_text


@click.command("show")
@selection_options
@run_options
@format_option("terminal", "json")
def command(selection: Selection, options: RunOptions, output_format: str) -> None:
    """Print one resolved job, with the file and line of each setting, and each metric's rule.

    \b
    Example:
      ci-gen show gpt/tiny/dev/dgx_h100 --scope mr
    """
    project = open_project()
    rows = choose_rows(project, selection, options)
    job = only_job(list({row.id: row for row in reversed(rows)}.values()), "Name one by its id.")
    if others := [row.scope for row in rows if row is not job]:
        note(f"This is its row in scope {job.scope}. --scope chooses another: {', '.join(others)}.")
    warn([job.fault] if job.fault else [])
    settings = list(job_settings(job, project, options))
    cases = Cases(project.config)
    try:
        case = cases.of(job, lightweight=options.enable_lightweight_mode)
        settings += case_settings(job, case, project, options)
        settings += _rules(job, case, cluster_of(job, project.config, options))
    except InputError as error:
        if cases.model_config_path(job):
            raise
        warn(error.problems)
    if output_format == "json":
        emit_json({"id": job.id, "settings": to_json(settings)})
    else:
        emit(settings_text(job.id, settings))


def _rules(job: Job, case: Case, cluster: Cluster) -> list[Setting]:
    if case.not_compared:
        return []
    words = rules_in_words(None, case.checks)
    path = None if case.same_as else find_golden(job, case.folder, cluster)
    try:
        if path and has_platform(path, job.platform.name):
            words = rules_in_words(load_golden(path, job.platform.name, case.checks.wanted), case.checks)
    except InputError as error:
        warn(error.problems)
    return [Setting("rule", metric, rule, "") for metric, rule in words.items()]
