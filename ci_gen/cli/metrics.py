"""`ci-gen metrics`: finds and reads the runs that a path or a job's id stands for.

`reports/metric_listing.py` describes them. What only a job needs is imported late, so that a file is quick.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.cli.metric_options import metric_option, model_config_option, platform_option, with_named_metrics
from ci_gen.cli.output import emit, emit_json, format_option
from ci_gen.compare.checks import Checks, read_checks
from ci_gen.golden.read import Golden, describe_rules, load_golden
from ci_gen.metrics.read import error_on_one_line, read_each_place, read_measurements
from ci_gen.metrics.series import Measurements
from ci_gen.metrics.source import Source
from ci_gen.reports.metric_listing import list_run, listing_text

if TYPE_CHECKING:
    from ci_gen.plan.case import Case
    from ci_gen.plan.config import Config
    from ci_gen.plan.job import Job
    from ci_gen.results.folder import JobFolder

logger = logging.getLogger(__name__)

_Runs = dict[str, Measurements | str]  # for each run's title, its values or why they cannot be read

_MIN_PARTS_OF_ID = 4  # model/test case/environment/platform


@dataclass(frozen=True)
class _RunReader:
    """Reads the runs that the command's argument stands for."""

    read: Callable[[Checks], _Runs]
    checks: Checks  # those that apply if no option changes them
    golden: Golden | None = None


@click.command("metrics")
@click.argument("path", type=click.Path(path_type=Path))
@metric_option
@model_config_option
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="REGEX",
    help="Read the metrics from a log with this regular expression. Repeat the option to give several.",
)
@platform_option
@format_option("terminal", "json")
def command(
    path: Path,
    metrics: tuple[str, ...],
    model_config: Path | None,
    patterns: tuple[str, ...],
    platform: str | None,
    output_format: str,
) -> int:
    """Show the metrics that ci-gen reads from a file, a run's folder or a job's results, and their rules.

    For a job, give its id or its results folder. Its output is then read with its current model config, so
    you can try out a change without running it again. The command exits with 2 if there is nothing to read.

    \b
    Examples:
      ci-gen metrics results/gpt.tiny.dev.dgx_h100
      ci-gen metrics train.log --pattern 'step (?P<step>\\d+): loss (?P<loss>\\S+)'
    """
    reader = _reader_for_job(path)
    if reader is None:
        _refuse_folder_of_jobs(path)
        reader = _RunReader(functools.partial(_read_path, path, platform), Checks(metrics=()))

    checks = reader.checks
    if model_config:
        from ci_gen.plan.model_config import checks_from_file

        checks = checks_from_file(model_config)
    if patterns:
        checks = _with_patterns(checks, patterns)
    checks = with_named_metrics(checks, metrics)

    runs = reader.read(checks)
    unfiltered_runs: _Runs = {}
    if checks.metrics and not metrics:
        # The metrics that the model config does not judge are listed too.
        with contextlib.suppress(InputError):
            unfiltered_runs = reader.read(replace(checks, metrics=()))
    rules = describe_rules(reader.golden, checks)
    listed_runs = []
    for title, run in runs.items():
        listed_runs.append(list_run(title, run, unfiltered_runs.get(title), checks, rules))

    if output_format == "json":
        emit_json({"runs": [asdict(run) for run in listed_runs]})
    else:
        emit(listing_text(listed_runs))
    all_have_metrics = all((run.metrics or run.others) and not run.error for run in listed_runs)
    return 0 if all_have_metrics else 2


def _with_patterns(checks: Checks, patterns: Sequence[str]) -> Checks:
    """Return the checks with these patterns in place of the format and the path of their source."""
    # They are read as a model config's would be, which also validates them.
    parsed = read_checks({"METRIC_SOURCE": {"pattern": list(patterns)}}).wanted
    source = checks.source or Source()
    source = replace(source, format=None, path=None, patterns=parsed.patterns)
    return replace(checks, source=source)


def _refuse_folder_of_jobs(path: Path) -> None:
    """Raise if the path is a results folder, which holds the folders of jobs."""
    result_files = sorted(path.glob("*/result.json"))
    if result_files:
        message = f"it holds the results of {counted(len(result_files), 'job')}"
        hint = f"Name one job's folder, such as {shown(result_files[0].parent)}."
        raise bad_input(message, hint, Position.of(path))


def _read_path(path: Path, platform: str | None, checks: Checks) -> _Runs:
    """Read a file or a folder as one run.

    For a folder that cannot be read as one, return each run below it, followed by the error.
    """
    try:
        return {shown(path): read_measurements(path, checks.wanted, platform)}
    except InputError as error:
        if not path.is_dir():
            raise
        run_by_path = read_each_place(path, checks.wanted)
        if not run_by_path:
            raise
        runs: _Runs = {shown(run_path): run for run_path, run in run_by_path.items()}
        runs[f"{shown(path)}/"] = error_on_one_line(error)
        return runs


def _reader_for_job(path: Path) -> _RunReader | None:
    """Return a reader if the path is a job's id, its folder, one of its attempts, or an attempt's output."""
    attempt = _attempt_folder(path)
    folder = attempt.parent if attempt else path
    is_job_folder = attempt or (folder / "result.json").exists() or (folder / "attempt-1").is_dir()
    may_be_id = not path.exists() and len(path.parts) >= _MIN_PARTS_OF_ID
    if not is_job_folder and not may_be_id:
        return None

    from ci_gen.plan.case_loader import CaseLoader
    from ci_gen.plan.project import load_project
    from ci_gen.plan.selection import Selection, select
    from ci_gen.results.folder import JobFolder

    if is_job_folder:
        project = load_project(Path.cwd())
        rows = select(project, Selection())
        job_folder = JobFolder(folder)
    else:
        try:
            project = load_project(Path.cwd())
            rows = select(project, Selection(ids=(path.as_posix(),)))
        except InputError:
            return None  # It is no job's id, so it is a file that does not exist.
        job_folder = JobFolder.of(project.config.results, rows[0].id)

    job = _job_of_folder(rows, job_folder)
    if job is None:
        hint = "Run this in its project, or name a run's folder below it."
        raise bad_input("no job of this project has these results", hint, Position.of(folder))
    case = CaseLoader(project.config).of(job)
    output_folder = (attempt or _last_attempt(job_folder)) / "output"
    logger.debug("reading %s as the output of %s", output_folder, job.id)
    read = functools.partial(_read_job_output, job, case, job_folder, output_folder)
    return _RunReader(read, case.checks, _readable_golden(job, case, project.config))


def _attempt_folder(path: Path) -> Path | None:
    """Return the `attempt-N` folder that the path is, or whose `output` folder it is. Otherwise None."""
    folder = path.absolute()
    if path.name == "output":
        folder = folder.parent
    if re.fullmatch(r"attempt-[0-9]+", folder.name) and folder.is_dir():
        return folder
    return None


def _last_attempt(job_folder: JobFolder) -> Path:
    """Return the folder of the attempt with the highest number, or where the first would be."""
    attempts = list(job_folder.path.glob("attempt-[0-9]*"))
    if not attempts:
        return job_folder.attempt(1)
    return max(attempts, key=lambda attempt: (len(attempt.name), attempt.name))


def _job_of_folder(rows: Sequence[Job], job_folder: JobFolder) -> Job | None:
    """Return the row that a job's folder belongs to, with the scope and the repeats of its last result."""
    from ci_gen.results.folder import JobFolder

    result = job_folder.last_result()
    folder_name = job_folder.path.absolute().name
    results_folder = job_folder.path.parent
    own_rows = [row for row in rows if JobFolder.of(results_folder, row.id).path.name == folder_name]
    if not own_rows:
        return None
    if not result:
        return own_rows[0]
    rows_of_scope = [row for row in own_rows if row.scope == result.scope]
    candidates = rows_of_scope or own_rows
    return replace(candidates[0], n_repeat=result.n_repeat)


def _read_job_output(
    job: Job, case: Case, job_folder: JobFolder, output_folder: Path, checks: Checks
) -> _Runs:
    """Read each run of each repeat of an attempt. Raise if there is none."""
    from ci_gen.judge.output import read_attempt

    runs: _Runs = {}
    for repeat in read_attempt(job, replace(case, checks=checks), output_folder):
        title = f"{job.id}, repeat {repeat.number}"
        if repeat.full:
            runs[title] = repeat.full.unreadable or repeat.full.values
        if repeat.resumed:
            runs[f"{title}, resumed"] = repeat.resumed.unreadable or repeat.resumed.values
    if not runs:
        hint = f"Run it with 'ci-gen launch {job.id}'. Its candidate-N.json files can be named too."
        raise bad_input("no run of the job has left its files here", hint, Position.of(job_folder.path))
    return runs


def _readable_golden(job: Job, case: Case, config: Config) -> Golden | None:
    """Return the job's golden, or None if it has none or the file cannot be read.

    It only adds its noise bands to the rules that are shown, so the command can do without it.
    """
    from ci_gen.plan.case_files import find_golden

    with contextlib.suppress(InputError):
        path = find_golden(job, case.folder, config.clusters[job.platform.cluster])
        if path:
            return load_golden(path, job.platform.name)
    return None
