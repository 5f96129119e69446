"""`ci-gen history` and `ci-gen history add`."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ci_gen.base.errors import CiGenError, InputError, bad_input, suggest
from ci_gen.base.scalars import counted
from ci_gen.base.text import matches, matching
from ci_gen.cli.output import emit, format_option, note, output_path_option, warn
from ci_gen.history.add import keep
from ci_gen.history.golden_log import GoldenLog, golden_log
from ci_gen.history.read import CurrentTest, History, arrange, read_samples
from ci_gen.history.record import DIGEST_LENGTH, definition_digest
from ci_gen.history.store import Setting, open_store
from ci_gen.history.today import with_todays_tests
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config, load_config
from ci_gen.plan.digests import definition_digests, rules_digest
from ci_gen.plan.job import Job
from ci_gen.plan.project import read_project
from ci_gen.reports import history_html, history_text
from ci_gen.reports.history_findings import HistoryReport
from ci_gen.results.collect import all_results

_FORMATS = {
    "terminal": history_text.terminal,
    "markdown": history_text.markdown,
    "html": history_html.render,
    "json": history_text.as_json,
}
_BY_SUFFIX = {".html": "html", ".md": "markdown", ".json": "json"}


@click.command("add")
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder.  [default: the project's]",
)
def add(folder: Path | None) -> int:
    """Add the results folder's new results to the history. A store out of reach gives only a note."""
    config = load_config(Path.cwd())
    setting = _setting(config)
    try:
        results = all_results(folder or config.results)
    except InputError as error:
        if folder:
            raise
        note(f"note: nothing was added to the history: {error}")
        return 0
    added = keep(config.root, setting, results, os.environ, note)
    if added:
        emit(f"Added {counted(len(added), 'result')} to {open_store(config.root, setting).place()}.")
    elif added is not None:
        emit("Nothing new to add.")
    return 0


class _WithAdd(click.Command):
    """A group could not take ids. None is 'add', since each has slashes."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["add"]:
            return add.make_context(f"{info_name} add", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """It would search a large store's samples again and again, and find no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@click.command("history", cls=_WithAdd)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@format_option(*_FORMATS)
@output_path_option
@_without_collector()
def command(ids: tuple[str, ...], output_format: str, output_path: Path | None) -> int:
    """Show shifts, flaky tests and bad nodes; or some jobs and their goldens over time.

    \b
    Examples:
      ci-gen history
      ci-gen history gpt/tiny/dev/dgx_h100
      ci-gen history --output-path public/index.html
      ci-gen history add      keep what the results folder holds
    """
    if click.get_current_context().get_parameter_source("output_format") is ParameterSource.DEFAULT:
        output_format = _BY_SUFFIX.get(output_path.suffix, output_format) if output_path else output_format
    config = load_config(Path.cwd())
    jobs, history = _jobs(config), _read(config, ids)
    # Of an id's rows, a quarantined one counts.
    rows = {job.id: job for job in sorted(jobs, key=lambda job: bool(job.block.quarantine))}
    if jobs:
        history = with_todays_tests(history, config.root, _tests_today(config, jobs, history))
    known = dict.fromkeys([*rows, *(job.id for job in history.jobs)])
    for pattern in ids:
        if not matching(pattern, known):
            raise bad_input(f"unknown id '{pattern}'", suggest(pattern, known))
    asked = list(dict.fromkeys(job_id for pattern in ids for job_id in matching(pattern, known)))
    goldens = _goldens(config, [rows[job_id] for job_id in asked if job_id in rows])
    emit(_FORMATS[output_format](HistoryReport(history, rows, asked, goldens)), output_path)
    return 0


def _setting(config: Config) -> Mapping[str, Any]:
    setting: Setting = config.document.get("history")
    if not setting:
        hint = "Add 'history: {path: DIR}' or 'history: {branch: NAME}' to ci-gen.yaml."
        raise bad_input("the project keeps no history of its runs", hint)
    return setting


def _read(config: Config, ids: Sequence[str]) -> History:
    def is_asked(job_id: str) -> bool:
        return any(matches(job_id, pattern) for pattern in ids)

    try:
        store = open_store(config.root, _setting(config))
        return arrange(config.root, read_samples(store, store.names(), note, is_asked if ids else None))
    except CiGenError as error:
        if not ids:
            raise
        note(f"note: only goldens are shown, since {error}")
        return History((), (), 0)


def _jobs(config: Config) -> Sequence[Job]:
    """The history is of use even while a recipe is broken."""
    try:
        return read_project(config).jobs
    except InputError as error:
        warn(error.problems)
        return ()


def _tests_today(config: Config, jobs: Sequence[Job], history: History) -> dict[str, CurrentTest | None]:
    cases = Cases(config)
    recorded = {job.id for job in history.jobs if job.samples[-1].test}
    tests: dict[str, CurrentTest | None] = {}
    for job in (job for job in jobs if job.id in recorded):
        try:
            case = cases.of(job)
        except InputError as error:
            warn(error.problems)
            tests[job.id] = None
            continue
        version = (definition_digest(definition_digests(job, case)), rules_digest(case)[:DIGEST_LENGTH])
        of_other_scopes = (tests.get(job.id) or CurrentTest()).versions
        golden = find_golden(job, case.folder, config.clusters[job.platform.cluster])
        tests[job.id] = CurrentTest(of_other_scopes | {version}, case.checks, golden)
    return tests


def _goldens(config: Config, jobs: Sequence[Job]) -> dict[str, GoldenLog]:
    cases, found = Cases(config), {}
    for job in jobs:
        try:
            case = cases.of(job)
        except InputError as error:
            warn(error.problems)
            continue
        if path := find_golden(job, case.folder, config.clusters[job.platform.cluster]):
            found[job.id] = golden_log(path, job.platform.name, case.checks)
    return found
