"""The commands `ci-gen history` and `ci-gen history add`."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from ci_gen.base import git
from ci_gen.base.errors import CiGenError, InputError, bad_input, suggest
from ci_gen.base.scalars import counted
from ci_gen.base.text import matches, matching
from ci_gen.cli.output import emit, format_option, note, output_path_option, warn
from ci_gen.history.add import add_to_history
from ci_gen.history.current_tests import with_current_tests
from ci_gen.history.golden_log import GoldenLog, read_golden_log
from ci_gen.history.golden_updates import GoldenOfJob, find_golden_updates
from ci_gen.history.read import CurrentTest, History, build_history, read_samples
from ci_gen.history.record import DIGEST_LENGTH, definition_digest
from ci_gen.history.store import Setting, open_store
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config, load_config
from ci_gen.plan.digests import definition_digests, rules_digest
from ci_gen.plan.job import Job
from ci_gen.plan.project import read_project
from ci_gen.reports import history_html, history_text
from ci_gen.reports.history_findings import HistoryReport
from ci_gen.results.collect import all_results

_RENDERERS = {
    "terminal": history_text.render_terminal,
    "markdown": history_text.render_markdown,
    "html": history_html.render,
    "json": history_text.render_json,
}
_FORMAT_BY_SUFFIX = {".html": "html", ".md": "markdown", ".json": "json"}


class _LoadedJob(NamedTuple):
    """A job of the recipes, with its test case and its golden, if it has one."""

    job: Job
    case: Case
    golden: Path | None


@click.command("add")
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder.  [default: the project's]",
)
def add(folder: Path | None) -> int:
    """Add the results folder's new results to the history. An unreachable store gives only a note."""
    config = load_config(Path.cwd())
    setting = _history_setting(config)
    try:
        results = all_results(folder or config.results)
    except InputError as error:
        if folder:
            raise
        note(f"note: nothing was added to the history: {error}")
        return 0

    added = add_to_history(config.root, setting, results, os.environ, note)
    if added:
        store = open_store(config.root, setting)
        emit(f"Added {counted(len(added), 'result')} to {store.describe()}.")
    elif added is not None:
        emit("Nothing new to add.")
    return 0


class _CommandWithAdd(click.Command):
    """A command that hands over to `add` if that is its first argument.

    A click group could not take ids as arguments. No id is 'add', since each has slashes.
    """

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["add"]:
            return add.make_context(f"{info_name} add", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@contextlib.contextmanager
def _garbage_collector_off() -> Iterator[None]:
    """Pause the collector, which would scan a large store's samples again and again, and free nothing."""
    gc.disable()
    try:
        yield
    finally:
        # This marks all objects as old. Otherwise a scan of them would start at once, just before the exit.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


@click.command("history", cls=_CommandWithAdd)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@format_option(*_RENDERERS)
@output_path_option
@_garbage_collector_off()
def command(ids: tuple[str, ...], output_format: str, output_path: Path | None) -> int:
    """Show shifts, flaky tests and bad nodes; or some jobs and their goldens over time.

    \b
    Examples:
      ci-gen history
      ci-gen history gpt/tiny/dev/dgx_h100
      ci-gen history --output-path public/index.html
      ci-gen history add      keep what the results folder holds
    """
    format_source = click.get_current_context().get_parameter_source("output_format")
    if output_path and format_source is ParameterSource.DEFAULT:
        output_format = _FORMAT_BY_SUFFIX.get(output_path.suffix, output_format)

    config = load_config(Path.cwd())
    report = _build_report(config, ids, with_golden_updates=output_format == "html")
    render = _RENDERERS[output_format]
    emit(render(report), output_path)
    return 0


def _build_report(config: Config, patterns: Sequence[str], with_golden_updates: bool) -> HistoryReport:
    """Read the history of the jobs that match the patterns, or of all, and what the recipes say of them."""
    jobs = _read_recipes(config)
    history = _read_history(config, patterns)
    # An id has a row in each of its scopes. A quarantined one is sorted last, and so wins.
    rows = {job.id: job for job in sorted(jobs, key=lambda job: bool(job.block.quarantine))}
    requested_ids = _resolve_ids(patterns, dict.fromkeys([*rows, *history.jobs_by_id]))

    # The records of earlier releases do not say which definition ran, and are taken as they are.
    ids_with_definition = {job.id for job in history.jobs if job.samples[-1].test}
    needed_ids = ids_with_definition | set(requested_ids)
    if with_golden_updates:
        needed_ids.update(history.jobs_by_id)
    loaded = _load_cases(config, [job for job in jobs if job.id in needed_ids])

    if jobs:
        tests = _current_tests(entry for entry in loaded if entry.job.id in ids_with_definition)
        history = with_current_tests(history, config.root, rows, tests)

    loaded_rows = [entry for entry in loaded if entry.job is rows[entry.job.id]]
    report = HistoryReport(history, rows, requested_ids, _golden_logs(loaded_rows, requested_ids))
    if with_golden_updates:
        report = _add_golden_updates(report, config.root, loaded_rows)
    return report


def _history_setting(config: Config) -> Mapping[str, Any]:
    """Return the `history` section of ci-gen.yaml, and raise if there is none."""
    setting: Setting = config.document.get("history")
    if not setting:
        hint = "Add 'history: {path: DIR}' or 'history: {branch: NAME}' to ci-gen.yaml."
        raise bad_input("the project keeps no history of its runs", hint)
    return setting


def _read_history(config: Config, patterns: Sequence[str]) -> History:
    """Read the matching jobs, or all. With patterns, no store is needed, since goldens can still be shown."""

    def is_requested(job_id: str) -> bool:
        return any(matches(job_id, pattern) for pattern in patterns)

    try:
        store = open_store(config.root, _history_setting(config))
        samples = read_samples(store, store.names(), note, is_requested if patterns else None)
        return build_history(config.root, samples)
    except CiGenError as error:
        if not patterns:
            raise
        note(f"note: only goldens are shown, since {error}")
        return History()


def _read_recipes(config: Config) -> Sequence[Job]:
    """Return the recipes' jobs. A broken recipe gives only a warning, since the history is still of use."""
    try:
        return read_project(config).jobs
    except InputError as error:
        warn(error.problems)
        return ()


def _resolve_ids(patterns: Sequence[str], known_ids: Collection[str]) -> list[str]:
    """Return the ids that match the patterns, each once. Raise if a pattern matches none."""
    ids = []
    for pattern in patterns:
        matched = matching(pattern, known_ids)
        if not matched:
            raise bad_input(f"unknown id '{pattern}'", suggest(pattern, known_ids))
        ids += matched
    return list(dict.fromkeys(ids))


def _load_cases(config: Config, jobs: Sequence[Job]) -> list[_LoadedJob]:
    """Load each job's test case. One that is broken gives a warning, and is left out."""
    cases = CaseLoader(config)
    loaded = []
    for job in jobs:
        try:
            case = cases.of(job)
        except InputError as error:
            warn(error.problems)
            continue
        golden = find_golden(job, case.folder, config.clusters[job.platform.cluster])
        loaded.append(_LoadedJob(job, case, golden))
    return loaded


def _current_tests(loaded: Iterable[_LoadedJob]) -> dict[str, CurrentTest]:
    """Return how each job id is defined now, with one version for each of its scopes."""
    tests: dict[str, CurrentTest] = {}
    for job, case, golden in loaded:
        test = definition_digest(definition_digests(job, case))
        rules = rules_digest(case)[:DIGEST_LENGTH]
        versions = frozenset({(test, rules)})
        if job.id in tests:
            versions |= tests[job.id].versions
        tests[job.id] = CurrentTest(versions, case.checks, golden)
    return tests


def _golden_logs(loaded: Iterable[_LoadedJob], ids: Collection[str]) -> dict[str, GoldenLog]:
    """Return the log of the golden of each of these ids that has one."""
    logs = {}
    for job, case, golden in loaded:
        if golden and job.id in ids:
            logs[job.id] = read_golden_log(golden, job.platform.name, case.checks)
    return logs


def _add_golden_updates(report: HistoryReport, root: Path, loaded: Iterable[_LoadedJob]) -> HistoryReport:
    """Return the report with the commits that updated the jobs' goldens."""
    goldens = {job.id: GoldenOfJob(golden, job.platform.name) for job, _, golden in loaded if golden}
    if not goldens or not git.head_commit(root):
        return report
    updates = find_golden_updates(root, report.history, goldens)
    return replace(report, golden_updates=updates, is_shallow=git.is_shallow(root))
